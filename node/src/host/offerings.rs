//! What one source offers, and which addons have changed from one of its lists to the next.

use std::collections::HashMap;
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;

use crate::discovery::{Offering, without_shared_ends};

#[derive(Default)]
pub struct Offerings {
    list: Vec<Arc<Offering>>,
    by_id: HashMap<AddonId, Arc<Offering>>,
}

impl Offerings {
    pub fn get(&self, addon: &AddonId) -> Option<&Offering> {
        self.by_id.get(addon).map(Arc::as_ref)
    }

    /// Returns the addons that may have changed: those that are in `list`, in its order, and then the others.
    pub fn replace(&mut self, list: Vec<Arc<Offering>>) -> Vec<AddonId> {
        let (old, new) = without_shared_ends(&self.list, &list);
        for offering in old {
            self.by_id.remove(&offering.identity.id);
        }
        let mut changed = Vec::new();
        for offering in new {
            self.by_id.insert(offering.identity.id.clone(), offering.clone());
            changed.push(offering.identity.id.clone());
        }
        let old_ids = old.iter().map(|offering| &offering.identity.id);
        changed.extend(old_ids.filter(|addon| !self.by_id.contains_key(*addon)).cloned());
        self.list = list;
        changed
    }
}
