//! A real etcd cluster.

use super::{Process, World, eventually, such_that, tool};

pub struct Etcd {
    pub members: Vec<Process>,
    pub endpoints: Vec<String>,
}

impl Etcd {
    /// Returns once it has a leader. Member N keeps its data in the world's `etcd-N`.
    pub async fn start(world: &World, size: usize) -> Self {
        let hosts: Vec<_> = (0..size).map(|_| world.address()).collect();
        let peers: Vec<_> =
            hosts.iter().enumerate().map(|(n, host)| format!("etcd-{n}=http://{host}:2380")).collect();
        let endpoints: Vec<_> = hosts.iter().map(|host| format!("http://{host}:2379")).collect();
        let members = hosts.iter().zip(&endpoints).enumerate().map(|(n, (host, endpoint))| {
            let flags = format!(
                "--name etcd-{n} --data-dir etcd-{n} --unsafe-no-fsync --initial-cluster {} \
                 --listen-client-urls {endpoint} --advertise-client-urls {endpoint} \
                 --listen-peer-urls http://{host}:2380 --initial-advertise-peer-urls http://{host}:2380",
                peers.join(",")
            );
            let command = world.command(tool("debian/usr/bin/etcd"), &flags.split(' ').collect::<Vec<_>>());
            world.start(&format!("etcd-{n}"), command)
        });
        let etcd = Self { members: members.collect(), endpoints };
        etcd.healthy().await;
        etcd
    }

    pub async fn healthy(&self) {
        for endpoint in &self.endpoints {
            let health = async || {
                super::client::http().get(format!("{endpoint}/health")).send().await.map(|it| it.status())
            };
            eventually("etcd is healthy", async || {
                such_that(health().await, |it| it.as_ref().is_ok_and(|it| it.is_success()))
            })
            .await
            .ok();
        }
    }

    /// The flag that points a node at this cluster.
    pub fn flag(&self) -> String {
        format!("--etcd={}", self.endpoints.join(","))
    }
}
