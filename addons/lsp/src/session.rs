//! A session with a language server. A file is open only while it is asked about, so the answer is about
//! what is on disk now.

use std::time::Duration;

use hivemesh_addon_sdk::local::Root;
use hivemesh_addon_sdk::{Error, Result, Value, json};
use tokio::time::timeout;

use crate::convert;
use crate::server::Server;

const FIRST_DIAGNOSTICS_TIMEOUT: Duration = Duration::from_secs(30);
/// Some servers publish in stages. They count as done after this much silence.
const DIAGNOSTICS_QUIET_PERIOD: Duration = Duration::from_millis(300);

pub struct Document {
    pub uri: String,
    pub language: String,
    pub text: String,
}

pub struct Session {
    server: Server,
    pulls_diagnostics: bool,
    version: u64,
}

/// Dropping it closes the document, also when the call is cancelled.
struct OpenDocument<'a> {
    server: &'a mut Server,
    identifier: Value,
}

impl Drop for OpenDocument<'_> {
    fn drop(&mut self) {
        self.server.notify("textDocument/didClose", self.identifier.take());
    }
}

impl Session {
    pub async fn initialize(mut server: Server, root: &Root) -> Result<Self> {
        let uri = convert::uri(root.path());
        let capabilities = json!({
            "hover": {"contentFormat": ["markdown", "plaintext"]},
            "documentSymbol": {"hierarchicalDocumentSymbolSupport": true},
            "publishDiagnostics": {"versionSupport": true},
            "diagnostic": {},
        });
        let params = json!({
            "processId": std::process::id(),
            "rootUri": uri,
            "workspaceFolders": [{"uri": uri, "name": "root"}],
            "capabilities": {"textDocument": capabilities},
        });
        let result = server.request("initialize", params).await?;
        server.notify("initialized", json!({}));
        Ok(Self {
            server,
            pulls_diagnostics: result["capabilities"]["diagnosticProvider"].is_object(),
            version: 0,
        })
    }

    fn open(&mut self, Document { uri, language, text }: Document) -> OpenDocument<'_> {
        self.version += 1;
        self.server.watch_document(&uri, self.version);
        let item = json!({"uri": uri, "languageId": language, "version": self.version, "text": text});
        self.server.notify("textDocument/didOpen", json!({"textDocument": item}));
        OpenDocument { server: &mut self.server, identifier: json!({"textDocument": {"uri": uri}}) }
    }

    pub async fn request(&mut self, method: &str, document: Document, mut params: Value) -> Result<Value> {
        let open = self.open(document);
        params["textDocument"] = open.identifier["textDocument"].clone();
        open.server.request(method, params).await
    }

    pub async fn diagnostics(&mut self, document: Document) -> Result<Value> {
        if self.pulls_diagnostics {
            return Ok(self.request("textDocument/diagnostic", document, json!({})).await?["items"].clone());
        }
        // Closing a file makes a server publish an empty list, which must not be mistaken for a clean file. The
        // protocol requires an error response to this unknown request, and any such list arrives before it.
        self.server.request("$/hivemesh/flush", json!({})).await.ok();
        let open = self.open(document);
        let timed_out = |_| Error::new("the language server has published no diagnostics for this file");
        let mut latest =
            timeout(FIRST_DIAGNOSTICS_TIMEOUT, open.server.take_diagnostics()).await.map_err(timed_out)??;
        while let Ok(newer) = timeout(DIAGNOSTICS_QUIET_PERIOD, open.server.take_diagnostics()).await {
            latest = newer?;
        }
        Ok(latest)
    }

    /// Lets the server save its caches.
    pub async fn shutdown(&mut self) {
        timeout(Duration::from_secs(2), self.server.request("shutdown", Value::Null)).await.ok();
    }
}
