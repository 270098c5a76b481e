//! For `hivemesh dev`: a saved source file counts as an edit of every manifest that starts a program.
//! The manifest's own command does the building, and the old instance serves until the new one is ready.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::manifest::{Bridge, Server, Source};
use tokio::sync::watch;
use walkdir::{DirEntry, WalkDir};

use super::Inventory;

const POLL: Duration = Duration::from_millis(200);
/// Data files are left out, or an addon that writes one would restart itself.
const SOURCES: [&str; 14] =
    ["rs", "py", "toml", "proto", "js", "mjs", "cjs", "ts", "go", "java", "kt", "clj", "rb", "sh"];
const BUILD_FOLDERS: [&str; 6] = ["target", "node_modules", "__pycache__", "venv", "build", "dist"];

fn sources(paths: &[PathBuf]) -> Vec<(PathBuf, Option<SystemTime>)> {
    let is_own = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || BUILD_FOLDERS.contains(&&*name))
    };
    let folders =
        paths.iter().filter_map(|path| if path.is_dir() { Some(path.as_path()) } else { path.parent() });
    let entries = folders
        .flat_map(|folder| WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_own))
        .flatten();
    let sources = entries
        .filter(|entry| entry.path().extension().is_some_and(|it| SOURCES.iter().any(|known| it == *known)));
    sources
        .map(|entry| (entry.path().to_owned(), entry.metadata().ok().and_then(|it| it.modified().ok())))
        .collect()
}

/// `found`, with a variable in each program's environment that counts the saves under `paths`.
pub fn counting_saves(
    mut found: watch::Receiver<Inventory>,
    paths: Vec<PathBuf>,
) -> watch::Receiver<Inventory> {
    let (mut seen, mut saves) = (sources(&paths), 0_u32);
    let (sender, receiver) = watch::channel(found.borrow().clone());
    tokio::spawn(async move {
        loop {
            tokio::time::timeout(POLL, found.changed()).await.ok();
            if std::mem::replace(&mut seen, sources(&paths)) != seen {
                saves += 1;
                tracing::info!("a file was saved: starting afresh");
            }
            let mut inventory = found.borrow_and_update().clone();
            for manifest in inventory
                .offerings
                .iter_mut()
                .flat_map(|offering| &mut offering.manifest)
                .filter(|_| saves > 0)
            {
                if let Source::Process(program)
                | Source::Bridge(Bridge { server: Server::Stdio(program), .. }) =
                    &mut Arc::make_mut(manifest).source
                {
                    program.env.insert("HIVEMESH_DEV_SAVES".to_owned(), saves.to_string());
                }
            }
            sender.send_if_modified(|current| std::mem::replace(current, inventory) != *current);
        }
    });
    receiver
}
