//! Both ends of one call over a server-streaming RPC.

use std::error::Error as _;
use std::future::Future;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hivemesh_proto::convert;
use hivemesh_proto::{CallEvent, CallRequest};
use tonic::{Code, Response, Status, Streaming};

use crate::{Call, Delivery, Error, Events, Reply, Result, Step, Steps};

/// The response stream of a call.
pub type CallEvents = BoxStream<'static, Result<CallEvent, Status>>;

/// Serves a call with `run`. Dropping the stream cancels it.
pub fn respond<F>(request: CallRequest, run: impl FnOnce(Call) -> F) -> Result<Response<CallEvents>, Status>
where
    F: Future<Output = Result<Reply>> + Send + 'static,
{
    let call = Call::try_from(request).map_err(|error| Status::invalid_argument(error.message))?;
    let steps = Steps::new(|events| run(Call { events, ..call }));
    Ok(Response::new(steps.map(|step| Ok(convert::encode(step))).boxed()))
}

/// Follows a call to its outcome, and passes its notifications to `events`.
/// The outer error is a failure of the RPC itself, and the inner one is an error that it carries.
pub async fn receive(
    response: Result<Response<Streaming<CallEvent>>, Status>,
    events: &Events,
) -> Result<Result<Reply>> {
    let mut stream = response.map_err(status_error)?.into_inner();
    while let Some(message) = stream.message().await.map_err(status_error)? {
        // An event from a later version of the contract is empty here.
        let Some(event) = message.event else { continue };
        let outcome = match convert::decode(event) {
            Ok(Step::Event(event)) => {
                events.send(event);
                continue;
            }
            Ok(Step::Done(reply)) => Ok(reply),
            Err(error) => Err(error),
        };
        // Reading the trailers ends the stream cleanly. Resets in bulk would close the whole connection.
        stream.message().await.ok();
        return Ok(outcome);
    }
    Ok(Err(Error::new("the call's stream ended without an outcome")))
}

/// A failed RPC as an error that says how far the call got.
pub fn status_error(status: Status) -> Error {
    let causes = || std::iter::successors(status.source(), |&cause| cause.source());
    let delivery = if causes().any(never_sent) {
        Delivery::Refused
    } else if matches!(status.code(), Code::Unavailable | Code::Cancelled) || status.source().is_some() {
        Delivery::Lost
    } else {
        Delivery::Answered
    };
    let message = match causes().last() {
        Some(root_cause) => root_cause.to_string(),
        None => status.message().to_owned(),
    };
    Error::new(message).with_delivery(delivery)
}

fn never_sent(cause: &(dyn std::error::Error + 'static)) -> bool {
    let is_refusal = |error: &h2::Error| {
        error.is_remote()
            && match error.reason() {
                Some(h2::Reason::REFUSED_STREAM) => true,
                // A graceful GOAWAY fails only the streams that the server has promised not to process.
                Some(h2::Reason::NO_ERROR) => error.is_go_away(),
                _ => false,
            }
    };
    cause.is::<tonic::ConnectError>()
        || cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_canceled)
        || cause.downcast_ref::<h2::Error>().is_some_and(is_refusal)
}
