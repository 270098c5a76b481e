//! A request that reaches an addon: finds the owner, checks the arguments, and relays notifications and questions.

use std::ops::ControlFlow::{Break, Continue};

use futures_util::StreamExt;
use hivemesh_addon_sdk::{
    Call, ClientId, Error, Event, InputRequired, Json, Method, Object, Reply, Result, Step, Steps,
};
use http::HeaderMap;

use super::request::Request;
use super::seal::Continuation;
use super::{Front, Outbox, results, send};
use crate::mcp::{self, meta};
use crate::router::{Among, Resolution, Resolver, Routed, Target, View};
use crate::telemetry::Span;

impl Front {
    pub(super) async fn call(
        &self,
        method: Method,
        name: String,
        mut request: Request,
        outbox: &Outbox,
    ) -> Result<Object> {
        let (mut call, continuation) = self.prepare(method, name, &mut request)?;
        let span = Span::request(&mut call, &request.id, request.revision);
        let outcome = self.converse(&mut call, continuation, &request, outbox).await;
        span.end(&outcome);
        match outcome {
            Ok(Reply::InputRequired(input)) => Ok(input_required(input)),
            Ok(Reply::Complete(result)) => results::of_call(method, Ok(result), request.revision),
            Err(error) => results::of_call(method, Err(error), request.revision),
        }
    }

    fn prepare(
        &self,
        method: Method,
        name: String,
        request: &mut Request,
    ) -> Result<(Call, Option<Continuation>)> {
        let mut object = |key: &str| match request.params.remove(key).filter(|value| !value.is_null()) {
            Some(value) if !value.is_object() => {
                Err(Error::invalid_params(format!("`{key}` must be an object")))
            }
            value => Ok(value),
        };
        let (arguments, answers) = (object("arguments")?, object("inputResponses")?);
        let sealed = request.params.remove("requestState").filter(|state| !state.is_null());
        // Tasks are not declared, and a server that is not told of one answers the call directly.
        request.params.remove("task");
        let is_modern = request.revision.is_modern();
        let mut call = Call {
            arguments,
            answers: answers.filter(|_| is_modern),
            params: std::mem::take(&mut request.params),
            meta: std::mem::take(&mut request.meta),
            client: request.client.clone(),
            wants_progress: request.progress_token.is_some(),
            log_level: if is_modern {
                request.log_level
            } else {
                Some(self.wishes.log_level(request.client.id))
            },
            trace: request.trace.take(),
            ..Call::new(method, name)
        };
        let continuation =
            sealed.map(|sealed| Continuation::open(&sealed, &call, &self.router.view())).transpose()?;
        if let Some(continuation) = &continuation {
            (call.state, call.client.id) = (continuation.state.clone(), ClientId(continuation.client));
        }
        Ok((call, continuation))
    }

    /// A modern client is handed the addon's questions. A legacy client is asked them, and the addon is called again.
    async fn converse(
        &self,
        call: &mut Call,
        mut continuation: Option<Continuation>,
        request: &Request,
        outbox: &Outbox,
    ) -> Result<Reply> {
        loop {
            let (input, (addon, node)) = match self.round(call, continuation.as_ref(), request, outbox).await
            {
                Routed { outcome: Ok(Reply::InputRequired(input)), instance: Some(instance) } => {
                    (input, instance)
                }
                routed => return routed.outcome,
            };
            let next = Continuation {
                addon,
                node,
                parked: input.parked,
                client: call.client.id.0,
                state: input.state.clone(),
            };
            for (_, question) in input.questions.iter() {
                let question = question.object().unwrap_or_default();
                let params = question.get("params").and_then(Json::object).unwrap_or_default();
                mcp::require_support(&call.client, &question.string("method").unwrap_or_default(), &params)?;
            }
            if request.revision.is_modern() {
                let state =
                    input.state.is_some().then(|| next.seal(call, &self.router.view())).transpose()?;
                return Ok(Reply::InputRequired(InputRequired { state, ..input }));
            }
            call.answers = Some(Box::pin(self.ask(&input.questions, &next, call, outbox)).await?);
            call.state = input.state;
            continuation = Some(next);
        }
    }

    async fn round(
        &self,
        call: &mut Call,
        continuation: Option<&Continuation>,
        request: &Request,
        outbox: &Outbox,
    ) -> Routed {
        let mut steps = Steps::new(|events| {
            call.events = events;
            self.router
                .call(call, |view, call| self.resolve(view, call, continuation, request.mirrored.as_deref()))
        });
        loop {
            let text = match (steps.next().await, &request.progress_token) {
                (Some(Step::Done(routed)), _) => return routed,
                (Some(Step::Event(Event::Progress(params))), Some(token)) => mcp::notification(
                    "notifications/progress",
                    &params.with(meta::PROGRESS_TOKEN, token.clone()),
                ),
                (Some(Step::Event(Event::Log(params))), _) => {
                    mcp::notification("notifications/message", &params)
                }
                _ => continue,
            };
            send(outbox, text).await;
        }
    }

    /// Finds the call's owner in the catalog, or settles a call that must not reach it.
    pub(super) fn resolve(
        &self,
        view: &View,
        call: &Call,
        continuation: Option<&Continuation>,
        mirrored: Option<&HeaderMap>,
    ) -> Resolution {
        let Some(owner) = view.catalog.owner(call.method, &call.name) else {
            return Break(Err(unknown(call)));
        };
        let target = match owner.entry {
            None => Target { addon: owner.addon.clone(), among: Among::All, repeatable: true },
            Some(entry) => {
                let marks = entry.definition.iter().flatten().flat_map(|definition| &definition.mirrored);
                let mut checks =
                    marks.filter_map(|mark| Some(mark.verify(call.arguments.as_ref(), mirrored?)));
                checks.find_map(Result::err).map_or(Continue(()), |error| Break(Err(error)))?;
                Resolver { view, built_in: self.router.built_in, commands: &|_| true }.resolve(entry, call)?
            }
        };
        continuation
            .iter()
            .try_fold(target, |target, earlier| target.resumed(&earlier.addon, &earlier.node, earlier.parked))
    }
}

fn unknown(call: &Call) -> Error {
    match call.method {
        Method::CompletePrompt => Error::invalid_params(format!("Unknown prompt: {}", call.name)),
        Method::CompleteResource => {
            Error::invalid_params(format!("Unknown resource template: {}", call.name))
        }
        _ => call.unknown(),
    }
}

fn input_required(InputRequired { questions, state, rest, .. }: InputRequired) -> Object {
    let mut result = rest.with("resultType", Json::of("input_required"));
    if !questions.is_empty() {
        result.set("inputRequests", questions);
    }
    state.iter().for_each(|state| result.set("requestState", Json::of(state)));
    result
}
