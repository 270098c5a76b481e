//! An authorization server's signing keys, which follow its rotation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hivemesh_addon_sdk::Value;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::Mutex;
use reqwest::Url;
use tokio::time::Instant;

/// Older keys are fetched again in the background.
const REFRESH_AFTER: Duration = Duration::from_secs(180);
/// Older keys are fetched again before they are used. With the minute for which a token's outcome is kept, a
/// withdrawn key is trusted for five minutes at most.
const STALE_AFTER: Duration = Duration::from_secs(240);
/// How long the last keys stay in use while the server cannot be reached.
const OUTAGE_GRACE: Duration = Duration::from_secs(3600);
/// Tokens with made-up key ids cannot make the node ask more often than this.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// The keys cannot be fetched, so a token can be neither accepted nor refused.
#[derive(Debug, thiserror::Error)]
#[error("The token cannot be checked now, because the authorization server's keys cannot be fetched")]
pub struct KeysUnavailable;

pub struct KeySet {
    url: String,
    state: Mutex<KeyCache>,
    /// One fetch at a time.
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct KeyCache {
    keys: Vec<SigningKey>,
    fetched: Option<Instant>,
    /// The end of the last fetch, if that failed.
    failed: Option<Instant>,
}

struct SigningKey {
    id: Option<String>,
    key: DecodingKey,
}

impl KeyCache {
    fn keys_for(&self, header: &Header) -> Vec<DecodingKey> {
        let fits = |key: &&SigningKey| {
            key.key.family() == header.alg.family() && (header.kid.is_none() || key.id == header.kid)
        };
        self.keys.iter().filter(fits).map(|key| key.key.clone()).collect()
    }

    fn age(&self) -> Duration {
        self.fetched.map_or(Duration::MAX, |at| at.elapsed())
    }

    /// Whether the cached keys may be used without a fetch. During an outage, only one token waits for each retry.
    fn is_usable(&self) -> bool {
        let is_outage = self.failed.is_some_and(|at| at.elapsed() <= STALE_AFTER);
        let max_age = if is_outage { OUTAGE_GRACE } else { STALE_AFTER };
        self.age() <= max_age
    }
}

impl KeySet {
    pub fn new(url: String) -> Self {
        Self { url, state: Mutex::default(), fetching: tokio::sync::Mutex::new(()) }
    }

    /// The keys that could have signed a token with this header. It is empty if the server has none.
    pub async fn keys_for(self: &Arc<Self>, header: &Header) -> Result<Vec<DecodingKey>, KeysUnavailable> {
        {
            let state = self.state.lock();
            let keys = state.keys_for(header);
            if !keys.is_empty() && state.is_usable() {
                if state.age() > REFRESH_AFTER {
                    let key_set = self.clone();
                    tokio::spawn(async move { key_set.refresh().await });
                }
                return Ok(keys);
            }
        }
        self.refresh().await;
        let state = self.state.lock();
        let keys = state.keys_for(header);
        if state.failed.is_some() && (keys.is_empty() || !state.is_usable()) {
            return Err(KeysUnavailable);
        }
        Ok(keys)
    }

    async fn refresh(&self) {
        let _fetching = self.fetching.lock().await;
        let last_try = {
            let state = self.state.lock();
            state.failed.or(state.fetched)
        };
        if last_try.is_some_and(|at| at.elapsed() <= MIN_FETCH_INTERVAL) {
            return;
        }
        match self.fetch().await {
            Ok(keys) => *self.state.lock() = KeyCache { keys, fetched: Some(Instant::now()), failed: None },
            Err(error) => {
                tracing::warn!("cannot fetch the keys in `jwks`: {error:#}");
                self.state.lock().failed = Some(Instant::now());
            }
        }
    }

    async fn fetch(&self) -> Result<Vec<SigningKey>> {
        let url = Url::parse(&self.url)?;
        let client = crate::net::http_client::builder(&url)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(FETCH_TIMEOUT)
            .build()?;
        let set: Value = client.get(url).send().await?.error_for_status()?.json().await?;
        let listed = set["keys"].as_array().context("it has no `keys`")?;
        // One key of a kind that is not known here must not spoil the others.
        let usable = listed.iter().filter(|key| key["use"] != "enc").filter_map(|key| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            Some(SigningKey { key: DecodingKey::from_jwk(&key).ok()?, id: key.common.key_id })
        });
        Ok(usable.collect())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use hivemesh_addon_sdk::json;
    use jsonwebtoken::Algorithm;

    use super::*;

    /// Serves each of these key sets once, and is then away.
    fn serve(key_ids: &'static [&'static str]) -> Arc<KeySet> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (id, stream) in key_ids.iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                let keys = json!({"keys": [{"kty": "RSA", "kid": id, "n": "AQAB", "e": "AQAB"}]});
                write!(stream, "HTTP/1.0 200 OK\r\n\r\n{keys}").unwrap();
            }
        });
        Arc::new(KeySet::new(url))
    }

    async fn has_key(key_set: &Arc<KeySet>, id: &str) -> Option<bool> {
        let header = Header { kid: Some(id.to_owned()), ..Header::new(Algorithm::RS256) };
        key_set.keys_for(&header).await.ok().map(|keys| !keys.is_empty())
    }

    async fn stay_idle(time: Duration) {
        tokio::time::pause();
        tokio::time::advance(time + Duration::from_secs(1)).await;
        tokio::time::resume();
    }

    #[tokio::test]
    async fn the_first_token_after_an_idle_time_does_not_pass_on_a_withdrawn_key() {
        let key_set = serve(&["old", "new"]);
        assert_eq!(has_key(&key_set, "old").await, Some(true));
        stay_idle(STALE_AFTER).await;
        assert_eq!(has_key(&key_set, "old").await, Some(false));
    }

    #[tokio::test]
    async fn in_an_outage_known_keys_last_for_an_hour_and_other_tokens_are_undecided() {
        let key_set = serve(&["old"]);
        assert_eq!(has_key(&key_set, "old").await, Some(true));
        stay_idle(STALE_AFTER).await;
        assert_eq!((has_key(&key_set, "old").await, has_key(&key_set, "new").await), (Some(true), None));
        stay_idle(OUTAGE_GRACE).await;
        assert_eq!(has_key(&key_set, "old").await, None);
    }
}
