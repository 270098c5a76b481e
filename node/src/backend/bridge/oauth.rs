//! A token for a bridged server, by OAuth's client credentials grant.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hivemesh_addon_sdk::{Error, Result, Value};
use http::HeaderValue;
use reqwest::{Client, Url};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::error::RequestError;
use crate::backend::Secrets;
use crate::manifest::ClientCredentials;
use crate::net::http_client::CONNECT_TIMEOUT;

/// Also the default, if the server gives none. A token that ends sooner is found out by a 401.
const MAX_TOKEN_LIFETIME_SECS: u64 = 3600;

pub struct Tokens {
    credentials: ClientCredentials,
    resource: Url,
    client: Client,
    secrets: Secrets,
    current: Mutex<Option<(HeaderValue, Instant)>>,
    refused: AtomicU64,
}

impl Tokens {
    pub fn new(credentials: ClientCredentials, server: &Url, secrets: Secrets) -> Result<Self> {
        // The rest of the URL may hold a key that is for the server alone.
        let resource = format!("{}{}", server.origin().ascii_serialization(), server.path()).parse()?;
        let client = crate::net::http_client::builder(&credentials.token_url.parse()?)
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            credentials,
            resource,
            client: client.timeout(CONNECT_TIMEOUT).build()?,
            secrets,
            current: Mutex::default(),
            refused: AtomicU64::new(0),
        })
    }

    /// How many tokens the server has refused.
    pub fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    /// The `Authorization` header. `refused` is one that the server has just turned down.
    pub async fn header(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, RequestError> {
        let mut current = self.current.lock().await;
        if current.take_if(|(header, _)| Some(&*header) == refused).is_some() {
            self.refused.fetch_add(1, Relaxed);
        }
        if let Some((header, until)) = &*current
            && *until > Instant::now()
        {
            return Ok(header.clone());
        }
        match self.fetch().await {
            Ok(fetched) => Ok(current.insert(fetched).0.clone()),
            Err(error) => {
                Err(RequestError::Unreachable(format!("no token can be had from `oauth.token-url`: {error}")))
            }
        }
    }

    async fn fetch(&self) -> Result<(HeaderValue, Instant)> {
        let ClientCredentials { token_url, client_id, client_secret, scope } = &self.credentials;
        let form = [("grant_type", "client_credentials"), ("resource", self.resource.as_str())];
        let form: Vec<_> = form.into_iter().chain(scope.as_deref().map(|scope| ("scope", scope))).collect();
        let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let request =
            self.client.post(token_url).basic_auth(escaped(client_id), Some(escaped(client_secret)));
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let response =
            request.body(form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish()).send();
        let response = response.await.map_err(reqwest::Error::without_url)?;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        let token = answer["access_token"]
            .as_str()
            .ok_or_else(|| Error::new(format!("it answered HTTP {status}, {}", answer["error"])))?;
        self.secrets.learn(token);
        let lifetime = Duration::from_secs(
            answer["expires_in"].as_u64().unwrap_or(MAX_TOKEN_LIFETIME_SECS).min(MAX_TOKEN_LIFETIME_SECS),
        );
        Ok((HeaderValue::try_from(format!("Bearer {token}"))?, Instant::now() + lifetime.mul_f32(0.9)))
    }
}
