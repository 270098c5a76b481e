//! The Emacs and the language server that the ready-made addons are tested against.

use anyhow::Result;

use crate::tools::{ensure_installed, python, with_missing_dependencies};

pub fn fetch() -> Result<()> {
    ensure_installed("emacs", &["emacs-nox", "emacs-common", "emacs-bin-common"], with_missing_dependencies)?;
    ensure_installed("pylsp", &["python-lsp-server", "pyflakes"], python)
}
