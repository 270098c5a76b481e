//! Keeps one actor for each addon that the node offers, and keeps the node's presence in step with them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Delta, Presence, Snapshot};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::member::Member;
use super::messages::Report;
use super::offerings::Offerings;
use super::{Host, Settings};
use crate::discovery::{Inventory, Offering};

/// The most reports that are taken in at once.
const MAX_REPORTS: usize = 4096;

pub struct Roster {
    host: Arc<Host>,
    settings: Settings,
    inventory: watch::Receiver<Inventory>,
    joined: watch::Receiver<Vec<Arc<Offering>>>,
    /// These come before an addon with the same id that has joined.
    from_files: Offerings,
    from_joins: Offerings,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    /// The one that the actors' assignments follow.
    snapshot: Arc<Snapshot>,
    presence: Arc<Presence>,
    members: HashMap<AddonId, Member>,
    report_sender: mpsc::UnboundedSender<Report>,
    reports: mpsc::UnboundedReceiver<Report>,
}

impl Roster {
    /// `presence` holds every offer by the time this returns.
    pub fn new(
        host: Arc<Host>,
        settings: Settings,
        inventory: watch::Receiver<Inventory>,
        mut snapshots: watch::Receiver<Arc<Snapshot>>,
        presence: Arc<Presence>,
    ) -> Self {
        let (report_sender, reports) = mpsc::unbounded_channel();
        let snapshot = snapshots.borrow_and_update().clone();
        let mut roster = Self {
            joined: host.joined.subscribe(),
            host,
            settings,
            inventory,
            from_files: Offerings::default(),
            from_joins: Offerings::default(),
            snapshots,
            snapshot,
            presence,
            members: HashMap::new(),
            report_sender,
            reports,
        };
        roster.on_offerings();
        roster
    }

    /// Works until `stop` gives the load order, and then stops the instances in the reverse of it.
    pub async fn run(mut self, stop: impl Future<Output = Vec<AddonId>>) {
        let mut stop = std::pin::pin!(stop);
        let mut reports = Vec::new();
        loop {
            tokio::select! {
                            order = &mut stop => return self.stop_all(order).await,
                                            Ok(()) = self.inventory.changed() => self.on_offerings(),
                            Ok(()) = self.joined.changed() => self.on_offerings(),
                            Ok(()) = self.snapshots.changed() => self.on_snapshot(),
                            _ = self.reports.recv_many(&mut reports, MAX_REPORTS) => {
                                for stopped in self.on_reports(&mut reports) {
                                    self.match_offering(&stopped);
                                }
                            }
            }
        }
    }

    async fn stop_all(mut self, load_order: Vec<AddonId>) {
        // Those that the load order lacks stop last.
        let all: Vec<_> = self.members.keys().cloned().collect();
        let mut reports = Vec::new();
        for id in all.iter().chain(&load_order).rev() {
            while let Some(member) = self.members.get_mut(id) {
                member.has_successor = false;
                member.stop();
                self.reports.recv_many(&mut reports, MAX_REPORTS).await;
                self.on_reports(&mut reports);
            }
        }
    }

    fn on_offerings(&mut self) {
        let inventory = self.inventory.borrow_and_update().clone();
        let mut changed = self.from_files.replace(inventory.offerings);
        changed.extend(self.from_joins.replace(self.joined.borrow_and_update().clone()));
        for id in &changed {
            self.match_offering(id);
        }
        self.presence.update_node(|node| node.unreadable = inventory.unreadable);
    }

    /// Starts, updates or stops an addon's actor, so that it matches what is offered.
    fn match_offering(&mut self, id: &AddonId) {
        let offering = self.from_files.get(id).or_else(|| self.from_joins.get(id));
        let member = match (self.members.entry(id.clone()), offering) {
            (Entry::Vacant(_), None) => return,
            (Entry::Vacant(entry), Some(offering)) => {
                let member = Member::new(offering.clone(), self.settings.clone(), self.report_sender.clone());
                self.host.change_instances(|all| all.insert_mut(id.clone(), member.instance.clone()));
                entry.insert(member)
            }
            (Entry::Occupied(entry), Some(offering)) => {
                let member = entry.into_mut();
                if member.is_stopping() {
                    member.has_successor = true;
                } else if !member.set_offering(offering) {
                    return;
                }
                member
            }
            (Entry::Occupied(entry), None) => {
                let member = entry.into_mut();
                // Its names are about to go, so no answer can reach a parked call.
                member.instance.forget_parked_calls();
                member.has_successor = false;
                member.stop();
                member
            }
        };
        member.reconcile(&self.presence.name, &self.snapshot);
        self.presence.offer(member.offer(self.presence.boot));
    }

    fn on_snapshot(&mut self) {
        let snapshot = self.snapshots.borrow_and_update().clone();
        let delta = snapshot.delta_since(&self.snapshot);
        self.snapshot = snapshot;
        self.reconcile(&delta);
    }

    fn reconcile(&mut self, delta: &Delta) {
        let node = &self.presence.name;
        match delta {
            Delta::Everything => {
                for member in self.members.values_mut() {
                    member.reconcile(node, &self.snapshot);
                }
            }
            Delta::Partial { addons, .. } => {
                for id in addons {
                    if let Some(member) = self.members.get_mut(id) {
                        member.reconcile(node, &self.snapshot);
                    }
                }
            }
        }
    }

    /// Returns the addons whose instances have stopped.
    fn on_reports(&mut self, reports: &mut Vec<Report>) -> Vec<AddonId> {
        let mut stopped = Vec::new();

        let snapshot = self.snapshots.borrow().clone();
        for report in reports.drain(..) {
            match report {
                Report::Status(id, status) => {
                    if let Some(member) = self.members.get_mut(&id) {
                        member.on_status(status, &snapshot);
                        self.presence.offer(member.offer(self.presence.boot));
                    }
                }
                Report::Stopped(id) => {
                    tracing::info!("{id} has stopped");
                    *self.host.last_removal.lock() = Some(Instant::now());
                    self.host.change_instances(|all| {
                        all.remove_mut(&id);
                    });
                    // A withdrawal between two instances would lose the addon's place in load order.
                    if self.members.remove(&id).is_none_or(|member| !member.has_successor) {
                        self.presence.withdraw(&id);
                    }
                    stopped.push(id);
                }
            }
        }
        stopped
    }
}
