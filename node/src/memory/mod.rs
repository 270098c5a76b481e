//! Bounds the memory that large messages hold. Whoever reads one waits for room first, so the sender is slowed
//! down and nothing is thrown away. Small messages are not counted.
//!
//! A node has one [`Budget`] for requests, which hold room until they are answered, and one for results, which
//! hold it until they are written. With a single budget, requests could leave no room for their own results.

mod budget;
pub mod grpc;
mod intake;
mod release;

pub use budget::{Account, Budget, Holder, Room};
use hivemesh_addon_sdk::{Json, Reply, Result};
pub use intake::Intake;
pub use release::return_to_system;

/// A message up to this size takes no room.
pub const SMALL: usize = 32 << 10;

/// The bytes in an outcome's JSON.
pub fn size_of(outcome: &Result<Reply>) -> usize {
    match outcome {
        Ok(Reply::Complete(result)) => result.size(),
        Ok(Reply::InputRequired(input)) => input.questions.size(),
        Err(error) => error.data.as_ref().map_or(0, |data| data.as_bytes().len()),
    }
}

impl Account {
    /// Waits until a large outcome may go out to its client. It keeps its room until its text is dropped.
    pub async fn admit(&self, outcome: &mut Result<Reply>) {
        let size = size_of(outcome);
        if size <= SMALL {
            return;
        }
        let room = Box::pin(self.queue(size)).await;
        match outcome {
            Ok(Reply::Complete(result)) => room.attach_to(result.values_mut()),
            Ok(Reply::InputRequired(input)) => room.attach_to(input.questions.values_mut()),
            Err(error) => room.attach_to(error.data.iter_mut()),
        }
    }
}

impl Room {
    /// Keeps the room until the large ones of `values` are dropped.
    pub fn attach_to<'a>(self, values: impl Iterator<Item = &'a mut Json>) {
        let room = std::sync::Arc::new(self);
        for value in values.filter(|value| value.as_bytes().len() > SMALL / 2) {
            *value = value.clone().guarded(room.clone());
        }
    }
}
