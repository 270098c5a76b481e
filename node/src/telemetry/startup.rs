//! The spans of a start-up, which are exported after the fact.

use std::ops::Range;
use std::time::Instant;

use hivemesh_addon_sdk::{AddonId, Position, code};

use super::otlp::{self, ExportDetails};
use super::record::{Failure, Record};
use super::series::{Kind, Labels, Series};
use super::{context, policy};

pub enum StartupStep<'a> {
    /// All of one addon's part. `failure` says why it takes no calls at the end, if it does not.
    Start {
        addon: &'a AddonId,
        failure: Option<String>,
    },
    Wait {
        dependency: &'a AddonId,
    },
    Initialize {
        addon: &'a AddonId,
        node: &'a str,
    },
}

/// A span of a start-up trace that has been exported, and can be the parent of more.
pub struct StartupTrace {
    position: Position,
}

impl StartupTrace {
    /// Starts a new trace. `None` if it is not sampled.
    pub fn export_root(time: Range<Instant>) -> Option<Self> {
        let trace = fastrand::u128(1..);
        if !context::is_sampled(policy().sampler.as_ref()?, trace, None) {
            return None;
        }
        let no_parent = Position { trace, ..Position::default() };
        Some(Self::export(no_parent, Labels::new(Kind::StartUp, ""), time, None))
    }

    pub fn export_child(&self, step: StartupStep, time: Range<Instant>) -> Self {
        let (labels, failure) = match step {
            StartupStep::Start { addon, failure } => (Labels::new(Kind::Start, addon.as_str()), failure),
            StartupStep::Wait { dependency } => (Labels::new(Kind::Wait, dependency.as_str()), None),
            StartupStep::Initialize { addon, node } => {
                (Labels { name: node, ..Labels::new(Kind::Initialize, addon.as_str()) }, None)
            }
        };
        Self::export(self.position, labels, time, failure)
    }

    fn export(parent: Position, labels: Labels, time: Range<Instant>, failure: Option<String>) -> Self {
        let mut record = Record::begin(Series::of(labels), parent);
        record.start = time.start;
        record.duration = time.end - time.start;
        if let Some(message) = failure {
            record.failure = Some(Failure::Code(code::INTERNAL));
            record.extra_attributes.push((Record::ERROR_MESSAGE, message.into()));
        }
        let position = Position { span: record.id, ..parent };
        otlp::export_span(record, ExportDetails { parent: parent.span, ..ExportDetails::default() });
        Self { position }
    }
}
