//! Something wrong with a file, in the form that `check` prints and a node logs.

use std::fmt;
use std::path::{Path, PathBuf};

use hivemesh_addon_sdk::AddonId;

use crate::manifest::Severity;

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Problem {
    pub severity: Severity,
    #[serde(serialize_with = "displayed")]
    pub file: PathBuf,
    pub line: Option<usize>,
    pub addon: Option<AddonId>,
    pub message: String,
    pub hint: String,
}

fn displayed<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Problem {
    pub fn new(severity: Severity, file: &Path, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            severity,
            file: file.to_owned(),
            line: None,
            addon: None,
            message: message.into(),
            hint: hint.into(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {} ({})", self.file.display(), self.message, self.hint)
    }
}
