//! What a legacy client said in its handshake. Over HTTP all of it travels in the session id, so a session works
//! on any front and outlives any restart.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hivemesh_addon_sdk::{Client, ClientId, Error, Json, Object, Result};

use crate::mcp::Revision;
use crate::private::nonce;

/// For each of the capabilities and the client's description. Proxies limit a header to a few KiB.
const LONGEST_PART: usize = 1024;

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub revision: Revision,
    /// Whether later messages can come from this same client.
    pub is_lasting: bool,
}

/// Addons see a client's id, so it must not give away the nonce.
pub fn client_id(nonce: &str) -> ClientId {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, nonce.as_bytes());
    ClientId(u64::from_le_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes")))
}

impl Session {
    /// A client of which nothing is known.
    pub fn stranger(revision: Revision) -> Self {
        Self {
            client: Client { id: ClientId(fastrand::u64(..)), ..Client::default() },
            revision,
            is_lasting: false,
        }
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
        format!(
            "{:032x}.{}.{}.{info}",
            nonce(),
            self.revision.as_str(),
            BASE64.encode(self.client.capabilities.as_bytes())
        )
    }

    pub fn from_id(id: &str) -> Option<Self> {
        let mut parts = id.split('.');
        let (nonce, revision, capabilities, info) =
            (parts.next()?, parts.next()?, parts.next()?, parts.next()?);
        let object = |part| Json::from_text(BASE64.decode(part).ok()?).ok().filter(Json::is_object);
        let client = Client {
            id: client_id(nonce),
            caller: None,
            capabilities: object(capabilities)?,
            info: object(info),
            local: false,
        };
        Some(Self {
            client,
            revision: Revision::parse(revision).filter(|it| !it.is_modern())?,
            is_lasting: true,
        })
    }
}
