//! Definitions, references, hover, symbols and diagnostics from any language server.

mod convert;
mod frames;
mod server;
mod session;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use convert::{Diagnostic, Location, Symbol, as_list};
use hivemesh_addon_sdk::local::{Program, Root};
use hivemesh_addon_sdk::{Error, Host, Result, Value, addon, json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use server::Server;
use session::{Document, Session};
use tokio::sync::{Mutex, MutexGuard};

const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Lsp {
    root: Root,
    languages: HashMap<String, String>,
    session: Option<Mutex<Session>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    root: PathBuf,
    command: Option<Vec<String>>,
    #[serde(default)]
    languages: HashMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
struct File {
    /// A path inside the project.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Cursor {
    #[serde(flatten)]
    file: File,
    /// Counted from 1.
    line: NonZeroUsize,
    /// Counted from 1, in UTF-16 units.
    column: NonZeroUsize,
}

#[derive(Serialize, JsonSchema)]
struct Found<T> {
    entries: Vec<T>,
}

#[addon("lsp")]
impl Lsp {
    async fn initialize(&mut self, host: Host) -> Result<()> {
        let config: Config = host.config()?;
        self.root = Root::open(config.root)?;
        self.languages = config.languages;
        let command = config.command.unwrap_or_else(|| vec!["clojure-lsp".to_owned()]);
        let advice = "install it, or name another language server in `config.command`";
        let server = Server::start(&Program::find(&command, &self.root, advice)?, host)?;
        self.session = Some(Session::initialize(server, &self.root).await?.into());
        Ok(())
    }

    async fn shutdown(&self) {
        if let Ok(mut session) = self.session().await {
            session.shutdown().await;
        }
    }

    /// Find where the symbol at a position is defined.
    #[command("analysis", read_only)]
    async fn definition(&self, cursor: Cursor) -> Result<Found<Location>> {
        Ok(self.locations(&self.request_at("textDocument/definition", cursor, json!({})).await?))
    }

    /// Find every use of the symbol at a position, and its definition.
    #[command("analysis", read_only)]
    async fn references(&self, cursor: Cursor) -> Result<Found<Location>> {
        let params = json!({"context": {"includeDeclaration": true}});
        Ok(self.locations(&self.request_at("textDocument/references", cursor, params).await?))
    }

    /// Show the signature and documentation of the symbol at a position.
    #[command("analysis", read_only)]
    async fn hover(&self, cursor: Cursor) -> Result<String> {
        Ok(convert::hover_text(&self.request_at("textDocument/hover", cursor, json!({})).await?))
    }

    /// List the symbols that a file defines.
    #[command("analysis", read_only)]
    async fn symbols(&self, file: File) -> Result<Found<Symbol>> {
        let document = self.read(&file)?;
        let found = self.session().await?.request("textDocument/documentSymbol", document, json!({})).await?;
        Ok(Found { entries: convert::symbols(&found, None) })
    }

    /// List the errors and warnings that the language server finds in a file.
    #[command("analysis", read_only)]
    async fn diagnostics(&self, file: File) -> Result<Found<Diagnostic>> {
        let document = self.read(&file)?;
        let found = self.session().await?.diagnostics(document).await?;
        Ok(Found { entries: as_list(&found).iter().map(Diagnostic::new).collect() })
    }

    async fn session(&self) -> Result<MutexGuard<'_, Session>> {
        let Some(session) = &self.session else {
            return Err(Error::new("the language server has not started"));
        };
        Ok(session.lock().await)
    }

    async fn request_at(&self, method: &str, cursor: Cursor, mut params: Value) -> Result<Value> {
        let document = self.read(&cursor.file)?;
        let line = cursor.line.get() - 1;
        let no_such_line =
            || Error::invalid_params(format!("{:?} has no line {}", cursor.file.path, cursor.line));
        let width = document.text.lines().nth(line).ok_or_else(no_such_line)?.encode_utf16().count();
        params["position"] = json!({"line": line, "character": width.min(cursor.column.get() - 1)});
        self.session().await?.request(method, document, params).await
    }

    fn read(&self, file: &File) -> Result<Document> {
        let path = self.root.file(&file.path)?;
        if path.metadata()?.len() > MAX_FILE_BYTES {
            return Err(Error::new(format!("{:?} is larger than {} MiB", file.path, MAX_FILE_BYTES >> 20)));
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let language = match self.languages.get(&extension) {
            Some(configured) => configured,
            None => language(&extension),
        };
        Ok(Document {
            uri: convert::uri(&path),
            language: language.to_owned(),
            text: String::from_utf8_lossy(&std::fs::read(&path)?).trim_start_matches('\u{feff}').to_owned(),
        })
    }

    fn locations(&self, found: &Value) -> Found<Location> {
        Found { entries: as_list(found).iter().map(|location| Location::new(location, &self.root)).collect() }
    }
}

/// The protocol's id for the language of a file extension. For many, such as `go`, they are the same.
fn language(extension: &str) -> &str {
    match extension {
        "clj" | "cljc" | "cljs" | "edn" => "clojure",
        "h" => "c",
        "js" => "javascript",
        "py" => "python",
        "rs" => "rust",
        "ts" => "typescript",
        same => same,
    }
}
