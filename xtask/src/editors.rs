//! The Emacs and the language server that the ready-made addons are tested against.

use anyhow::Result;

use crate::tools::{once, python, with_missing_dependencies};

pub fn fetch() -> Result<()> {
    once("emacs", &["emacs-nox", "emacs-common", "emacs-bin-common"], with_missing_dependencies)?;
    once("pylsp", &["python-lsp-server", "pyflakes"], python)
}
