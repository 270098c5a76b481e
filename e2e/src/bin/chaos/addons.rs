//! The manifests that more than one row uses.

use hivemesh_e2e::harness::*;

use crate::cluster::Cluster;
use crate::load::Target;

/// The hosts of the addons that [`install`] adds.
pub const REPLICA_HOSTS: [&str; 2] = ["h1", "h2"];
pub const GUARDED: Target = Target::owned("guarded", "guard");

/// Each host has a journal of its own, which shows where a call ran.
pub fn with_journal(probe: Manifest, host: &str) -> Manifest {
    probe.config("journal", format!("{{world}}/{host}.journal"))
}

pub fn pair(host: &str) -> Manifest {
    with_journal(Probe::process("pair", &["write", "covered"]).config("idempotent", ["read"]), host)
}

/// It has another place in load order than [`pair`] and reserves another name, and takes no name from its owner.
pub fn pair_canary(host: &str) -> Manifest {
    pair(host).with("version", "canary").needs(&["single"]).with("overrides", ["reserved"])
}

/// Gives two hosts the addon, and waits until it is ready on both and answers `tool`.
pub async fn install(cluster: &Cluster, manifest: Manifest, tool: &str) {
    for host in REPLICA_HOSTS {
        cluster.world.give(host, with_journal(manifest.clone(), host));
    }
    cluster.wait_for_instances(&manifest.id, REPLICA_HOSTS.len()).await;
    cluster.wait_for_owner(tool, &manifest.id).await;
}

/// `guard` without its dependency. It is registered before `files`, which therefore owns their tool.
pub fn plain_guard() -> Manifest {
    Probe::linked("guard", &[GUARDED.tool])
}

pub async fn install_plain_guard_and_files(cluster: &Cluster) {
    install(cluster, plain_guard(), GUARDED.tool).await;
    install(cluster, Probe::linked("files", &[GUARDED.tool]), GUARDED.tool).await;
}

/// Edits `guard` so that it overrides the tool of `files`, and waits until the edit runs on both hosts.
pub async fn enable_guard(cluster: &Cluster) {
    let guard = plain_guard().needs(&["files"]).with("overrides", [GUARDED.tool]);
    install(cluster, guard, GUARDED.tool).await;
    for host in REPLICA_HOSTS {
        let has_stopped = async || such_that(cluster.journal(host), |journal| journal.contains("stop guard"));
        eventually("the plain guard stops", has_stopped).await;
    }
}
