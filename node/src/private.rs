//! Folders that only the current user can read, and unguessable numbers for use as secrets.

use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const MODE: u32 = 0o700;

pub fn folder_mode() -> Permissions {
    Permissions::from_mode(MODE)
}

pub fn create_folder(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(MODE).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// The user's folder for hivemesh's state.
pub fn state_home() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = configured.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(home.context("there is no home folder: set HOME or XDG_STATE_HOME")?.join("hivemesh"))
}

/// A number that nobody can guess.
pub fn nonce() -> u128 {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    u128::from_ne_bytes(bytes)
}
