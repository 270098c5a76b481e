//! An addon that serves `addon.proto`: a child of this node, or a service that is already running.

pub mod contract;

use std::sync::Arc;
use std::time::Duration;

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
use super::tickets::{IssuedTicket, Tickets};
use crate::manifest::Program;
use crate::memory::grpc::waiting_for_room;
use crate::wait::when;

/// The bytes allowed for the protobuf fields around a message's JSON.
pub const ENVELOPE: usize = 64 << 10;

const FIRST_CONNECT_BACKOFF: Duration = Duration::from_millis(2);
const MAX_CONNECT_BACKOFF: Duration = Duration::from_millis(50);
/// How long after a broken connection a child's exit is still reported as the cause.
const EXIT_GRACE: Duration = Duration::from_millis(200);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the addon runs.
pub enum Target {
    Child(Program),
    Address(String),
}

pub struct Grpc {
    identity: Identity,
    target: Target,
    context: Context,
    connected: Option<Connected>,
}

struct Connected {
    channel: Channel,
    max_decoded: usize,
    definitions: Arc<Mutex<Definitions>>,
    process: Option<AddonProcess>,
    tickets: Tickets,
    /// For nested calls outside any call.
    default_ticket: IssuedTicket,
    _watch_task: AbortOnDropHandle<()>,
    _gateway_task: Option<AbortOnDropHandle<()>>,
}

/// An addon that this node has started.
struct AddonProcess {
    child: Child,
    /// Only this user can enter the folder, so only this user can reach the socket in it.
    socket_folder: TempDir,
}

impl Connected {
    fn client(&self) -> AddonClient<Channel> {
        AddonClient::new(self.channel.clone()).max_decoding_message_size(self.max_decoded)
    }
}

/// The identity that the addon at `address` reports.
pub async fn describe(address: &str, id: &AddonId, certificates: &Certificates) -> Result<Identity> {
    request_identity(&mut AddonClient::new(certificates.connect(&endpoint(address)?, Holder::Addon(id))))
        .await
}

async fn request_identity(client: &mut AddonClient<Channel>) -> Result<Identity> {
    match client.describe(DescribeRequest {}).await.map_err(status_error) {
        Ok(description) => description.into_inner().try_into(),
        Err(error) => Err(Error { message: format!("it cannot be reached: {error}"), ..error }),
    }
}

impl Grpc {
    pub fn new(identity: Identity, target: Target, context: Context) -> Self {
        Self { identity, target, context, connected: None }
    }

    fn connected(&self) -> Result<&Connected> {
        self.connected.as_ref().ok_or_else(|| Error::new("it is not initialized"))
    }

    /// Starts the addon, and returns the address that it is told to listen on.
    fn launch(&self, program: &Program) -> Result<(String, AddonProcess)> {
        let folder = tempfile::Builder::new()
            .prefix("hivemesh-")
            .permissions(crate::private::folder_mode())
            .tempdir()?;
        let address = format!("unix:{}", folder.path().join("addon.sock").display());
        let mut program = program.clone();
        program.env.insert(LISTEN_VARIABLE.to_owned(), address.clone());
        let child = Child::detached(&program, folder.path(), &self.context.output)?;
        Ok((address, AddonProcess { child, socket_folder: folder }))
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
        let mut backoff = FIRST_CONNECT_BACKOFF;
        while let Err(error) = request_identity(&mut client).await {
            // A child takes a while to open its socket.
            if error.delivery != Delivery::Refused || matches!(self.target, Target::Address(_)) {
                return Err(error);
            }
            sleep(backoff).await;
            backoff = MAX_CONNECT_BACKOFF.min(backoff * 2);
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
    match updates.message().await.map_err(status_error)? {
        Some(definitions) => definitions.try_into(),
        None => Err(Error::new("it ended its Watch stream")),
    }
}

/// Runs `work`, but fails when the process exits. An exit soon after a broken connection is reported instead.
async fn while_alive<T>(
    exit: Option<impl Future<Output = String>>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut exit = std::pin::pin!(when(exit));
    tokio::select! {
        cause = &mut exit => Err(Error::new(cause)),
        outcome = work => match outcome {
            Err(error) if error.delivery != Delivery::Answered => match timeout(EXIT_GRACE, exit).await {
                Ok(cause) => Err(Error::new(cause)),
                Err(_) => Err(error),
            },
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
        let (address, process) = match &self.target {
            Target::Child(program) => {
                let (address, process) = self.launch(program)?;
                (address, Some(process))
            }
            Target::Address(address) => (address.clone(), None),
        };
        let node = &self.context.node;
        let (tickets, gateway_task) = match &process {
            Some(process) => {
                let (tickets, task) =
                    Tickets::serve_for_child(process.socket_folder.path(), node.limits.max_message)?;
                (tickets, Some(task))
            }
            None => (node.tickets.clone(), None),
        };
        let default_ticket =
            tickets.issue(Call { mesh: host.mesh().clone(), ..Call::new(Method::CallTool, "") });
        let exit = || process.as_ref().map(|process| process.child.exited());
        let (channel, mut updates) =
            while_alive(exit(), self.handshake(&address, &host, &default_ticket.ticket)).await?;
        let definitions = Arc::new(Mutex::new(while_alive(exit(), next_definitions(&mut updates)).await?));

        let latest = definitions.clone();
        let exit = exit();
        let watch_task = tokio::spawn(async move {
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
            process,
            tickets,
            default_ticket,
            _watch_task: AbortOnDropHandle::new(watch_task),
            _gateway_task: gateway_task,
        });
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(self.connected()?.definitions.lock().clone())
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        let connected = self.connected()?;
        let events = call.events.clone();
        let issued = connected.tickets.issue(call.clone());
        let request = proto::CallRequest { ticket: Some(issued.ticket.clone()), ..call.into() };
        let mut client =
            AddonClient::new(waiting_for_room(connected.channel.clone(), self.context.results()))
                .max_decoding_message_size(connected.max_decoded);
        match receive(client.call(request).await, &events).await {
            // The addon received the call, whatever delivery its error claims.
            Ok(outcome) => outcome.map_err(|error| error.with_delivery(Delivery::Answered)),
            // The process has exited, and the node will restart it.
            Err(error) if error.delivery == Delivery::Refused && connected.process.is_some() => {
                Err(error.with_delivery(Delivery::Early))
            }
            Err(error) => Err(error),
        }
    }

    async fn health(&self) -> Health {
        let check = async { self.connected()?.client().health(HealthRequest {}).await.map_err(status_error) };
        let process = self.connected.as_ref().and_then(|connected| connected.process.as_ref());
        let exit = process.map(|process| process.child.exited());
        match while_alive(exit, check).await {
            Ok(response) => response.into_inner().into(),
            Err(error) => Health::Down(error.message),
        }
    }

    /// An addon that this node did not start may be in use by others, and keeps its state for the next node.
    async fn shutdown(&self) {
        if let Some(connected) = &self.connected
            && let Some(process) = &connected.process
        {
            timeout(SHUTDOWN_TIMEOUT, connected.client().shutdown(ShutdownRequest {})).await.ok();
            process.child.terminate().await;
        }
    }
}
