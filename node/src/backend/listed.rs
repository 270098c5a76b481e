//! A server from a client's list. Such a list often names the mesh itself, by some address or proxy, and a mesh
//! that published its own tools again would grow without end.

use async_trait::async_trait;
use hivemesh_addon_sdk::{Addon, Call, Definitions, Error, Health, Host, Identity, Json, Reply, Result};

/// The built-in tool that every front lists.
const SIGN_OF_A_MESH: &str = "mesh_health";

pub struct Listed(pub Box<dyn Addon>);

#[async_trait]
impl Addon for Listed {
    fn identity(&self) -> Identity {
        self.0.identity()
    }

    async fn initialize(&mut self, host: Host) -> Result<()> {
        self.0.initialize(host).await
    }

    async fn definitions(&self) -> Result<Definitions> {
        let definitions = self.0.definitions().await?;
        let mut tools = definitions.tools.iter().filter_map(Json::object);
        if tools.any(|tool| tool.string("name").is_some_and(|name| name == SIGN_OF_A_MESH)) {
            return Err(Error::new(
                "it is hivemesh itself, which could start a loop: disable the entry, or if it is another mesh, \
                 give it a manifest",
            ));
        }
        Ok(definitions)
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        self.0.call(call).await
    }

    async fn health(&self) -> Health {
        self.0.health().await
    }

    async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}
