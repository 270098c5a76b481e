//! The tools that every front has without a manifest. They are one ordinary addon, which comes first in load order.

mod health;

use std::sync::Arc;

use async_trait::async_trait;
use hivemesh_addon_sdk::{Addon, Call, Definitions, Identity, Reply, Result};

use crate::cluster::Cluster;

pub struct BuiltIn {
    pub cluster: Arc<Cluster>,
}

#[async_trait]
impl Addon for BuiltIn {
    fn identity(&self) -> Identity {
        Identity::native("hivemesh")
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(Definitions::tools([health::definition()]))
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        match call.name.as_str() {
            health::NAME => Ok(health::call(&self.cluster.view(), &call)),
            _ => Err(call.unknown()),
        }
    }
}
