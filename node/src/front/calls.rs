//! A request that reaches an addon: makes the call, and relays its notifications and questions.

use futures_util::StreamExt;
use hivemesh_addon_sdk::{
    Call, ClientId, Error, Event, InputRequired, Json, Method, Object, Reply, Result, Step, Steps, code,
    guarded_bytes,
};

use super::admission::Admission;
use super::request::Request;
use super::seal::Continuation;
use super::{Front, Outbox, results, send};
use crate::mcp::{self, meta, url_elicitation};
use crate::memory::SMALL;
use crate::router::{ParkedCall, Routed, Unanswered};
use crate::telemetry::Span;
use crate::telemetry::audit::CallRecord;

impl Front {
    pub(super) async fn call(
        &self,
        method: Method,
        name: String,
        mut request: Request,
        outbox: &Outbox,
        record: &mut CallRecord,
    ) -> Result<Object> {
        let sealed = request.params.remove("requestState").filter(|state| !state.is_null());
        let mut call = self.prepare(method, name, &mut request)?;
        let span = {
            let catalog = &self.router.cluster.view().catalog;
            if catalog.owner(method, &call.name).is_none() {
                self.lists_wanted_here.notify_one();
            }
            Span::request(&mut call, &request.id, request.revision, catalog)
        };
        *record = CallRecord::begin(&call);
        let mut admission =
            Admission::new(&self.router, &request.caller, request.mirrored.as_deref(), record);
        let outcome = match sealed
            .map(|sealed| Continuation::open(&sealed, &call, &self.router.cluster.view()))
            .transpose()
        {
            Ok(continuation) => {
                if let Some(earlier) = &continuation {
                    (call.state, call.client.id) = (earlier.state.clone(), ClientId(earlier.client));
                }
                admission.continuation = continuation;
                self.converse(&mut call, &mut admission, &request, outbox).await
            }
            Err(error) => Err(admission.refuse("invalid requestState", error)),
        };
        span.end(&outcome);
        let scope = self.cache_scope(&request.caller);
        match outcome {
            Ok(Reply::InputRequired(input)) => Ok(input_required(input)),
            Ok(Reply::Complete(result)) => results::of_call(method, Ok(result), request.revision, scope),
            Err(error) => results::of_call(method, Err(error), request.revision, scope),
        }
    }

    fn prepare(&self, method: Method, name: String, request: &mut Request) -> Result<Call> {
        let mut object = |key: &str| match request.params.remove(key).filter(|value| !value.is_null()) {
            Some(value) if !value.is_object() => {
                Err(Error::invalid_params(format!("`{key}` must be an object")))
            }
            value => Ok(value),
        };
        let (arguments, answers) = (object("arguments")?, object("inputResponses")?);
        // Tasks are not declared, and a server that is not told of one answers the call directly.
        request.params.remove("task");
        let is_modern = request.revision.is_modern();
        Ok(Call {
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
        })
    }

    /// A modern client is handed the addon's questions. A legacy client is asked them, and the addon is called again.
    async fn converse(
        &self,
        call: &mut Call,
        admission: &mut Admission<'_>,
        request: &Request,
        outbox: &Outbox,
    ) -> Result<Reply> {
        if let Some(outcome) = url_elicitation::declined(call) {
            return outcome;
        }
        loop {
            let (mut input, (addon, node)) = match self.round(call, admission, request, outbox).await {
                Routed { outcome: Ok(Reply::InputRequired(input)), instance: Some(instance) } => {
                    (input, instance)
                }
                Routed { outcome: Err(error), .. }
                    if error.code == code::URL_ELICITATION_REQUIRED && request.revision.is_modern() =>
                {
                    return url_elicitation::ask_instead(error, call);
                }
                routed => return routed.outcome,
            };
            let mut parked = ParkedCall::take_marked(&mut input.questions);
            parked.extend(ParkedCall::of(&input, &addon, &node));
            let unanswered = Unanswered::new(&self.router, parked);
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
                let state = input
                    .state
                    .is_some()
                    .then(|| next.seal(call, &self.router.cluster.view()))
                    .transpose()?;
                unanswered.keep();
                return Ok(Reply::InputRequired(InputRequired { state, ..input }));
            }
            call.answers = Some(Box::pin(self.ask(&input.questions, &next, call, outbox)).await?);
            unanswered.keep();
            call.state = input.state;
            admission.continuation = Some(next);
        }
    }

    async fn round(
        &self,
        call: &mut Call,
        admission: &mut Admission<'_>,
        request: &Request,
        outbox: &Outbox,
    ) -> Routed {
        let mut steps = Steps::new(|events| {
            call.events = events;
            self.router.call(call, |view, call| admission.resolve(view, call))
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
            if text.len() > SMALL {
                let room = Box::pin(self.own_results().queue(text.len())).await;
                send(outbox, guarded_bytes(text.into(), room)).await;
            } else {
                send(outbox, text).await;
            }
        }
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
