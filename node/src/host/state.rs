//! The states of an instance, and what each is called in the registry. The actor makes the transitions.

use hivemesh_registry::{InstanceState, Stamp};
use tokio_util::task::AbortOnDropHandle;

use super::run::{Run, RunId};
use super::versions::Versions;
use crate::discovery::Offering;

pub enum State {
    /// The coordinator has not allowed it to start, or its manifest is invalid.
    Waiting,
    /// It may start, and waits for the pause after a failure or for an earlier run to drain.
    Pending(Versions),
    Starting(Versions, Start),
    Running(Versions, Run),
    /// An edit starts while the earlier version takes the calls.
    Replacing(Versions, Run, Start),
    /// This run has failed, and is being shut down.
    Recovering(Versions, RunId),
    /// It is down and has given way to another node. It is not tried again until the coordinator says so.
    Standby(Versions),
    /// It finishes its calls and takes no more.
    Stopping(AfterStop),
    Stopped,
}

/// A start in progress. Dropping it cancels the start.
pub struct Start {
    pub run: RunId,
    pub generation: Stamp,
    pub _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterStop {
    Wait,
    Exit,
}

impl State {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Pending(_) => "pending",
            Self::Starting(..) => "starting",
            Self::Running(..) => "running",
            Self::Replacing(..) => "replacing",
            Self::Recovering(..) => "recovering",
            Self::Standby(_) => "standby",
            Self::Stopping(_) => "stopping",
            Self::Stopped => "stopped",
        }
    }

    pub fn versions(&self) -> Option<&Versions> {
        match self {
            Self::Pending(versions)
            | Self::Starting(versions, _)
            | Self::Running(versions, _)
            | Self::Replacing(versions, ..)
            | Self::Recovering(versions, _)
            | Self::Standby(versions) => Some(versions),
            Self::Waiting | Self::Stopping(_) | Self::Stopped => None,
        }
    }

    /// The run that takes new calls.
    pub fn run(&self) -> Option<&Run> {
        match self {
            Self::Running(_, run) | Self::Replacing(_, run, _) => Some(run),
            _ => None,
        }
    }

    /// Whether it has an earlier version that offers more than `offering` does, which cannot take its place.
    pub fn is_forbidden_by(&self, offering: &Offering) -> bool {
        self.versions().is_some_and(|versions| {
            let is_edit_unusable = offering.manifest.is_err() || edit_failure(versions).is_some();
            is_edit_unusable && offering.restriction.forbids(&versions.current.manifest)
        })
    }

    /// `offering` is what is on disk now.
    pub fn for_registry(&self, offering: &Offering) -> InstanceState {
        match self {
            Self::Waiting => match &offering.manifest {
                Ok(_) => InstanceState::Waiting,
                Err(why) => InstanceState::Invalid(why.clone()),
            },
            Self::Pending(versions)
            | Self::Starting(versions, _)
            | Self::Recovering(versions, _)
            | Self::Standby(versions) => match &versions.current.failure {
                Some(failure) => InstanceState::Down(edit_failure(versions).unwrap_or(failure).clone()),
                None => InstanceState::Starting,
            },
            Self::Running(versions, run) | Self::Replacing(versions, run, _) => {
                if let Some(why) = &run.degraded {
                    InstanceState::Degraded(why.clone())
                } else if let Some(why) = why_edit_is_unused(versions, offering) {
                    InstanceState::Degraded(format!(
                        "it runs its earlier manifest, not the edited one: {why}"
                    ))
                } else {
                    InstanceState::Ready
                }
            }
            Self::Stopping(_) | Self::Stopped => InstanceState::Stopping,
        }
    }
}

fn edit_failure(versions: &Versions) -> Option<&String> {
    versions.edit.as_ref()?.failure.as_ref()
}

fn why_edit_is_unused<'a>(versions: &'a Versions, offering: &'a Offering) -> Option<&'a str> {
    let on_disk = match &offering.manifest {
        Ok(manifest) => manifest,
        Err(why) => return Some(why),
    };
    if versions.edit.is_some() {
        return edit_failure(versions).map(String::as_str);
    }
    if on_disk.identity.dependencies != versions.current.manifest.identity.dependencies {
        return Some("it waits for its dependencies, which must be ready and form no cycle");
    }
    None
}
