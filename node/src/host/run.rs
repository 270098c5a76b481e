//! One run of an addon, from a fresh value to its shutdown. Dropping a run ends it at once.

use std::sync::Arc;
use std::time::Duration;

use crate::manifest::Manifest;
use actix::Arbiter;
use hivemesh_addon_sdk::{Host, Mesh};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::actor::Mailbox;
use super::gate::Gate;
use super::monitor::{self, Condition};
use crate::backend::{self, Backend};
use crate::workers::{self, Workers};

const SHUTDOWN: Duration = Duration::from_secs(10);
/// What a run that has failed gets, for draining and again for its shutdown.
const LAST_RITES: Duration = Duration::from_millis(500);
/// A run that lasts this long was no failure to start.
const STEADY: Duration = Duration::from_secs(10);

pub struct Run {
    pub gate: Arc<Gate>,
    pub condition: watch::Receiver<Condition>,
    started: Instant,
    _monitor: AbortOnDropHandle<()>,
    _thread: Option<OwnThread>,
}

/// A thread that is blocked for good cannot be ended. It is left behind, and the next run gets another.
struct OwnThread(Arbiter);

impl Drop for OwnThread {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Run {
    pub async fn start(
        mesh: Mesh,
        manifest: Arc<Manifest>,
        context: backend::Context,
        workers: Workers,
    ) -> Result<Self, String> {
        let (id, limits) = (&manifest.identity.id, manifest.limits);
        let Backend { build, may_block } = backend::prepare(&manifest, context.clone())?;
        let own_thread =
            may_block.then(|| workers::patient_thread(id.to_string()).map(OwnThread)).transpose();
        let own_thread = own_thread.map_err(|error| format!("no thread can be started for it: {error}"))?;
        let thread = own_thread.as_ref().map_or_else(|| workers.next().clone(), |thread| thread.0.handle());
        let (host, notices) = Host::new(manifest.config.clone());

        let start = async {
            let gate = Arc::new(Gate::new(
                &context,
                Mailbox::open(&thread, build, host.with_mesh(mesh.clone())).await?,
                limits,
                mesh,
                may_block,
            ));
            Ok::<_, String>((monitor::definitions(&gate).await?, gate))
        };
        let (definitions, gate) = timeout(limits.start_timeout, start).await.map_err(|_| {
            format!(
                "it was not ready within its `start-timeout` of {}",
                humantime::format_duration(limits.start_timeout)
            )
        })??;
        let (reporter, condition) =
            watch::channel(Condition { health: hivemesh_addon_sdk::Health::Ok, definitions });
        let monitor = AbortOnDropHandle::new(tokio::spawn(monitor::watch(gate.clone(), notices, reporter)));
        Ok(Self { gate, condition, started: Instant::now(), _monitor: monitor, _thread: own_thread })
    }

    /// Whether it ever worked, so that its failure deserves a restart with no delay.
    pub fn has_worked(&self) -> bool {
        self.gate.has_answered() || self.started.elapsed() >= STEADY
    }

    /// Takes no more calls, and lets those in flight finish, parked ones too. Then it shuts the addon down.
    ///
    /// Once `stopping` is cancelled, the calls that run have `drain_timeout` left, and parked ones none.
    pub async fn retire(self, stopping: CancellationToken, drain_timeout: Duration) {
        let gate = self.gate.clone();
        let time_is_up = async {
            let stop = async {
                stopping.cancelled().await;
                gate.parked.clear();
                sleep(drain_timeout).await;
            };
            timeout(gate.limits.timeout, stop).await.ok();
        };
        self.end(time_is_up, SHUTDOWN).await;
    }

    /// Ends a run that has failed. Calls that were waiting for their turn are free to go elsewhere.
    pub async fn bury(self) {
        self.gate.turns.close();
        self.gate.parked.clear();
        self.end(sleep(LAST_RITES), LAST_RITES).await;
    }

    async fn end(self, time_is_up: impl Future<Output = ()>, shutdown: Duration) {
        let gate = &self.gate;
        gate.calls.close();
        gate.retired.cancel();
        tokio::select! {
            () = gate.calls.wait() => {}
            () = time_is_up => {}
        }
        gate.turns.close();
        gate.stopped.cancel();
        timeout(shutdown, gate.mailbox.ask(|addon| async move { addon.shutdown().await })).await.ok();
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.gate.calls.close();
        self.gate.retired.cancel();
        self.gate.stopped.cancel();
        self.gate.parked.clear();
        self.gate.mailbox.stop();
    }
}
