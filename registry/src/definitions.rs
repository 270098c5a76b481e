//! Definitions are stored once under their digest, in parts, because they can outgrow one etcd value.

use std::fmt::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use hivemesh_addon_core::{Definitions, Identity, Json, Object};
use serde::{Deserialize, Serialize};

use crate::key::Key;

const MAX_PART_BYTES: usize = 512 << 10;

/// Names some content: the first 128 bits of its SHA-256, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub(crate) Arc<str>);

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        let mut hex = String::with_capacity(32);
        for byte in &aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, content).as_ref()[..16] {
            write!(hex, "{byte:02x}").expect("writing to a string cannot fail");
        }
        Self(hex.into())
    }

    pub fn of_identity(identity: &Identity) -> Self {
        Self::of(Json::of(identity).as_bytes())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Definitions in their stored form. A part is `None` until it has been seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    pub digest: Digest,
    pub(crate) parts: Vec<Option<Arc<str>>>,
}

impl Blob {
    pub fn new(definitions: &Definitions) -> Self {
        let text = Json::of(definitions).to_string();
        let mut rest = text.as_str();
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(MAX_PART_BYTES));
            parts.push(Some(part.into()));
            rest = after;
        }
        Self { digest: Digest::of(text.as_bytes()), parts }
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.parts.iter().flatten().map(|part| part.len()).sum()
    }

    /// Whether every part is here, and they have the digest.
    pub fn is_intact(&self) -> bool {
        self.text().is_some_and(|text| Digest::of(text.as_bytes()) == self.digest)
    }

    fn text(&self) -> Option<Arc<str>> {
        match &self.parts[..] {
            [only] => only.clone(),
            parts => Some(parts.iter().map(Option::as_deref).collect::<Option<String>>()?.into()),
        }
    }

    /// The definitions, if every part is here. The tools of a blob of one part share its memory.
    pub fn read(&self) -> Option<Definitions> {
        let mut members = Object::from_text(&Bytes::from_owner(Arc::<[u8]>::from(self.text()?))).ok()?;
        let tools = match members.remove("tools") {
            Some(tools) => tools.array()?,
            None => Vec::new(),
        };
        Some(Definitions { tools, ..members.to_json().parse().ok()? })
    }

    /// Each part that is here, with its key.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (Key, Arc<str>)> {
        let count = self.parts.len();
        self.parts.iter().enumerate().filter_map(move |(index, part)| {
            let part = part.clone()?;
            Some((Key::Definitions { digest: self.digest.clone(), index, count }, part))
        })
    }
}
