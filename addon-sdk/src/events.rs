//! Notifications that a call sends before its outcome, and the stream that puts the two in order.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::Stream;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::Object;

/// Unread notifications past this many bytes are dropped, so a slow reader cannot stall or swell an addon.
const BACKLOG: usize = 16 << 20;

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
        params.size() + 128
    }
}

/// Where a call's notifications go. Sending never waits. The default goes nowhere.
#[derive(Clone, Debug, Default)]
pub struct Events(Option<(mpsc::UnboundedSender<Event>, Arc<AtomicUsize>)>);

impl Events {
    /// Sends `event` to whoever made the call.
    pub fn send(&self, event: Event) {
        if let Some((sender, backlog)) = &self.0
            && backlog.load(Relaxed) < BACKLOG
        {
            backlog.fetch_add(event.size(), Relaxed);
            sender.send(event).ok();
        }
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
    events: mpsc::UnboundedReceiver<Event>,
    backlog: Arc<AtomicUsize>,
}

impl<F: Future> Steps<F> {
    /// Starts `work` with a new destination for its notifications.
    pub fn new(work: impl FnOnce(Events) -> F) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let backlog = Arc::<AtomicUsize>::default();
        let work = Some(Box::pin(work(Events(Some((sender, backlog.clone()))))));
        Self { work, outcome: None, events, backlog }
    }
}

impl<F: Future> Unpin for Steps<F> {}

impl<F: Future> Stream for Steps<F> {
    type Item = Step<F::Output>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(work) = &mut self.work
            && let Poll::Ready(outcome) = work.as_mut().poll(cx)
        {
            (self.work, self.outcome) = (None, Some(outcome));
            self.events.close();
        }
        let event = match (self.work.is_some(), self.events.try_recv()) {
            (_, Ok(event)) => event,
            (false, Err(_)) => return Poll::Ready(self.outcome.take().map(Step::Done)),
            (true, Err(_)) => match self.events.poll_recv(cx) {
                Poll::Ready(Some(event)) => event,
                _ => return Poll::Pending,
            },
        };
        self.backlog.fetch_sub(event.size(), Relaxed);
        Poll::Ready(Some(Step::Event(event)))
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
