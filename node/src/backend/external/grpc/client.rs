//! A gRPC client whose messages are bytes. On the wire, a unary call is a stream of one message.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use hivemesh_addon_sdk::grpc::status_error;
use hivemesh_addon_sdk::{Delivery, Result};
use http::uri::PathAndQuery;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

use crate::backend::external::error::ToolError;
use crate::memory::Account;
use crate::memory::grpc::waiting_for_room;
use crate::net::http_client::header_map;

#[derive(Clone)]
pub struct RawClient {
    channel: Channel,
    metadata: MetadataMap,
}

impl RawClient {
    pub fn new(channel: Channel, headers: &BTreeMap<String, String>) -> Result<Self> {
        Ok(Self { channel, metadata: MetadataMap::from_headers(header_map(headers)?) })
    }

    pub fn request(&self, message: &impl prost::Message) -> Request<Bytes> {
        Request::from_parts(self.metadata.clone(), Default::default(), message.encode_to_vec().into())
    }

    /// `limit` is for each message of the answer.
    pub async fn send(
        &self,
        path: PathAndQuery,
        request: Request<Bytes>,
        limit: usize,
        results: Account,
    ) -> Result<Streaming<Bytes>, Status> {
        let mut client = tonic::client::Grpc::new(waiting_for_room(self.channel.clone(), results))
            .max_decoding_message_size(limit);
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(client.server_streaming(request, path, BytesCodec).await?.into_inner())
    }
}

pub fn tool_error(status: Status) -> ToolError {
    // A status that the server has sent has no cause.
    let has_broken = std::error::Error::source(&status).is_some()
        && status_error(status.clone()).delivery == Delivery::Lost;
    if has_broken {
        ToolError::ConnectionBroke(describe(status))
    } else {
        ToolError::Failed(describe(status))
    }
}

pub fn describe(status: Status) -> String {
    format!("gRPC status {:?}: {}", status.code(), status_error(status))
}

struct BytesCodec;

impl Codec for BytesCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for BytesCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for BytesCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
