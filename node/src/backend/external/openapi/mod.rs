//! An OpenAPI 3.0 or 3.1 document as tools, one for each operation.
//!
//! ```text
//! load   document -> describe (schema, security, server) -> operation
//! call   operation -> style -> http
//! ```

mod describe;
mod document;
mod error;
mod operation;
mod schema;
mod security;
mod server;
mod style;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use hivemesh_addon_sdk::{Error, Json, Result};
use http::Method;
use reqwest::Url;

use self::describe::{Describer, OperationSpec};
use self::document::Document;
use self::error::FetchDocumentError;
use super::http::{Request, Senders, transport_error};
use super::run_blocking;
use super::toolset::{MAX_DESCRIPTION_SIZE, Toolset, plain_name, read_description, require_known};
use crate::manifest::external::{Location, OpenApi};
use crate::memory::{Account, Intake};
use crate::net::http_client::parse_url;
use crate::text_file::TooLarge;

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

type Headers = BTreeMap<String, String>;

pub async fn load(api: OpenApi, headers: Headers) -> Result<Toolset> {
    let url = match api.document.clone() {
        Location::Url(url) => parse_url("openapi", &url)?,
        Location::File(path) => {
            return run_blocking(move || tools(read_description("openapi", &path)?, None, &api, &headers))
                .await;
        }
    };
    // The headers are for the service, and the document may be kept by someone else.
    let base = api.base_url.as_deref().and_then(|base| Url::parse(base).ok());
    let sent =
        if base.is_some_and(|base| base.origin() == url.origin()) { headers.clone() } else { Headers::new() };
    let bytes = fetch(url.clone(), sent)
        .await
        .map_err(|why| Error::new(format!("its `openapi` cannot be fetched: {why}")))?;
    run_blocking(move || tools(bytes, Some(&url), &api, &headers)).await
}

/// `None` if the document is not on disk.
pub fn load_file(api: &OpenApi, headers: &Headers) -> Option<Result<Toolset>> {
    let Location::File(path) = &api.document else { return None };
    Some(read_description("openapi", path).and_then(|bytes| tools(bytes, None, api, headers)))
}

async fn fetch(url: Url, headers: Headers) -> Result<Vec<u8>, FetchDocumentError> {
    let request = Request::new(Method::GET, url.as_str())?;
    let sender = run_blocking(move || Senders::new(&headers)?.for_url(&url))
        .await
        .map_err(FetchDocumentError::Client)?;
    let response = sender.send(request).await?;
    if !response.status().is_success() {
        return Err(FetchDocumentError::Status(response.status()));
    }
    let body = Intake::new(Account::unlimited()).read_body(response, MAX_DESCRIPTION_SIZE).await;
    match body.map_err(transport_error)? {
        Some(body) => Ok(body.into()),
        None => Err(TooLarge { limit: MAX_DESCRIPTION_SIZE as u64 }.into()),
    }
}

fn tools(bytes: Vec<u8>, source: Option<&Url>, api: &OpenApi, headers: &Headers) -> Result<Toolset> {
    let document =
        Document::parse(bytes).map_err(|why| Error::new(format!("its `openapi` is invalid: {why}")))?;
    let mut describer = Describer::new(&document, source, api, Senders::new(headers)?)?;
    let chooses_all = api.tags.is_empty() && api.operations.is_empty();
    let mut toolset = Toolset::default();
    let mut all_names = Vec::new();
    let mut all_tags = Vec::new();
    let paths = document.top.get("paths").and_then(Json::object).unwrap_or_default();
    for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
        let item = match document.resolved(item) {
            Ok(item) => item,
            Err(error) => {
                toolset.skip(&path, error);
                continue;
            }
        };
        for key in METHODS {
            let Some(members) = item.get(key).and_then(Json::object) else { continue };
            let method = key.to_uppercase();
            let label = format!("{method} {path}");
            let id = match members.string("operationId") {
                Some(id) => id.into_owned(),
                None => plain_name(&format!("{key} {path}")),
            };
            let names = [plain_name(&id), id.clone(), label.clone()];
            let tags: Vec<String> =
                members.get("tags").and_then(|tags| tags.parse().ok()).unwrap_or_default();
            let is_chosen = chooses_all
                || tags.iter().any(|tag| api.tags.contains(tag))
                || names.iter().any(|name| api.operations.contains(name));
            all_names.extend(names);
            all_tags.extend(tags);
            if !is_chosen {
                continue;
            }
            let spec = OperationSpec { method: &method, path: &path, item: &item, members: &members };
            match describer.describe(&spec) {
                Ok((definition, operation)) => toolset.generate(&id, &label, definition, operation),
                Err(error) => toolset.skip(&label, error),
            }
        }
    }
    if chooses_all {
        for (name, _) in document.top.get("webhooks").and_then(Json::object).unwrap_or_default().iter() {
            toolset.skip(&format!("the webhook {name}"), "it is a request that the service sends");
        }
    }
    require_known("tags", &api.tags, &all_tags)?;
    require_known("operations", &api.operations, &all_names)?;
    match toolset.skipped.first() {
        Some(first) if toolset.definitions.is_empty() && !all_names.is_empty() => {
            Err(Error::new(format!("no operation can be a tool: {first}")))
        }
        _ => Ok(toolset),
    }
}
