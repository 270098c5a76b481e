//! A memory limit that the kernel enforces, in a new child of the test's own cgroup. No other cgroup is changed.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hivemesh_e2e::harness::PATIENCE;

/// Drop it after its process has ended.
pub struct Cgroup {
    folder: PathBuf,
}

enum Version {
    V1,
    V2,
}

impl Cgroup {
    /// Moves one process into a new cgroup. The children that it already has stay where they are.
    pub fn confine(pid: u32, limit_mib: u64) -> io::Result<Self> {
        let (version, parent) = own_cgroup()?;
        let folder = parent.join(format!("hivemesh-test-{pid}"));
        fs::create_dir(&folder)?;
        let cgroup = Self { folder };
        let (limit, swap) = match version {
            Version::V1 => ("memory.limit_in_bytes", "memory.swappiness"),
            Version::V2 => ("memory.max", "memory.swap.max"),
        };
        cgroup.set(limit, limit_mib << 20)?;
        // A kernel without swap may not have this file.
        cgroup.set(swap, 0).ok();
        cgroup.set("cgroup.procs", pid.into())?;
        Ok(cgroup)
    }

    fn set(&self, file: &str, value: u64) -> io::Result<()> {
        OpenOptions::new().write(true).open(self.folder.join(file))?.write_all(value.to_string().as_bytes())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // It is busy until the children that the process started in it have ended too.
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) = fs::remove_dir(&self.folder) {
            if error.kind() != io::ErrorKind::ResourceBusy || Instant::now() > deadline {
                eprintln!("cannot remove {}: {error}", self.folder.display());
                return;
            }
            std::thread::sleep(Duration::from_millis(25));
        }
    }
}

fn own_cgroup() -> io::Result<(Version, PathBuf)> {
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let path_after = |marker| memberships.lines().find_map(|line| Some(line.split_once(marker)?.1));
    let (version, folder) = match (path_after(":memory:/"), path_after("0::/")) {
        (Some(path), _) => (Version::V1, Path::new("/sys/fs/cgroup/memory").join(path)),
        (None, Some(path)) => (Version::V2, Path::new("/sys/fs/cgroup").join(path)),
        (None, None) => return Err(io::Error::other("there is no memory controller")),
    };
    // In a container, the mount's root may differ from the one that the path starts at.
    let members = fs::read_to_string(folder.join("cgroup.procs"))?;
    if !members.lines().any(|pid| pid.parse() == Ok(std::process::id())) {
        return Err(io::Error::other(format!("{} is not this test's cgroup", folder.display())));
    }
    Ok((version, folder))
}
