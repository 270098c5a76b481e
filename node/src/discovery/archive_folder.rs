//! The folder that archives are unpacked into, which several nodes may share.
//!
//! A process holds a shared lock on each unpacked folder that it uses. It also holds one on the whole folder while it
//! finds or adds an unpacked folder. Deleting takes both locks exclusively.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use hivemesh_registry::Digest;

use crate::manifest::UnpackedFolder;
use crate::private;

/// Nothing tells when another process gives up a lock, so unused folders are looked for this often.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(2);
/// Starts the name of a folder that is not complete, because it is being unpacked or deleted.
const DRAFT_PREFIX: &str = ".tmp";
const DIGEST_LENGTH: usize = 32;

#[derive(Clone)]
pub struct ArchiveFolder {
    path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot delete unused archives at {}: {cause}", path.display())]
pub struct CleanupError {
    path: PathBuf,
    cause: io::Error,
}

impl ArchiveFolder {
    /// It is created on first use.
    pub fn in_state_dir(state_dir: &Path) -> Self {
        let path = state_dir.join("archives");
        Self { path: std::path::absolute(&path).unwrap_or(path) }
    }

    /// The folder for an archive's content. If there is none, `unpack` fills a draft, which then becomes that folder.
    pub fn get_or_add(
        &self,
        content: &Digest,
        unpack: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<UnpackedFolder> {
        private::create_folder(&self.path)?;
        let lock = File::open(&self.path)?;
        lock.lock_shared()?;
        let folder = self.path.join(content.as_str());
        if !folder.is_dir() {
            let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(&self.path)?;
            unpack(draft.path())?;
            // Another node that shares the state folder may have been quicker.
            if let Err(error) = fs::rename(draft.path(), &folder)
                && !folder.is_dir()
            {
                return Err(error.into());
            }
        }
        Ok(UnpackedFolder::lock(folder)?)
    }

    /// Deletes unused folders now and from time to time. It never ends.
    pub async fn keep_clean(self) {
        let mut is_failing = false;
        loop {
            let folder = self.clone();
            if let Ok(outcome) = tokio::task::spawn_blocking(move || folder.delete_unused()).await {
                if let Err(error) = &outcome
                    && !is_failing
                {
                    tracing::warn!("{error}");
                }
                is_failing = outcome.is_err();
            }
            tokio::time::sleep(CLEANUP_INTERVAL).await;
        }
    }

    /// Deletes the drafts and unpacked folders that no process uses. One that cannot be deleted keeps no other.
    pub fn delete_unused(&self) -> Result<(), CleanupError> {
        let failed = |cause| CleanupError { path: self.path.clone(), cause };
        let Some(_lock) = lock_if_unused(&self.path).map_err(failed)? else { return Ok(()) };
        let mut outcome = Ok(());
        for entry in fs::read_dir(&self.path).map_err(failed)?.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && let Some(name) = entry.file_name().to_str()
                && let Err(cause) = self.delete_if_unused(name)
            {
                outcome = Err(CleanupError { path: entry.path(), cause });
            }
        }
        outcome
    }

    /// A folder with a name that no node gives is the user's, and stays.
    fn delete_if_unused(&self, name: &str) -> io::Result<()> {
        let path = self.path.join(name);
        if name.starts_with(DRAFT_PREFIX) {
            return fs::remove_dir_all(path);
        }
        let is_digest = name.len() == DIGEST_LENGTH && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_digest && let Some(_lock) = lock_if_unused(&path)? {
            // After a crash, a half deleted folder must not pass for a complete one.
            let draft = self.path.join(format!("{DRAFT_PREFIX}{:x}", fastrand::u64(..)));
            fs::rename(path, &draft)?;
            fs::remove_dir_all(draft)?;
        }
        Ok(())
    }
}

/// An exclusive lock on `folder`. `None` if it is in use or does not exist.
fn lock_if_unused(folder: &Path) -> io::Result<Option<File>> {
    let file = match File::open(folder) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
    };
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
