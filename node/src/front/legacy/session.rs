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
const LONGEST_PART: usize = 1024;

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub revision: Revision,
    pub caller: Arc<Caller>,
}

/// A client's id, and a tag that ties its session id to its caller. Addons see the first, so it must not give
/// away the nonce. Forging the second gains nothing: another caller's id would still differ.
fn derive(nonce: &str, caller: &Caller) -> (ClientId, u32) {
    let mut digest = digest::Context::new(&digest::SHA256);
    [nonce, ".", caller.name().map_or("", |name| name)]
        .iter()
        .for_each(|part| digest.update(part.as_bytes()));
    let number = u128::from_le_bytes(*digest.finish().as_ref().first_chunk().expect("a digest has 32 bytes"));
    (ClientId(number as u64), (number >> 64) as u32)
}

impl Session {
    /// A client of which nothing is known but its caller.
    pub fn stranger(revision: Revision, caller: Arc<Caller>) -> Self {
        let client =
            Client { id: ClientId(fastrand::u64(..)), caller: caller.name().cloned(), ..Client::default() };
        Self { client, revision, caller }
    }

    /// Takes in the params of `initialize`. A revision that is not known is answered with the latest that is.
    pub fn initialize(&mut self, params: &Object) -> Result<()> {
        let asked = params
            .string("protocolVersion")
            .ok_or_else(|| Error::invalid_params("`protocolVersion` is missing"))?;
        self.revision = Revision::parse(&asked).filter(|it| !it.is_modern()).unwrap_or(Revision::LAST_LEGACY);
        let part = |key, essentials: &[&str]| {
            let whole = params.get(key)?.object()?;
            let trimmed =
                whole.iter().filter(|(key, _)| whole.size() <= LONGEST_PART || essentials.contains(&&**key));
            let trimmed: Object = trimmed.map(|(key, value)| (key.into_owned(), value.clone())).collect();
            (trimmed.size() <= LONGEST_PART).then(|| trimmed.to_json())
        };
        self.client.capabilities =
            part("capabilities", &["elicitation", "sampling", "roots"]).unwrap_or(Json::EMPTY_OBJECT);
        self.client.info = part("clientInfo", &["name", "version"]);
        Ok(())
    }

    /// A new session id that holds this session.
    pub fn issue_id(&self) -> String {
        let info = self.client.info.as_ref().map(|info| BASE64.encode(info.as_bytes())).unwrap_or_default();
        let (nonce, capabilities) =
            (format!("{:032x}", nonce()), BASE64.encode(self.client.capabilities.as_bytes()));
        format!("{nonce}.{}.{}.{capabilities}.{info}", derive(&nonce, &self.caller).1, self.revision.as_str())
    }

    /// `None` for an id that is malformed, or was issued to another caller.
    pub fn from_id(id: &str, caller: Arc<Caller>) -> Option<Self> {
        let mut parts = id.split('.');
        let ((id, expected), tag) = (derive(parts.next()?, &caller), parts.next()?.parse().ok());
        let revision =
            Revision::parse(parts.next()?).filter(|it| !it.is_modern() && tag == Some(expected))?;
        let mut object = || Json::from_text(BASE64.decode(parts.next()?).ok()?).ok().filter(Json::is_object);
        let client = Client {
            id,
            caller: caller.name().cloned(),
            capabilities: object()?,
            info: object(),
            lasts: true,
            local: false,
        };
        Some(Self { client, revision, caller })
    }
}
