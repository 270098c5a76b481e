//! Any gRPC server as tools, one for each unary or server-streaming method, by protobuf's JSON mapping.

mod client;
mod codec;
mod editions;
mod method;
mod reflection;
mod schema;

use std::path::Path;
use std::sync::Arc;

use hivemesh_addon_sdk::grpc::endpoint;
use hivemesh_addon_sdk::{Error, Json, Object, Result, json};
use prost::Message;
use prost_reflect::{DescriptorPool, MethodDescriptor};
use tonic::transport::{ClientTlsConfig, Endpoint};

use self::client::RawClient;
use self::codec::Codec;
use self::editions::decode_file;
use self::method::Method;
use self::reflection::{Reflection, ReflectionError};
use self::schema::{MessageSchemas, UndescribedMessage};
use super::run_blocking;
use super::toolset::{MAX_DESCRIPTION_SIZE, Toolset, require_known};
use crate::manifest::external::{External, GrpcServer};
use crate::text_file;

/// What is known of a server's services.
struct Description {
    pool: DescriptorPool,
    /// The names of those that it serves.
    services: Vec<String>,
    /// Those that are not in the pool, each with the cause.
    undescribed: Vec<(String, ReflectionError)>,
    reflection: Option<Reflection>,
}

/// `google.protobuf.FileDescriptorSet`, with its files still as bytes.
#[derive(Message)]
struct DescriptorSet {
    #[prost(bytes, repeated, tag = "1")]
    files: Vec<Vec<u8>>,
}

pub async fn load(server: GrpcServer, settings: &External) -> Result<Toolset> {
    let address = server.address.clone();
    let channel = run_blocking(move || endpoint_with_tls(&address)).await?.connect().await;
    let channel = channel
        .map_err(|error| Error::new(format!("its server cannot be reached: {}", Error::from(error))))?;
    let client = RawClient::new(channel, &settings.headers)?;
    let description = match server.descriptor_set.clone() {
        Some(path) => run_blocking(move || read_descriptor_set(&path)).await?,
        None => reflect(&client).await?,
    };
    run_blocking(move || tools(description, &server, &client)).await
}

/// Nothing is connected to.
pub fn load_file(path: &Path, server: &GrpcServer, settings: &External) -> Result<Toolset> {
    let client = RawClient::new(endpoint(&server.address)?.connect_lazy(), &settings.headers)?;
    tools(read_descriptor_set(path)?, server, &client)
}

fn endpoint_with_tls(address: &str) -> Result<Endpoint> {
    let endpoint = endpoint(address)?;
    if address.starts_with("https://") {
        return Ok(endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?);
    }
    Ok(endpoint)
}

fn is_for_callers(service: &str) -> bool {
    !service.starts_with("grpc.reflection.")
}

async fn reflect(client: &RawClient) -> Result<Description> {
    let (reflection, mut services) = Reflection::open(client.clone()).await?;
    services.retain(|service| is_for_callers(service));
    // It already has protobuf's own types.
    let mut pool = DescriptorPool::global();
    let mut undescribed = Vec::new();
    for service in &services {
        match reflection.add(service, &mut pool).await {
            Ok(()) if pool.get_service_by_name(service).is_some() => {}
            Ok(()) => undescribed.push((service.clone(), ReflectionError::Undescribed)),
            Err(error @ ReflectionError::Failed(_)) => return Err(error.into()),
            Err(error) => undescribed.push((service.clone(), error)),
        }
    }
    Ok(Description { pool, services, undescribed, reflection: Some(reflection) })
}

fn read_descriptor_set(path: &Path) -> Result<Description> {
    let bytes = text_file::read_bytes(path, MAX_DESCRIPTION_SIZE as u64)
        .map_err(|error| Error::new(format!("its `descriptor-set` cannot be read: {error}")))?;
    let link = || -> Result<DescriptorPool> {
        let set = DescriptorSet::decode(&bytes[..])?;
        let files = set.files.iter().map(|file| decode_file(file)).collect::<Result<Vec<_>, _>>()?;
        let mut pool = DescriptorPool::global();
        pool.add_file_descriptor_protos(files)?;
        Ok(pool)
    };
    let pool = link().map_err(|error| {
        Error::new(format!(
            "its `descriptor-set` is invalid: {error}; make it with `protoc --include_imports -o FILE`"
        ))
    })?;
    let names = pool.services().map(|service| service.full_name().to_owned());
    let services = names.filter(|name| is_for_callers(name)).collect();
    Ok(Description { pool, services, undescribed: Vec::new(), reflection: None })
}

fn tools(description: Description, server: &GrpcServer, client: &RawClient) -> Result<Toolset> {
    let Description { pool, mut services, undescribed, reflection } = description;
    services.sort();
    services.dedup();
    let is_chosen = |name: &String| server.operations.is_empty() || server.operations.contains(name);
    let mut toolset = Toolset::default();
    for (service, why) in undescribed.iter().filter(|(service, _)| is_chosen(service)) {
        toolset.skip(service, why);
    }
    let described: Vec<_> = services.iter().filter_map(|name| pool.get_service_by_name(name)).collect();
    let methods: Vec<_> = described.iter().flat_map(|service| service.methods()).collect();
    let codec = Arc::new(Codec::new(pool, reflection));
    let mut schemas = MessageSchemas::for_tools(methods.len());
    let mut all_names = services;
    for method in methods {
        let service = method.parent_service();
        let label = format!("{}/{}", service.full_name(), method.name());
        let name = format!("{}_{}", service.name(), method.name());
        let names = [service.full_name().to_owned(), label.clone(), name.clone()];
        all_names.extend_from_slice(&names);
        if !names.iter().any(is_chosen) {
            continue;
        }
        if method.is_client_streaming() {
            toolset.skip(&label, "it takes a stream, and a call has one request");
        } else {
            let definition = definition(&method, &label, &mut schemas)?;
            toolset.generate(
                &name,
                &label,
                definition,
                Method::new(method, &label, client.clone(), codec.clone())?,
            );
        }
    }
    require_known("operations", &server.operations, &all_names)?;
    toolset.require_a_tool()
}

fn definition(
    method: &MethodDescriptor,
    label: &str,
    schemas: &mut MessageSchemas,
) -> Result<Object, UndescribedMessage> {
    let file = method.parent_file();
    let mut locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let comment = locations
        .find(|location| location.path == method.path())
        .map(|location| location.leading_comments().trim());
    let level = method
        .method_descriptor_proto()
        .options
        .as_ref()
        .map(|options| options.idempotency_level().as_str_name());
    let hints = json!({"readOnlyHint": level == Some("NO_SIDE_EFFECTS"), "idempotentHint": level == Some("IDEMPOTENT")});
    Ok(Object::new()
        .with("description", Json::of(comment.filter(|comment| !comment.is_empty()).unwrap_or(label)))
        .with("inputSchema", schemas.of(&method.input(), false)?)
        .with("outputSchema", schemas.of(&method.output(), method.is_server_streaming())?)
        .with("annotations", hints))
}
