//! Which clients' roots a server may learn. Servers such as `server-filesystem` replace their allowed folders
//! with them, so a remote client's reach it only if the manifest says so.

use std::time::Duration;

use hivemesh_addon_sdk::{Call, Error, Json, Object, Reply, Result, code};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::link::Link;
use crate::mcp::{self, ANSWER_ERROR};

pub const METHOD: &str = "roots/list";
const KEY: &str = "roots";
/// How long a server has to ask again after being told of a change.
const REFETCH_TIMEOUT: Duration = Duration::from_secs(1);
/// Servers apply new roots in the background, and say nothing when they are done.
const APPLY_DELAY: Duration = Duration::from_millis(100);

pub struct Roots {
    open_to_all: bool,
    session_roots: Mutex<SessionRoots>,
    asked: Notify,
}

/// For a legacy server that asks for roots outside any call, and keeps them.
#[derive(Default)]
struct SessionRoots {
    is_wanted: bool,
    /// The last that a client gave.
    known: Option<Object>,
}

impl Roots {
    pub fn new(open_to_all: bool) -> Self {
        Self { open_to_all, session_roots: Mutex::default(), asked: Notify::new() }
    }

    /// Takes the capability, and any roots sent unasked, out of a call whose client may not give them.
    pub fn remove_if_barred(&self, call: &mut Call) {
        if self.open_to_all || call.client.local {
            return;
        }
        if let Some(mut capabilities) = call.client.capabilities.object()
            && capabilities.remove("roots").is_some()
        {
            call.client.capabilities = capabilities.into();
        }
        if let Some(answers) = call.answers.as_ref().and_then(Json::object) {
            let others = answers
                .iter()
                .filter(|(_, answer)| answer.object().is_some_and(|answer| answer.get("roots").is_none()));
            call.answers = Some(
                others.map(|(key, answer)| (key.into_owned(), answer.clone())).collect::<Object>().into(),
            );
        }
    }

    /// Whether the server has asked for roots, and the call's client has some.
    pub fn are_wanted_from(&self, call: &Call) -> bool {
        self.session_roots.lock().is_wanted && call.client.can("roots")
    }

    /// Answers a request for roots that no client can be asked about.
    pub fn answer(&self) -> Result<Object> {
        let mut session_roots = self.session_roots.lock();
        session_roots.is_wanted = true;
        self.asked.notify_waiters();
        session_roots
            .known
            .clone()
            .ok_or_else(|| Error::coded(code::METHOD_NOT_FOUND, "No client has given its roots"))
    }

    /// Brings the roots that the server keeps up to date with the client's before a call. That takes a round of its own.
    pub async fn update(&self, link: &Link, call: &Call) -> Option<Reply> {
        let Some(roots) =
            call.answers.as_ref().and_then(Json::object).and_then(|answers| answers.get(KEY)?.object())
        else {
            return Some(Reply::ask(KEY, METHOD, Json::EMPTY_OBJECT));
        };
        if roots.get(ANSWER_ERROR).is_none()
            && self.session_roots.lock().known.replace(roots.clone()) != Some(roots)
        {
            let asked = self.asked.notified();
            link.post_in_background(mcp::notification("notifications/roots/list_changed", &Object::new()));
            timeout(REFETCH_TIMEOUT, asked).await.ok();
            sleep(APPLY_DELAY).await;
        }
        None
    }
}
