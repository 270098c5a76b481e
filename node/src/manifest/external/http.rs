//! A tool's `http`: a request with placeholders for a call's arguments.

use hivemesh_addon_sdk::Json;
use serde_json::Value;

use super::template::{Template, Templates};
use crate::manifest::keys::HTTP_KEYS;
use crate::manifest::value::{ValueError, table, text, text_table};

/// A request that is sent once for each call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    /// In capitals.
    pub method: String,
    /// Its arguments all come after the host.
    pub url: Template,
    /// A parameter is left out if an argument in it is absent.
    pub query: Vec<(String, Template)>,
    /// A header is left out if an argument in it is absent.
    pub headers: Vec<(String, Template)>,
    /// What is sent.
    pub body: Option<Body>,
}

/// A JSON value whose texts are templates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// A text. One that is nothing but an argument stands for that argument, of whatever type.
    Text(Template),
    /// An array.
    List(Vec<Body>),
    /// An object.
    Table(Vec<(String, Body)>),
    /// Anything else.
    Plain(Json),
}

pub(super) fn read(templates: &mut Templates) -> Option<HttpRequest> {
    let members = templates.fields.take_unexpanded("http", table)?;
    let parameters = templates.parameters;
    templates.fields.within("http", "`http`", HTTP_KEYS, members, |fields| {
        let templates = &mut Templates { fields, parameters, optional: &[] };
        let body = match templates.fields.take_unexpanded("body", Ok) {
            Some(value) => Some(body(value, templates)?),
            None => None,
        };
        let default_method = if body.is_some() { "POST" } else { "GET" };
        Some(HttpRequest {
            method: templates.fields.take("method", method).unwrap_or_else(|| default_method.to_owned()),
            url: url(templates)?,
            query: pairs("query", templates)?,
            headers: pairs("headers", templates)?,
            body,
        })
    })
}

fn method(value: Value) -> Result<String, ValueError> {
    let method = text(value)?.to_uppercase();
    if method.is_empty() || !method.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return Err(ValueError::Expected("one word"));
    }
    Ok(method)
}

fn url(templates: &mut Templates) -> Option<Template> {
    templates.fields.expect("url");
    let url = templates.fields.take_unexpanded("url", text)?;
    let url = templates.read("url", &url)?;
    let has_whole_host = match url.head().split_once("://") {
        Some((_, rest)) => rest.find(['/', '?']).is_some_and(|host_length| host_length > 0),
        None => false,
    };
    if url.slots().next().is_some() && !has_whole_host {
        let message = "`url` lets an argument choose the host".to_owned();
        templates.fields.error("url", message, "put arguments after the `/` that follows the host");
        return None;
    }
    Some(url)
}

fn pairs(key: &str, templates: &mut Templates) -> Option<Vec<(String, Template)>> {
    let pairs = templates.fields.take_unexpanded(key, text_table).unwrap_or_default();
    pairs.into_iter().map(|(name, text)| Some((name, templates.read(key, &text)?))).collect()
}

fn body(value: Value, templates: &mut Templates) -> Option<Body> {
    Some(match value {
        Value::String(text) => Body::Text(templates.read("body", &text)?),
        Value::Array(items) => {
            Body::List(items.into_iter().map(|item| body(item, templates)).collect::<Option<_>>()?)
        }
        Value::Object(members) => {
            let member = |(key, member)| Some((key, body(member, templates)?));
            Body::Table(members.into_iter().map(member).collect::<Option<_>>()?)
        }
        other => Body::Plain(other.into()),
    })
}
