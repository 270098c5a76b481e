//! Runs this node's instances: one actix actor for each addon that it offers. No actix type leaves this module,
//! except the threads of [`Workers`].
//!
//! ```text
//! control   roster -> actor (one state) -> run -> monitor
//! call      instance -> gate -> runner -> backend
//! ```

mod activity;
mod actor;
mod answers;
mod gate;
mod instance;
mod member;
mod messages;
mod monitor;
mod offerings;
mod parked;
mod pause;
mod permits;
mod roster;
mod run;
mod runner;
mod state;
#[cfg(test)]
mod tests;
mod throttle;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Mesh, Reply, Result};
use hivemesh_registry::PersistentMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use self::instance::Instance;
pub use self::roster::Roster;
use crate::backend::{Backend, Output};
use crate::discovery::{Offering, Restriction};
use crate::manifest::{Manifest, Selection};
use crate::memory::Budget;
use crate::workers::Workers;

/// How long it may take a front to learn that an instance has gone.
const MAX_VIEW_DELAY: Duration = Duration::from_secs(5);

/// Chooses the kind of addon for a manifest. The output is where its processes print.
pub type PrepareBackend = dyn Fn(&Manifest, Output) -> Result<Backend> + Send + Sync;

#[derive(Clone)]
pub struct Settings {
    pub workers: Workers,
    pub prepare_backend: Arc<PrepareBackend>,
    /// Gives an instance its way to other addons.
    pub mesh_for: Arc<dyn Fn(&Manifest) -> Mesh + Send + Sync>,
    /// Memory for large results.
    pub results: Budget,
    /// Whether an edit that has failed to start is tried again. An author would rather see the error once.
    pub retries_edits: bool,
    /// How long a stopping instance waits for its calls.
    pub drain_timeout: Duration,
}

/// What the rest of the node sees of the host. A [`Roster`] does the work behind it.
#[derive(Default)]
pub struct Host {
    instances: ArcSwap<PersistentMap<AddonId, Arc<Instance>>>,
    joined: watch::Sender<Vec<Arc<Offering>>>,
    last_removal: Mutex<Option<Instant>>,
}

/// How busy an instance is, and how often it has been started again.
pub struct Load {
    pub running: usize,
    pub queued: usize,
    pub restarts: usize,
}

/// Keeps a joined addon on offer until it is dropped.
pub struct Membership {
    host: Arc<Host>,
    id: AddonId,
}

impl Host {
    /// The last lines that an addon's processes have printed.
    pub fn output(&self, addon: &str) -> Vec<String> {
        self.instance(addon).map(|instance| instance.output.lines()).unwrap_or_default()
    }

    pub fn loads(&self) -> Vec<(AddonId, Load)> {
        self.instances.load().iter().map(|(id, instance)| (id.clone(), instance.load())).collect()
    }

    /// For when no answer can come any more, so that a drain does not wait for one.
    pub fn forget_parked_calls(&self) {
        for instance in self.instances.load().values() {
            instance.forget_parked_calls();
        }
    }

    fn instance(&self, addon: &str) -> Option<Arc<Instance>> {
        self.instances.load().get(addon).cloned()
    }

    /// Only the roster calls this, so no change is lost.
    fn change_instances(&self, change: impl FnOnce(&mut PersistentMap<AddonId, Arc<Instance>>)) {
        let mut instances = PersistentMap::clone(&self.instances.load());
        change(&mut instances);
        self.instances.store(Arc::new(instances));
    }

    pub async fn call(&self, addon: &str, call: Box<Call>) -> Result<Reply> {
        match self.instance(addon) {
            Some(instance) => instance.call(call).await,
            None => Err(self.absent(addon)),
        }
    }

    /// Just after an instance has gone, the caller's next view will say where the call belongs, so it should wait.
    fn absent(&self, addon: &str) -> Error {
        let is_recent = self.last_removal.lock().is_some_and(|time| time.elapsed() < MAX_VIEW_DELAY);
        let delivery = if is_recent { Delivery::Early } else { Delivery::Refused };
        Error::new(format!("{addon} is no longer on this node")).with_delivery(delivery)
    }

    /// Offers an addon that has no file. `None` if this node already has one with its id.
    pub fn join(self: &Arc<Self>, manifest: Manifest) -> Option<Membership> {
        let id = manifest.identity.id.clone();
        let is_added = self.joined.send_if_modified(|joined| {
            if self.instance(id.as_str()).is_some() || joined.iter().any(|other| other.identity.id == id) {
                return false;
            }
            let identity = Arc::new(manifest.identity.clone());
            joined.push(Arc::new(Offering {
                identity,
                file: None,
                manifest: Ok(Arc::new(manifest)),
                path: None,
                restriction: Restriction::Tools(Selection::default()),
            }));
            true
        });
        is_added.then(|| Membership { host: self.clone(), id })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.host.joined.send_modify(|joined| joined.retain(|offering| offering.identity.id != self.id));
    }
}
