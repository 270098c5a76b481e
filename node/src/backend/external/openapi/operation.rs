//! One operation as a tool: from a call's arguments to its request.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Json, Object, Reply};
use http::Method;
use reqwest::Url;

use super::security::Credential;
use super::style::Style;
use crate::backend::external::ToolContext;
use crate::backend::external::error::{ArgumentError, ToolError};
use crate::backend::external::http::body::{self, Format};
use crate::backend::external::http::{Request, Sender, in_path};
use crate::backend::external::toolset::Tool;
use crate::backend::external::values::given;
use crate::net::percent_encoded;

/// The argument that holds the request's body.
pub const BODY: &str = "body";

/// Where a parameter goes in a request: OpenAPI's `in`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParameterLocation {
    Path,
    Query,
    Header,
    Cookie,
}

impl ParameterLocation {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "path" => Some(Self::Path),
            "query" => Some(Self::Query),
            "header" => Some(Self::Header),
            "cookie" => Some(Self::Cookie),
            _ => None,
        }
    }
}

pub struct Parameter {
    /// Its name among the tool's arguments.
    pub argument: String,
    pub name: String,
    pub location: ParameterLocation,
    pub style: Style,
    /// It is sent as one text of JSON.
    pub is_json: bool,
}

pub struct RequestBody {
    pub media: String,
    /// The fields of a multipart form that hold bytes.
    pub files: Vec<String>,
    /// The fields of a form that declare a style.
    pub styles: HashMap<String, Style>,
}

pub struct Operation {
    pub method: Method,
    pub base: Url,
    /// Begins with `/`, and has `{name}` for each parameter in it.
    pub path: String,
    pub parameters: Vec<Parameter>,
    pub body: Option<RequestBody>,
    pub credentials: Vec<Credential>,
    pub sender: Arc<Sender>,
}

impl Operation {
    fn request(&self, arguments: &Object) -> Result<Request, ArgumentError> {
        let mut path = self.path.clone();
        let mut query = Vec::new();
        let mut cookies = Vec::new();
        let mut headers = Vec::new();
        for Parameter { argument, name, location, style, is_json } in &self.parameters {
            let value = match given(arguments, argument) {
                Some(value) if *is_json => Json::of(&value.to_string()),
                Some(value) => value.clone(),
                None if *location == ParameterLocation::Path => {
                    return Err(ArgumentError::Missing(argument.clone()));
                }
                None => continue,
            };
            match location {
                ParameterLocation::Path => {
                    path =
                        path.replace(&format!("{{{name}}}"), &in_path(argument, style.in_path(name, &value))?)
                }
                ParameterLocation::Query => query.extend(style.pairs(name, &value)),
                ParameterLocation::Cookie => cookies.extend(style.pairs(name, &value)),
                ParameterLocation::Header => headers.push((name, style.in_header(&value))),
            }
        }
        for Credential { location, name, value } in &self.credentials {
            match location {
                ParameterLocation::Query => replace_pair(&mut query, name, &percent_encoded(value)),
                ParameterLocation::Cookie => replace_pair(&mut cookies, name, value),
                ParameterLocation::Header | ParameterLocation::Path => headers.push((name, value.clone())),
            }
        }

        let base = self.base.as_str().split(['?', '#']).next().unwrap_or_default().trim_end_matches('/');
        let mut request = Request::new(self.method.clone(), &format!("{base}{path}"))?;
        request.query(self.base.query().map(String::from).into_iter().chain(query));
        for (name, value) in &headers {
            request.header(name, value)?;
        }
        if !cookies.is_empty() {
            request.header("cookie", &cookies.join("; "))?;
        }
        if let Some(body) = &self.body
            && let Some(value) = given(arguments, BODY)
        {
            body.write(value, &mut request)?;
        }
        Ok(request)
    }
}

/// Adds `name=value`, and removes other pairs of that name. An object argument becomes pairs whose names the
/// caller chooses, and none of those may stand in for a credential.
fn replace_pair(pairs: &mut Vec<String>, name: &str, value: &str) {
    let start = format!("{}=", percent_encoded(name));
    pairs.retain(|pair| !pair.starts_with(&start));
    pairs.push(start + value);
}

impl RequestBody {
    fn write(&self, value: &Json, request: &mut Request) -> Result<(), ArgumentError> {
        if Format::of(&self.media) != Format::Form {
            return request.body(&self.media, value, &self.files);
        }
        let pairs = |(name, value): &(String, Json)| match self.styles.get(name) {
            Some(style) => style.pairs(name, value),
            None => body::pairs(name, value),
        };
        request.body = Some(body::fields(value)?.iter().flat_map(pairs).collect::<Vec<_>>().join("&").into());
        request.header("content-type", &self.media)
    }
}

#[async_trait]
impl Tool for Operation {
    async fn call(&self, arguments: &Object, call: &Call, context: &ToolContext) -> Result<Reply, ToolError> {
        self.sender.answer(self.request(arguments)?, call, context).await
    }
}
