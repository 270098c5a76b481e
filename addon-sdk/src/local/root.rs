//! The folder that a client's paths must stay in.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// A folder, and the guard that keeps paths inside it. The default one refuses every path.
///
/// A path is checked when it is resolved, so this is no defence against someone who can swap the folder's
/// symbolic links at that moment.
#[derive(Clone, Debug, Default)]
pub struct Root(PathBuf);

impl Root {
    /// A relative `folder` starts from the working folder.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let refuse = |why: &str| Error::new(format!("its `root`, {}, {why}", folder.display()));
        let real = match folder.canonicalize() {
            Ok(real) if real.is_dir() => real,
            _ => return Err(refuse("is no folder")),
        };
        // Service managers and desktop clients start programs in `/`.
        if folder.is_relative() && real.parent().is_none() {
            return Err(refuse("is the whole disk here: give the project's full path"));
        }
        Ok(Self(real))
    }

    /// The folder, with no symbolic links.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The real path of a file or folder inside. It is absolute, so no program takes it for an option.
    /// What is missing and what is outside get the same error, which tells nothing about the rest of the disk.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        let is_inside = |real: &Path| self.0.is_absolute() && real.starts_with(&self.0);
        match self.0.join(path).canonicalize() {
            Ok(real) if is_inside(&real) && (real.is_file() || real.is_dir()) => Ok(real),
            _ => Err(Error::invalid_params(format!("{path:?} is no file or folder inside the root"))),
        }
    }

    /// Like [`Root::resolve`], for a file only.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let real = self.resolve(&path)?;
        if !real.is_file() {
            return Err(Error::invalid_params(format!("{:?} is a folder, not a file", path.as_ref())));
        }
        Ok(real)
    }

    /// A path as a client would write it: from the root if it is inside, or else unchanged.
    pub fn relative(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        path.strip_prefix(&self.0).unwrap_or(path).to_string_lossy().into_owned()
    }
}
