//! For `hivemesh dev`: a saved source file counts as an edit of every manifest that starts a program.
//! The manifest's own command does the building, and the old instance serves until the new one is ready.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use walkdir::{DirEntry, WalkDir};

use super::{Inventory, publish};
use crate::manifest::{Bridge, Server, Source};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Data files are left out, or an addon that writes one would restart itself.
const SOURCE_EXTENSIONS: [&str; 14] =
    ["rs", "py", "toml", "proto", "js", "mjs", "cjs", "ts", "go", "java", "kt", "clj", "rb", "sh"];
const BUILD_FOLDERS: [&str; 6] = ["target", "node_modules", "__pycache__", "venv", "build", "dist"];

#[derive(PartialEq)]
struct SourceFile {
    path: PathBuf,
    modified: Option<SystemTime>,
}

fn is_ignored(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() > 0 && (name.starts_with('.') || BUILD_FOLDERS.contains(&&*name))
}

fn is_source(entry: &DirEntry) -> bool {
    let extension = entry.path().extension().unwrap_or_default();
    SOURCE_EXTENSIONS.iter().any(|known| extension == *known)
}

fn source_files(paths: &[PathBuf]) -> Vec<SourceFile> {
    let mut files = Vec::new();
    for path in paths {
        let folder = if path.is_dir() { Some(path.as_path()) } else { path.parent() };
        let Some(folder) = folder else { continue };
        let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| !is_ignored(entry)).flatten().filter(is_source) {
            let modified = entry.metadata().ok().and_then(|metadata| metadata.modified().ok());
            files.push(SourceFile { path: entry.into_path(), modified });
        }
    }
    files
}

fn set_save_count(inventory: &mut Inventory, saves: u32) {
    for offering in &mut inventory.offerings {
        let Ok(manifest) = &mut Arc::make_mut(offering).manifest else { continue };
        if let Source::Process(program) | Source::Bridge(Bridge { server: Server::Stdio(program), .. }) =
            &mut Arc::make_mut(manifest).source
        {
            program.env.insert("HIVEMESH_DEV_SAVES".to_owned(), saves.to_string());
        }
    }
}

/// `found`, with a variable in each program's environment that counts the saves under `paths`.
pub fn counting_saves(
    mut found: watch::Receiver<Inventory>,
    paths: Vec<PathBuf>,
) -> watch::Receiver<Inventory> {
    let mut seen = source_files(&paths);
    let mut saves = 0;
    let (sender, receiver) = watch::channel(found.borrow().clone());
    tokio::spawn(async move {
        loop {
            tokio::time::timeout(POLL_INTERVAL, found.changed()).await.ok();
            let current = source_files(&paths);
            if current != seen {
                seen = current;
                saves += 1;
                tracing::info!("a file was saved: starting afresh");
            }
            let mut inventory = found.borrow_and_update().clone();
            if saves > 0 {
                set_save_count(&mut inventory, saves);
            }
            publish(&sender, inventory);
        }
    });
    receiver
}
