//! Files in a running Emacs, through emacsclient. Emacs always runs the same code, `handler.el`. What a client gives
//! reaches it as JSON in a file, so no value is ever read as Lisp.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::{env, fs};

use hivemesh_addon_sdk::local::{Program, Root};
use hivemesh_addon_sdk::{Definitions, Error, Host, Result, Value, addon, json};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// How emacsclient finds its server.
const SOCKET_VARIABLES: [&str; 3] = ["XDG_RUNTIME_DIR", "TMPDIR", "EMACS_SOCKET_NAME"];

#[derive(Default)]
pub struct Emacs {
    root: Root,
    client: Program,
    allow_eval: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Config {
    root: PathBuf,
    command: Option<Vec<String>>,
    #[serde(default)]
    allow_eval: bool,
}

#[derive(Deserialize, JsonSchema)]
struct File {
    /// A file inside the project.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Line {
    #[serde(flatten)]
    file: File,
    /// Counted from 1.
    line: NonZeroU32,
}

#[derive(Deserialize, JsonSchema)]
struct Insertion {
    #[serde(flatten)]
    file: File,
    text: String,
    /// Insert at the start of this line, and not at the cursor.
    line: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
struct Code {
    /// Emacs Lisp forms.
    code: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Buffer {
    name: String,
    path: String,
    mode: String,
    /// Where the cursor is.
    line: u32,
    modified: bool,
}

#[derive(Serialize, JsonSchema)]
struct Buffers {
    buffers: Vec<Buffer>,
}

/// What `handler.el` writes back.
#[derive(Deserialize)]
enum Response<T> {
    Ok(T),
    Err(String),
}

#[addon("emacs")]
impl Emacs {
    async fn initialize(&mut self, host: Host) -> Result<()> {
        let config: Config = host.config()?;
        self.root = Root::open(config.root)?;
        self.allow_eval = config.allow_eval;
        let command = config.command.unwrap_or_else(|| vec!["emacsclient".to_owned()]);
        let advice =
            "install Emacs (on Debian, emacs-nox), or give the path of emacsclient in `config.command`";
        self.client = Program::find(&command, &self.root, advice)?;
        // Checks that Emacs answers.
        self.emacs_buffers().await?;
        Ok(())
    }

    fn publish(&self, definitions: &mut Definitions) {
        if !self.allow_eval {
            let is_eval = |tool: Value| tool["name"] == "emacs_eval";
            definitions.tools.retain(|tool| !tool.parse().is_ok_and(is_eval));
        }
    }

    /// List the project's files that are open in Emacs.
    #[tool(read_only)]
    async fn emacs_buffers(&self) -> Result<Buffers> {
        Ok(Buffers { buffers: self.send(json!({"action": "buffers"})).await? })
    }

    /// Show a file in Emacs.
    #[tool(idempotent)]
    async fn emacs_open(&self, file: File) -> Result<Buffer> {
        self.visit(file, json!({"action": "show"})).await
    }

    /// Show a file in Emacs, with the cursor on a line.
    #[tool(idempotent)]
    async fn emacs_go_to_line(&self, input: Line) -> Result<Buffer> {
        self.visit(input.file, json!({"action": "show", "line": input.line})).await
    }

    /// Insert text into a file's buffer, without saving it.
    #[tool]
    async fn emacs_insert(&self, input: Insertion) -> Result<Buffer> {
        self.visit(input.file, json!({"action": "insert", "line": input.line, "text": input.text})).await
    }

    /// Save a file's buffer.
    #[tool(destructive)]
    async fn emacs_save(&self, file: File) -> Result<Buffer> {
        self.visit(file, json!({"action": "save"})).await
    }

    /// Evaluate Emacs Lisp, and print the value of its last form.
    #[tool(destructive)]
    async fn emacs_eval(&self, input: Code) -> Result<String> {
        if !self.allow_eval {
            return Err(Error::new("evaluating code is off"));
        }
        self.send(json!({"action": "eval", "code": input.code})).await
    }

    async fn visit(&self, file: File, mut request: Value) -> Result<Buffer> {
        request["path"] = serde_json::to_value(self.root.file(file.path)?)?;
        self.send(request).await
    }

    /// The request's file is deleted when the call ends, so a busy Emacs does not later run a cancelled call.
    async fn send<T: DeserializeOwned>(&self, mut request: Value) -> Result<T> {
        request["root"] = serde_json::to_value(self.root.path())?;
        let exchange = tempfile::NamedTempFile::with_prefix("hivemesh-emacs-")?;
        fs::write(&exchange, request.to_string())?;
        let name = exchange.path().to_string_lossy().replace('\\', r"\\").replace('"', r#"\""#);
        let mut command = self.client.command();
        command.envs(SOCKET_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.arg("--eval").arg(format!("(funcall (eval '{} t) \"{name}\")", include_str!("handler.el")));
        self.client.run(&mut command).await?.accept(&[0]).map_err(|error| {
            Error::new(format!("Emacs does not answer; run `emacs --daemon`, or M-x server-start. {error}"))
        })?;
        match serde_json::from_slice(&fs::read(&exchange)?)? {
            Response::Ok(value) => Ok(value),
            Response::Err(message) => Err(Error::new(message)),
        }
    }
}
