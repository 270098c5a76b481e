//! From a name's entry in the catalog to the instances that may take a call of it.

use std::ops::ControlFlow::{self, Break, Continue};

use hivemesh_addon_sdk::{AddonId, Call, Error, Json, Reply, Result};
use hivemesh_registry::{Digest, NodeName};

use crate::catalog::{Composite, Entry, composite};
use crate::schema::CheckError;

/// Where a call must go.
pub struct Target {
    pub addon: AddonId,
    pub among: Among,
    /// It may run twice.
    pub repeatable: bool,
    /// The call's arguments in the form that was checked, which takes the place of the given ones.
    pub arguments: Option<Json>,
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
}

/// A target, or the outcome of a call that must reach none.
pub type Resolution = ControlFlow<Result<Reply>, Target>;

/// What a resolution needs beside the catalog.
pub struct Resolver<'a> {
    /// Answers the built-in tool.
    pub built_in: &'a dyn Fn() -> Reply,
    /// Which commands of a composite tool the caller may know of.
    pub commands: &'a dyn Fn(&Entry) -> bool,
}

impl Resolver<'_> {
    /// Checks the call's arguments on the way.
    pub fn resolve(&self, entry: &Entry, call: &Call) -> Resolution {
        match &entry.composite {
            Some(composite) => self.command(entry, composite, call),
            None => self.target(entry, &call.name, call.arguments.as_ref()),
        }
    }

    fn target(&self, entry: &Entry, name: &str, arguments: Option<&Json>) -> Resolution {
        let addon = entry.owner.clone();
        let definition = match &entry.definition {
            Some(Ok(definition)) => definition,
            Some(Err(why)) => {
                return Break(Err(Error::new(format!("{addon}'s definition of {name:?} is invalid: {why}"))));
            }
            None => return Continue(Target::new(addon, Among::Nobody)),
        };
        let arguments = match definition.check(arguments) {
            Ok(checked) => checked,
            Err(why) => return invalid_arguments(name, &why),
        };
        if entry.is_built_in() {
            return Break(Ok((self.built_in)()));
        }
        let among =
            if entry.versions.is_empty() { Among::All } else { Among::Versions(entry.versions.clone()) };
        Continue(Target { addon, among, repeatable: definition.repeatable, arguments })
    }

    fn command(&self, entry: &Entry, composite: &Composite, call: &Call) -> Resolution {
        let mut arguments = call.arguments.as_ref().and_then(Json::object).unwrap_or_default();
        if arguments.iter().filter(|(key, _)| key == composite::PARAMETER).count() > 1 {
            return invalid_arguments(&entry.name, &CheckError::RepeatedKey(composite::PARAMETER.to_owned()));
        }
        let name: String =
            arguments.remove(composite::PARAMETER).and_then(|it| it.parse().ok()).unwrap_or_default();
        match composite.commands.get(&name).filter(|command| (self.commands)(command)) {
            Some(command) => {
                let mut target =
                    self.target(command, &format!("{} {name}", entry.name), Some(&arguments.into()))?;
                if let Some(checked) = target.arguments.as_ref().and_then(Json::object) {
                    target.arguments = Some(checked.with(composite::PARAMETER, Json::of(&name)).into());
                }
                Continue(target)
            }
            None if name == composite::HELP => Break(Ok(Reply::text(composite.help(self.commands)))),
            None => {
                let valid = composite.names(self.commands).join(", ");
                Break(Ok(Reply::failure(format!(
                    "{name:?} is not a command of {}. Its commands are: {valid}",
                    entry.name
                ))))
            }
        }
    }
}

fn invalid_arguments(name: &str, why: &CheckError) -> Resolution {
    Break(Ok(Reply::failure(format!("Invalid arguments for {name}: {why}"))))
}

impl Target {
    /// For a call that runs at most once, with its arguments as they are.
    pub fn new(addon: AddonId, among: Among) -> Self {
        Self { addon, among, repeatable: false, arguments: None }
    }

    /// This target, for the next round of a call that the instance on `node` has asked questions in.
    pub fn resumed(self, addon: &AddonId, node: &NodeName, parked: bool) -> Resolution {
        match parked {
            _ if self.addon != *addon => Break(Err(Error::invalid_params(
                "The name has changed owner since the last round: call it afresh",
            ))),
            true => Continue(Self { among: Among::Only(node.clone()), repeatable: false, ..self }),
            false => Continue(Self { among: Among::Preferably(node.clone()), ..self }),
        }
    }
}
