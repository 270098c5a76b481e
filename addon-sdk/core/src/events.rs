//! Notifications that a call sends before its outcome, and the stream that puts the two in order.

use std::collections::VecDeque;
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use futures_util::Stream;
use serde::{Deserialize, Serialize};

use crate::Object;

/// A call's unread notifications past this many bytes are dropped, so that a slow reader cannot block an addon
/// or fill its memory.
const MAX_BACKLOG: usize = 16 << 20;
/// While all calls together have more than this unread, each may have only `MAX_BACKLOG_UNDER_PRESSURE`.
const MAX_TOTAL_BACKLOG: usize = 64 << 20;
const MAX_BACKLOG_UNDER_PRESSURE: usize = 64 << 10;

/// What a queued notification costs beyond its params.
const EVENT_OVERHEAD: usize = 128;

static TOTAL_BACKLOG: AtomicUsize = AtomicUsize::new(0);

/// The severity of a log message, least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names are those of RFC 5424")]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// A notification, as the params of its MCP message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// `notifications/progress`, without the token.
    Progress(Object),
    /// `notifications/message`.
    Log(Object),
    /// `notifications/resources/updated`.
    ResourceUpdated(Object),
}

impl Event {
    fn size(&self) -> usize {
        let (Self::Progress(params) | Self::Log(params) | Self::ResourceUpdated(params)) = self;
        params.size() + EVENT_OVERHEAD
    }
}

/// One call's unread notifications. Most calls have none, so it allocates nothing until the first, unlike a channel.
#[derive(Default)]
struct Backlog {
    events: VecDeque<Event>,
    bytes: usize,
    reader: Option<Waker>,
    /// The call has ended.
    is_closed: bool,
}

impl Backlog {
    fn has_room(&self) -> bool {
        let is_under_pressure = TOTAL_BACKLOG.load(Relaxed) > MAX_TOTAL_BACKLOG;
        let limit = if is_under_pressure { MAX_BACKLOG_UNDER_PRESSURE } else { MAX_BACKLOG };
        !self.is_closed && self.bytes < limit
    }

    fn push(&mut self, event: Event) {
        self.bytes += event.size();
        TOTAL_BACKLOG.fetch_add(event.size(), Relaxed);
        self.events.push_back(event);
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        self.bytes -= event.size();
        TOTAL_BACKLOG.fetch_sub(event.size(), Relaxed);
        Some(event)
    }
}

#[derive(Clone, Default)]
struct SharedBacklog(Arc<Mutex<Backlog>>);

impl SharedBacklog {
    fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Changes a notification before it is sent.
#[doc(hidden)]
pub type EventFilter = Arc<dyn Fn(&mut Event) + Send + Sync>;

/// Where a call's notifications go. Sending never waits. The default discards them.
#[derive(Clone, Default)]
pub struct Events {
    backlog: Option<SharedBacklog>,
    filter: Option<EventFilter>,
}

impl Events {
    /// Sends `event` to whoever made the call.
    pub fn send(&self, mut event: Event) {
        let Some(backlog) = &self.backlog else { return };
        if let Some(filter) = &self.filter {
            filter(&mut event);
        }
        let mut backlog = backlog.lock();
        if backlog.has_room() {
            backlog.push(event);
        }
    }

    /// Passes each later notification through `filter`, and then through those that were added before.
    #[doc(hidden)]
    pub fn add_filter(&mut self, filter: EventFilter) {
        self.filter = Some(match self.filter.take() {
            None => filter,
            Some(earlier) => Arc::new(move |event| {
                filter(event);
                earlier(event);
            }),
        });
    }
}

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Events")
    }
}

/// An item of [`Steps`].
#[derive(Debug)]
pub enum Step<T> {
    /// A notification.
    Event(Event),
    /// The outcome. It is the last item.
    Done(T),
}

/// A running call as a stream: each notification that it sent, then its outcome. Dropping it cancels the call.
pub struct Steps<F: Future> {
    work: Option<Pin<Box<F>>>,
    outcome: Option<F::Output>,
    backlog: SharedBacklog,
}

impl<F: Future> Steps<F> {
    /// Starts `work` with a new destination for its notifications.
    pub fn new(work: impl FnOnce(Events) -> F) -> Self {
        let backlog = SharedBacklog::default();
        let work = Box::pin(work(Events { backlog: Some(backlog.clone()), filter: None }));
        Self { work: Some(work), outcome: None, backlog }
    }

    /// Waits for `other`, and keeps the call running meanwhile.
    pub async fn run_during<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = std::pin::pin!(other);
        std::future::poll_fn(|cx| {
            let poll = other.as_mut().poll(cx);
            if poll.is_pending() {
                self.poll_work(cx);
            }
            poll
        })
        .await
    }

    fn poll_work(&mut self, cx: &mut Context<'_>) {
        if let Some(work) = &mut self.work
            && let Poll::Ready(outcome) = work.as_mut().poll(cx)
        {
            self.work = None;
            self.outcome = Some(outcome);
            self.backlog.lock().is_closed = true;
        }
    }
}

impl<F: Future> Unpin for Steps<F> {}

impl<F: Future> Stream for Steps<F> {
    type Item = Step<F::Output>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_work(cx);
        let mut backlog = self.backlog.lock();
        if let Some(event) = backlog.pop() {
            return Poll::Ready(Some(Step::Event(event)));
        }
        if self.work.is_some() {
            backlog.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        drop(backlog);
        Poll::Ready(self.outcome.take().map(Step::Done))
    }
}

impl<F: Future> Drop for Steps<F> {
    fn drop(&mut self) {
        let mut backlog = self.backlog.lock();
        backlog.is_closed = true;
        backlog.reader = None;
        while backlog.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;

    use super::*;
    use crate::Json;

    async fn steps_of(count: usize, bytes: usize) -> Vec<Step<u8>> {
        let event = Event::Log(Object::new().with("data", Json::of(&"x".repeat(bytes))));
        let work = |events: Events| async move {
            (0..count).for_each(|_| events.send(event.clone()));
            7
        };
        Steps::new(work).collect().await
    }

    #[tokio::test]
    async fn every_notification_comes_before_the_outcome() {
        let steps = steps_of(1000, 1).await;
        assert_eq!(steps.len(), 1001);
        assert!(matches!(steps.last(), Some(Step::Done(7))));
    }

    #[tokio::test]
    async fn a_flood_is_cut_at_the_backlog_and_the_outcome_still_arrives() {
        let steps = steps_of(100, 1 << 20).await;
        assert_eq!(steps.len(), 17);
        assert!(matches!(steps.last(), Some(Step::Done(7))));
    }
}
