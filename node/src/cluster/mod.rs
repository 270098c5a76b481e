//! This node's current picture of the mesh, and its peers.

mod foreign;
mod lapsed;
mod peer;
mod peers;
mod route;
#[cfg(test)]
pub mod tests;
mod view;
mod view_builder;

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use hivemesh_registry::{NodeName, Snapshot};
use tokio::sync::watch;
use tokio::time::sleep_until;

pub use self::peer::{Dialing, Peer, Ping};
pub use self::peers::Peers;
pub use self::route::{InFlight, Replica, Route};
pub use self::view::View;
pub use self::view_builder::ViewBuilder;
use crate::wait::when;

pub struct Cluster {
    /// This node.
    pub node: NodeName,
    view: ArcSwap<View>,
    /// The serial number of the view.
    serials: watch::Sender<u64>,
    /// The one that the view was made from.
    snapshots: watch::Sender<Arc<Snapshot>>,
    /// The view's own, which has the lapsed nodes too.
    view_snapshots: watch::Sender<Arc<Snapshot>>,
}

impl Cluster {
    pub fn new(node: NodeName) -> Self {
        Self {
            node,
            view: ArcSwap::from_pointee(View::empty()),
            serials: watch::Sender::new(0),
            snapshots: watch::Sender::default(),
            view_snapshots: watch::Sender::default(),
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// The view, for a moment. It is cheaper than [`Cluster::view`], and must not be held across an `await`.
    pub fn peek(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// Signals each new view.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.serials.subscribe()
    }

    /// The registry's snapshots, each once the view shows it. An addon that starts on a grant in one of these
    /// finds its dependencies in the view.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.subscribe()
    }

    pub fn view_snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.view_snapshots.subscribe()
    }

    /// Ready once there is a later view than the one with this serial number.
    pub async fn changed_since(&self, serial: u64) {
        self.changes().wait_for(|&current| current > serial).await.ok();
    }

    pub fn publish(&self, view: View) {
        let serial = view.serial;
        self.view_snapshots.send_replace(view.snapshot.clone());
        self.view.store(Arc::new(view));
        self.serials.send_replace(serial);
    }

    /// Publishes a view for each snapshot, and for each change of a peer. It never returns.
    pub async fn follow(
        self: Arc<Self>,
        mut builder: ViewBuilder,
        mut snapshots: watch::Receiver<Arc<Snapshot>>,
    ) {
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            self.publish(builder.next_view(&self.view(), snapshot.clone()));
            self.snapshots.send_replace(snapshot);
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                () = builder.peers.changed() => {}
                () = when(builder.next_unlisting().map(sleep_until)) => {}
            }
        }
    }
}
