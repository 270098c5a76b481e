//! From one file to the addons that it describes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use hivemesh_addon_sdk::{AddonId, Identity};

use super::archive::{Archive, ArchivedManifest};
use super::archive_folder::ArchiveFolder;
use super::inputs::Inputs;
use super::locate::{Format, ManifestFile};
use super::redact::PrivateText;
use super::server_list::{self, EntryExtras, ListFile, ListedEntry, ListedServer, User};
use super::{ManifestLocation, Problem, Restriction, edn};
use crate::manifest::{self, Document, Environment, Manifest, Reading, Severity, UnpackedFolder, Unset};
use crate::text_file::decode;

/// The keys that can name a file beside the manifest.
const KEYS_NAMING_FILES: &[&str] = &["command", "tools", "openapi", "descriptor-set"];

#[derive(Default)]
pub struct ParsedFile {
    pub items: Vec<ParsedItem>,
    /// Those that can be made out in its unreadable manifests.
    pub unreadable_ids: Vec<AddonId>,
    /// Of a server list, the names of the entries that replace or turn off those of earlier lists.
    pub entry_names: Vec<String>,
    pub inputs: Inputs,
}

/// One manifest of a file, or one entry of a server list.
pub enum ParsedItem {
    Addon(Box<ParsedAddon>),
    /// Its public part cannot be read.
    Unreadable(Vec<Problem>),
    /// An entry of a server list that is left out.
    Skipped(Vec<Problem>),
}

pub struct ParsedAddon {
    pub identity: Arc<Identity>,
    /// `None` if the manifest has errors.
    pub manifest: Option<Arc<Manifest>>,
    pub problems: Vec<manifest::Problem>,
    /// Its name in a server list.
    pub entry_name: Option<String>,
    pub restriction: Restriction,
    pub origin: Origin,
    pub location: ManifestLocation,
    pub private_text: PrivateText,
}

/// The file that a manifest is in.
#[derive(Clone)]
pub struct Origin {
    path: PathBuf,
    /// The manifest's own path, if the file is an archive.
    in_archive: Option<PathBuf>,
}

impl Origin {
    /// Adds the file to a problem that has only a line.
    pub fn locate(&self, problem: manifest::Problem) -> Problem {
        let message = match &self.in_archive {
            Some(inner) => format!("in {}: {}", inner.display(), problem.message),
            None => problem.message,
        };
        Problem {
            line: Some(problem.line),
            ..Problem::new(problem.severity, &self.path, message, problem.hint)
        }
    }

    fn locate_all(&self, problems: Vec<manifest::Problem>) -> Vec<Problem> {
        problems.into_iter().map(|problem| self.locate(problem)).collect()
    }
}

/// Without `archives`, an archive is unpacked into a temporary folder that lasts as long as its manifests.
pub fn parse(
    file: &ManifestFile,
    paths: &[PathBuf],
    archives: Option<&ArchiveFolder>,
    unset: Unset,
) -> ParsedFile {
    let format = Format::of(&file.path).unwrap_or(Format::Toml);
    let origin = Origin { path: file.path.clone(), in_archive: None };
    let mut parser = FileParser { file, paths, unset, origin, unpacked: None, parsed: ParsedFile::default() };
    let outcome = match format {
        Format::Toml | Format::Edn => parser.single_manifest(),
        Format::ServerList => parser.server_list(),
        Format::Archive => parser.archive(archives),
    };
    let mut parsed = parser.parsed;
    if let Err(error) = outcome {
        let hint = match format {
            Format::Archive => "see Archives in docs/existing-files.md",
            _ => "a manifest is UTF-8 text",
        };
        let problem = Problem::new(Severity::Error, &file.path, format!("cannot be read: {error:#}"), hint);
        parsed.items.push(ParsedItem::Unreadable(vec![problem]));
        // The cause may be temporary, such as a full disk.
        parsed.inputs.invalidate();
    }
    parsed
}

fn parse_document(path: &Path, text: &str) -> Result<Document, manifest::Problem> {
    if Format::of(path) == Some(Format::Edn) { edn::document(text) } else { Document::from_toml(text) }
}

fn parse_archived(archived: &ArchivedManifest) -> Result<Document, manifest::Problem> {
    match decode(&archived.bytes) {
        Ok(text) => parse_document(&archived.path, &text),
        Err(error) => Err(manifest::Problem::error(1, error.to_string(), "save it as UTF-8")),
    }
}

fn names_files(document: &Document) -> bool {
    document.iter().any(|(key, _, _)| KEYS_NAMING_FILES.contains(&key))
}

struct FileParser<'a> {
    file: &'a ManifestFile,
    /// All the node's PATHs.
    paths: &'a [PathBuf],
    unset: Unset,
    /// Of the manifest that is being parsed.
    origin: Origin,
    unpacked: Option<Arc<UnpackedFolder>>,
    parsed: ParsedFile,
}

impl FileParser<'_> {
    fn single_manifest(&mut self) -> Result<()> {
        let text = self.parsed.inputs.read_text(&self.file.path)?;
        match parse_document(&self.file.path, &text) {
            Ok(document) => match ListFile::from_toml(&text, &document, &self.file.whole_path()) {
                Some(list) => self.add_list(Ok(list), &User::of_this_process(self.paths)),
                None => self.add_manifest(document, &self.file.folder, EntryExtras::default()),
            },
            Err(problem) => {
                self.parsed.unreadable_ids.extend(Document::id_in_invalid_toml(&text));
                self.add_unreadable(vec![problem]);
            }
        }
        Ok(())
    }

    fn server_list(&mut self) -> Result<()> {
        let text = self.parsed.inputs.read_text(&self.file.path)?;
        let user = User::of_this_process(self.paths);
        self.add_list(ListFile::from_json(&text, &self.file.whole_path(), &user.start), &user);
        Ok(())
    }

    fn add_list(&mut self, list: Result<ListFile, manifest::Problem>, user: &User) {
        let inputs = &mut self.parsed.inputs;
        let list = match list {
            Ok(list) => server_list::read(&list, self.file, user, self.unset, inputs),
            Err(problem) => return self.add_unreadable(vec![problem]),
        };
        for server in list.servers {
            match server {
                ListedServer::Entry(ListedEntry { document, extras }) => {
                    self.parsed.entry_names.extend(extras.name.clone());
                    self.add_manifest(document, &list.folder, extras);
                }
                ListedServer::Disabled(name) => self.parsed.entry_names.push(name),
                ListedServer::Skipped(problems) => {
                    self.parsed.items.push(ParsedItem::Skipped(self.origin.locate_all(problems)));
                }
            }
        }
    }

    fn archive(&mut self, archives: Option<&ArchiveFolder>) -> Result<()> {
        self.parsed.inputs.add_archive(&self.file.path);
        let mut archive = Archive::open(&self.file.path)?;
        let manifests = archive.manifests()?;
        let documents: Vec<_> = manifests.iter().map(parse_archived).collect();
        let needs_files = documents.iter().flatten().any(names_files);
        let root = if needs_files { self.unpack(&mut archive, archives)? } else { self.file.folder.clone() };
        for (archived, document) in manifests.into_iter().zip(documents) {
            let path = root.join(&archived.path);
            self.origin.in_archive = Some(archived.path);
            match document {
                Ok(document) => {
                    self.add_manifest(document, path.parent().unwrap_or(&root), EntryExtras::default())
                }
                Err(problem) => self.add_unreadable(vec![problem]),
            }
        }
        Ok(())
    }

    fn unpack(&mut self, archive: &mut Archive, archives: Option<&ArchiveFolder>) -> Result<PathBuf> {
        let folder = Arc::new(match archives {
            Some(archives) => archive.unpack(archives)?,
            None => {
                let temporary = tempfile::tempdir()?;
                archive.unpack(&ArchiveFolder::in_state_dir(temporary.path()))?.owning(temporary)
            }
        });
        self.parsed.inputs.add_unpacked(folder.clone());
        Ok(self.unpacked.insert(folder).path().to_owned())
    }

    fn add_unreadable(&mut self, problems: Vec<manifest::Problem>) {
        self.parsed.items.push(ParsedItem::Unreadable(self.origin.locate_all(problems)));
    }

    fn add_manifest(&mut self, document: Document, folder: &Path, extras: EntryExtras) {
        let EntryExtras { name: entry_name, mut problems, exclude_if_present, is_forbidden } = extras;
        let lines = document.iter().map(|(key, line, _)| (key.to_owned(), line)).collect();
        let private_text = PrivateText::of(&document);
        let id = document.id();

        let Reading { identity, manifest, mut selection, problems: more_problems } =
            Manifest::read(document, folder, Environment::of_this_process(self.unset));
        problems.extend(more_problems);
        let Some(identity) = identity else {
            self.parsed.unreadable_ids.extend(id);
            self.add_unreadable(problems);
            return;
        };
        selection.exclude_if_present = exclude_if_present.into_iter().map(Into::into).collect();
        let manifest = manifest.map(|mut manifest| {
            manifest.is_from_list = entry_name.is_some();
            manifest.unpacked.clone_from(&self.unpacked);
            manifest.selection.clone_from(&selection);
            Arc::new(manifest)
        });
        self.parsed.items.push(ParsedItem::Addon(Box::new(ParsedAddon {
            identity: Arc::new(identity),
            manifest,
            problems,
            entry_name,
            restriction: if is_forbidden { Restriction::All } else { Restriction::Tools(selection) },
            origin: self.origin.clone(),
            location: ManifestLocation { path: self.file.path.clone(), lines },
            private_text,
        })));
    }
}
