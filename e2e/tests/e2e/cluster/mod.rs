//! Replicas, changes without restarts, and faults.
