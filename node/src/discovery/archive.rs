//! JARs and zips: the manifests in one, and a folder with its files for the addons that need them.

use std::fs::{self, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hivemesh_registry::Digest;
use zip::ZipArchive;

use super::archive_folder::ArchiveFolder;
use super::locate;
use crate::manifest::UnpackedFolder;
use crate::private;
use crate::text_file::MAX_FILE_SIZE;

const MAX_ENTRIES: usize = 200_000;
const MAX_DEPTH: usize = 64;
const MAX_UNPACKED_SIZE: u64 = 1 << 30;

pub struct Archive {
    zip: ZipArchive<BufReader<fs::File>>,
}

/// A manifest inside an archive.
pub struct ArchivedManifest {
    /// Relative to the archive's root.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let zip = ZipArchive::new(BufReader::new(fs::File::open(path)?))?;
        ensure!(zip.len() <= MAX_ENTRIES, "it has more than {MAX_ENTRIES} entries");
        Ok(Self { zip })
    }

    /// Every manifest, by name. Together they may be as large as one manifest outside an archive.
    pub fn manifests(&mut self) -> Result<Vec<ArchivedManifest>> {
        let names = self.zip.file_names().filter_map(Result::ok);
        let mut names: Vec<_> = names.filter(|name| is_manifest(name)).map(String::from).collect();
        names.sort();
        let mut manifests = Vec::new();
        let mut remaining = MAX_FILE_SIZE;
        for name in names {
            let entry = self.zip.by_name(&name)?;
            let path = relative_path(&name)?;
            let mut bytes = Vec::new();
            let size = entry.take(remaining + 1).read_to_end(&mut bytes)? as u64;
            ensure!(size <= remaining, "its manifests are larger than {} MiB", MAX_FILE_SIZE >> 20);
            remaining -= size;
            manifests.push(ArchivedManifest { path, bytes });
        }
        Ok(manifests)
    }

    /// Unpacks atomically into a folder in `parent` that is named for the archive's content, and returns it.
    pub fn unpack(&mut self, parent: &ArchiveFolder) -> Result<UnpackedFolder> {
        let mut listing = String::new();
        let mut total = 0u64;
        for index in 0..self.zip.len() {
            let entry = self.zip.by_index_raw(index)?;
            let name = entry.name()?;
            ensure!(!entry.is_symlink(), "{name:?} is a link");
            listing.push_str(&format!("{:?} {} {}\n", relative_path(&name)?, entry.size(), entry.crc32()));
            total = total.saturating_add(entry.size());
        }
        ensure!(total <= MAX_UNPACKED_SIZE, "it unpacks to more than {} GiB", MAX_UNPACKED_SIZE >> 30);
        parent.get_or_add(&Digest::of(listing.as_bytes()), |draft| {
            (0..self.zip.len()).try_for_each(|index| self.write(index, draft))
        })
    }

    fn write(&mut self, index: usize, root: &Path) -> Result<()> {
        let entry = self.zip.by_index(index)?;
        let name = entry.name()?.into_owned();
        let size = entry.size();
        let path = root.join(relative_path(&name)?);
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

fn relative_path(name: &str) -> Result<PathBuf> {
    let parts = parts(name);
    ensure!(!name.starts_with(['/', '\\']) && !parts.contains(&".."), "{name:?} lies outside the archive");
    ensure!(parts.len() <= MAX_DEPTH, "its folders nest deeper than {MAX_DEPTH} levels");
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
