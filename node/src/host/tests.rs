//! Drives one actor through its states on paused time, with an addon that does what its manifest's version says.

use std::num::NonZeroU32;

use actix::{Actor, Addr, Context, Handler, Message, MessageResult, System};
use async_trait::async_trait;
use hivemesh_addon_sdk::{Addon, Definitions, Health, Identity, InputRequired, Method, code, json};
use hivemesh_registry::{InstanceState, Stamp};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::actor::InstanceActor;
use super::messages::{Assign, Permission, Report, Status, Stop};
use super::*;
use crate::discovery::Restriction;
use crate::manifest::{Selection, Source};

const START_TIME: Duration = Duration::from_secs(1);
const CALL_TIME: Duration = Duration::from_secs(20);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// What the test and the addon's runs share.
#[derive(Default)]
struct Script {
    /// Set to make every start fail.
    is_broken: bool,
    health: Option<Health>,
    hangs: bool,
    tools: Vec<&'static str>,
    /// Of the latest run.
    host: Option<hivemesh_addon_sdk::Host>,
    events: Vec<String>,
}

struct Scripted {
    version: String,
    script: Arc<Mutex<Script>>,
}

#[async_trait]
impl Addon for Scripted {
    fn identity(&self) -> Identity {
        Identity::native("a")
    }

    async fn initialize(&mut self, host: hivemesh_addon_sdk::Host) -> Result<()> {
        self.script.lock().events.push(format!("start {}", self.version));
        sleep(if self.version == "slow" { 1000 * START_TIME } else { START_TIME }).await;
        let mut script = self.script.lock();
        if script.is_broken || self.version == "broken" {
            return Err(Error::new("it cannot start"));
        }
        script.host = Some(host);
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(Definitions::tools(self.script.lock().tools.iter().map(|name| json!({"name": name}))))
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        match call.name.as_str() {
            "long" => sleep(CALL_TIME).await,
            "endless" => std::future::pending().await,
            "panic" => panic!("on purpose"),
            "ask" if call.state.is_none() => {
                let state = Some("ticket".to_owned());
                return Ok(Reply::InputRequired(InputRequired {
                    state,
                    parked: true,
                    ..InputRequired::default()
                }));
            }
            _ => {}
        }
        Ok(Reply::text(&self.version))
    }

    async fn health(&self) -> Health {
        if self.script.lock().hangs {
            std::future::pending::<()>().await;
        }
        self.script.lock().health.clone().unwrap_or(Health::Ok)
    }

    async fn shutdown(&self) {
        self.script.lock().events.push(format!("shutdown {}", self.version));
    }
}

struct StateName;

impl Message for StateName {
    type Result = &'static str;
}

impl Handler<StateName> for InstanceActor {
    type Result = MessageResult<StateName>;

    fn handle(&mut self, _: StateName, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.state.name())
    }
}

struct Test {
    actor: Addr<InstanceActor>,
    instance: Arc<Instance>,
    assignment: Assign,
    script: Arc<Mutex<Script>>,
    reports: mpsc::UnboundedReceiver<Report>,
    status: Status,
}

fn offering(version: &str) -> Offering {
    let identity = Identity { version: Some(version.to_owned()), ..Identity::native("a") };
    let mut manifest = Manifest::new(identity.clone(), Source::Endpoint(String::new()));
    manifest.limits.concurrency = NonZeroU32::new(2).unwrap();
    manifest.limits.queue = 1;
    Offering {
        identity: Arc::new(identity),
        file: None,
        manifest: Ok(Arc::new(manifest)),
        path: None,
        restriction: Restriction::Tools(Selection::default()),
    }
}

/// The instance has the manifest `v1`, and no grant yet.
fn on_paused_time(test: impl AsyncFnOnce(Test)) {
    System::with_tokio_rt(crate::paused_runtime).block_on(async {
        let script = Arc::<Mutex<Script>>::default();
        let shared = script.clone();
        let settings = Settings {
            workers: Workers::current_thread(),
            prepare_backend: Arc::new(move |manifest, _| {
                let addon =
                    Scripted { version: manifest.identity.version.clone().unwrap(), script: shared.clone() };
                Ok(Backend { build: Box::new(|| Box::new(addon)), may_block: false })
            }),
            mesh_for: Arc::new(|_| Mesh::default()),
            results: Budget::new(1 << 20, 1 << 20),
            retries_edits: true,
            drain_timeout: DRAIN_TIMEOUT,
        };
        let instance = Arc::new(Instance::new(Identity::native("a").id));
        let assignment = Assign {
            offering: offering("v1"),
            generation: Stamp(1),
            permission: Permission::Hold,
            may_overlap: true,
        };
        let (sender, reports) = mpsc::unbounded_channel();
        let actor = InstanceActor::new(instance.clone(), settings, assignment.clone(), sender).start();
        test(Test { actor, instance, assignment, script, reports, status: Status::default() }).await;
    });
}

impl Test {
    fn assign(&mut self, change: impl FnOnce(&mut Assign)) {
        change(&mut self.assignment);
        self.actor.do_send(self.assignment.clone());
    }

    fn permit(&mut self, permission: Permission) {
        self.assign(|assignment| assignment.permission = permission);
    }

    fn edit(&mut self, offering: Offering) {
        self.assign(|assignment| {
            assignment.offering = offering;
            assignment.generation = Stamp(assignment.generation.0 + 1);
        });
    }

    async fn state(&self) -> &'static str {
        sleep(Duration::from_millis(1)).await;
        self.actor.send(StateName).await.unwrap_or("stopped")
    }

    /// Fails unless the next states are these, in this order.
    async fn goes_through(&self, expected: &[&str]) {
        let mut seen = vec![self.state().await];
        let deadline = Instant::now() + Duration::from_secs(200);
        while seen.len() < expected.len() && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
            seen.push(self.state().await);
            seen.dedup();
        }
        assert_eq!(seen, expected);
    }

    async fn start(&mut self) {
        self.permit(Permission::Start);
        self.goes_through(&["starting", "running"]).await;
    }

    fn reported(&mut self) -> &InstanceState {
        while let Ok(Report::Status(_, status)) = self.reports.try_recv() {
            self.status = status;
        }
        &self.status.state
    }

    fn fail(&self) {
        self.script.lock().host.as_ref().unwrap().failed("it crashed");
    }

    fn events(&self) -> Vec<String> {
        self.script.lock().events.clone()
    }

    /// Returns once the call has reached the instance.
    async fn send(&self, call: Call) -> JoinHandle<Result<Reply>> {
        let instance = self.instance.clone();
        let task = tokio::spawn(async move { instance.call(Box::new(call)).await });
        sleep(Duration::from_millis(1)).await;
        task
    }

    async fn begin(&self, tool: &str) -> JoinHandle<Result<Reply>> {
        self.send(Call::new(Method::CallTool, tool)).await
    }

    async fn call(&self, tool: &str) -> Result<Reply> {
        self.begin(tool).await.await.unwrap()
    }

    async fn answer(&self) -> Result<Reply> {
        self.send(Call { state: Some("ticket".to_owned()), ..Call::new(Method::CallTool, "ask") })
            .await
            .await
            .unwrap()
    }
}

#[test]
fn an_edit_that_forbids_an_instance_stops_it() {
    on_paused_time(async |mut test| {
        test.permit(Permission::Start);
        test.goes_through(&["starting", "running"]).await;
        test.edit(Offering {
            manifest: Err("no sandbox".to_owned()),
            restriction: Restriction::All,
            ..offering("v1")
        });
        assert_eq!(test.state().await, "waiting");
        assert_eq!(*test.reported(), InstanceState::Invalid("no sandbox".to_owned()));
        assert!(test.call("t").await.is_err());
    });
}

#[test]
fn an_instance_starts_only_with_a_grant_and_a_valid_manifest() {
    on_paused_time(async |mut test| {
        assert_eq!(test.state().await, "waiting");
        assert_eq!(test.call("t").await.unwrap_err().delivery, Delivery::Refused);
        test.edit(Offering { manifest: Err("bad".to_owned()), ..offering("v1") });
        test.permit(Permission::Start);
        assert_eq!(test.state().await, "waiting");
        assert_eq!(*test.reported(), InstanceState::Invalid("bad".to_owned()));

        test.edit(offering("v1"));
        assert_eq!(test.call("t").await.unwrap_err().delivery, Delivery::Early);
        assert_eq!(*test.reported(), InstanceState::Starting);
        test.goes_through(&["starting", "running"]).await;
        assert_eq!(*test.reported(), InstanceState::Ready);
        assert_eq!(test.call("t").await, Ok(Reply::text("v1")));
    });
}

#[test]
fn a_start_that_fails_is_tried_again_after_longer_and_longer_pauses() {
    on_paused_time(async |mut test| {
        test.script.lock().is_broken = true;
        test.permit(Permission::Start);
        test.goes_through(&["starting", "pending", "starting"]).await;
        assert!(
            matches!(test.reported(), InstanceState::Down(why) if why.starts_with("it cannot start (attempt 1"))
        );
        sleep(Duration::from_secs(60)).await;
        assert!((9..=11).contains(&test.events().len()), "{:?}", test.events());
        test.script.lock().is_broken = false;
        sleep(Duration::from_secs(31)).await;
        assert_eq!(test.state().await, "running");
    });
}

#[test]
fn a_start_ends_at_its_timeout_or_at_an_edit() {
    on_paused_time(async |mut test| {
        test.edit(offering("slow"));
        test.permit(Permission::Start);
        test.goes_through(&["starting", "pending", "starting"]).await;
        assert!(matches!(test.reported(), InstanceState::Down(why) if why.contains("`start-timeout` of 2m")));
        test.edit(offering("v2"));
        sleep(2 * START_TIME).await;
        assert_eq!(test.call("t").await, Ok(Reply::text("v2")));
    });
}

#[test]
fn a_run_that_fails_is_restarted_at_once_and_is_down_if_it_fails_again_without_working() {
    on_paused_time(async |mut test| {
        test.start().await;
        let lost = test.begin("endless").await;
        test.fail();
        assert_eq!(test.state().await, "recovering");
        assert_eq!(*test.reported(), InstanceState::Starting);
        test.goes_through(&["recovering", "starting", "running"]).await;
        assert_eq!(lost.await.unwrap().unwrap_err().delivery, Delivery::Lost);
        assert_eq!(test.events(), ["start v1", "shutdown v1", "start v1"]);

        test.fail();
        assert_eq!(test.state().await, "pending");
        assert!(matches!(test.reported(), InstanceState::Down(why) if why.starts_with("it crashed")));
    });
}

#[test]
fn a_panic_is_its_calls_answer_and_restarts_the_addon() {
    on_paused_time(async |mut test| {
        test.start().await;
        assert_eq!(test.call("panic").await, Err(Error::new("a failed: it panicked: on purpose")));
        test.goes_through(&["starting", "running"]).await;
    });
}

#[test]
fn health_checks_degrade_an_instance_and_restart_one_that_hangs() {
    on_paused_time(async |mut test| {
        test.start().await;
        test.script.lock().health = Some(Health::Degraded("slow disk".to_owned()));
        sleep(Duration::from_secs(6)).await;
        assert_eq!(*test.reported(), InstanceState::Degraded("slow disk".to_owned()));
        test.script.lock().health = None;
        sleep(Duration::from_secs(6)).await;
        assert_eq!(*test.reported(), InstanceState::Ready);

        let busy = test.begin("endless").await;
        test.script.lock().hangs = true;
        sleep(Duration::from_secs(100)).await;
        assert!(matches!(test.reported(), InstanceState::Degraded(_)), "it may be busy with the call");
        assert!(busy.await.unwrap().unwrap_err().message.contains("timed out"));
        test.goes_through(&["running", "starting"]).await;
    });
}

#[test]
fn new_definitions_are_reported() {
    on_paused_time(async |mut test| {
        test.start().await;
        test.script.lock().tools.push("added");
        test.script.lock().host.as_ref().unwrap().definitions_changed();
        test.state().await;
        test.reported();
        assert_eq!(test.status.definitions.unwrap().read().unwrap().tools.len(), 1);
    });
}

#[test]
fn an_edit_takes_over_once_it_has_started_and_the_old_run_finishes_its_calls() {
    on_paused_time(async |mut test| {
        test.start().await;
        let long = test.begin("long").await;
        test.call("ask").await.unwrap();
        test.edit(offering("v2"));
        assert_eq!(test.call("t").await, Ok(Reply::text("v1")));
        test.goes_through(&["replacing", "running"]).await;
        assert_eq!(test.call("t").await, Ok(Reply::text("v2")));
        assert_eq!(long.await.unwrap(), Ok(Reply::text("v1")));
        assert_eq!(test.answer().await, Ok(Reply::text("v1")));
        test.state().await;
        assert_eq!(test.events(), ["start v1", "start v2", "shutdown v1"]);
    });
}

#[test]
fn an_edit_that_fails_leaves_the_earlier_version_running_until_it_is_taken_back() {
    on_paused_time(async |mut test| {
        test.start().await;
        test.edit(offering("broken"));
        test.goes_through(&["replacing", "running", "replacing"]).await;
        assert!(matches!(test.reported(), InstanceState::Degraded(why) if why.contains("it cannot start")));
        test.edit(offering("v1"));
        assert_eq!(test.state().await, "running");
        assert_eq!(*test.reported(), InstanceState::Ready);
        assert!(!test.events().contains(&"shutdown v1".to_owned()));
    });
}

#[test]
fn an_edit_goes_on_starting_when_the_earlier_run_fails() {
    on_paused_time(async |mut test| {
        test.start().await;
        test.edit(offering("v2"));
        assert_eq!(test.state().await, "replacing");
        test.fail();
        test.goes_through(&["starting", "running"]).await;
        assert_eq!(test.events(), ["start v1", "start v2", "shutdown v1"]);
    });
}

#[test]
fn with_no_room_for_two_runs_an_edit_waits_for_the_drain_and_gets_one_try() {
    on_paused_time(async |mut test| {
        test.start().await;
        test.assign(|assignment| assignment.may_overlap = false);
        let long = test.begin("long").await;
        test.edit(offering("broken"));
        test.goes_through(&["pending", "starting", "running"]).await;
        assert_eq!(long.await.unwrap(), Ok(Reply::text("v1")));
        sleep(Duration::from_secs(100)).await;
        assert_eq!(test.events(), ["start v1", "shutdown v1", "start broken", "start v1"]);
    });
}

#[test]
fn an_instance_that_must_stand_by_drains_and_waits_for_a_new_grant() {
    on_paused_time(async |mut test| {
        test.start().await;
        test.permit(Permission::Hold);
        assert_eq!(test.state().await, "running");
        let long = test.begin("long").await;
        test.permit(Permission::Standby);
        test.goes_through(&["stopping", "waiting"]).await;
        assert_eq!(long.await.unwrap(), Ok(Reply::text("v1")));

        test.permit(Permission::Start);
        assert_eq!(test.state().await, "starting");
        test.permit(Permission::Standby);
        assert_eq!(test.state().await, "waiting");
        test.start().await;
    });
}

#[test]
fn an_instance_that_is_down_stays_down_while_it_stands_by() {
    on_paused_time(async |mut test| {
        test.edit(offering("broken"));
        test.permit(Permission::Start);
        test.goes_through(&["starting", "pending"]).await;
        test.permit(Permission::Standby);
        test.permit(Permission::Hold);
        sleep(Duration::from_secs(100)).await;
        assert_eq!((test.state().await, test.events().len()), ("standby", 1));
        assert!(matches!(test.reported(), InstanceState::Down(_)));

        test.permit(Permission::Start);
        assert_eq!(test.state().await, "starting");
        test.permit(Permission::Standby);
        assert_eq!(test.state().await, "standby");
        test.edit(offering("v2"));
        assert_eq!(test.state().await, "waiting");
    });
}

#[test]
fn a_stop_gives_calls_the_drain_timeout_and_refuses_new_ones() {
    on_paused_time(async |mut test| {
        test.start().await;
        let (long, endless) = (test.begin("long").await, test.begin("endless").await);
        let stopped_at = Instant::now();
        test.actor.do_send(Stop);
        assert_eq!(test.state().await, "stopping");
        assert_eq!(test.call("t").await.unwrap_err().delivery, Delivery::Early);
        assert_eq!(long.await.unwrap(), Ok(Reply::text("v1")));
        assert_eq!(endless.await.unwrap().unwrap_err().delivery, Delivery::Lost);
        assert_eq!(stopped_at.elapsed().as_secs(), DRAIN_TIMEOUT.as_secs());
        assert_eq!(test.state().await, "stopped");
        assert_eq!(test.events(), ["start v1", "shutdown v1"]);
    });
}

#[test]
fn a_stop_lets_a_parked_call_be_answered() {
    on_paused_time(async |mut test| {
        test.start().await;
        test.call("ask").await.unwrap();
        test.actor.do_send(Stop);
        sleep(DRAIN_TIMEOUT / 2).await;
        assert_eq!(test.answer().await, Ok(Reply::text("v1")));
        assert_eq!(test.state().await, "stopped");
    });
}

#[test]
fn every_state_can_be_stopped() {
    for state in ["waiting", "starting", "pending", "standby", "replacing", "recovering", "stopping"] {
        on_paused_time(async |mut test| {
            match state {
                "waiting" => {}
                "starting" => test.permit(Permission::Start),
                "pending" | "standby" => {
                    test.edit(offering("broken"));
                    test.permit(Permission::Start);
                    test.goes_through(&["starting", "pending"]).await;
                }
                _ => {
                    test.start().await;
                    test.begin("long").await;
                }
            }
            match state {
                "standby" | "stopping" => test.permit(Permission::Standby),
                "replacing" => test.edit(offering("v2")),
                "recovering" => test.fail(),
                _ => {}
            }
            assert_eq!(test.state().await, state);
            test.actor.do_send(Stop);
            sleep(DRAIN_TIMEOUT).await;
            let last = std::iter::from_fn(|| test.reports.try_recv().ok()).last();
            assert!(matches!(last, Some(Report::Stopped(_))), "{state}");
        });
    }
}

#[test]
fn calls_past_the_concurrency_are_queued_and_those_past_the_queue_are_refused() {
    on_paused_time(async |mut test| {
        test.start().await;
        let _running = [test.begin("endless").await, test.begin("endless").await];
        let queued = test.begin("t").await;
        let Load { running, queued: waiting, .. } = test.instance.load();
        assert_eq!((running, waiting), (2, 1));
        assert_eq!(test.call("t").await.unwrap_err().code, code::OVERLOADED);
        test.fail();
        assert_eq!(queued.await.unwrap().unwrap_err().delivery, Delivery::Early, "it has not run");
    });
}
