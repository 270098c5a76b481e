//! Keeps one actor for each addon that the node offers, and keeps the node's presence in step with them.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Delta, Presence, Snapshot};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::member::Member;
use super::messages::Report;
use super::{Host, Settings};
use crate::discovery::{Inventory, Offering};

/// The most reports that are taken in at once.
const MAX_REPORTS: usize = 4096;

pub struct Roster {
    host: Arc<Host>,
    settings: Settings,
    inventory: watch::Receiver<Inventory>,
    joined: watch::Receiver<Vec<Offering>>,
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
            snapshots,
            snapshot,
            presence,
            members: HashMap::new(),

            report_sender,
            reports,
        };
        roster.match_offerings();

        roster
    }

    /// Works until `stop` gives the load order, and then stops the instances in the reverse of it.
    pub async fn run(mut self, stop: impl Future<Output = Vec<AddonId>>) {
        let mut stop = std::pin::pin!(stop);
        let mut reports = Vec::new();
        loop {
            tokio::select! {
                order = &mut stop => return self.stop_all(order).await,
                Ok(()) = self.inventory.changed() => self.match_offerings(),
                Ok(()) = self.joined.changed() => self.match_offerings(),
                                                Ok(()) = self.snapshots.changed() => self.on_snapshot(),
                _ = self.reports.recv_many(&mut reports, MAX_REPORTS) => {
                    let members = self.members.len();
                                        if self.on_reports(&mut reports) {
                        self.match_offerings();
                    } else if self.members.len() != members {
                        self.publish_instances();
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

    /// Starts, updates and stops actors, so that they match the manifests and the addons that have joined.
    fn match_offerings(&mut self) {
        let inventory = self.inventory.borrow_and_update().clone();
        let joined = self.joined.borrow_and_update().clone();
        let mut offered = HashSet::new();
        let mut has_new_members = false;

        for offering in inventory.offerings.iter().chain(&joined) {
            let id = &offering.identity.id;
            if !offered.insert(id) {
                continue;
            }
            let member = match self.members.entry(id.clone()) {
                Entry::Vacant(entry) => {
                    has_new_members = true;
                    entry.insert(Member::new(
                        offering.clone(),
                        self.settings.clone(),
                        self.report_sender.clone(),
                    ))
                }
                Entry::Occupied(mut entry) if entry.get().is_stopping() => {
                    entry.get_mut().has_successor = true;
                    entry.into_mut()
                }
                Entry::Occupied(mut entry) => {
                    if !entry.get_mut().set_offering(offering) {
                        continue;
                    }
                    entry.into_mut()
                }
            };
            member.reconcile(&self.presence.name, &self.snapshot);
            self.presence.offer(member.offer(self.presence.boot));
        }
        for (_, member) in self.members.iter_mut().filter(|(id, _)| !offered.contains(id)) {
            // Its names are about to go, so no answer can reach a parked call.
            member.instance.forget_parked_calls();
            member.stop();
            if std::mem::take(&mut member.has_successor) {
                self.presence.offer(member.offer(self.presence.boot));
            }
        }
        if has_new_members {
            self.publish_instances();
        }
        self.presence.update_node(|node| node.unreadable.clone_from(&inventory.unreadable));
    }

    fn publish_instances(&self) {
        let instances = self.members.iter().map(|(id, member)| (id.clone(), member.instance.clone()));
        self.host.instances.store(Arc::new(instances.collect()));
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

    /// Returns whether an instance has stopped whose successor can now start.
    fn on_reports(&mut self, reports: &mut Vec<Report>) -> bool {
        let mut is_successor_due = false;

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
                    is_successor_due |= self.members.remove(&id).is_some_and(|member| member.has_successor);
                    self.presence.withdraw(&id);
                    *self.host.last_removal.lock() = Some(Instant::now());
                }
            }
        }
        is_successor_due
    }
}
