//! Checks access tokens against an authorization server's keys, and follows their rotation.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use hivemesh_addon_sdk::{Value, json};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use reqwest::Url;

use super::file::Jwt;
use super::key_set::{KeySet, KeysUnavailable};
use super::policy::Principal;

/// For clocks that differ. It applies to `nbf` only: a token ends when it says it does.
const LEEWAY: u64 = 30;
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub struct Verifier {
    pub settings: Jwt,
    key_set: Arc<KeySet>,
}

impl Verifier {
    pub fn new(settings: Jwt) -> Self {
        Self { key_set: Arc::new(KeySet::new(settings.jwks.clone())), settings }
    }

    /// The inner error is why the token is refused, and is shown to the client.
    pub async fn verify(&self, token: &str) -> Result<Result<Principal>, KeysUnavailable> {
        let header = match jsonwebtoken::decode_header(token) {
            // With a shared secret, anyone who can read the key set could sign.
            Ok(header) if header.alg.family() == AlgorithmFamily::Hmac => {
                return Ok(Err(anyhow!("its algorithm is not allowed")));
            }
            Ok(header) => header,
            Err(_) => return Ok(Err(anyhow!("it is not a signed JWT or a known key"))),
        };
        let keys = self.key_set.keys_for(&header).await?;
        Ok(self.check(token, &header, &keys))
    }

    fn check(&self, token: &str, header: &Header, keys: &[DecodingKey]) -> Result<Principal> {
        let Jwt { issuer, resource, audience, .. } = &self.settings;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[issuer]);
        rules.set_audience(&[audience.as_ref().unwrap_or(resource)]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        (rules.validate_nbf, rules.leeway, rules.reject_tokens_expiring_in_less_than) =
            (true, LEEWAY, LEEWAY);
        let tries = keys.iter().map(|key| jsonwebtoken::decode::<Value>(token, key, &rules));
        let claims = tries
            .min_by_key(Result::is_err)
            .context("its key is not the authorization server's")?
            .map_err(|error| anyhow!("{error}"))?
            .claims;

        ensure!(claims.get("cnf").is_none(), "it is bound to a key by `cnf`, so it is not a bearer token");
        let granted = [&claims["scope"], &claims["scp"]]
            .into_iter()
            .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        Ok(Principal {
            name: Some(format!("jwt:{}", claims["sub"].as_str().context("its `sub` is not text")?).into()),
            scopes: granted
                .filter_map(Value::as_str)
                .flat_map(str::split_whitespace)
                .map(String::from)
                .collect(),
            expires: claims["exp"].as_f64().and_then(|seconds| {
                SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
            }),
            claims,
        })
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
        let resource = Url::parse(&self.settings.resource).ok();
        let place = resource.map(|it| {
            format!(
                "resource_metadata=\"{}{METADATA_PATH}{}\"",
                it.origin().ascii_serialization(),
                it.path().trim_end_matches('/')
            )
        });
        let scopes = Some(self.settings.scopes.join(" ")).filter(|scopes| !scopes.is_empty());
        place.into_iter().chain(scopes.map(|scopes| format!("scope=\"{scopes}\""))).collect()
    }
}
