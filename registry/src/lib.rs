//! The shared state of a cluster: typed records, leases, watches and an election, over any [`store::Store`].
//!
//! Readers get immutable [`Snapshot`]s. Writers say what should be true and keep correcting the store towards
//! it, so a lost lease, a timed-out write and an emptied etcd are all repaired in the same way.
//!
//! Values that only some requests need are in the [`KeyedStore`], and in no snapshot.

mod announce;
mod backoff;
mod cycle;
mod definitions;
mod delta;
mod election;
mod identity;
mod instances;
mod key;
mod keyed;
mod lease;
mod mirror;
mod persistent;
mod presence;
mod records;
mod registry;
mod repair;
mod salvage;
mod snapshot;
mod stamp;
pub mod store;
mod write;

pub use backoff::{backoff, short_backoff};
pub use definitions::{Blob, Digest};
pub use delta::{Delta, History};
pub use election::{Decision, Term};
pub use instances::Instances;
pub use keyed::{KeyedError, KeyedStore};
pub use persistent::PersistentMap;
pub use presence::{Offer, Presence, RegisterError};
pub use records::{
    Grant, IdentityRank, Instance, InstanceState, LapsedNode, Leader, Mesh, Node, NodeName, Origin,
    Published, Record, Role, Unreadable,
};
pub use registry::Registry;
pub use snapshot::{Link, Snapshot, Stored};
pub use stamp::Stamp;
