//! An addon that serves `addon.proto`: a child of this node, or a service that is already running.

pub mod contract;

use std::sync::Arc;
use std::time::Duration;

use crate::manifest::Program;
use async_trait::async_trait;
use hivemesh_addon_sdk::grpc::{Certificates, Holder, LISTEN_VARIABLE, endpoint, receive, status_error};
use hivemesh_addon_sdk::{
    Addon, AddonId, Call, Definitions, Delivery, Error, Health, Host, Identity, Method, Reply, Result,
};
use hivemesh_proto::addon_client::AddonClient;
use hivemesh_proto::{
    self as proto, DescribeRequest, HealthRequest, InitializeRequest, ShutdownRequest, WatchRequest,
};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;
use tonic::transport::Channel;

use super::Context;
use super::child::Child;
use super::tickets::{Issued, Tickets};
use crate::memory::grpc::waiting_for_room;
use crate::wait::when;

/// Room for the fields around a message's JSON.
pub const ENVELOPE: usize = 64 << 10;

pub enum Place {
    Child(Program),
    At(String),
}

pub struct Grpc {
    identity: Identity,
    place: Place,
    context: Context,
    connected: Option<Connected>,
}

struct Connected {
    channel: Channel,
    max_decoded: usize,

    definitions: Arc<Mutex<Definitions>>,
    /// Only this user can enter the folder, so only this user can reach the socket in it.
    child: Option<(Child, TempDir)>,
    tickets: Tickets,
    /// For nested calls outside any call.
    standing: Issued,
    _tasks: [Option<AbortOnDropHandle<()>>; 2],
}

impl Connected {
    fn client(&self) -> AddonClient<Channel> {
        AddonClient::new(self.channel.clone()).max_decoding_message_size(self.max_decoded)
    }
}

/// Who the addon at `address` says it is.
pub async fn describe(address: &str, id: &AddonId, certificates: &Certificates) -> Result<Identity> {
    identify(&mut AddonClient::new(certificates.connect(&endpoint(address)?, Holder::Addon(id)))).await
}

async fn identify(client: &mut AddonClient<Channel>) -> Result<Identity> {
    let description = client.describe(DescribeRequest {}).await.map_err(status_error);
    description
        .map_err(|error| Error { message: format!("it cannot be reached: {error}"), ..error })?
        .into_inner()
        .try_into()
}

impl Grpc {
    pub fn new(identity: Identity, place: Place, context: Context) -> Self {
        Self { identity, place, context, connected: None }
    }

    fn connected(&self) -> Result<&Connected> {
        self.connected.as_ref().ok_or_else(|| Error::new("it is not initialized"))
    }

    fn launch(&self, program: &Program) -> Result<(String, (Child, TempDir))> {
        let folder = tempfile::Builder::new()
            .prefix("hivemesh-")
            .permissions(crate::private::folder_mode())
            .tempdir()?;
        let address = format!("unix:{}", folder.path().join("addon.sock").display());
        let mut program = program.clone();
        program.env.insert(LISTEN_VARIABLE.to_owned(), address.clone());
        Ok((address, (Child::detached(&program, folder.path(), &self.context.output)?, folder)))
    }

    async fn handshake(
        &self,
        address: &str,
        host: &Host,
        ticket: &proto::Ticket,
    ) -> Result<(Channel, Streaming<proto::Definitions>)> {
        let node = &self.context.node;
        let channel =
            node.certificates.towards(address).connect(&endpoint(address)?, Holder::Addon(&self.identity.id));
        let mut client =
            AddonClient::new(channel.clone()).max_decoding_message_size(node.limits.max_message + ENVELOPE);
        let mut pause = Duration::from_millis(2);
        while let Err(error) = identify(&mut client).await {
            // A child takes a while to open its socket.
            if error.delivery != Delivery::Refused || matches!(self.place, Place::At(_)) {
                return Err(error);
            }
            sleep(pause).await;
            pause = Duration::from_millis(50).min(pause * 2);
        }
        let config = host.config::<hivemesh_addon_sdk::Json>()?.into_bytes();
        client
            .initialize(InitializeRequest { config, ticket: Some(ticket.clone()) })
            .await
            .map_err(status_error)?;
        let updates = client.watch(WatchRequest {}).await.map_err(status_error)?.into_inner();
        Ok((channel, updates))
    }
}

async fn next_definitions(updates: &mut Streaming<proto::Definitions>) -> Result<Definitions> {
    updates
        .message()
        .await
        .map_err(status_error)?
        .ok_or_else(|| Error::new("it ended its Watch stream"))?
        .try_into()
}

/// Runs `work`, but fails when the process exits. The exit is the better explanation of a broken connection too.
async fn while_alive<T>(
    exit: Option<impl Future<Output = String>>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut exit = std::pin::pin!(when(exit));
    tokio::select! {
        cause = &mut exit => Err(Error::new(cause)),
        outcome = work => match outcome {
            Err(error) if error.delivery != Delivery::Answered => {
                Err(timeout(Duration::from_millis(200), exit).await.map_or(error, Error::new))
            }
            outcome => outcome,
        },
    }
}

#[async_trait]
impl Addon for Grpc {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    async fn initialize(&mut self, host: Host) -> Result<()> {
        let (address, child) = match &self.place {
            Place::Child(program) => self.launch(program).map(|(address, child)| (address, Some(child)))?,
            Place::At(address) => (address.clone(), None),
        };
        let node = &self.context.node;
        let private =
            child.as_ref().map(|(_, folder)| Tickets::private(folder.path(), node.limits.max_message));
        let (tickets, gateway) = private.transpose()?.unzip();
        let tickets = tickets.unwrap_or_else(|| node.tickets.clone());
        let standing = tickets.issue(Call { mesh: host.mesh().clone(), ..Call::new(Method::CallTool, "") });
        let exit = || child.as_ref().map(|(child, _)| child.exited());
        let (channel, mut updates) =
            while_alive(exit(), self.handshake(&address, &host, &standing.ticket)).await?;
        let definitions = Arc::new(Mutex::new(while_alive(exit(), next_definitions(&mut updates)).await?));

        let (latest, exit) = (definitions.clone(), exit());
        let watch = tokio::spawn(async move {
            let follow = async {
                loop {
                    let definitions = next_definitions(&mut updates).await?;
                    *latest.lock() = definitions;
                    host.definitions_changed();
                }
            };
            let Err::<std::convert::Infallible, _>(error) = while_alive(exit, follow).await;
            host.failed(error.message);
        });
        self.connected = Some(Connected {
            channel,
            max_decoded: self.context.node.limits.max_message + ENVELOPE,
            definitions,
            child,
            tickets,
            standing,
            _tasks: [Some(AbortOnDropHandle::new(watch)), gateway],
        });
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(self.connected()?.definitions.lock().clone())
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        let (connected, events) = (self.connected()?, call.events.clone());
        let issued = connected.tickets.issue(call.clone());
        let request = proto::CallRequest { ticket: Some(issued.ticket.clone()), ..call.into() };
        let mut client =
            AddonClient::new(waiting_for_room(connected.channel.clone(), self.context.results()))
                .max_decoding_message_size(connected.max_decoded);
        match receive(client.call(request).await, &events).await {
            // The addon has had the call, whatever its error says.
            Ok(outcome) => outcome.map_err(|error| error.with_delivery(Delivery::Answered)),
            // The process is gone, and another is on its way.
            Err(error) if error.delivery == Delivery::Refused && connected.child.is_some() => {
                Err(error.with_delivery(Delivery::Early))
            }
            Err(error) => Err(error),
        }
    }

    async fn health(&self) -> Health {
        let check = async { self.connected()?.client().health(HealthRequest {}).await.map_err(status_error) };
        let exit = self.connected.as_ref().and_then(|it| it.child.as_ref()).map(|(child, _)| child.exited());
        while_alive(exit, check)
            .await
            .map_or_else(|error| Health::Down(error.message), |it| it.into_inner().into())
    }

    /// An addon that this node did not start may be in use by others, and keeps its state for the next node.
    async fn shutdown(&self) {
        if let Some(connected @ Connected { child: Some((child, _)), .. }) = &self.connected {
            timeout(Duration::from_secs(5), connected.client().shutdown(ShutdownRequest {})).await.ok();
            child.terminate().await;
        }
    }
}
