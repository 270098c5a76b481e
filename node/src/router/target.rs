//! From a name's entry in the catalog to the instances that may take a call of it. Arguments are checked here.

use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Call, Error, Json, Reply, Result};
use hivemesh_registry::{Digest, NodeName};

use super::Continuation;
use crate::catalog::{Composite, Entry, composite};
use crate::cluster::View;
use crate::schema::CheckError;

/// Where a call must go.
pub struct Target {
    pub addon: AddonId,
    pub among: Among,
    /// It may run twice.
    pub repeatable: bool,
    /// The call's arguments in the form that was checked, which takes the place of the given ones.
    arguments: Option<Json>,
    /// The serial number of the view that it was found in.
    view: u64,
    /// If set, the target holds in every view that has this same entry for the call's name.
    entry: Option<Arc<Entry>>,
}

/// Which instances of the addon will do.
pub enum Among {
    All,
    /// Those with one of these definitions.
    Versions(Vec<Digest>),
    /// This one holds the call's state.
    Only(NodeName),
    /// This one if it serves, as it may know the call's state best.
    Preferably(NodeName),
    /// None yet: the name is reserved, and the addon has not said what it stands for.
    Nobody,
    /// This front's own built-in tools.
    BuiltIn,
}

pub enum Resolution {
    Route(Target),
    /// The outcome of a call that must reach no addon.
    Answer(Result<Reply>),
}

/// `claim` is the name's `entry`, or one that it shadows. `may_use` says which commands of a composite tool the
/// caller may know of.
pub fn resolve(
    view: &View,
    entry: &Arc<Entry>,
    claim: &Entry,
    call: &Call,
    may_use: &dyn Fn(&Entry) -> bool,
) -> Resolution {
    let mut resolution = match &claim.composite {
        Some(composite) => resolve_command(view, composite, call, may_use),
        None => resolve_claim(view, claim, &call.name, call.arguments.as_ref()),
    };
    if let Resolution::Route(target) = &mut resolution {
        target.entry = Some(entry.clone());
    }
    resolution
}

fn resolve_claim(view: &View, claim: &Entry, name: &str, arguments: Option<&Json>) -> Resolution {
    let addon = claim.owner.clone();
    let definition = match &claim.definition {
        Some(Ok(definition)) => definition,
        Some(Err(why)) => {
            return Resolution::Answer(Err(Error::new(format!(
                "{addon}'s definition of {name:?} is invalid: {why}"
            ))));
        }
        None => return Resolution::Route(Target::new(view, addon, Among::Nobody)),
    };
    let arguments = match definition.check(arguments) {
        Ok(checked) => checked,
        Err(why) => return invalid_arguments(name, &why),
    };
    let among = if claim.is_built_in() {
        Among::BuiltIn
    } else if claim.versions.is_empty() {
        Among::All
    } else {
        Among::Versions(claim.versions.clone())
    };
    Resolution::Route(Target {
        repeatable: definition.repeatable,
        arguments,
        ..Target::new(view, addon, among)
    })
}

fn resolve_command(
    view: &View,
    composite: &Composite,
    call: &Call,
    may_use: &dyn Fn(&Entry) -> bool,
) -> Resolution {
    let tool = &composite.tool;
    let mut arguments = call.arguments.as_ref().and_then(Json::object).unwrap_or_default();
    if arguments.iter().filter(|(key, _)| key == composite::PARAMETER).count() > 1 {
        return invalid_arguments(tool, &CheckError::RepeatedKey(composite::PARAMETER.to_owned()));
    }
    let name: String =
        arguments.remove(composite::PARAMETER).and_then(|name| name.parse().ok()).unwrap_or_default();
    let Some(command) = composite.commands.get(&name).filter(|command| may_use(command)) else {
        if name == composite::HELP {
            return Resolution::Answer(Ok(Reply::text(composite.help(may_use))));
        }
        let valid = composite.names(may_use).join(", ");
        let why = format!("{name:?} is not a command of {tool}. Its commands are: {valid}");
        return Resolution::Answer(Ok(Reply::failure(why)));
    };
    let mut resolution = resolve_claim(view, command, &format!("{tool} {name}"), Some(&arguments.into()));
    if let Resolution::Route(target) = &mut resolution
        && let Some(checked) = target.arguments.as_ref().and_then(Json::object)
    {
        target.arguments = Some(checked.with(composite::PARAMETER, Json::of(&name)).into());
    }
    resolution
}

fn invalid_arguments(name: &str, why: &CheckError) -> Resolution {
    Resolution::Answer(Ok(Reply::failure(format!("Invalid arguments for {name}: {why}"))))
}

impl Target {
    /// For a call that runs at most once, with its arguments as they are.
    pub fn new(view: &View, addon: AddonId, among: Among) -> Self {
        Self { addon, among, repeatable: false, arguments: None, view: view.serial, entry: None }
    }

    pub(super) fn is_current_in(&self, view: &View, call: &Call) -> bool {
        if view.serial == self.view {
            return true;
        }
        let current = view.catalog.owner(call.method, &call.name).and_then(|owner| owner.entry);
        self.entry.as_ref().zip(current).is_some_and(|(own, current)| Arc::ptr_eq(own, current))
    }

    /// `call` as the addon is to get it. It is boxed, or each future on its way would hold a copy.
    pub(super) fn checked(&self, call: &Call) -> Box<Call> {
        let mut call = Box::new(call.clone());
        if self.arguments.is_some() {
            call.arguments.clone_from(&self.arguments);
        }
        call
    }
}

impl Resolution {
    /// For the round of a call that follows `earlier`, if there has been one.
    pub fn for_round_after(self, earlier: Option<&Continuation>) -> Self {
        match (self, earlier) {
            (Self::Route(target), Some(earlier)) if target.addon != earlier.addon => Self::Answer(Err(
                Error::invalid_params("The name has changed owner since the last round: call it afresh"),
            )),
            (Self::Route(target), Some(earlier)) if earlier.parked => {
                Self::Route(Target { among: Among::Only(earlier.node.clone()), repeatable: false, ..target })
            }
            (Self::Route(target), Some(earlier)) => {
                Self::Route(Target { among: Among::Preferably(earlier.node.clone()), ..target })
            }
            (resolution, _) => resolution,
        }
    }
}
