//! From one file to the addons that it describes.

use std::path::Path;
use std::sync::Arc;
use std::{env, io};

use crate::manifest::Manifest;
use crate::manifest::{self, Document, Reading, Severity};
use anyhow::Result;
use hivemesh_addon_sdk::AddonId;

use super::archive::Archive;
use super::locate::{File, Format};
use super::redact::PrivateText;
use super::{Inventory, Offering, Problem, Source, edn, server_list, this_node};
use crate::backend;
use crate::text_file::{decode, read_text};

/// The keys that can name a file beside the manifest.
const NAMING_FILES: &[&str] = &["command", "tools", "openapi", "descriptor-set"];

/// Each addon in `file`.
pub fn offerings(file: &File, inventory: &mut Inventory) -> Vec<(Offering, Source)> {
    let format = Format::of(&file.path).unwrap_or(Format::Toml);
    let mut reader = Reader { file, format, inside: String::new(), inventory, found: Vec::new() };
    let (outcome, hint) = match format {
        Format::Archive => (reader.archive(), "see Archives in docs/existing-files.md"),
        _ => (reader.text(), "a manifest is UTF-8 text"),
    };
    if let Err(error) = outcome {
        reader.unreadable(Problem::new(
            Severity::Error,
            &file.path,
            format!("cannot be read: {error:#}"),
            hint,
        ));
    }
    reader.found
}

fn parse(path: &Path, text: &str) -> Result<Document, manifest::Problem> {
    if Format::of(path) == Some(Format::Edn) { edn::document(text) } else { Document::from_toml(text) }
}

struct Reader<'a> {
    file: &'a File,
    format: Format,
    /// Leads each message, to say which of an archive's manifests is meant.
    inside: String,
    inventory: &'a mut Inventory,
    found: Vec<(Offering, Source)>,
}

impl Reader<'_> {
    fn text(&mut self) -> Result<()> {
        let File { path, folder, .. } = self.file;
        let text = read_text(path)?;
        if self.format != Format::ServerList {
            self.parsed(parse(path, &text), folder);
            return Ok(());
        }
        match server_list::read(&text, path, folder) {
            Err(problem) => self.unreadable(self.placed(problem)),
            Ok(list) => {
                for (document, problems) in list.servers {
                    match document {
                        Some(document) => self.add(document, problems, &list.workspace),
                        None => self.report(problems, None),
                    }
                }
            }
        }
        Ok(())
    }

    fn archive(&mut self) -> Result<()> {
        let (mut archive, mut documents) = (Archive::open(&self.file.path)?, Vec::new());
        for (name, bytes) in archive.manifests()? {
            let unreadable =
                |error: io::Error| manifest::Problem::error(1, error.to_string(), "save it as UTF-8");
            documents.push((decode(&bytes).map_err(unreadable).and_then(|text| parse(&name, &text)), name));
        }
        let mut keys = documents.iter().flat_map(|(document, _)| document).flat_map(Document::iter);
        let needs_files = keys.any(|(key, _, _)| NAMING_FILES.contains(&key));
        drop(keys);
        let scratch;
        let root = match needs_files.then(this_node::archives) {
            None => self.file.folder.clone(),
            Some(Some(folder)) => archive.unpack(&folder?)?,
            Some(None) => {
                scratch = tempfile::tempdir()?;
                archive.unpack(scratch.path())?
            }
        };
        for (document, name) in documents {
            self.inside = format!("in {}: ", name.display());
            self.parsed(document, root.join(name).parent().unwrap_or(&root));
        }
        Ok(())
    }

    fn parsed(&mut self, document: Result<Document, manifest::Problem>, folder: &Path) {
        match document {
            Ok(document) => self.add(document, Vec::new(), folder),
            Err(problem) => self.unreadable(self.placed(problem)),
        }
    }

    fn unreadable(&mut self, problem: Problem) {
        self.inventory.unreadable.files.insert(self.file.name.clone());
        self.inventory.problems.push(problem);
    }

    fn placed(&self, problem: manifest::Problem) -> Problem {
        let message = format!("{}{}", self.inside, problem.message);
        Problem {
            line: Some(problem.line),
            ..Problem::new(problem.severity, &self.file.path, message, problem.hint)
        }
    }

    fn report(&mut self, problems: Vec<manifest::Problem>, addon: Option<&AddonId>) {
        for problem in problems {
            self.inventory.problems.push(Problem { addon: addon.cloned(), ..self.placed(problem) });
        }
    }

    fn add(&mut self, document: Document, mut problems: Vec<manifest::Problem>, folder: &Path) {
        let (name, listed) = (self.file.name.clone(), self.format == Format::ServerList);
        let lines = document.iter().map(|(key, line, _)| (key.to_owned(), line)).collect();
        let source = Source { path: self.file.path.clone(), lines };
        let original = document.clone();
        let Reading { identity, manifest, problems: more } =
            Manifest::read(document, folder, &|name| env::var(name).ok());
        problems.extend(more);
        problems.extend(manifest.as_ref().and_then(backend::flaw).map(|flaw| manifest::Problem {
            severity: flaw.severity,
            line: source.lines.get(flaw.key).copied().unwrap_or(1),
            message: flaw.message,
            hint: flaw.hint,
        }));
        let error = problems.iter().find(|problem| problem.severity == Severity::Error);
        let error = error.map(|problem| {
            let private = PrivateText::of(&original);
            let (message, hint) = (private.redact(&problem.message), private.redact(&problem.hint));
            let stored = self.placed(manifest::Problem { message, hint, ..problem.clone() });
            Problem { file: name.clone().into(), ..stored }.to_string()
        });
        self.report(problems, identity.as_ref().map(|identity| &identity.id));
        let Some(identity) = identity else {
            self.inventory.unreadable.files.insert(name);
            return;
        };
        let manifest = manifest.filter(|_| error.is_none()).map(|it| Arc::new(Manifest { listed, ..it }));
        let manifest = manifest.ok_or_else(|| error.unwrap_or_default());
        self.found.push((Offering { identity: Arc::new(identity), file: Some(name), manifest }, source));
    }
}
