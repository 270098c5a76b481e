//! The manifests that an instance is meant to run, and how the tries to start them have gone.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_registry::Stamp;
use tokio::time::Instant;

use crate::manifest::Manifest;
use crate::wait::backoff;

pub struct Versions {
    pub current: Version,
    /// It replaces `current` only once it has started.
    pub edit: Option<Version>,
}

pub struct Version {
    pub generation: Stamp,
    pub manifest: Arc<Manifest>,
    /// It has started at least once, so it is worth keeping until an edit has.
    has_run: bool,
    /// In a row.
    failures: u32,
    /// The last failure, with its count and the pause that follows.
    pub failure: Option<String>,
    pub next_start: Instant,
}

impl Versions {
    pub fn new(generation: Stamp, manifest: Arc<Manifest>) -> Self {
        Self { current: Version::new(generation, manifest), edit: None }
    }

    pub fn latest_generation(&self) -> Stamp {
        self.edit.as_ref().unwrap_or(&self.current).generation
    }

    /// Whether the current version has failed, and waits for another try.
    pub fn is_down(&self) -> bool {
        self.current.failure.is_some()
    }

    /// Takes up the manifest on disk. Returns `false` if it is already known.
    pub fn update(&mut self, generation: Stamp, manifest: &Arc<Manifest>) -> bool {
        if generation == self.latest_generation() {
            return false;
        }
        self.edit = None;
        if !self.current.has_run {
            self.current = Version::new(generation, manifest.clone());
        } else if self.current.manifest == *manifest {
            // An edit has been taken back.
            self.current.generation = generation;
        } else {
            self.edit = Some(Version::new(generation, manifest.clone()));
        }
        true
    }

    pub fn started(&mut self, generation: Stamp) {
        if let Some(edit) = self.edit.take_if(|edit| edit.generation == generation) {
            self.current = edit;
        }
        self.current.has_run = true;
        self.current.failure = None;
    }

    pub fn start_failed(&mut self, generation: Stamp, cause: &str) {
        match &mut self.edit {
            Some(edit) if edit.generation == generation => edit.failed(cause),
            _ => self.current.failed(cause),
        }
    }

    /// A run that has worked is restarted at once, and calls wait for it. Only a repeated failure is an outage.
    pub fn run_failed(&mut self, cause: &str, has_worked: bool) {
        let current = &mut self.current;
        if has_worked || current.failures == 0 {
            current.failures = 1;
            tracing::warn!("{} is being restarted: {cause}", current.manifest.identity.id);
        } else {
            current.failed(cause);
        }
    }
}

impl Version {
    fn new(generation: Stamp, manifest: Arc<Manifest>) -> Self {
        Self { generation, manifest, has_run: false, failures: 0, failure: None, next_start: Instant::now() }
    }

    fn failed(&mut self, cause: &str) {
        self.failures += 1;
        let pause = backoff(self.failures);
        let seconds = pause.max(Duration::from_millis(100)).as_secs_f64();
        self.failure = Some(format!("{cause} (attempt {}, next in {seconds:.1} s)", self.failures));
        self.next_start = Instant::now() + pause;
    }
}
