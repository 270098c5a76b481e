//! Compares the records in etcd with the manifests in the folders of the running hosts.

use std::collections::BTreeSet;
use std::fs;

use hivemesh_e2e::harness::PATIENCE;
use serde::Deserialize;

use crate::cluster::Cluster;
use crate::table::Table;
use crate::wait;

/// The fields that the rows' manifests set and that records store.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
struct Identity {
    id: String,
    version: Option<String>,
    dependencies: Vec<String>,
    overrides: Vec<String>,
}

#[derive(Deserialize)]
struct Record {
    identity: Identity,
}

/// Checks that etcd comes to have a record for each manifest, equal to it, and no other.
pub async fn check(cluster: &Cluster, table: &mut Table) {
    let manifests = in_manifests(cluster);
    wait::until(PATIENCE, async || in_etcd(cluster).await == manifests).await;
    let records = in_etcd(cluster).await;
    let mut differing = BTreeSet::new();
    for identity in records.symmetric_difference(&manifests) {
        eprintln!("only in {}: {identity:?}", if records.contains(identity) { "etcd" } else { "a manifest" });
        differing.insert(&identity.id);
    }
    table.check_none("no record differs from the live manifests", differing.len(), manifests.len());
}

fn in_manifests(cluster: &Cluster) -> BTreeSet<Identity> {
    let mut identities = BTreeSet::new();
    for name in cluster.nodes.keys() {
        let Ok(files) = fs::read_dir(cluster.world.path(name)) else { continue };
        for file in files {
            let text = fs::read_to_string(file.unwrap().path()).unwrap();
            identities.insert(toml::from_str(&text).unwrap());
        }
    }
    identities
}

async fn in_etcd(cluster: &Cluster) -> BTreeSet<Identity> {
    let get = "get --prefix --print-value-only /hivemesh/default/addons/";
    let output = cluster.etcd.control(&cluster.world, get).await;
    output.stdout.lines().map(|line| serde_json::from_str::<Record>(line).unwrap().identity).collect()
}
