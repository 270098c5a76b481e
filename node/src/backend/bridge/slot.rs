//! Holds one session: the bridge's shared one, or a caller's own. The session in it is opened when needed,
//! checked, and replaced once it is shown to be broken. Nothing that happens here touches another slot.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use hivemesh_addon_sdk::{Call, Delivery, Error, Host, Reply, Result};
use http::StatusCode;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connector::Connector;
use super::error::RequestError;
use super::session::Session;
use crate::backend::Unresponsive;

/// The least time between two health checks, however often they are asked for.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// For opening a session beside one that has failed.
const REPLACE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Slot {
    state: Arc<SlotState>,
    _monitor: AbortOnDropHandle<()>,
}

struct SlotState {
    connector: Arc<Connector>,
    /// Gets the session's notices. Only the shared slot has one.
    host: Option<Host>,
    session: ArcSwapOption<Session>,
    /// Held while a session is being opened.
    opening: Mutex<()>,
    check_requested: Notify,
    condition: watch::Sender<Condition>,
}

/// What the last health check found.
#[derive(Clone)]
pub enum Condition {
    Working,
    Failing { since: Instant, cause: String },
}

/// What became of a call that the server answered with an HTTP status of failure.
enum Refusal {
    /// The status is the call's answer.
    Answer,
    /// The server refuses harmless requests in the same way, so it never ran the call. The session or token
    /// is now replaced.
    NotAccepted,
    /// The session was lost, but the server may have run the call before that.
    Lost,
}

impl Slot {
    pub fn new(connector: Arc<Connector>, host: Option<Host>) -> Self {
        let state = Arc::new(SlotState {
            connector,
            host,
            session: ArcSwapOption::empty(),
            opening: Mutex::new(()),
            check_requested: Notify::new(),
            condition: watch::Sender::new(Condition::Working),
        });
        Self { _monitor: AbortOnDropHandle::new(tokio::spawn(state.clone().monitor())), state }
    }

    /// The session, which is opened if there is none or it has ended.
    pub async fn session(&self) -> Result<Arc<Session>> {
        self.state.session().await
    }

    pub fn is_open(&self) -> bool {
        self.state.open_session().is_some()
    }

    pub fn cause_of_end(&self) -> Option<String> {
        self.state.session.load().as_ref()?.link.inbox().cause_of_end()
    }

    pub fn has_calls(&self) -> bool {
        self.state.open_session().is_some_and(|session| session.link.inbox().has_calls())
    }

    pub fn is_working(&self) -> bool {
        self.is_open() && matches!(*self.state.condition.borrow(), Condition::Working)
    }

    /// Starts a health check. The receiver sees a change when that has ended.
    pub fn check(&self) -> watch::Receiver<Condition> {
        self.state.check_requested.notify_one();
        self.state.condition.subscribe()
    }

    pub async fn close(&self) {
        if let Some(session) = self.state.session.swap(None) {
            session.close().await;
        }
    }

    /// Sends the call again, at most once, if the server is shown not to have accepted it.
    pub async fn call(&self, call: &mut Call) -> Result<Reply> {
        let refused_tokens = self.state.connector.refused_tokens();
        let open_session = self.state.open_session();
        let was_open = open_session.is_some();
        let session = match open_session {
            Some(session) => session,
            None => Box::pin(self.state.open()).await?,
        };
        let error = match session.call(call).await {
            Ok(reply) => return Ok(reply),
            // The next session would end in the same way.
            Err(RequestError::SessionEnded(cause)) if !was_open => {
                return Err(RequestError::Unreachable(cause).into());
            }
            Err(error) => error,
        };
        let is_resumed = call.state.is_some() && !session.link.is_modern();
        match Box::pin(self.state.classify_refusal(&session, &error, refused_tokens)).await {
            Refusal::NotAccepted if !is_resumed => {
                Box::pin(async { Ok(self.session().await?.call(call).await?) }).await
            }
            Refusal::Lost => Err(Error::from(error).with_delivery(Delivery::Lost)),
            Refusal::Answer | Refusal::NotAccepted => Err(error.into()),
        }
    }
}

impl SlotState {
    fn open_session(&self) -> Option<Arc<Session>> {
        self.session.load_full().filter(|session| !session.has_ended())
    }

    async fn session(&self) -> Result<Arc<Session>> {
        match self.open_session() {
            Some(session) => Ok(session),
            None => Box::pin(self.open()).await,
        }
    }

    async fn open(&self) -> Result<Arc<Session>> {
        let _opening = self.opening.lock().await;
        if let Some(session) = self.open_session() {
            return Ok(session);
        }
        // An old process goes before the new one starts.
        let is_replacement = self.session.swap(None).is_some();
        let start_timeout = self.connector.limits.start_timeout;
        let cause = match timeout(start_timeout, Session::open(&self.connector, self.host.clone())).await {
            Ok(Ok(session)) => return Ok(self.install(session, is_replacement)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => Unresponsive::AtStart(start_timeout).to_string(),
        };
        Err(RequestError::Unreachable(cause).into())
    }

    fn install(&self, session: Session, is_replacement: bool) -> Arc<Session> {
        let session = Arc::new(session);
        self.session.store(Some(session.clone()));
        self.condition.send_replace(Condition::Working);
        if is_replacement && let Some(host) = &self.host {
            host.definitions_changed();
        }
        session
    }

    /// `refused_tokens` is the count from before the call was sent.
    async fn classify_refusal(
        &self,
        session: &Arc<Session>,
        error: &RequestError,
        refused_tokens: u64,
    ) -> Refusal {
        let Some(status) = error.status().filter(|status| may_mean_lost_session(*status)) else {
            return Refusal::Answer;
        };
        let may_be_token = status == StatusCode::UNAUTHORIZED && self.connector.settings.oauth.is_some();
        if session.link.is_modern() && !may_be_token {
            return Refusal::Answer;
        }
        match session.probe().await {
            Ok(()) if may_be_token && self.connector.refused_tokens() != refused_tokens => {
                Refusal::NotAccepted
            }
            Err(probe) if probe.status() == Some(status) && probe.code() == error.code() => {
                if !self.replace(session).await {
                    Refusal::Answer
                } else if status.is_client_error() {
                    Refusal::NotAccepted
                } else {
                    Refusal::Lost
                }
            }
            _ => Refusal::Answer,
        }
    }

    /// Replaces an HTTP session that has failed a probe, if a new one works while it still fails. Otherwise the
    /// trouble is the server's or has passed, and the session keeps its state. Returns whether it is replaced.
    async fn replace(&self, old: &Arc<Session>) -> bool {
        if old.link.is_modern() {
            return false;
        }
        let _opening = self.opening.lock().await;
        if self.session.load().as_ref().is_none_or(|current| !Arc::ptr_eq(current, old)) {
            return true;
        }
        let Ok(Ok(new)) = timeout(REPLACE_TIMEOUT, Session::open(&self.connector, self.host.clone())).await
        else {
            return false;
        };
        if new.probe().await.is_err() || old.probe().await.is_ok() {
            new.close().await;
            return false;
        }
        tracing::info!(
            "{}: the server has lost a session, so a new one is open",
            self.connector.context.output.addon
        );
        self.install(new, true);
        old.retire();
        true
    }

    async fn monitor(self: Arc<Self>) {
        loop {
            self.check_requested.notified().await;
            let outcome = self.check().await;
            self.condition.send_modify(|condition| {
                let since = match condition {
                    Condition::Working => Instant::now(),
                    Condition::Failing { since, .. } => *since,
                };
                *condition = match outcome {
                    Ok(()) => Condition::Working,
                    Err(error) => Condition::Failing { since, cause: error.message },
                };
            });
            sleep(MIN_CHECK_INTERVAL).await;
        }
    }

    async fn check(&self) -> Result<()> {
        let session = match self.open_session() {
            Some(session) => session,
            // The shared session supplies the definitions. A caller's is opened by its next call.
            None if self.host.is_some() => self.open().await?,
            None => return Ok(()),
        };
        let Err(error) = session.check_health(self.connector.limits.timeout).await else { return Ok(()) };
        if self.connector.is_stdio() {
            session.link.inbox().fail_all(&error.to_string());
        } else if !matches!(error, RequestError::Unreachable(_)) && self.replace(&session).await {
            return Ok(());
        }
        Err(error.into())
    }
}

/// The specification says 404. Real servers use any status, but these few only ever mean that a server is busy.
fn may_mean_lost_session(status: StatusCode) -> bool {
    !matches!(status.as_u16(), ..400 | 408 | 429 | 502..=504)
}
