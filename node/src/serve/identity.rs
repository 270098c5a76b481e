//! Who and where a node is: the defaults that depend on the machine and the PATHs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hivemesh_registry::store::{Embedded, Etcd, EtcdSettings, Store};
use hivemesh_registry::{Digest, Node, NodeName, Presence, Role, Stamp};

use super::Settings;
use crate::private;

pub struct NodeIdentity {
    pub name: NodeName,
    pub group: String,
    pub roles: BTreeSet<Role>,
    /// Absolute, with links left as they are: a link may be what gets swapped.
    pub paths: Vec<PathBuf>,
    state_dir: Option<PathBuf>,
    /// Names the default group and the default state folder.
    paths_digest: String,
}

impl NodeIdentity {
    pub fn new(settings: &Settings) -> Result<Self> {
        let paths: Vec<_> = settings.paths.iter().map(|path| absolute(path)).collect::<Result<_>>()?;
        let roles: BTreeSet<_> = settings.cluster.roles.iter().copied().collect();
        ensure!(
            paths.is_empty() || roles.contains(&Role::Host),
            "PATHs are given, but --roles has no `host` to run them"
        );
        ensure!(!settings.stdio || roles.contains(&Role::Front), "--stdio needs `front` in --roles");
        ensure!(
            roles.len() == 3 || !settings.cluster.etcd.is_empty(),
            "a node without --etcd is alone, so it needs every role"
        );

        let path_bytes: Vec<_> = paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect();
        let paths_digest = format!("{:.12}", Digest::of(&path_bytes.join(&0)));
        let host = host_name();
        let name = match &settings.cluster.name {
            Some(name) => name.clone(),
            None => format!("{host}-{}-{:04x}", std::process::id(), fastrand::u16(..)),
        };
        let group = match &settings.cluster.group {
            Some(group) => group.clone(),
            None => format!("{host}-{paths_digest}"),
        };
        Ok(Self {
            name: name.into(),
            group,
            roles,
            paths,
            state_dir: settings.state_dir.clone(),
            paths_digest,
        })
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Where the state folder is, whether or not it exists.
    pub fn state_path(&self) -> Result<PathBuf> {
        match &self.state_dir {
            Some(folder) => Ok(folder.clone()),
            None => Ok(private::state_home()?.join(&self.paths_digest)),
        }
    }

    /// Created on first use, so that a node that keeps no files needs no writable folder.
    pub fn state_dir(&self) -> Result<PathBuf> {
        let folder = self.state_path()?;
        private::create_folder(&folder).context("give the node a folder of its own with --state-dir")?;
        Ok(folder)
    }

    /// `address` is that of the mesh port.
    pub fn presence(&self, settings: &Settings, boot: Stamp, address: Option<String>) -> Presence {
        let protections = settings.security.protect.iter();
        let node = Node {
            boot,
            version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            address,
            roles: self.roles.clone(),
            group: self.group.clone(),
            protected: protections.map(|rule| (rule.name.clone(), rule.addon.clone())).collect(),
            ..Node::default()
        };
        Presence::new(self.name.clone(), node)
    }

    pub fn store(&self, settings: &Settings) -> Result<Arc<dyn Store>> {
        let cluster = &settings.cluster;
        if cluster.etcd.is_empty() {
            return Ok(Arc::new(Embedded::open(&self.state_dir()?)?));
        }
        for path in [&cluster.etcd_ca, &cluster.etcd_cert, &cluster.etcd_key].into_iter().flatten() {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Arc::new(Etcd::new(EtcdSettings {
            endpoints: cluster.etcd.iter().map(|endpoint| endpoint.trim().to_owned()).collect(),
            cluster: cluster.key_space.clone(),
            user: cluster.etcd_user.clone().zip(cluster.etcd_password.clone()),
            authority: cluster.etcd_ca.clone(),
            identity: cluster.etcd_cert.clone().zip(cluster.etcd_key.clone()),
        })))
    }
}

/// Fails if there is nothing at `path`.
fn absolute(path: &Path) -> Result<PathBuf> {
    path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(std::path::absolute(path)?.components().collect())
}

/// The machine's name, with `-` for every character that is not an ASCII letter or digit.
fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().replace(|character: char| !character.is_ascii_alphanumeric(), "-")
}
