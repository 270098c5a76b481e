//! JARs and zips: the manifests in one, and a folder with its files for the addons that need them.

use std::fs::{self, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hivemesh_registry::Digest;
use zip::ZipArchive;

use super::locate;
use crate::private;
use crate::text_file::MAX_FILE_SIZE;

pub const MOST_ENTRIES: usize = 200_000;
pub const DEEPEST: usize = 64;
pub const LARGEST_UNPACKED: u64 = 1 << 30;

pub struct Archive(ZipArchive<BufReader<fs::File>>);

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let zip = ZipArchive::new(BufReader::new(fs::File::open(path)?))?;
        ensure!(zip.len() <= MOST_ENTRIES, "it has more than {MOST_ENTRIES} entries");
        Ok(Self(zip))
    }

    /// Each manifest's name and bytes. Together they may be as large as one loose manifest.
    pub fn manifests(&mut self) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let names = self.0.file_names().filter_map(Result::ok);
        let mut names: Vec<_> = names.filter(|name| is_manifest(name)).map(String::from).collect();
        names.sort();
        let (mut manifests, mut room) = (Vec::new(), MAX_FILE_SIZE);
        for name in names {
            let (entry, mut bytes) = (self.0.by_name(&name)?, Vec::new());
            let inside = place(&name)?;
            let size = entry.take(room + 1).read_to_end(&mut bytes)? as u64;
            ensure!(size <= room, "its manifests are larger than {} MiB", MAX_FILE_SIZE >> 20);
            room -= size;
            manifests.push((inside, bytes));
        }
        Ok(manifests)
    }

    /// A folder in `parent` that is named for the archive's content. It appears whole or not at all.
    pub fn unpack(&mut self, parent: &Path) -> Result<PathBuf> {
        let (mut listing, mut total) = (String::new(), 0u64);
        for index in 0..self.0.len() {
            let entry = self.0.by_index_raw(index)?;
            let name = entry.name()?;
            ensure!(!entry.is_symlink(), "{name:?} is a link");
            listing.push_str(&format!("{:?} {} {}\n", place(&name)?, entry.size(), entry.crc32()));
            total = total.saturating_add(entry.size());
        }
        ensure!(total <= LARGEST_UNPACKED, "it unpacks to more than {} GiB", LARGEST_UNPACKED >> 30);
        let folder = parent.join(Digest::of(listing.as_bytes()).as_str());
        if !folder.is_dir() {
            private::create_folder(parent)?;
            let draft = tempfile::tempdir_in(parent)?;
            (0..self.0.len()).try_for_each(|index| self.write(index, draft.path()))?;
            // Another node that shares the state folder may have been quicker.
            fs::rename(draft.path(), &folder).or_else(|error| folder.is_dir().then_some(()).ok_or(error))?;
        }
        Ok(folder)
    }

    fn write(&mut self, index: usize, root: &Path) -> Result<()> {
        let entry = self.0.by_index(index)?;
        let (name, size) = (entry.name()?.into_owned(), entry.size());
        let path = root.join(place(&name)?);
        if entry.is_dir() {
            return private::create_folder(&path);
        }
        private::create_folder(path.parent().unwrap_or(root))?;
        // `jar` and Windows record no modes, so any file may be a program.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o700).open(&path)?;
        let written = io::copy(&mut entry.take(size + 1), &mut file).with_context(|| format!("{name:?}"))?;
        ensure!(written == size, "{name:?} is not of the size that it claims");
        Ok(())
    }
}

/// Archives made on Windows may have `\` between the parts of a name.
fn parts(name: &str) -> Vec<&str> {
    name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect()
}

fn place(name: &str) -> Result<PathBuf> {
    let parts = parts(name);
    ensure!(!name.starts_with(['/', '\\']) && !parts.contains(&".."), "{name:?} lies outside the archive");
    ensure!(parts.len() <= DEEPEST, "its folders nest deeper than {DEEPEST} levels");
    Ok(parts.into_iter().collect())
}

/// An archive is an addon project, or holds projects at its top, as when a folder is zipped.
fn is_manifest(name: &str) -> bool {
    let parts = parts(name);
    let is_in_project = |parts: &[&str]| match parts {
        [] => false,
        [file] => file.eq_ignore_ascii_case(locate::PROJECT_FILE),
        [folder @ .., file] => {
            locate::PROJECT_FOLDERS.contains(&&*folder.join("/")) && locate::is_document(Path::new(file))
        }
    };
    let is_hidden = parts.iter().any(|part| part.starts_with('.'));
    !is_hidden && (is_in_project(&parts) || is_in_project(parts.get(1..).unwrap_or_default()))
}
