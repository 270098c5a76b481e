//! A tool's `http`: a request, with places for a call's arguments.

use serde_json::Value;

use super::template::{Template, Templates};
use crate::manifest::fields::{table, text, text_table};
use crate::manifest::keys::HTTP_KEYS;
use hivemesh_addon_sdk::Json;

/// A request that is sent once for each call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    /// In capitals.
    pub method: String,
    /// Its arguments all come after the host.
    pub url: Template,
    /// A parameter is left out if an argument in it is absent.
    pub query: Vec<(String, Template)>,
    /// So is a header.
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
    let (members, parameters) = (templates.fields.take_unexpanded("http", table)?, templates.parameters);
    templates.fields.within("http", "`http`", HTTP_KEYS, members, |fields| {
        let templates = &mut Templates { fields, parameters, optional: &[] };
        let body = match templates.fields.take_unexpanded("body", Ok) {
            Some(value) => Some(body(value, templates)?),
            None => None,
        };
        let method = templates.fields.take("method", |value| {
            let is_word = |it: &String| !it.is_empty() && it.bytes().all(|it| it.is_ascii_uppercase());
            Some(text(value)?.to_uppercase()).filter(is_word).ok_or_else(|| "must be one word".to_owned())
        });
        Some(HttpRequest {
            method: method.unwrap_or_else(|| if body.is_some() { "POST" } else { "GET" }.to_owned()),
            url: url(templates)?,
            query: pairs("query", templates)?,
            headers: pairs("headers", templates)?,
            body,
        })
    })
}

fn url(templates: &mut Templates) -> Option<Template> {
    templates.fields.expect("url");
    let url = templates.fields.take_unexpanded("url", text)?;
    let url = templates.read("url", &url)?;
    let has_whole_host =
        url.head().split_once("://").is_some_and(|(_, rest)| rest.find(['/', '?']) > Some(0));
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
            Body::List(items.into_iter().map(|it| body(it, templates)).collect::<Option<_>>()?)
        }
        Value::Object(members) => {
            let member = |(key, it)| Some((key, body(it, templates)?));
            Body::Table(members.into_iter().map(member).collect::<Option<_>>()?)
        }
        other => Body::Plain(other.into()),
    })
}
