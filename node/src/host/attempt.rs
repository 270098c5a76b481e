//! One version of a manifest that is meant to run, and how the tries to start it have gone.

use std::sync::Arc;
use std::time::Duration;

use crate::manifest::Manifest;
use hivemesh_registry::Stamp;
use tokio::time::Instant;

use crate::wait::backoff;

pub struct Attempt {
    pub generation: Stamp,
    pub manifest: Arc<Manifest>,
    /// It has started at least once, so it is worth keeping until an edit proves itself.
    pub has_run: bool,
    failures: u32,
    /// The last failure, with its count and the pause that follows.
    pub trouble: Option<String>,
    pub due: Instant,
}

impl Attempt {
    pub fn new(generation: Stamp, manifest: Arc<Manifest>) -> Self {
        Self { generation, manifest, has_run: false, failures: 0, trouble: None, due: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    pub fn started(&mut self) {
        (self.has_run, self.trouble) = (true, None);
    }

    /// A run that has worked is restarted at once, and calls wait for it. Only a repeated failure is an outage.
    pub fn ended(&mut self, cause: &str, has_worked: bool) {
        if has_worked {
            self.failures = 0;
        }
        if self.failures == 0 {
            self.failures = 1;
            tracing::warn!("{} is being restarted: {cause}", self.manifest.identity.id);
        } else {
            self.failed(cause);
        }
    }

    pub fn failed(&mut self, cause: &str) {
        self.failures += 1;
        let pause = backoff(self.failures);
        let shown = pause.max(Duration::from_millis(100)).as_secs_f64();
        self.trouble = Some(format!("{cause} (attempt {}, next in {shown:.1} s)", self.failures));
        self.due = Instant::now() + pause;
    }
}
