//! `cargo xtask cluster`: the topology of the Compose file as local processes, with no tracing backend, and with a
//! small TCP proxy in place of its load balancer.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use crate::shell::{self, cargo};
use crate::tools;

const FOLDER: &str = "target/cluster";
const BALANCER: &str = "127.0.0.1:7700";
const ETCD: &str = "http://127.0.0.1:7790";
/// Each has its mesh port one above its HTTP port.
const FRONTS: [(&str, u16); 2] = [("front-1", 7710), ("front-2", 7720)];
const HOSTS: [(&str, u16); 2] = [("host-1", 7730), ("host-2", 7740)];

pub fn run() -> Result<()> {
    tools::fetch()?;
    shell::run(&mut cargo("build --locked --workspace --all-targets"))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut cluster = Cluster::default();
        let outcome = tokio::select! {
            outcome = cluster.serve() => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        };
        cluster.stop().await?;
        outcome
    })
}

#[derive(Default)]
struct Cluster {
    /// By name, in the order of their start.
    processes: Vec<(&'static str, Child)>,
}

impl Cluster {
    async fn serve(&mut self) -> Result<()> {
        let listener =
            TcpListener::bind(BALANCER).await.with_context(|| format!("cannot listen on {BALANCER}"))?;
        let folder = prepare()?;
        let etcd = format!(
            "--data-dir=etcd --auto-compaction-retention=1h --listen-client-urls={ETCD} \
             --advertise-client-urls={ETCD} --listen-peer-urls=http://127.0.0.1:7791"
        );
        self.start("etcd", Command::new(tools::folder().join("debian/usr/bin/etcd")).args(etcd.split(' ')))?;
        let roles = [
            (FRONTS, "--roles=front,coordinator --group=fronts"),
            (HOSTS, "addons --roles=host --group=hosts"),
        ];
        for (nodes, role) in roles {
            for (name, port) in nodes {
                let arguments = format!(
                    "serve {role} --name={name} --etcd={ETCD} --access=node/access.toml --mesh-certs=node \
                     --listen=127.0.0.1:{port} --mesh-listen=127.0.0.1:{}",
                    port + 1
                );
                self.start(name, Command::new(debug_binary("hivemesh")).args(arguments.split(' ')))?;
            }
        }
        let hosts = HOSTS.map(|(_, port)| format!("127.0.0.1:{}", port + 1)).join(",");
        let variables = [("HIVEMESH_JOIN", hosts.as_str()), ("HIVEMESH_CERTS", "addon")];
        self.start("words", Command::new(debug_binary("examples/words")).envs(variables))?;
        self.ready().await?;

        let key = fs::read_to_string(folder.join("private/key"))?;
        println!(
            "\nMCP is served at http://{BALANCER}/mcp. Logs and addons/ are in {FOLDER}. Ctrl-C stops it all.\n\n  \
             export HIVEMESH_TOKEN={}\n  target/debug/hivemesh status\n  \
             target/debug/hivemesh call count_words text='one two'",
            key.trim()
        );
        for connection_number in 0.. {
            tokio::spawn(forward(listener.accept().await?.0, connection_number));
        }
        Ok(())
    }

    fn start(&mut self, name: &'static str, command: &mut Command) -> Result<()> {
        let log = File::create(format!("{FOLDER}/{name}.log"))?;
        // In a group of its own, it does not get the terminal's Ctrl-C, and so can be stopped in its turn.
        command.current_dir(FOLDER).process_group(0).kill_on_drop(true);
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot start {name}"))?;
        println!("{name:8} is process {}", child.id().unwrap_or_default());
        self.processes.push((name, child));
        Ok(())
    }

    async fn ready(&mut self) -> Result<()> {
        for (node, port) in FRONTS.into_iter().chain(HOSTS) {
            let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
            while !is_ready(port).await {
                for (name, child) in &mut self.processes {
                    ensure!(child.try_wait()?.is_none(), "{name} has exited: see {FOLDER}/{name}.log");
                }
                ensure!(
                    tokio::time::Instant::now() < deadline,
                    "{node} is not ready: see {FOLDER}/{node}.log"
                );
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// In reverse, so that the nodes can still reach etcd as they leave.
    async fn stop(self) -> Result<()> {
        for (_, mut child) in self.processes.into_iter().rev() {
            let Some(id) = child.id() else { continue };
            Command::new("sh").args(["-c", &format!("kill {id}")]).process_group(0).status().await?;
            // One that does not end in time is killed as it is dropped.
            tokio::time::timeout(Duration::from_secs(10), child.wait()).await.ok();
        }
        Ok(())
    }
}

fn debug_binary(name: &str) -> PathBuf {
    shell::root().join("target/debug").join(name)
}

/// A fresh folder, with the Compose file's addons and credentials.
fn prepare() -> Result<&'static Path> {
    let folder = Path::new(FOLDER);
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    shell::run(std::process::Command::new("cp").args(["-R", "deploy/compose/addons", FOLDER]))?;
    let path = format!("{}:{}", debug_binary("").display(), std::env::var("PATH")?);
    let parts = ["private", "node", "addon"].map(|part| folder.join(part));
    shell::run(
        std::process::Command::new("sh").arg("deploy/compose/setup.sh").args(parts).env("PATH", path),
    )?;
    Ok(folder)
}

async fn is_ready(port: u16) -> bool {
    let probe = async {
        let mut node = TcpStream::connect(("127.0.0.1", port)).await?;
        node.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n").await?;
        let mut start = [0; 12];
        node.read_exact(&mut start).await.map(|_| start.ends_with(b"200"))
    };
    matches!(tokio::time::timeout(Duration::from_secs(2), probe).await, Ok(Ok(true)))
}

/// Gives a connection to the next front that is ready.
async fn forward(mut client: TcpStream, connection_number: usize) -> Result<()> {
    for (_, port) in FRONTS.into_iter().cycle().skip(connection_number % FRONTS.len()).take(FRONTS.len()) {
        if is_ready(port).await {
            let mut front = TcpStream::connect(("127.0.0.1", port)).await?;
            client.set_nodelay(true)?;
            front.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut front).await?;
            return Ok(());
        }
    }
    bail!("no front is ready")
}
