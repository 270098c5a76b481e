//! Keeps one node's entries equal to its [`Presence`]: its addons' records and definitions, its instances, and the
//! node itself. Only the addons that have changed, on either side, are compared.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hivemesh_addon_core::{AddonId, Identity};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::backoff::short_backoff;
use crate::identity::OwnIdentity;
use crate::key::Key;
use crate::lease::Lease;
use crate::presence::Wanted;
use crate::store::{self, Change, Guard, LeaseId};
use crate::write::Write;
use crate::{
    Delta, Digest, Instance, InstanceState, Offer, Origin, Presence, Record, RegisterError, Registry,
    Snapshot, Stamp, Stored,
};

/// Groups named after short-lived hosts would otherwise pile up in a record.
const MAX_ORIGINS: usize = 16;

struct Announcer<'a> {
    registry: &'a Registry,
    presence: &'a Presence,
    /// What the last round has compared with.
    last_basis: Option<Basis>,
    /// The addons whose entries may differ from their offers.
    unverified: HashSet<AddonId>,
    identities: HashMap<AddonId, OwnIdentity>,
    /// The addons whose record cannot follow their offer yet: a later manifest may still serve on a node that is out of
    /// the registry, or a new dependency would close a cycle.
    deferred: HashSet<AddonId>,
    /// The file that this node last named in each record. Nodes of one group with different files would otherwise
    /// take turns for ever.
    recorded_files: HashMap<AddonId, Option<String>>,
}

#[derive(Clone)]
struct Basis {
    snapshot: Arc<Snapshot>,
    view: Arc<Snapshot>,
    lease: LeaseId,
    /// After an outage, a node with a later manifest may not have registered again yet.
    is_recovering: bool,
}

impl Basis {
    /// Whether another node still reaches one that left the registry before this node could see it.
    fn misses_a_running_node(&self) -> bool {
        let mut lapsed = self.snapshot.nodes.values().flat_map(|node| node.lapsed.keys());
        lapsed.any(|name| !self.view.nodes.contains_key(name))
    }
}

/// The writes of one round. They are committed in the order of these fields.
#[derive(Default)]
struct Corrections {
    definitions: Vec<Write>,
    addons: Vec<AddonCorrection>,
    /// The node first, so that a draining node is known as such when its instances go.
    node_and_withdrawals: Vec<Write>,
    /// Those that `definitions` has.
    digests: HashSet<Digest>,
    /// The last that was given to a new record.
    stamp: Option<Stamp>,
    files: Vec<(AddonId, Option<String>)>,
}

struct AddonCorrection {
    addon: AddonId,
    record: Option<Write>,
    instance: Instance,
    /// It must not serve before its record or definitions are written.
    needs_durable: bool,
}

impl Corrections {
    fn has_durable_writes(&self) -> bool {
        !self.definitions.is_empty() || self.addons.iter().any(|correction| correction.record.is_some())
    }
}

impl Registry {
    /// Corrects the registry whenever it differs from `presence`. It returns only once a later node has had this
    /// one's name for longer than a dead node could.
    ///
    /// `views` are the snapshots with any nodes added that have lost their lease and still answer.
    pub async fn announce(
        &self,
        presence: &Presence,
        mut views: watch::Receiver<Arc<Snapshot>>,
    ) -> RegisterError {
        let mut announcer = Announcer {
            registry: self,
            presence,
            last_basis: None,
            unverified: HashSet::new(),
            identities: HashMap::new(),
            deferred: HashSet::new(),
            recorded_files: HashMap::new(),
        };
        let mut snapshots = self.snapshots();
        let mut leases = self.lease.clone();
        let mut failures = 0;
        let mut name_taken_since = None;
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let lease = leases.borrow_and_update().clone();
            let recovery_end = self.recovery_end(&snapshot);
            match lease {
                Lease::Held(lease) if snapshot.is_live() => {
                    let view = views.borrow_and_update().clone();
                    let basis = Basis { snapshot, view, lease, is_recovering: recovery_end.is_some() };
                    let outcome = announcer.correct(basis).await;
                    if !matches!(outcome, Err(RegisterError::NameTaken(_))) {
                        name_taken_since = None;
                    } else if name_taken_since.get_or_insert_with(Instant::now).elapsed()
                        > 2 * self.lease_ttl()
                    {
                        return RegisterError::NameTaken(presence.name.clone());
                    }
                    match outcome {
                        Ok(true) => {
                            failures = 0;
                            presence.set_failure(None);
                        }
                        Ok(false) => continue,
                        Err(error) => {
                            failures += 1;
                            presence.set_failure(Some(error));
                            tokio::select! {
                                () = sleep(short_backoff(failures)) => continue,
                                Ok(()) = leases.changed() => continue,
                            }
                        }
                    }
                }
                Lease::Refused(error) if snapshot.is_live() => presence.set_failure(Some(error.into())),
                _ => {}
            }
            tokio::select! {
                () = sleep_until(recovery_end.unwrap_or_else(Instant::now)), if recovery_end.is_some() => {}
                Ok(()) = snapshots.changed() => {}
                Ok(()) = leases.changed() => {}
                Ok(()) = views.changed(), if !announcer.deferred.is_empty() => {}
                () = presence.changed() => {}
            }
        }
    }
}

impl Announcer<'_> {
    /// Makes one attempt. Returns `false` if the snapshot was out of date.
    async fn correct(&mut self, basis: Basis) -> Result<bool, RegisterError> {
        let Presence { name, boot, .. } = self.presence;
        if basis.snapshot.nodes.get(name).is_some_and(|other| other.boot > *boot) {
            return Err(RegisterError::NameTaken(name.clone()));
        }
        let corrections = {
            let mut wanted = self.presence.wanted();
            self.note_changes(&mut wanted, &basis);
            self.corrections(&wanted, &basis)
        };
        let mut writes = corrections.definitions.clone();
        for AddonCorrection { addon, record, instance, .. } in &corrections.addons {
            // A record with no instance would be taken for that of a deleted manifest.
            let both = record.clone().into_iter().chain(self.instance_write(addon, instance, &basis));
            writes.extend(both.reduce(Write::and));
        }
        writes.extend_from_slice(&corrections.node_and_withdrawals);
        if !writes.is_empty() {
            match self.write(&basis, writes).await {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => {
                    if corrections.has_durable_writes() && matches!(error, store::Error::Unusable(_)) {
                        self.write_only_leased(corrections, &basis, &error).await;
                    }
                    return Err(error.into());
                }
            }
        }
        self.unverified.clear();
        self.recorded_files.extend(corrections.files);
        Ok(true)
    }

    /// Nothing is written if a later node has taken this one's name since the snapshot.
    async fn write(&self, basis: &Basis, writes: Vec<Write>) -> store::Result<bool> {
        let name = &self.presence.name;
        let fence = Guard::new(Key::Node(name.clone()), basis.snapshot.nodes.get(name).map(Stored::text));
        self.registry.write(&basis.snapshot, Some(fence), writes).await
    }

    /// On a full disk, the addons that need no durable write still run, and the others say why they do not.
    async fn write_only_leased(&self, corrections: Corrections, basis: &Basis, cause: &store::Error) {
        let mut writes = Vec::new();
        for AddonCorrection { addon, mut instance, needs_durable, .. } in corrections.addons {
            if needs_durable {
                let stored = basis.snapshot.instances.get(&addon, &self.presence.name);
                instance.published = stored.and_then(|stored| stored.published.clone());
                if instance.state.serves() && !stored.is_some_and(|stored| stored.state.serves()) {
                    instance.state = InstanceState::Down(format!("it cannot be registered: {cause}"));
                }
            }
            writes.extend(self.instance_write(&addon, &instance, basis));
        }
        writes.extend(corrections.node_and_withdrawals);
        if !writes.is_empty() {
            self.write(basis, writes).await.ok();
        }
    }

    fn instance_write(&self, addon: &AddonId, instance: &Instance, basis: &Basis) -> Option<Write> {
        let name = &self.presence.name;
        let stored = basis.snapshot.instances.get(addon, name);
        Write::leased(Key::Instance(addon.clone(), name.clone()), stored, instance, basis.lease)
    }

    /// Adds the addons that have changed since the last round to `unverified`.
    fn note_changes(&mut self, wanted: &mut Wanted, basis: &Basis) {
        let snapshot = &basis.snapshot;
        let delta = match self.last_basis.replace(basis.clone()) {
            Some(last) if last.lease == basis.lease && last.is_recovering == basis.is_recovering => {
                snapshot.delta_since(&last.snapshot)
            }
            _ => Delta::Everything,
        };
        self.unverified.extend(wanted.changed.drain().chain(self.deferred.drain()));
        let Delta::Partial { addons, definitions } = delta else {
            self.unverified.extend(wanted.offers.keys().chain(snapshot.instances.addons()).cloned());
            return;
        };
        self.unverified.extend(addons);
        // The coordinator may have deleted definitions just as an instance took them up again.
        if definitions.iter().any(|digest| !snapshot.definitions.contains_key(digest)) {
            for (addon, numbered) in &wanted.offers {
                if numbered.offer.definitions.as_ref().is_some_and(|blob| definitions.contains(&blob.digest))
                {
                    self.unverified.insert(addon.clone());
                }
            }
        }
    }

    fn corrections(&mut self, wanted: &Wanted, basis: &Basis) -> Corrections {
        let name = &self.presence.name;
        let snapshot = &basis.snapshot;
        let mut corrections = Corrections::default();
        let node =
            Write::leased(Key::Node(name.clone()), snapshot.nodes.get(name), &wanted.node, basis.lease);
        corrections.node_and_withdrawals.extend(node);
        let mut offers = Vec::new();
        for addon in &self.unverified {
            if let Some(offer) = wanted.offers.get(addon) {
                offers.push(offer);
                continue;
            }
            self.identities.remove(addon);
            self.recorded_files.remove(addon);
            if snapshot.instances.get(addon, name).is_some() {
                corrections
                    .node_and_withdrawals
                    .push(Change::delete(Key::Instance(addon.clone(), name.clone())).into());
            }
        }
        offers.sort_unstable_by_key(|numbered| numbered.number);
        for numbered in offers {
            self.add_offer(&numbered.offer, wanted, basis, &mut corrections);
        }
        corrections
    }

    fn add_offer(&mut self, offer: &Offer, wanted: &Wanted, basis: &Basis, corrections: &mut Corrections) {
        let addon = &offer.identity.id;
        let snapshot = &basis.snapshot;
        let own = OwnIdentity::new(offer, self.identities.remove(addon), snapshot);
        let instance = Instance { identity: Some(own.rank.clone()), ..offer.instance.clone() };
        let mut needs_durable = false;
        if let Some(blob) = &offer.definitions {
            let parts: Vec<_> = Write::blob(blob, snapshot).collect();
            needs_durable = !parts.is_empty();
            if needs_durable && corrections.digests.insert(blob.digest.clone()) {
                corrections.definitions.extend(parts);
            }
        }
        let stored = snapshot.records.get(addon);
        let mut record_write = None;
        if let Some(mut record) = self.wanted_record(offer, &own, basis) {
            self.leave_out_cycles(&mut record, wanted, snapshot);
            if record.registered == Stamp::UNKNOWN {
                record.registered = corrections.stamp.map_or_else(|| snapshot.next_stamp(), Stamp::next);
                corrections.stamp = Some(record.registered);
            }
            // Fronts decide the same without a new origin.
            needs_durable |= stored.is_none_or(|stored| stored.identity != record.identity);
            if let Some(file) = &offer.file {
                let is_recorded = self.recorded_files.get(addon) == Some(&offer.file);
                add_origin(
                    &mut record.origins,
                    Origin { group: wanted.node.group.clone(), file: file.clone() },
                    is_recorded,
                );
            }
            corrections.files.push((addon.clone(), offer.file.clone()));
            record_write = Write::record(stored, record);
        }
        self.identities.insert(addon.clone(), own);
        corrections.addons.push(AddonCorrection {
            addon: addon.clone(),
            record: record_write,
            instance,
            needs_durable,
        });
    }

    /// The record with this instance's identity and definitions, where no live instance has later ones.
    /// `None` for a record that is not understood, and not this instance's to replace.
    fn wanted_record(&mut self, offer: &Offer, own: &OwnIdentity, basis: &Basis) -> Option<Record> {
        let addon = &offer.identity.id;
        let name = &self.presence.name;
        let stored = basis.snapshot.records.get(addon);
        let mut leads = stored.is_none() || !own.is_outranked(&basis.snapshot, name);
        if leads
            && stored.is_some_and(|stored| own.is_behind(stored))
            && (basis.is_recovering || basis.misses_a_running_node() || own.is_outranked(&basis.view, name))
        {
            self.deferred.insert(addon.clone());
            leads = false;
        }
        let mut record = match stored {
            None => Record::new(Identity::clone(&offer.identity), Stamp::UNKNOWN),
            Some(stored) if leads || stored.is_understood() => Record::clone(stored),
            Some(_) => return None,
        };
        if leads {
            own.apply_to(&mut record);
        }
        let mut others = basis.snapshot.instances_of(addon).filter(|(node, _)| *node != name);
        if let Some(blob) = &offer.definitions
            && others.all(|(_, other)| other.published <= offer.instance.published)
        {
            record.definitions = Some(blob.digest.clone());
        }
        Some(record)
    }

    /// The record of an addon that has run gains no dependency that closes a cycle.
    fn leave_out_cycles(&mut self, record: &mut Record, wanted: &Wanted, snapshot: &Snapshot) {
        let Identity { id, dependencies, .. } = &mut record.identity;
        let Some(stored) = snapshot.records.get(id).filter(|stored| stored.definitions.is_some()) else {
            return;
        };
        let offered = |addon: &AddonId| {
            wanted.offers.get(addon).map_or(&[][..], |numbered| &numbered.offer.identity.dependencies)
        };
        let count = dependencies.len();
        dependencies.retain(|dependency| {
            stored.identity.dependencies.contains(dependency)
                || snapshot.cycle_with(id, dependency, offered).is_none()
        });
        if dependencies.len() < count {
            self.deferred.insert(id.clone());
        }
    }
}

/// If this node has recorded it before, it displaces no other origin.
fn add_origin(origins: &mut Vec<Origin>, origin: Origin, is_recorded: bool) {
    let displaces_another =
        origins.len() >= MAX_ORIGINS || origins.iter().any(|other| other.group == origin.group);
    if origins.contains(&origin) || (is_recorded && displaces_another) {
        return;
    }
    origins.retain(|other| other.group != origin.group);
    origins.push(origin);
    let excess = origins.len().saturating_sub(MAX_ORIGINS);
    origins.drain(..excess);
}
