//! The bridge's state transitions, against a scripted server and on paused time.

mod callers;
mod health;
mod parking;
mod slot;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use hivemesh_addon_sdk::{Delivery, Kind, Method, code, json};
use tokio::time::{Instant, sleep};

use super::scripted::{Behaviour, ScriptedServer};
use super::*;
use crate::backend::{NodeSettings, Output};
use crate::manifest::{Program, Server};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const START_TIMEOUT: Duration = Duration::from_secs(20);
const SESSION_TIMEOUT: Duration = Duration::from_secs(600);
const SECOND: Duration = Duration::from_secs(1);

fn stdio() -> Server {
    Server::Stdio(Program {
        program: "server".into(),
        args: Vec::new(),
        env: BTreeMap::new(),
        cwd: ".".into(),
    })
}

fn http() -> Server {
    Server::Http { url: "http://server.invalid".to_owned(), headers: BTreeMap::new() }
}

/// A bridge that allows two callers' sessions, and one parked call in each session.
struct Fixture {
    bridge: Bridge,
    server: Arc<ScriptedServer>,
    host: Host,
    notices: mpsc::UnboundedReceiver<Notice>,
}

impl Fixture {
    fn new(server: Server) -> Self {
        let identity = Identity::new("server".parse().unwrap(), Kind::McpBridge);
        let settings = manifest::Bridge {
            server,
            protocol: None,
            roots: false,
            validate: false,
            shared: false,
            oauth: None,
        };
        let limits =
            manifest::Limits { timeout: CALL_TIMEOUT, start_timeout: START_TIMEOUT, ..Default::default() };
        let mut node = NodeSettings::alone();
        node.limits.max_sessions = NonZeroUsize::new(2).unwrap();
        node.limits.max_parked = NonZeroUsize::MIN;
        node.limits.session_timeout = SESSION_TIMEOUT;
        let context = Context { node, output: Output::new(identity.id.clone()) };
        let (host, notices) = Host::new(Json::EMPTY_OBJECT);
        Self {
            bridge: Bridge::new(identity, settings, limits, context, false),
            server: Arc::default(),
            host,
            notices,
        }
    }

    async fn started(server: Server) -> Self {
        let mut fixture = Self::new(server);
        fixture.start().await.unwrap();
        fixture
    }

    fn connector(&self) -> Arc<Connector> {
        let Bridge { settings, limits, context, .. } = &self.bridge;
        Arc::new(Connector::scripted(settings.clone(), *limits, context.clone(), self.server.clone()))
    }

    async fn start(&mut self) -> Result<()> {
        self.bridge.start(self.connector(), self.host.clone()).await
    }

    /// The number of the session that answers a call of `caller`.
    async fn session_of(&self, caller: Option<&str>) -> Result<usize> {
        self.bridge.call(call("echo", caller)).await.map(session_number)
    }

    /// Starts a call that is never answered. It is in flight until the returned future is dropped.
    async fn hold(&self, caller: Option<&str>) -> impl Future<Output = Result<Reply>> {
        let mut held = self.bridge.call(call("hold", caller));
        assert!(timeout(SECOND, &mut held).await.is_err());
        held
    }

    /// The notices for the node since the last look.
    async fn notices(&mut self) -> Vec<Notice> {
        sleep(SECOND).await;
        std::iter::from_fn(|| self.notices.try_recv().ok()).collect()
    }
}

fn call(tool: &str, caller: Option<&str>) -> Call {
    let mut call = Call::new(Method::CallTool, tool);
    call.client.caller = caller.map(Into::into);
    call.client.capabilities = json!({"elicitation": {}}).into();
    call
}

fn session_number(reply: Reply) -> usize {
    let Reply::Complete(result) = reply else { panic!("{reply:?}") };
    result.get("session").unwrap().parse().unwrap()
}
