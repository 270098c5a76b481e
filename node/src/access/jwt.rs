//! Checks access tokens against an authorization server's keys, and follows their rotation.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hivemesh_addon_sdk::{Value, json};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use reqwest::Url;

use super::file::Jwt;
use super::key_set::{KeySet, KeysUnavailable};
use super::policy::Principal;

/// Seconds of clock skew that are allowed for `nbf`. None is allowed for `exp`.
const LEEWAY: u64 = 30;
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// Why a token does not identify a caller. The message is shown to the client.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("it is not a known key")]
    UnknownApiKey,
    #[error("it is not a signed JWT or a known key")]
    NotAJwt,
    #[error("its algorithm is not allowed")]
    AlgorithmNotAllowed,
    #[error("its key is not the authorization server's")]
    UnknownSigningKey,
    #[error(transparent)]
    Invalid(jsonwebtoken::errors::Error),
    #[error("it is bound to a key by `cnf`, so it is not a bearer token")]
    NotABearerToken,
    #[error("its `sub` is not text")]
    SubjectNotText,
    /// The token was not checked, and may be valid.
    #[error(transparent)]
    KeysUnavailable(#[from] KeysUnavailable),
}

pub struct Verifier {
    pub settings: Jwt,
    key_set: Arc<KeySet>,
}

impl Verifier {
    pub fn new(settings: Jwt) -> Self {
        Self { key_set: Arc::new(KeySet::new(settings.jwks.clone())), settings }
    }

    pub async fn verify(&self, token: &str) -> Result<Principal, TokenError> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| TokenError::NotAJwt)?;
        // With a shared secret, anyone who can read the key set could sign.
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(TokenError::AlgorithmNotAllowed);
        }
        let keys = self.key_set.keys_for(&header).await?;
        principal(self.verified_claims(token, &header, &keys)?)
    }

    /// The token's claims if one of `keys` verifies it, and otherwise the first key's error.
    fn verified_claims(
        &self,
        token: &str,
        header: &Header,
        keys: &[DecodingKey],
    ) -> Result<Value, TokenError> {
        let Jwt { issuer, resource, audience, .. } = &self.settings;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[issuer]);
        rules.set_audience(&[audience.as_ref().unwrap_or(resource)]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.validate_nbf = true;
        rules.leeway = LEEWAY;
        // This cancels the leeway for `exp`.
        rules.reject_tokens_expiring_in_less_than = LEEWAY;

        let mut first_error = None;
        for key in keys {
            match jsonwebtoken::decode::<Value>(token, key, &rules) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.map_or(TokenError::UnknownSigningKey, TokenError::Invalid))
    }

    /// RFC 9728's description of this endpoint.
    pub fn metadata(&self) -> Value {
        let Jwt { issuer, resource, scopes, .. } = &self.settings;
        let mut metadata = json!({"resource": resource, "authorization_servers": [issuer], "bearer_methods_supported": ["header"]});
        if !scopes.is_empty() {
            metadata["scopes_supported"] = json!(scopes);
        }
        metadata
    }

    /// The parameters of `WWW-Authenticate` that lead a client to a token.
    pub fn challenge(&self) -> Vec<String> {
        let mut parameters = Vec::new();
        if let Ok(resource) = Url::parse(&self.settings.resource) {
            let origin = resource.origin().ascii_serialization();
            let path = resource.path().trim_end_matches('/');
            parameters.push(format!("resource_metadata=\"{origin}{METADATA_PATH}{path}\""));
        }
        let scopes = self.settings.scopes.join(" ");
        if !scopes.is_empty() {
            parameters.push(format!("scope=\"{scopes}\""));
        }
        parameters
    }
}

/// The principal that a token's verified claims describe.
fn principal(claims: Value) -> Result<Principal, TokenError> {
    if claims.get("cnf").is_some() {
        return Err(TokenError::NotABearerToken);
    }
    let subject = claims["sub"].as_str().ok_or(TokenError::SubjectNotText)?;
    // Either claim may be one text of words, or a list.
    let scopes = [&claims["scope"], &claims["scp"]]
        .into_iter()
        .flat_map(|claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice))
        .filter_map(Value::as_str)
        .flat_map(str::split_whitespace)
        .map(String::from)
        .collect();
    Ok(Principal { name: Some(format!("jwt:{subject}").into()), scopes, expires: expiry(&claims), claims })
}

fn expiry(claims: &Value) -> Option<SystemTime> {
    let since_epoch = Duration::try_from_secs_f64(claims["exp"].as_f64()?).ok()?;
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}
