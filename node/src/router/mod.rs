//! Takes a call to an instance of its owner, here or on a peer. It waits while the owner is starting, and tries
//! again only when that cannot run a call twice, or when running it twice does no harm.

mod nested;
mod parked;
mod target;
mod waiting;

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Method, Reply, Result, code};
use hivemesh_registry::NodeName;
pub use parked::{ParkedCall, Unanswered};
pub use target::{Among, Resolution, Resolver, Target};
use tokio::time::{Instant, sleep, sleep_until};
use waiting::{WaitingCall, WaitingCalls};

use crate::cluster::{Cluster, InFlight, View};
use crate::host::Host;
use crate::telemetry::Wait;
use crate::wait::when;

/// A host enforces the deadline and explains it best. This is for one that has stopped answering.
const SLACK: Duration = Duration::from_secs(1);
/// How often a host that says "starting" is asked again, when the registry brings no news.
const POLL: Duration = Duration::from_millis(25);
/// A call that takes down every instance that it reaches must not reach them all.
const MOST_LOSSES: usize = 3;
/// Twice the default lease. A node that this one alone cannot reach keeps its lease, and no standby comes.
const HANDOVER: Duration = Duration::from_secs(10);

pub struct Router {
    pub cluster: Arc<Cluster>,
    /// Answers the built-in tool, for an operator or for anyone else.
    pub built_in: fn(&View, bool) -> Reply,
    host: Arc<Host>,

    waiting: WaitingCalls,
}

/// A call's outcome, and the instance that gave it.
pub struct Routed {
    pub outcome: Result<Reply>,
    pub instance: Option<(AddonId, NodeName)>,
}

impl From<Result<Reply>> for Routed {
    fn from(outcome: Result<Reply>) -> Self {
        Self { outcome, instance: None }
    }
}

enum Next {
    Try(InFlight),
    /// With what to say if the deadline passes.
    Wait(String),
}

/// What has gone wrong with a call so far.
#[derive(Default)]
struct History {
    /// Since the last wait.
    failures: Vec<(NodeName, Error)>,
    /// Of the tries that may have run, with their answers lost.
    losses: Vec<(NodeName, Error)>,
    waiting: Option<Waiting>,
}

struct Waiting {
    since: Instant,
    /// One span for all of the call's waiting.
    span: Wait,
    _counted: WaitingCall,
}

impl History {
    fn failed_with(&self, delivery: Delivery) -> impl Iterator<Item = &NodeName> {
        self.failures.iter().filter(move |(_, error)| error.delivery == delivery).map(|(node, _)| node)
    }
}

impl Router {
    pub fn new(cluster: Arc<Cluster>, host: Arc<Host>, built_in: fn(&View, bool) -> Reply) -> Self {
        Self { cluster, built_in, host, waiting: WaitingCalls::default() }
    }

    /// `resolve` finds the target in a view, or settles the call itself. It is asked again when the view changes.
    /// A call with no deadline is given its target's.
    pub async fn call(&self, call: &mut Call, mut resolve: impl FnMut(&View, &Call) -> Resolution) -> Routed {
        let mut history = History::default();
        let mut resolved: Option<(u64, Target)> = None;
        loop {
            let (target, next) = {
                let view = self.cluster.peek();
                let target = match resolved.take() {
                    Some((serial, target)) if serial == view.serial => target,
                    _ => match resolve(&view, call) {
                        Continue(target) => target,
                        Break(outcome) => return outcome.into(),
                    },
                };
                let (_, target) = &*resolved.insert((view.serial, target));
                (target, next(&view, target, call, &history))
            };
            match next {
                Err(error) => return Err(error).into(),
                Ok(Next::Try(replica)) => {
                    if let Some(waiting) = &mut history.waiting {
                        waiting.span.pause();
                    }
                    let mut checked = call.clone();
                    checked.arguments = target.arguments.clone().or(checked.arguments);
                    let node = replica.0.node.clone();
                    match self.send(&target.addon, &replica, checked).await {
                        Err(error) if may_retry(&error, target, &history) => {
                            call.routing.position.retries += u32::from(error.delivery != Delivery::Early);
                            if error.delivery == Delivery::Lost {
                                history.losses.push((node.clone(), error.clone()));
                            }
                            history.failures.push((node, error));
                        }
                        outcome => return Routed { outcome, instance: Some((target.addon.clone(), node)) },
                    }
                }
                Ok(Next::Wait(why)) => {
                    if let Err(error) = self.wait(&target.addon, call, &why, &mut history).await {
                        return Err(error).into();
                    }
                }
            }
        }
    }

    async fn wait(&self, addon: &AddonId, call: &Call, why: &str, history: &mut History) -> Result<()> {
        match &mut history.waiting {
            Some(waiting) => waiting.span.resume(),
            None => {
                let counted = self.waiting.enter(addon, call.method)?;
                let span = Wait::for_addon(call, addon);
                history.waiting = Some(Waiting { since: Instant::now(), span, _counted: counted });
            }
        }
        history.failures.clear();
        let mut changes = self.cluster.changes();
        tokio::select! {
            biased;
            () = when(call.deadline.map(sleep_until)) => Err(Error::new(format!("timed out: {why}"))),
            _ = changes.changed() => Ok(()),
            () = sleep(POLL) => Ok(()),
        }
    }

    async fn send(&self, addon: &AddonId, InFlight(replica): &InFlight, call: Call) -> Result<Reply> {
        let Some(peer) = &replica.peer else { return self.host.call(addon.as_str(), call).await };
        let limit = call.deadline.map(|deadline| sleep_until(deadline + SLACK));
        // Boxed, so that calls which stay on this node do not carry its size.
        tokio::select! {
            biased;
            outcome = Box::pin(peer.call(addon, call)) => outcome,
            () = when(limit) => Err(Error::new(format!("{addon} timed out: node {} does not answer", peer.name))),
        }
    }
}

fn may_retry(error: &Error, target: &Target, history: &History) -> bool {
    match error.delivery {
        Delivery::Answered => false,
        Delivery::Lost => target.repeatable && history.losses.len() + 1 < MOST_LOSSES,
        Delivery::Refused | Delivery::Early => true,
    }
}

fn next(view: &View, target: &Target, call: &mut Call, history: &History) -> Result<Next> {
    let addon = &target.addon;
    let Some(route) = view.routes.get(addon) else { return Err(Error::new(view.plan.explain(addon))) };
    if call.method != Method::Subscribe {
        call.deadline.get_or_insert_with(|| Instant::now() + route.timeout);
    }
    let may_wait = !matches!(target.among, Among::Only(_));
    let has_just_begun = history.waiting.as_ref().is_none_or(|waiting| waiting.since.elapsed() < HANDOVER);
    if may_wait && history.losses.is_empty() && route.awaits_handover() && has_just_begun {
        return Ok(Next::Wait(format!("nothing has taken over from {addon}")));
    }
    let affinity = route.affinity(&call.client);
    // Another replica has room, but not this caller's state.
    if let Some((_, full)) =
        history.failures.iter().find(|(_, error)| affinity.is_some() && error.code == code::OVERLOADED)
    {
        return Err(full.clone());
    }
    let untried = |node: &NodeName| history.failures.iter().all(|(tried, _)| tried != node);
    let replica = match &target.among {
        Among::All => route.pick(affinity, |it| untried(&it.node)),
        Among::Versions(all) => route.pick(affinity, |it| {
            untried(&it.node) && it.digest.as_ref().is_some_and(|own| all.contains(own))
        }),
        Among::Only(node) => {
            route.replicas.iter().chain(&route.starting).find(|it| untried(&it.node) && it.node == *node)
        }
        Among::Preferably(node) => route
            .pick(affinity, |it| untried(&it.node) && it.node == *node)
            .or_else(|| route.pick(affinity, |it| untried(&it.node))),
        Among::Nobody => None,
    };
    if let Some(replica) = replica.map(InFlight::new) {
        return Ok(Next::Try(replica));
    }
    let standing = &view.plan.standings[addon];
    let is_coming = standing.is_pending() || history.failed_with(Delivery::Early).next().is_some();
    // With no other instance, a call whose answer was lost goes back to the same one, if its node still answers.
    let answers = |node: &NodeName| route.replicas.iter().any(|it| it.node == *node && !it.is_silent());
    let has_had_another = history.losses.windows(2).any(|pair| pair[0].0 != pair[1].0);
    if may_wait && !has_had_another && (is_coming || history.failed_with(Delivery::Lost).any(answers)) {
        return Ok(Next::Wait(view.plan.explain(addon)));
    }
    let worst = history.losses.last().or(history.failures.last()).map(|(_, error)| error);
    Err(worst.cloned().unwrap_or_else(|| match &target.among {
        _ if !standing.serves() => Error::new(view.plan.explain(addon)),
        Among::Only(node) => Error::new(format!("the call was held by {addon} on {node}, which has gone")),
        _ => Error::new(format!(
            "{:?} is reserved by {addon}, but no ready instance of it publishes that",
            call.name
        )),
    }))
}
