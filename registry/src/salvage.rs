//! Reads what it can of a value that a later version has written, or that is damaged. Taking such a value for
//! absent would hand an addon's names to the addon that it shadows.

use hivemesh_addon_core::{AddonId, Identity, Kind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Instance, InstanceState, Record, Stamp};

/// Each item of a list that does not decode costs a try of its own.
const MAX_ITEMS: usize = 1024;

/// What stands in for the parts of a record that cannot be read.
pub(crate) fn blank_record(addon: &AddonId) -> Record {
    Record::new(Identity::new(addon.clone(), Kind::External), Stamp::UNKNOWN)
}

pub(crate) fn blank_instance() -> Instance {
    let state = InstanceState::Down("this node does not understand its state: upgrade this node".to_owned());
    Instance::new(Stamp::default(), Stamp::default(), state)
}

/// `blank`, with every part of `text` that decodes in its place.
pub(crate) fn salvage<T: Serialize + DeserializeOwned>(blank: T, text: &str) -> T {
    let (Ok(mut merged), Ok(found)) = (serde_json::to_value(&blank), serde_json::from_str(text)) else {
        return blank;
    };
    merge::<T>(&mut merged, "", &found);
    T::deserialize(&merged).unwrap_or(blank)
}

/// Puts `found` at `pointer` if `whole` then decodes, and otherwise as many of its members or items as it can.
fn merge<T: DeserializeOwned>(whole: &mut Value, pointer: &str, found: &Value) {
    if try_replace::<T>(whole, pointer, found.clone()) {
        return;
    }
    match found {
        Value::Object(members) => {
            for (name, member) in members {
                merge::<T>(whole, &format!("{pointer}/{name}"), member);
            }
        }
        Value::Array(items) => {
            let mut kept = items[..items.len().min(MAX_ITEMS)].to_vec();
            kept.retain(|item| try_replace::<T>(whole, pointer, Value::Array(vec![item.clone()])));
            try_replace::<T>(whole, pointer, Value::Array(kept));
        }
        _ => {}
    }
}

/// Leaves `whole` as it is, and returns `false`, if it has no such part or would not decode.
fn try_replace<T: DeserializeOwned>(whole: &mut Value, pointer: &str, new: Value) -> bool {
    let mut candidate = whole.clone();
    let Some(part) = candidate.pointer_mut(pointer) else { return false };
    *part = new;
    if T::deserialize(&candidate).is_err() {
        return false;
    }
    *whole = candidate;
    true
}
