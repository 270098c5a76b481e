//! One method as a tool: from JSON to its request, and from its answers back.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use hivemesh_addon_sdk::{Call, Json, Object, Reply, Result, json};
use http::uri::PathAndQuery;
use prost_reflect::MethodDescriptor;
use tokio::time::Instant;
use tonic::{Request, Streaming};

use super::client::{RawClient, tool_error};
use super::codec::Codec;
use super::schema::{VALUE, well_known_schema};
use crate::backend::external::error::{ArgumentError, ToolError};
use crate::backend::external::toolset::Tool;
use crate::backend::external::{ToolContext, values};

pub struct Method {
    descriptor: MethodDescriptor,
    path: PathAndQuery,
    client: RawClient,
    codec: Arc<Codec>,
}

impl Method {
    /// `label` is `SERVICE/METHOD`.
    pub fn new(
        descriptor: MethodDescriptor,
        label: &str,
        client: RawClient,
        codec: Arc<Codec>,
    ) -> Result<Self> {
        Ok(Self { descriptor, path: format!("/{label}").parse()?, client, codec })
    }

    async fn request(&self, arguments: &Object, call: &Call) -> Result<Request<Bytes>, ArgumentError> {
        let input = self.descriptor.input();
        let value = match arguments.get(VALUE) {
            Some(value) if well_known_schema(&input).is_some() => value.clone(),
            _ => arguments.to_json(),
        };
        let message = self.codec.encode(&input, &value).await;
        let mut request = self.client.request(&message.map_err(ArgumentError::InvalidProtobuf)?);
        for (name, value) in values::trace(call) {
            if let Ok(value) = value.parse() {
                request.metadata_mut().insert(name, value);
            }
        }
        if let Some(deadline) = call.deadline {
            request.set_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        Ok(request)
    }

    async fn next(&self, answers: &mut Streaming<Bytes>) -> Result<Option<Json>, ToolError> {
        let Some(bytes) = answers.message().await.map_err(tool_error)? else { return Ok(None) };
        let json = self.codec.decode(&self.descriptor.output(), bytes).await;
        json.map(Some).map_err(|error| ToolError::Failed(format!("the answer cannot be read: {error}")))
    }

    async fn answer(
        &self,
        request: Request<Bytes>,
        call: &Call,
        context: &ToolContext,
    ) -> Result<Json, ToolError> {
        let limit = context.max_output;
        let mut answers = self
            .client
            .send(self.path.clone(), request, limit, context.results.clone())
            .await
            .map_err(tool_error)?;
        if !self.descriptor.is_server_streaming() {
            let Some(answer) = self.next(&mut answers).await? else {
                return Err(ToolError::Failed("the server sent no answer".to_owned()));
            };
            // The status comes after the message.
            answers.trailers().await.map_err(tool_error)?;
            let is_well_known = well_known_schema(&self.descriptor.output()).is_some();
            return Ok(if is_well_known { Object::new().with(VALUE, answer).into() } else { answer });
        }
        let mut messages = Vec::new();
        let mut size = 0;
        loop {
            let message = match self.next(&mut answers).await {
                Ok(Some(message)) => message,
                Ok(None) => break,
                Err(error) => {
                    return Err(error.map_message(|why| format!("{why} (after {} messages)", messages.len())));
                }
            };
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
    async fn call(&self, arguments: &Object, call: &Call, context: &ToolContext) -> Result<Reply, ToolError> {
        let answer = self.answer(self.request(arguments, call).await?, call, context).await;
        answer.map(values::structured).map_err(|error| error.map_message(|why| context.secrets.scrub(&why)))
    }
}
