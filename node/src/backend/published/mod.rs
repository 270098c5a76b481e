//! Publishes another addon as its manifest asks: with some of its tools, under other names, with fixed arguments.

mod fixed;
mod publication;

use std::sync::Arc;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use hivemesh_addon_sdk::{
    Addon, Call, Definitions, Error, Event, Gateway, Health, Host, Identity, Json, Mesh, Method, Object,
    Reach, Reply, Result,
};

use self::publication::Originals;
pub use self::publication::Publication;
use super::Output;
use crate::mcp::resource_alias;

pub struct Published {
    publication: Arc<Publication>,
    inner: Box<dyn Addon>,
    output: Output,
    originals: ArcSwap<Originals>,
}

impl Published {
    pub fn new(publication: Publication, inner: Box<dyn Addon>, output: Output) -> Self {
        Self { publication: publication.into(), inner, output, originals: ArcSwap::default() }
    }

    fn restore_tool(&self, call: &mut Call) -> Result<()> {
        let originals = self.originals.load();
        let tool = originals.tools.get(&call.name).ok_or_else(|| call.unknown())?;
        call.name.clone_from(&tool.name);
        if let Some(fixed) = &tool.fixed {
            call.arguments = Some(
                fixed
                    .added_to(call.arguments.as_ref())
                    .map_err(|error| Error::invalid_params(error.to_string()))?,
            );
        }
        Ok(())
    }

    /// The addon gets the URI that it knows, and the caller gets the alias back.
    async fn call_by_alias(&self, mut call: Call, uri: String) -> Result<Reply> {
        let alias = Json::of(&std::mem::replace(&mut call.name, uri.clone()));
        let restore_alias = Arc::new(move |members: &mut Object| {
            if members.string("uri").is_some_and(|own| own == uri) {
                members.set("uri", alias.clone());
            }
        });
        let in_events = restore_alias.clone();
        call.events.add_filter(Arc::new(move |event| {
            if let Event::ResourceUpdated(params) = event {
                in_events(params);
            }
        }));
        let mut reply = self.inner.call(call).await?;
        if let Reply::Complete(result) = &mut reply
            && let Some(mut contents) = result.get("contents").and_then(Json::array)
        {
            for content in &mut contents {
                if let Some(mut members) = content.object() {
                    restore_alias(&mut members);
                    *content = members.into();
                }
            }
            result.set("contents", Json::array_of(&contents));
        }
        Ok(reply)
    }
}

/// The addon knows its tools by their own names, and what they shadow has the published ones.
struct Renaming {
    mesh: Mesh,
    publication: Arc<Publication>,
}

#[async_trait]
impl Gateway for Renaming {
    async fn invoke(&self, reach: Reach, mut call: Call) -> Result<Reply> {
        if reach == Reach::Shadowed {
            call.name = self.publication.tool_name(&call.name);
        }
        self.mesh.invoke(reach, call).await
    }
}

#[async_trait]
impl Addon for Published {
    fn identity(&self) -> Identity {
        self.inner.identity()
    }

    async fn initialize(&mut self, host: Host) -> Result<()> {
        self.inner.initialize(host).await
    }

    async fn definitions(&self) -> Result<Definitions> {
        let mut definitions = self.inner.definitions().await?;
        let originals = Arc::new(self.publication.apply(&mut definitions));
        let before = self.originals.swap(originals.clone());
        for warning in originals.warnings.iter().filter(|warning| !before.warnings.contains(warning)) {
            self.output.warn(&format!("{} ({})", warning.message, warning.hint));
        }
        Ok(definitions)
    }

    async fn call(&self, mut call: Call) -> Result<Reply> {
        match call.method {
            Method::CallTool => self.restore_tool(&mut call)?,
            Method::GetPrompt | Method::CompletePrompt => {
                call.name =
                    self.originals.load().prompts.get(&call.name).cloned().ok_or_else(|| call.unknown())?;
            }
            Method::ReadResource | Method::CompleteResource | Method::Subscribe => {
                if self.publication.is_from_list()
                    && let Some(uri) = resource_alias::original(&call.name).map(String::from)
                {
                    return Box::pin(self.call_by_alias(call, uri)).await;
                }
            }
            Method::Abandon | Method::CallFunction => {}
        }
        call.mesh = Mesh::new(Renaming { mesh: call.mesh, publication: self.publication.clone() });
        self.inner.call(call).await
    }

    async fn health(&self) -> Health {
        self.inner.health().await
    }

    async fn shutdown(&self) {
        self.inner.shutdown().await;
    }
}
