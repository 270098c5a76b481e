//! Calls from one addon to another: what each may reach, and how deep.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use crate::manifest::Manifest;
use async_trait::async_trait;
use hivemesh_addon_sdk::{
    AddonId, Call, Error, Gateway, InputRequired, Json, Mesh, Object, Reach, Reply, Result, code,
};
use hivemesh_registry::NodeName;

use super::{Among, ParkedCall, Resolution, Resolver, Routed, Router, Target};
use crate::catalog::Entry;
use crate::cluster::View;
use crate::mcp::{List, url_elicitation};

/// Calls of a shadowed tool do not count: they lead down the load order, so they cannot loop.
const DEEPEST: u32 = 16;

/// One instance's way to the others.
struct Nested {
    router: Arc<Router>,
    addon: AddonId,
    dependencies: Vec<AddonId>,
}

/// Where a nested call's next round goes, around the state that the addon gave.
type Resumption = (AddonId, NodeName, bool, Option<String>);

impl Router {
    pub fn mesh_for(self: &Arc<Self>, manifest: &Manifest) -> Mesh {
        let identity = &manifest.identity;
        Mesh::new(Nested {
            router: self.clone(),
            addon: identity.id.clone(),
            dependencies: identity.dependencies.clone(),
        })
    }
}

fn found(value: Option<Json>) -> Resolution {
    Break(Ok(Reply::Complete(value.map(|value| ("value", value)).into_iter().collect::<Object>())))
}

#[async_trait]
impl Gateway for Nested {
    async fn invoke(&self, reach: Reach, mut call: Call) -> Result<Reply> {
        call.routing.chain.push(self.addon.clone());
        call.routing.depth += u32::from(reach != Reach::Shadowed);
        if call.routing.depth > DEEPEST {
            let last: Vec<_> = call.routing.chain[call.routing.chain.len().saturating_sub(6)..]
                .iter()
                .map(AddonId::as_str)
                .collect();
            return Err(Error::new(format!(
                "calls nest more than {DEEPEST} deep, most likely in a loop: … -> {}",
                last.join(" -> ")
            )));
        }
        if let Some(outcome) = url_elicitation::declined(&call) {
            return outcome;
        }
        let earlier: Option<Resumption> =
            call.state.take().map(|state| serde_json::from_str(&state)).transpose()?;
        call.state = earlier.as_ref().and_then(|(.., state)| state.clone());
        let resolve = |view: &View, call: &Call| {
            let target = self.resolve(view, &reach, call)?;
            earlier
                .iter()
                .try_fold(target, |target, (addon, node, parked, _)| target.resumed(addon, node, *parked))
        };
        match self.router.call(&mut call, resolve).await {
            // As an error it would end the calling addon's call, and the client's retry would repeat its other work.
            Routed { outcome: Err(error), .. } if error.code == code::URL_ELICITATION_REQUIRED => {
                url_elicitation::ask_instead(error.clone(), &call).or(Err(error))
            }
            Routed { outcome: Ok(Reply::InputRequired(mut input)), instance: Some((addon, node)) } => {
                if let Some(parked) = ParkedCall::of(&input, &addon, &node) {
                    parked.mark(&mut input.questions);
                }
                let state = Some(Json::of(&(addon, node, input.parked, input.state)).to_string());
                Ok(Reply::InputRequired(InputRequired { state, parked: false, ..input }))
            }
            routed => routed.outcome,
        }
    }
}

impl Nested {
    fn resolve(&self, view: &View, reach: &Reach, call: &Call) -> Resolution {
        let (catalog, name, own) = (&view.catalog, &call.name, &self.addon);
        let refuse = |why: String| Break(Err(Error::invalid_params(why)));
        let resolver = Resolver { built_in: &|| (self.router.built_in)(view, false), commands: &|_| true };
        let mut claims = catalog.table(List::Tools).get(name).into_iter().flat_map(Entry::stack);
        match reach {
            Reach::Value => found(catalog.shared.values.get(name).cloned()),
            Reach::DataSchema => found(Some(catalog.shared.data_schema())),
            Reach::Function => match catalog.shared.functions.get(name) {
                Some(addon) => Continue(Target::new(addon.clone(), Among::All)),
                None => found(None),
            },
            Reach::Shadowed => match claims.skip_while(|claim| claim.owner != *own).nth(1) {
                Some(claim) => resolver.resolve(claim, call),
                None => refuse(format!("{own} overrides no tool named {name:?}")),
            },
            Reach::Tool(addon) if addon != own && !self.dependencies.contains(addon) => {
                refuse(format!("{own} may not call {addon}: add it to the `dependencies` in its manifest"))
            }
            Reach::Tool(addon) => match claims.find(|claim| claim.owner == *addon) {
                Some(claim) => resolver.resolve(claim, call),
                None if view.plan.standings.get(addon).is_some_and(|it| it.serves()) => {
                    refuse(format!("{addon} has no tool {name:?}"))
                }
                None if addon == own => refuse(format!("{own} cannot call itself before it is ready")),
                None => Continue(Target::new(addon.clone(), Among::Nobody)),
            },
        }
    }
}
