//! Counts the large messages of gRPC responses. While a reader waits, HTTP/2's flow control holds up the sender.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hivemesh_addon_sdk::guarded_bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use tonic::Status;
use tonic::client::GrpcService;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::intake::READ_AHEAD;
use super::{Account, Room, SMALL};

/// `channel`, on which a large message is read only once there is room for it.
pub fn waiting_for_room(
    channel: Channel,
    account: Account,
) -> impl GrpcService<tonic::body::Body, ResponseBody = ReadBody, Error = tonic::transport::Error, Future: Send>
{
    channel.map_response(|response: Response<_>| {
        response.map(|inner| ReadBody {
            inner,
            account,
            prefixes: Prefixes::default(),
            room: None,
            waiting: None,
        })
    })
}

/// Counts a response's large messages until they are written, against the [`Account`] in its extensions.
pub fn count_until_written(response: Response<tonic::body::Body>) -> Response<tonic::body::Body> {
    let Some(account) = response.extensions().get::<Account>().cloned() else { return response };
    let count = move |data: Bytes| match data.len() {
        ..=SMALL => data,
        length => guarded_bytes(data, account.overdraw(length)),
    };
    response.map(|body| tonic::body::Body::new(body.map_frame(move |frame| frame.map_data(&count))))
}

pub struct ReadBody {
    inner: tonic::body::Body,
    account: Account,
    prefixes: Prefixes,
    /// For the last message that has begun.
    room: Option<Room>,
    /// The data in which a large message begins, and the wait for its room.
    waiting: Option<BoxFuture<'static, (Frame<Bytes>, Room)>>,
}

impl Body for ReadBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        loop {
            if let Some(waiting) = &mut self.waiting {
                let (frame, room) = ready!(waiting.poll_unpin(cx));
                self.waiting = None;
                self.room = Some(room);
                return Poll::Ready(Some(Ok(frame)));
            }
            let frame = match ready!(Pin::new(&mut self.inner).poll_frame(cx)) {
                Some(Ok(frame)) => frame,
                end => return Poll::Ready(end),
            };
            let Some(length) = frame.data_ref().and_then(|data| self.prefixes.last_in(data)) else {
                return Poll::Ready(Some(Ok(frame)));
            };
            self.room = None;
            if length <= READ_AHEAD {
                return Poll::Ready(Some(Ok(frame)));
            }
            let account = self.account.clone();
            self.waiting = Some(Box::pin(async move { (frame, account.reserve(length).await) }));
        }
    }
}

/// Follows the five bytes before each gRPC message: a flag, and the message's length.
#[derive(Default)]
struct Prefixes {
    prefix: [u8; 5],
    filled: usize,
    /// What is still to come of the current message.
    remaining: usize,
}

impl Prefixes {
    /// The length of the last message whose prefix ends in `data`.
    fn last_in(&mut self, mut data: &[u8]) -> Option<usize> {
        let mut last = None;
        loop {
            let skipped = self.remaining.min(data.len());
            self.remaining -= skipped;
            let Some((&byte, rest)) = data[skipped..].split_first() else { return last };
            data = rest;
            self.prefix[self.filled] = byte;
            self.filled += 1;
            if self.filled == self.prefix.len() {
                let [_, length @ ..] = self.prefix;
                self.filled = 0;
                self.remaining = u32::from_be_bytes(length) as usize;
                last = Some(self.remaining);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn lengths_do_not_depend_on_how_the_data_is_split(
            lengths in prop::collection::vec(0..300u32, 1..6), chunk in 1..=5usize,
        ) {
            let message = |&length: &u32| [&[0][..], &length.to_be_bytes(), &vec![7; length as usize]].concat();
            let stream: Vec<u8> = lengths.iter().flat_map(message).collect();
            let mut prefixes = Prefixes::default();
            let found: Vec<_> = stream.chunks(chunk).filter_map(|data| prefixes.last_in(data)).collect();
            prop_assert_eq!(found, lengths.iter().map(|&length| length as usize).collect::<Vec<_>>());
        }
    }
}
