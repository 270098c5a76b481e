//! A map that is cheap to clone, because a clone shares all that it does not change.

use foldhash::fast::RandomState;

pub type PersistentMap<K, V> = rpds::HashTrieMap<K, V, archery::ArcTK, RandomState>;
