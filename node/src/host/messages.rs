//! What an instance's actor is told, and what it reports.

use std::sync::Arc;

use actix::Message;
use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Blob, InstanceState, Stamp};

use super::run::{ReadyAddon, RunId};
use crate::discovery::Offering;
use crate::manifest::Manifest;

/// From the roster: the manifest on disk, and what the coordinator allows.
#[derive(Clone, PartialEq)]
pub struct Assign {
    pub offering: Offering,
    /// Changes with each edit of the manifest.
    pub generation: Stamp,
    pub permission: Permission,
    /// The manifest's `instances` leaves room for the old and the new version at once.
    pub may_overlap: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    /// Take up no new manifest, and keep what runs.
    Hold,
    Start,
    /// Other nodes run as many instances as the manifest allows.
    Standby,
}

/// From the roster: drain, and stop for good.
pub struct Stop;

/// A start has ended. The cause of a failure is free of secrets.
pub struct Started {
    pub run: RunId,
    pub outcome: Result<ReadyAddon, String>,
}

/// From a run's monitor.
pub struct RunChanged {
    pub run: RunId,
    pub change: RunChange,
}

pub enum RunChange {
    Healthy,
    Degraded(String),
    Failed(String),
    Definitions(Arc<Blob>),
}

/// A run has finished its calls and has shut down.
pub struct RunEnded(pub RunId);

/// The pause before the next start is over.
pub struct RetryDue;

macro_rules! messages_without_reply {
    ($($message:ty),*) => {$(
        impl Message for $message {
            type Result = ();
        }
    )*};
}

messages_without_reply!(Assign, Stop, Started, RunChanged, RunEnded, RetryDue);

/// To the roster.
pub enum Report {
    Status(AddonId, Status),
    /// The last report.
    Stopped(AddonId),
}

#[derive(Clone, PartialEq)]
pub struct Status {
    pub state: InstanceState,
    /// The last that it has published.
    pub definitions: Option<Arc<Blob>>,
    /// The one that runs, which an edit has not replaced yet.
    pub manifest: Option<Arc<Manifest>>,
}

impl Default for Status {
    fn default() -> Self {
        Self { state: InstanceState::Waiting, definitions: None, manifest: None }
    }
}
