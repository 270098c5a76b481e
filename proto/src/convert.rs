//! Between the SDK's types and their protobuf forms. JSON from the wire is checked here, once.

use std::time::Duration;

use bytes::Bytes;
use hivemesh_addon_core::{
    Call, Client, ClientId, Command, Definitions, Delivery, Error, Event, Events, Extension, Health,
    Identity, InputRequired, Json, Kind, Mesh, Method, Object, Position, Reply, Result, Routing,
    SchemaExtension, Step, TraceContext,
};
use tokio::time::Instant;

use crate::{self as proto, call_event, health_response::Status};

const METHODS: [(Method, proto::Method); 8] = [
    (Method::CallTool, proto::Method::CallTool),
    (Method::GetPrompt, proto::Method::GetPrompt),
    (Method::ReadResource, proto::Method::ReadResource),
    (Method::CompletePrompt, proto::Method::CompletePrompt),
    (Method::CompleteResource, proto::Method::CompleteResource),
    (Method::Subscribe, proto::Method::Subscribe),
    (Method::Abandon, proto::Method::Abandon),
    (Method::CallFunction, proto::Method::CallFunction),
];

const DELIVERIES: [(Delivery, proto::Delivery); 5] = [
    (Delivery::Answered, proto::Delivery::Answered),
    (Delivery::Ended, proto::Delivery::Ended),
    (Delivery::Lost, proto::Delivery::Lost),
    (Delivery::Refused, proto::Delivery::Refused),
    (Delivery::Early, proto::Delivery::Early),
];

fn to_wire_number<A: PartialEq, B: Into<i32> + Copy>(pairs: &[(A, B)], value: &A) -> i32 {
    pairs.iter().find(|(ours, _)| ours == value).map_or(0, |(_, theirs)| (*theirs).into())
}

fn from_wire_number<A: Copy, B: Into<i32> + Copy>(pairs: &[(A, B)], number: i32) -> Option<A> {
    pairs.iter().find(|(_, theirs)| (*theirs).into() == number).map(|(ours, _)| *ours)
}

fn json(field: &str, text: Bytes) -> Result<Json> {
    Json::from_text(text).map_err(|error| Error::new(format!("`{field}` is not JSON: {error}")))
}

/// The JSON in a field, which may be empty.
pub fn optional_json(field: &str, text: Bytes) -> Result<Option<Json>> {
    if text.is_empty() {
        return Ok(None);
    }
    json(field, text).map(Some)
}

fn object(field: &str, text: &Bytes) -> Result<Object> {
    if text.is_empty() {
        return Ok(Object::new());
    }
    Object::from_text(text).map_err(|error| Error::new(format!("`{field}` is not a JSON object: {error}")))
}

/// The text of a value, which is empty if there is none.
pub fn json_bytes(value: Option<Json>) -> Bytes {
    value.map(Json::into_bytes).unwrap_or_default()
}

fn object_bytes(object: &Object) -> Bytes {
    if object.is_empty() { Bytes::new() } else { object.to_json().into_bytes() }
}

fn non_empty(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}

impl From<Call> for proto::CallRequest {
    fn from(call: Call) -> Self {
        let (traceparent, tracestate) = match call.trace {
            Some(trace) => (trace.parent, trace.state),
            None => (String::new(), String::new()),
        };
        let remaining = call.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let level = call.log_level.map(|level| Json::of(&level));
        Self {
            method: to_wire_number(&METHODS, &call.method),
            name: call.name,
            arguments: json_bytes(call.arguments),
            params: object_bytes(&call.params),
            meta: object_bytes(&call.meta),
            answers: json_bytes(call.answers),
            state: call.state,
            client_id: call.client.id.0,
            client_capabilities: call.client.capabilities.into_bytes(),
            client_info: json_bytes(call.client.info),
            wants_progress: call.wants_progress,
            log_level: level.and_then(|level| level.parse().ok()).unwrap_or_default(),
            // Rounded up, so that the sender's own timer fires first and a passed deadline is not "none".
            timeout_ms: remaining.map_or(0, |remaining| remaining.as_millis() as u64 + 1),
            traceparent,
            tracestate,
            caller: call.client.caller.as_deref().unwrap_or_default().to_owned(),
            chain: call.routing.chain.iter().map(ToString::to_string).collect(),
            depth: call.routing.depth,
            ticket: None,
            client_lasts: call.client.lasts,
        }
    }
}

impl TryFrom<proto::CallRequest> for Call {
    type Error = Error;

    fn try_from(request: proto::CallRequest) -> Result<Self> {
        let capabilities = optional_json("client_capabilities", request.client_capabilities)?;
        let deadline = match request.timeout_ms {
            0 => None,
            milliseconds => Instant::now().checked_add(Duration::from_millis(milliseconds)),
        };
        Ok(Self {
            method: from_wire_number(&METHODS, request.method)
                .ok_or_else(|| Error::new("the method is unknown"))?,
            name: request.name,
            arguments: optional_json("arguments", request.arguments)?,
            params: object("params", &request.params)?,
            meta: object("meta", &request.meta)?,
            answers: optional_json("answers", request.answers)?,
            state: request.state,
            client: Client {
                id: ClientId(request.client_id),
                caller: non_empty(request.caller).map(Into::into),
                capabilities: capabilities.unwrap_or(Json::EMPTY_OBJECT),
                info: optional_json("client_info", request.client_info)?,
                lasts: request.client_lasts,
                local: false,
            },
            wants_progress: request.wants_progress,
            log_level: non_empty(request.log_level).map(|level| Json::of(&level).parse()).transpose()?,
            deadline,
            trace: non_empty(request.traceparent)
                .map(|parent| TraceContext { parent, state: request.tracestate }),
            events: Events::default(),
            routing: Routing {
                position: Position::default(),
                chain: request.chain.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
                depth: request.depth,
                is_from_operator: false,
            },
            mesh: Mesh::default(),
        })
    }
}

/// An event or the outcome of a call, as it is sent.
pub fn encode(step: Step<Result<Reply>>) -> proto::CallEvent {
    use call_event::Event as Wire;
    let event = match step {
        Step::Event(Event::Progress(params)) => Wire::Progress(object_bytes(&params)),
        Step::Event(Event::Log(params)) => Wire::Log(object_bytes(&params)),
        Step::Event(Event::ResourceUpdated(params)) => Wire::ResourceUpdated(object_bytes(&params)),
        Step::Done(Ok(Reply::Complete(result))) => Wire::Result(object_bytes(&result)),
        Step::Done(Ok(Reply::InputRequired(input))) => Wire::InputRequired(proto::InputRequired {
            questions: object_bytes(&input.questions),
            state: input.state,
            parked: input.parked,
            rest: object_bytes(&input.rest),
        }),
        Step::Done(Err(error)) => Wire::Error(proto::Error {
            code: error.code,
            message: error.message,
            data: json_bytes(error.data),
            delivery: to_wire_number(&DELIVERIES, &error.delivery),
        }),
    };
    proto::CallEvent { event: Some(event) }
}

/// An error outcome and an unreadable event are both `Err`.
pub fn decode(event: call_event::Event) -> Result<Step<Reply>> {
    use call_event::Event as Wire;
    Ok(match event {
        Wire::Progress(params) => Step::Event(Event::Progress(object("progress", &params)?)),
        Wire::Log(params) => Step::Event(Event::Log(object("log", &params)?)),
        Wire::ResourceUpdated(params) => {
            Step::Event(Event::ResourceUpdated(object("resource_updated", &params)?))
        }
        Wire::Result(result) => Step::Done(Reply::Complete(object("result", &result)?)),
        Wire::InputRequired(input) => Step::Done(Reply::InputRequired(InputRequired {
            questions: object("questions", &input.questions)?,
            state: input.state,
            parked: input.parked,
            rest: object("rest", &input.rest)?,
        })),
        Wire::Error(error) => {
            return Err(Error {
                code: error.code,
                message: error.message,
                data: optional_json("data", error.data)?,
                delivery: from_wire_number(&DELIVERIES, error.delivery).unwrap_or(Delivery::Answered),
            });
        }
    })
}

impl From<Definitions> for proto::Definitions {
    fn from(definitions: Definitions) -> Self {
        let texts = |list: Vec<Json>| list.into_iter().map(Json::into_bytes).collect();
        let schema_extension = |extension: SchemaExtension| proto::SchemaExtension {
            tool: extension.tool,
            properties: extension.properties.into_bytes(),
        };
        Self {
            tools: texts(definitions.tools),
            prompts: texts(definitions.prompts),
            resources: texts(definitions.resources),
            resource_templates: texts(definitions.resource_templates),
            instructions: definitions.instructions.unwrap_or_default(),
            schema_extensions: definitions.schema_extensions.into_iter().map(schema_extension).collect(),
            commands: definitions
                .commands
                .into_iter()
                .map(|command| proto::Command {
                    tool: command.tool,
                    definition: command.definition.into_bytes(),
                })
                .collect(),
            extensions: definitions
                .extensions
                .into_iter()
                .map(|extension| proto::Extension {
                    name: extension.name,
                    value: json_bytes(extension.value),
                })
                .collect(),
            data_schema: json_bytes(definitions.data_schema),
            stateful: definitions.stateful,
            checks_own_arguments: definitions.checks_own_arguments,
        }
    }
}

impl TryFrom<proto::Definitions> for Definitions {
    type Error = Error;

    fn try_from(definitions: proto::Definitions) -> Result<Self> {
        let list =
            |field, texts: Vec<Bytes>| texts.into_iter().map(|text| json(field, text)).collect::<Result<_>>();
        let schema_extension = |extension: proto::SchemaExtension| {
            Ok(SchemaExtension {
                tool: extension.tool,
                properties: json("properties", extension.properties)?,
            })
        };
        let command = |command: proto::Command| {
            Ok(Command { tool: command.tool, definition: json("definition", command.definition)? })
        };
        let extension = |extension: proto::Extension| {
            Ok(Extension { name: extension.name, value: optional_json("value", extension.value)? })
        };
        Ok(Self {
            commands: definitions.commands.into_iter().map(command).collect::<Result<_>>()?,
            extensions: definitions.extensions.into_iter().map(extension).collect::<Result<_>>()?,
            data_schema: optional_json("data_schema", definitions.data_schema)?,
            stateful: definitions.stateful,
            checks_own_arguments: definitions.checks_own_arguments,
            shares_no_resources: false,
            tools: list("tools", definitions.tools)?,
            prompts: list("prompts", definitions.prompts)?,
            resources: list("resources", definitions.resources)?,
            resource_templates: list("resource_templates", definitions.resource_templates)?,
            instructions: non_empty(definitions.instructions),
            schema_extensions: definitions
                .schema_extensions
                .into_iter()
                .map(schema_extension)
                .collect::<Result<_>>()?,
        })
    }
}

impl From<Identity> for proto::Description {
    fn from(identity: Identity) -> Self {
        Self {
            protocol_version: proto::PROTOCOL_VERSION,
            id: identity.id.to_string(),
            r#type: identity.kind.as_str().to_owned(),
            version: identity.version.unwrap_or_default(),
            description: identity.description.unwrap_or_default(),
            capabilities: identity.capabilities,
            dependencies: identity.dependencies.iter().map(ToString::to_string).collect(),
            overrides: identity.overrides,
        }
    }
}

impl TryFrom<proto::Description> for Identity {
    type Error = Error;

    fn try_from(description: proto::Description) -> Result<Self> {
        let theirs = description.protocol_version;
        let ours = proto::PROTOCOL_VERSION;
        if theirs != ours {
            return Err(Error::new(format!(
                "it speaks version {theirs} of the addon contract, and this node {ours}"
            )));
        }
        let kind = match non_empty(description.r#type) {
            Some(name) => {
                Kind::named(&name).ok_or_else(|| Error::new(format!("its type {name:?} is unknown")))?
            }
            None => Kind::Native,
        };
        Ok(Self {
            version: non_empty(description.version),
            description: non_empty(description.description),
            capabilities: description.capabilities,
            dependencies: description.dependencies.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
            overrides: description.overrides,
            ..Self::new(description.id.parse()?, kind)
        })
    }
}

impl From<Health> for proto::HealthResponse {
    fn from(health: Health) -> Self {
        let (status, reason) = match health {
            Health::Ok => (Status::Ok, String::new()),
            Health::Degraded(reason) => (Status::Degraded, reason),
            Health::Down(reason) => (Status::Down, reason),
        };
        Self { status: status.into(), reason }
    }
}

impl From<proto::HealthResponse> for Health {
    fn from(response: proto::HealthResponse) -> Self {
        match response.status() {
            Status::Ok => Self::Ok,
            Status::Degraded => Self::Degraded(response.reason),
            Status::Down => Self::Down(response.reason),
        }
    }
}
