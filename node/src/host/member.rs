//! The roster's record of one instance. It turns grants into the actor's assignment, and the actor's status into
//! what the registry is told.

use std::num::NonZeroU32;
use std::sync::Arc;

use actix::{Actor, Addr};
use hivemesh_registry::{InstanceState, NodeName, Offer, Published, Snapshot, Stamp};
use tokio::sync::mpsc;

use super::actor::InstanceActor;
use super::messages::{Assign, Permission, Report, Status, Stop};
use super::{Instance, Settings};
use crate::discovery::Offering;

pub struct Member {
    pub instance: Arc<Instance>,
    actor: Addr<InstanceActor>,
    offering: Offering,
    generation: Stamp,
    /// The `instances` of the last valid manifest, so that a broken edit does not start every standby.
    cap: Option<NonZeroU32>,
    /// What the actor has last been told. `None` once that is to stop.
    assigned: Option<Assign>,
    status: Status,
    published: Option<Published>,
    /// Its manifest came back while it was stopping, so another instance follows.
    pub has_successor: bool,
}

impl Member {
    /// Starts an actor.
    pub fn new(offering: Offering, settings: Settings, reports: mpsc::UnboundedSender<Report>) -> Self {
        let instance = Arc::new(Instance::new(offering.identity.id.clone()));
        let generation = Stamp::now();
        let assignment = Assign {
            offering: offering.clone(),
            generation,
            permission: Permission::Hold,
            may_overlap: true,
        };
        Self {
            actor: InstanceActor::new(instance.clone(), settings, assignment.clone(), reports).start(),
            instance,
            cap: offering.manifest.as_ref().ok().and_then(|manifest| manifest.instances),
            offering,
            generation,
            assigned: Some(assignment),
            status: Status::default(),
            published: None,
            has_successor: false,
        }
    }

    /// Returns whether it differs from the last.
    pub fn set_offering(&mut self, offering: &Offering) -> bool {
        if self.offering == *offering {
            return false;
        }

        if self.offering.identity != offering.identity || self.offering.manifest != offering.manifest {
            self.generation = Stamp::now();
        }
        if let Ok(manifest) = &offering.manifest {
            self.cap = manifest.instances;
        }
        self.offering.clone_from(offering);
        true
    }

    pub fn is_stopping(&self) -> bool {
        self.assigned.is_none()
    }

    pub fn stop(&mut self) {
        if self.assigned.take().is_some() {
            self.actor.do_send(Stop);
        }
    }

    /// Tells the actor what the plan in `snapshot` means for it on `node`, if that has changed.
    pub fn reconcile(&mut self, node: &NodeName, snapshot: &Snapshot) {
        let Some(assigned) = &mut self.assigned else { return };
        let id = &self.offering.identity.id;
        let generation = self.generation;
        let key = (node.clone(), generation);
        let permission = match snapshot.grants.get(id) {
            Some(grant) if grant.start.contains(&key) => Permission::Start,
            Some(grant) if grant.standby.contains(&key) => Permission::Standby,
            _ => Permission::Hold,
        };
        let placed = snapshot.instances_of(id).filter(|(_, instance)| instance.state.is_placed());
        let may_overlap = self.cap.is_none_or(|cap| placed.count() < cap.get() as usize);
        if assigned.generation != generation
            || assigned.permission != permission
            || assigned.may_overlap != may_overlap
        {
            *assigned = Assign { offering: self.offering.clone(), generation, permission, may_overlap };
            self.actor.do_send(assigned.clone());
        }
    }

    pub fn on_status(&mut self, status: Status, snapshot: &Snapshot) {
        let id = &self.offering.identity.id;
        if status.state != self.status.state {
            match &status.state {
                InstanceState::Ready => tracing::info!("{id} is ready"),
                InstanceState::Degraded(why) => tracing::warn!("{id} is degraded: {why}"),
                InstanceState::Down(why) => tracing::error!("{id} is down: {why}"),
                _ => {}
            }
        }
        if let Some(blob) = &status.definitions
            && self.published.as_ref().is_none_or(|published| published.digest != blob.digest)
        {
            self.published = Some(snapshot.stamp_definitions(id, &blob.digest));
        }
        self.status = status;
    }

    pub fn offer(&self, boot: Stamp) -> Offer {
        let on_disk = &self.offering.identity;
        let manifest = self.status.manifest.as_ref().or(self.offering.manifest.as_ref().ok());
        // An edit takes no names and changes no order before it runs.
        let identity = match manifest {
            Some(manifest) if manifest.identity != **on_disk => Arc::new(manifest.identity.clone()),
            _ => on_disk.clone(),
        };
        // The addon keeps its names, and calls wait for the successor.
        let state = if self.has_successor { InstanceState::Starting } else { self.status.state.clone() };
        let instance = hivemesh_registry::Instance {
            boot,
            generation: self.generation,
            version: identity.version.clone(),
            dependencies: on_disk.dependencies.clone(),
            cap: self.cap,
            timeout_ms: manifest.map_or(0, |manifest| manifest.limits.timeout.as_millis() as u64),
            state,
            published: self.published.clone(),
            identity: None,
        };
        Offer {
            identity,
            file: self.offering.file.clone(),
            instance,
            definitions: self.status.definitions.clone(),
        }
    }
}
