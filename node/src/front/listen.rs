//! Tells a client of changes: to the lists, and to the resources that it has subscribed to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::StreamExt;
use hivemesh_addon_sdk::{
    Call, Client, Error, Event, Events, Json, Method, Object, Result, Step, Steps, Value, code, json,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_stream::StreamMap;

use super::admission::Admission;
use super::legacy::session::Session;
use super::legacy::session_state::{MAX_SUBSCRIPTIONS, MAX_URI_LENGTH, SessionState, too_many_uris};
use super::request::Request;
use super::{Front, Outbox, results, send, visibility};
use crate::access::Caller;
use crate::mcp::{self, List, meta};
use crate::router::Routed;
use crate::telemetry::audit::CallRecord;
use crate::wait::{short_backoff, when};

const URIS: &str = "resourceSubscriptions";
/// For the resources that all of a front's streams follow.
pub const MAX_SUBSCRIPTION_BYTES: usize = 128 << 20;

/// About what following a resource takes: a call that never ends, and copies of the URI.
pub fn subscription_bytes(uri: &str) -> u32 {
    (6 << 10) + 4 * uri.len() as u32
}

pub fn too_many_subscriptions() -> Error {
    Error::coded(code::OVERLOADED, "This node holds as many subscriptions as it can")
}

struct Listener<'a> {
    client: &'a Client,
    outbox: &'a Outbox,
    /// By [`List::capability`].
    lists: BTreeSet<&'static str>,
    /// The id of a modern client's `subscriptions/listen`.
    subscription: Option<&'a Json>,
}

impl Listener<'_> {
    async fn notify(&self, method: &str, mut params: Object) {
        if let Some(id) = self.subscription {
            let current_meta = params.get("_meta").and_then(Json::object).unwrap_or_default();
            params.set("_meta", current_meta.with(meta::SUBSCRIPTION, id.clone()));
        }
        send(self.outbox, mcp::notification(method, &params)).await;
    }

    /// Sends one notification for each subscribed capability that has a list whose fingerprint has changed.
    async fn notify_list_changes(&self, before: [u64; 4], after: [u64; 4]) {
        let mut changed = BTreeSet::new();
        for list in List::ALL {
            if before[list as usize] != after[list as usize] {
                changed.insert(list.capability());
            }
        }
        for capability in changed.intersection(&self.lists) {
            self.notify(&format!("notifications/{capability}/list_changed"), Object::new()).await;
        }
    }
}

impl Front {
    pub(super) async fn listen_modern(&self, request: &Request, outbox: &Outbox) -> Result<Object> {
        let filter: Value =
            request.params.get("notifications").and_then(|filter| filter.parse().ok()).unwrap_or_default();
        let uris: Option<BTreeSet<String>> = serde_json::from_value(filter[URIS].clone()).ok().flatten();
        if !filter.is_object() {
            return Err(Error::invalid_params("`notifications` must be an object"));
        }
        let each_uri = || uris.iter().flatten();
        if each_uri().count() > MAX_SUBSCRIPTIONS || each_uri().any(|uri| uri.len() > MAX_URI_LENGTH) {
            return Err(too_many_uris());
        }
        let bytes = each_uri().map(|uri| subscription_bytes(uri)).sum();
        let _reserved =
            self.subscription_bytes.try_acquire_many(bytes).map_err(|_| too_many_subscriptions())?;
        let flag = |capability: &str| format!("{capability}ListChanged");
        let mut lists = BTreeSet::new();
        for capability in List::ALL.map(List::capability) {
            if filter[flag(capability)] == true {
                lists.insert(capability);
            }
        }
        let listener = Listener { client: &request.client, outbox, lists, subscription: Some(&request.id) };
        let mut agreed = json!({});
        for capability in &listener.lists {
            agreed[flag(capability)] = json!(true);
        }
        if let Some(uris) = &uris {
            agreed[URIS] = json!(uris);
        }
        let agreed = Object::new().with("notifications", agreed);

        let state =
            watch::Sender::new(SessionState { uris: uris.unwrap_or_default(), ..SessionState::default() });
        let seen = self.fingerprints(&request.caller);
        let _permit = self.reserve_stream()?;
        listener.notify("notifications/subscriptions/acknowledged", agreed).await;
        self.listen(&listener, request.caller.clone(), seen, state.subscribe()).await;
        let result_meta = Object::new().with(meta::SUBSCRIPTION, request.id.clone());
        Ok(results::complete(Object::new().with("_meta", result_meta), request.revision))
    }

    /// Returns when the client's session or this node ends.
    pub(super) async fn listen_legacy(&self, Session { client, caller, .. }: &Session, outbox: &Outbox) {
        let listener =
            Listener { client, outbox, lists: List::ALL.map(List::capability).into(), subscription: None };
        let state = self.sessions.of(client.id).subscribe();
        let listen = async {
            self.settled.cancelled().await;
            self.listen(&listener, caller.clone(), self.fingerprints(caller), state).await;
        };
        tokio::select! {
            () = listen => {}
            () = outbox.closed() => {}
        }
    }

    fn fingerprints(&self, caller: &Caller) -> [u64; 4] {
        if caller.is_restricted() {
            visibility::fingerprints(caller, &self.router.cluster.view().catalog)
        } else {
            *self.lists.borrow()
        }
    }

    /// It ends when the caller's token does, and follows the rules as they change.
    async fn listen(
        &self,
        listener: &Listener<'_>,
        mut caller: Arc<Caller>,
        mut seen: [u64; 4],
        mut state: watch::Receiver<SessionState>,
    ) {
        let mut lists = self.lists.subscribe();
        let mut resources = StreamMap::new();
        let mut session_ended = std::pin::pin!(self.sessions.end_of(listener.client.id));
        let mut rules = self.access.changes();
        lists.mark_changed();
        state.mark_changed();
        loop {
            let token_lifetime = caller
                .principal
                .expires
                .map(|expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default());
            tokio::select! {
                () = when(token_lifetime.map(sleep)) => return,
                Ok(()) = rules.changed() => {
                    let Some(renewed) = self.access.renew(&caller).await else { return };
                    caller = renewed;
                    resources.clear();
                    lists.mark_changed();
                    state.mark_changed();
                }
                () = self.closing.cancelled() => return,
                () = &mut session_ended => return,
                Ok(()) = lists.changed() => {
                    let before = std::mem::replace(&mut seen, self.fingerprints(&caller));
                    listener.notify_list_changes(before, seen).await;
                }
                Ok(()) = state.changed() => {
                    let wanted = state.borrow_and_update().uris.clone();
                    let followed: BTreeSet<String> = resources.keys().cloned().collect();
                    for uri in followed.difference(&wanted) {
                        resources.remove(uri);
                    }
                    for uri in wanted.difference(&followed) {
                        let steps = Steps::new(|events| self.follow(uri.clone(), listener, caller.clone(), events));
                        resources.insert(uri.clone(), steps);
                    }
                }
                Some((_, step)) = resources.next() => if let Step::Event(Event::ResourceUpdated(params)) = step {
                    listener.notify("notifications/resources/updated", params).await;
                },
            }
        }
    }

    /// Stays subscribed to whichever addon owns `uri`, through restarts and changes of owner.
    async fn follow(&self, uri: String, listener: &Listener<'_>, caller: Arc<Caller>, events: Events) {
        // A modern stream has reserved for all its resources at once. A legacy client adds to them as it goes.
        let bytes = if listener.subscription.is_some() { 0 } else { subscription_bytes(&uri) };
        let _reserved = self.subscription_bytes.acquire_many(bytes).await;
        Box::pin(self.stay_subscribed(uri, listener.client, caller, events)).await;
    }

    async fn stay_subscribed(&self, uri: String, client: &Client, caller: Arc<Caller>, events: Events) {
        let mut call = Call { client: client.clone(), events, ..Call::new(Method::Subscribe, uri.clone()) };
        let owner = || {
            self.router.cluster.view().catalog.owner(Method::Subscribe, &uri).map(|owner| owner.addon.clone())
        };
        let mut changes = self.router.cluster.changes();
        let mut failures = 0;
        loop {
            let since = Instant::now();
            let first_owner = owner();
            let subscribe = async {
                let mut unrecorded = CallRecord::default();
                let mut admission = Admission::new(&caller, None, &mut unrecorded);
                let routed = admission.run(&self.router, &mut call).await;
                // An addon that has no subscriptions is not asked again.
                if matches!(routed, Routed::Finished(Err(Error { code: code::METHOD_NOT_FOUND, .. }))) {
                    std::future::pending::<()>().await;
                }
                failures = if since.elapsed().as_secs() > 1 { 1 } else { failures + 1 };
                sleep(short_backoff(failures)).await;
            };
            let owner_changed = async { while changes.changed().await.is_ok() && owner() == first_owner {} };
            tokio::select! {
                () = subscribe => {}
                () = owner_changed => {}
            }
        }
    }
}
