//! Who a caller is, and what it may do. The access file is followed as it changes.

mod file;
mod jwt;
mod key_set;
mod policy;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use file::AccessFile;
use hivemesh_addon_sdk::Value;
use hivemesh_addon_sdk::followed::FollowedFiles;
pub use jwt::METADATA_PATH;
use jwt::{TokenError, Verifier};
pub use policy::Caller;
use policy::{Policy, Principal};
use quick_cache::sync::Cache;
use tokio::sync::watch;

use crate::open_writers::OpenWriters;
use crate::telemetry::audit;
use crate::text_file::{MAX_FILE_SIZE, decode, read_bytes};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Checking a signature costs many times what a call does, so a token's outcome is kept for this long.
const TOKEN_CACHE_TTL: Duration = Duration::from_secs(60);
const MAX_CACHED_TOKENS: usize = 10_000;

pub struct Access {
    /// Whether callers must authenticate. It is fixed at startup, because the listeners depend on it.
    pub is_required: bool,
    current: ArcSwap<LoadedFile>,
    changes: watch::Sender<()>,
}

/// One version of the access file, and the callers that have authenticated under it.
struct LoadedFile {
    policy: Policy,
    verifier: Option<Arc<Verifier>>,
    anonymous: Arc<Caller>,
    token_cache: Cache<Box<str>, CachedCaller>,
}

#[derive(Clone)]
struct CachedCaller {
    caller: Arc<Caller>,
    valid_until: SystemTime,
}

/// Why a request has no caller.
pub enum Denial {
    Challenge(Challenge),
    /// The token cannot be checked now. It may be valid, so the client should retry with it.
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

impl LoadedFile {
    fn new(file: AccessFile, previous: Option<&Self>) -> Self {
        let previous_verifier = previous.and_then(|previous| previous.verifier.as_ref());
        let verifier = file.jwt.as_ref().map(|jwt| match previous_verifier {
            // Reusing it keeps the signing keys that it has fetched.
            Some(verifier) if verifier.settings == *jwt.get_ref() => verifier.clone(),
            _ => Arc::new(Verifier::new(jwt.get_ref().clone())),
        });
        let mut policy = Policy::new(file);
        if let Some(previous) = previous {
            policy = policy.keeping_counts_of(&previous.policy);
        }
        Self {
            verifier,
            anonymous: Arc::new(policy.caller(Principal::default(), None)),
            policy,
            token_cache: Cache::new(MAX_CACHED_TOKENS),
        }
    }

    async fn identify(&self, token: &str) -> Result<Principal, TokenError> {
        if let Some(key) = self.policy.keys.get(&digest(token)) {
            return Ok(Principal {
                name: Some(format!("key:{}", key.name).into()),
                scopes: key.scopes.clone(),
                ..Principal::default()
            });
        }
        match &self.verifier {
            Some(verifier) => verifier.verify(token).await,
            None => Err(TokenError::UnknownApiKey),
        }
    }

    /// The denial of a request whose token has this error, or that has no token.
    fn denial(&self, error: Option<TokenError>) -> Denial {
        let mut parameters = match &self.verifier {
            Some(verifier) => verifier.challenge(),
            None => vec!["realm=\"hivemesh\"".to_owned()],
        };
        let why = match error {
            Some(TokenError::KeysUnavailable(error)) => return Denial::Undecided(error.to_string()),
            Some(error) => {
                parameters.push("error=\"invalid_token\"".to_owned());
                format!("The token is refused: {error}")
            }
            None => "Send a token as `Authorization: Bearer TOKEN`".to_owned(),
        };
        Denial::Challenge(Challenge { why, header: format!("Bearer {}", parameters.join(", ")) })
    }
}

impl Access {
    /// For a node with no access file.
    pub fn unrestricted() -> Arc<Self> {
        Self::new(AccessFile::default())
    }

    /// Reads the file, and starts a task that applies each valid edit of it.
    pub fn follow(path: &Path) -> Result<Arc<Self>> {
        let file = FollowedFiles::open(vec![path.to_owned()], |path| read_bytes(path, MAX_FILE_SIZE))?;
        let access = Self::new(parse(&file)?);
        tokio::spawn(access.clone().apply_edits(file));
        Ok(access)
    }

    fn new(file: AccessFile) -> Arc<Self> {
        Arc::new(Self {
            is_required: file.has_credentials(),
            current: ArcSwap::from_pointee(LoadedFile::new(file, None)),
            changes: watch::Sender::new(()),
        })
    }

    async fn apply_edits(self: Arc<Self>, mut file: FollowedFiles) {
        let watched = OpenWriters::of_file(file.path()).inspect_err(|error| {
            tracing::warn!(
                "replace {} only by renaming, since it cannot be watched: {error}",
                file.path().display()
            );
        });
        let mut last_error = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Ok((writers, _)) = &watched {
                writers.wait_until_closed().await;
            }

            let error = self.reload(&mut file).err().map(|error| format!("{error:#}"));
            if error != last_error
                && let Some(error) = &error
            {
                tracing::error!("the last good keys and rules stay in force: {error}");
            }
            last_error = error;
            self.current.load().policy.prune();
        }
    }

    fn reload(&self, followed: &mut FollowedFiles) -> Result<()> {
        if !followed.refresh()? {
            return Ok(());
        }
        let path = followed.path();
        let file = parse(followed)?;
        ensure!(
            self.is_required || !file.has_credentials(),
            "{}: turning authentication on takes a restart",
            path.display()
        );
        self.current.store(Arc::new(LoadedFile::new(file, Some(&self.current.load()))));
        self.changes.send_replace(());
        tracing::info!("{} is reloaded", path.display());
        audit::record("access_reloaded", || serde_json::json!({"file": path.to_string_lossy()}));
        Ok(())
    }

    /// Signals each new version of the rules.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The caller on the node's standard input or private socket, and on any port if authentication is off.
    pub fn anonymous(&self) -> Arc<Caller> {
        self.current.load().anonymous.clone()
    }

    pub async fn authenticate(&self, token: Option<&str>) -> Result<Arc<Caller>, Denial> {
        let loaded = self.current.load();
        if !self.is_required {
            return Ok(loaded.anonymous.clone());
        }
        let Some(token) = token else { return Err(loaded.denial(None)) };
        let now = SystemTime::now();
        if let Some(cached) = loaded.token_cache.get(token)
            && cached.valid_until > now
        {
            return Ok(cached.caller);
        }
        // A guard must not be held for long, and verifying may wait for the network.
        let loaded = arc_swap::Guard::into_inner(loaded);
        let principal = Box::pin(loaded.identify(token)).await.map_err(|error| loaded.denial(Some(error)))?;
        let mut valid_until = now + TOKEN_CACHE_TTL;
        if let Some(expires) = principal.expires {
            valid_until = valid_until.min(expires);
        }
        let caller = Arc::new(loaded.policy.caller(principal, Some(token)));
        loaded.token_cache.insert(token.into(), CachedCaller { caller: caller.clone(), valid_until });
        Ok(caller)
    }

    /// The same caller under the current rules, for a long-lived stream. `None` once its token is no longer valid.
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

fn parse(file: &FollowedFiles) -> Result<AccessFile> {
    let path = file.path();
    let text = decode(&file.contents()[0]).with_context(|| format!("cannot read {}", path.display()))?;
    AccessFile::parse(&text, path)
}
