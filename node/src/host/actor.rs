//! The actix actor that is one instance of an addon. All of the addon's code runs here, and a panic stays here.
//! No actix type leaves `host/`, except the threads that actors run on.

use std::sync::Arc;

use actix::{Actor, ActorContext, Addr, ArbiterHandle, Context, Handler, Message, ResponseFuture};
use hivemesh_addon_sdk::{Addon, Host, unwound};
use tokio::sync::oneshot;

use crate::backend::Build;

struct AddonActor {
    addon: Arc<dyn Addon>,
    host: Host,
}

impl Actor for AddonActor {
    type Context = Context<Self>;
}

/// Something for the addon to do. It is dropped unfinished once nobody waits for the answer.
struct Ask<F, T> {
    work: F,
    answer: oneshot::Sender<Result<T, String>>,
}

impl<F, T> Message for Ask<F, T> {
    type Result = ();
}

impl<F, Work, T> Handler<Ask<F, T>> for AddonActor
where
    F: FnOnce(Arc<dyn Addon>) -> Work,
    Work: Future<Output = T> + 'static,
    T: 'static,
{
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Ask { work, answer }: Ask<F, T>, _: &mut Context<Self>) -> Self::Result {
        let (work, host) = (work(self.addon.clone()), self.host.clone());
        Box::pin(deliver(async move { unwound(work).await.inspect_err(|cause| host.failed(cause)) }, answer))
    }
}

struct Stop;

impl Message for Stop {
    type Result = ();
}

impl Handler<Stop> for AddonActor {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        context.stop();
    }
}

async fn deliver<T>(work: impl Future<Output = T>, mut answer: oneshot::Sender<T>) {
    tokio::select! {
        biased;
        () = answer.closed() => {}
        outcome = work => drop(answer.send(outcome)),
    }
}

/// The way to an addon's actor.
pub struct Mailbox(Addr<AddonActor>);

impl Mailbox {
    /// Builds and initializes an addon on `thread`, and starts its actor there.
    pub async fn open(thread: &ArbiterHandle, build: Build, host: Host) -> Result<Self, String> {
        let (answer, opened) = oneshot::channel();
        let open = unwound(async move {
            let mut addon = build();
            addon.initialize(host.clone()).await.map_err(|error| error.message)?;
            Ok(Self(AddonActor { addon: addon.into(), host }.start()))
        });
        thread.spawn(deliver(open, answer));
        opened.await.map_err(|_| "its thread has stopped".to_owned())?.flatten()
    }

    /// Runs `work` on the actor, beside whatever else it is doing. Fails if that panics or the actor has stopped.
    pub async fn ask<F, Work, T>(&self, work: F) -> Result<T, String>
    where
        F: FnOnce(Arc<dyn Addon>) -> Work + Send + 'static,
        Work: Future<Output = T> + 'static,
        T: Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        // A mailbox's capacity bounds nothing. The gate in front of it does.
        self.0.do_send(Ask { work, answer });
        answered.await.map_err(|_| "it has stopped".to_owned())?
    }

    pub fn stop(&self) {
        self.0.do_send(Stop);
    }
}
