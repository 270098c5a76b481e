//! The rules of one version of the access file, and what they make of a caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use hivemesh_addon_sdk::{AddonId, Value};
use toml::Spanned;

use super::file::{File, Key, Limit, Rule};

/// Who someone has proved to be.
#[derive(Clone, Default)]
pub struct Principal {
    /// `key:NAME` or `jwt:SUBJECT`. `None` is the anonymous caller.
    pub name: Option<Arc<str>>,
    pub scopes: Vec<String>,
    pub claims: Value,
    pub expires: Option<SystemTime>,
}

type Limiter = DefaultKeyedRateLimiter<(Option<Arc<str>>, Box<str>)>;

pub struct Policy {
    /// By digest.
    pub keys: HashMap<String, Key>,
    operators: Vec<Arc<Rule>>,
    allows: Vec<Arc<Rule>>,
    denies: Vec<Arc<Rule>>,
    rates: Vec<(Arc<Rule>, Arc<Limiter>)>,
}

/// A principal with the rules that are about it, so that a call tests only addons and names.
pub struct Caller {
    pub principal: Principal,
    pub is_operator: bool,
    /// What proved it, for proving it again under later rules.
    pub(super) token: Option<Box<str>>,
    /// `None` where the file has no `[[allow]]`, so that all is allowed that is not denied.
    allows: Option<Vec<Arc<Rule>>>,
    denies: Vec<Arc<Rule>>,
    rates: Vec<(Arc<Rule>, Arc<Limiter>)>,
}

/// A name with dots is a claim of that very name, or else a path. TOML reads one without quotes as a table.
fn has_claim(claims: &Value, (name, wanted): (&String, &Value)) -> bool {
    let found = claims.get(name).or_else(|| name.split('.').try_fold(claims, |inside, key| inside.get(key)));
    found.is_some_and(|found| match wanted {
        Value::Object(inner) => inner.iter().all(|claim| has_claim(found, claim)),
        _ => found == wanted || found.as_array().is_some_and(|all| all.contains(wanted)),
    })
}

impl Rule {
    fn is_about(&self, who: &Principal) -> bool {
        self.caller.iter().all(|pattern| pattern.matches(who.name.as_deref().unwrap_or("anonymous")))
            && self.scope.iter().all(|scope| who.scopes.contains(scope))
            && self.claims.iter().all(|claim| has_claim(&who.claims, claim))
    }

    fn covers(&self, addon: &AddonId, names: &[&str]) -> bool {
        self.addon.iter().all(|it| it.matches(addon.as_str()))
            && self.name.iter().all(|it| names.iter().any(|name| it.matches(name)))
    }
}

impl Policy {
    pub fn new(file: File) -> Self {
        let shared = |rules: Vec<Spanned<Rule>>| {
            rules.into_iter().map(|rule| Arc::new(rule.into_inner())).collect::<Vec<_>>()
        };
        let rates = shared(file.rate).into_iter().filter_map(|rule| {
            let Limit(calls, time) = rule.limit?;
            Some((
                rule,
                Arc::new(RateLimiter::keyed(Quota::with_period(time / calls.get())?.allow_burst(calls))),
            ))
        });
        let keys = file.key.into_iter().map(Spanned::into_inner).map(|key| (key.sha256.to_lowercase(), key));
        Self {
            keys: keys.collect(),
            operators: shared(file.operator),
            allows: shared(file.allow),
            denies: shared(file.deny),
            rates: rates.collect(),
        }
    }

    /// A limit that an edit leaves as it was keeps its counts.
    pub fn after(mut self, earlier: Option<&Self>) -> Self {
        let mut unclaimed: Vec<_> = earlier.iter().flat_map(|it| &it.rates).collect();
        for (rule, limiter) in &mut self.rates {
            if let Some(at) = unclaimed.iter().position(|(old, _)| old == rule) {
                limiter.clone_from(&unclaimed.remove(at).1);
            }
        }
        self
    }

    /// Where nobody authenticates, whoever can reach the node operates it.
    pub fn caller(&self, principal: Principal, token: Option<&str>) -> Caller {
        let about = |rules: &[Arc<Rule>]| {
            rules.iter().filter(|rule| rule.is_about(&principal)).cloned().collect::<Vec<_>>()
        };
        Caller {
            is_operator: principal.name.is_none() || !about(&self.operators).is_empty(),
            token: token.map(Box::from),
            allows: (!self.allows.is_empty()).then(|| about(&self.allows)),
            denies: about(&self.denies),
            rates: self.rates.iter().filter(|(rule, _)| rule.is_about(&principal)).cloned().collect(),
            principal,
        }
    }

    /// Forgets the callers that have not called lately.
    pub fn prune(&self) {
        self.rates.iter().for_each(|(_, limiter)| limiter.retain_recent());
    }
}

impl Caller {
    /// One that no rule is about.
    pub fn unrestricted() -> Self {
        Policy::new(File::default()).caller(Principal::default(), None)
    }

    pub fn name(&self) -> Option<&Arc<str>> {
        self.principal.name.as_ref()
    }

    /// Whether some rule limits what it sees.
    pub fn is_restricted(&self) -> bool {
        self.allows.is_some() || !self.denies.is_empty()
    }

    /// A denial wins. A command goes by its tool's name too, and a URI by its template's.
    pub fn may(&self, addon: &AddonId, names: &[&str]) -> bool {
        let covered = |rules: &[Arc<Rule>]| rules.iter().any(|rule| rule.covers(addon, names));
        !covered(&self.denies) && self.allows.as_deref().is_none_or(covered)
    }

    /// Counts a call, or says how long to wait. A rule with a `name` counts each name by itself.
    pub fn count(&self, addon: &AddonId, names: &[&str], counted_as: &str) -> Result<(), Duration> {
        self.rates.iter().filter(|(rule, _)| rule.covers(addon, names)).try_for_each(|(rule, limiter)| {
            let key = (self.principal.name.clone(), rule.name.as_ref().map_or("", |_| counted_as).into());
            limiter.check_key(&key).map_err(|later| later.wait_time_from(limiter.clock().now()))
        })
    }
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::json;

    use super::*;

    fn parse(text: &str) -> Result<File, String> {
        File::parse(text, "f".as_ref()).map_err(|error| format!("{error:#}"))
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
        assert!(call(&first).is_ok() && call(&policy().after(Some(&first))).is_err());
    }

    #[test]
    fn an_ambiguous_file_is_refused_and_no_text_of_it_is_quoted() {
        let key = format!("[[key]]\nname = 'a'\nsha256 = '{}'\n", "a".repeat(64));
        for (text, cause) in [
            ("[[deny]]\nclaims = { org.team = ['a', 'b'] }", "f:1: a claim takes one value"),
            (&key.repeat(2), "f:4: an earlier key has the same `sha256`"),
            ("key = 'hunter2'", "f:1: invalid type: string, expected"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
