//! The HTTP API that the command line talks to.

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use hivemesh_addon_sdk::{AddonId, Identity, Json, json};
use hivemesh_registry::{Presence, Registry};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::preview::{Change, Preview};
use super::report::{NOT_UNDERSTOOD, Status, Tools};
use crate::access::Caller;
use crate::cluster::Cluster;
use crate::dashboard;
use crate::front::http::{self as web, Body, Refusal};
use crate::front::{Front, visibility};
use crate::host::Host;
use crate::plan::State;
use crate::reporting::Activity;
use crate::telemetry::audit;
use crate::telemetry::prometheus;

pub struct Api {
    pub cluster: Arc<Cluster>,
    pub host: Arc<Host>,
    pub front: Arc<Front>,
    /// Set once the registry has been reached.
    pub registry: OnceLock<Arc<Registry>>,
    pub presence: Arc<Presence>,
}

/// The body of `promote` and `remove`.
#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub addon: AddonId,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub force: bool,
}

fn comma_separated(ids: impl IntoIterator<Item = impl ToString>) -> String {
    ids.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join(", ")
}

impl Api {
    async fn body<T: DeserializeOwned>(&self, request: Request<Incoming>) -> Result<T, Refusal> {
        let received = self.front.read(request).await?;
        serde_json::from_slice(&received.text)
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))
    }

    pub async fn serve(
        &self,
        caller: &Caller,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let answer = match (request.method().clone(), request.uri().path()) {
            (Method::GET, path) if let Some(file) = dashboard::file(path) => return Ok(file),
            (Method::GET, "/metrics") => return Ok(web::typed(prometheus::CONTENT_TYPE, prometheus::page())),
            (Method::GET, "/api/activity") => Json::of(&Activity::gather(&self.cluster, "").await),
            (Method::GET, path) if let Some(trace) = path.strip_prefix("/api/traces/") => {
                Json::of(&Activity::gather(&self.cluster, trace).await)
            }
            (Method::GET, "/api/status") => Json::of(&self.status().await),
            (Method::GET, "/api/tools") => Json::of(&Tools::new(&self.cluster.view(), None)),
            (Method::POST, "/api/tool") => {
                let name: String = self.body(request).await?;
                Json::of(&self.tool(caller, &name))
            }
            (Method::POST, "/api/preview") => {
                let identities: Vec<Identity> = self.body(request).await?;
                Json::of(&Preview::new(&self.cluster.view(), &Change::Offer(&identities)))
            }
            (Method::POST, "/api/promote") => {
                Json::of(&self.promote(caller, self.body(request).await?).await?)
            }
            (Method::POST, "/api/remove") => Json::of(&self.remove(caller, self.body(request).await?).await?),
            _ => {
                return Err(Refusal::new(
                    StatusCode::NOT_FOUND,
                    "There is nothing here. MCP is served at /mcp",
                ));
            }
        };
        Ok(web::json(StatusCode::OK, answer.into_bytes()))
    }

    /// A caller who is no operator gets only the definition that its own list has, which `hivemesh call` needs.
    fn tool(&self, caller: &Caller, name: &str) -> Tools {
        let view = self.cluster.view();
        let mut found = Tools::new(&view, Some(name));
        if !caller.is_operator {
            for tool in &mut found.tools {
                tool.definition = visibility::tool(caller, &view.catalog, name);
                tool.shadows.clear();
            }
            found.tools.retain(|tool| tool.definition.is_some());
        }
        found
    }

    /// The status, with the last output of each failing instance, fetched from its node.
    async fn status(&self) -> Status {
        let view = self.cluster.view();
        let mut status = Status::new(&view);
        if view.snapshot.is_live() {
            status.write_error = self.write_error().await;
        }
        let mut fetches = Vec::new();
        for addon in &mut status.addons {
            let id = &addon.identity.id;
            for instance in &mut addon.instances {
                if !matches!(instance.state, State::Down | State::Degraded) {
                    continue;
                }
                let peer = view.peers.get(&instance.node);
                fetches.push(async move {
                    instance.output = match peer {
                        Some(peer) => peer.output(id).await.unwrap_or_default(),
                        None => self.host.output(id.as_str()),
                    };
                });
            }
        }
        join_all(fetches).await;
        status
    }

    async fn write_error(&self) -> Option<String> {
        match self.presence.failure() {
            Some(failure) => Some(failure.to_string()),
            None => self.registry.get()?.alarm().await,
        }
    }

    fn preview(&self, addon: &AddonId, change: &Change) -> Result<Preview, Refusal> {
        let view = self.cluster.view();
        if !view.snapshot.records.contains_key(addon) {
            return Err(Refusal::new(StatusCode::NOT_FOUND, format!("there is no addon {addon}")));
        }
        Ok(Preview::new(&view, change))
    }

    fn registry(&self) -> Result<&Registry, Refusal> {
        match self.registry.get() {
            Some(registry) => Ok(registry),
            None => Err(unavailable("it has not been reached yet")),
        }
    }

    async fn promote(&self, caller: &Caller, edit: Edit) -> Result<Preview, Refusal> {
        let preview = self.preview(&edit.addon, &Change::Promote(&edit.addon))?;
        if self.cluster.view().snapshot.records.get(&edit.addon).is_some_and(|record| !record.is_understood())
        {
            return Err(Refusal::new(StatusCode::CONFLICT, format!("{}: {NOT_UNDERSTOOD}", edit.addon)));
        }
        let done = !edit.dry_run && self.registry()?.promote(&edit.addon).await.map_err(unavailable)?;
        if done {
            record(caller, "promote", &edit.addon);
        }
        Ok(Preview { done, ..preview })
    }

    async fn remove(&self, caller: &Caller, edit: Edit) -> Result<Preview, Refusal> {
        let addon = &edit.addon;
        let preview = self.preview(addon, &Change::Remove(addon))?;
        if edit.dry_run {
            return Ok(preview);
        }
        let refuse = |why: String| Err(Refusal::new(StatusCode::CONFLICT, why));
        let nodes = comma_separated(self.cluster.view().snapshot.instances_of(addon).map(|(node, _)| node));
        if !nodes.is_empty() {
            return refuse(format!(
                "{addon} is still offered by {nodes}: delete its manifest there, or stop its process"
            ));
        }
        if !edit.force && !preview.dependents.is_empty() {
            return refuse(format!(
                "removing {addon} would strand {}: pass --force to do so",
                comma_separated(&preview.dependents)
            ));
        }
        if !self.registry()?.remove(addon).await.map_err(unavailable)? {
            return refuse(format!("{addon} has just been offered again, or removed by someone else"));
        }
        record(caller, "remove", addon);
        Ok(Preview { done: true, ..preview })
    }
}

fn record(operator: &Caller, action: &str, addon: &AddonId) {
    tracing::info!("an operator has {action}d {addon}");
    audit::record(
        action,
        || json!({"caller": operator.name().map_or("anonymous", |name| name), "addon": addon}),
    );
}

fn unavailable(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the registry cannot be written: {why}"))
}
