//! Someone else's addon, linked into the node.

use async_trait::async_trait;
use hivemesh_addon_sdk::{Addon, Call, Definitions, Delivery, Health, Host, Identity, Reply, Result, replay};

pub struct Linked(pub Box<dyn Addon>);

#[async_trait]
impl Addon for Linked {
    fn identity(&self) -> Identity {
        self.0.identity()
    }

    async fn initialize(&mut self, host: Host) -> Result<()> {
        self.0.initialize(host).await
    }

    async fn definitions(&self) -> Result<Definitions> {
        self.0.definitions().await
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        // The addon has had the call, whatever its error says.
        replay::run(&*self.0, call).await.map_err(|error| error.with_delivery(Delivery::Answered))
    }

    async fn health(&self) -> Health {
        self.0.health().await
    }

    async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}
