//! Calls at a steady rate, whether or not earlier ones have been answered. No call is ever sent again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hivemesh_e2e::harness::Mcp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::cluster::{Cluster, FRONTS};
use crate::tally::Tally;

const INTERVAL: Duration = Duration::from_millis(20);
/// How long an addon takes over a call, so that any fault finds some in flight.
const WORK_MS: u64 = 100;
/// The load runs for this long before and after a fault.
const MARGIN: Duration = Duration::from_millis(500);

/// Each is as likely as any other.
const USUAL_TARGETS: [Target; 6] = [
    Target { tool: "read", owner: None },
    Target { tool: "read", owner: None },
    Target { tool: "write", owner: None },
    Target { tool: "write", owner: None },
    Target::owned("covered", "cover"),
    Target { tool: "solo", owner: None },
];

/// A tool to call.
#[derive(Clone, Copy)]
pub struct Target {
    pub tool: &'static str,
    /// The label that every answer must have.
    pub owner: Option<&'static str>,
}

impl Target {
    pub const fn owned(tool: &'static str, owner: &'static str) -> Self {
        Self { tool, owner: Some(owner) }
    }
}

pub struct Call {
    pub token: String,
    pub tool: &'static str,
    pub owner: Option<&'static str>,
    pub sent: Instant,
    pub ended: Instant,
    pub outcome: Result<Value, Value>,
}

pub struct Load {
    /// The node that gets no new calls. Dropping it ends the load.
    avoided: watch::Sender<&'static str>,
    calls: JoinHandle<Vec<Call>>,
}

impl Load {
    pub async fn start(cluster: &Cluster, seed: u64) -> Self {
        Self::start_with(cluster, seed, &[]).await
    }

    /// The same, with calls to more tools.
    pub async fn start_with(cluster: &Cluster, seed: u64, more: &[Target]) -> Self {
        let targets = [&USUAL_TARGETS, more].concat();
        let fronts = FRONTS.map(|name| (name, cluster.nodes[name].mcp()));
        let (avoided, avoided_receiver) = watch::channel("");
        let calls = tokio::spawn(send(fronts, targets, avoided_receiver, fastrand::Rng::with_seed(seed)));
        sleep(MARGIN).await;
        Self { avoided, calls }
    }

    /// Takes this node, and no other, out of the rotation, as a load balancer would.
    pub fn avoid(&self, node: &'static str) {
        self.avoided.send_replace(node);
    }

    /// Waits for the calls in flight, and matches all calls with the journals.
    pub async fn finish(self, cluster: &Cluster) -> Tally {
        self.avoid("");
        sleep(MARGIN).await;
        drop(self.avoided);
        Tally::new(self.calls.await.unwrap(), cluster)
    }
}

async fn send(
    fronts: [(&str, Mcp); 2],
    targets: Vec<Target>,
    avoided: watch::Receiver<&str>,
    mut random: fastrand::Rng,
) -> Vec<Call> {
    static TOKENS: AtomicU64 = AtomicU64::new(0);
    let mut calls = JoinSet::new();
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while avoided.has_changed().is_ok() {
        let open: Vec<_> = fronts.iter().filter(|(name, _)| *name != *avoided.borrow()).collect();
        let (_, front) = random.choice(open).unwrap().clone();
        let Target { tool, owner } = *random.choice(&targets).unwrap();
        calls.spawn(async move {
            let token = format!("{tool}-{}", TOKENS.fetch_add(1, Relaxed));
            let sent = Instant::now();
            let outcome = front.call(tool, json!({"token": token, "ms": WORK_MS})).await;
            Call { token, tool, owner, sent, ended: Instant::now(), outcome }
        });
        ticks.tick().await;
    }
    calls.join_all().await
}
