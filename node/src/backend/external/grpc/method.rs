//! One method as a tool: from JSON to its request, and from its answers back.

use async_trait::async_trait;
use bytes::Bytes;
use hivemesh_addon_sdk::{Call, Json, Object, Reply, Result, json};
use http::uri::PathAndQuery;
use prost_reflect::{DynamicMessage, MethodDescriptor, SerializeOptions};
use tokio::time::Instant;
use tonic::{Request, Streaming};

use super::schema::{VALUE, special};
use super::wire::{Wire, failure};
use crate::backend::external::toolset::{Tool, ToolError};
use crate::backend::external::{Terms, values};

pub struct Method {
    descriptor: MethodDescriptor,
    path: PathAndQuery,
    wire: Wire,
}

impl Method {
    /// `label` is `SERVICE/METHOD`.
    pub fn new(descriptor: MethodDescriptor, label: &str, wire: Wire) -> Result<Self> {
        Ok(Self { descriptor, path: format!("/{label}").parse()?, wire })
    }

    fn request(&self, arguments: &Object, call: &Call) -> Result<Request<Bytes>, String> {
        let input = self.descriptor.input();
        let value = special(&input).and(arguments.get(VALUE).cloned()).unwrap_or_else(|| arguments.to_json());
        let message =
            DynamicMessage::deserialize(input, &mut serde_json::Deserializer::from_slice(value.as_bytes()));
        let mut request =
            self.wire.request(&message.map_err(|error| format!("the arguments are invalid: {error}"))?);
        for (name, value) in values::trace(call).filter_map(|(name, value)| Some((name, value.parse().ok()?)))
        {
            request.metadata_mut().insert(name, value);
        }
        if let Some(deadline) = call.deadline {
            request.set_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        Ok(request)
    }

    /// Fields at their defaults are written out: to a reader, a missing count is not a count of 0.
    async fn next(&self, answers: &mut Streaming<Bytes>) -> Result<Option<Json>, ToolError> {
        let Some(bytes) = answers.message().await.map_err(failure)? else { return Ok(None) };
        let unreadable =
            |error: &dyn std::error::Error| ToolError::Failed(format!("the answer cannot be read: {error}"));
        let message =
            DynamicMessage::decode(self.descriptor.output(), bytes).map_err(|error| unreadable(&error))?;
        let (mut text, options) = (Vec::new(), SerializeOptions::new().skip_default_fields(false));
        let written = message.serialize_with_options(&mut serde_json::Serializer::new(&mut text), &options);
        written.and_then(|()| Json::from_text(text)).map(Some).map_err(|error| unreadable(&error))
    }

    async fn answer(&self, request: Request<Bytes>, call: &Call, terms: &Terms) -> Result<Json, ToolError> {
        let limit = terms.max_output;
        let mut answers = self
            .wire
            .send(self.path.clone(), request, limit, terms.results.clone())
            .await
            .map_err(failure)?;
        if !self.descriptor.is_server_streaming() {
            let answer =
                self.next(&mut answers).await?.ok_or_else(|| "the server sent no answer".to_owned())?;
            // The status comes after the message.
            answers.trailers().await.map_err(failure)?;
            let is_special = special(&self.descriptor.output()).is_some();
            return Ok(if is_special { Object::new().with(VALUE, answer).into() } else { answer });
        }
        let (mut messages, mut size) = (Vec::new(), 0);
        while let Some(message) = self
            .next(&mut answers)
            .await
            .map_err(|error| error.map(|why| format!("{why} (after {} messages)", messages.len())))?
        {
            size += message.as_bytes().len() + 1;
            if size > limit {
                break;
            }
            messages.push(message);
            call.progress(messages.len() as f64, None);
            // Other calls share this thread.
            tokio::task::consume_budget().await;
        }
        Ok(Object::new()
            .with("messages", Json::array_of(&messages))
            .with("truncated", json!(size > limit))
            .into())
    }
}

#[async_trait]
impl Tool for Method {
    async fn call(&self, arguments: &Object, call: &Call, terms: &Terms) -> Result<Reply, ToolError> {
        let answer = self.answer(self.request(arguments, call)?, call, terms).await;
        answer.map(values::structured).map_err(|error| error.map(|why| terms.secrets.scrub(&why)))
    }
}
