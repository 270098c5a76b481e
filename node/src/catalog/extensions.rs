//! What addons publish for each other and clients never see: functions, values, and the data schema.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Extension, Json, Object};

use super::Publisher;

#[derive(Default, PartialEq)]
pub struct Extensions {
    /// Each with its owner.
    pub functions: HashMap<String, AddonId>,
    pub values: HashMap<String, Json>,
    attributes: BTreeMap<String, Json>,
}

impl Extensions {
    /// Later addons replace what earlier ones have published.
    pub fn new(publishers: &[Arc<Publisher>]) -> Self {
        let mut all = Self::default();
        for publisher in publishers {
            let Some(version) = publisher.latest() else { continue };
            for Extension { name, value } in &version.rest.extensions {
                if !publisher.may_claim(name) {
                    continue;
                }
                if let Some(value) = value {
                    all.values.insert(name.clone(), value.clone());
                } else {
                    all.functions.insert(name.clone(), publisher.id.clone());
                }
            }
            let attributes = version.rest.data_schema.as_ref().and_then(Json::object).unwrap_or_default();
            all.attributes.extend(attributes.iter().map(|(name, value)| (name.into_owned(), value.clone())));
        }
        all
    }

    pub fn has_some_of(publisher: &Publisher) -> bool {
        publisher
            .latest()
            .is_some_and(|version| !version.rest.extensions.is_empty() || version.rest.data_schema.is_some())
    }

    pub fn data_schema(&self) -> Json {
        self.attributes.clone().into_iter().collect::<Object>().into()
    }
}
