//! An OpenAPI 3.0 or 3.1 document as tools, one for each operation.
//!
//! ```text
//! load   document -> describe (schema, security, server) -> operation
//! call   operation -> style -> http
//! ```

mod describe;
mod document;
mod operation;
mod schema;
mod security;
mod server;
mod style;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::manifest::external::{Location, OpenApi};
use hivemesh_addon_sdk::{Error, Json, Result};
use http::Method;
use reqwest::Url;

use self::describe::{Describer, Place};
use self::document::Document;
use super::aside;
use super::http::{Request, Senders, parse_url, unreachable};
use super::toolset::{
    LARGEST_DESCRIPTION, ToolError, Toolset, all_known, plain_name, read_description, too_large,
};
use crate::memory::{Account, Intake};

const METHODS: [&str; 8] = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];

type Headers = BTreeMap<String, String>;

pub async fn load(api: OpenApi, headers: Headers) -> Result<Toolset> {
    let url = match api.document.clone() {
        Location::Url(url) => parse_url("openapi", &url)?,
        Location::File(path) => {
            return aside(move || tools(read_description("openapi", &path)?, None, &api, &headers)).await;
        }
    };
    // The headers are for the service, and the document may be kept by someone else.
    let base = api.base_url.as_deref().and_then(|base| Url::parse(base).ok());
    let sent =
        if base.is_some_and(|base| base.origin() == url.origin()) { headers.clone() } else { Headers::new() };
    let bytes = fetch(url.clone(), sent)
        .await
        .map_err(|why| Error::new(format!("its `openapi` cannot be fetched: {why}")))?;
    aside(move || tools(bytes, Some(&url), &api, &headers)).await
}

/// `None` if the document is not on disk.
pub fn load_file(api: &OpenApi, headers: &Headers) -> Option<Result<Toolset>> {
    let Location::File(path) = &api.document else { return None };
    Some(read_description("openapi", path).and_then(|bytes| tools(bytes, None, api, headers)))
}

async fn fetch(url: Url, headers: Headers) -> Result<Vec<u8>, String> {
    let request = Request::new(Method::GET, url.as_str())?;
    let sender = aside(move || Senders::new(&headers)?.to(&url)).await.map_err(|error| error.message)?;
    let response = sender.send(request).await.map_err(ToolError::message)?;
    if !response.status().is_success() {
        return Err(format!("the server answered HTTP {}", response.status()));
    }
    let body = Intake::new(Account::unlimited()).read_body(response, LARGEST_DESCRIPTION).await;
    body.map_err(|error| unreachable(error).message())?.map(Vec::from).ok_or_else(too_large)
}

fn tools(bytes: Vec<u8>, source: Option<&Url>, api: &OpenApi, headers: &Headers) -> Result<Toolset> {
    let document =
        Document::parse(bytes).map_err(|why| Error::new(format!("its `openapi` is invalid: {why}")))?;
    let mut describer = Describer::new(&document, source, api, Senders::new(headers)?)?;
    let (mut toolset, mut all_names, mut all_tags) = (Toolset::default(), Vec::new(), Vec::new());
    let paths = document.top.get("paths").and_then(Json::object).unwrap_or_default();
    for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
        let item = document.resolved(item).inspect_err(|why| toolset.skip(&path, why)).unwrap_or_default();
        for (method, members) in
            METHODS.iter().filter_map(|method| Some((method, item.get(method)?.object()?)))
        {
            let (method, id) = (method.to_uppercase(), members.string("operationId").map(String::from));
            let label = format!("{method} {path}");
            let id = id.unwrap_or_else(|| plain_name(&format!("{} {path}", method.to_lowercase())));
            let names = [plain_name(&id), id.clone(), label.clone()];
            let tags: Vec<String> =
                members.get("tags").and_then(|tags| tags.parse().ok()).unwrap_or_default();
            let is_chosen = (api.tags.is_empty() && api.operations.is_empty())
                || tags.iter().any(|tag| api.tags.contains(tag))
                || names.iter().any(|name| api.operations.contains(name));
            all_names.extend(names);
            all_tags.extend(tags);
            match is_chosen.then(|| {
                describer.describe(&Place { method: &method, path: &path, item: &item, members: &members })
            }) {
                Some(Ok((definition, operation))) => toolset.generate(&id, &label, definition, operation),
                Some(Err(why)) => toolset.skip(&label, why),
                None => {}
            }
        }
    }
    for (name, _) in document.top.get("webhooks").and_then(Json::object).unwrap_or_default().iter() {
        if api.tags.is_empty() && api.operations.is_empty() {
            toolset.skip(&format!("the webhook {name}"), "it is a request that the service sends");
        }
    }
    all_known("tags", &api.tags, &all_tags)?;
    all_known("operations", &api.operations, &all_names)?;
    match toolset.skipped.first() {
        Some(first) if toolset.definitions.is_empty() && !all_names.is_empty() => {
            Err(Error::new(format!("no operation can be a tool: {first}")))
        }
        _ => Ok(toolset),
    }
}
