//! Makes each view from the one before it and the delta between their snapshots.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Delta, NodeName, Snapshot};
use tokio::time::Instant;

use super::foreign::ForeignAddons;
use super::route::Route;
use super::{Peers, View, lapsed};
use crate::catalog::{Catalog, Publisher, VersionCache};
use crate::plan::Planner;
use crate::wait::GracePeriod;

/// How long the definitions of an addon that is down stay listed.
const LISTED_WHILE_DOWN: Duration = Duration::from_secs(30);

pub struct ViewBuilder {
    pub(super) peers: Peers,
    built_in: Arc<Publisher>,
    planner: Planner,
    versions: VersionCache,
    publishers: HashMap<AddonId, Arc<Publisher>>,
    /// The same, by place in load order.
    publishers_in_order: Vec<Option<Arc<Publisher>>>,
    /// Set on an embedded registry.
    foreign: Option<ForeignAddons>,
    /// Addons that name definitions which are not in the registry yet.
    awaiting_definitions: HashSet<AddonId>,
    /// Addons that neither serve nor are about to.
    down: HashSet<AddonId>,
    down_timers: GracePeriod<AddonId>,
    /// Addons that have been down for too long to be listed.
    unlisted: HashSet<AddonId>,
}

impl ViewBuilder {
    pub fn new(peers: Peers, built_in: Publisher) -> Self {
        Self {
            peers,
            built_in: Arc::new(built_in),
            planner: Planner::default(),
            versions: VersionCache::default(),
            publishers: HashMap::new(),
            publishers_in_order: Vec::new(),
            foreign: None,
            awaiting_definitions: HashSet::new(),
            down: HashSet::new(),
            down_timers: GracePeriod::new(LISTED_WHILE_DOWN),
            unlisted: HashSet::new(),
        }
    }

    /// For a node that is alone, and may share its registry with nodes that have other PATHs.
    pub fn hiding_foreign_addons(self) -> Self {
        Self { foreign: Some(ForeignAddons::default()), ..self }
    }

    /// When a view is due even if nothing else changes.
    pub fn next_unlisting(&self) -> Option<Instant> {
        self.down_timers.next_expiry()
    }

    /// `before` is the last view that this builder has made, or the empty one.
    pub fn next_view(&mut self, before: &View, registry: Arc<Snapshot>) -> View {
        let (mut snapshot, lapsed) = lapsed::keep(&before.snapshot, registry, |name| self.answers(name));
        let delta = if before.serial == 0 || lapsed != before.lapsed {
            Delta::Everything
        } else {
            snapshot.delta_since(&before.snapshot)
        };
        if let Some(foreign) = &mut self.foreign {
            snapshot = foreign.hide(snapshot, &delta, &self.peers.own_name);
        }
        self.peers.update(&snapshot);

        let mut changed = self.planner.update(&snapshot, &delta);
        self.update_unlisted(&mut changed);
        if matches!(&delta, Delta::Partial { definitions, .. } if !definitions.is_empty()) {
            changed.extend(self.awaiting_definitions.iter().cloned());
        }
        let plan = self.planner.plan().clone();

        let mut routes = before.routes.clone();
        let mut catalog_has_changed = before.serial == 0 || plan.order != before.plan.order;
        for id in &changed {
            if !snapshot.records.contains_key(id) {
                routes.remove_mut(id);
                self.publishers.remove(id);
                self.awaiting_definitions.remove(id);
                continue;
            }
            let mut route = Route::new(id, &snapshot, &self.peers, &lapsed, before.routes.get(id));
            catalog_has_changed |= self.update_publisher(id, &snapshot, route.is_departing);
            let mut versions = self.publishers.get(id).into_iter().flat_map(|publisher| &publisher.versions);
            route.is_stateful = versions.any(|version| version.rest.stateful);
            routes.insert_mut(id.clone(), route);
        }
        self.order_publishers(&before.plan.order, &changed);
        let catalog =
            if catalog_has_changed { self.next_catalog(&before.catalog) } else { before.catalog.clone() };
        View { serial: before.serial + 1, snapshot, lapsed, plan, catalog, peers: self.peers.all(), routes }
    }

    fn answers(&self, node: &NodeName) -> bool {
        *node == self.peers.own_name || self.peers.get(node).is_some_and(|peer| peer.answers())
    }

    /// Adds the addons that are unlisted now, or listed again, to `changed`.
    fn update_unlisted(&mut self, changed: &mut BTreeSet<AddonId>) {
        for id in changed.iter() {
            let status = self.planner.plan().statuses.get(id);
            if status.is_some_and(|status| !status.serves() && !status.is_pending()) {
                self.down.insert(id.clone());
            } else {
                self.down.remove(id);
            }
        }
        let unlisted: HashSet<_> = self.down_timers.expired(self.down.iter()).into_iter().collect();
        changed.extend(unlisted.symmetric_difference(&self.unlisted).cloned());
        self.unlisted = unlisted;
    }

    /// Returns whether the publisher has changed.
    fn update_publisher(&mut self, id: &AddonId, snapshot: &Snapshot, is_departing: bool) -> bool {
        // A deleted addon gives up its names as it starts to drain, and does not take them back when it has.
        let is_draining = snapshot.instances_of(id).next().is_some();
        if is_departing && (is_draining || !self.publishers.contains_key(id)) {
            return self.publishers.remove(id).is_some();
        }
        let versions = self.versions.versions_of(snapshot, id);
        let is_complete = versions.iter().all(Option::is_some);
        let mut versions: Vec<_> = versions.into_iter().flatten().collect();
        if is_complete {
            self.awaiting_definitions.remove(id);
        } else {
            self.awaiting_definitions.insert(id.clone());
            // Until they can be read, the addon keeps the names that it had.
            if versions.is_empty()
                && let Some(old) = self.publishers.get(id)
            {
                versions.clone_from(&old.versions);
            }
        }
        let mut publisher = Publisher::registered(snapshot, id, versions);
        publisher.listed = !self.unlisted.contains(id);
        if self.publishers.get(id).is_some_and(|old| **old == publisher) {
            return false;
        }
        self.publishers.insert(id.clone(), Arc::new(publisher));
        true
    }

    fn order_publishers(&mut self, old_order: &Arc<Vec<AddonId>>, changed: &BTreeSet<AddonId>) {
        let order = &self.planner.plan().order;
        if !Arc::ptr_eq(order, old_order) {
            let unmoved = order.iter().zip(old_order.iter()).take_while(|(new, old)| new == old).count();
            self.publishers_in_order.truncate(unmoved);
            self.publishers_in_order
                .extend(order[unmoved..].iter().map(|id| self.publishers.get(id).cloned()));
        }
        for id in changed {
            if let Some(place) = self.planner.place(id) {
                self.publishers_in_order[place] = self.publishers.get(id).cloned();
            }
        }
    }

    fn next_catalog(&self, before: &Catalog) -> Arc<Catalog> {
        let registered = self.publishers_in_order.iter().flatten();
        let (catalog, changed_names) =
            before.updated([&self.built_in].into_iter().chain(registered).cloned().collect());
        catalog.log_changes(before, &changed_names);
        Arc::new(catalog)
    }
}
