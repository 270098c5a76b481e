//! A tool whose request is written out in the manifest.

use std::sync::Arc;

use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Json, Object, Reply, Result};
use http::Method;
use reqwest::Url;

use super::{Request, Sender, Senders, body, in_path};
use crate::backend::external::ToolContext;
use crate::backend::external::error::{ArgumentError, ToolError};
use crate::backend::external::toolset::Tool;
use crate::backend::external::values::{filled, given, text};
use crate::manifest::external::{Body, HttpRequest, Piece};
use crate::net::http_client::parse_url;
use crate::net::percent_encoded;

pub struct HttpTool {
    template: HttpRequest,
    method: Method,
    sender: Arc<Sender>,
}

impl HttpTool {
    pub fn origin(template: &HttpRequest) -> Result<Url> {
        Ok(parse_url("url", template.url.head())?)
    }

    pub fn new(template: HttpRequest, senders: &mut Senders) -> Result<Self> {
        Ok(Self {
            method: template.method.parse()?,
            sender: senders.for_url(&Self::origin(&template)?)?,
            template,
        })
    }

    fn url(&self, arguments: &Object) -> Result<String, ArgumentError> {
        let mut url = String::new();
        for piece in &self.template.url.0 {
            url += &match piece {
                Piece::Text(text) => text.clone(),
                Piece::Slot(name) => {
                    let value = given(arguments, name).ok_or_else(|| ArgumentError::Missing(name.clone()))?;
                    let encoded = percent_encoded(&text(value));
                    if url.contains('?') { encoded } else { in_path(name, encoded)? }
                }
            };
        }
        Ok(url)
    }
}

#[async_trait]
impl Tool for HttpTool {
    async fn call(&self, arguments: &Object, call: &Call, context: &ToolContext) -> Result<Reply, ToolError> {
        let mut request = Request::new(self.method.clone(), &self.url(arguments)?)?;
        for (name, template) in &self.template.query {
            if let Some(value) = filled(template, arguments) {
                request.query(body::pairs(name, &value));
            }
        }
        for (name, template) in &self.template.headers {
            if let Some(value) = filled(template, arguments) {
                request.header(name, &text(&value))?;
            }
        }
        if let Some(body) = &self.template.body
            && let Some(value) = filled_body(body, arguments)?
        {
            let media = [&self.sender.headers, &request.headers]
                .into_iter()
                .find_map(|headers| headers.get("content-type"));
            let media = media.and_then(|value| value.to_str().ok()).map(String::from);
            request.body(media.as_deref().unwrap_or("application/json"), &value)?;
        }
        let argument_for = |name: &str| {
            let (_, template) = self.template.query.iter().find(|(parameter, _)| *parameter == name)?;
            template.slots().next().map(String::from)
        };
        self.sender.answer(request, &argument_for, call, context).await
    }
}

/// What has an absent argument in it is left out, unless that would move a later item of a list.
fn filled_body(body: &Body, arguments: &Object) -> Result<Option<Json>, ArgumentError> {
    Ok(match body {
        Body::Text(template) => filled(template, arguments),
        Body::List(items) => {
            let mut values = Vec::new();
            let mut first_absent: Option<&str> = None;
            for item in items {
                if let Some(value) = filled_body(item, arguments)? {
                    if let Some(name) = first_absent {
                        return Err(ArgumentError::WouldShift(name.to_owned()));
                    }
                    values.push(value);
                } else if first_absent.is_none()
                    && let Body::Text(template) = item
                {
                    first_absent = template.slots().find(|name| given(arguments, name).is_none());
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
