//! Tells when files are being written. The first lines of a manifest or an access file may be valid too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, EventKind, ModifyKind};
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::watch;
use tokio::time::timeout;

/// How long a writer may keep a file open before it is read anyway. Only Linux tells when a file is closed.
const MAX_WRITE_TIME: Duration = Duration::from_secs(if cfg!(target_os = "linux") { 10 } else { 0 });

/// The files that have been written to and not closed yet.
#[derive(Clone, Default)]
pub struct OpenWriters {
    files: watch::Sender<HashSet<PathBuf>>,
}

impl OpenWriters {
    /// The events that [`OpenWriters::record`] needs. Reading is not among them, or a scan of many files could
    /// overflow the queue.
    pub fn watcher_config() -> Config {
        Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE)
    }

    /// Follows one file, until the watcher is dropped.
    pub fn of_file(path: &Path) -> notify::Result<(Self, RecommendedWatcher)> {
        let file = path.canonicalize()?;
        let folder = file.parent().unwrap_or(&file).to_owned();
        let writers = Self::default();
        let recorder = writers.clone();
        let on_event = move |event: notify::Result<Event>| {
            if let Ok(event) = event {
                recorder.record(&event, |path| path == file);
            }
        };
        let mut watcher = RecommendedWatcher::new(on_event, Self::watcher_config())?;
        watcher.watch(&folder, RecursiveMode::NonRecursive)?;
        Ok((writers, watcher))
    }

    pub fn record(&self, event: &Event, is_followed: impl Fn(&Path) -> bool) {
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) => {
                let followed = event.paths.iter().filter(|path| is_followed(path));
                self.files.send_modify(|files| files.extend(followed.cloned()));
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Modify(ModifyKind::Name(_))
            | EventKind::Remove(_) => {
                self.files.send_modify(|files| files.retain(|path| !event.paths.contains(path)));
            }
            _ => {}
        }
    }

    pub fn any(&self) -> bool {
        !self.files.borrow().is_empty()
    }

    pub async fn wait_until_closed(&self) {
        if timeout(MAX_WRITE_TIME, self.files.subscribe().wait_for(HashSet::is_empty)).await.is_err() {
            self.files.send_modify(HashSet::clear);
        }
    }
}
