//! One operation as a tool: from a call's arguments to its request.

use std::sync::Arc;

use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Json, Object, Reply};
use http::Method;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::request_body::RequestBody;
use super::security::Credential;
use super::style::{Style, Target};
use crate::backend::external::ToolContext;
use crate::backend::external::error::{ArgumentError, ToolError};
use crate::backend::external::http::{Request, Sender, in_path};
use crate::backend::external::toolset::Tool;
use crate::backend::external::values::{given, text};
use crate::net::percent_encoded;

/// The argument that holds the request's body.
pub const BODY: &str = "body";

/// Where a parameter goes in a request: OpenAPI's `in`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ParameterLocation {
    Path,
    Query,
    /// It is the whole query.
    QueryString,
    Header,
    Cookie,
}

impl ParameterLocation {
    pub fn named(name: &str) -> Option<Self> {
        match &*name.to_lowercase() {
            "path" => Some(Self::Path),
            "query" => Some(Self::Query),
            "querystring" => Some(Self::QueryString),
            "header" => Some(Self::Header),
            "cookie" => Some(Self::Cookie),
            _ => None,
        }
    }

    pub fn target(self) -> Target {
        match self {
            Self::Path => Target::Path,
            Self::Query | Self::QueryString => Target::Query,
            Self::Header => Target::Header,
            Self::Cookie => Target::Cookie,
        }
    }
}

pub struct Parameter {
    /// Its name among the tool's arguments.
    pub argument: String,
    pub name: String,
    pub location: ParameterLocation,
    pub spelling: Spelling,
}

pub enum Spelling {
    Styled(Style),
    /// As one text of JSON.
    Json(Style),
    /// As the pairs of a form.
    Form(Box<RequestBody>),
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
        for Parameter { argument, name, location, spelling } in &self.parameters {
            let (style, value) = match (given(arguments, argument), spelling) {
                (Some(value), Spelling::Styled(style)) => (style, value.clone()),
                (Some(value), Spelling::Json(style)) => (style, Json::of(&value.to_string())),
                (Some(value), Spelling::Form(form)) => {
                    query.extend(form.pairs(value)?);
                    continue;
                }
                (None, _) if *location == ParameterLocation::Path => {
                    return Err(ArgumentError::Missing(argument.clone()));
                }
                (None, _) => continue,
            };
            match location {
                ParameterLocation::Path => {
                    path = path.replace(&format!("{{{name}}}"), &in_path(argument, style.text(name, &value))?)
                }
                ParameterLocation::Query => query.extend(style.pairs(name, &value)),
                ParameterLocation::QueryString => query.push(percent_encoded(&text(&value))),
                ParameterLocation::Cookie => cookies.extend(style.pairs(name, &value)),
                ParameterLocation::Header => headers.push((name, style.text(name, &value))),
            }
        }
        for Credential { location, name, value } in &self.credentials {
            match location {
                ParameterLocation::Query => replace_pair(&mut query, name, &percent_encoded(value)),
                ParameterLocation::Cookie => replace_pair(&mut cookies, name, value),
                _ => headers.push((name, value.clone())),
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
            && let Some(value) = arguments.get(BODY).filter(|value| body.is_required || !value.is_null())
        {
            body.write(value, &mut request)?;
        }
        Ok(request)
    }
}

/// Adds `name=value`, and removes other pairs of that name. An object argument becomes pairs whose names the
/// caller chooses, and none of those may stand in for a credential.
fn replace_pair(pairs: &mut Vec<String>, name: &str, value: &str) {
    pairs.retain(|pair| {
        percent_decode_str(pair.split('=').next().unwrap_or_default()).decode_utf8_lossy() != name
    });
    pairs.push(format!("{}={value}", percent_encoded(name)));
}

#[async_trait]
impl Tool for Operation {
    async fn call(&self, arguments: &Object, call: &Call, context: &ToolContext) -> Result<Reply, ToolError> {
        let argument_for = |name: &str| {
            let mut in_query =
                self.parameters.iter().filter(|parameter| parameter.location == ParameterLocation::Query);
            in_query.find(|parameter| parameter.name == name).map(|parameter| parameter.argument.clone())
        };
        self.sender.answer(self.request(arguments)?, &argument_for, call, context).await
    }
}
