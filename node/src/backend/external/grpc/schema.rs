//! Protobuf messages as JSON Schemas, by protobuf's JSON mapping.

use hivemesh_addon_sdk::{Json, Value, json};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use crate::backend::external::shared_schemas::{LinkedSchema, SharedSchemas, link};

/// The key that wraps a message whose JSON need not be an object. Arguments and results must be objects.
pub const VALUE: &str = "value";

#[derive(Debug, thiserror::Error)]
#[error("the message {0} is not described")]
pub struct UndescribedMessage(String);

pub struct MessageSchemas {
    shared: SharedSchemas,
}

impl MessageSchemas {
    pub fn for_tools(count: usize) -> Self {
        Self { shared: SharedSchemas::for_tools(count) }
    }

    /// The schema of a method's input or output.
    pub fn of(&mut self, message: &MessageDescriptor, is_stream: bool) -> Result<Json, UndescribedMessage> {
        let mut links = Vec::new();
        let root = if is_stream {
            let messages =
                json!({"type": "array", "items": of_kind(&Kind::Message(message.clone()), &mut links)});
            json!({"type": "object", "properties": {"messages": messages, "truncated": {"type": "boolean"}}})
        } else if let Some(schema) = well_known_schema(message) {
            json!({"type": "object", "properties": {VALUE: schema}, "required": [VALUE]})
        } else {
            of_message(message, &mut links)
        };
        self.shared.complete(Json::from(root).object().unwrap_or_default(), links, |name| {
            let message = message.parent_pool().get_message_by_name(name);
            let message = message.ok_or_else(|| UndescribedMessage(name.to_owned()))?;
            let mut links = Vec::new();
            Ok(LinkedSchema { schema: of_message(&message, &mut links).into(), links })
        })
    }
}

/// The schema of one of protobuf's own types that has a JSON form of its own.
pub fn well_known_schema(message: &MessageDescriptor) -> Option<Value> {
    Some(match message.full_name().strip_prefix("google.protobuf.")? {
        "Timestamp" => json!({"type": "string", "format": "date-time"}),
        "Duration" => json!({"type": "string", "description": "Seconds, such as \"1.5s\""}),
        "FieldMask" => json!({"type": "string", "description": "Paths of fields, with commas between them"}),
        "Struct" => json!({"type": "object"}),
        "Any" => json!({"type": "object", "properties": {"@type": {"type": "string"}}}),
        "ListValue" => json!({"type": "array", "items": {}}),
        "Value" => json!({}),
        name if name.ends_with("Value") => {
            of_kind(&message.get_field_by_name("value")?.kind(), &mut Vec::new())
        }
        _ => return None,
    })
}

fn of_message(message: &MessageDescriptor, links: &mut Vec<String>) -> Value {
    let properties: Value =
        message.fields().map(|field| (field.json_name().to_owned(), of_field(&field, links))).collect();
    json!({"type": "object", "properties": properties})
}

fn of_field(field: &FieldDescriptor, links: &mut Vec<String>) -> Value {
    let mut schema = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            json!({"type": "object", "additionalProperties": of_kind(&entry.map_entry_value_field().kind(), links)})
        }
        kind if field.is_list() => json!({"type": "array", "items": of_kind(&kind, links)}),
        kind => of_kind(&kind, links),
    };
    if let Some(choice) = field.containing_oneof().filter(|choice| choice.fields().len() > 1) {
        let names: Vec<_> = choice.fields().map(|member| member.json_name().to_owned()).collect();
        schema["description"] = format!("At most one of {}", names.join(", ")).into();
    }
    schema
}

fn of_kind(kind: &Kind, links: &mut Vec<String>) -> Value {
    match kind {
        Kind::Double | Kind::Float => {
            json!({"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]})
        }
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => json!({"type": "integer"}),
        Kind::Uint32 | Kind::Fixed32 => json!({"type": "integer", "minimum": 0}),
        // Results have them as texts, which no client rounds.
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint64 | Kind::Fixed64 => {
            json!({"type": ["string", "integer"], "pattern": "^-?[0-9]+$"})
        }
        Kind::Bool => json!({"type": "boolean"}),
        Kind::String => json!({"type": "string"}),
        Kind::Bytes => json!({"type": "string", "contentEncoding": "base64"}),
        Kind::Enum(choices) if choices.full_name() == "google.protobuf.NullValue" => json!({"type": "null"}),
        // A newer server may send a number that has no name here.
        Kind::Enum(choices) => {
            let names: Vec<_> = choices.values().map(|choice| choice.name().to_owned()).collect();
            json!({"anyOf": [{"type": "string", "enum": names}, {"type": "integer"}]})
        }
        Kind::Message(message) => {
            well_known_schema(message).unwrap_or_else(|| link(message.full_name(), links))
        }
    }
}
