//! Keeps the server subscribed to each resource for as long as any client is, and to its list changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hivemesh_addon_sdk::{Call, Event, Events, Json, Object, Value, code, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::link::Link;
use crate::mcp::List;
use crate::net::http_client::CONNECT_TIMEOUT;
use crate::wait::{backoff, when};

pub const LISTEN: &str = "subscriptions/listen";

#[derive(Default)]
pub struct Subscriptions {
    /// By URI, and then by a number of their own.
    subscribers: watch::Sender<BTreeMap<String, BTreeMap<u64, Events>>>,
    next: AtomicU64,
}

/// Removes its subscriber when it is dropped.
struct SubscriberGuard<'a> {
    subscriptions: &'a Subscriptions,
    uri: &'a str,
    number: u64,
}

impl Drop for SubscriberGuard<'_> {
    fn drop(&mut self) {
        self.subscriptions.subscribers.send_if_modified(|by_uri| {
            let Some(subscribers) = by_uri.get_mut(self.uri) else { return false };
            subscribers.remove(&self.number);
            let was_last = subscribers.is_empty();
            if was_last {
                by_uri.remove(self.uri);
            }
            was_last
        });
    }
}

impl Subscriptions {
    /// Sends `call` its resource's updates until it is dropped.
    pub async fn follow<T>(&self, call: &Call) -> T {
        let guard =
            SubscriberGuard { subscriptions: self, uri: &call.name, number: self.next.fetch_add(1, Relaxed) };
        self.subscribers.send_if_modified(|by_uri| {
            let subscribers = by_uri.entry(call.name.clone()).or_default();
            subscribers.insert(guard.number, call.events.clone());
            subscribers.len() == 1
        });
        std::future::pending().await
    }

    /// An update may name a part of the resource that was subscribed to.
    pub fn updated(&self, mut params: Object) {
        let uri = params.string("uri").unwrap_or_default().into_owned();
        if let Some(mut meta) = params.remove("_meta").as_ref().and_then(Json::object) {
            meta.remove(crate::mcp::meta::SUBSCRIPTION);
            if !meta.is_empty() {
                params.set("_meta", meta);
            }
        }
        let covers = |whole: &str| {
            uri.strip_prefix(whole).is_some_and(|rest| {
                rest.is_empty() || whole.ends_with('/') || rest.starts_with(['/', '#', '?'])
            })
        };
        for (subscribed_uri, subscribers) in self.subscribers.borrow().iter() {
            if covers(subscribed_uri) {
                for events in subscribers.values() {
                    events.send(Event::ResourceUpdated(params.clone()));
                }
            }
        }
    }

    /// Keeps the server's subscriptions equal to the clients'. It returns only if the server has none.
    pub async fn maintain(&self, link: &Link, capabilities: &Object) {
        let offers = |capability: &str, feature: &str| {
            capabilities
                .get(capability)
                .and_then(|features| features.parse::<Value>().ok())
                .is_some_and(|features| features[feature] == true)
        };
        let mut changes = self.subscribers.subscribe();
        // A server may take subscriptions that it has not declared, so it is asked whenever a client wants one.
        let mut wanted = async |is_first: bool| -> BTreeSet<String> {
            if !is_first {
                changes.changed().await.ok();
            }
            changes.borrow_and_update().keys().cloned().collect()
        };
        if !link.is_modern() {
            let mut current = BTreeSet::new();
            loop {
                let uris = wanted(false).await;
                for uri in uris.symmetric_difference(&current) {
                    let method =
                        if uris.contains(uri) { "resources/subscribe" } else { "resources/unsubscribe" };
                    timeout(CONNECT_TIMEOUT, link.ask(method, Object::new().with("uri", Json::of(uri))))
                        .await
                        .ok();
                }
                current = uris;
            }
        }
        let changing = List::ALL
            .map(List::capability)
            .into_iter()
            .filter(|capability| offers(capability, "listChanged"));
        let lists: Value = changing.map(|capability| (format!("{capability}ListChanged"), true)).collect();
        let (mut uris, mut failures) = (wanted(true).await, 0);
        loop {
            let mut filter = lists.clone();
            if !uris.is_empty() {
                filter["resourceSubscriptions"] = json!(uris);
            }
            let listen = if filter == json!({}) {
                None
            } else {
                Some(link.ask(LISTEN, Object::new().with("notifications", filter)))
            };
            let opened = tokio::time::Instant::now();
            tokio::select! {
                next = wanted(false) => uris = next,
                ended = when(listen) => {
                    if ended.is_err_and(|error| error.code() == Some(code::METHOD_NOT_FOUND)) {
                        return;
                    }
                    failures = if opened.elapsed().as_secs() > 1 { 1 } else { failures + 1 };
                    sleep(backoff(failures)).await;
                }
            }
        }
    }
}
