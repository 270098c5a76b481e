//! Keeps one slot for each addon that the node offers, and keeps the node's presence in step with them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Presence, Snapshot};
use tokio::sync::watch;
use tokio::time::Instant;

use super::slot::Slot;
use super::supervisor::Report;
use super::{Host, Settings};
use crate::discovery::{Inventory, Offering};

/// A supervisor's report, or `None` when it has stopped.
type News = (AddonId, Option<Report>);

pub struct Roster {
    host: Arc<Host>,
    settings: Settings,
    inventory: watch::Receiver<Inventory>,
    joined: watch::Receiver<Vec<Offering>>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    presence: watch::Sender<Presence>,
    slots: BTreeMap<AddonId, Slot>,
    /// The order in which new addons are to be written.
    found: Vec<AddonId>,
    news: SelectAll<BoxStream<'static, News>>,
    is_closing: bool,
}

impl Roster {
    /// `presence` holds every offer by the time this returns.
    pub fn new(
        host: Arc<Host>,
        settings: Settings,
        inventory: watch::Receiver<Inventory>,
        snapshots: watch::Receiver<Arc<Snapshot>>,
        presence: watch::Sender<Presence>,
    ) -> Self {
        let (joined, slots, found, news) =
            (host.joined.subscribe(), BTreeMap::new(), Vec::new(), SelectAll::new());
        let mut roster = Self {
            host,
            settings,
            inventory,
            joined,
            snapshots,
            presence,
            slots,
            found,
            news,
            is_closing: false,
        };
        roster.match_offerings();
        roster.announce();
        roster
    }

    /// Works until `stop` gives the load order, and then stops the instances in the reverse of it.
    pub async fn run(mut self, stop: impl Future<Output = Vec<AddonId>>) {
        let mut stop = std::pin::pin!(stop);
        let mut order = loop {
            tokio::select! {
                order = &mut stop => break order,
                Ok(()) = self.inventory.changed() => self.match_offerings(),
                Ok(()) = self.joined.changed() => self.match_offerings(),
                Ok(()) = self.snapshots.changed() => {
                    self.direct();
                    continue;
                }
                Some(news) = self.news.next() => self.hear(news),
            }
            self.announce();
        };
        self.is_closing = true;
        order.splice(..0, self.slots.keys().cloned());
        for id in order.iter().rev() {
            self.slots.get_mut(id).map(Slot::stop);
            while self.slots.contains_key(id)
                && let Some(news) = self.news.next().await
            {
                self.hear(news);
                self.announce();
            }
        }
    }

    fn match_offerings(&mut self) {
        let (inventory, joined) =
            (self.inventory.borrow_and_update().clone(), self.joined.borrow_and_update().clone());
        let mut wanted = HashSet::new();
        self.found.clear();
        for offering in inventory.offerings.iter().chain(&joined).filter(|it| wanted.insert(&it.identity.id))
        {
            let id = offering.identity.id.clone();
            self.found.push(id.clone());
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.update(offering);
            } else {
                let (slot, reports) = Slot::open(offering.clone(), self.settings.clone());
                self.slots.insert(id.clone(), slot);
                self.news.push(
                    reports.map(Some).chain(stream::iter([None])).map(move |it| (id.clone(), it)).boxed(),
                );
            }
        }
        for (id, slot) in self.slots.iter_mut().filter(|(id, _)| !wanted.contains(id)) {
            self.found.push(id.clone());
            slot.stop();
        }
        self.host
            .instances
            .store(Arc::new(self.slots.iter().map(|(id, it)| (id.clone(), it.instance.clone())).collect()));
        self.presence.send_modify(|presence| presence.node.unreadable = inventory.unreadable.clone());
        self.direct();
    }

    fn direct(&mut self) {
        let (snapshot, node) =
            (self.snapshots.borrow_and_update().clone(), self.presence.borrow().name.clone());
        self.slots.values().for_each(|slot| slot.direct(&node, &snapshot));
    }

    /// Takes in `first` and whatever else has already arrived.
    fn hear(&mut self, first: News) {
        let (snapshot, count) = (self.snapshots.borrow().clone(), self.slots.len());
        let rest = std::iter::from_fn(|| self.news.next().now_or_never().flatten());
        for (id, report) in [first].into_iter().chain(rest) {
            match (self.slots.get_mut(&id), report) {
                (Some(slot), Some(report)) => slot.hear(report, &snapshot),
                _ => {
                    tracing::info!("{id} has stopped");
                    self.slots.remove(&id);
                    *self.host.last_departure.lock() = Some(Instant::now());
                }
            }
        }
        // Its manifest may have come back while it was stopping.
        if self.slots.len() != count && !self.is_closing {
            self.match_offerings();
        }
    }

    fn announce(&self) {
        self.presence.send_modify(|presence| {
            let slots = self.found.iter().filter_map(|id| self.slots.get(id));
            presence.offers = slots.map(|slot| slot.offer(presence.node.boot)).collect();
        });
    }
}
