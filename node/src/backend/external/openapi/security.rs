//! Puts the manifest's credentials where the document's security schemes want them.

use std::collections::HashMap;

use crate::manifest::external::OpenApi;
use base64::prelude::*;
use hivemesh_addon_sdk::{Error, Json, Object, Result};

use super::document::Document;
use super::operation::In;
use crate::backend::external::toolset::all_known;

#[derive(Clone)]
pub struct Credential {
    pub place: In,
    pub name: String,
    pub value: String,
}

/// By the names of their schemes.
pub struct Credentials(HashMap<String, Credential>);

impl Credentials {
    pub fn new(document: &Document, api: &OpenApi) -> Result<Self> {
        let schemes =
            document.at("#/components/securitySchemes").ok().and_then(|it| it.object()).unwrap_or_default();
        let names: Vec<_> = schemes.iter().map(|(name, _)| name.into_owned()).collect();
        all_known("credentials", api.credentials.keys(), &names)?;
        let credential = |(name, secret): (&String, &String)| {
            let scheme = schemes.get(name).and_then(|it| document.resolved(it).ok()).unwrap_or_default();
            let unusable =
                || Error::new(format!("the security scheme `{name}` is not supported: use `headers`"));
            Ok((name.clone(), Credential::new(&scheme, secret.trim()).ok_or_else(unusable)?))
        };
        api.credentials.iter().map(credential).collect::<Result<_>>().map(Self)
    }

    /// Those for the first of an operation's alternatives that can be met.
    pub fn meeting(&self, requirements: Option<&Json>) -> Vec<Credential> {
        let alternatives = requirements.and_then(Json::array).unwrap_or_default();
        let mut alternatives = alternatives.iter().filter_map(Json::object).filter(|it| !it.is_empty());
        let met =
            alternatives.find_map(|all| all.iter().map(|(name, _)| self.0.get(&*name).cloned()).collect());
        met.unwrap_or_default()
    }
}

impl Credential {
    fn new(scheme: &Object, secret: &str) -> Option<Self> {
        let value = match (
            &*scheme.string("type")?,
            scheme.string("scheme").map(|it| it.to_lowercase()).as_deref(),
        ) {
            ("apiKey", _) => {
                let place = In::named(&scheme.string("in")?).filter(|place| *place != In::Path)?;
                return Some(Self {
                    place,
                    name: scheme.string("name")?.into_owned(),
                    value: secret.to_owned(),
                });
            }
            ("http", Some("basic")) => format!("Basic {}", BASE64_STANDARD.encode(secret)),
            ("http", Some("bearer")) | ("oauth2" | "openIdConnect", _) => format!("Bearer {secret}"),
            _ => return None,
        };
        Some(Self { place: In::Header, name: "authorization".to_owned(), value })
    }
}
