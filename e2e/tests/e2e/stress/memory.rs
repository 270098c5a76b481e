//! With default limits, large messages take bounded memory, arrive whole, and do not starve another addon.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, select_all};
use serde_json::json;
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};

use super::cgroup::Cgroup;
use super::client::Client;
use super::transfer::{LARGE, MIB, Transfer};
use super::*;

const MAX_PEAK_MIB: u32 = 512;
/// How far above its start resident memory may stay, and how long it has to get there.
const MAX_RETAINED_MIB: f64 = 64.0;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);
const PARALLEL_CALLS: usize = 64;

const BULK: Mock = Mock { script: "bulk.py", revision: LEGACY };
const SMALL_CALL: Transfer = Transfer::new("other__transfer", 10, 10);
const MEDIUM_CALL: Transfer = Transfer::new("other__transfer", 40_000, 40_000);

/// How the addon `bulk` runs.
#[derive(Clone, Copy)]
enum Kind {
    Stdio,
    HttpJson,
    HttpEvents,
    Linked,
    Grpc,
    OnAnotherNode,
}

/// A node under the memory limit. Its fields are dropped in this order.
struct MeasuredNode {
    name: &'static str,
    node: Node,
    _cgroup: Option<Cgroup>,
    starting_mib: f64,
}

impl MeasuredNode {
    fn new(name: &'static str, node: Node) -> Self {
        let cgroup = Cgroup::confine(node.id(), MAX_PEAK_MIB.into());
        if let Err(error) = &cgroup {
            println!("no memory cgroup for the node {name}, so only VmHWM is checked: {error}");
        }
        Self { name, starting_mib: node.memory("VmRSS"), node, _cgroup: cgroup.ok() }
    }

    fn assert_peak_is_bounded(&self) {
        let (name, peak) = (self.name, self.node.memory("VmHWM"));
        println!("the node {name} started at {:.0} MiB, and peaked at {peak:.0} MiB", self.starting_mib);
        assert!(peak <= MAX_PEAK_MIB.into(), "the node {name} took {peak:.0} MiB");
    }

    async fn assert_memory_is_released(&self, deadline: Instant) {
        loop {
            let retained = self.node.memory("VmRSS") - self.starting_mib;
            if retained <= MAX_RETAINED_MIB {
                return;
            }
            assert!(Instant::now() < deadline, "the node {} has kept {retained:.0} MiB", self.name);
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// The addons `bulk` and `other` on one node. Clients connect to the first of `nodes`.
struct Setup {
    nodes: Vec<MeasuredNode>,
    _server: Option<Process>,
    _etcd: Option<Etcd>,
    world: World,
    _turn: MutexGuard<'static, ()>,
}

impl Setup {
    async fn start(kind: Kind, flags: &[&str]) -> Self {
        let turn = ONE_AT_A_TIME.lock().await;
        let world = World::default();
        let linked = |id| Manifest::new(id, "native").with("init-ns", "bulk").with("init-fn", "new");
        let (server, bulk) = match kind {
            // A health check would replace a server that has stopped reading, and free what waits for it.
            Kind::Stdio => (None, BULK.stdio(&world, "bulk").with("health-interval", "1h")),
            Kind::HttpJson | Kind::HttpEvents => {
                let path = if matches!(kind, Kind::HttpJson) { "/json" } else { "/sse" };
                let (server, bridge) = BULK.http(&world, "bulk", path, &[]).await;
                (Some(server), bridge)
            }
            Kind::Linked | Kind::OnAnotherNode => (None, linked("bulk")),
            Kind::Grpc => {
                let command = json!([binary("fixture"), "addon", "bulk"]);
                (None, Manifest::new("bulk", "native").with("command", command))
            }
        };
        world.give("host", bulk);
        world.give("host", linked("other").with("prefix", "other"));

        let (etcd, names) = match kind {
            Kind::OnAnotherNode => (Some(Etcd::start(&world, 1).await), vec!["front", "host"]),
            _ => (None, vec!["host"]),
        };
        let etcd_flag = etcd.as_ref().map(Etcd::flag);
        let flags = [flags, etcd_flag.as_deref().as_slice()].concat();
        let started: Vec<_> = names.into_iter().map(|name| (name, world.node(name, &flags))).collect();
        let mut nodes = Vec::new();
        for (name, node) in started {
            node.ready().await.sees("bulk", "ready").await;
            node.sees("other", "ready").await;
            let client = Client::modern(node.mcp());
            for call in [Transfer::new("transfer", 10, 10), SMALL_CALL] {
                eventually("a small call succeeds", async || call.run(&client).await).await;
            }
            nodes.push(MeasuredNode::new(name, node));
        }
        Self { nodes, _server: server, _etcd: etcd, world, _turn: turn }
    }

    /// A client with connections of its own.
    fn mcp(&self) -> Mcp {
        self.nodes[0].node.mcp()
    }

    /// Waits until calls of `tool` have reached `bulk.py` and no more arrive. The node decides how many it admits.
    async fn calls_have_arrived(&self, tool: &str, earlier: usize) {
        let count = || self.world.journal().iter().filter(|line| *line == tool).count();
        eventually("calls have stopped arriving", async || {
            let before = count();
            sleep(Duration::from_secs(1)).await;
            such_that(count(), |after| *after > earlier && *after == before)
        })
        .await;
    }

    /// Fails if a node has died, which is how the cgroup enforces the limit.
    fn assert_peak_is_bounded(&self) {
        self.nodes.iter().for_each(MeasuredNode::assert_peak_is_bounded);
    }

    async fn assert_memory_is_released(&self) {
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        for node in &self.nodes {
            node.assert_memory_is_released(deadline).await;
        }
    }
}

/// Makes small and 40 kB calls to the other addon while `is_loaded` holds. Returns how many pairs ended in that time.
async fn call_other_addon(setup: &Setup, is_loaded: impl Fn() -> bool) -> Result<usize, String> {
    let client = Client::modern(setup.mcp());
    let timed = async |call: Transfer| {
        let start = Instant::now();
        call.run(&client).await.map(|()| start.elapsed())
    };
    let (mut pairs, mut worst_small, mut worst_medium) = (0, Duration::ZERO, Duration::ZERO);
    while is_loaded() {
        let (small, medium) = tokio::try_join!(timed(SMALL_CALL), timed(MEDIUM_CALL))?;
        worst_small = worst_small.max(small);
        worst_medium = worst_medium.max(medium);
        pairs += usize::from(is_loaded());
        sleep(Duration::from_millis(20)).await;
    }
    println!(
        "{pairs} pairs of calls to the other addon, at worst {worst_small:.0?} small and {worst_medium:.0?} for 40 kB"
    );
    Ok(pairs)
}

async fn large_results_arrive_whole(kind: Kind, upload: usize) {
    let setup = Setup::start(kind, &[]).await;
    let client = Client::modern(setup.mcp());
    let (start, unfinished) = (Instant::now(), Cell::new(PARALLEL_CALLS));
    let large_calls = join_all((0..PARALLEL_CALLS).map(|_| async {
        let outcome = Transfer::new("transfer", upload, LARGE).run(&client).await;
        unfinished.set(unfinished.get() - 1);
        outcome
    }));
    // Once one large call has ended, the others are waiting. A call that queued behind them would end with the last few.
    let other_calls = async {
        while unfinished.get() == PARALLEL_CALLS {
            sleep(Duration::from_millis(5)).await;
        }
        call_other_addon(&setup, || unfinished.get() > PARALLEL_CALLS / 4).await
    };
    let (outcomes, pairs) = tokio::join!(large_calls, other_calls);

    let mut failures = BTreeMap::<String, usize>::new();
    for failure in outcomes.into_iter().filter_map(Result::err) {
        *failures.entry(failure).or_default() += 1;
    }
    println!("{PARALLEL_CALLS} large calls took {:.1?}, with the failures {failures:#?}", start.elapsed());
    setup.assert_peak_is_bounded();
    assert!(failures.is_empty(), "large calls failed");
    assert!(pairs.expect("a call to the other addon failed") > 0, "the other addon had to wait");
    setup.assert_memory_is_released().await;
}

macro_rules! for_each_kind {
    ($($module:ident: $kind:ident,)*) => {$(
        mod $module {
            use super::*;

            #[tokio::test]
            async fn parallel_calls_of_15_mib_each_way_arrive_whole_in_bounded_memory() {
                large_results_arrive_whole(Kind::$kind, LARGE).await;
            }

            #[tokio::test]
            async fn parallel_small_requests_get_results_of_15_mib_whole_in_bounded_memory() {
                large_results_arrive_whole(Kind::$kind, 0).await;
            }
        }
    )*};
}

for_each_kind! {
    stdio: Stdio,
    http_json: HttpJson,
    http_events: HttpEvents,
    linked: Linked,
    grpc: Grpc,
    on_another_node: OnAnotherNode,
}

#[tokio::test]
async fn cancelled_calls_to_a_server_that_does_not_read_are_dropped() {
    let setup = Setup::start(Kind::Stdio, &[]).await;
    let client = Client::modern(setup.mcp());
    Transfer::new("deafen", 0, 0).run(&client).await.unwrap();
    let is_loaded = Cell::new(true);
    let cancelled_calls = async {
        for _ in 0..50 {
            let (request, uploaded) = Transfer::new("transfer", LARGE, 0).prepare(&client);
            // The client hangs up soon after its upload, or while it waits if the node does not admit it.
            let hang_up = async {
                timeout(Duration::from_secs(2), uploaded).await.ok();
                sleep(Duration::from_millis(150)).await;
            };
            tokio::select! { _ = request.send() => {}, () = hang_up => {} }
        }
        is_loaded.set(false);
    };
    let ((), pairs) = tokio::join!(cancelled_calls, call_other_addon(&setup, || is_loaded.get()));
    setup.assert_peak_is_bounded();
    assert!(pairs.expect("a call to the other addon failed") > 0, "the other addon had to wait");
    setup.assert_memory_is_released().await;
}

async fn held_calls_do_not_stop_another_addon(connect: impl AsyncFn(Mcp) -> Client) {
    let setup = Setup::start(Kind::Stdio, &[]).await;
    let (holder, bystander) = (connect(setup.mcp()).await, connect(setup.mcp()).await);
    let held_calls = (0..PARALLEL_CALLS).map(|_| Box::pin(Transfer::new("hold", MIB, 0).run(&holder)));
    let other_calls = async {
        setup.calls_have_arrived("hold", 0).await;
        for call in [SMALL_CALL, MEDIUM_CALL, Transfer::new("other__transfer", MIB, MIB)] {
            let start = Instant::now();
            let outcome = timeout(PATIENCE, call.run(&bystander)).await;
            assert_eq!(outcome, Ok(Ok(())), "a call of {} bytes to the other addon", call.upload);
            println!("a call of {} bytes to the other addon took {:.0?}", call.upload, start.elapsed());
        }
    };
    tokio::select! {
        (outcome, ..) = select_all(held_calls) => panic!("a held call ended first: {outcome:?}"),
        () = other_calls => setup.assert_peak_is_bounded(),
    }
}

#[tokio::test]
async fn modern_calls_that_one_addon_holds_do_not_stop_calls_to_another() {
    held_calls_do_not_stop_another_addon(async |mcp| Client::modern(mcp)).await;
}

#[tokio::test]
async fn legacy_calls_that_one_addon_holds_do_not_stop_calls_to_another() {
    held_calls_do_not_stop_another_addon(Client::legacy).await;
}

#[tokio::test]
async fn a_prompt_reader_gets_its_large_result_while_other_clients_read_nothing() {
    let setup = Setup::start(Kind::Stdio, &["--stall-timeout=5s"]).await;
    let (stalled, prompt) = (Client::modern(setup.mcp()), Client::modern(setup.mcp()));
    let as_json = Transfer::new("transfer", 0, LARGE);
    let as_events = Transfer { wants_progress: true, ..as_json };
    let earlier = setup.world.journal().len();
    // Their results are more than --max-buffered. Each task's output keeps its response open and unread.
    let unread: Vec<_> = (0..10).map(|_| tokio::spawn(as_json.prepare(&stalled).0.send())).collect();
    setup.calls_have_arrived("transfer", earlier).await;

    let outcomes = tokio::join!(as_json.run(&prompt), as_events.run(&prompt));
    assert_eq!(outcomes, (Ok(()), Ok(())), "as JSON, and as events");
    setup.assert_peak_is_bounded();
    drop(unread);
}

#[tokio::test]
async fn nested_results_for_clients_that_read_nothing_take_bounded_memory() {
    let setup = Setup::start(Kind::Stdio, &["--stall-timeout=1m"]).await;
    setup.world.give("host", crate::calls::composer("bulk"));
    setup.nodes[0].node.sees("composer", "ready").await;
    let client = Client::modern(setup.mcp());
    let arguments =
        json!({"addon": "bulk", "tool": "transfer", "arguments": {"padding": "", "reply": LARGE}});
    let earlier = setup.world.journal().len();
    let unread: Vec<_> =
        (0..48).map(|_| tokio::spawn(client.call("nest", arguments.clone(), json!({})).send())).collect();
    setup.calls_have_arrived("transfer", earlier).await;
    sleep(Duration::from_secs(5)).await;
    setup.assert_peak_is_bounded();
    drop(unread);
}
