//! A span as plain data. Making one allocates nothing: its name and most attributes are built only when it is read.

use std::borrow::Cow;
use std::time::{Duration, Instant, SystemTime};

use hivemesh_addon_sdk::Position;

use super::series::{Kind, Series};

pub type Attribute = (&'static str, Cow<'static, str>);

#[derive(Clone)]
pub struct Record {
    pub series: &'static Series,
    pub trace: u128,
    pub id: u64,
    /// The id of the enclosing span that the mesh made, or zero.
    pub parent: u64,
    pub start: Instant,
    pub duration: Duration,
    pub failure: Option<Failure>,
    /// Attributes beyond the labels of the series.
    pub extra_attributes: Vec<Attribute>,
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
    /// The attribute that says why it failed.
    pub const ERROR_MESSAGE: &str = "error.message";

    pub fn begin(series: &'static Series, parent: Position) -> Self {
        Self {
            series,
            trace: parent.trace,
            id: fastrand::u64(1..),
            parent: parent.span,
            start: Instant::now(),
            duration: Duration::ZERO,
            failure: None,
            extra_attributes: Vec::new(),
        }
    }

    pub fn error_message(&self) -> Option<&str> {
        let (_, message) = self.extra_attributes.iter().find(|(key, _)| *key == Self::ERROR_MESSAGE)?;
        Some(message)
    }

    pub fn end(&self) -> Instant {
        self.start + self.duration
    }

    pub fn is_slow(&self) -> bool {
        self.duration >= super::policy().slow_call
    }

    pub fn is_slow_or_failed(&self) -> bool {
        self.failure.is_some() || self.is_slow()
    }

    pub fn attributes(&self) -> impl Iterator<Item = Attribute> {
        let labels = &self.series.labels;
        let is_tool_call =
            labels.method == "tools/call" && matches!(labels.kind, Kind::Request | Kind::Addon);
        let operation = is_tool_call.then_some(("gen_ai.operation.name", "execute_tool"));
        let constant = labels.attributes().chain(operation).map(|(key, value)| (key, value.into()));
        let error_type = self.failure.map(|failure| ("error.type", failure.error_type()));
        constant.chain(error_type).chain(self.extra_attributes.iter().cloned())
    }
}

/// Converts instants to wall-clock times. It reads the system clock once, so that spans keep their order.
#[derive(Clone, Copy)]
pub struct Clock {
    instant: Instant,
    system_time: SystemTime,
}

impl Clock {
    pub fn read() -> Self {
        Self { instant: Instant::now(), system_time: SystemTime::now() }
    }

    pub fn system_time(&self, instant: Instant) -> SystemTime {
        if instant >= self.instant {
            self.system_time + (instant - self.instant)
        } else {
            self.system_time - (self.instant - instant)
        }
    }
}
