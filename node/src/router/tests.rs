//! Routes one call on paused time, to replicas that give the answers that a test has lined up.

use std::collections::VecDeque;

use InstanceState::{Ready, Starting, Stopping, Waiting};
use hivemesh_addon_sdk::{Definitions, Delivery, Identity, Method, code, json};
use hivemesh_registry::store::Change;
use hivemesh_registry::{InstanceState, Record, Stamp};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;
use crate::cluster::tests::{TestCluster, instance, node, put, put_definitions};
use crate::mcp::List;

/// Gives these errors in turn, and then succeeds.
struct Replicas {
    errors: Mutex<VecDeque<Error>>,
    tried: Mutex<Vec<String>>,
}

impl Transport for Replicas {
    async fn send(&self, _: &AddonId, replica: &Replica, _: Box<Call>) -> Result<Reply> {
        self.tried.lock().push(replica.node.to_string());
        self.errors.lock().pop_front().map_or(Ok(Reply::text("done")), Err)
    }
}

fn definitions() -> Definitions {
    let tool = |name, repeatable: bool| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": repeatable}});
    Definitions::tools([tool("read", true), tool("write", false)])
}

fn register(addon: &str) -> Change {
    put(format!("addons/{addon}"), &Record::new(Identity::native(addon), Stamp(1)))
}

fn set(addon: &str, node: usize, state: InstanceState) -> Change {
    put(format!("instances/{addon}/n{node}"), &instance(state, &definitions()))
}

/// The addon `a` has an instance in each of these states, on `n0` and on.
fn cluster_with(states: &[InstanceState]) -> TestCluster {
    let mut test = TestCluster::new();
    test.write([register("a"), put_definitions(&definitions())]);
    for (number, state) in states.iter().enumerate() {
        test.write([put(format!("nodes/n{number}"), &node()), set("a", number, state.clone())]);
    }
    test
}

#[derive(Debug)]
struct Outcome {
    /// `None` if the call must be resolved again.
    result: Option<Result<Reply>>,
    tried: Vec<String>,
    seconds: u64,
}

impl Outcome {
    fn succeeded(&self) -> bool {
        matches!(self.result, Some(Ok(_)))
    }

    fn error(&self) -> &Error {
        self.result.as_ref().unwrap().as_ref().unwrap_err()
    }
}

async fn route_after(
    cluster: Arc<Cluster>,
    tool: &str,
    errors: Vec<Error>,
    earlier: Option<Continuation>,
) -> Outcome {
    let replicas = Replicas { errors: Mutex::new(errors.into()), tried: Mutex::default() };
    let mut call = Call::new(Method::CallTool, tool);
    let view = cluster.view();
    let entry = view.catalog.table(List::Tools).get(tool).unwrap();
    let Resolution::Route(target) =
        resolve(&view, entry, entry, &call, &|_| true).for_round_after(earlier.as_ref())
    else {
        panic!("the call has no target");
    };
    let start = Instant::now();
    let routed =
        Attempts::default().run(&cluster, &replicas, &WaitingCalls::default(), &target, &mut call).await;
    let result = routed.map(|routed| match routed {
        Routed::Finished(outcome) => outcome,
        Routed::Asked(..) => panic!("no replica asks"),
    });
    Outcome { result, tried: replicas.tried.into_inner(), seconds: start.elapsed().as_secs() }
}

fn route(
    test: &TestCluster,
    tool: &'static str,
    deliveries: &[Delivery],
) -> impl Future<Output = Outcome> + use<> {
    let errors =
        deliveries.iter().map(|delivery| Error::new(format!("{delivery:?}")).with_delivery(*delivery));
    route_after(test.cluster.clone(), tool, errors.collect(), None)
}

/// Routes a call, and makes these changes 5 s into it.
async fn route_during(test: &mut TestCluster, changes: Vec<Change>) -> Outcome {
    let call = route(test, "write", &[]);
    let write = async {
        sleep(Duration::from_secs(5)).await;
        test.write(changes);
    };
    tokio::join!(call, write).0
}

#[tokio::test(start_paused = true)]
async fn a_call_goes_to_the_healthiest_replica_and_then_to_the_local_one() {
    assert_eq!(route(&cluster_with(&[Ready, Ready]), "write", &[]).await.tried, ["n0"]);
    let degraded = InstanceState::Degraded(String::new());
    assert_eq!(route(&cluster_with(&[degraded, Ready]), "write", &[]).await.tried, ["n1"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_have_run_is_repeated_only_if_that_does_no_harm() {
    let test = cluster_with(&[Ready, Ready]);
    for (tool, delivery, is_repeated) in [
        ("write", Delivery::Refused, true),
        ("write", Delivery::Early, true),
        ("write", Delivery::Lost, false),
        ("read", Delivery::Lost, true),
        ("read", Delivery::Answered, false),
    ] {
        let outcome = route(&test, tool, &[delivery]).await;
        assert_eq!((outcome.succeeded(), outcome.tried.len()), (is_repeated, 1 + usize::from(is_repeated)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_lost_again_and_again_is_sent_three_times() {
    for replicas in [1, 5] {
        let outcome = route(&cluster_with(&vec![Ready; replicas]), "read", &[Delivery::Lost; 9]).await;
        assert_eq!((outcome.error().delivery, outcome.tried.len()), (Delivery::Lost, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_call_waits_a_few_seconds_for_its_server_to_come_back() {
    let test = cluster_with(&[Ready]);
    let refused = |times| [vec![Delivery::Lost], vec![Delivery::Refused; times]].concat();
    assert!(route(&test, "read", &refused(8)).await.succeeded());
    let outcome = route(&test, "read", &refused(1000)).await;
    assert_eq!((outcome.error().delivery, outcome.seconds), (Delivery::Lost, 5));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_every_replica_refuses_fails_at_once() {
    let outcome = route(&cluster_with(&[Ready, Ready]), "write", &[Delivery::Refused; 2]).await;
    assert_eq!((outcome.error().message.as_str(), outcome.seconds), ("Refused", 0));
    let outcome = route(&cluster_with(&[InstanceState::Down("it broke".to_owned())]), "write", &[]).await;
    assert_eq!((outcome.error().message.as_str(), outcome.seconds), ("a is down: on n0, it broke", 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_a_starting_addon_until_it_is_ready_or_down_or_the_timeout_passes() {
    let ready = route_during(&mut cluster_with(&[Starting]), vec![set("a", 0, Ready)]).await;
    assert!(ready.succeeded() && ready.seconds == 5 && ready.tried.len() == 1, "{ready:?}");
    let down = vec![set("a", 0, InstanceState::Down("it broke".to_owned()))];
    let down = route_during(&mut cluster_with(&[Starting]), down).await;
    assert_eq!((down.error().message.as_str(), down.seconds), ("a is down: on n0, it broke", 5));
    let late = route(&cluster_with(&[Starting]), "write", &[]).await;
    assert!(late.error().message.starts_with("timed out: a is starting") && late.seconds == 60, "{late:?}");
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_the_registry_does_not_show_is_waited_out_with_few_tries() {
    let test = cluster_with(&[Ready]);
    assert!(route(&test, "write", &[Delivery::Early; 3]).await.succeeded());
    let outcome = route(&test, "write", &[Delivery::Early; 1000]).await;
    assert!(outcome.seconds == 60 && outcome.tried.len() < 130, "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_is_resolved_again_only_if_its_name_changes_owner() {
    let unrelated = vec![register("b"), set("a", 0, Ready)];
    assert!(route_during(&mut cluster_with(&[Starting]), unrelated).await.succeeded());
    let overriding = vec![register("b"), set("b", 0, Ready), set("a", 0, Ready)];
    let outcome = route_during(&mut cluster_with(&[Starting]), overriding).await;
    assert!(outcome.result.is_none() && outcome.tried.is_empty(), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_a_while_for_a_standby_to_take_over_from_a_silent_node() {
    let with_silent_node = || {
        let test = cluster_with(&[Waiting, Ready]);
        test.cluster.view().peers["n1"].set_answers(false);
        test
    };
    let taken_over = route_during(&mut with_silent_node(), vec![set("a", 0, Ready)]).await;
    assert_eq!((taken_over.tried, taken_over.seconds), (vec!["n0".to_owned()], 5));
    let not_taken_over = route(&with_silent_node(), "write", &[]).await;
    assert_eq!((not_taken_over.tried, not_taken_over.seconds), (vec!["n1".to_owned()], 10));
}

#[tokio::test(start_paused = true)]
async fn a_later_round_goes_to_the_instance_that_asked_and_a_parked_one_to_no_other() {
    for (state, parked, expected) in [
        (Ready, false, Some("n1")),
        (Starting, true, Some("n1")),
        (Stopping, true, Some("n1")),
        (Waiting, false, Some("n0")),
        (Waiting, true, None),
    ] {
        let earlier = Continuation { addon: "a".parse().unwrap(), node: "n1".into(), parked, state: None };
        let outcome =
            route_after(cluster_with(&[Ready, state]).cluster, "write", Vec::new(), Some(earlier)).await;
        assert_eq!(outcome.tried.first().map(String::as_str), expected, "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_replica_is_passed_over_unless_it_has_the_callers_state() {
    let overloaded = || vec![Error::coded(code::OVERLOADED, "full").with_delivery(Delivery::Refused)];
    let mut test = cluster_with(&[Ready, Ready]);
    assert!(route_after(test.cluster.clone(), "write", overloaded(), None).await.succeeded());
    let stateful = Definitions { stateful: true, ..definitions() };
    test.write([put_definitions(&stateful), put("instances/a/n0".to_owned(), &instance(Ready, &stateful))]);
    let outcome = route_after(test.cluster, "write", overloaded(), None).await;
    assert_eq!((outcome.error().code, outcome.tried.len()), (code::OVERLOADED, 1));
}
