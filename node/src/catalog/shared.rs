//! What addons publish for each other and clients never see: extensions, and the data schema.

use std::collections::{BTreeMap, HashMap};

use hivemesh_addon_sdk::{AddonId, Json, Object};

use super::Publisher;

#[derive(Default)]
pub struct Shared {
    /// Each with its owner.
    pub functions: HashMap<String, AddonId>,
    pub values: HashMap<String, Json>,
    attributes: BTreeMap<String, Json>,
}

impl Shared {
    /// Later addons replace what earlier ones have published.
    pub fn new(publishers: &[Publisher]) -> Self {
        let mut shared = Self::default();
        for (publisher, version) in publishers.iter().filter_map(|it| Some((it, it.versions.first()?))) {
            for extension in version.rest.extensions.iter().filter(|it| publisher.may_claim(&it.name)) {
                match &extension.value {
                    Some(value) => drop(shared.values.insert(extension.name.clone(), value.clone())),
                    None => drop(shared.functions.insert(extension.name.clone(), publisher.id.clone())),
                }
            }
            let attributes = version.rest.data_schema.as_ref().and_then(Json::object).unwrap_or_default();
            shared
                .attributes
                .extend(attributes.iter().map(|(name, value)| (name.into_owned(), value.clone())));
        }
        shared
    }

    pub fn data_schema(&self) -> Json {
        self.attributes.clone().into_iter().collect::<Object>().into()
    }
}
