//! Asks a server to describe its services.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use hivemesh_addon_sdk::{Error, Result};
use http::uri::PathAndQuery;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, ServiceDescriptor};
use tonic::{Code, Status};
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{ServerReflectionRequest, ServerReflectionResponse};

use super::client::{RawClient, describe};
use crate::backend::external::run_blocking;
use crate::backend::external::toolset::MAX_DESCRIPTION_SIZE;
use crate::memory::Account;

/// The two versions have the same messages, and many servers know only the older.
const V1: &str = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
const V1_ALPHA: &str = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";

pub async fn services(client: &RawClient) -> Result<Vec<ServiceDescriptor>> {
    let found = match describe_all(client, V1).await {
        Err(status) if status.code() == Code::Unimplemented => describe_all(client, V1_ALPHA).await,
        found => found,
    };
    let (names, files) = found.map_err(|status| match status.code() {
        Code::Unimplemented => {
            Error::new("its server has no reflection: turn that on, or give a `descriptor-set`")
        }
        _ => Error::new(format!("its server's reflection failed: {}", describe(status))),
    })?;
    run_blocking(move || {
        let mut pool = DescriptorPool::global();
        pool.add_file_descriptor_protos(files)?;
        Ok(names.iter().filter_map(|name| pool.get_service_by_name(name)).collect())
    })
    .await
}

/// The services' names, and every file that they need.
async fn describe_all(
    client: &RawClient,
    path: &'static str,
) -> Result<(Vec<String>, Vec<FileDescriptorProto>), Status> {
    let MessageResponse::ListServicesResponse(list) =
        ask(client, path, MessageRequest::ListServices(String::new())).await?
    else {
        return Err(Status::internal("it lists no services"));
    };
    let names = list.service.into_iter().map(|service| service.name);
    let names: Vec<_> = names.filter(|name| !name.starts_with("grpc.reflection.")).collect();
    let mut queries: Vec<_> = names.iter().cloned().map(MessageRequest::FileContainingSymbol).collect();
    let mut files = BTreeMap::new();
    while let Some(query) = queries.pop() {
        if matches!(&query, MessageRequest::FileByFilename(name) if files.contains_key(name)) {
            continue;
        }
        let MessageResponse::FileDescriptorResponse(answer) = ask(client, path, query).await? else {
            return Err(Status::internal("it gives no file"));
        };
        for bytes in answer.file_descriptor_proto {
            let file = FileDescriptorProto::decode(&bytes[..])
                .map_err(|error| Status::internal(error.to_string()))?;
            if let Entry::Vacant(vacant) = files.entry(file.name().to_owned()) {
                queries.extend(file.dependency.iter().cloned().map(MessageRequest::FileByFilename));
                vacant.insert(file);
            }
        }
    }
    Ok((names, files.into_values().collect()))
}

async fn ask(
    client: &RawClient,
    path: &'static str,
    query: MessageRequest,
) -> Result<MessageResponse, Status> {
    let request =
        client.request(&ServerReflectionRequest { host: String::new(), message_request: Some(query) });
    let answer = client
        .send(PathAndQuery::from_static(path), request, MAX_DESCRIPTION_SIZE, Account::unlimited())
        .await?
        .message()
        .await?;
    match answer.and_then(|bytes| ServerReflectionResponse::decode(bytes).ok()?.message_response) {
        Some(MessageResponse::ErrorResponse(error)) => {
            Err(Status::new(error.error_code.into(), error.error_message))
        }
        Some(answer) => Ok(answer),
        None => Err(Status::internal("it gives no answer")),
    }
}
