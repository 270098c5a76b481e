//! Points in the order of writes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A hybrid clock reading: nanoseconds since 1970, raised above every stamp that its writer had seen.
/// So a later write has a greater stamp even if clocks differ, and stamps outlive the store's own revisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp(pub u64);

impl Stamp {
    /// Stands for a stamp that cannot be read. An addon that has it comes last, so that it keeps its names.
    pub const UNKNOWN: Self = Self(u64::MAX);

    /// The earliest stamp in place of [`Stamp::UNKNOWN`].
    pub(crate) fn or_zero(self) -> Self {
        if self == Self::UNKNOWN { Self::default() } else { self }
    }

    /// How long ago it was made, by this node's clock.
    pub fn age(self) -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_nanos(self.0)).unwrap_or_default()
    }

    /// A stamp greater than any that this process has made.
    pub fn now() -> Self {
        Self::default().next()
    }

    /// A stamp greater than this one, and than any that this process has made.
    pub fn next(self) -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let clock = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let stamp_after = |last: u64| clock.max(last.max(self.0).saturating_add(1));
        let previous = LAST.update(Relaxed, Relaxed, stamp_after);
        Self(stamp_after(previous))
    }
}
