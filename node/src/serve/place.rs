//! Who and where a node is: the defaults that depend on the machine and the PATHs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hivemesh_registry::store::{Embedded, Etcd, EtcdSettings, Store};
use hivemesh_registry::{Digest, NodeName, Role};

use super::Settings;
use crate::private;

pub struct Place {
    pub name: NodeName,
    pub group: String,
    pub roles: BTreeSet<Role>,
    /// Absolute, with links left as they are: a link may be what gets swapped.
    pub paths: Vec<PathBuf>,
    state_dir: Option<PathBuf>,
    /// Stands for the PATHs.
    key: String,
}

impl Place {
    pub fn new(settings: &Settings) -> Result<Self> {
        let absolute = |path: &PathBuf| {
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            Ok(std::path::absolute(path)?.components().collect())
        };
        let paths: Vec<PathBuf> = settings.paths.iter().map(absolute).collect::<Result<_>>()?;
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

        let joined =
            paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect::<Vec<_>>().join(&0);
        let key = format!("{:.12}", Digest::of(&joined));
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let unique = || format!("{host}-{}-{:04x}", std::process::id(), fastrand::u16(..));
        Ok(Self {
            name: settings.cluster.name.clone().unwrap_or_else(unique).into(),
            group: settings.cluster.group.clone().unwrap_or_else(|| format!("{host}-{key}")),
            roles,
            paths,
            state_dir: settings.state_dir.clone(),
            key,
        })
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Created on first use, so that a node that keeps no files needs no writable folder.
    pub fn state_dir(&self) -> Result<PathBuf> {
        let folder = self
            .state_dir
            .clone()
            .map_or_else(|| private::state_home().map(|home| home.join(&self.key)), Ok)?;
        private::create_folder(&folder).context("give the node a folder of its own with --state-dir")?;
        Ok(folder)
    }

    pub fn store(&self, settings: &Settings) -> Result<Arc<dyn Store>> {
        let cluster = &settings.cluster;
        if cluster.etcd.is_empty() {
            return Ok(Arc::new(Embedded::open(&self.state_dir()?)?));
        }
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display())))
                .transpose()
        };
        Ok(Arc::new(Etcd::new(EtcdSettings {
            endpoints: cluster.etcd.iter().map(|endpoint| endpoint.trim().to_owned()).collect(),
            cluster: cluster.key_space.clone(),
            user: cluster.etcd_user.clone().zip(cluster.etcd_password.clone()),
            authority: read(&cluster.etcd_ca)?,
            identity: read(&cluster.etcd_cert)?.zip(read(&cluster.etcd_key)?),
        })))
    }
}
