//! The PEM files that one signal's variables name, followed as they are renewed.

use std::path::PathBuf;
use std::{fs, io};

use hivemesh_addon_sdk::followed::{FollowedFiles, ReadError};

use super::signal::Signal;
use crate::telemetry::variables;

const AUTHORITY: &str = "CERTIFICATE";
const CLIENT_CERTIFICATE: &str = "CLIENT_CERTIFICATE";
const CLIENT_KEY: &str = "CLIENT_KEY";

#[derive(Debug, thiserror::Error)]
pub enum TlsFileError {
    #[error("cannot read the file in {variable}: {cause}")]
    Open { variable: String, cause: io::Error },
    #[error(transparent)]
    Read(#[from] ReadError),
}

pub struct TlsFiles {
    /// The setting that names each of `files`.
    settings: Vec<&'static str>,
    files: FollowedFiles,
}

impl TlsFiles {
    pub fn open(signal: Signal) -> Result<Self, TlsFileError> {
        let mut settings = Vec::new();
        let mut paths = Vec::new();
        for setting in [AUTHORITY, CLIENT_CERTIFICATE, CLIENT_KEY] {
            let variable = signal.variable(setting);
            let Some(path) = variables::text(&variable) else { continue };
            // This error names the variable and not its value, which may be a key that was given by mistake.
            fs::File::open(&path).map_err(|cause| TlsFileError::Open { variable, cause })?;
            settings.push(setting);
            paths.push(PathBuf::from(path));
        }
        Ok(Self { settings, files: FollowedFiles::open(paths, |path| fs::read(path))? })
    }

    /// Reads the files again, and returns whether they have changed. One may be missing during a renewal, which
    /// counts as no change.
    pub fn refresh(&mut self) -> bool {
        self.files.refresh().unwrap_or(false)
    }

    pub fn authority(&self) -> Option<&[u8]> {
        self.content(AUTHORITY)
    }

    /// The client's certificate and its key.
    pub fn identity(&self) -> Option<(&[u8], &[u8])> {
        self.content(CLIENT_CERTIFICATE).zip(self.content(CLIENT_KEY))
    }

    fn content(&self, setting: &str) -> Option<&[u8]> {
        let index = self.settings.iter().position(|known| *known == setting)?;
        Some(&self.files.contents()[index])
    }
}
