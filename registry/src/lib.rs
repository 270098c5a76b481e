//! The shared state of a cluster: typed records, leases, watches and an election, over any [`store::Store`].
//!
//! Readers get immutable [`Snapshot`]s. Writers say what should be true and keep correcting the store towards
//! it, so a lost lease, a timed-out write and an emptied etcd are all repaired in the same way.
//!
//! Values that only some requests need are in the [`KeyedStore`], and in no snapshot.

mod definitions;
mod delta;
mod election;
mod key;
mod keyed;
mod lease;
mod mirror;
mod presence;
mod records;
mod registry;
mod snapshot;
mod stamp;
pub mod store;

pub use definitions::{Blob, Digest};
pub use delta::{Delta, History};
pub use election::{Decision, Term};
pub use keyed::{KeyedError, KeyedStore};
pub use presence::{Offer, Presence};
pub use records::{
    Grant, Instance, InstanceState, Leader, Mesh, Node, NodeName, Origin, Published, Record, Role, Unreadable,
};
pub use registry::Registry;
pub use snapshot::{Link, Snapshot, Stored};
pub use stamp::Stamp;
