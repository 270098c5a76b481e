//! A Swagger 2.0 or OpenAPI 3 document as tools, one for each operation.
//!
//! ```text
//! load   files -> document -> paths -> swagger -> describe (schema, request_body, security, server) -> operation
//! call   operation -> style, request_body -> http
//! ```

mod describe;
mod document;
mod error;
mod files;
mod keywords;
mod operation;
mod outline;
mod paths;
mod request_body;
mod scalar;
mod schema;
mod security;
mod server;
mod style;
mod swagger;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::path::Path;

use hivemesh_addon_sdk::{Error, Result};
use reqwest::Url;

use self::describe::Describer;
use self::document::Document;
use self::error::{ReadFileError, ResolveError};
use self::files::Files;
use self::paths::{OperationSpec, Operations};
use super::http::Senders;
use super::run_blocking;
use super::toolset::{Toolset, plain_name, require_known};
use crate::manifest::external::{Location, OpenApi};
use crate::net::http_client::parse_url;

type Headers = BTreeMap<String, String>;

pub async fn load(api: OpenApi, headers: Headers) -> Result<Toolset> {
    let url = match api.document.clone() {
        Location::Url(url) => parse_url("openapi", &url)?,
        Location::File(path) => return run_blocking(move || load_file(&path, &api, &headers)).await,
    };
    // The headers are for the service, and the document may be kept by someone else.
    let base = api.base_url.as_deref().and_then(|base| Url::parse(base).ok());
    let sent =
        if base.is_some_and(|base| base.origin() == url.origin()) { headers.clone() } else { Headers::new() };
    let origin = url.clone();
    let sender = run_blocking(move || Senders::new(&sent)?.for_url(&origin)).await?;
    let (files, fetch_all) = Files::at_url(url, &sender);
    let (toolset, ()) = tokio::join!(run_blocking(move || tools(files, &api, &headers)), fetch_all);
    toolset
}

pub fn load_file(path: &Path, api: &OpenApi, headers: &Headers) -> Result<Toolset> {
    tools(Files::on_disk(path).map_err(unreadable)?, api, headers)
}

fn unreadable(why: ReadFileError) -> Error {
    Error::new(format!("its `openapi` {why}"))
}

fn incomplete(why: ResolveError) -> Error {
    Error::new(format!("its `openapi` cannot be read whole: {why}"))
}

fn tools(files: Files, api: &OpenApi, headers: &Headers) -> Result<Toolset> {
    let document = Document::open(files).map_err(unreadable)?;
    let operations = Operations::of(&document).map_err(incomplete)?;
    document.require_complete().map_err(incomplete)?;
    let mut toolset = Toolset::default();
    for (label, error) in operations.unreadable {
        toolset.skip(&label, error);
    }
    let chosen = chosen(operations.found, api)?;
    let mut describer = Describer::new(&document, api, chosen.len(), Senders::new(headers)?)?;
    for spec in &chosen {
        match describer.describe(spec) {
            Ok((definition, operation)) => toolset.generate(&spec.id(), &spec.label(), definition, operation),
            Err(error) => toolset.skip(&spec.label(), error),
        }
        document.require_complete().map_err(incomplete)?;
    }
    if api.chooses_all() {
        for (name, _) in document.resolved_at(&document.top, "webhooks").unwrap_or_default().iter() {
            toolset.skip(&format!("the webhook {name}"), "it is a request that the service sends");
        }
    }
    toolset.warnings.extend(describer.into_warnings());
    toolset.require_a_tool()
}

/// Those that the manifest's `tags` and `operations` name.
fn chosen(mut operations: Vec<OperationSpec>, api: &OpenApi) -> Result<Vec<OperationSpec>> {
    if api.chooses_all() {
        return Ok(operations);
    }
    let names = |spec: &OperationSpec| [plain_name(&spec.id()), spec.id(), spec.label()];
    require_known("tags", &api.tags, &operations.iter().flat_map(OperationSpec::tags).collect::<Vec<_>>())?;
    require_known("operations", &api.operations, &operations.iter().flat_map(names).collect::<Vec<_>>())?;
    operations.retain(|spec| {
        spec.tags().iter().any(|tag| api.tags.contains(tag))
            || names(spec).iter().any(|name| api.operations.contains(name))
    });
    Ok(operations)
}
