//! A running node, and what an operator can see of it.

use std::net::Ipv4Addr;
use std::ops::{Deref, DerefMut};
use std::process::Command;

use serde_json::Value;

use super::client::http;
use super::{Mcp, Process, World, binary, eventually, such_that};

pub struct Node {
    process: Process,
    /// Such as `http://127.1.2.3:7700`.
    pub url: String,
    /// Its mesh port, as `HOST:PORT`.
    pub mesh: String,
    /// The key that reports are asked for with, where callers must authenticate.
    pub operator_key: Option<String>,
}

impl World {
    /// Starts a node that has the fixtures linked in, and serves the folder with its name if there is one.
    pub fn node(&self, name: &str, flags: &[&str]) -> Node {
        self.node_from(name, self.command(binary("fixture"), &[&["serve"], flags].concat()))
    }

    /// The same, from a `serve` command that the test has prepared.
    pub fn node_from(&self, name: &str, serve: Command) -> Node {
        self.node_at(self.address(), name, serve)
    }

    /// The same, on an address of the test's choice.
    pub fn node_at(&self, address: Ipv4Addr, name: &str, mut serve: Command) -> Node {
        let listen = format!("{address}:7700");
        let mesh = format!("{address}:7701");
        serve.args(["--name", name, "--listen", &listen, "--mesh-listen", &mesh]);
        if self.path(name).exists() {
            serve.arg(name);
        }
        Node { process: self.start(name, serve), url: format!("http://{listen}"), mesh, operator_key: None }
    }
}

impl Node {
    /// Waits for `/readyz`.
    pub async fn ready(&self) -> &Self {
        eventually("the node is ready", async || {
            such_that(self.probe("readyz").await, |status| *status == Some(200))
        })
        .await;
        self
    }

    /// The HTTP status of a path, if the node answers.
    pub async fn probe(&self, path: &str) -> Option<u16> {
        Some(http().get(format!("{}/{path}", self.url)).send().await.ok()?.status().as_u16())
    }

    /// A graceful stop, a start, and the wait until it is ready.
    pub async fn restart(&mut self) {
        assert!(self.stop().await.success());
        self.start_again();
        self.ready().await;
    }

    /// What `hivemesh ENDPOINT --json` would print, or null if the node does not answer.
    pub async fn report(&self, endpoint: &str) -> Value {
        let mut request = http().get(format!("{}/api/{endpoint}", self.url));
        if let Some(key) = &self.operator_key {
            request = request.bearer_auth(key);
        }
        async { request.send().await?.json().await }.await.unwrap_or_default()
    }

    /// An addon's entry in the status, or null.
    pub async fn addon(&self, id: &str) -> Value {
        let status = self.report("status").await;
        status["addons"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|addon| addon["id"] == id)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until this node sees the addon in `state`, and returns its entry.
    pub async fn sees(&self, id: &str, state: &str) -> Value {
        eventually(&format!("{id} is {state}"), async || {
            such_that(self.addon(id).await, |addon| addon["state"] == state)
        })
        .await
    }

    /// Waits until this node sees `count` ready instances of the addon, and returns their nodes.
    pub async fn sees_ready(&self, id: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} of {id} are ready"), async || {
            let addon = self.addon(id).await;
            let ready = addon["instances"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|instance| instance["state"] == "ready");
            let nodes: Vec<_> = ready.map(|instance| instance["node"].as_str().unwrap().to_owned()).collect();
            if nodes.len() == count { Ok(nodes) } else { Err(addon) }
        })
        .await
    }

    /// Waits until this node has no record of the addon.
    pub async fn forgets(&self, id: &str) {
        let is_removed = |status: &Value| {
            status["order"].as_array().is_some_and(|all| all.iter().all(|addon| addon != id))
        };
        eventually(&format!("{id} is removed"), async || such_that(self.report("status").await, is_removed))
            .await;
    }

    pub fn mcp_url(&self) -> String {
        format!("{}/mcp", self.url)
    }

    /// A modern client.
    pub fn mcp(&self) -> Mcp {
        Mcp::new(self.mcp_url())
    }
}

impl Deref for Node {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
