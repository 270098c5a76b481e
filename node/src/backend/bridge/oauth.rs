//! A token for a bridged server, by OAuth's client credentials grant.

use std::time::Duration;

use hivemesh_addon_sdk::manifest::ClientCredentials;
use hivemesh_addon_sdk::{Delivery, Error, Result, Value};
use http::HeaderValue;
use reqwest::{Client, Url};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::http_client::CONNECT_TIMEOUT;

/// Where the server does not say. A token that ends sooner is found out by a 401.
const LIFETIME: u64 = 3600;

pub struct Tokens {
    credentials: ClientCredentials,
    resource: Url,
    client: Client,
    current: Mutex<Option<(HeaderValue, Instant)>>,
}

impl Tokens {
    pub fn new(credentials: ClientCredentials, resource: Url) -> Result<Self> {
        let client = crate::http_client::builder(&credentials.token_url.parse()?)
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            credentials,
            resource,
            client: client.timeout(CONNECT_TIMEOUT).build()?,
            current: Mutex::default(),
        })
    }

    /// The `Authorization` header. `refused` is one that the server has just turned down.
    pub async fn header(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue> {
        let mut current = self.current.lock().await;
        match current.as_ref().filter(|(header, until)| Some(header) != refused && *until > Instant::now()) {
            Some((header, _)) => Ok(header.clone()),
            None => {
                let explain = |error| {
                    Error::new(format!("no token can be had from `oauth.token-url`: {error}"))
                        .with_delivery(Delivery::Refused)
                };
                Ok(current.insert(self.fetch().await.map_err(explain)?).0.clone())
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
        let lifetime = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(LIFETIME).min(LIFETIME));
        Ok((HeaderValue::try_from(format!("Bearer {token}"))?, Instant::now() + lifetime.mul_f32(0.9)))
    }
}
