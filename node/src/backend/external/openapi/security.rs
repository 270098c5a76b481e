//! Puts the manifest's credentials where the document's security schemes want them.

use std::collections::HashMap;

use base64::prelude::*;
use hivemesh_addon_sdk::{Error, Json, Object, Result};

use super::document::{Document, Version};
use super::operation::ParameterLocation;
use crate::backend::external::toolset::require_known;
use crate::manifest::external::OpenApi;

#[derive(Clone)]
pub struct Credential {
    pub location: ParameterLocation,
    pub name: String,
    pub value: String,
}

/// The manifest's credentials, by the names of their security schemes.
pub struct Credentials {
    by_scheme: HashMap<String, Credential>,
}

impl Credentials {
    pub fn new(document: &Document, api: &OpenApi) -> Result<Self> {
        let pointer = match document.version {
            Version::Swagger => "#/securityDefinitions",
            Version::OpenApi30 | Version::OpenApi31OrLater => "#/components/securitySchemes",
        };
        let schemes =
            document.at(pointer).and_then(|schemes| document.resolved(&schemes)).unwrap_or_default();
        let names: Vec<_> = schemes.iter().map(|(name, _)| name.into_owned()).collect();
        require_known("credentials", api.credentials.keys(), &names)?;
        let mut by_scheme = HashMap::new();
        for (name, secret) in &api.credentials {
            let scheme =
                schemes.get(name).and_then(|scheme| document.resolved(scheme).ok()).unwrap_or_default();
            let Some(credential) = Credential::new(&scheme, secret.trim()) else {
                return Err(Error::new(format!(
                    "the security scheme `{name}` is not supported: use `headers`"
                )));
            };
            by_scheme.insert(name.clone(), credential);
        }
        Ok(Self { by_scheme })
    }

    /// The credentials for the first of an operation's security requirements that the manifest can meet.
    pub fn for_requirements(&self, requirements: Option<&Json>) -> Vec<Credential> {
        let alternatives = requirements.and_then(Json::array).unwrap_or_default();
        for requirement in alternatives.iter().filter_map(Json::object) {
            let met: Option<Vec<_>> =
                requirement.iter().map(|(name, _)| self.by_scheme.get(&*name).cloned()).collect();
            // An empty requirement only says that credentials are optional.
            if let Some(credentials) = met
                && !credentials.is_empty()
            {
                return credentials;
            }
        }
        Vec::new()
    }
}

impl Credential {
    fn new(scheme: &Object, secret: &str) -> Option<Self> {
        let http_scheme = scheme.string("scheme").map(|name| name.to_lowercase());
        let value = match (&*scheme.string("type")?, http_scheme.as_deref()) {
            ("apiKey", _) => {
                let location = ParameterLocation::named(&scheme.string("in")?).filter(|location| {
                    !matches!(location, ParameterLocation::Path | ParameterLocation::QueryString)
                })?;
                return Some(Self {
                    location,
                    name: scheme.string("name")?.into_owned(),
                    value: secret.to_owned(),
                });
            }
            ("http", Some("basic")) | ("basic", _) => format!("Basic {}", BASE64_STANDARD.encode(secret)),
            ("http", Some("bearer")) | ("oauth2" | "openIdConnect", _) => format!("Bearer {secret}"),
            _ => return None,
        };
        Some(Self { location: ParameterLocation::Header, name: "authorization".to_owned(), value })
    }
}
