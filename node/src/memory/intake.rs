//! The room for a result while it is being read.

use bytes::{Bytes, BytesMut};

use super::{Account, Room};

/// This much of a result is read with no room. A message's length is often unknown until its end, and most
/// would otherwise wait for room for the largest. An addon's `concurrency` bounds how many there are.
pub const READ_AHEAD: usize = 512 << 10;

pub struct Intake {
    account: Account,
    room: Option<Room>,
}

impl Intake {
    pub fn new(account: Account) -> Self {
        Self { account, room: None }
    }

    pub fn max_message(&self) -> usize {
        self.account.max_message()
    }

    /// Waits until more may be read of a message of up to `limit` bytes, of which `length` are in memory.
    pub async fn wait_for_room(&mut self, length: usize, limit: usize) {
        if length > READ_AHEAD && self.room.is_none() {
            self.room = Some(Box::pin(self.account.reserve(limit)).await);
        }
    }

    /// The message has been handed on. If it was large, `buffer` gets a new allocation, so that it does not keep
    /// the message's alive.
    pub fn finish(&mut self, buffer: &mut BytesMut) {
        if self.room.take().is_some() {
            *buffer = BytesMut::from(&buffer[..]);
        }
    }

    /// The whole body of a response, or `None` if it is over `limit`.
    pub async fn read_body(
        mut self,
        mut response: reqwest::Response,
        limit: usize,
    ) -> reqwest::Result<Option<Bytes>> {
        let announced = response.content_length().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if announced.is_some_and(|length| length > limit) {
            return Ok(None);
        }
        self.wait_for_room(announced.unwrap_or(0), announced.unwrap_or(limit)).await;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if announced == Some(chunk.len()) {
                return Ok(Some(chunk));
            }
            if body.len() + chunk.len() > limit {
                return Ok(None);
            }
            self.wait_for_room(body.len(), limit).await;
            body.reserve(announced.unwrap_or(0).saturating_sub(body.len()));
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body.into()))
    }
}
