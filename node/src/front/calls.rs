//! A request that reaches an addon: makes the call, and relays its notifications and questions.

use futures_util::StreamExt;
use hivemesh_addon_sdk::{
    Call, ClientId, Error, Event, InputRequired, Json, Method, Object, Reply, Result, Step, Steps, code,
    guarded_bytes,
};

use super::admission::Admission;
use super::request::Request;
use super::seal::RequestState;
use super::{Front, Outbox, results, send};
use crate::mcp::{self, meta, url_elicitation};
use crate::memory::SMALL;
use crate::router::{Routed, Unanswered};
use crate::telemetry::Span;
use crate::telemetry::audit::CallRecord;

impl Front {
    pub(super) async fn call(
        &self,
        method: Method,
        name: String,
        request: &mut Request,
        outbox: &Outbox,
        record: &mut CallRecord,
    ) -> Result<Object> {
        let sealed = request.params.remove("requestState").filter(|state| !state.is_null());
        let mut call = self.prepare(method, name, request)?;
        let span = {
            let catalog = &self.router.cluster.view().catalog;
            let owner = catalog.owner(method, &call.name).map(|owner| owner.addon);
            if owner.is_none() {
                self.lists_wanted_here.notify_one();
            }
            Span::request(&mut call, &request.id, request.revision.as_str(), owner)
        };
        *record = CallRecord::begin(&call);
        let mut admission = Admission::new(&request.caller, request.mirrored.as_deref(), record);
        let outcome = match self.resume(sealed, &mut call, &mut admission) {
            Ok(()) => self.run_rounds(&mut call, &mut admission, request, outbox).await,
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

    /// Restores the state of the round before, if the client has sent one.
    fn resume(&self, sealed: Option<Json>, call: &mut Call, admission: &mut Admission<'_>) -> Result<()> {
        let Some(sealed) = sealed else { return Ok(()) };
        let RequestState { continuation, client } =
            RequestState::open(&sealed, call, &self.router.cluster.view())?;
        call.state.clone_from(&continuation.state);
        call.client.id = ClientId(client);
        admission.continuation = Some(continuation);
        Ok(())
    }

    fn prepare(&self, method: Method, name: String, request: &mut Request) -> Result<Call> {
        let arguments = take_object(&mut request.params, "arguments")?;
        let answers = take_object(&mut request.params, "inputResponses")?;
        // Tasks are not declared, and a server that is not told of one answers the call directly.
        request.params.remove("task");
        let is_modern = request.revision.is_modern();
        Ok(Call {
            arguments,
            answers: if is_modern { answers } else { None },
            params: std::mem::take(&mut request.params),
            meta: std::mem::take(&mut request.meta),
            client: request.client.clone(),
            wants_progress: request.progress_token.is_some(),
            log_level: if is_modern {
                request.log_level
            } else {
                Some(self.sessions.log_level(request.client.id))
            },
            trace: request.trace.take(),
            ..Call::new(method, name)
        })
    }

    /// A modern client is handed the addon's questions. A legacy client is asked them, and the addon is called again.
    async fn run_rounds(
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
            let (mut input, continuation) = match self.run_round(call, admission, request, outbox).await {
                Routed::Asked(input, continuation) => (input, continuation),
                Routed::Finished(Err(error))
                    if error.code == code::URL_ELICITATION_REQUIRED && request.revision.is_modern() =>
                {
                    return url_elicitation::ask_instead(error, call);
                }
                Routed::Finished(outcome) => return outcome,
            };
            let unanswered = Unanswered::new(&self.router, &mut input.questions, &continuation);
            for (_, question) in input.questions.iter() {
                let question = question.object().unwrap_or_default();
                let params = question.get("params").and_then(Json::object).unwrap_or_default();
                mcp::require_support(&call.client, &question.string("method").unwrap_or_default(), &params)?;
            }
            if request.revision.is_modern() {
                if input.state.is_some() {
                    let state = RequestState { continuation, client: call.client.id.0 };
                    input.state = Some(state.seal(call, &self.router.cluster.view())?);
                }
                unanswered.keep();
                return Ok(Reply::InputRequired(input));
            }
            call.answers = Some(Box::pin(self.ask(&input.questions, &continuation, call, outbox)).await?);
            unanswered.keep();
            call.state = input.state;
            admission.continuation = Some(continuation);
        }
    }

    async fn run_round(
        &self,
        call: &mut Call,
        admission: &mut Admission<'_>,
        request: &Request,
        outbox: &Outbox,
    ) -> Routed {
        let mut steps = Steps::new(|events| {
            call.events = events;
            admission.run(&self.router, call)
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
            // A client that is slow to read must not hold up the addon.
            Box::pin(steps.run_during(self.send_notification(text, outbox))).await;
        }
    }

    async fn send_notification(&self, text: Vec<u8>, outbox: &Outbox) {
        if text.len() > SMALL {
            let room = self.own_results().queue(text.len()).await;
            send(outbox, guarded_bytes(text.into(), room)).await;
        } else {
            send(outbox, text).await;
        }
    }
}

/// Removes an optional parameter that must be an object.
fn take_object(params: &mut Object, key: &str) -> Result<Option<Json>> {
    match params.remove(key) {
        Some(value) if value.is_object() => Ok(Some(value)),
        Some(value) if !value.is_null() => Err(Error::invalid_params(format!("`{key}` must be an object"))),
        _ => Ok(None),
    }
}

fn input_required(InputRequired { questions, state, rest, .. }: InputRequired) -> Object {
    let mut result = rest.with("resultType", Json::of("input_required"));
    if !questions.is_empty() {
        result.set("inputRequests", questions);
    }
    if let Some(state) = &state {
        result.set("requestState", Json::of(state));
    }
    result
}
