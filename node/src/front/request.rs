//! A client's request, with what its era puts in different places brought together.

use std::sync::Arc;

use hivemesh_addon_sdk::{Client, Error, Json, Level, Object, Result, TraceContext, code, json};
use http::HeaderMap;

use super::legacy::session::Session;
use crate::access::Caller;
use crate::mcp::{Revision, headers, meta};

pub struct Request {
    pub id: Json,
    pub method: String,
    /// Without `_meta`.
    pub params: Object,
    /// Without the keys that have a field here.
    pub meta: Object,
    pub revision: Revision,
    pub client: Client,
    pub caller: Arc<Caller>,
    pub progress_token: Option<Json>,
    /// As a modern request gives it.
    pub log_level: Option<Level>,
    pub trace: Option<TraceContext>,
    /// The `Mcp-Param-*` headers of a modern HTTP request.
    pub mirrored: Option<Box<HeaderMap>>,
}

pub fn unsupported(version: &str) -> Error {
    Error::coded(code::UNSUPPORTED_VERSION, format!("Unsupported protocol version: {version}"))
        .with_data(json!({"supported": Revision::names(), "requested": version}))
}

impl Request {
    /// The era comes from `_meta` or the version header, before the method is looked at.
    pub fn new(
        id: Json,
        method: String,
        mut params: Object,
        session: &Session,
        http: Option<&HeaderMap>,
    ) -> Result<Self> {
        let mut meta = match params.remove("_meta").filter(|meta| !meta.is_null()) {
            Some(meta) => meta.object().ok_or_else(|| Error::invalid_params("`_meta` must be an object"))?,
            None => Object::new(),
        };
        let trace = trace_context(&mut meta, http);
        let progress_token = meta.remove(meta::PROGRESS_TOKEN).filter(|token| !token.is_null());
        let version = meta.remove(meta::VERSION);
        let capabilities = meta.remove(meta::CAPABILITIES);
        let info = meta.remove(meta::CLIENT_INFO);
        let log_level = meta.remove(meta::LOG_LEVEL);
        let revision = session.revision;
        let client = session.client.clone();
        let mut request = Self {
            id,
            method,
            params,
            meta,
            revision,
            client,
            caller: session.caller.clone(),
            progress_token,
            log_level: None,
            trace,
            mirrored: None,
        };
        if version.is_none() && !revision.is_modern() && request.method != "server/discover" {
            return Ok(request);
        }

        let missing = |key| Error::invalid_params(format!("`_meta` must have `{key}`"));
        let version = version.as_ref().and_then(Json::string).ok_or_else(|| missing(meta::VERSION))?;
        if let Some(http) = http {
            headers::expect(http, &headers::VERSION, &version)?;
        }
        request.revision = Revision::parse(&version)
            .filter(|revision| revision.is_modern())
            .ok_or_else(|| unsupported(&version))?;
        request.client.capabilities =
            capabilities.filter(Json::is_object).ok_or_else(|| missing(meta::CAPABILITIES))?;
        request.client.info = info.filter(Json::is_object);
        request.log_level = log_level.as_ref().map(parse_level).transpose()?;
        if let Some(http) = http {
            request.check_headers(http)?;
        }
        Ok(request)
    }

    fn check_headers(&mut self, http: &HeaderMap) -> Result<()> {
        headers::expect(http, &headers::METHOD, &self.method)?;
        if let Some(name) = headers::named_by(&self.method).and_then(|key| self.params.string(key)) {
            headers::expect(http, &headers::NAME, &name)?;
        }
        let mirrored = http.iter().filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX));
        self.mirrored = Some(Box::new(mirrored.map(|(name, value)| (name.clone(), value.clone())).collect()));
        Ok(())
    }

    /// Removes a parameter that must be a string.
    pub fn take_string(&mut self, key: &str) -> Result<String> {
        let value = self.params.remove(key).and_then(|value| value.parse().ok());
        value.ok_or_else(|| Error::invalid_params(format!("`{key}` must be a string")))
    }
}

pub fn parse_level(level: &Json) -> Result<Level> {
    level
        .parse()
        .map_err(|_| Error::invalid_params("The log level must be one of RFC 5424's, such as \"info\""))
}

fn trace_context(request_meta: &mut Object, http: Option<&HeaderMap>) -> Option<TraceContext> {
    let mut from_meta = |key| request_meta.remove(key).and_then(|value| value.parse::<String>().ok());
    let from_header = |key| Some(http?.get(key)?.to_str().ok()?.to_owned());
    let (parent, state) = match (from_meta(meta::TRACEPARENT), from_meta(meta::TRACESTATE)) {
        (Some(parent), state) => (parent, state),
        (None, _) => (from_header(meta::TRACEPARENT)?, from_header(meta::TRACESTATE)),
    };
    Some(TraceContext { parent, state: state.unwrap_or_default() })
}
