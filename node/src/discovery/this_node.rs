//! What reading files needs to know of the node that reads them: how to recognise itself.

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use hivemesh_registry::Digest;
use reqwest::Url;

use crate::net::http_client::is_loopback;

/// The variable that holds a digest of each server list whose entries have led to this process.
pub const PARENT_LISTS: &str = "HIVEMESH_LISTS_ABOVE";

/// Unset under `check`, where there is no node.
static THIS: OnceLock<ThisNode> = OnceLock::new();

pub struct ThisNode {
    pub listen: Option<SocketAddr>,
}

impl ThisNode {
    /// Records the node's settings for this process. Fails if one of `paths` is a server list whose own entry has
    /// started this process, directly or through a wrapper.
    pub fn install(self, paths: &[PathBuf]) -> Result<()> {
        let parents = env::var(PARENT_LISTS).unwrap_or_default();
        if let Some(list) = paths.iter().find(|path| parents.contains(path_digest(path).as_str())) {
            bail!(
                "an entry of {} has started hivemesh itself on that list: disable the entry",
                list.display()
            );
        }
        THIS.get_or_init(|| self);
        Ok(())
    }
}

fn path_digest(list: &Path) -> Digest {
    Digest::of(list.canonicalize().as_deref().unwrap_or(list).as_os_str().as_encoded_bytes())
}

/// The value of [`PARENT_LISTS`] for the servers of `list`.
pub fn parent_lists_with(list: &Path) -> String {
    format!("{}{}", env::var(PARENT_LISTS).unwrap_or_default(), path_digest(list))
}

/// Whether a command, or a URL, plainly leads to hivemesh.
pub fn is_named_by(words: impl Iterator<Item = String>) -> bool {
    let listen = THIS.get().and_then(|node| node.listen).unwrap_or(([127, 0, 0, 1], 7700).into());
    let is_here = |host: &str| {
        let is_local = listen.ip().is_unspecified() || listen.ip().is_loopback();
        host.trim_matches(['[', ']']) == listen.ip().to_string()
            || (is_local && is_loopback(host) && !host.starts_with("127."))
    };
    words.enumerate().any(|(index, word)| match Url::parse(&word) {
        Ok(url) => url.port() == Some(listen.port()) && url.host_str().is_some_and(is_here),
        Err(_) => index == 0 && Path::new(&word).file_stem().is_some_and(|name| name == "hivemesh"),
    })
}
