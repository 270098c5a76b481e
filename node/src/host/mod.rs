//! Runs this node's instances: one supervised actor for each addon that it offers.
//!
//! ```text
//! control   roster -> slot -> supervisor -> run -> monitor
//! call      instance -> gate -> actor -> backend
//! ```

mod actor;
mod attempt;
mod gate;
mod instance;
mod monitor;
mod parked;
mod pause;
mod roster;
mod run;
mod slot;
mod supervisor;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::manifest::Manifest;
use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Mesh, Reply, Result};
use instance::Instance;
pub use instance::Load;
use parking_lot::Mutex;
pub use roster::Roster;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::backend;
use crate::discovery::Offering;
use crate::workers::Workers;

/// How long a front may take to hear that an instance has gone.
const NEWS_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Settings {
    pub workers: Workers,
    pub backend: backend::NodeSettings,
    /// Gives an instance its way to other addons.
    pub mesh_for: Arc<dyn Fn(&Manifest) -> Mesh + Send + Sync>,
    /// Whether an edit that has failed to start is tried again. An author would rather see the error once.
    pub retries_edits: bool,
    /// How long a stopping instance waits for its calls.
    pub drain_timeout: Duration,
}

/// What the rest of the node sees of the host. A [`Roster`] does the work behind it.
#[derive(Default)]
pub struct Host {
    instances: ArcSwap<HashMap<AddonId, Arc<Instance>>>,
    joined: watch::Sender<Vec<Offering>>,
    last_departure: Mutex<Option<Instant>>,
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

    fn instance(&self, addon: &str) -> Option<Arc<Instance>> {
        self.instances.load().get(addon).cloned()
    }

    pub async fn call(&self, addon: &str, call: Call) -> Result<Reply> {
        self.instance(addon).ok_or_else(|| self.absent(addon))?.call(call).await
    }

    /// Just after an instance has gone, the caller's next view will say where the call belongs, so it should wait.
    fn absent(&self, addon: &str) -> Error {
        let is_news = self.last_departure.lock().is_some_and(|at| at.elapsed() < NEWS_DELAY);
        let delivery = if is_news { Delivery::Early } else { Delivery::Refused };
        Error::new(format!("{addon} is no longer on this node")).with_delivery(delivery)
    }

    /// Offers an addon that has no file. `None` if this node already has one with its id.
    pub fn join(self: &Arc<Self>, manifest: Manifest) -> Option<Membership> {
        let (id, identity) = (manifest.identity.id.clone(), Arc::new(manifest.identity.clone()));
        let is_new = self.joined.send_if_modified(|joined| {
            let is_new =
                self.instance(id.as_str()).is_none() && joined.iter().all(|other| other.identity.id != id);
            joined.extend(is_new.then(|| Offering {
                identity,
                file: None,
                manifest: Ok(Arc::new(manifest)),
            }));
            is_new
        });
        is_new.then(|| Membership { host: self.clone(), id })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.host.joined.send_modify(|joined| joined.retain(|offering| offering.identity.id != self.id));
    }
}
