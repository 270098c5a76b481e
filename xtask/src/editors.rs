//! The Emacs and the language server that the ready-made addons are tested against.

use std::path::Path;

use anyhow::Result;

use crate::tools::{once, python, unpack};

pub fn fetch() -> Result<()> {
    once("emacs", &["emacs-nox", "emacs-common", "emacs-bin-common"], with_missing_dependencies)?;
    once("pylsp", &["python-lsp-server", "pyflakes"], python)
}

/// apt downloads the packages, and whatever they need that the machine lacks.
fn with_missing_dependencies(place: &Path, packages: &[&str]) -> Result<()> {
    let download = "install --download-only --reinstall --no-install-recommends \
        -o Debug::NoLocking=true -o Dir::Cache::Archives=.";
    unpack(place, download, packages)
}
