//! What a legacy client said in its handshake. Over HTTP all of it travels in the session id, so a session works
//! on any front and outlives any restart.

use std::sync::Arc;

use aws_lc_rs::digest;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hivemesh_addon_sdk::{Client, ClientId, Error, Json, Object, Result};

use crate::access::Caller;
use crate::mcp::Revision;
use crate::private::nonce;

/// For each of the capabilities and the client's description. Proxies limit a header to a few KiB.
const MAX_PART_SIZE: usize = 1024;

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub revision: Revision,
    pub caller: Arc<Caller>,
}

/// What is derived from a session id's nonce and its caller.
struct SessionDigest {
    /// Addons see this, so it must not reveal the nonce.
    client: ClientId,
    /// Ties the session id to its caller. Forging it gains nothing: another caller's `client` would still differ.
    tag: u32,
}

impl SessionDigest {
    fn new(nonce: &str, caller: &Caller) -> Self {
        let mut digest = digest::Context::new(&digest::SHA256);
        digest.update(nonce.as_bytes());
        digest.update(b".");
        if let Some(name) = caller.name() {
            digest.update(name.as_bytes());
        }
        let number =
            u128::from_le_bytes(*digest.finish().as_ref().first_chunk().expect("a digest has 32 bytes"));
        Self { client: ClientId(number as u64), tag: (number >> 64) as u32 }
    }
}

/// An object among `params`. If it is too large only its `essentials` are kept, and if they are too large, nothing.
fn bounded_part(params: &Object, key: &str, essentials: &[&str]) -> Option<Json> {
    let whole = params.get(key)?.object()?;
    let fits = whole.size() <= MAX_PART_SIZE;
    let kept = whole.iter().filter(|(key, _)| fits || essentials.contains(&&**key));
    let kept: Object = kept.map(|(key, value)| (key.into_owned(), value.clone())).collect();
    if kept.size() > MAX_PART_SIZE {
        return None;
    }
    Some(kept.to_json())
}

fn decode_part(part: &str) -> Option<Json> {
    let text = BASE64.decode(part).ok()?;
    Json::from_text(text).ok().filter(Json::is_object)
}

impl Session {
    /// A client of which nothing is known but its caller.
    pub fn stateless(revision: Revision, caller: Arc<Caller>) -> Self {
        let client =
            Client { id: ClientId(fastrand::u64(..)), caller: caller.name().cloned(), ..Client::default() };
        Self { client, revision, caller }
    }

    /// Takes in the params of `initialize`. A revision that is not known is answered with the latest that is.
    pub fn initialize(&mut self, params: &Object) -> Result<()> {
        let asked = params
            .string("protocolVersion")
            .ok_or_else(|| Error::invalid_params("`protocolVersion` is missing"))?;
        self.revision = match Revision::parse(&asked) {
            Some(revision) if !revision.is_modern() => revision,
            _ => Revision::LAST_LEGACY,
        };
        self.client.capabilities =
            bounded_part(params, "capabilities", &["elicitation", "sampling", "roots"])
                .unwrap_or(Json::EMPTY_OBJECT);
        self.client.info = bounded_part(params, "clientInfo", &["name", "version"]);
        Ok(())
    }

    /// A new session id that holds this session.
    pub fn issue_id(&self) -> String {
        let info = self.client.info.as_ref().map(|info| BASE64.encode(info.as_bytes())).unwrap_or_default();
        let nonce = format!("{:032x}", nonce());
        let tag = SessionDigest::new(&nonce, &self.caller).tag;
        let capabilities = BASE64.encode(self.client.capabilities.as_bytes());
        format!("{nonce}.{tag}.{}.{capabilities}.{info}", self.revision.as_str())
    }

    /// `None` for an id that is malformed, or was issued to another caller.
    pub fn from_id(id: &str, caller: Arc<Caller>) -> Option<Self> {
        let mut parts = id.split('.');
        let expected = SessionDigest::new(parts.next()?, &caller);
        let tag: u32 = parts.next()?.parse().ok()?;
        let revision = Revision::parse(parts.next()?)?;
        if tag != expected.tag || revision.is_modern() {
            return None;
        }
        let capabilities = decode_part(parts.next()?)?;
        let info = parts.next().and_then(decode_part);
        let client = Client {
            id: expected.client,
            caller: caller.name().cloned(),
            capabilities,
            info,
            lasts: true,
            local: false,
        };
        Some(Self { client, revision, caller })
    }
}
