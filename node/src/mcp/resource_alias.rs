//! A second URI for a resource, for when two entries of server lists have the same one.

use hivemesh_addon_sdk::AddonId;

const START: &str = "hivemesh-entry://";

pub fn new(addon: &AddonId, uri: &str) -> String {
    format!("{START}{addon}/{uri}")
}

/// The URI that `alias` stands for, or `None` if it is no alias.
pub fn original(alias: &str) -> Option<&str> {
    let (_addon, uri) = alias.strip_prefix(START)?.split_once('/')?;
    Some(uri)
}
