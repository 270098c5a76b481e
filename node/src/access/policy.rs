//! The rules of one version of the access file, and how they apply to a caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use hivemesh_addon_sdk::{AddonId, Value};
use toml::Spanned;

use super::file::{AccessFile, ApiKey, RateLimit, Rule};
use crate::mcp::resource_alias;

/// An authenticated identity.
#[derive(Clone, Default)]
pub struct Principal {
    /// `key:NAME` or `jwt:SUBJECT`. `None` is the anonymous caller.
    pub name: Option<Arc<str>>,
    pub scopes: Vec<String>,
    pub claims: Value,
    pub expires: Option<SystemTime>,
}

/// What a rate rule counts calls by.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RateKey {
    caller: Option<Arc<str>>,
    /// Empty unless the rule has a `name`.
    name: Box<str>,
}

/// A `[[rate]]` rule with its counters.
#[derive(Clone)]
struct RateRule {
    rule: Arc<Rule>,
    limiter: Arc<DefaultKeyedRateLimiter<RateKey>>,
}

impl RateRule {
    fn new(rule: Arc<Rule>) -> Option<Self> {
        let RateLimit { calls, period } = rule.limit?;
        let quota = Quota::with_period(period / calls.get())?.allow_burst(calls);
        Some(Self { rule, limiter: Arc::new(RateLimiter::keyed(quota)) })
    }
}

pub struct Policy {
    /// By digest.
    pub keys: HashMap<String, ApiKey>,
    operators: Vec<Arc<Rule>>,
    allows: Vec<Arc<Rule>>,
    denies: Vec<Arc<Rule>>,
    rates: Vec<RateRule>,
}

/// A principal with the rules that apply to it, so that a call tests only addons and names.
pub struct Caller {
    pub principal: Principal,
    pub is_operator: bool,
    /// The token that it authenticated with, kept to authenticate it again when the rules change.
    pub(super) token: Option<Box<str>>,
    /// `None` where the file has no `[[allow]]`, so that all is allowed that is not denied.
    allows: Option<Vec<Arc<Rule>>>,
    denies: Vec<Arc<Rule>>,
    rates: Vec<RateRule>,
}

/// A name with dots is tried as a claim's whole name, then as a path. Without quotes, TOML reads it as a table.
fn has_claim(claims: &Value, name: &str, wanted: &Value) -> bool {
    let found = claims.get(name).or_else(|| name.split('.').try_fold(claims, |inside, key| inside.get(key)));
    found.is_some_and(|found| match wanted {
        Value::Object(inner) => inner.iter().all(|(name, wanted)| has_claim(found, name, wanted)),
        _ => found == wanted || found.as_array().is_some_and(|all| all.contains(wanted)),
    })
}

impl Rule {
    fn applies_to(&self, who: &Principal) -> bool {
        self.caller.iter().all(|pattern| pattern.matches(who.name.as_deref().unwrap_or("anonymous")))
            && self.scope.iter().all(|scope| who.scopes.contains(scope))
            && self.claims.iter().all(|(name, wanted)| has_claim(&who.claims, name, wanted))
    }

    /// A resource's alias counts as the resource.
    fn covers(&self, addon: &AddonId, names: &[&str]) -> bool {
        let names = names.iter().map(|name| resource_alias::original(name).unwrap_or(name));
        self.addon.iter().all(|pattern| pattern.matches(addon.as_str()))
            && self.name.iter().all(|pattern| names.clone().any(|name| pattern.matches(name)))
    }
}

impl Policy {
    pub fn new(file: AccessFile) -> Self {
        let shared = |rules: Vec<Spanned<Rule>>| {
            rules.into_iter().map(|rule| Arc::new(rule.into_inner())).collect::<Vec<_>>()
        };
        let keys = file.key.into_iter().map(Spanned::into_inner).map(|key| (key.sha256.to_lowercase(), key));
        Self {
            keys: keys.collect(),
            operators: shared(file.operator),
            allows: shared(file.allow),
            denies: shared(file.deny),
            rates: shared(file.rate).into_iter().filter_map(RateRule::new).collect(),
        }
    }

    /// Takes over the counters of each rate rule that is unchanged since `previous`.
    pub fn keeping_counts_of(mut self, previous: &Self) -> Self {
        let mut unclaimed: Vec<_> = previous.rates.iter().collect();
        for rate in &mut self.rates {
            if let Some(index) = unclaimed.iter().position(|old| old.rule == rate.rule) {
                rate.limiter = unclaimed.remove(index).limiter.clone();
            }
        }
        self
    }

    /// The anonymous caller is always an operator.
    pub fn caller(&self, principal: Principal, token: Option<&str>) -> Caller {
        let applicable = |rules: &[Arc<Rule>]| {
            rules.iter().filter(|rule| rule.applies_to(&principal)).cloned().collect::<Vec<_>>()
        };
        Caller {
            is_operator: principal.name.is_none() || !applicable(&self.operators).is_empty(),
            token: token.map(Box::from),
            allows: if self.allows.is_empty() { None } else { Some(applicable(&self.allows)) },
            denies: applicable(&self.denies),
            rates: self.rates.iter().filter(|rate| rate.rule.applies_to(&principal)).cloned().collect(),
            principal,
        }
    }

    /// Forgets the callers that have not called lately.
    pub fn prune(&self) {
        for rate in &self.rates {
            rate.limiter.retain_recent();
        }
    }
}

impl Caller {
    /// A caller that no rule applies to.
    pub fn unrestricted() -> Self {
        Policy::new(AccessFile::default()).caller(Principal::default(), None)
    }

    pub fn name(&self) -> Option<&Arc<str>> {
        self.principal.name.as_ref()
    }

    /// Whether some rule limits what it sees.
    pub fn is_restricted(&self) -> bool {
        self.allows.is_some() || !self.denies.is_empty()
    }

    /// Whether it may use an item that has these `names`. A deny rule wins over an allow rule.
    /// A command is also known by its tool's name, and a URI by its template.
    pub fn may(&self, addon: &AddonId, names: &[&str]) -> bool {
        let covered = |rules: &[Arc<Rule>]| rules.iter().any(|rule| rule.covers(addon, names));
        !covered(&self.denies) && self.allows.as_deref().is_none_or(covered)
    }

    /// Counts a call, or says how long to wait. A rule with a `name` counts each name by itself.
    pub fn count(&self, addon: &AddonId, names: &[&str], counted_as: &str) -> Result<(), Duration> {
        for RateRule { rule, limiter } in &self.rates {
            if !rule.covers(addon, names) {
                continue;
            }
            let name = if rule.name.is_some() { counted_as } else { "" };
            let key = RateKey { caller: self.principal.name.clone(), name: name.into() };
            if let Err(not_until) = limiter.check_key(&key) {
                return Err(not_until.wait_time_from(limiter.clock().now()));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::json;

    use super::*;

    fn parse(text: &str) -> anyhow::Result<AccessFile> {
        AccessFile::parse(text, "f".as_ref())
    }

    #[test]
    fn a_nested_claim_counts_however_it_is_written() {
        for claims in ["{ 'org.team' = 'red' }", "{ org.team = 'red' }", "{ org = { team = 'red' } }"] {
            let policy = Policy::new(parse(&format!("[[deny]]\nclaims = {claims}")).unwrap());
            let is_denied = |team| {
                let claims = json!({"org": {"team": [team], "size": 3}});
                policy.caller(Principal { claims, ..Principal::default() }, None).is_restricted()
            };
            assert_eq!((is_denied("red"), is_denied("blue")), (true, false), "{claims}");
        }
    }

    #[test]
    fn an_edit_gives_no_caller_a_fresh_allowance() {
        let policy = || Policy::new(parse("[[rate]]\nlimit = '1/h'").unwrap());
        let call = |policy: &Policy| {
            policy.caller(Principal::default(), None).count(&"a".parse().unwrap(), &["t"], "t")
        };
        let first = policy();
        assert!(call(&first).is_ok() && call(&policy().keeping_counts_of(&first)).is_err());
    }

    #[test]
    fn an_ambiguous_file_is_refused_and_no_text_of_it_is_quoted() {
        let key = format!("[[key]]\nname = 'a'\nsha256 = '{}'\n", "a".repeat(64));
        for (text, cause) in [
            ("[[deny]]\nclaims = { org.team = ['a', 'b'] }", "f:1: a claim takes one value"),
            (&key.repeat(2), "f:4: an earlier key has the same `sha256`"),
            ("key = 'hunter2'", "f:1: invalid type: string, expected"),
        ] {
            let error = format!("{:#}", parse(text).err().unwrap());
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
