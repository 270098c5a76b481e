//! Who a caller is, and what it may do. The access file is followed as it changes.

mod file;
mod jwt;
mod key_set;
mod policy;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use arc_swap::ArcSwap;
use file::File;
use hivemesh_addon_sdk::Value;
pub use jwt::METADATA_PATH;
use jwt::Verifier;
pub use policy::Caller;
use policy::{Policy, Principal};
use quick_cache::sync::Cache;
use tokio::sync::watch;

use crate::telemetry::audit;

const POLL: Duration = Duration::from_millis(500);
/// Checking a signature costs many times what a call does, so a token's outcome is kept for this long.
const TOKENS_LAST: Duration = Duration::from_secs(60);
const MOST_TOKENS: usize = 10_000;

pub struct Access {
    /// It is settled at the start: listeners depend on it.
    pub is_required: bool,
    current: ArcSwap<Version>,
    changes: watch::Sender<()>,
}

struct Version {
    text: String,
    policy: Policy,
    verifier: Option<Arc<Verifier>>,
    anonymous: Arc<Caller>,
    known: Cache<Box<str>, (Arc<Caller>, SystemTime)>,
}

/// Why a request has no caller.
pub enum Denial {
    Challenge(Challenge),
    /// Its token may be good, so the client should try again with the same.
    Undecided(String),
}

/// Why a token is missing or refused, and the `WWW-Authenticate` header that says how to get one.
pub struct Challenge {
    pub why: String,
    pub header: String,
}

/// An API key's SHA-256 digest. Keys are random and long, so a slow hash would add nothing.
pub fn digest(key: &str) -> String {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key.as_bytes())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl Version {
    fn new(text: String, file: File, earlier: Option<&Self>) -> Self {
        let verifier = file.jwt.clone().map(toml::Spanned::into_inner).map(|jwt| {
            earlier
                .and_then(|it| it.verifier.as_ref())
                .filter(|earlier| earlier.settings == jwt)
                .cloned()
                .unwrap_or_else(|| Arc::new(Verifier::new(jwt)))
        });
        let policy = Policy::new(file).after(earlier.map(|it| &it.policy));
        Self {
            text,
            verifier,
            anonymous: Arc::new(policy.caller(Principal::default(), None)),
            policy,
            known: Cache::new(MOST_TOKENS),
        }
    }

    async fn identify(&self, token: &str) -> Result<Principal, Denial> {
        let outcome = match (self.policy.keys.get(&digest(token)), &self.verifier) {
            (Some(key), _) => Ok(Principal {
                name: Some(format!("key:{}", key.name).into()),
                scopes: key.scopes.clone(),
                ..Principal::default()
            }),
            (None, Some(verifier)) => {
                verifier.verify(token).await.map_err(|why| Denial::Undecided(why.to_string()))?
            }
            (None, None) => Err(anyhow::anyhow!("it is not a known key")),
        };
        outcome.map_err(|refusal| self.challenge(Some(refusal)))
    }

    fn challenge(&self, refusal: Option<anyhow::Error>) -> Denial {
        let mut parameters =
            self.verifier.as_ref().map_or_else(|| vec!["realm=\"hivemesh\"".to_owned()], |it| it.challenge());
        parameters.extend(refusal.as_ref().map(|_| "error=\"invalid_token\"".to_owned()));
        let why = refusal.map_or_else(
            || "Send a token as `Authorization: Bearer TOKEN`".to_owned(),
            |it| format!("The token is refused: {it}"),
        );
        Denial::Challenge(Challenge { why, header: format!("Bearer {}", parameters.join(", ")) })
    }
}

impl Access {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let text = path.map(File::text).transpose()?.unwrap_or_default();
        let file = path.map(|path| File::parse(&text, path)).transpose()?.unwrap_or_default();
        let is_required = file.has_credentials();
        Ok(Self {
            is_required,
            current: ArcSwap::from_pointee(Version::new(text, file, None)),
            changes: watch::Sender::new(()),
        })
    }

    /// Takes up each valid edit of the file. It never returns.
    pub async fn follow(self: Arc<Self>, path: PathBuf) {
        let mut complaint = None;
        loop {
            tokio::time::sleep(POLL).await;
            let problem = self.reload(&path).err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != complaint) {
                tracing::error!("the last good keys and rules stay in force: {problem}");
            }
            complaint = problem;
            self.current.load().policy.prune();
        }
    }

    fn reload(&self, path: &Path) -> Result<()> {
        let (text, current) = (File::text(path)?, self.current.load());
        // Only a text that has stood for a moment is read: the first half of a file could lack its denials.
        if text == current.text || !is_at_rest(path) {
            return Ok(());
        }
        let file = File::parse(&text, path)?;
        ensure!(
            self.is_required || !file.has_credentials(),
            "{}: turning authentication on takes a restart",
            path.display()
        );
        self.current.store(Arc::new(Version::new(text, file, Some(&current))));
        self.changes.send_replace(());
        tracing::info!("{} is reloaded", path.display());
        audit::record("access_reloaded", || serde_json::json!({"file": path.to_string_lossy()}));
        Ok(())
    }

    /// Signals each new version of the rules.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Whoever holds the node's standard input or its private socket, and everyone where nobody authenticates.
    pub fn anonymous(&self) -> Arc<Caller> {
        self.current.load().anonymous.clone()
    }

    pub async fn authenticate(&self, token: Option<&str>) -> Result<Arc<Caller>, Denial> {
        let (version, now) = (self.current.load(), SystemTime::now());
        let token = match token {
            _ if !self.is_required => return Ok(version.anonymous.clone()),
            token => token.ok_or_else(|| version.challenge(None))?,
        };
        if let Some((caller, _)) = version.known.get(token).filter(|(_, until)| *until > now) {
            return Ok(caller);
        }
        let version = arc_swap::Guard::into_inner(version);
        let principal = Box::pin(version.identify(token)).await?;
        let until = principal.expires.into_iter().fold(now + TOKENS_LAST, SystemTime::min);
        let caller = Arc::new(version.policy.caller(principal, Some(token)));
        version.known.insert(token.into(), (caller.clone(), until));
        Ok(caller)
    }

    /// The same caller under today's rules, for a stream that outlives its request. `None` once its token is no good.
    pub async fn renew(&self, caller: &Caller) -> Option<Arc<Caller>> {
        match &caller.token {
            Some(token) => self.authenticate(Some(token)).await.ok(),
            None => Some(self.anonymous()),
        }
    }

    /// What `METADATA_PATH` serves, if tokens are accepted.
    pub fn metadata(&self) -> Option<Value> {
        self.current.load().verifier.as_ref().map(|verifier| verifier.metadata())
    }
}

fn is_at_rest(path: &Path) -> bool {
    let age = path.metadata().and_then(|it| it.modified()).ok().and_then(|modified| modified.elapsed().ok());
    age.is_none_or(|age| age > POLL / 2)
}
