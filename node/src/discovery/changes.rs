//! Sums up a file system's events as the paths that have changed, and sets temporary files apart.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use notify::Event;
use notify::event::{CreateKind, EventKind, ModifyKind, RenameMode};
use tokio::time::Instant;

use super::locate;

/// How long a new file that cannot be a manifest may exist and still count as temporary. A program that syncs a file
/// before it renames it over a manifest can take longer than the debounce.
const TEMPORARY_FILE_TIME: Duration = Duration::from_millis(100);

/// What has changed since the last scan. The paths are in folders whose links are resolved.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub paths: Vec<PathBuf>,
    /// Files that were created and are gone again.
    pub temporary: Vec<PathBuf>,
    /// Anything else may have changed too.
    pub is_incomplete: bool,
}

#[derive(Default)]
pub struct PendingChanges {
    paths: HashMap<PathBuf, PathState>,
    is_incomplete: bool,
}

#[derive(Clone, Copy)]
enum PathState {
    /// It may have existed before.
    Changed,
    Created(Instant),
    CreatedAndRemoved,
}

impl PathState {
    fn after(state: Option<Self>, event: EventKind) -> Self {
        let is_removal =
            matches!(event, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)));
        match (state, event) {
            (None | Some(Self::CreatedAndRemoved), EventKind::Create(CreateKind::File)) => {
                Self::Created(Instant::now())
            }
            (Some(Self::Created(_)), _) if is_removal => Self::CreatedAndRemoved,
            (Some(Self::Created(time)), _) => Self::Created(time),
            _ => Self::Changed,
        }
    }

    /// Until when the file may still turn out to be temporary.
    fn undecided_until(self, path: &Path) -> Option<Instant> {
        let Self::Created(time) = self else { return None };
        if locate::is_manifest(path) && !locate::is_hidden(path) {
            return None;
        }
        Some(time + TEMPORARY_FILE_TIME)
    }
}

impl PendingChanges {
    pub fn record(&mut self, event: &Event) {
        self.is_incomplete |= event.need_rescan() || event.paths.is_empty();
        // Each half of such a rename has had an event of its own.
        if event.kind == EventKind::Modify(ModifyKind::Name(RenameMode::Both)) {
            return;
        }
        for path in &event.paths {
            let state = PathState::after(self.paths.get(path).copied(), event.kind);
            self.paths.insert(path.clone(), state);
        }
    }

    pub fn mark_incomplete(&mut self) {
        self.is_incomplete = true;
    }

    /// Takes all but the files that may still turn out to be temporary.
    pub fn take(&mut self) -> Changes {
        let now = Instant::now();
        let mut changes =
            Changes { is_incomplete: std::mem::take(&mut self.is_incomplete), ..Changes::default() };
        let decided =
            self.paths.extract_if(|path, state| state.undecided_until(path).is_none_or(|time| time <= now));
        for (path, state) in decided {
            match state {
                PathState::CreatedAndRemoved => changes.temporary.push(path),
                PathState::Changed | PathState::Created(_) => changes.paths.push(path),
            }
        }
        changes
    }

    /// When a file that [`PendingChanges::take`] has left will be taken.
    pub fn next_decision(&self) -> Option<Instant> {
        self.paths.iter().filter_map(|(path, state)| state.undecided_until(path)).min()
    }
}
