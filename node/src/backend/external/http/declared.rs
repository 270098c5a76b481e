//! A tool whose request is written out in the manifest.

use std::sync::Arc;

use crate::manifest::external::{Body, HttpRequest, Piece};
use crate::net::percent_encoded;
use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Json, Object, Reply, Result};
use http::Method;
use reqwest::Url;

use super::{Request, Sender, Senders, body, in_path, parse_url};
use crate::backend::external::Terms;
use crate::backend::external::toolset::{Tool, ToolError};
use crate::backend::external::values::{filled, given, text, would_shift};

pub struct Declared {
    template: HttpRequest,
    method: Method,
    sender: Arc<Sender>,
}

impl Declared {
    pub fn origin(template: &HttpRequest) -> Result<Url> {
        parse_url("url", template.url.head())
    }

    pub fn new(template: HttpRequest, senders: &mut Senders) -> Result<Self> {
        Ok(Self {
            method: template.method.parse()?,
            sender: senders.to(&Self::origin(&template)?)?,
            template,
        })
    }

    fn url(&self, arguments: &Object) -> Result<String, String> {
        let mut url = String::new();
        for piece in &self.template.url.0 {
            url += &match piece {
                Piece::Text(text) => text.clone(),
                Piece::Slot(name) => {
                    let value = percent_encoded(&text(
                        given(arguments, name).ok_or_else(|| format!("`{name}` is missing"))?,
                    ));
                    if url.contains('?') { value } else { in_path(name, value)? }
                }
            };
        }
        Ok(url)
    }
}

#[async_trait]
impl Tool for Declared {
    async fn call(&self, arguments: &Object, call: &Call, terms: &Terms) -> Result<Reply, ToolError> {
        let mut request = Request::new(self.method.clone(), &self.url(arguments)?)?;
        for (name, template) in &self.template.query {
            request.query(filled(template, arguments).iter().flat_map(|value| body::pairs(name, value)));
        }
        for (name, template) in &self.template.headers {
            filled(template, arguments).map_or(Ok(()), |value| request.header(name, &text(&value)))?;
        }
        if let Some(body) = &self.template.body
            && let Some(value) = filled_body(body, arguments)?
        {
            let media =
                [&self.sender.headers, &request.headers].into_iter().find_map(|it| it.get("content-type"));
            let media = media.and_then(|it| it.to_str().ok()).map(String::from);
            request.body(media.as_deref().unwrap_or("application/json"), &value, &[])?;
        }
        self.sender.answer(request, call, terms).await
    }
}

/// What has an absent argument in it is left out, unless that would move a later item of a list.
fn filled_body(body: &Body, arguments: &Object) -> Result<Option<Json>, String> {
    Ok(match body {
        Body::Text(template) => filled(template, arguments),
        Body::List(items) => {
            let (mut values, mut absent) = (Vec::new(), None);
            for item in items {
                match (filled_body(item, arguments)?, item, absent) {
                    (Some(_), _, Some(name)) => return Err(would_shift(name)),
                    (Some(value), ..) => values.push(value),
                    (None, Body::Text(template), None) => {
                        absent = template.slots().find(|name| given(arguments, name).is_none())
                    }
                    (None, ..) => {}
                }
            }
            Some(Json::array_of(&values))
        }
        Body::Table(members) => {
            let mut object = Object::new();
            for (key, member) in members {
                if let Some(value) = filled_body(member, arguments)? {
                    object.set(key.clone(), value);
                }
            }
            Some(object.into())
        }
        Body::Plain(value) => Some(value.clone()),
    })
}
