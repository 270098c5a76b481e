//! Any gRPC server as tools, one for each unary or server-streaming method, by protobuf's JSON mapping.

mod method;
mod reflection;
mod schema;
mod wire;

use std::path::Path;

use crate::manifest::external::{External, GrpcServer};
use hivemesh_addon_sdk::grpc::endpoint;
use hivemesh_addon_sdk::{Error, Json, Object, Result, json};
use prost_reflect::{DescriptorPool, MethodDescriptor, ServiceDescriptor};
use tonic::transport::{ClientTlsConfig, Endpoint};

use self::method::Method;
use self::schema::Schemas;
use self::wire::Wire;
use super::aside;
use super::toolset::{Toolset, all_known, read_description};

pub async fn load(server: GrpcServer, settings: &External) -> Result<Toolset> {
    let address = server.address.clone();
    let channel = aside(move || secured(&address)).await?.connect().await;
    let channel = channel
        .map_err(|error| Error::new(format!("its server cannot be reached: {}", Error::from(error))))?;
    let wire = Wire::new(channel, &settings.headers)?;
    let services = match server.descriptor_set.clone() {
        Some(path) => aside(move || described(&path)).await?,
        None => reflection::services(&wire).await?,
    };
    aside(move || tools(&services, &server, &wire)).await
}

/// `None` if only the server can describe itself. Nothing is connected to.
pub fn load_file(server: &GrpcServer, settings: &External) -> Option<Result<Toolset>> {
    let services = described(server.descriptor_set.as_ref()?);
    let wire = endpoint(&server.address).and_then(|it| Wire::new(it.connect_lazy(), &settings.headers));
    Some(services.and_then(|services| tools(&services, server, &wire?)))
}

fn secured(address: &str) -> Result<Endpoint> {
    let endpoint = endpoint(address)?;
    Ok(if address.starts_with("https://") {
        endpoint.tls_config(ClientTlsConfig::new().with_native_roots())?
    } else {
        endpoint
    })
}

fn described(path: &Path) -> Result<Vec<ServiceDescriptor>> {
    // It already has protobuf's own types.
    let mut pool = DescriptorPool::global();
    pool.decode_file_descriptor_set(&read_description("descriptor-set", path)?[..]).map_err(|error| {
        Error::new(format!(
            "its `descriptor-set` is invalid: {error}; make it with `protoc --include_imports -o FILE`"
        ))
    })?;
    Ok(pool.services().collect())
}

fn tools(services: &[ServiceDescriptor], server: &GrpcServer, wire: &Wire) -> Result<Toolset> {
    let (mut toolset, mut schemas, mut all_names) = (Toolset::default(), Schemas::default(), Vec::new());
    let mut services: Vec<_> =
        services.iter().filter(|it| !it.full_name().starts_with("grpc.reflection.")).collect();
    services.sort_by_key(|service| service.full_name());
    for (service, method) in
        services.iter().flat_map(|service| service.methods().map(move |it| (service, it)))
    {
        let (label, name) = (
            format!("{}/{}", service.full_name(), method.name()),
            format!("{}_{}", service.name(), method.name()),
        );
        let names = [service.full_name().to_owned(), label.clone(), name.clone()];
        let is_chosen =
            server.operations.is_empty() || names.iter().any(|name| server.operations.contains(name));
        all_names.extend(names);
        if is_chosen && method.is_client_streaming() {
            toolset.skip(&label, "it takes a stream, and a call has one request");
        } else if is_chosen {
            let definition = definition(&method, &label, &mut schemas).map_err(Error::new)?;
            toolset.generate(&name, &label, definition, Method::new(method, &label, wire.clone())?);
        }
    }
    all_known("operations", &server.operations, &all_names)?;
    Ok(toolset)
}

fn definition(method: &MethodDescriptor, label: &str, schemas: &mut Schemas) -> Result<Object, String> {
    let file = method.parent_file();
    let mut places = file.file_descriptor_proto().source_code_info.iter().flat_map(|it| &it.location);
    let comment =
        places.find(|place| place.path == method.path()).map(|place| place.leading_comments().trim());
    let level =
        method.method_descriptor_proto().options.as_ref().map(|it| it.idempotency_level().as_str_name());
    let hints = json!({"readOnlyHint": level == Some("NO_SIDE_EFFECTS"), "idempotentHint": level == Some("IDEMPOTENT")});
    Ok(Object::new()
        .with("description", Json::of(comment.filter(|it| !it.is_empty()).unwrap_or(label)))
        .with("inputSchema", schemas.of(&method.input(), false)?)
        .with("outputSchema", schemas.of(&method.output(), method.is_server_streaming())?)
        .with("annotations", hints))
}
