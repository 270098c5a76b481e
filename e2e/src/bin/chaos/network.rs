//! A network that can be cut. It is made of fresh namespaces, so nothing changes on the machine's own.

use std::fs::read_link;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use hivemesh_e2e::harness::*;

use crate::Options;
use crate::table::Table;

const REQUIREMENTS: &str = "The cut-off row needs `unshare` and `nsenter` (util-linux), `ip` (iproute2), `nft` (nftables), \
                     and root or unprivileged user namespaces. Leave it out with --row or --short.";
const SUBNET: [u8; 3] = [10, 77, 0];
const PARTITION_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 2);

/// Runs the cut-off row in a copy of this program that has a network namespace to itself.
pub fn run_in_namespace(options: &Options, table: &mut Table) {
    let mut copy = Command::new("unshare");
    copy.args(["--user", "--map-root-user", "--net"]).arg(binary("chaos"));
    copy.args(["--in-namespace", "--row=cut-off", &format!("--seed={}", options.seed)]);
    let output =
        copy.args(options.short.then_some("--short")).stderr(Stdio::inherit()).output().expect(REQUIREMENTS);
    table.merge(&String::from_utf8_lossy(&output.stdout)).expect(REQUIREMENTS);
}

fn execute(line: &str) -> String {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).output().expect(REQUIREMENTS);
    assert!(
        output.status.success(),
        "`{line}` failed: {}{REQUIREMENTS}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A second namespace, joined to this one by a single link.
pub struct Partition {
    /// An idle process that keeps the namespace alive.
    placeholder: Process,
}

impl Partition {
    /// Also returns a world for the processes of this namespace.
    pub async fn new() -> (World, Self) {
        assert_eq!(execute("ip -o address"), "", "this network namespace is not a fresh one");
        let world = World::in_subnet(SUBNET);
        let placeholder = world.start("island", world.command("unshare", &["--net", "sleep", "3600"]));
        let id = placeholder.id();
        let own = read_link("/proc/self/ns/net").unwrap();
        let namespace = async || {
            such_that(read_link(format!("/proc/{id}/ns/net")).unwrap(), |namespace| *namespace != own)
        };
        eventually("the island exists", namespace).await;

        let partition = Self { placeholder };
        execute("ip link set lo up");
        execute("ip address add 10.77.0.1/24 dev lo");
        execute(&format!("ip link add name mainland type veth peer name island netns {id}"));
        execute("ip address add 10.77.1.1/24 dev mainland");
        execute("ip link set mainland up");
        partition.execute(&format!("ip address add {PARTITION_ADDRESS}/24 dev island"));
        partition.execute("ip link set island up");
        partition.execute("ip route add default via 10.77.1.1");
        (world, partition)
    }

    fn execute(&self, line: &str) {
        execute(&format!("nsenter --net --target {} {line}", self.placeholder.id()));
    }

    pub fn node(&self, world: &World, name: &str, serve: &Command) -> Node {
        let mut enter = world.command("nsenter", &["--net", "--target", &self.placeholder.id().to_string()]);
        enter.arg(serve.get_program()).args(serve.get_args());
        world.node_at(PARTITION_ADDRESS, name, enter)
    }

    /// Drops every packet as it arrives at either end, so that no sender is told.
    pub fn cut(&self) {
        let rules = |link| {
            format!(
                "nft add table inet cut ; add chain inet cut in {{ type filter hook input priority 0 ; }} ; add rule inet cut in iifname {link} drop"
            )
        };
        self.execute(&rules("island"));
        execute(&rules("mainland"));
    }

    pub fn heal(&self) {
        self.execute("nft delete table inet cut");
        execute("nft delete table inet cut");
    }
}
