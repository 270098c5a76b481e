//! The cluster's use of memory, file descriptors and processes, read from `/proc`.

use std::fs;

use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The most that any node has.
    pub memory_kib: usize,
    /// Of all nodes together.
    pub descriptors: usize,
    /// Whatever runs in the cluster's folder, so the orphans of a killed node count too.
    pub processes: usize,
}

/// Which resources are back at their earlier level.
pub struct Recovered {
    pub memory: bool,
    pub descriptors: bool,
    pub processes: bool,
}

impl Usage {
    pub fn of(cluster: &Cluster) -> Self {
        let nodes = || cluster.nodes.values().map(|node| format!("/proc/{}", node.id()));
        let memory = |node: String| {
            let status = fs::read_to_string(format!("{node}/status")).unwrap();
            status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1).unwrap().parse().unwrap()
        };
        let folder = cluster.world.path("").canonicalize().unwrap();
        let working_folders =
            fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| entry.path().join("cwd").read_link());
        Self {
            memory_kib: nodes().map(memory).max().unwrap(),
            descriptors: nodes().map(|node| fs::read_dir(format!("{node}/fd")).unwrap().count()).sum(),
            processes: working_folders.filter(|working_folder| working_folder.starts_with(&folder)).count(),
        }
    }

    /// It allows some slack: the allocator keeps some pages, and connections are opened on first use.
    pub fn compare_with(self, before: Self) -> Recovered {
        Recovered {
            memory: self.memory_kib <= before.memory_kib + (8 << 10),
            descriptors: self.descriptors <= before.descriptors + before.descriptors / 10,
            processes: self.processes == before.processes,
        }
    }
}
