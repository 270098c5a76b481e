//! Frees a parked call whose client has cancelled instead of answering.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Call, InputRequired, Json, Method, Object};
use hivemesh_registry::NodeName;
use serde::{Deserialize, Serialize};

use super::{Among, Router, Target};

/// A member of a nested call's question. Questions are all that every calling addon passes on unchanged.
const MARK: &str = "io.hivemesh/parked";

/// A call that an instance holds while its client is asked.
#[derive(Serialize, Deserialize)]
pub struct ParkedCall {
    addon: AddonId,
    node: NodeName,
    state: Option<String>,
}

impl ParkedCall {
    /// `None` if the instance that has asked holds nothing.
    pub fn of(input: &InputRequired, addon: &AddonId, node: &NodeName) -> Option<Self> {
        input.parked.then(|| Self { addon: addon.clone(), node: node.clone(), state: input.state.clone() })
    }

    /// Notes this nested call in its questions, for the front that will ask them.
    pub fn mark(&self, questions: &mut Object) {
        for question in questions.values_mut() {
            if let Some(members) = question.object() {
                *question = members.with(MARK, Json::of(self)).into();
            }
        }
    }

    /// Takes the marks out of `questions`.
    pub fn take_marked(questions: &mut Object) -> Vec<Self> {
        let mut calls = Vec::new();
        for question in questions.values_mut() {
            if let Some(mut members) = question.object()
                && let Some(mark) = members.remove(MARK)
            {
                calls.extend(mark.parse::<Self>().ok());
                *question = members.into();
            }
        }
        calls
    }
}

/// Abandons its calls when it is dropped.
pub struct Unanswered<'a> {
    router: &'a Arc<Router>,
    calls: Vec<ParkedCall>,
}

impl<'a> Unanswered<'a> {
    pub fn new(router: &'a Arc<Router>, calls: Vec<ParkedCall>) -> Self {
        Self { router, calls }
    }

    /// Leaves the calls parked for their next round.
    pub fn keep(mut self) {
        self.calls.clear();
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        // The thread's event loop is gone if this runs while it is being torn down.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        for ParkedCall { addon, node, state } in self.calls.drain(..) {
            let router = self.router.clone();
            runtime.spawn(async move {
                let mut call = Call { state, ..Call::new(Method::Abandon, "") };
                let target = || Target::new(addon.clone(), Among::Only(node.clone()));
                router.call(&mut call, |_, _| Continue(target())).await;
            });
        }
    }
}
