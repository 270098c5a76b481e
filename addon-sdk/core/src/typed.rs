//! Runtime support for the code that `#[addon]` generates: schemas from types, and calls to and from typed values.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Call, Command, Definitions, Extension, InputRequired, Json, Method, Object, Reply, Result, code,
    uri_template,
};

fn schema<T: JsonSchema>(mut settings: SchemaSettings) -> Value {
    // Clients and models cope best with a schema that has no references.
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.remove("description");
    schema.to_value()
}

pub fn input_schema<T: JsonSchema>() -> Value {
    let mut schema = schema::<T>(SchemaSettings::draft2020_12().for_deserialize());
    if schema.get("type").is_none() {
        schema["type"] = json!("object");
    }
    schema
}

pub fn output_schema<T: JsonSchema>() -> Value {
    schema::<T>(SchemaSettings::draft2020_12().for_serialize())
}

#[derive(Clone, Copy)]
enum Kind {
    Tool,
    /// Holds the name of the composite tool.
    Command(&'static str),
    Prompt,
    /// Holds the URI or URI template.
    Resource(&'static str),
    Function,
}

#[derive(Clone, Copy)]
pub struct Handler {
    kind: Kind,
    name: &'static str,
    description: &'static str,
    hints: &'static [&'static str],
}

impl Handler {
    const fn new(kind: Kind, name: &'static str) -> Self {
        Self { kind, name, description: "", hints: &[] }
    }

    pub const fn tool(name: &'static str) -> Self {
        Self::new(Kind::Tool, name)
    }

    pub const fn command(tool: &'static str, name: &'static str) -> Self {
        Self::new(Kind::Command(tool), name)
    }

    pub const fn prompt(name: &'static str) -> Self {
        Self::new(Kind::Prompt, name)
    }

    pub const fn resource(uri: &'static str, name: &'static str) -> Self {
        Self::new(Kind::Resource(uri), name)
    }

    pub const fn function(name: &'static str) -> Self {
        Self::new(Kind::Function, name)
    }

    pub const fn about(self, description: &'static str, hints: &'static [&'static str]) -> Self {
        Self { description, hints, ..self }
    }

    pub fn define(&self, definitions: &mut Definitions, input: Option<Value>, output: Option<Value>) {
        let named =
            Object::new().with("name", Json::of(self.name)).with("description", Json::of(self.description));
        let input = input.unwrap_or_else(|| json!({"type": "object", "properties": {}}));
        match self.kind {
            Kind::Tool => definitions.tools.push(self.as_tool(named, input, output)),
            Kind::Command(tool) => definitions
                .commands
                .push(Command { tool: tool.to_owned(), definition: self.as_tool(named, input, output) }),
            Kind::Prompt => {
                definitions.prompts.push(named.with("arguments", prompt_arguments(&input)).into())
            }
            Kind::Resource(uri) if uri.contains('{') => {
                definitions.resource_templates.push(named.with("uriTemplate", Json::of(uri)).into())
            }
            Kind::Resource(uri) => definitions.resources.push(named.with("uri", Json::of(uri)).into()),
            Kind::Function => {
                definitions.extensions.push(Extension { name: self.name.to_owned(), value: None })
            }
        }
    }

    fn as_tool(&self, named: Object, input: Value, output: Option<Value>) -> Json {
        let mut tool = named.with("inputSchema", input);
        // A schema promises structured content on every call, and only objects and lists are sent as that.
        if let Some(output) = output
            && (output["type"] == "object" || output["type"] == "array")
        {
            tool.set("outputSchema", output);
        }
        if !self.hints.is_empty() {
            tool.set("annotations", self.hints.iter().map(|hint| (*hint, true)).collect::<Value>());
        }
        tool.into()
    }

    pub fn matches(&self, call: &Call) -> bool {
        match (self.kind, call.method) {
            (Kind::Tool, Method::CallTool)
            | (Kind::Prompt, Method::GetPrompt)
            | (Kind::Function, Method::CallFunction) => call.name == self.name,
            (Kind::Command(tool), Method::CallTool) => {
                call.name == tool && arguments_of(call).string("command").as_deref() == Some(self.name)
            }
            (Kind::Resource(uri), Method::ReadResource) => uri_template::matches(uri, &call.name),
            _ => false,
        }
    }

    pub fn input<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        let given = match self.kind {
            Kind::Resource(uri) => uri_template::variables(uri, &call.name)
                .map(|(name, value)| (name.to_owned(), Json::of(&value)))
                .collect(),
            Kind::Command(_) => {
                let mut arguments = arguments_of(call);
                arguments.remove("command");
                arguments
            }
            _ => return call.input(),
        };
        Call { arguments: Some(given.into()), ..Call::new(call.method, self.name) }.input()
    }

    pub fn reply(&self, call: &Call, output: &impl Serialize) -> Result<Reply> {
        let value = Json::try_of(output)?;
        let is_text = value.as_bytes().starts_with(b"\"");
        let text = || if is_text { value.clone() } else { Json::of(&value.to_string()) };
        let block = || Object::new().with("type", Json::of_str("text")).with("text", text());
        let list_of_one = |key, item: Object| Object::new().with(key, Json::array_of([&item.into()]));
        Ok(Reply::Complete(match self.kind {
            Kind::Function => Object::new().with("value", value),
            Kind::Prompt => {
                list_of_one("messages", Object::new().with("role", Json::of("user")).with("content", block()))
            }
            Kind::Resource(_) => {
                let media_type = if is_text { "text/plain" } else { "application/json" };
                list_of_one(
                    "contents",
                    Object::new()
                        .with("uri", Json::of(&call.name))
                        .with("mimeType", Json::of(media_type))
                        .with("text", text()),
                )
            }
            _ if value.is_null() => Object::new().with("content", Json::array_of([])),
            _ if value.is_object() || value.as_bytes().starts_with(b"[") => {
                list_of_one("content", block()).with("structuredContent", value)
            }
            _ => list_of_one("content", block()),
        }))
    }
}

/// A question goes to the client. A tool's error becomes a result, which the model sees and can act on.
pub fn finish(method: Method, outcome: Result<Reply>) -> Result<Reply> {
    let Err(error) = outcome else { return outcome };
    match error.code {
        code::QUESTION => Ok(Reply::InputRequired(InputRequired::from_error(&error))),
        code::INTERNAL | code::INVALID_PARAMS if method == Method::CallTool => {
            Ok(Reply::failure(error.message))
        }
        _ => Err(error),
    }
}

fn arguments_of(call: &Call) -> Object {
    call.arguments.as_ref().and_then(Json::object).unwrap_or_default()
}

fn prompt_arguments(schema: &Value) -> Value {
    let mut arguments = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let description = property["description"].as_str().unwrap_or_default();
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        arguments.push(json!({"name": name, "description": description, "required": is_required}));
    }
    Value::Array(arguments)
}
