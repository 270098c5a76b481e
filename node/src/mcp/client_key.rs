//! Tells clients apart across their calls, though a modern HTTP client has no session.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use hivemesh_addon_sdk::{Client, ClientId};

/// A client is its caller. The anonymous caller is its session, or else its `clientInfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientKey {
    Caller(Arc<str>),
    Session(ClientId),
    /// A hash of the `clientInfo`, which is the same on every front.
    Named(u64),
}

impl ClientKey {
    pub fn of(client: &Client) -> Self {
        match &client.caller {
            Some(caller) => Self::Caller(caller.clone()),
            None if client.lasts => Self::Session(client.id),
            None => Self::Named(BuildHasherDefault::<DefaultHasher>::new().hash_one(&client.info)),
        }
    }

    /// `None` for the anonymous caller.
    pub fn caller(&self) -> Option<&Arc<str>> {
        match self {
            Self::Caller(caller) => Some(caller),
            Self::Session(_) | Self::Named(_) => None,
        }
    }
}
