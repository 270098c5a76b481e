//! Checks access tokens against an authorization server's keys, and follows their rotation.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use hivemesh_addon_sdk::{Value, json};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use reqwest::Url;
use tokio::sync::Mutex;

use super::file::Jwt;
use super::policy::Principal;

/// How long a key that has been withdrawn may still be trusted.
const KEYS_LAST: Duration = Duration::from_secs(300);
/// Tokens with made-up key ids cannot make the node ask more often than this.
const LEAST_PAUSE: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// For clocks that differ. It applies to `nbf` only: a token ends when it says it does.
const LEEWAY: u64 = 30;
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

type Keys = Arc<Vec<(Option<String>, DecodingKey)>>;

pub struct Verifier {
    pub settings: Jwt,
    keys: parking_lot::Mutex<(Keys, Option<Instant>)>,
    /// One fetch at a time.
    fetching: Mutex<()>,
}

impl Verifier {
    pub fn new(settings: Jwt) -> Self {
        Self { settings, keys: parking_lot::Mutex::default(), fetching: Mutex::new(()) }
    }

    /// The error is shown to the client.
    pub async fn verify(self: &Arc<Self>, token: &str) -> Result<Principal> {
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| anyhow!("it is not a signed JWT or a known key"))?;
        // With a shared secret, anyone who can read the key set could sign.
        ensure!(header.alg.family() != AlgorithmFamily::Hmac, "its algorithm is not allowed");
        let fits = |(id, key): &&(Option<String>, DecodingKey)| {
            key.family() == header.alg.family() && (header.kid.is_none() || *id == header.kid)
        };
        let (mut keys, fetched) = self.keys.lock().clone();
        if !keys.iter().any(|key| fits(&key)) {
            keys = self.clone().refresh().await;
        } else if fetched.is_some_and(|at| at.elapsed() > KEYS_LAST) {
            tokio::spawn(self.clone().refresh());
        }

        let Jwt { issuer, resource, audience, .. } = &self.settings;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[issuer]);
        rules.set_audience(&[audience.as_ref().unwrap_or(resource)]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        (rules.validate_nbf, rules.leeway, rules.reject_tokens_expiring_in_less_than) =
            (true, LEEWAY, LEEWAY);
        let tries =
            keys.iter().filter(fits).map(|(_, key)| jsonwebtoken::decode::<Value>(token, key, &rules));
        let claims = tries
            .min_by_key(Result::is_err)
            .context("its key is not the authorization server's")?
            .map_err(|error| anyhow!("{error}"))?
            .claims;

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

    /// While the server is away, the last keys stay.
    async fn refresh(self: Arc<Self>) -> Keys {
        let _one = self.fetching.lock().await;
        if self.keys.lock().1.is_none_or(|at| at.elapsed() > LEAST_PAUSE) {
            let fetched = self
                .fetch()
                .await
                .inspect_err(|error| tracing::warn!("cannot fetch the keys in `jwks`: {error:#}"));
            let mut keys = self.keys.lock();
            *keys = (fetched.unwrap_or_else(|_| keys.0.clone()), Some(Instant::now()));
        }
        self.keys.lock().0.clone()
    }

    async fn fetch(&self) -> Result<Keys> {
        let url = Url::parse(&self.settings.jwks)?;
        let client = crate::http_client::builder(&url)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(FETCH_TIMEOUT)
            .build()?;
        let set: Value = client.get(url).send().await?.error_for_status()?.json().await?;
        // One key of a kind that is not known here must not spoil the others.
        let usable = set["keys"]
            .as_array()
            .context("it has no `keys`")?
            .iter()
            .filter(|key| key["use"] != "enc")
            .filter_map(|key| {
                let key: Jwk = serde_json::from_value(key.clone()).ok()?;
                Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
            });
        Ok(Arc::new(usable.collect()))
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
