//! A real etcd cluster.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use hivemesh_registry::store::{self, Change, EtcdSettings, Store};

use super::client::http;
use super::{Output, Process, World, eventually, run, such_that, tool};

const SMALL_QUOTA_BYTES: usize = 4 << 20;
/// More than nodes write between the raising of a backup's revision and its restore.
const REVISION_MARGIN: i64 = 200;

pub struct Etcd {
    pub members: Vec<Process>,
    pub endpoints: Vec<String>,
    hosts: Vec<Ipv4Addr>,
}

impl Etcd {
    /// Returns once it has a leader. Member N keeps its data in the world's `etcd-N`.
    pub async fn start(world: &World, size: usize) -> Self {
        Self::start_with(world, size, |_| String::new()).await
    }

    /// The same, with more flags for the member at each address. They override the usual ones.
    pub async fn start_with(world: &World, size: usize, extra_flags: impl Fn(Ipv4Addr) -> String) -> Self {
        let hosts: Vec<_> = (0..size).map(|_| world.address()).collect();
        let endpoints: Vec<_> = hosts.iter().map(|host| format!("http://{host}:2379")).collect();
        let members = hosts.iter().zip(&endpoints).enumerate().map(|(n, (host, endpoint))| {
            let flags = format!(
                "{} --unsafe-no-fsync --listen-peer-urls http://{host}:2380 \
                 --listen-client-urls {endpoint} --advertise-client-urls {endpoint} {}",
                membership_flags(&hosts, n),
                extra_flags(*host)
            );
            let command =
                world.command(tool("debian/usr/bin/etcd"), &flags.split_whitespace().collect::<Vec<_>>());
            world.start(&format!("etcd-{n}"), command)
        });
        let etcd = Self { members: members.collect(), endpoints, hosts };
        etcd.healthy().await;
        etcd
    }

    /// One that [`Etcd::fill`] can fill quickly.
    pub async fn start_with_small_quota(world: &World, size: usize) -> Self {
        Self::start_with(world, size, |_| format!("--quota-backend-bytes {SMALL_QUOTA_BYTES}")).await
    }

    pub async fn healthy(&self) {
        for endpoint in &self.endpoints {
            let health = async || {
                http().get(format!("{endpoint}/health")).send().await.map(|response| response.status())
            };
            eventually("etcd is healthy", async || {
                such_that(health().await, |result| result.as_ref().is_ok_and(|status| status.is_success()))
            })
            .await
            .ok();
        }
    }

    /// Runs `etcdctl` with these words.
    pub async fn control(&self, world: &World, words: &str) -> Output {
        etcdctl(world, &format!("--endpoints={} {words}", self.endpoints.join(","))).await
    }

    /// The product's client, for the keys of the cluster with this name.
    pub fn store(&self, cluster: &str) -> store::Etcd {
        let endpoints = self.endpoints.clone();
        store::Etcd::new(EtcdSettings { endpoints, cluster: cluster.into(), ..Default::default() })
    }

    pub async fn revision(&self, world: &World) -> i64 {
        let answer = eventually("etcd answers", async || {
            such_that(self.control(world, "get mark -w json").await, |output| output.code == Some(0))
        })
        .await;
        answer.json()["header"]["revision"].as_i64().unwrap()
    }

    /// How many gRPC requests the members have had, of the methods whose names start with `method`.
    pub async fn requests(&self, method: &str) -> usize {
        let series = format!("grpc_server_started_total{{grpc_method=\"{method}");
        let mut total = 0;
        for endpoint in &self.endpoints {
            let metrics =
                http().get(format!("{endpoint}/metrics")).send().await.unwrap().text().await.unwrap();
            for line in metrics.lines().filter(|line| line.starts_with(&series)) {
                let (_, count) = line.rsplit_once(' ').unwrap();
                total += count.parse::<usize>().unwrap();
            }
        }
        total
    }

    /// Discards all history, up to a new revision that no watcher has been told of.
    pub async fn compact(&self, world: &World) {
        eventually("etcd compacts", async || {
            let put =
                such_that(self.control(world, "put mark 1 -w json").await, |output| output.code == Some(0))?;
            let compact = format!("compact {}", put.json()["header"]["revision"]);
            such_that(self.control(world, &compact).await, |output| output.code == Some(0))
        })
        .await;
    }

    /// Revokes a node's lease without telling the node.
    pub async fn revoke(&self, world: &World, node: &str) {
        eventually("the lease is revoked", async || {
            let get = format!("get /hivemesh/default/nodes/{node} -w json");
            let entry = such_that(self.control(world, &get).await, |output| output.stdout.contains("lease"))?;
            let revoke = format!("lease revoke {:x}", entry.json()["kvs"][0]["lease"].as_i64().unwrap());
            such_that(self.control(world, &revoke).await, |output| output.code == Some(0))
        })
        .await;
    }

    /// Kills every member, and starts them again with no data.
    pub async fn wipe(&mut self, world: &World) {
        self.kill_and_delete_data(world);
        self.start_again().await;
    }

    /// Saves a snapshot, and returns its file.
    pub async fn back_up(&self, world: &World) -> PathBuf {
        let backup = world.path(format!("backup-{}.db", fastrand::u64(..)));
        let save = format!("--endpoints={} snapshot save {}", self.endpoints[0], backup.display());
        eventually("a snapshot is saved", async || {
            such_that(etcdctl(world, &save).await, |output| output.code == Some(0))
        })
        .await;
        backup
    }

    /// A copy of `backup` whose revision is above this cluster's. etcd 3.4 has no `--bump-revision`, so another etcd
    /// restores the backup and is written to.
    pub async fn with_higher_revision(&self, world: &World, backup: &Path) -> PathBuf {
        let elsewhere = World::default();
        let mut other = Self::start(&elsewhere, 1).await;
        other.restore(&elsewhere, backup).await;
        let store = other.store("filler");
        for _ in other.revision(&elsewhere).await..self.revision(world).await + REVISION_MARGIN {
            let write = async || store.commit(Vec::new(), vec![Change::put("key", "", None)]).await;
            eventually("the revision is raised", write).await;
        }
        other.back_up(world).await
    }

    /// Kills every member, and starts them again with the data of `backup`.
    pub async fn restore(&mut self, world: &World, backup: &Path) {
        self.kill_and_delete_data(world);
        for number in 0..self.members.len() {
            let flags = membership_flags(&self.hosts, number);
            etcdctl(world, &format!("snapshot restore {} {flags}", backup.display())).await.text();
        }
        self.start_again().await;
    }

    fn kill_and_delete_data(&mut self, world: &World) {
        for (number, member) in self.members.iter_mut().enumerate() {
            member.kill();
            std::fs::remove_dir_all(world.path(format!("etcd-{number}"))).unwrap();
        }
    }

    async fn start_again(&mut self) {
        self.members.iter_mut().for_each(Process::start_again);
        self.healthy().await;
    }

    /// Writes one key over and over, until its history has taken etcd to its quota and raised the alarm.
    pub async fn fill(&self, world: &World) {
        let store = self.store("filler");
        let value = "x".repeat(SMALL_QUOTA_BYTES / 16);
        eventually("etcd is full", async || {
            store.commit(Vec::new(), vec![Change::put("key", value.as_str(), None)]).await.ok();
            such_that(self.control(world, "alarm list").await, |output| output.stdout.contains("NOSPACE"))
        })
        .await;
    }

    /// Does what an operator does about a full etcd.
    pub async fn free_space(&self, world: &World) {
        let compact = format!("compact --physical {}", self.revision(world).await);
        self.control(world, &compact).await.text();
        // Only the member that was asked is known to have finished compacting.
        eventually("every member's database has shrunk", async || {
            self.control(world, "defrag").await.text();
            let members = self.control(world, "endpoint status -w json").await.json();
            let sizes =
                members.as_array().unwrap().iter().map(|member| member["Status"]["dbSize"].as_u64().unwrap());
            such_that(sizes.max().unwrap(), |largest| *largest < SMALL_QUOTA_BYTES as u64 / 2)
        })
        .await;
        self.control(world, "alarm disarm").await.text();
        self.healthy().await;
    }

    /// The flag that points a node at this cluster.
    pub fn flag(&self) -> String {
        format!("--etcd={}", self.endpoints.join(","))
    }
}

/// The flags that a member and the restore of its data must agree on.
fn membership_flags(hosts: &[Ipv4Addr], number: usize) -> String {
    let peers: Vec<_> =
        hosts.iter().enumerate().map(|(n, host)| format!("etcd-{n}=http://{host}:2380")).collect();
    format!(
        "--name etcd-{number} --data-dir etcd-{number} --initial-cluster {} \
         --initial-advertise-peer-urls http://{}:2380",
        peers.join(","),
        hosts[number]
    )
}

async fn etcdctl(world: &World, words: &str) -> Output {
    let words: Vec<_> = ["--command-timeout=30s"].into_iter().chain(words.split(' ')).collect();
    run(world.command(tool("debian/usr/bin/etcdctl"), &words), "").await
}
