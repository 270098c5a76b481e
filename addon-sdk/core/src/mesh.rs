//! How an addon uses other addons, wherever in the cluster they run.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::questions::{Resumed, Rounds};
use crate::replay::{NestedCall, SharedJournal};
use crate::{AddonId, Call, Delivery, Error, InputRequired, Json, Method, Object, Reply, Result};

/// The target of a nested call, which says how the call's name is resolved.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// The tool that the caller's own tool of this name overrides.
    Shadowed,
    /// This addon's own tool, and not an override of it.
    Tool(AddonId),
    /// An extension function.
    Function,
    /// An extension value.
    Value,
    /// The merged data schema. The name is ignored.
    DataSchema,
}

/// Carries nested calls. A node gives each addon one, and the test kit has its own.
#[async_trait]
pub trait Gateway: Send + Sync {
    /// Runs a nested call. A function, value or schema comes back as `{"value": ...}`, or as `{}` if there is none.
    async fn invoke(&self, reach: Reach, call: Call) -> Result<Reply>;
}

/// A client for calling other addons. Inside a call, prefer the methods of [`Call`], which pass on its caller,
/// deadline, cancellation and trace.
#[derive(Clone, Default)]
pub struct Mesh {
    gateway: Option<Arc<dyn Gateway>>,
    /// Set inside a call.
    pub(crate) journal: Option<SharedJournal>,
}

impl fmt::Debug for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Mesh")
    }
}

impl Mesh {
    /// A mesh that is reached through `gateway`.
    pub fn new(gateway: impl Gateway + 'static) -> Self {
        Self { gateway: Some(Arc::new(gateway)), journal: None }
    }

    /// Makes a nested call. Any error is marked [`Delivery::Answered`]: the calling addon has already run, so its
    /// own call must not be retried elsewhere.
    pub async fn invoke(&self, reach: Reach, call: Call) -> Result<Reply> {
        let Some(gateway) = &self.gateway else {
            return Err(Error::new("this addon runs alone, so it can reach no other"));
        };
        gateway.invoke(reach, call).await.map_err(|error| error.with_delivery(Delivery::Answered))
    }

    /// A key that is unique among the nested calls of one call. Equal nested calls are numbered in order.
    fn key_of(&self, nested: &NestedCall) -> String {
        let earlier = self.journal.as_ref().map_or(0, |journal| journal.count(nested));
        format!("{}-{earlier}", nested.fingerprint())
    }

    fn outside_any_call(&self) -> Call {
        Call { mesh: self.clone(), ..Call::new(Method::CallTool, "") }
    }

    /// See [`Call::tool`].
    pub async fn tool(&self, addon: &str, tool: &str, arguments: impl Serialize) -> Result<Reply> {
        self.outside_any_call().tool(addon, tool, arguments).await
    }

    /// See [`Call::function`].
    pub async fn function<T: DeserializeOwned>(
        &self,
        name: &str,
        input: impl Serialize,
    ) -> Result<Option<T>> {
        self.outside_any_call().function(name, input).await
    }

    /// The extension value with this name, or `None` if no addon publishes one.
    pub async fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        parse_value(self.invoke(Reach::Value, Call::new(Method::CallFunction, name)).await?)
    }

    /// The data attributes of every addon, merged in load order.
    pub async fn data_schema(&self) -> Result<serde_json::Map<String, serde_json::Value>> {
        let reply = self.invoke(Reach::DataSchema, Call::new(Method::CallFunction, "")).await?;
        Ok(parse_value(reply)?.unwrap_or_default())
    }
}

/// The `value` member of a reply, if it has one.
fn parse_value<T: DeserializeOwned>(reply: Reply) -> Result<Option<T>> {
    match reply {
        Reply::Complete(result) => Ok(result.get("value").map(Json::parse).transpose()?),
        Reply::InputRequired(input) => Err(input.into_error()),
    }
}

impl Call {
    /// Passes this call, unchanged, to the tool that this one overrides. Return the reply, or read it with
    /// [`Reply::value`].
    pub async fn shadowed(&self) -> Result<Reply> {
        self.call_or_replay(Reach::Shadowed, Method::CallTool, &self.name, self.arguments.clone()).await
    }

    /// Like [`Call::shadowed`], with other arguments.
    pub async fn shadowed_with(&self, arguments: impl Serialize) -> Result<Reply> {
        self.call_or_replay(Reach::Shadowed, Method::CallTool, &self.name, Some(Json::try_of(&arguments)?))
            .await
    }

    /// Calls a tool of `addon`, which must be one of this addon's `dependencies`.
    pub async fn tool(&self, addon: &str, tool: &str, arguments: impl Serialize) -> Result<Reply> {
        self.call_or_replay(
            Reach::Tool(addon.parse()?),
            Method::CallTool,
            tool,
            Some(Json::try_of(&arguments)?),
        )
        .await
    }

    /// Calls the extension function with this name. `None` if no addon publishes one.
    pub async fn function<T: DeserializeOwned>(
        &self,
        name: &str,
        input: impl Serialize,
    ) -> Result<Option<T>> {
        parse_value(
            self.call_or_replay(Reach::Function, Method::CallFunction, name, Some(Json::try_of(&input)?))
                .await?,
        )
    }

    async fn call_or_replay(
        &self,
        reach: Reach,
        method: Method,
        name: &str,
        arguments: Option<Json>,
    ) -> Result<Reply> {
        let nested = NestedCall { reach, name: name.to_owned(), arguments };
        let Some(journal) = &self.mesh.journal else { return self.invoke(&nested, method).await };
        let outcome = match journal.replay(&nested) {
            Some(outcome) => outcome,
            None => self.invoke(&nested, method).await,
        };
        journal.record(nested, &outcome);
        outcome
    }

    /// A nested call's questions go out as this call's, and their answers come back to that same nested call.
    async fn invoke(&self, nested: &NestedCall, method: Method) -> Result<Reply> {
        let mut rounds = Rounds::of(self);
        let key = || self.mesh.key_of(nested);
        let resumed = if rounds.nested.is_empty() { None } else { rounds.nested.get(&key()) };
        let Resumed { answers, state } = resumed.cloned().unwrap_or_default();
        let call = Call {
            method,
            name: nested.name.clone(),
            arguments: nested.arguments.clone(),
            params: Object::new(),
            answers,
            state,
            ..self.clone()
        };
        Ok(match self.mesh.invoke(nested.reach.clone(), call).await? {
            Reply::InputRequired(input) => {
                let key = key();
                rounds.asked = Some(key.clone());
                rounds.nested.insert(key, Resumed { answers: None, state: input.state });
                Reply::InputRequired(InputRequired { state: rounds.into_state(), ..input })
            }
            complete => complete,
        })
    }
}
