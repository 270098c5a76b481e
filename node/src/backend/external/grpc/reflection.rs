//! Asks a server to describe its services and messages.

use std::collections::BTreeMap;

use hivemesh_addon_sdk::{Error, Result};
use http::uri::PathAndQuery;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorError, DescriptorPool};
use tonic::{Code, Status};
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{ServerReflectionRequest, ServerReflectionResponse};

use super::client::{RawClient, describe};
use super::editions::{DecodeFileError, decode_file};
use crate::backend::external::toolset::MAX_DESCRIPTION_SIZE;
use crate::memory::Account;

/// The two versions have the same messages, and many servers know only the older.
const V1: &str = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
const V1_ALPHA: &str = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
const MAX_FILES: usize = 10_000;

pub struct Reflection {
    client: RawClient,
    path: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum ReflectionError {
    /// Any other cause concerns only what was asked for.
    #[error("its server's reflection failed: {}", describe(.0.clone()))]
    Failed(Status),
    #[error("the server does not describe it")]
    Undescribed,
    #[error("it takes more than {MAX_FILES} files")]
    TooManyFiles,
    #[error("its description is invalid: {0}")]
    Decode(#[from] DecodeFileError),
    #[error("its description is invalid: {0}")]
    Link(#[from] DescriptorError),
}

impl Reflection {
    /// Also returns the names of the services.
    pub async fn open(client: RawClient) -> Result<(Self, Vec<String>)> {
        let mut reflection = Self { client, path: V1 };
        let list = || MessageRequest::ListServices(String::new());
        let mut answer = reflection.ask(list()).await;
        if matches!(&answer, Err(status) if status.code() == Code::Unimplemented) {
            reflection.path = V1_ALPHA;
            answer = reflection.ask(list()).await;
        }
        match answer {
            Ok(MessageResponse::ListServicesResponse(list)) => {
                Ok((reflection, list.service.into_iter().map(|service| service.name).collect()))
            }
            Ok(_) => Err(Error::new("its server's reflection lists no services")),
            Err(status) if status.code() == Code::Unimplemented => {
                Err(Error::new("its server has no reflection: turn that on, or give a `descriptor-set`"))
            }
            Err(status) => Err(ReflectionError::Failed(status).into()),
        }
    }

    /// Adds the file that has `symbol` to `pool`, with all that it imports.
    pub async fn add(&self, symbol: &str, pool: &mut DescriptorPool) -> Result<(), ReflectionError> {
        let mut files = BTreeMap::new();
        let mut queries = vec![MessageRequest::FileContainingSymbol(symbol.to_owned())];
        while let Some(query) = queries.pop() {
            if let MessageRequest::FileByFilename(name) = &query
                && (files.contains_key(name) || pool.get_file_by_name(name).is_some())
            {
                continue;
            }
            for file in self.files(query).await? {
                if !files.contains_key(file.name()) {
                    queries.extend(file.dependency.iter().cloned().map(MessageRequest::FileByFilename));
                    files.insert(file.name().to_owned(), file);
                }
            }
            if files.len() > MAX_FILES {
                return Err(ReflectionError::TooManyFiles);
            }
        }
        Ok(pool.add_file_descriptor_protos(files.into_values())?)
    }

    async fn files(&self, query: MessageRequest) -> Result<Vec<FileDescriptorProto>, ReflectionError> {
        match self.ask(query).await {
            Ok(MessageResponse::FileDescriptorResponse(answer)) => {
                answer.file_descriptor_proto.iter().map(|bytes| Ok(decode_file(bytes)?)).collect()
            }
            Ok(_) => Err(ReflectionError::Undescribed),
            Err(status) if status.code() == Code::NotFound => Err(ReflectionError::Undescribed),
            Err(status) => Err(ReflectionError::Failed(status)),
        }
    }

    async fn ask(&self, query: MessageRequest) -> Result<MessageResponse, Status> {
        let request = self
            .client
            .request(&ServerReflectionRequest { host: String::new(), message_request: Some(query) });
        let path = PathAndQuery::from_static(self.path);
        let mut answers = self.client.send(path, request, MAX_DESCRIPTION_SIZE, Account::unlimited()).await?;
        let answer = answers.message().await?.and_then(|bytes| ServerReflectionResponse::decode(bytes).ok());
        answer
            .and_then(|answer| answer.message_response)
            .ok_or_else(|| Status::internal("it gives no answer"))
    }
}
