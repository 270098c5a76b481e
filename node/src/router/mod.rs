//! Takes a call to an instance of its owner, here or on a peer. It waits while the owner is starting, and tries
//! elsewhere only when that cannot run a call twice, or when running it twice does no harm.

mod lapsed;
mod nested;
mod peer;
mod route;
mod target;
mod view;
mod viewer;

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Method, Reply, Result, code};
use hivemesh_registry::NodeName;
pub use peer::{Dialing, Peer};
use route::InFlight;
pub use target::{Among, Resolution, Resolver, Target};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
pub use view::View;
pub use viewer::Viewer;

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
    pub node: NodeName,
    /// Answers the built-in tool, for an operator or for anyone else.
    pub built_in: fn(&View, bool) -> Reply,
    host: Arc<Host>,
    view: ArcSwap<View>,
    changes: watch::Sender<()>,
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
    Try(Target, InFlight),
    Wait(AddonId, String),
}

/// What has gone wrong with a call so far.
#[derive(Default)]
struct History {
    failures: Vec<(NodeName, Error)>,
    waiting_since: Option<Instant>,
    /// One span for all of its waiting.
    wait: Option<Wait>,
}

impl History {
    fn count(&self, delivery: Delivery) -> usize {
        self.failures.iter().filter(|(_, error)| error.delivery == delivery).count()
    }
}

impl Router {
    pub fn new(node: NodeName, host: Arc<Host>, built_in: fn(&View, bool) -> Reply) -> Self {
        Self {
            node,
            built_in,
            host,
            view: ArcSwap::from_pointee(View::empty()),
            changes: watch::Sender::new(()),
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// Signals each new view.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn publish(&self, view: View) {
        self.view.store(Arc::new(view));
        self.changes.send_replace(());
    }

    /// `resolve` finds the target in a view, or settles the call itself. It is asked again before each further try.
    /// A call with no deadline is given its target's.
    pub async fn call(&self, call: &mut Call, mut resolve: impl FnMut(&View, &Call) -> Resolution) -> Routed {
        let mut history = History::default();
        loop {
            let next = {
                let view = self.view.load();
                match resolve(&view, call) {
                    Continue(target) => next(&view, target, call, &history),
                    Break(outcome) => Break(outcome),
                }
            };
            match next {
                Break(outcome) => return outcome.into(),
                Continue(Next::Try(target, replica)) => {
                    history.wait.iter_mut().for_each(Wait::pause);
                    match self.send(&target.addon, &replica, call.clone()).await {
                        Err(error) if may_retry(&error, &target, &history) => {
                            call.position.retries += u32::from(error.delivery != Delivery::Early);
                            history.failures.push((replica.0.node.clone(), error))
                        }
                        outcome => {
                            return Routed {
                                outcome,
                                instance: Some((target.addon, replica.0.node.clone())),
                            };
                        }
                    }
                }
                Continue(Next::Wait(addon, why)) => {
                    history.wait.get_or_insert_with(|| Wait::for_addon(call, &addon)).resume();
                    history.waiting_since.get_or_insert_with(Instant::now);
                    let mut changes = self.changes();
                    tokio::select! {
                        _ = changes.changed() => {}
                        () = sleep(POLL) => {}
                        () = when(call.deadline.map(sleep_until)) => return Err(Error::new(format!("timed out: {why}"))).into(),
                    }
                    history.failures.clear();
                }
            }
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
        Delivery::Lost => target.repeatable && history.count(Delivery::Lost) + 1 < MOST_LOSSES,
        Delivery::Refused | Delivery::Early => true,
    }
}

fn next(view: &View, target: Target, call: &mut Call, history: &History) -> ControlFlow<Result<Reply>, Next> {
    let addon = &target.addon;
    let Some(route) = view.routes.get(addon) else { return Break(Err(Error::new(view.plan.explain(addon)))) };
    if call.method != Method::Subscribe {
        call.deadline.get_or_insert_with(|| Instant::now() + route.timeout);
    }
    let may_wait = history.count(Delivery::Lost) == 0 && !matches!(target.among, Among::Only(_));
    if may_wait && route.awaits_handover() && history.waiting_since.is_none_or(|it| it.elapsed() < HANDOVER) {
        return Continue(Next::Wait(addon.clone(), format!("nothing has taken over from {addon}")));
    }
    let affinity = route.affinity(&call.client);
    // Another replica has room, but not this caller's state.
    if let Some((_, full)) =
        history.failures.iter().find(|(_, error)| affinity.is_some() && error.code == code::OVERLOADED)
    {
        return Break(Err(full.clone()));
    }
    let untried = |node: &NodeName| history.failures.iter().all(|(tried, _)| tried != node);
    let replica = match &target.among {
        Among::All => route.pick(affinity, |it| untried(&it.node)),
        Among::Versions(all) => route.pick(affinity, |it| {
            untried(&it.node) && it.digest.as_ref().is_some_and(|own| all.contains(own))
        }),
        Among::Only(node) => route.pick(affinity, |it| untried(&it.node) && it.node == *node),
        Among::Preferably(node) => route
            .pick(affinity, |it| untried(&it.node) && it.node == *node)
            .or_else(|| route.pick(affinity, |it| untried(&it.node))),
        Among::Nobody => None,
    };
    if let Some(replica) = replica.map(InFlight::new) {
        return Continue(Next::Try(target, replica));
    }
    let standing = &view.plan.standings[addon];
    let is_coming = standing.is_pending() || history.count(Delivery::Early) > 0;
    if is_coming && may_wait {
        return Continue(Next::Wait(addon.clone(), view.plan.explain(addon)));
    }
    let worst =
        history.failures.iter().map(|(_, error)| error).max_by_key(|error| error.delivery == Delivery::Lost);
    Break(Err(worst.cloned().unwrap_or_else(|| match &target.among {
        _ if !standing.serves() => Error::new(view.plan.explain(addon)),
        Among::Only(node) => Error::new(format!("the call was held by {addon} on {node}, which has gone")),
        _ => Error::new(format!(
            "{:?} is reserved by {addon}, but no ready instance of it publishes that",
            call.name
        )),
    })))
}
