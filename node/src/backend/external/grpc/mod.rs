//! Any gRPC server as tools, one for each unary or server-streaming method, by protobuf's JSON mapping.

mod client;
mod method;
mod reflection;
mod schema;

use std::path::Path;

use hivemesh_addon_sdk::grpc::endpoint;
use hivemesh_addon_sdk::{Error, Json, Object, Result, json};
use prost_reflect::{DescriptorPool, MethodDescriptor, ServiceDescriptor};
use tonic::transport::{ClientTlsConfig, Endpoint};

use self::client::RawClient;
use self::method::Method;
use self::schema::{MessageSchemas, UndescribedMessage};
use super::run_blocking;
use super::toolset::{Toolset, read_description, require_known};
use crate::manifest::external::{External, GrpcServer};

pub async fn load(server: GrpcServer, settings: &External) -> Result<Toolset> {
    let address = server.address.clone();
    let channel = run_blocking(move || endpoint_with_tls(&address)).await?.connect().await;
    let channel = channel
        .map_err(|error| Error::new(format!("its server cannot be reached: {}", Error::from(error))))?;
    let client = RawClient::new(channel, &settings.headers)?;
    let services = match server.descriptor_set.clone() {
        Some(path) => run_blocking(move || read_descriptor_set(&path)).await?,
        None => reflection::services(&client).await?,
    };
    run_blocking(move || tools(&services, &server, &client)).await
}

/// `None` if only the server can describe itself. Nothing is connected to.
pub fn load_file(server: &GrpcServer, settings: &External) -> Option<Result<Toolset>> {
    let services = read_descriptor_set(server.descriptor_set.as_ref()?);
    let client = endpoint(&server.address)
        .and_then(|endpoint| RawClient::new(endpoint.connect_lazy(), &settings.headers));
    Some(services.and_then(|services| tools(&services, server, &client?)))
}

fn endpoint_with_tls(address: &str) -> Result<Endpoint> {
    let endpoint = endpoint(address)?;
    if address.starts_with("https://") {
        return Ok(endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?);
    }
    Ok(endpoint)
}

fn read_descriptor_set(path: &Path) -> Result<Vec<ServiceDescriptor>> {
    // It already has protobuf's own types.
    let mut pool = DescriptorPool::global();
    pool.decode_file_descriptor_set(&read_description("descriptor-set", path)?[..]).map_err(|error| {
        Error::new(format!(
            "its `descriptor-set` is invalid: {error}; make it with `protoc --include_imports -o FILE`"
        ))
    })?;
    Ok(pool.services().collect())
}

fn tools(services: &[ServiceDescriptor], server: &GrpcServer, client: &RawClient) -> Result<Toolset> {
    let mut toolset = Toolset::default();
    let mut schemas = MessageSchemas::default();
    let mut all_names = Vec::new();
    let mut services: Vec<_> =
        services.iter().filter(|service| !service.full_name().starts_with("grpc.reflection.")).collect();
    services.sort_by_key(|service| service.full_name());
    for method in services.iter().flat_map(|service| service.methods()) {
        let service = method.parent_service();
        let label = format!("{}/{}", service.full_name(), method.name());
        let name = format!("{}_{}", service.name(), method.name());
        let names = [service.full_name().to_owned(), label.clone(), name.clone()];
        let is_chosen =
            server.operations.is_empty() || names.iter().any(|name| server.operations.contains(name));
        all_names.extend(names);
        if !is_chosen {
            continue;
        }
        if method.is_client_streaming() {
            toolset.skip(&label, "it takes a stream, and a call has one request");
        } else {
            let definition = definition(&method, &label, &mut schemas)?;
            toolset.generate(&name, &label, definition, Method::new(method, &label, client.clone())?);
        }
    }
    require_known("operations", &server.operations, &all_names)?;
    Ok(toolset)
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
