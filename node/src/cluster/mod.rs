//! This node's current picture of the mesh, and its peers.

mod lapsed;
mod peer;
mod route;
mod view;
mod viewer;

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use hivemesh_registry::NodeName;
use tokio::sync::watch;

pub use self::peer::{Dialing, Peer};
pub use self::route::InFlight;
pub use self::view::View;
pub use self::viewer::Viewer;

pub struct Cluster {
    /// This node.
    pub node: NodeName,
    view: ArcSwap<View>,
    changes: watch::Sender<()>,
}

impl Cluster {
    pub fn new(node: NodeName) -> Self {
        Self { node, view: ArcSwap::from_pointee(View::empty()), changes: watch::Sender::new(()) }
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// The view, for a moment. It is cheaper than [`Cluster::view`], and must not be held across an `await`.
    pub fn peek(&self) -> Guard<Arc<View>> {
        self.view.load()
    }

    /// Signals each new view.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn publish(&self, view: View) {
        self.view.store(Arc::new(view));
        self.changes.send_replace(());
    }
}
