//! Drives an addon with no node and no network.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Addon, Call, Client, Error, Event, Gateway, Host, Json, Level, Mesh, Method, Object, Reach, Reply,
    Result, Step, Steps,
};

type StandIn = Box<dyn Fn(&Call) -> Result<Reply> + Send + Sync>;

/// What surrounds an addon under test: its config, stand-ins for other addons, and a client's answers.
#[derive(Default)]
pub struct Bench {
    config: Option<Json>,
    stand_ins: HashMap<(Reach, String), StandIn>,
    answers: Vec<Value>,
}

impl Bench {
    /// The manifest's `[config]`.
    #[must_use]
    pub fn config(self, config: Value) -> Self {
        Self { config: Some(config.into()), ..self }
    }

    /// Stands in for a dependency's tool.
    ///
    /// # Panics
    /// If `addon` is not a valid id.
    #[must_use]
    pub fn tool(
        self,
        addon: &str,
        tool: &str,
        run: impl Fn(&Call) -> Result<Reply> + Send + Sync + 'static,
    ) -> Self {
        self.stand_in(Reach::Tool(crate::Identity::native(addon).id), tool, run)
    }

    /// Stands in for whatever a nested call reaches: a shadowed tool, an extension or the data schema.
    #[must_use]
    pub fn stand_in(
        mut self,
        reach: Reach,
        name: &str,
        run: impl Fn(&Call) -> Result<Reply> + Send + Sync + 'static,
    ) -> Self {
        self.stand_ins.insert((reach, name.to_owned()), Box::new(run));
        self
    }

    /// Has the user answer a call's next question with this form content.
    #[must_use]
    pub fn accepting(self, content: Value) -> Self {
        self.answering(json!({"action": "accept", "content": content}))
    }

    /// Has the client answer a call's next question with this MCP result.
    #[must_use]
    pub fn answering(mut self, answer: Value) -> Self {
        self.answers.push(answer);
        self
    }

    /// Initializes `addon`.
    pub async fn start<A: Addon>(self, mut addon: A) -> Result<Running<A>> {
        let mesh = Mesh::new(StandIns(self.stand_ins));
        let (host, _) = Host::new(self.config.unwrap_or(Json::EMPTY_OBJECT));
        addon.initialize(host.with_mesh(mesh.clone())).await?;
        Ok(Running { addon, mesh, answers: self.answers, events: Mutex::default() })
    }
}

struct StandIns(HashMap<(Reach, String), StandIn>);

#[async_trait]
impl Gateway for StandIns {
    async fn invoke(&self, reach: Reach, call: Call) -> Result<Reply> {
        if let Some(run) = self.0.get(&(reach.clone(), call.name.clone())) {
            return run(&call);
        }
        match reach {
            Reach::Shadowed | Reach::Tool(_) => {
                Err(Error::new(format!("the bench has no stand-in for {:?}", call.name)))
            }
            Reach::Function | Reach::Value | Reach::DataSchema => Ok(Reply::Complete(Object::new())),
        }
    }
}

/// An initialized addon under test.
pub struct Running<A> {
    /// For its state, and for [`Addon::health`] and [`Addon::shutdown`].
    pub addon: A,
    mesh: Mesh,
    answers: Vec<Value>,
    events: Mutex<Vec<Event>>,
}

impl<A: Addon> Running<A> {
    /// The definition of a tool.
    pub async fn tool(&self, name: &str) -> Result<Value> {
        let tools = self.addon.definitions().await?.tools;
        let mut parsed = tools.iter().filter_map(|tool| tool.parse::<Value>().ok());
        parsed.find(|tool| tool["name"] == name).ok_or_else(|| Call::new(Method::CallTool, name).unknown())
    }

    /// Calls a tool, and reads its result as [`Reply::value`] does.
    pub async fn call<T: DeserializeOwned>(&self, tool: &str, arguments: Value) -> Result<T> {
        self.send(Method::CallTool, tool, arguments).await?.value()
    }

    /// Makes any call, through as many rounds of questions as the bench has answers for.
    pub async fn send(&self, method: Method, name: &str, arguments: Value) -> Result<Reply> {
        let capabilities = json!({"elicitation": {}, "sampling": {}, "roots": {}}).into();
        let mut call = Call {
            arguments: Some(arguments.into()),
            client: Client { capabilities, ..Client::default() },
            wants_progress: true,
            log_level: Some(Level::Debug),
            mesh: self.mesh.clone(),
            ..Call::new(method, name)
        };
        let mut answers = self.answers.iter();
        loop {
            let input = match self.round(&call).await? {
                Reply::InputRequired(input) => input,
                complete => return Ok(complete),
            };
            let keys: Vec<_> = input.questions.iter().map(|(key, _)| key.into_owned()).collect();
            if keys.is_empty() || keys.len() > answers.len() {
                return Ok(Reply::InputRequired(input));
            }
            let given: Value = keys.into_iter().zip(answers.by_ref().cloned()).collect();
            call.answers = Some(given.into());
            call.state = input.state;
        }
    }

    async fn round(&self, call: &Call) -> Result<Reply> {
        let mut steps = Steps::new(|events| crate::replay::run(&self.addon, Call { events, ..call.clone() }));
        loop {
            match steps.next().await.expect("a call ends with its outcome") {
                Step::Event(event) => self.events.lock().unwrap_or_else(PoisonError::into_inner).push(event),
                Step::Done(outcome) => return outcome,
            }
        }
    }

    /// The progress and log messages of every call so far.
    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
