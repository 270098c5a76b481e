//! One operation as a tool: from a call's arguments to its request.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Json, Object, Reply};
use http::Method;
use reqwest::Url;

use super::security::Credential;
use super::style::Style;
use crate::backend::external::Terms;
use crate::backend::external::http::body::{self, Format};
use crate::backend::external::http::{Request, Sender, in_path};
use crate::backend::external::toolset::{Tool, ToolError};
use crate::backend::external::values::given;
use crate::net::percent_encoded;

/// The argument that holds the request's body.
pub const BODY: &str = "body";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum In {
    Path,
    Query,
    Header,
    Cookie,
}

impl In {
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            ("path", Self::Path),
            ("query", Self::Query),
            ("header", Self::Header),
            ("cookie", Self::Cookie),
        ];
        all.into_iter().find_map(|(it, place)| (it == name).then_some(place))
    }
}

pub struct Parameter {
    /// Its name among the tool's arguments.
    pub argument: String,
    pub name: String,
    pub place: In,
    pub style: Style,
    /// It is sent as one text of JSON.
    pub is_json: bool,
}

pub struct Body {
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
    pub body: Option<Body>,
    pub credentials: Vec<Credential>,
    pub sender: Arc<Sender>,
}

impl Operation {
    fn request(&self, arguments: &Object) -> Result<Request, String> {
        let (mut path, mut query, mut cookies, mut headers) =
            (self.path.clone(), Vec::new(), Vec::new(), Vec::new());
        for Parameter { argument, name, place, style, is_json } in &self.parameters {
            let value = match given(arguments, argument) {
                Some(value) if *is_json => Json::of(&value.to_string()),
                Some(value) => value.clone(),
                None if *place == In::Path => return Err(format!("`{argument}` is missing")),
                None => continue,
            };
            match place {
                In::Path => {
                    path =
                        path.replace(&format!("{{{name}}}"), &in_path(argument, style.in_path(name, &value))?)
                }
                In::Query => query.extend(style.pairs(name, &value)),
                In::Cookie => cookies.extend(style.pairs(name, &value)),
                In::Header => headers.push((name, style.in_header(&value))),
            }
        }
        for Credential { place, name, value } in &self.credentials {
            let (pairs, value) = match place {
                In::Query => (&mut query, percent_encoded(value)),
                In::Cookie => (&mut cookies, value.clone()),
                _ => {
                    headers.push((name, value.clone()));
                    continue;
                }
            };
            // The members of an object become pairs under names of the caller's choice.
            let start = format!("{}=", percent_encoded(name));
            pairs.retain(|pair| !pair.starts_with(&start));
            pairs.push(start + &value);
        }

        let base = self.base.as_str().split(['?', '#']).next().unwrap_or_default().trim_end_matches('/');
        let mut request = Request::new(self.method.clone(), &format!("{base}{path}"))?;
        request.query(self.base.query().map(String::from).into_iter().chain(query));
        headers.iter().try_for_each(|(name, value)| request.header(name, value))?;
        if !cookies.is_empty() {
            request.header("cookie", &cookies.join("; "))?;
        }
        if let Some((body, value)) = self.body.as_ref().zip(given(arguments, BODY)) {
            body.write(value, &mut request)?;
        }
        Ok(request)
    }
}

impl Body {
    fn write(&self, value: &Json, request: &mut Request) -> Result<(), String> {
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
    async fn call(&self, arguments: &Object, call: &Call, terms: &Terms) -> Result<Reply, ToolError> {
        self.sender.answer(self.request(arguments)?, call, terms).await
    }
}
