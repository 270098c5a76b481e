//! Checks for `hivemesh verify` of the parts of the gRPC contract that a node rarely uses.

use std::time::Duration;

use hivemesh_addon_sdk::grpc::status_error;
use hivemesh_addon_sdk::{Addon, Error, Health, Host, Result};
use hivemesh_proto::{InitializeRequest, ShutdownRequest};
use tokio::time::timeout;

use super::{Context, Grpc, Target, request_identity};
use crate::manifest::Manifest;
use crate::manifest::Source;

/// An initialized gRPC addon.
pub struct Contract {
    addon: Grpc,
    initialize: InitializeRequest,
}

impl Contract {
    /// `None` for any other kind of addon.
    pub async fn open(manifest: &Manifest, context: Context) -> Option<Result<Self>> {
        let target = match &manifest.source {
            Source::Process(program) => Target::Child(program.clone()),
            Source::Endpoint(address) => Target::Address(address.clone()),
            _ => return None,
        };
        let mut addon = Grpc::new(manifest.identity.clone(), target, context);
        let (host, _) = Host::new(manifest.config.clone());
        let started = addon.initialize(host.with_mesh(crate::backend::alone())).await;
        let ticket = addon.connected.as_ref().map(|connected| connected.default_ticket.ticket.clone());
        let initialize = InitializeRequest { config: manifest.config.clone().into_bytes(), ticket };
        Some(started.map(|()| Self { addon, initialize }))
    }

    /// An addon that was already running may be in use, so it must not be shut down.
    pub fn is_child(&self) -> bool {
        matches!(self.addon.target, Target::Child(_))
    }

    pub async fn describes_itself(&self) -> Result<()> {
        let theirs = request_identity(&mut self.addon.connected()?.client()).await?.id;
        let ours = &self.addon.identity.id;
        if theirs != *ours {
            return Err(Error::new(format!("it calls itself {theirs}, and its manifest {ours}")));
        }
        Ok(())
    }

    pub async fn initialize(&self) -> Result<()> {
        self.addon.connected()?.client().initialize(self.initialize.clone()).await.map_err(status_error)?;
        match self.addon.health().await {
            Health::Down(why) => Err(Error::new(format!("it is down afterwards: {why}"))),
            _ => Ok(()),
        }
    }

    pub async fn shutdown(&self) -> Result<()> {
        self.addon.connected()?.client().shutdown(ShutdownRequest {}).await.map_err(status_error)?;
        Ok(())
    }

    pub async fn terminate(&self) -> Result<()> {
        let Some(process) = &self.addon.connected()?.process else { return Ok(()) };
        process.child.terminate().await;
        match timeout(Duration::ZERO, process.child.exited()).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::new("it still runs 2 s after SIGTERM")),
        }
    }
}
