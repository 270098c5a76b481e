//! `requestState`: an addon's state, with the instance that it came from, encrypted so that any front can
//! trust it and no client can read it. It may hold the results of nested calls.

use std::time::{Duration, SystemTime};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hivemesh_addon_sdk::{Call, Error, Json, Result};
use serde::{Deserialize, Serialize};

use crate::cluster::View;
use crate::router::Continuation;

const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// What a modern client carries from one round of a call to the next.
#[derive(Serialize, Deserialize)]
pub struct RequestState {
    #[serde(flatten)]
    pub continuation: Continuation,
    /// A parked call's questions go to this client alone.
    pub client: u64,
}

fn key(view: &View) -> Result<RandomizedNonceKey> {
    let mesh = view.snapshot.mesh.as_ref().ok_or_else(|| Error::new("the registry has not been read"))?;
    Ok(RandomizedNonceKey::new(&AES_256_GCM, digest(&SHA256, mesh.seal_key.as_bytes()).as_ref())?)
}

/// A state is tied to its method, name and caller, so that it is no good for another call or to anyone else.
fn binding(call: &Call) -> Aad<bytes::Bytes> {
    Aad::from(Json::of(&(call.method.mcp_name(), &call.name, &call.client.caller)).into_bytes())
}

impl RequestState {
    pub fn seal(&self, call: &Call, view: &View) -> Result<String> {
        let mut text = serde_json::to_vec(&(SystemTime::now() + LIFETIME, self))?;
        let nonce = key(view)?.seal_in_place_append_tag(binding(call), &mut text)?;
        Ok(BASE64.encode([nonce.as_ref(), &text[..]].concat()))
    }

    pub fn open(sealed: &Json, call: &Call, view: &View) -> Result<Self> {
        let key = key(view)?;
        let decrypt = || {
            let mut bytes = BASE64.decode(sealed.string()?.as_bytes()).ok()?;
            let (nonce, encrypted) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            let text =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), binding(call), encrypted).ok()?;
            let (expiry, state): (SystemTime, Self) = serde_json::from_slice(text).ok()?;
            if expiry > SystemTime::now() { Some(state) } else { None }
        };
        decrypt().ok_or_else(|| {
            Error::invalid_params("`requestState` is altered, expired or from another call or caller")
        })
    }
}
