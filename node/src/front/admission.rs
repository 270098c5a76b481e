//! Whether a caller's call may go ahead, and where to. A name that it may not use is reported as unknown.

use hivemesh_addon_sdk::{AddonId, Call, Error, Method, Result, code, json};
use http::HeaderMap;

use super::visibility;
use crate::access::Caller;
use crate::catalog::{Entry, Owner, composite};
use crate::cluster::View;
use crate::router::{self, Among, Attempts, Continuation, Resolution, Routed, Router, Target};
use crate::telemetry::audit::CallRecord;

/// Takes one call through the rules, the rate limits and its schema, and then to the router.
pub struct Admission<'a> {
    caller: &'a Caller,
    /// The `Mcp-Param-*` headers of a modern HTTP request.
    mirrored: Option<&'a HeaderMap>,
    /// Set for a round after the first.
    pub continuation: Option<Continuation>,
    is_counted: bool,
    record: &'a mut CallRecord,
}

impl<'a> Admission<'a> {
    pub fn new(caller: &'a Caller, mirrored: Option<&'a HeaderMap>, record: &'a mut CallRecord) -> Self {
        Self { caller, mirrored, continuation: None, is_counted: false, record }
    }

    /// Runs one round of the call. It is checked again only if its name changes owner while it waits.
    pub async fn run(&mut self, router: &Router, call: &mut Call) -> Routed {
        call.routing.is_from_operator = self.caller.is_operator;
        let mut attempts = Attempts::default();
        loop {
            let resolution = self.resolve(&router.cluster.peek(), call);
            let target = match resolution {
                Ok(Resolution::Route(target)) => target,
                Ok(Resolution::Answer(outcome)) => return Routed::Finished(outcome),
                Err(refusal) => return Routed::Finished(Err(refusal)),
            };
            if let Some(routed) = router.route(&target, call, &mut attempts).await {
                return routed;
            }
        }
    }

    /// Notes `why` for the audit log.
    pub fn refuse(&mut self, why: &'static str, error: Error) -> Error {
        self.record.refused(why);
        error
    }

    fn resolve(&mut self, view: &View, call: &Call) -> Result<Resolution> {
        let Some(owner) = view.catalog.owner(call.method, &call.name) else {
            return Err(self.refuse("unknown name", unknown_name(call)));
        };
        self.authorize(call, owner)?;
        let resolution = match owner.entry {
            Some(entry) => {
                self.verify_headers(entry, call)?;
                let may_use = |command: &Entry| visibility::may_use_command(self.caller, &call.name, command);
                router::resolve(view, entry, entry, call, &may_use)
            }
            None => {
                let mut target = Target::new(view, owner.addon.clone(), Among::All);
                target.repeatable = true;
                Resolution::Route(target)
            }
        };
        Ok(resolution.for_round_after(self.continuation.as_ref()))
    }

    fn authorize(&mut self, call: &Call, owner: Owner<'_>) -> Result<()> {
        let Some(composite) = owner.entry.and_then(|entry| entry.composite.as_deref()) else {
            return self.admit(call, owner.addon, owner.listed_as(&call.name), None);
        };
        let caller = self.caller;
        let may_use = |command: &Entry| visibility::may_use_command(caller, &call.name, command);
        if !composite.commands.entries().iter().any(may_use) {
            return Err(self.refuse("not allowed", unknown_name(call)));
        }
        let name =
            call.arguments.as_ref().and_then(|arguments| arguments.object()?.remove(composite::PARAMETER));
        let Some(command) = name.and_then(|name| composite.commands.get(&name.string()?)) else {
            return Ok(());
        };
        match self.admit(call, &command.owner, &call.name, Some(command)) {
            // The answer to a command that is not allowed is the list of those that are.
            Err(_) if !may_use(command) => Ok(()),
            outcome => outcome,
        }
    }

    /// Applies the rules and, once, the rate limits.
    fn admit(
        &mut self,
        call: &Call,
        addon: &AddonId,
        listed_as: &str,
        command: Option<&Entry>,
    ) -> Result<()> {
        self.record.aimed(addon, command.map(|command| &command.name));
        let qualified = command.map(|command| visibility::command_name(&call.name, command));
        let name = qualified.as_deref().unwrap_or(&call.name);
        if !self.caller.may(addon, &[name, listed_as]) {
            return Err(self.refuse("not allowed", unknown_name(call)));
        }
        if self.is_counted || call.method == Method::Subscribe {
            return Ok(());
        }
        self.is_counted = true;
        // URIs are counted together, or each made-up one would get an allowance of its own.
        let counted_as = if call.method == Method::ReadResource { "" } else { name };
        let Err(wait) = self.caller.count(addon, &[name, listed_as], counted_as) else { return Ok(()) };
        let why = format!("Too many calls of {name}: try again in {:.1} s", wait.as_secs_f64());
        let error = Error::coded(code::OVERLOADED, why)
            .with_data(json!({"retryAfterMs": wait.as_millis() as u64 + 1}));
        Err(self.refuse("rate limit", error))
    }

    fn verify_headers(&self, entry: &Entry, call: &Call) -> Result<()> {
        if let (Some(headers), Some(Ok(definition))) = (self.mirrored, &entry.definition) {
            for parameter in &definition.mirrored {
                parameter.verify(call.arguments.as_ref(), headers)?;
            }
        }
        Ok(())
    }
}

fn unknown_name(call: &Call) -> Error {
    match call.method {
        Method::CompletePrompt => Error::invalid_params(format!("Unknown prompt: {}", call.name)),
        Method::CompleteResource => {
            Error::invalid_params(format!("Unknown resource template: {}", call.name))
        }
        Method::Subscribe => Error::resource_not_found(&call.name),
        _ => call.unknown(),
    }
}
