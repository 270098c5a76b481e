//! Bounds the memory that large messages hold. Small ones are not counted, so an ordinary client carries on
//! however many others stall.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub const SMALL: usize = 32 << 10;

pub struct Budget {
    /// In KiB.
    room: Arc<Semaphore>,
    whole: usize,
}

/// Room for one message.
#[derive(Default)]
pub struct Share(Option<OwnedSemaphorePermit>);

struct Held(Vec<u8>, #[expect(unused, reason = "it is given back on drop")] OwnedSemaphorePermit);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Share {
    /// The room is given back when the last part of the message is dropped.
    pub fn hold(self, message: Vec<u8>) -> Bytes {
        match self.0 {
            Some(mut permit) => {
                // A body of unknown length was given room for the longest.
                drop(permit.split(permit.num_permits().saturating_sub(message.capacity() / 1024)));
                Bytes::from_owner(Held(message, permit))
            }
            None => message.into(),
        }
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let whole = bytes.div_ceil(1024);
        Self { room: Arc::new(Semaphore::new(whole)), whole }
    }

    /// A message that is larger than the whole budget takes all of it.
    fn cost(&self, bytes: usize) -> u32 {
        (bytes / 1024).min(self.whole) as u32
    }

    pub async fn wait_for(&self, bytes: usize) -> Share {
        match bytes {
            ..=SMALL => Share(None),
            _ => Share(self.room.clone().acquire_many_owned(self.cost(bytes)).await.ok()),
        }
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        match bytes {
            ..=SMALL => Some(Share(None)),
            _ => self.room.clone().try_acquire_many_owned(self.cost(bytes)).ok().map(Some).map(Share),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_only_the_room_that_it_fills() {
        let budget = Budget::new(1 << 20);
        let _held = budget.try_take(1 << 20).unwrap().hold(vec![0; 1 << 18]);
        assert!(budget.try_take(3 << 18).is_some() && budget.try_take(4 << 18).is_none());
    }
}
