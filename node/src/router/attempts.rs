//! The tries of one call: which replica gets the next, when to wait instead, and when to give up.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Method, Reply, Result, code};
use hivemesh_registry::NodeName;
use tokio::time::{Instant, sleep_until};

use super::waiting::{WaitingCall, WaitingCalls};
use super::{Among, Continuation, Routed, Target, ended};
use crate::cluster::{Cluster, InFlight, Replica, Route, View};
use crate::telemetry::Wait;
use crate::wait::when;

/// A call that takes down every instance that it reaches must not reach them all.
const MAX_LOSSES: usize = 3;
/// Twice the default lease. A node that this one alone cannot reach keeps its lease, and no standby comes.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a call that was lost, and may run again, waits for its server to come back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A restart may be over before the registry shows it, so an instance that has turned a call away is asked again
/// after a pause. That is as long as the call has waited so far, within these bounds.
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) trait Transport {
    async fn send(&self, addon: &AddonId, replica: &Replica, call: Box<Call>) -> Result<Reply>;
}

/// What has gone wrong with a call so far.
#[derive(Default)]
pub struct Attempts {
    /// Since the last wait.
    failures: Vec<Failure>,
    /// The tries that may have run, with their answers lost.
    losses: Vec<Failure>,
    waiting: Option<Waiting>,
}

#[derive(Clone)]
struct Failure {
    node: NodeName,
    error: Error,
    time: Instant,
}

struct Waiting {
    since: Instant,
    /// One span for all of the call's waiting.
    span: Wait,
    _counted: WaitingCall,
}

enum Next {
    Try(InFlight),
    Wait(Pause),
    Fail(Error),
}

/// It lasts until the next view, or `until` if that comes first.
struct Pause {
    view: u64,
    until: Option<Instant>,
    /// What to say if the deadline passes.
    reason: String,
}

impl Attempts {
    /// Returns `None` if `target` is outdated.
    pub(super) async fn run(
        &mut self,
        cluster: &Cluster,
        transport: &impl Transport,
        waiting_calls: &WaitingCalls,
        target: &Target,
        call: &mut Call,
    ) -> Option<Routed> {
        loop {
            let next = {
                let view = cluster.peek();
                if !target.is_current_in(&view, call) {
                    return None;
                }
                self.next(&view, target, call)
            };
            match next {
                Next::Try(in_flight) => {
                    if let Some(waiting) = &mut self.waiting {
                        waiting.span.pause();
                    }
                    let replica = &in_flight.replica;
                    match transport.send(&target.addon, replica, target.checked(call)).await {
                        Err(error) if self.may_retry(&error, target) => {
                            self.note_failure(replica, error, call)
                        }
                        outcome => return Some(routed(outcome, &target.addon, &replica.node)),
                    }
                }
                Next::Wait(pause) => {
                    if let Err(error) =
                        Box::pin(self.wait(cluster, waiting_calls, &target.addon, call, pause)).await
                    {
                        return Some(Routed::Finished(Err(error)));
                    }
                }
                Next::Fail(error) => return Some(Routed::Finished(Err(error))),
            }
        }
    }

    fn may_retry(&self, error: &Error, target: &Target) -> bool {
        match error.delivery {
            Delivery::Answered | Delivery::Ended => false,
            Delivery::Lost => target.repeatable && self.losses.len() + 1 < MAX_LOSSES,
            Delivery::Refused | Delivery::Early => true,
        }
    }

    fn note_failure(&mut self, replica: &Replica, error: Error, call: &mut Call) {
        let failure = Failure { node: replica.node.clone(), error, time: Instant::now() };
        if failure.error.delivery != Delivery::Early {
            call.routing.position.retries += 1;
        }
        if failure.error.delivery == Delivery::Lost {
            self.losses.push(failure.clone());
        }
        self.failures.push(failure);
    }

    async fn wait(
        &mut self,
        cluster: &Cluster,
        waiting_calls: &WaitingCalls,
        addon: &AddonId,
        call: &Call,
        pause: Pause,
    ) -> Result<()> {
        match &mut self.waiting {
            Some(waiting) => waiting.span.resume(),
            None => {
                let counted = waiting_calls.enter(addon, call.method)?;
                let span = Wait::for_addon(call, addon);
                self.waiting = Some(Waiting { since: Instant::now(), span, _counted: counted });
            }
        }
        self.failures.clear();
        tokio::select! {
            biased;
            () = when(call.deadline.map(sleep_until)) => Err(ended(format!("timed out: {}", pause.reason))),
            () = cluster.changed_since(pause.view) => Ok(()),
            () = when(pause.until.map(sleep_until)) => Ok(()),
        }
    }

    fn waited(&self) -> Duration {
        self.waiting.as_ref().map_or(Duration::ZERO, |waiting| waiting.since.elapsed())
    }

    fn next(&self, view: &View, target: &Target, call: &mut Call) -> Next {
        let addon = &target.addon;
        let Some(route) = view.routes.get(addon) else {
            return Next::Fail(ended(view.plan.explain(addon)));
        };
        if call.method != Method::Subscribe {
            call.deadline.get_or_insert_with(|| Instant::now() + route.timeout);
        }
        let may_wait = !matches!(target.among, Among::Only(_));
        let wait = |pause: Option<Duration>, reason| {
            Next::Wait(Pause { view: view.serial, until: pause.map(|pause| Instant::now() + pause), reason })
        };
        if may_wait && self.losses.is_empty() && route.awaits_handover() && self.waited() < HANDOVER_TIMEOUT {
            let time_left = HANDOVER_TIMEOUT.saturating_sub(self.waited());
            return wait(Some(time_left), format!("nothing has taken over from {addon}"));
        }
        let affinity = route.affinity(&call.client);
        // Another replica has room, but not this caller's state.
        if affinity.is_some()
            && let Some(full) = self.failures.iter().find(|failure| failure.error.code == code::OVERLOADED)
        {
            return Next::Fail(full.error.clone());
        }
        if let Some(replica) = self.untried_replica(route, &target.among, affinity) {
            return Next::Try(InFlight::new(replica));
        }
        let was_lost_on_two_nodes = self.losses.windows(2).any(|pair| pair[0].node != pair[1].node);
        if may_wait && !was_lost_on_two_nodes {
            if self.is_worth_asking_again(view) {
                let pause = self.waited().clamp(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
                return wait(Some(pause), view.plan.explain(addon));
            }
            if view.plan.statuses[addon].is_pending() {
                // A replica that has refused the call may be in a state that the registry does not show.
                let pause = (!self.failures.is_empty()).then_some(MAX_RETRY_PAUSE);
                return wait(pause, view.plan.explain(addon));
            }
        }
        Next::Fail(self.final_error(view, target, call))
    }

    /// With no other instance, a call whose answer was lost goes back to the same one, if its node still answers.
    fn is_worth_asking_again(&self, view: &View) -> bool {
        if self.failures.iter().any(|failure| failure.error.delivery == Delivery::Early) {
            return true;
        }
        let Some(loss) = self.losses.last() else { return false };
        let node_answers = match view.peers.get(&loss.node) {
            Some(peer) => !peer.is_silent(),
            None => view.snapshot.nodes.contains_key(&loss.node),
        };
        node_answers && loss.time.elapsed() < RECONNECT_TIMEOUT
    }

    fn untried_replica<'a>(
        &self,
        route: &'a Route,
        among: &Among,
        affinity: Option<u64>,
    ) -> Option<&'a Arc<Replica>> {
        let is_untried = |replica: &Replica| self.failures.iter().all(|failure| failure.node != replica.node);
        match among {
            Among::All => route.pick(affinity, is_untried),
            Among::Versions(digests) => route.pick(affinity, |replica| {
                is_untried(replica) && replica.digest.as_ref().is_some_and(|digest| digests.contains(digest))
            }),
            Among::Only(node) => route
                .replicas
                .iter()
                .chain(&route.closed)
                .find(|replica| is_untried(replica) && replica.node == *node),
            Among::Preferably(node) => route
                .pick(affinity, |replica| is_untried(replica) && replica.node == *node)
                .or_else(|| route.pick(affinity, is_untried)),
            Among::Nobody | Among::BuiltIn => None,
        }
    }

    /// That a call may have run matters more to its caller than any refusal.
    fn final_error(&self, view: &View, target: &Target, call: &Call) -> Error {
        let addon = &target.addon;
        if let Some(failure) = self.losses.last().or(self.failures.last()) {
            failure.error.clone()
        } else if !view.plan.statuses[addon].serves() {
            ended(view.plan.explain(addon))
        } else if let Among::Only(node) = &target.among {
            ended(format!("the call was held by {addon} on {node}, which has gone"))
        } else {
            ended(format!(
                "{:?} is reserved by {addon}, but no ready instance of it publishes that",
                call.name
            ))
        }
    }
}

fn routed(outcome: Result<Reply>, addon: &AddonId, node: &NodeName) -> Routed {
    match outcome {
        Ok(Reply::InputRequired(input)) => {
            let continuation = Continuation {
                addon: addon.clone(),
                node: node.clone(),
                parked: input.parked,
                state: input.state.clone(),
            };
            Routed::Asked(input, continuation)
        }
        outcome => Routed::Finished(outcome),
    }
}
