//! The revisions of MCP. The latest is *modern*, and those with a handshake are *legacy*.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    V2026_07_28,
}

impl Revision {
    pub const MODERN: Self = Self::V2026_07_28;
    pub const LAST_LEGACY: Self = Self::V2025_11_25;
    /// Newest first.
    pub const ALL: [Self; 5] =
        [Self::V2026_07_28, Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.as_str() == text)
    }

    pub fn names() -> [&'static str; 5] {
        Self::ALL.map(Self::as_str)
    }

    pub fn is_modern(self) -> bool {
        self == Self::MODERN
    }

    pub fn allows_batches(self) -> bool {
        self == Self::V2025_03_26
    }
}
