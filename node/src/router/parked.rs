//! Frees the parked calls behind a question when its client cancels instead of answering.

use std::sync::Arc;

use hivemesh_addon_sdk::{Call, Json, Method, Object};

use super::{Among, Attempts, Continuation, Router, Target};

/// A member of a nested call's question. Questions are all that every calling addon passes on unchanged.
const MARK: &str = "io.hivemesh/parked";

/// Notes a parked nested call in its questions, for the front that will ask them.
pub(super) fn mark(questions: &mut Object, parked: &Continuation) {
    for question in questions.values_mut() {
        if let Some(members) = question.object() {
            *question = members.with(MARK, Json::of(parked)).into();
        }
    }
}

/// Abandons the calls that wait for some questions when it is dropped.
pub struct Unanswered<'a> {
    router: &'a Arc<Router>,
    parked: Vec<Continuation>,
}

impl<'a> Unanswered<'a> {
    /// Takes the marks of nested calls out of `questions`.
    pub fn new(router: &'a Arc<Router>, questions: &mut Object, asker: &Continuation) -> Self {
        let mut parked = if asker.parked { vec![asker.clone()] } else { Vec::new() };
        for question in questions.values_mut() {
            if let Some(mut members) = question.object()
                && let Some(mark) = members.remove(MARK)
            {
                parked.extend(mark.parse::<Continuation>().ok());
                *question = members.into();
            }
        }
        Self { router, parked }
    }

    /// Leaves the calls parked for their next round.
    pub fn keep(mut self) {
        self.parked.clear();
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        // The thread's event loop is gone if this runs while it is being torn down.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        for parked in self.parked.drain(..) {
            runtime.spawn(abandon(self.router.clone(), parked));
        }
    }
}

async fn abandon(router: Arc<Router>, Continuation { addon, node, state, .. }: Continuation) {
    let mut call = Call { state, ..Call::new(Method::Abandon, "") };
    let mut attempts = Attempts::default();
    loop {
        let target = Target::new(&router.cluster.peek(), addon.clone(), Among::Only(node.clone()));
        if router.route(&target, &mut call, &mut attempts).await.is_some() {
            return;
        }
    }
}
