//! The methods of MCP, in both eras.

use std::time::Duration;

use hivemesh_addon_sdk::{Error, Json, Method, Object, Result, code, json};

use super::legacy::session_state::SessionChange;
use super::request::{Request, parse_level};
use super::results::CacheScope;
use super::{Front, Outbox, results, visibility};
use crate::access::Caller;
use crate::mcp::{self, List, Revision, meta};
use crate::memory::SMALL;
use crate::telemetry::audit::CallRecord;

/// How long a new node's handshake waits for the registry, which has the instructions of earlier runs.
const FIRST_VIEW_TIMEOUT: Duration = Duration::from_secs(1);

impl Front {
    pub(super) async fn answer(
        &self,
        request: &mut Request,
        outbox: &Outbox,
        record: &mut CallRecord,
    ) -> Result<Object> {
        let needs_lists =
            || !matches!(&*request.method, "initialize" | "server/discover" | "ping" | "logging/setLevel");
        if !self.settled.is_cancelled() && needs_lists() {
            self.settled.cancelled().await;
        }
        let (method, key) = match request.method.as_str() {
            "tools/call" => (Method::CallTool, "name"),
            "prompts/get" => (Method::GetPrompt, "name"),
            "resources/read" => (Method::ReadResource, "uri"),
            "completion/complete" => completion_target(request)?,
            // Boxed, so that calls do not carry the size of everything else.
            _ => return Box::pin(self.answer_locally(request, outbox)).await,
        };
        let name = request.take_string(key)?;
        self.call(method, name, request, outbox, record).await
    }

    /// A shared cache must not hand one caller's answer to someone who has not authenticated, or has other rules.
    pub(super) fn cache_scope(&self, caller: &Caller) -> CacheScope {
        if self.access.is_required || caller.is_restricted() {
            CacheScope::Private
        } else {
            CacheScope::Public
        }
    }

    /// The methods that reach no addon.
    async fn answer_locally(&self, request: &mut Request, outbox: &Outbox) -> Result<Object> {
        let revision = request.revision;
        let scope = self.cache_scope(&request.caller);
        let change = match (request.method.as_str(), revision.is_modern()) {
            ("server/discover", true) => {
                let result = self
                    .server_description(&request.caller)
                    .await
                    .with("supportedVersions", json!(Revision::names()));
                let result_meta = Object::new().with(meta::SERVER_INFO, mcp::implementation());
                return Ok(results::cacheable(result.with("_meta", result_meta), revision, scope));
            }
            ("initialize", false) => {
                let result = self
                    .server_description(&request.caller)
                    .await
                    .with("protocolVersion", Json::of(revision.as_str()));
                return Ok(result.with("serverInfo", mcp::implementation()));
            }
            ("ping", false) => return Ok(Object::new()),
            ("subscriptions/listen", true) => return self.listen_modern(request, outbox).await,
            ("logging/setLevel", false) => {
                SessionChange::Level(parse_level(request.params.get("level").unwrap_or(&Json::EMPTY_OBJECT))?)
            }
            ("resources/subscribe", false) => {
                let uri = request.take_string("uri")?;
                self.check_subscribable(&request.caller, &uri)?;
                SessionChange::Subscribe(uri)
            }
            ("resources/unsubscribe", false) => SessionChange::Unsubscribe(request.take_string("uri")?),
            (method, _) => {
                let Some(list) = List::ALL.into_iter().find(|list| list.method() == method) else {
                    return Err(Error::coded(code::METHOD_NOT_FOUND, format!("Method not found: {method}")));
                };
                let page = self.page(list, request).await?;
                return Ok(results::cacheable(page, revision, scope));
            }
        };
        self.update_session(&request.client, change).await?;
        Ok(Object::new())
    }

    /// A resource that the caller may not use is reported as not found.
    fn check_subscribable(&self, caller: &Caller, uri: &str) -> Result<()> {
        let view = self.router.cluster.view();
        match view.catalog.owner(Method::Subscribe, uri) {
            Some(owner) if caller.may(owner.addon, &[uri, owner.listed_as(uri)]) => Ok(()),
            _ => Err(Error::resource_not_found(uri)),
        }
    }

    /// The first page of a whole list is shared by all who read it. Any other is made for one client, and takes room.
    async fn page(&self, list: List, request: &Request) -> Result<Object> {
        let cursor = request.params.string("cursor");
        let build_page = || {
            visibility::page(
                &request.caller,
                &self.router.cluster.view().catalog,
                list,
                cursor.as_deref(),
                request.revision,
            )
        };
        if cursor.is_none() && !request.caller.is_restricted() {
            return build_page();
        }
        let mut page = build_page()?;
        if page.size() > SMALL {
            let account = self.own_results();
            let size = page.size();
            let room = match account.try_reserve(size) {
                Some(room) => room,
                None => {
                    // It is made again afterwards, so that the clients that wait hold nothing.
                    drop(page);
                    let room = account.reserve(size).await;
                    page = build_page()?;
                    room
                }
            };
            room.attach_to(page.values_mut());
        }
        Ok(page)
    }

    /// Every capability is declared, because an addon that has it may arrive at any time.
    async fn server_description(&self, caller: &Caller) -> Object {
        self.lists_wanted_here.notify_one();
        let mut changes = self.router.cluster.changes();
        let first_view = async {
            while self.router.cluster.view().snapshot.mesh.is_none() && changes.changed().await.is_ok() {}
        };
        tokio::time::timeout(FIRST_VIEW_TIMEOUT, first_view).await.ok();
        let capabilities = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
        });
        let mut result = Object::new().with("capabilities", capabilities);
        if let Some(instructions) = visibility::instructions(caller, &self.router.cluster.view().catalog) {
            result.set("instructions", Json::of(&instructions));
        }
        result
    }
}

/// Moves the name out of `ref`, to where the other calls have theirs.
fn completion_target(request: &mut Request) -> Result<(Method, &'static str)> {
    let mut reference = request.params.remove("ref").as_ref().and_then(Json::object).unwrap_or_default();
    let (method, key) = match reference.string("type").as_deref() {
        Some("ref/prompt") => (Method::CompletePrompt, "name"),
        Some("ref/resource") => (Method::CompleteResource, "uri"),
        _ => return Err(Error::invalid_params("`ref` must have the type `ref/prompt` or `ref/resource`")),
    };
    request.params.set(key, reference.remove(key).unwrap_or(Json::EMPTY_OBJECT));
    Ok((method, key))
}
