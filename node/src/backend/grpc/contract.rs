//! The parts of the gRPC contract that a node relies on only now and then, tried out for `hivemesh verify`.

use std::time::Duration;

use crate::manifest::Manifest;
use crate::manifest::Source;
use hivemesh_addon_sdk::grpc::status_error;
use hivemesh_addon_sdk::{Addon, Error, Health, Host, Result};
use hivemesh_proto::{InitializeRequest, ShutdownRequest};
use tokio::time::timeout;

use super::{Context, Grpc, Place, identify};

/// An initialized gRPC addon.
pub struct Contract {
    addon: Grpc,
    initialize: InitializeRequest,
}

impl Contract {
    /// `None` for any other kind of addon.
    pub async fn open(manifest: &Manifest, context: Context) -> Option<Result<Self>> {
        let place = match &manifest.source {
            Source::Process(program) => Place::Child(program.clone()),
            Source::Endpoint(address) => Place::At(address.clone()),
            _ => return None,
        };
        let mut addon = Grpc::new(manifest.identity.clone(), place, context);
        let started =
            addon.initialize(Host::new(manifest.config.clone()).0.with_mesh(super::super::alone())).await;
        let ticket = addon.connected.as_ref().map(|connected| connected.standing.ticket.clone());
        let initialize = InitializeRequest { config: manifest.config.clone().into_bytes(), ticket };
        Some(started.map(|()| Self { addon, initialize }))
    }

    /// An addon that was already running may be in use, so it must not be shut down.
    pub fn is_child(&self) -> bool {
        matches!(self.addon.place, Place::Child(_))
    }

    pub async fn describes_itself(&self) -> Result<()> {
        let (theirs, ours) =
            (identify(&mut self.addon.connected()?.client()).await?.id, &self.addon.identity.id);
        (theirs == *ours)
            .then_some(())
            .ok_or_else(|| Error::new(format!("it calls itself {theirs}, and its manifest {ours}")))
    }

    pub async fn initialize(&self) -> Result<()> {
        self.addon.connected()?.client().initialize(self.initialize.clone()).await.map_err(status_error)?;
        match self.addon.health().await {
            Health::Down(why) => Err(Error::new(format!("it is down afterwards: {why}"))),
            _ => Ok(()),
        }
    }

    pub async fn shutdown(&self) -> Result<()> {
        self.addon.connected()?.client().shutdown(ShutdownRequest {}).await.map(drop).map_err(status_error)
    }

    pub async fn terminate(&self) -> Result<()> {
        let Some((child, _)) = &self.addon.connected()?.child else { return Ok(()) };
        child.terminate().await;
        timeout(Duration::ZERO, child.exited())
            .await
            .map(drop)
            .map_err(|_| Error::new("it still runs 2 s after SIGTERM"))
    }
}
