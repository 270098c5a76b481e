//! A real etcd cluster.

use std::net::Ipv4Addr;

use super::{Output, Process, World, eventually, run, such_that, tool};

pub struct Etcd {
    pub members: Vec<Process>,
    pub endpoints: Vec<String>,
}

impl Etcd {
    /// Returns once it has a leader. Member N keeps its data in the world's `etcd-N`.
    pub async fn start(world: &World, size: usize) -> Self {
        Self::start_with(world, size, |_| String::new()).await
    }

    /// The same, with more flags for the member at each address. They override the usual ones.
    pub async fn start_with(world: &World, size: usize, extra_flags: impl Fn(Ipv4Addr) -> String) -> Self {
        let hosts: Vec<_> = (0..size).map(|_| world.address()).collect();
        let peers: Vec<_> =
            hosts.iter().enumerate().map(|(n, host)| format!("etcd-{n}=http://{host}:2380")).collect();
        let endpoints: Vec<_> = hosts.iter().map(|host| format!("http://{host}:2379")).collect();
        let members = hosts.iter().zip(&endpoints).enumerate().map(|(n, (host, endpoint))| {
            let flags = format!(
                "--name etcd-{n} --data-dir etcd-{n} --unsafe-no-fsync --initial-cluster {} \
                 --listen-client-urls {endpoint} --advertise-client-urls {endpoint} \
                 --listen-peer-urls http://{host}:2380 --initial-advertise-peer-urls http://{host}:2380 {}",
                peers.join(","),
                extra_flags(*host)
            );
            let command =
                world.command(tool("debian/usr/bin/etcd"), &flags.split_whitespace().collect::<Vec<_>>());
            world.start(&format!("etcd-{n}"), command)
        });
        let etcd = Self { members: members.collect(), endpoints };
        etcd.healthy().await;
        etcd
    }

    pub async fn healthy(&self) {
        for endpoint in &self.endpoints {
            let health = async || {
                super::client::http()
                    .get(format!("{endpoint}/health"))
                    .send()
                    .await
                    .map(|response| response.status())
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
        let words = format!("--command-timeout=30s --endpoints={} {words}", self.endpoints.join(","));
        run(world.command(tool("debian/usr/bin/etcdctl"), &words.split(' ').collect::<Vec<_>>()), "").await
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
        self.members.iter_mut().for_each(Process::kill);
        for (number, member) in self.members.iter_mut().enumerate() {
            std::fs::remove_dir_all(world.path(format!("etcd-{number}"))).unwrap();
            member.start_again();
        }
        self.healthy().await;
    }

    /// The flag that points a node at this cluster.
    pub fn flag(&self) -> String {
        format!("--etcd={}", self.endpoints.join(","))
    }
}
