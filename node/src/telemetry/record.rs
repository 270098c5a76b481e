//! A span as data. It owns no memory unless it has notes, and its words are made only when someone reads it.

use std::borrow::Cow;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use hivemesh_addon_sdk::Position;

use super::series::{Kind, Series};

pub type Attribute = (&'static str, Cow<'static, str>);

#[derive(Clone)]
pub struct Record {
    pub series: &'static Series,
    pub trace: u128,
    pub id: u64,
    /// The mesh's own span that this one is within, or zero.
    pub parent: u64,
    pub start: Instant,
    pub duration: Duration,
    pub failure: Option<Failure>,
    /// What the series does not say.
    pub notes: Vec<Attribute>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Tool,
    Cancelled,
    Code(i64),
}

impl Failure {
    pub fn error_type(self) -> Cow<'static, str> {
        match self {
            Self::Tool => "tool_error".into(),
            Self::Cancelled => "cancelled".into(),
            Self::Code(code) => code.to_string().into(),
        }
    }
}

impl Record {
    /// The note that says why it failed.
    pub const CAUSE: &str = "error.message";

    pub fn begin(series: &'static Series, within: Position) -> Self {
        Self {
            series,
            trace: within.trace,
            id: fastrand::u64(1..),
            parent: within.span,
            start: Instant::now(),
            duration: Duration::ZERO,
            failure: None,
            notes: Vec::new(),
        }
    }

    pub fn cause(&self) -> Option<&str> {
        self.notes.iter().find(|(key, _)| *key == Self::CAUSE).map(|(_, cause)| &**cause)
    }

    pub fn is_notable(&self) -> bool {
        self.failure.is_some() || self.duration >= super::policy().slow
    }

    pub fn attributes(&self) -> impl Iterator<Item = Attribute> {
        let labels = &self.series.labels;
        let is_tool = labels.method == "tools/call" && matches!(labels.kind, Kind::Request | Kind::Addon);
        let fixed = labels.attributes().chain(is_tool.then_some(("gen_ai.operation.name", "execute_tool")));
        let failure = self.failure.map(|failure| ("error.type", failure.error_type()));
        fixed.map(|(key, value)| (key, value.into())).chain(failure).chain(self.notes.iter().cloned())
    }
}

/// Turns moments into dates, all by one reading of the clock, so that spans keep their order.
#[derive(Clone, Copy)]
pub struct Clock(Instant, SystemTime);

impl Clock {
    pub fn read() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub fn now(&self) -> Duration {
        self.1.duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    /// The time from 1970 to `moment`.
    pub fn date(&self, moment: Instant) -> Duration {
        (self.now() + moment.duration_since(self.0)).saturating_sub(self.0.duration_since(moment))
    }
}
