//! The file that describes an addon: its identity, where its code is, and how it is run.

mod document;
mod environment;
mod expand;
pub mod external;
mod fields;
mod flaw;
mod keys;
mod read;
mod secrets;
mod selection;
#[cfg(test)]
mod tests;
mod unpacked;
mod value;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use document::Document;
pub use environment::{Environment, Unset};
pub use expand::{UnsetVariable, expand_text};
pub use fields::nearest;
pub use flaw::{Flaw, linked_constructor, missing_program};
use hivemesh_addon_sdk::{Identity, Json};
pub use keys::{is_key, is_public_key};
pub use read::Reading;
pub use secrets::Secrets;
pub use selection::{Selection, as_clients_spell};
pub use unpacked::UnpackedFolder;

/// An addon's manifest, with variables expanded. Only `identity` and `instances` may leave the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// The public part.
    pub identity: Identity,
    /// Where the code is.
    pub source: Source,
    /// Tools and prompts are published as `PREFIX__NAME`.
    pub prefix: Option<String>,
    /// Which tools are published, and how.
    pub selection: Selection,
    /// A cluster-wide cap on running instances.
    pub instances: Option<NonZeroU32>,
    /// Bounds on time and load.
    pub limits: Limits,
    /// Handed to `initialize`.
    pub config: Json,
    /// The values of the variables that were expanded.
    pub expanded: Vec<String>,
    /// The keys in which stand-ins took the place of unset variables.
    pub assumed: Vec<String>,
    /// It was made from an entry of a client's server list.
    pub is_from_list: bool,
    /// The folder with its files, if it came in an archive.
    pub unpacked: Option<Arc<UnpackedFolder>>,
}

impl Manifest {
    /// A manifest with every optional key at its default.
    pub fn new(identity: Identity, source: Source) -> Self {
        Self {
            identity,
            source,
            prefix: None,
            selection: Selection::default(),
            instances: None,
            limits: Limits::default(),
            config: Json::EMPTY_OBJECT,
            expanded: Vec::new(),
            assumed: Vec::new(),
            is_from_list: false,
            unpacked: None,
        }
    }

    /// Whether the key's value is partly a stand-in, so that nothing can be said of it.
    pub fn is_assumed(&self, key: &str) -> bool {
        self.assumed.iter().any(|assumed| assumed == key)
    }
}

/// Where an addon's code is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A [`Constructor`](hivemesh_addon_sdk::Constructor) linked into the node.
    Linked {
        /// `init-ns`.
        namespace: String,
        /// `init-fn`.
        function: String,
    },
    /// A gRPC addon that the node starts.
    Process(Program),
    /// A gRPC addon that is already running at this address.
    Endpoint(String),
    /// An MCP server.
    Bridge(Bridge),
    /// A program or service that does not speak MCP.
    External(external::External),
}

/// An MCP server, and the options for bridging it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    /// How it is reached.
    pub server: Server,
    /// The revision to speak, instead of detecting it.
    pub protocol: Option<String>,
    /// Whether remote clients' roots may reach it.
    pub roots: bool,
    /// Whether a front checks arguments against the server's schemas.
    pub validate: bool,
    /// Whether all callers use one session, or for stdio one process.
    pub shared: bool,
    /// How to get a token for an HTTP server.
    pub oauth: Option<ClientCredentials>,
}

/// What OAuth's client credentials grant takes.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ClientCredentials {
    /// The authorization server's token endpoint.
    #[serde(alias = "token_url")]
    pub token_url: String,
    /// The OAuth client's id.
    #[serde(alias = "client_id")]
    pub client_id: String,
    /// The OAuth client's secret.
    #[serde(alias = "client_secret")]
    pub client_secret: String,
    /// What to ask for, separated by spaces.
    pub scope: Option<String>,
}

/// How an MCP server is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Server {
    /// Over the standard input and output of a child.
    Stdio(Program),
    /// Over Streamable HTTP or HTTP+SSE.
    Http {
        /// The server's endpoint.
        url: String,
        /// Sent with every request.
        headers: BTreeMap<String, String>,
    },
}

/// A program that the node starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// A name to look up in `PATH`, or a path that has been resolved against the manifest's folder.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its own variables.
    pub env: BTreeMap<String, String>,
    /// Its working folder.
    pub cwd: PathBuf,
}

impl Program {
    /// The program's file name, for messages.
    pub fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether the program is a file, at its path or in the `PATH` that it would be started with.
    pub fn exists(&self) -> bool {
        self.candidates().iter().any(|path| path.is_file())
    }

    /// Where the system would find it. Starting a program by its path saves copying the node's page tables.
    pub fn executable(&self) -> PathBuf {
        let is_executable =
            |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
        self.candidates().into_iter().find(is_executable).unwrap_or_else(|| self.program.clone())
    }

    fn candidates(&self) -> Vec<PathBuf> {
        let search_path = match self.env.get("PATH") {
            Some(own) => own.into(),
            None => std::env::var_os("PATH").unwrap_or_default(),
        };
        std::env::split_paths(&search_path).map(|folder| self.cwd.join(folder).join(&self.program)).collect()
    }
}

/// Bounds on one instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// For one call, waiting included.
    pub timeout: Duration,
    /// For one attempt to start.
    pub start_timeout: Duration,
    /// Between health checks.
    pub health_interval: Duration,
    /// Calls that run at once.
    pub concurrency: NonZeroU32,
    /// Calls that may wait for their turn. Any more are refused at once.
    pub queue: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(300),
            start_timeout: Duration::from_secs(120),
            health_interval: Duration::from_secs(5),
            concurrency: const { NonZeroU32::new(64).expect("64 is not zero") },
            queue: 1024,
        }
    }
}

/// Whether a [`Problem`] stops the addon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The addon cannot run.
    Error,
    /// The addon runs, perhaps not as meant.
    Warning,
}

/// Something wrong in a manifest. What it quotes of a private key is in backquotes, quotes or braces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Whether it stops the addon.
    pub severity: Severity,
    /// Counted from 1.
    pub line: usize,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub hint: String,
}

impl Problem {
    /// A problem that stops the addon.
    pub fn error(line: usize, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity: Severity::Error, line, message: message.into(), hint: hint.into() }
    }
}
