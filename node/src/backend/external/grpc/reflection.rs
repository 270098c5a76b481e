//! Asks a server to describe its services.

use std::collections::BTreeMap;

use hivemesh_addon_sdk::{Error, Result};
use http::uri::PathAndQuery;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, ServiceDescriptor};
use tonic::{Code, Status};
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{ServerReflectionRequest, ServerReflectionResponse};

use super::wire::{Wire, describe};
use crate::backend::external::aside;
use crate::backend::external::toolset::LARGEST_DESCRIPTION;
use crate::memory::Account;

/// The two versions have the same messages, and many servers know only the older.
const V1: &str = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
const V1_ALPHA: &str = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";

pub async fn services(wire: &Wire) -> Result<Vec<ServiceDescriptor>> {
    let found = match describe_all(wire, V1).await {
        Err(status) if status.code() == Code::Unimplemented => describe_all(wire, V1_ALPHA).await,
        found => found,
    };
    let (names, files) = found.map_err(|status| match status.code() {
        Code::Unimplemented => {
            Error::new("its server has no reflection: turn that on, or give a `descriptor-set`")
        }
        _ => Error::new(format!("its server's reflection failed: {}", describe(status))),
    })?;
    aside(move || {
        let mut pool = DescriptorPool::global();
        pool.add_file_descriptor_protos(files)?;
        Ok(names.iter().filter_map(|name| pool.get_service_by_name(name)).collect())
    })
    .await
}

/// The services' names, and every file that they need.
async fn describe_all(
    wire: &Wire,
    path: &'static str,
) -> Result<(Vec<String>, Vec<FileDescriptorProto>), Status> {
    let MessageResponse::ListServicesResponse(list) =
        ask(wire, path, MessageRequest::ListServices(String::new())).await?
    else {
        return Err(Status::internal("it lists no services"));
    };
    let names = list.service.into_iter().map(|service| service.name);
    let names: Vec<_> = names.filter(|name| !name.starts_with("grpc.reflection.")).collect();
    let mut questions: Vec<_> = names.iter().cloned().map(MessageRequest::FileContainingSymbol).collect();
    let mut files = BTreeMap::new();
    while let Some(question) = questions.pop() {
        if matches!(&question, MessageRequest::FileByFilename(name) if files.contains_key(name)) {
            continue;
        }
        let MessageResponse::FileDescriptorResponse(answer) = ask(wire, path, question).await? else {
            return Err(Status::internal("it gives no file"));
        };
        for bytes in answer.file_descriptor_proto {
            let file = FileDescriptorProto::decode(&bytes[..])
                .map_err(|error| Status::internal(error.to_string()))?;
            files.entry(file.name().to_owned()).or_insert_with(|| {
                questions.extend(file.dependency.iter().cloned().map(MessageRequest::FileByFilename));
                file
            });
        }
    }
    Ok((names, files.into_values().collect()))
}

async fn ask(wire: &Wire, path: &'static str, question: MessageRequest) -> Result<MessageResponse, Status> {
    let request =
        wire.request(&ServerReflectionRequest { host: String::new(), message_request: Some(question) });
    let answer = wire
        .send(PathAndQuery::from_static(path), request, LARGEST_DESCRIPTION, Account::unlimited())
        .await?
        .message()
        .await?;
    match answer.and_then(|bytes| ServerReflectionResponse::decode(bytes).ok()?.message_response) {
        Some(MessageResponse::ErrorResponse(error)) => {
            Err(Status::new(error.error_code.into(), error.error_message))
        }
        answer => answer.ok_or_else(|| Status::internal("it gives no answer")),
    }
}
