//! Publishes another addon's tools and prompts as `PREFIX__NAME`.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use hivemesh_addon_sdk::{
    Addon, Call, Definitions, Gateway, Health, Host, Identity, Json, Mesh, Method, Reach, Reply, Result,
};

use super::tool_name;

pub struct Prefixed {
    prefix: Arc<str>,
    inner: Box<dyn Addon>,
    /// From published names to the addon's own.
    originals: ArcSwap<HashMap<String, String>>,
}

impl Prefixed {
    pub fn new(prefix: String, inner: Box<dyn Addon>) -> Self {
        Self { prefix: prefix.into(), inner, originals: ArcSwap::default() }
    }
}

/// A name that every client accepts. One that had to be altered ends in a tag that keeps it distinct.
/// It depends on nothing but its two parts, so no other addon can change it.
fn published(prefix: &str, name: &str) -> String {
    let plain = format!("{prefix}__{name}");
    let safe = plain.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if safe == plain && safe.len() <= tool_name::MAX_LENGTH {
        return safe;
    }
    tool_name::tagged(&safe, &plain)
}

/// The addon knows its tools by their own names, and what they shadow has the published ones.
struct Renaming {
    mesh: Mesh,
    prefix: Arc<str>,
}

#[async_trait]
impl Gateway for Renaming {
    async fn invoke(&self, reach: Reach, mut call: Call) -> Result<Reply> {
        if reach == Reach::Shadowed {
            call.name = published(&self.prefix, &call.name);
        }
        self.mesh.invoke(reach, call).await
    }
}

#[async_trait]
impl Addon for Prefixed {
    fn identity(&self) -> Identity {
        self.inner.identity()
    }

    async fn initialize(&mut self, host: Host) -> Result<()> {
        self.inner.initialize(host).await
    }

    async fn definitions(&self) -> Result<Definitions> {
        let (mut definitions, mut originals) = (self.inner.definitions().await?, HashMap::new());
        for definition in definitions.tools.iter_mut().chain(&mut definitions.prompts) {
            let members = definition.object().unwrap_or_default();
            if let Some(original) = members.string("name").map(String::from) {
                let name = published(&self.prefix, &original);
                *definition = members.with("name", Json::of(&name)).into();
                originals.insert(name, original);
            }
        }
        originals
            .extend(definitions.commands.iter().map(|command| (command.tool.clone(), command.tool.clone())));
        self.originals.store(originals.into());
        if let Some(advice) = &mut definitions.instructions {
            let prefix = &self.prefix;
            *advice = format!("The names of its tools and prompts begin with `{prefix}__`.\n\n{advice}");
        }
        Ok(definitions)
    }

    async fn call(&self, mut call: Call) -> Result<Reply> {
        if matches!(call.method, Method::CallTool | Method::GetPrompt | Method::CompletePrompt) {
            call.name = self.originals.load().get(&call.name).cloned().ok_or_else(|| call.unknown())?;
        }
        call.mesh = Mesh::new(Renaming { mesh: call.mesh, prefix: self.prefix.clone() });
        self.inner.call(call).await
    }

    async fn health(&self) -> Health {
        self.inner.health().await
    }

    async fn shutdown(&self) {
        self.inner.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_ordinary_name_is_only_prefixed() {
        assert_eq!(published("acme", "read-file_2"), "acme__read-file_2");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_name_is_one_that_clients_accept_and_stays_distinct(prefix in ".{1,70}", name in ".{0,70}") {
            let made = published(&prefix, &name);
            prop_assert!(made.len() <= 64 && made.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it)));
            prop_assert_ne!(published(&prefix, &format!("{name}.")), published(&prefix, &format!("{name}/")));
        }
    }
}
