//! What a change to the records would do, worked out by the planner and the catalog themselves.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Identity};
use hivemesh_registry::{Record, Snapshot};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Publisher};
use crate::cluster::View;
use crate::mcp::List;
use crate::plan::Plan;

pub enum Change<'a> {
    Promote(&'a AddonId),
    Remove(&'a AddonId),
    /// Nodes are given these manifests.
    Offer(&'a [Identity]),
}

#[derive(Serialize, Deserialize)]
pub struct Preview {
    /// The load order afterwards.
    pub order: Vec<AddonId>,
    pub owners: Vec<NewOwner>,
    /// The addons that depend on the one that changes, directly or not.
    pub dependents: Vec<AddonId>,
    /// Whether the change was made.
    pub done: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NewOwner {
    pub kind: String,
    pub name: Arc<str>,
    pub from: Option<AddonId>,
    pub to: Option<AddonId>,
}

impl Change<'_> {
    pub fn apply(&self, snapshot: &mut Snapshot) {
        let mut stamp = snapshot.next_stamp();
        match *self {
            Self::Promote(id) => {
                if let Some(old) = snapshot.records.get(id) {
                    let promoted = Record { promoted: Some(stamp), ..Record::clone(old) };
                    snapshot.records.insert_mut(id.clone(), promoted.into());
                }
            }
            Self::Remove(id) => {
                snapshot.records.remove_mut(id);
            }
            Self::Offer(identities) => {
                for identity in identities {
                    stamp = stamp.next();
                    let record = match snapshot.records.get(&identity.id) {
                        Some(old) => Record { identity: identity.clone(), ..Record::clone(old) },
                        None => Record::new(identity.clone(), stamp),
                    };
                    snapshot.records.insert_mut(identity.id.clone(), record.into());
                }
            }
        }
    }
}

impl Preview {
    pub fn new(view: &View, change: &Change) -> Self {
        let mut snapshot = Snapshot::clone(&view.snapshot);
        change.apply(&mut snapshot);
        let order = Plan::new(&snapshot).order.to_vec();

        let known: HashMap<_, _> =
            view.catalog.publishers.iter().map(|publisher| (&publisher.id, publisher)).collect();
        let built_in = view.catalog.publishers.first().map(|publisher| Publisher::clone(publisher));
        let registered = order.iter().map(|id| {
            let versions = known.get(id).map(|publisher| publisher.versions.clone()).unwrap_or_default();
            Publisher::registered(&snapshot, id, versions)
        });
        let after = Catalog::new(built_in.into_iter().chain(registered));
        let mut owners = Vec::new();
        for list in List::ALL {
            let tables = [view.catalog.table(list), after.table(list)];
            // A bare reservation is of every kind, and is shown once, as a tool.
            let entries = tables
                .iter()
                .flat_map(|table| table.entries())
                .filter(|entry| list == List::Tools || entry.definition.is_some());
            for name in entries.map(|entry| &entry.name).collect::<BTreeSet<_>>() {
                let [from, to] = tables.map(|table| table.get(name).map(|entry| entry.owner.clone()));
                if from != to {
                    owners.push(NewOwner { kind: list.noun().to_owned(), name: name.clone(), from, to });
                }
            }
        }
        let dependents = match change {
            Change::Promote(id) | Change::Remove(id) => dependents(view, id),
            Change::Offer(_) => Vec::new(),
        };
        Self { order, owners, dependents, done: false }
    }
}

fn dependents(view: &View, addon: &AddonId) -> Vec<AddonId> {
    let mut affected = BTreeSet::from([addon]);
    // One pass in load order is enough, unless there is a cycle.
    loop {
        let before = affected.len();
        for id in view.plan.order.iter() {
            if view.snapshot.records[id]
                .identity
                .dependencies
                .iter()
                .any(|dependency| affected.contains(dependency))
            {
                affected.insert(id);
            }
        }
        if affected.len() == before {
            break;
        }
    }
    view.plan.order.iter().filter(|id| *id != addon && affected.contains(id)).cloned().collect()
}
