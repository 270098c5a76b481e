//! From one file to the addons that it describes.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs, io};

use hivemesh_addon_sdk::Manifest;
use hivemesh_addon_sdk::manifest::{self, Document, Reading, Severity};

use super::locate::File;
use super::{Inventory, Offering, Problem, Source};
use crate::backend;

const LARGEST_FILE: u64 = 4 << 20;

/// A user's text file: UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let line =
                text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
            Err(io::Error::other(format!("line {line} is not UTF-8 text")))
        }
    }
}

/// Each addon in `file`.
pub fn offerings(file: &File, inventory: &mut Inventory) -> Vec<(Offering, Source)> {
    let document = read_text(&file.path)
        .map_err(|error| {
            Problem::new(
                Severity::Error,
                &file.path,
                format!("cannot be read: {error}"),
                "a manifest is UTF-8 text",
            )
        })
        .and_then(|text| Document::from_toml(&text).map_err(|problem| placed(problem, file)));
    match document {
        Ok(document) => offering(document, file, inventory).into_iter().collect(),
        Err(problem) => {
            inventory.unreadable.files.insert(file.name.clone());
            inventory.problems.push(problem);
            Vec::new()
        }
    }
}

fn placed(problem: manifest::Problem, file: &File) -> Problem {
    Problem {
        line: Some(problem.line),
        ..Problem::new(problem.severity, &file.path, problem.message, problem.hint)
    }
}

fn offering(document: Document, file: &File, inventory: &mut Inventory) -> Option<(Offering, Source)> {
    let lines = document.iter().map(|(key, line, _)| (key.to_owned(), line)).collect();
    let source = Source { path: file.path.clone(), lines };
    let Reading { identity, manifest, mut problems } =
        Manifest::read(document, &file.folder, &|name| env::var(name).ok());
    if let Some(flaw) = manifest.as_ref().and_then(backend::flaw) {
        problems.push(manifest::Problem {
            severity: flaw.severity,
            line: source.lines.get(flaw.key).copied().unwrap_or(1),
            message: flaw.message,
            hint: flaw.hint,
        });
    }
    let error = problems.iter().find(|problem| problem.severity == Severity::Error);
    let error = error.map(|it| format!("{}:{}: {} ({})", file.name, it.line, it.message, it.hint));
    let addon = identity.as_ref().map(|identity| &identity.id);
    inventory
        .problems
        .extend(problems.into_iter().map(|it| Problem { addon: addon.cloned(), ..placed(it, file) }));
    let Some(identity) = identity else {
        inventory.unreadable.files.insert(file.name.clone());
        return None;
    };
    let manifest =
        manifest.filter(|_| error.is_none()).map(Arc::new).ok_or_else(|| error.unwrap_or_default());
    Some((Offering { identity: Arc::new(identity), file: Some(file.name.clone()), manifest }, source))
}
