//! What a node wants the registry to say about it. [`Registry::announce`](crate::Registry::announce) makes it so.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hivemesh_addon_core::{AddonId, Identity};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{Blob, Instance, Node, NodeName, Stamp, store};

pub struct Presence {
    pub name: NodeName,
    pub boot: Stamp,
    wanted: Mutex<Wanted>,
    changed: Notify,
    failure: Mutex<Option<RegisterError>>,
}

pub(crate) struct Wanted {
    pub node: Node,
    pub offers: HashMap<AddonId, NumberedOffer>,
    /// The offers that have been made or withdrawn since the announcer last took these.
    pub changed: HashSet<AddonId>,
    next_number: u64,
}

pub(crate) struct NumberedOffer {
    /// Addons that are new to the registry are written in this order.
    pub number: u64,
    pub offer: Offer,
}

/// An addon that the node can run.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub identity: Arc<Identity>,
    /// The manifest's file. `None` for an addon that joined by itself.
    pub file: Option<String>,
    /// Its `identity` is filled in when it is written.
    pub instance: Instance,
    /// What `instance.published` names.
    pub definitions: Option<Arc<Blob>>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RegisterError {
    #[error("a newer node is also named {0}; give each its own --name")]
    NameTaken(NodeName),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Presence {
    pub fn new(name: NodeName, node: Node) -> Self {
        Self {
            name,
            boot: node.boot,
            wanted: Mutex::new(Wanted {
                node,
                offers: HashMap::new(),
                changed: HashSet::new(),
                next_number: 0,
            }),
            changed: Notify::new(),
            failure: Mutex::default(),
        }
    }

    pub fn update_node(&self, change: impl FnOnce(&mut Node)) {
        change(&mut self.wanted.lock().node);
        self.changed.notify_one();
    }

    /// Makes an offer, or replaces that of the same addon.
    pub fn offer(&self, offer: Offer) {
        let addon = offer.identity.id.clone();
        let mut wanted = self.wanted.lock();
        match wanted.offers.get_mut(&addon) {
            Some(earlier) if earlier.offer == offer => return,
            Some(earlier) => earlier.offer = offer,
            None => {
                wanted.next_number += 1;
                let number = wanted.next_number;
                wanted.offers.insert(addon.clone(), NumberedOffer { number, offer });
            }
        }
        wanted.changed.insert(addon);
        self.changed.notify_one();
    }

    pub fn withdraw(&self, addon: &AddonId) {
        let mut wanted = self.wanted.lock();
        wanted.offers.remove(addon);
        wanted.changed.insert(addon.clone());
        self.changed.notify_one();
    }

    /// Why the registry does not say what is wanted, if the last write has failed.
    pub fn failure(&self) -> Option<RegisterError> {
        self.failure.lock().clone()
    }

    pub(crate) fn set_failure(&self, failure: Option<RegisterError>) {
        let mut current = self.failure.lock();
        match &failure {
            Some(error) if *current != failure => {
                tracing::warn!("cannot register this node's addons: {error}")
            }
            None if current.is_some() => tracing::info!("this node's addons are registered"),
            _ => {}
        }
        *current = failure;
    }

    pub(crate) fn wanted(&self) -> MutexGuard<'_, Wanted> {
        self.wanted.lock()
    }

    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }
}
