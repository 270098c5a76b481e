//! `requestState`: an addon's state, with the instance that it came from, signed so that any front can trust it.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hivemesh_addon_sdk::{AddonId, Call, Error, Json, Result};
use hivemesh_registry::NodeName;
use serde::{Deserialize, Serialize};

use crate::mcp;
use crate::router::View;

const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Where a call's next round goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Continuation {
    pub addon: AddonId,
    pub node: NodeName,
    pub parked: bool,
    /// A parked call's questions go to this client alone.
    pub client: u64,
    pub state: Option<String>,
}

fn key(view: &View) -> Result<hmac::Key> {
    let mesh = view.snapshot.mesh.as_ref().ok_or_else(|| Error::new("the registry has not been read"))?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, mesh.seal_key.as_bytes()))
}

/// The signature covers the method, the name and the caller, so that the state is no good for another call or to anyone else.
fn signed_text(call: &Call, payload: &str) -> Json {
    Json::of(&(mcp::method_name(call.method), &call.name, &call.client.caller, payload))
}

impl Continuation {
    pub fn seal(&self, call: &Call, view: &View) -> Result<String> {
        let payload = BASE64.encode(Json::of(&(SystemTime::now() + LIFETIME, self)).as_bytes());
        let signature = hmac::sign(&key(view)?, signed_text(call, &payload).as_bytes());
        Ok(format!("{payload}.{}", BASE64.encode(signature)))
    }

    pub fn open(sealed: &Json, call: &Call, view: &View) -> Result<Self> {
        let key = key(view)?;
        let open = || {
            let sealed = sealed.string()?;
            let (payload, signature) = sealed.split_once('.')?;
            hmac::verify(&key, signed_text(call, payload).as_bytes(), &BASE64.decode(signature).ok()?)
                .ok()?;
            let (expiry, continuation): (SystemTime, Self) =
                serde_json::from_slice(&BASE64.decode(payload).ok()?).ok()?;
            (expiry > SystemTime::now()).then_some(continuation)
        };
        open().ok_or_else(|| {
            Error::invalid_params("`requestState` is altered, expired or from another call or caller")
        })
    }
}
