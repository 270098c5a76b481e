//! Several callers' calls go through servers that misbehave at random. `STRESS_CALLS` and `STRESS_SEED` set the
//! number of calls and the seed, which decides each call's caller, bridge and fault.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::client::{Client, answer_in};
use super::*;
use crate::security::{GUARDED, Keys};

const DEFAULT_CALLS: u64 = 5000;
const CONCURRENCY: usize = 48;
/// The manifests' `timeout`, and how much later an answer may come on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(1);
const SLACK: Duration = Duration::from_secs(10);
const MAX_IDEMPOTENT_RUNS: usize = 4;
/// Well-behaved calls also fail, when they share a server with one that makes it exit or stop reading.
const MIN_SUCCESS_PERCENT: usize = 60;
const MIN_SUCCESS_PERCENT_OF_A_BRIDGE: usize = 25;

const SECRET: &str = "sk-live-5c1f0e7ab39d";
const CALLERS: [&str; 4] = ["alice", "bob", "carol", "dave"];

const NO_FAULT: &str = "none";
/// The faults of `erratic.py`, and how many calls in a thousand have each. Those that cost time are rare.
const FAULTS: &[(&str, u32)] = &[
    ("silent", 5),
    ("slow", 10),
    ("deaf", 2),
    ("exit", 2),
    ("close", 30),
    ("lose_session", 8),
    ("status", 80),
    ("compressed", 30),
    ("secret_in_error", 20),
    ("secret_in_data", 20),
    ("secret_in_result", 20),
    ("secret_in_log", 20),
    ("late_log", 60),
    ("garbage", 25),
    ("doubled", 20),
    ("huge", 10),
];

fn setting(variable: &str, default: u64) -> u64 {
    match std::env::var(variable) {
        Ok(text) => text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")),
        Err(_) => default,
    }
}

fn pick_fault(rng: &mut fastrand::Rng) -> &'static str {
    let mut roll = rng.u32(..1000);
    for &(fault, weight) in FAULTS {
        if roll < weight {
            return fault;
        }
        roll -= weight;
    }
    NO_FAULT
}

/// One of a caller's clients.
struct Caller {
    name: &'static str,
    client: Client,
}

struct Call<'a> {
    caller: &'a Caller,
    bridge: &'a str,
    seed: u64,
    /// Unique, and starts with `token-CALLER-`.
    token: String,
    fault: &'static str,
    is_idempotent: bool,
    /// Bytes that fill the pipe of a server that has stopped reading.
    padding: usize,
}

/// How a call ended.
struct Outcome {
    is_success: bool,
    duration: Duration,
    /// Each rule that it broke, with the evidence.
    violations: Vec<(&'static str, String)>,
}

impl<'a> Call<'a> {
    fn well_behaved(caller: &'a Caller, bridge: &'a str, seed: u64, number: u64) -> Self {
        let token = format!("token-{}-{number}-end", caller.name);
        Self { caller, bridge, seed, token, fault: NO_FAULT, is_idempotent: false, padding: 0 }
    }

    fn random(callers: &'a [Caller], bridges: &'a [String], seed: u64, number: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed.rotate_left(32) ^ number);
        let caller = rng.choice(callers).unwrap();
        let bridge = rng.choice(bridges).unwrap();
        Self {
            fault: pick_fault(&mut rng),
            is_idempotent: rng.u32(..4) == 0,
            padding: if rng.u32(..100) == 0 { 100_000 } else { 0 },
            ..Self::well_behaved(caller, bridge, seed, number)
        }
    }

    /// The head and the body of the response.
    async fn send(&self) -> reqwest::Result<(String, bytes::Bytes)> {
        let tool = format!("{}__{}", self.bridge, if self.is_idempotent { "read" } else { "write" });
        let padding = " ".repeat(self.padding);
        let arguments =
            json!({"seed": self.seed, "token": self.token, "fault": self.fault, "padding": padding});
        let response =
            self.caller.client.call(&tool, arguments, json!({})).timeout(TIMEOUT + SLACK).send().await?;
        Ok((format!("{} {:?}", response.status(), response.headers()), response.bytes().await?))
    }

    async fn run(&self) -> Outcome {
        let start = Instant::now();
        let response = self.send().await;
        let mut outcome = Outcome { is_success: false, duration: start.elapsed(), violations: Vec::new() };
        let (head, body) = match response {
            Ok(response) => response,
            Err(error) => {
                outcome.violations.push(("a call got no response in time", format!("{error:?}")));
                return outcome;
            }
        };
        let text = String::from_utf8_lossy(&body);
        outcome.violations = [leaks(self.caller.name, &head), leaks(self.caller.name, &text)].concat();
        match answer_in(&body) {
            Err(flaw) => outcome.violations.push(("a call did not end in one result or error", flaw)),
            Ok(Ok(result)) if result["isError"] != true => {
                outcome.is_success = result["content"][0]["text"] == self.token;
                if !outcome.is_success {
                    outcome.violations.push(("a result is not the call's own", result.to_string()));
                }
            }
            Ok(_) => {}
        }
        outcome
    }
}

fn leaks(caller: &str, received: &str) -> Vec<(&'static str, String)> {
    let mut violations = Vec::new();
    if received.contains(SECRET) {
        violations.push(("a caller saw the secret", received.to_owned()));
    }
    if CALLERS.iter().any(|other| *other != caller && received.contains(&format!("token-{other}-"))) {
        violations.push(("a caller saw another's token", received.to_owned()));
    }
    violations
}

#[derive(Default)]
struct Share {
    successes: usize,
    calls: usize,
}

impl Share {
    fn add(&mut self, is_success: bool) {
        self.successes += usize::from(is_success);
        self.calls += 1;
    }

    fn is_below(&self, percent: usize) -> bool {
        self.successes * 100 < self.calls * percent
    }
}

impl std::fmt::Debug for Share {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.successes, self.calls)
    }
}

#[derive(Default)]
struct Tally<'a> {
    by_fault: BTreeMap<&'static str, Share>,
    well_behaved_by_bridge: BTreeMap<&'a str, Share>,
    slowest: Duration,
    /// The evidence for each rule that was broken.
    violations: BTreeMap<&'static str, Vec<String>>,
}

impl<'a> Tally<'a> {
    fn violation(&mut self, rule: &'static str, evidence: String) {
        self.violations.entry(rule).or_default().push(evidence);
    }

    /// Counts a call that the servers ran `runs` times.
    fn add(&mut self, call: &Call<'a>, mut outcome: Outcome, runs: usize) {
        self.by_fault.entry(call.fault).or_default().add(outcome.is_success);
        if call.fault == NO_FAULT {
            self.well_behaved_by_bridge.entry(call.bridge).or_default().add(outcome.is_success);
        }
        self.slowest = self.slowest.max(outcome.duration);
        let broken_rule = match runs {
            0 if outcome.is_success => Some("a call succeeded without running"),
            2.. if !call.is_idempotent => Some("a call that is not idempotent ran again"),
            _ if runs > MAX_IDEMPOTENT_RUNS => Some("an idempotent call ran too often"),
            _ => None,
        };
        outcome.violations.extend(broken_rule.map(|rule| (rule, format!("{runs} runs"))));
        for (rule, evidence) in outcome.violations {
            self.violation(
                rule,
                format!("{} to {} with the fault {}: {evidence:?}", call.token, call.bridge, call.fault),
            );
        }
    }

    fn print(&self) {
        println!("the slowest call took {:.1?}", self.slowest);
        println!("successes by fault: {:?}", self.by_fault);
        println!("successes of well-behaved calls: {:?}", self.well_behaved_by_bridge);
        for (rule, evidence) in &self.violations {
            println!("{} times, {rule}:", evidence.len());
            evidence.iter().take(3).for_each(|example| println!("    {example:.400}"));
        }
    }
}

/// Gives the node a bridge for each transport, era and kind of sharing. Returns their ids and the HTTP servers.
async fn give_bridges(world: &World, seed: u64) -> (Vec<String>, Vec<Process>) {
    let (mut ids, mut servers) = (Vec::new(), Vec::new());
    for (era, revision) in [("modern", MODERN), ("legacy", LEGACY)] {
        for sharing in ["per-caller", "shared"] {
            let mock = Mock { script: "erratic.py", revision };
            let stdio = mock.stdio(world, &format!("stdio-{era}-{sharing}"));
            let (server, http) = mock
                .http(world, &format!("http-{era}-{sharing}"), "/mcp", &[("SEED", &seed.to_string())])
                .await;
            servers.push(server);
            let headers = json!({"Authorization": format!("Bearer {SECRET}")});
            for bridge in [stdio.with("env", json!({"SECRET": SECRET})), http.with("headers", headers)] {
                let id = bridge.id.clone();
                let bridge = bridge
                    .with("prefix", id.as_str())
                    .with("sharing", sharing)
                    .with("timeout", format!("{}ms", TIMEOUT.as_millis()))
                    .with("health-interval", "500ms");
                world.give("node", bridge);
                ids.push(id);
            }
        }
    }
    (ids, servers)
}

/// Writes the access file, and returns the key of each of `CALLERS`. The first is an operator.
async fn create_keys(world: &World) -> Vec<String> {
    let (mut rules, mut more_keys) = (String::from("[[operator]]\ncaller = \"key:alice\"\n"), Vec::new());
    for name in &CALLERS[2..] {
        let output = world.hivemesh(&["key", name]).await;
        rules += output.text();
        more_keys
            .extend(output.stderr.split_whitespace().find(|word| word.starts_with("hm_")).map(String::from));
    }
    let keys = Keys::new(world, &rules).await;
    [vec![keys.alice, keys.bob], more_keys].concat()
}

/// Waits until every bridge answers every client.
async fn every_bridge_answers(callers: &[Caller], bridges: &[String]) -> Result<(), String> {
    let deadline = Instant::now() + PATIENCE;
    for bridge in bridges {
        for caller in callers {
            let call = Call::well_behaved(caller, bridge, 0, u64::MAX);
            loop {
                let outcome = call.run().await;
                if !outcome.violations.is_empty() {
                    return Err(format!("{bridge} to {}: {:?}", caller.name, outcome.violations));
                }
                if outcome.is_success {
                    break;
                }
                if Instant::now() > deadline {
                    return Err(format!("{bridge} to {}: {:?}", caller.name, call.send().await));
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn through_misbehaving_servers_each_call_ends_runs_once_and_leaks_nothing() {
    let _turn = ONE_AT_A_TIME.lock().await;
    let (count, seed) = (setting("STRESS_CALLS", DEFAULT_CALLS), setting("STRESS_SEED", 1));
    let world = World::default();
    let keys = create_keys(&world).await;
    let (bridges, _servers) = give_bridges(&world, seed).await;
    let mut node = world.node("node", &[GUARDED, &["--max-message=256KiB"]].concat());
    node.operator_key = Some(keys[0].clone());
    node.ready().await;

    let (mut callers, mut listeners) = (Vec::new(), Vec::new());
    for (name, key) in CALLERS.into_iter().zip(&keys) {
        let mcp = node.mcp().with_token(key);
        let legacy = Client::legacy(mcp.clone()).await;
        let listening = legacy.listen().timeout(Duration::from_hours(24)).send().await.unwrap();
        let mut events = listening.error_for_status().unwrap();
        listeners.push(tokio::spawn(async move {
            let mut received = Vec::new();
            while let Ok(Some(chunk)) = events.chunk().await {
                received.extend(chunk);
            }
            leaks(name, &String::from_utf8_lossy(&received))
        }));
        callers.extend([Caller { name, client: Client::modern(mcp) }, Caller { name, client: legacy }]);
    }
    every_bridge_answers(&callers, &bridges).await.unwrap();

    let start = Instant::now();
    let calls = (0..count).map(|number| Call::random(&callers, &bridges, seed, number));
    let running = stream::iter(calls).map(async |call| {
        let outcome = call.run().await;
        (call, outcome)
    });
    let outcomes: Vec<_> = running.buffer_unordered(CONCURRENCY).collect().await;
    println!("{count} calls with STRESS_SEED={seed} took {:.1?}", start.elapsed());

    let mut tally = Tally::default();
    if let Err(evidence) = every_bridge_answers(&callers, &bridges).await {
        tally.violation("a bridge did not recover", evidence);
    }
    for bridge in &bridges {
        node.sees(bridge, "ready").await;
    }
    // This ends the listeners' streams, and nothing can run a call later.
    node.kill();

    let mut runs = BTreeMap::<String, usize>::new();
    for token in world.journal() {
        *runs.entry(token).or_default() += 1;
    }
    for (call, outcome) in outcomes {
        tally.add(&call, outcome, runs.get(&call.token).copied().unwrap_or_default());
    }
    for listener in listeners {
        for (rule, evidence) in listener.await.unwrap() {
            tally.violation(rule, format!("on a GET stream: {evidence:?}"));
        }
    }
    tally.print();
    assert!(tally.violations.is_empty(), "broken rules: {:?}", tally.violations.keys());
    assert!(!tally.by_fault[NO_FAULT].is_below(MIN_SUCCESS_PERCENT), "too few well-behaved calls succeeded");
    for (bridge, share) in &tally.well_behaved_by_bridge {
        assert!(!share.is_below(MIN_SUCCESS_PERCENT_OF_A_BRIDGE), "too few calls to {bridge} succeeded");
    }
}
