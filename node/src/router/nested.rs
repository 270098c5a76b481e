//! Calls from one addon to another: what each may reach, and how deep.

use std::sync::Arc;

use async_trait::async_trait;
use hivemesh_addon_sdk::{
    AddonId, Call, Error, Gateway, InputRequired, Json, Mesh, Object, Reach, Reply, Result, code,
};

use super::{Among, Attempts, Continuation, Resolution, Routed, Router, Target, parked, resolve};
use crate::cluster::View;
use crate::manifest::Manifest;
use crate::mcp::{List, url_elicitation};

/// Calls of a shadowed tool do not count: they lead down the load order, so they cannot loop.
const MAX_DEPTH: u32 = 16;
/// How many of the last callers the error for a loop names.
const CALLERS_SHOWN: usize = 6;

/// One instance's way to the others.
struct NestedCalls {
    router: Arc<Router>,
    addon: AddonId,
    dependencies: Vec<AddonId>,
}

impl Router {
    pub fn mesh_for(self: &Arc<Self>, manifest: &Manifest) -> Mesh {
        let identity = &manifest.identity;
        Mesh::new(NestedCalls {
            router: self.clone(),
            addon: identity.id.clone(),
            dependencies: identity.dependencies.clone(),
        })
    }
}

#[async_trait]
impl Gateway for NestedCalls {
    async fn invoke(&self, reach: Reach, mut call: Call) -> Result<Reply> {
        self.add_to_chain(&reach, &mut call)?;
        if let Some(outcome) = url_elicitation::declined(&call) {
            return outcome;
        }
        let earlier: Option<Continuation> =
            call.state.take().map(|state| serde_json::from_str(&state)).transpose()?;
        call.state = earlier.as_ref().and_then(|earlier| earlier.state.clone());
        let mut attempts = Attempts::default();
        let routed = loop {
            let resolution = self.resolve(&self.router.cluster.peek(), &reach, &call);
            let target = match resolution.for_round_after(earlier.as_ref()) {
                Resolution::Route(target) => target,
                Resolution::Answer(outcome) => return outcome,
            };
            if let Some(routed) = self.router.route(&target, &mut call, &mut attempts).await {
                break routed;
            }
        };
        match routed {
            // As an error it would end the calling addon's call, and the client's retry would repeat its other work.
            Routed::Finished(Err(error)) if error.code == code::URL_ELICITATION_REQUIRED => {
                url_elicitation::ask_instead(error.clone(), &call).or(Err(error))
            }
            Routed::Finished(outcome) => outcome,
            Routed::Asked(mut input, continuation) => {
                if continuation.parked {
                    parked::mark(&mut input.questions, &continuation);
                }
                let state = Some(Json::of(&continuation).to_string());
                Ok(Reply::InputRequired(InputRequired { state, parked: false, ..input }))
            }
        }
    }
}

impl NestedCalls {
    fn add_to_chain(&self, reach: &Reach, call: &mut Call) -> Result<()> {
        let routing = &mut call.routing;
        routing.is_from_operator = false;
        routing.chain.push(self.addon.clone());
        if *reach != Reach::Shadowed {
            routing.depth += 1;
        }
        if routing.depth <= MAX_DEPTH {
            return Ok(());
        }
        let last_callers = &routing.chain[routing.chain.len().saturating_sub(CALLERS_SHOWN)..];
        let path = last_callers.iter().map(AddonId::as_str).collect::<Vec<_>>().join(" -> ");
        Err(Error::new(format!("calls nest more than {MAX_DEPTH} deep, most likely in a loop: … -> {path}")))
    }

    fn resolve(&self, view: &View, reach: &Reach, call: &Call) -> Resolution {
        let extensions = &view.catalog.extensions;
        match reach {
            Reach::Value => looked_up(extensions.values.get(&call.name).cloned()),
            Reach::DataSchema => looked_up(Some(extensions.data_schema())),
            Reach::Function => match extensions.functions.get(&call.name) {
                Some(addon) => Resolution::Route(Target::new(view, addon.clone(), Among::All)),
                None => looked_up(None),
            },
            Reach::Shadowed => self.resolve_shadowed(view, call),
            Reach::Tool(addon) => self.resolve_tool(view, addon, call),
        }
    }

    fn resolve_shadowed(&self, view: &View, call: &Call) -> Resolution {
        if let Some(entry) = view.catalog.table(List::Tools).get(&call.name)
            && let Some(claim) = entry.stack().skip_while(|claim| claim.owner != self.addon).nth(1)
        {
            return resolve(view, entry, claim, call, &|_| true);
        }
        refused(format!("{} overrides no tool named {:?}", self.addon, call.name))
    }

    fn resolve_tool(&self, view: &View, addon: &AddonId, call: &Call) -> Resolution {
        let own = &self.addon;
        if addon != own && !self.dependencies.contains(addon) {
            refused(format!("{own} may not call {addon}: add it to the `dependencies` in its manifest"))
        } else if let Some(entry) = view.catalog.table(List::Tools).get(&call.name)
            && let Some(claim) = entry.stack().find(|claim| claim.owner == *addon)
        {
            resolve(view, entry, claim, call, &|_| true)
        } else if view.plan.statuses.get(addon).is_some_and(|status| status.serves()) {
            refused(format!("{addon} has no tool {:?}", call.name))
        } else if addon == own {
            refused(format!("{own} cannot call itself before it is ready"))
        } else {
            Resolution::Route(Target::new(view, addon.clone(), Among::Nobody))
        }
    }
}

fn looked_up(value: Option<Json>) -> Resolution {
    let result = match value {
        Some(value) => Object::new().with("value", value),
        None => Object::new(),
    };
    Resolution::Answer(Ok(Reply::Complete(result)))
}

fn refused(why: String) -> Resolution {
    Resolution::Answer(Err(Error::invalid_params(why)))
}
