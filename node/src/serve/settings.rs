//! A node's settings. Each is declared once, here, and is then a flag, a variable and a key of the config file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use hivemesh_addon_sdk::{AddonId, InvalidId, Json};
use hivemesh_registry::Role;
use tracing::level_filters::LevelFilter;

use super::security::Security;
use crate::limits::Limits;

#[derive(Args, Clone)]
pub struct Settings {
    /// Manifests, or folders of them [env: HIVEMESH_ADDONS, a list like PATH]
    #[arg(id = "addons", value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,

    /// A TOML file with any of these settings. Flags and variables take precedence
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Serve MCP on standard input and output. It needs no port, so many can run at once
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub stdio: bool,

    /// HTTP address for /mcp, the dashboard, /metrics, /healthz and /readyz [default: 127.0.0.1:7700, or none with --stdio]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,

    /// The node's own files [default: a folder for these PATHs under ~/.local/state/hivemesh]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub state_dir: Option<PathBuf>,

    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,

    /// How to write the log
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: crate::telemetry::logs::Format,

    /// A call that takes this long is logged, and kept for the dashboard
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    pub slow_call: Duration,

    /// How long to go on serving after /readyz turns off, so that a load balancer can notice
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    pub drain_delay: Duration,

    /// How long a stopping node or instance waits for calls in flight
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub drain_timeout: Duration,

    /// Set by `hivemesh dev`, which is sent the node's URL once it is ready.
    #[arg(skip)]
    pub dev: Option<tokio::sync::watch::Sender<Option<String>>>,

    #[command(flatten, next_help_heading = "Cluster")]
    pub cluster: Cluster,

    #[command(flatten, next_help_heading = "Security")]
    pub security: Security,

    #[command(flatten, next_help_heading = "Limits")]
    pub limits: Limits,
}

#[derive(Args, Clone)]
pub struct Cluster {
    /// etcd's endpoints. Without them the node is alone, on the embedded registry
    #[arg(long, value_name = "URL,..", value_delimiter = ',')]
    pub etcd: Vec<String>,

    /// Clusters with different names share nothing in etcd
    #[arg(id = "cluster", long = "cluster", value_name = "NAME", default_value = "default", value_parser = parse_name)]
    pub key_space: String,

    /// gRPC address for nodes and joining addons. Port 0 works [default: 127.0.0.1:7701; with --stdio, any port or none]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub mesh_listen: Option<SocketAddr>,

    /// Where other nodes reach the mesh port, as HOST or HOST:PORT [default: where it listens]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<String>,

    /// What this node does
    #[arg(long, value_name = "ROLE,..", value_delimiter = ',', default_value = "front,host,coordinator", ignore_case = true, value_parser = role())]
    pub roles: Vec<Role>,

    /// Unique among live nodes [default: the host name, the process id and a random part]
    #[arg(long, value_parser = parse_name)]
    pub name: Option<String>,

    /// Nodes that serve the same manifests share one [default: from the host name and the PATHs]
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,

    /// How long a node that has gone silent stays registered. At least 2s
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_lease)]
    pub lease: Duration,

    /// The user name for etcd
    #[arg(long, value_name = "NAME", requires = "etcd_password")]
    pub etcd_user: Option<String>,

    /// The password for etcd. Prefer the variable or the config file: a flag shows in the process list
    #[arg(long, value_name = "TEXT", requires = "etcd_user")]
    pub etcd_password: Option<String>,

    /// PEM file of the authority that signed etcd's certificate [default: the system's]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub etcd_ca: Option<PathBuf>,

    /// PEM file of a client certificate for etcd
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "etcd_key")]
    pub etcd_cert: Option<PathBuf>,

    /// PEM file of that certificate's key
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
enum ParseSettingError {
    #[error("give HOST:PORT, such as 127.0.0.1:7700")]
    Address,
    #[error(transparent)]
    Duration(#[from] humantime::DurationError),
    #[error("a lease lasts from 2s to 1h")]
    LeaseOutOfRange,
}

/// Prefers IPv4 if the host has both kinds of address.
fn parse_address(text: &str) -> Result<SocketAddr, ParseSettingError> {
    let addresses = text.to_socket_addrs().map_err(|_| ParseSettingError::Address)?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or(ParseSettingError::Address)
}

/// Names go into keys and URLs, so they follow the rule for ids.
fn parse_name(text: &str) -> Result<String, InvalidId> {
    text.parse::<AddonId>()?;
    Ok(text.to_owned())
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(["front", "host", "coordinator"])
        .try_map(|name| Json::of(&name.to_lowercase()).parse())
}

fn parse_lease(text: &str) -> Result<Duration, ParseSettingError> {
    let lease = humantime::parse_duration(text)?;
    if !(2..=3600).contains(&lease.as_secs()) {
        return Err(ParseSettingError::LeaseOutOfRange);
    }
    Ok(lease)
}
