//! One run of an addon, from a fresh value to its shutdown. Dropping a run ends it at once.

use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use hivemesh_addon_sdk::{Error, Host, Notice};
use hivemesh_registry::Blob;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Settings;
use super::gate::Gate;
use super::messages::RunChanged;
use super::monitor::Monitor;
use super::runner::{AddonThread, Runner};
use crate::backend::{Output, Unresponsive};
use crate::manifest::Manifest;
use crate::memory::Holder;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// What a run that has failed gets, for draining and again for its shutdown.
const FAILED_SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);
/// A run that lasts this long has worked, even with no call.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// Tells the runs of one instance apart.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RunId(u64);

impl RunId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("no thread can be started for it: {0}")]
    Thread(#[from] std::io::Error),
    #[error("{0}")]
    Addon(Error),
    #[error(transparent)]
    Timeout(Unresponsive),
}

/// An addon that is initialized and has listed its definitions.
pub struct ReadyAddon {
    gate: Gate,
    definitions: Arc<Blob>,
    notices: mpsc::UnboundedReceiver<Notice>,
    manifest: Arc<Manifest>,
}

pub async fn start(
    manifest: Arc<Manifest>,
    output: Output,
    settings: Settings,
) -> Result<ReadyAddon, StartError> {
    let id = &manifest.identity.id;
    let secrets = output.secrets.clone();
    let backend = (settings.prepare_backend)(&manifest, output).map_err(StartError::Addon)?;
    let thread = if backend.may_block {
        AddonThread::dedicated(id)?
    } else {
        AddonThread::Worker(settings.workers.next().clone())
    };
    let mesh = (settings.mesh_for)(&manifest);
    let (host, notices) = Host::new(manifest.config.clone());
    let initialize = async {
        let runner = Runner::start(thread, backend.build, host.with_mesh(mesh.clone())).await?;
        let definitions = runner.definitions().await?;
        let results = settings.results.account(Holder::Addon(id.clone()));
        let gate = Gate::new(&manifest, runner, mesh, secrets, results);
        Ok(ReadyAddon { gate, definitions, notices, manifest: manifest.clone() })
    };
    match timeout(manifest.limits.start_timeout, initialize).await {
        Ok(outcome) => outcome.map_err(StartError::Addon),
        Err(_) => Err(StartError::Timeout(Unresponsive::AtStart(manifest.limits.start_timeout))),
    }
}

pub struct Run {
    pub id: RunId,
    pub gate: Arc<Gate>,
    pub definitions: Arc<Blob>,
    /// What the last health check found wrong.
    pub degraded: Option<String>,
    started: Instant,
    _monitor: AbortOnDropHandle<()>,
    /// Keeps an archive's files on disk until the run has drained.
    _manifest: Arc<Manifest>,
}

impl Run {
    /// Starts a monitor, which tells `actor` of each change.
    pub fn new(id: RunId, addon: ReadyAddon, actor: Recipient<RunChanged>) -> Self {
        let gate = Arc::new(addon.gate);
        let monitor =
            Monitor { run: id, gate: gate.clone(), first_digest: addon.definitions.digest.clone(), actor };
        Self {
            id,
            gate,
            definitions: addon.definitions,
            degraded: None,
            started: Instant::now(),
            _monitor: AbortOnDropHandle::new(tokio::spawn(monitor.watch(addon.notices))),
            _manifest: addon.manifest,
        }
    }

    /// Whether it ever worked, so that its failure deserves a restart with no delay.
    pub fn has_worked(&self) -> bool {
        self.gate.activity.has_answered() || self.started.elapsed() >= STABLE_AFTER
    }

    /// Takes no more calls, and lets those in flight finish, parked ones too. Then it shuts the addon down.
    ///
    /// Once `stopping` is cancelled, they have `drain_timeout` left.
    pub async fn drain(self, stopping: CancellationToken, drain_timeout: Duration) {
        let gate = self.gate.clone();
        let stop = async {
            stopping.cancelled().await;
            sleep(drain_timeout).await;
        };
        self.end(timeout(gate.limits.timeout, stop), SHUTDOWN_TIMEOUT).await;
    }

    /// Ends a run that has failed. Calls that were queued are free to go elsewhere.
    pub async fn stop_failed(self) {
        self.gate.permits.refuse_queued();
        self.gate.permits.parked.clear();
        self.end(sleep(FAILED_SHUTDOWN_TIMEOUT), FAILED_SHUTDOWN_TIMEOUT).await;
    }

    async fn end(self, time_is_up: impl Future, shutdown_timeout: Duration) {
        self.gate.refuse_new_calls();
        tokio::select! {
            () = self.gate.permits.all_returned() => {}
            _ = time_is_up => {}
        }
        self.gate.cancel_calls();
        timeout(shutdown_timeout, self.gate.runner.shutdown()).await.ok();
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.gate.refuse_new_calls();
        self.gate.cancel_calls();
        self.gate.permits.parked.clear();
        self.gate.runner.release();
    }
}
