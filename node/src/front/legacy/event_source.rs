//! The HTTP+SSE transport of 2024. The address that a client is told to POST to names the front that holds its stream.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use hivemesh_addon_sdk::Json;
use http::{Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::questions::{question_ids, unreadable_answer};
use crate::access::Caller;
use crate::front::Front;
use crate::front::http::{Body, ReadOutcome, Received, Refusal, body};
use crate::front::relay::Relay;
use crate::mcp;
use crate::memory::Room;
use crate::private::nonce;

const PARAMETER: &str = "sessionId=";

pub fn connection_in(uri: &Uri) -> Option<String> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(PARAMETER)).map(String::from)
}

/// Another caller who learns the address finds no such connection, nor does a token with other scopes.
fn key(connection: &str, caller: &Caller) -> String {
    format!("{connection} {:?}", (caller.name(), BTreeSet::from_iter(&caller.principal.scopes)))
}

pub fn open(front: &Arc<Front>, caller: Arc<Caller>) -> Result<Response<Body>, Refusal> {
    let address = format!("{:032x}.{}", nonce(), front.router.cluster.node);
    let permit = front.reserve_stream().map_err(Refusal::busy)?;
    let connection = key(&address, &caller);
    let (inbox, incoming) = mpsc::channel(16);
    let (outbox, outgoing) = mpsc::channel(16);
    front.connections.insert(connection.clone(), inbox);
    let front = front.clone();
    let endpoint = format!("/mcp?{PARAMETER}{address}");
    tokio::spawn(async move {
        let _permit = permit;
        let hung_up = async {
            front.closing.run_until_cancelled(outbox.closed()).await;
        };
        let input = std::pin::pin!(ReceiverStream::new(incoming).take_until(hung_up));
        let client = front.clone().serve_connection(input, outbox.clone(), caller, false).await;
        front.connections.remove(&connection);
        if outbox.is_closed() {
            front.in_flight.cancel_all(client);
        }
    });
    Ok(body::events_with_endpoint(&endpoint, outgoing))
}

pub async fn post(
    front: &Front,
    caller: &Caller,
    connection: String,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let (refusal, text) = match front.read_up_to_limit(request).await? {
        ReadOutcome::Complete(Received { text, room, .. }) => {
            match deliver(front, caller, &connection, text.clone(), room).await {
                Ok(true) => return Ok(body::empty(StatusCode::ACCEPTED)),
                Ok(false) => {
                    return Err(Refusal::new(StatusCode::NOT_FOUND, "Session not found: connect again"));
                }
                Err(refusal) => (refusal, text),
            }
        }
        ReadOutcome::TooLarge { body, .. } => (front.refuse_too_large(), body.ends().await.into()),
    };
    // An error takes the place of a refused answer, so that the call does not wait for its timeout.
    for id in question_ids(&text) {
        let error = mcp::response(Some(&id), &Err(unreadable_answer(&refusal.error)));
        deliver(front, caller, &connection, error.into(), None).await.ok();
    }
    Err(refusal)
}

/// Passes a message to the front that holds the stream. Returns `false` if there is no such connection.
async fn deliver(
    front: &Front,
    caller: &Caller,
    address: &str,
    text: Bytes,
    room: Option<Room>,
) -> Result<bool, Refusal> {
    let holder =
        address.split_once('.').and_then(|(_, node)| front.router.cluster.view().peers.get(node).cloned());
    let connection = key(address, caller);
    let Some(peer) = holder else {
        return Ok(front.connections.post(&connection, text, room).await);
    };
    let message = Json::from_text(text)
        .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, format!("The body is not JSON: {error}")))?;
    let reply = peer.relay(Json::of(&Relay::Post { connection, message })).await;
    Ok(reply.is_ok_and(|reply| reply == Json::of(&true)))
}
