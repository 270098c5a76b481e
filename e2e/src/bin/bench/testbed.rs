//! Starts the programs that are measured, each on its own core.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use hivemesh_e2e::harness::*;
use serde_json::json;

use crate::load::{Measurement, Workload};

pub struct Testbed {
    pub world: World,
    pub run_length: Duration,
    next_number: Cell<u32>,
}

/// A program that serves MCP.
pub struct Server {
    pub process: Process,
    pub url: String,
}

/// How a gateway reaches the upstream server.
#[derive(Clone, Copy)]
pub enum Upstream<'a> {
    Http(&'a Server),
    Stdio,
}

impl Upstream<'_> {
    fn command() -> [String; 7] {
        ["taskset", "-c", "1", binary("bench").to_str().unwrap(), "upstream", "stdio", "1"].map(String::from)
    }

    pub fn bridge(self) -> Manifest {
        match self {
            Self::Http(server) => Manifest::new("up", "mcp-bridge").with("url", &*server.url),
            Self::Stdio => Manifest::new("up", "mcp-bridge").with("command", Self::command()),
        }
    }
}

pub fn linked(id: &str, namespace: &str) -> Manifest {
    Manifest::new(id, "native").with("init-ns", namespace).with("init-fn", "new")
}

impl Testbed {
    pub fn new(run_length: Duration) -> Self {
        Self { world: World::default(), run_length, next_number: Cell::new(0) }
    }

    pub fn next_name(&self) -> String {
        format!("n{}", self.next_number.replace(self.next_number.get() + 1))
    }

    pub fn pinned(&self, cores: &str, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        self.world
            .command("taskset", &[&["-c", cores, program.as_ref().to_str().unwrap()], arguments].concat())
    }

    async fn server(&self, command: Command, address: &str) -> Server {
        let process = self.world.start(&self.next_name(), command);
        eventually("it listens", async || {
            tokio::net::TcpStream::connect(address).await.map_err(|_| process.log())
        })
        .await;
        Server { process, url: format!("http://{address}/") }
    }

    fn address(&self) -> String {
        format!("{}:8080", self.world.address())
    }

    pub async fn upstream(&self, tools: usize) -> Server {
        let address = self.address();
        self.server(self.pinned("1", binary("bench"), &["upstream", &address, &tools.to_string()]), &address)
            .await
    }

    pub async fn rmcp(&self) -> Server {
        let address = self.address();
        self.server(self.pinned("0", binary("bench"), &["rmcp", &address]), &address).await
    }

    pub async fn nginx(&self, upstream: &Server) -> Server {
        let address = self.address();
        let target = upstream.url.trim_start_matches("http://").trim_end_matches('/');
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .join(" ");
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1024; }}
             http {{ access_log off; {scratch} keepalive_requests 1000000000; client_max_body_size 0; client_body_buffer_size 1m;
                 upstream up {{ server {target}; keepalive 64; keepalive_requests 1000000000; }}
                 server {{ listen {address}; location / {{
                     proxy_pass http://up; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_buffers 16 64k; }} }} }}"
        );
        let config = self.world.write("nginx.conf", config);
        let home = self.world.path("");
        let flags = ["-e", "stderr", "-p", home.to_str().unwrap(), "-c", config.to_str().unwrap()];
        self.server(self.pinned("0", tool("nginx/usr/sbin/nginx"), &flags), &address).await
    }

    /// It publishes the upstream's `echo` as `up/echo`.
    pub async fn mcp_proxy(&self, upstream: Upstream<'_>) -> Server {
        let host = self.world.address();
        let [program, arguments @ ..] = Upstream::command();
        let backend = match upstream {
            Upstream::Http(server) => format!("transport = 'http'\nurl = '{}'", server.url),
            Upstream::Stdio => {
                format!("transport = 'stdio'\ncommand = '{program}'\nargs = {}", json!(arguments))
            }
        };
        let config = format!(
            "[proxy]\nname = 'p'\n[proxy.listen]\nhost = '{host}'\nport = 8080\n[observability]\nlog_level = 'error'\n[[backends]]\nname = 'up'\n{backend}\n"
        );
        let config = self.world.write(format!("{}.toml", self.next_name()), config);
        self.server(
            self.pinned("0", tool("mcp-proxy/bin/mcp-proxy"), &["--config", config.to_str().unwrap()]),
            &format!("{host}:8080"),
        )
        .await
    }

    /// A ready node, from a command that has `serve` and any flags.
    pub async fn node_from(&self, serve: Command, addons: impl IntoIterator<Item = Manifest>) -> Node {
        let name = self.next_name();
        for manifest in addons {
            self.world.give(&name, manifest);
        }
        let node = self.world.node_from(&name, serve);
        node.ready().await;
        node
    }

    /// The real binary, with default settings.
    pub async fn node(&self, addon: Manifest) -> Node {
        self.node_from(self.pinned("0", binary("hivemesh"), &["serve"]), [addon]).await
    }

    pub async fn measure(&self, node: &Node, work: &Workload) -> Measurement {
        work.measure(&node.mcp_url(), &[node.id()], self.run_length).await
    }

    pub async fn cpu_per_call(&self, node: &Node, work: &Workload) -> f64 {
        self.measure(node, work).await.cpu[0]
    }
}

impl Server {
    pub async fn measure(&self, testbed: &Testbed, work: &Workload) -> Measurement {
        work.measure(&self.url, &[self.process.id()], testbed.run_length).await
    }

    pub async fn cpu_per_call(&self, testbed: &Testbed, work: &Workload) -> f64 {
        self.measure(testbed, work).await.cpu[0]
    }
}
