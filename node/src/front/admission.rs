//! Whether a caller's call may go ahead, and where to. A name that it may not use is one that does not exist.

use std::ops::ControlFlow::{Break, Continue};

use hivemesh_addon_sdk::{Call, Error, Method, Result, code, json};
use http::HeaderMap;

use super::seal::Continuation;
use super::sight;
use crate::access::Caller;
use crate::catalog::{Entry, composite};
use crate::cluster::View;
use crate::router::{Among, Resolution, Resolver, Router, Target};
use crate::telemetry::audit::CallRecord;

/// One call's way through the rules. The router asks again if the view changes while the call waits.
pub struct Admission<'a> {
    router: &'a Router,
    caller: &'a Caller,
    /// The `Mcp-Param-*` headers of a modern HTTP request.
    mirrored: Option<&'a HeaderMap>,
    /// Set for a round after the first.
    pub continuation: Option<Continuation>,
    is_counted: bool,
    record: &'a mut CallRecord,
}

impl<'a> Admission<'a> {
    pub fn new(
        router: &'a Router,
        caller: &'a Caller,
        mirrored: Option<&'a HeaderMap>,
        record: &'a mut CallRecord,
    ) -> Self {
        Self { router, caller, mirrored, continuation: None, is_counted: false, record }
    }

    pub fn refuse(&mut self, why: &'static str, error: Error) -> Error {
        self.record.refused(why);
        error
    }

    pub fn resolve(&mut self, view: &View, call: &Call) -> Resolution {
        let Some(owner) = view.catalog.owner(call.method, &call.name) else {
            return Break(Err(self.refuse("unknown name", unknown(call))));
        };
        let caller = self.caller;
        let may_use = |command: &Entry| sight::may_use_command(caller, &call.name, command);
        let admitted = match owner.entry.and_then(|entry| entry.composite.as_deref()) {
            None => self.admit(call, owner.addon, owner.listed_as(&call.name), None),
            Some(all) if !all.commands.entries().iter().any(may_use) => {
                Err(self.refuse("not allowed", unknown(call)))
            }
            Some(all) => {
                let name = call.arguments.as_ref().and_then(|it| it.object()?.remove(composite::PARAMETER));
                let command = name.and_then(|name| all.commands.get(&name.string()?));
                // The answer to a command that is not allowed is the list of those that are.
                command.map_or(Ok(()), |it| {
                    self.admit(call, &it.owner, &call.name, Some(it))
                        .or_else(|error| if may_use(it) { Err(error) } else { Ok(()) })
                })
            }
        };
        admitted.map_or_else(|error| Break(Err(error)), Continue)?;

        let target = match owner.entry {
            None => Target { repeatable: true, ..Target::new(owner.addon.clone(), Among::All) },
            Some(entry) => {
                let marks = entry.definition.iter().flatten().flat_map(|definition| &definition.mirrored);
                let mut checks =
                    marks.filter_map(|mark| Some(mark.verify(call.arguments.as_ref(), self.mirrored?)));
                checks.find_map(Result::err).map_or(Continue(()), |error| Break(Err(error)))?;
                let built_in = &|| (self.router.built_in)(view, caller.is_operator);
                Resolver { built_in, commands: &may_use }.resolve(entry, call)?
            }
        };
        self.continuation
            .iter()
            .try_fold(target, |target, earlier| target.resumed(&earlier.addon, &earlier.node, earlier.parked))
    }

    fn admit(
        &mut self,
        call: &Call,
        addon: &hivemesh_addon_sdk::AddonId,
        listed_as: &str,
        command: Option<&Entry>,
    ) -> Result<()> {
        self.record.aimed(addon, command.map(|command| &command.name));
        let qualified = command.map(|command| sight::command_name(&call.name, command));
        let name = qualified.as_deref().unwrap_or(&call.name);
        if !self.caller.may(addon, &[name, listed_as]) {
            return Err(self.refuse("not allowed", unknown(call)));
        }
        if std::mem::replace(&mut self.is_counted, true) || call.method == Method::Subscribe {
            return Ok(());
        }
        // URIs are counted together, or each made-up one would get an allowance of its own.
        let counted_as = if call.method == Method::ReadResource { "" } else { name };
        self.caller.count(addon, &[name, listed_as], counted_as).map_err(|wait| {
            let error = Error::coded(
                code::OVERLOADED,
                format!("Too many calls of {name}: try again in {:.1} s", wait.as_secs_f64()),
            );
            self.refuse("rate limit", error.with_data(json!({"retryAfterMs": wait.as_millis() as u64 + 1})))
        })
    }
}

fn unknown(call: &Call) -> Error {
    match call.method {
        Method::CompletePrompt => Error::invalid_params(format!("Unknown prompt: {}", call.name)),
        Method::CompleteResource => {
            Error::invalid_params(format!("Unknown resource template: {}", call.name))
        }
        Method::Subscribe => Error::resource_not_found(&call.name),
        _ => call.unknown(),
    }
}
