//! The access file: who the callers are, and what each may do. A key that is not known is an error here, because
//! a misspelt condition would widen a rule.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde::Deserialize;
use toml::Spanned;

use crate::pattern::Pattern;
use crate::text_file::LineIndex;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessFile {
    pub key: Vec<Spanned<ApiKey>>,
    pub jwt: Option<Spanned<Jwt>>,
    pub operator: Vec<Spanned<Rule>>,
    pub allow: Vec<Spanned<Rule>>,
    pub deny: Vec<Spanned<Rule>>,
    pub rate: Vec<Spanned<Rule>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiKey {
    pub name: String,
    pub sha256: String,
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    pub issuer: String,
    /// This endpoint's public URL.
    pub resource: String,
    /// What a token's `aud` must have, if not `resource`.
    pub audience: Option<String>,
    pub jwks: String,
    /// What clients are told to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// Every condition that is given must hold.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub caller: Option<Pattern>,
    pub scope: Option<String>,
    #[serde(default)]
    pub claims: BTreeMap<String, serde_json::Value>,
    pub addon: Option<Pattern>,
    pub name: Option<Pattern>,
    pub limit: Option<RateLimit>,
}

/// The table that a rule is in.
#[derive(Clone, Copy, PartialEq)]
enum RuleKind {
    Operator,
    Allow,
    Deny,
    Rate,
}

/// A number of calls per period, as in `100/m`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct RateLimit {
    pub calls: NonZeroU32,
    pub period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error(r#"a limit is calls per time, such as "100/m" or "5/10s""#)]
pub struct ParseRateLimitError;

impl TryFrom<String> for RateLimit {
    type Error = ParseRateLimitError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.to_lowercase();
        let (calls, period) = text.split_once('/').ok_or(ParseRateLimitError)?;
        let calls: NonZeroU32 = calls.trim().parse().map_err(|_| ParseRateLimitError)?;
        // A unit alone means one of it.
        let period = humantime::parse_duration(period)
            .or_else(|_| humantime::parse_duration(&format!("1{}", period.trim())))
            .map_err(|_| ParseRateLimitError)?;
        if (period / calls.get()).is_zero() {
            return Err(ParseRateLimitError);
        }
        Ok(Self { calls, period })
    }
}

impl AccessFile {
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let lines = LineIndex::new(text);
        let at = |offset: usize| format!("{}:{}", path.display(), lines.line_at(offset));
        let file: Self = match toml::from_str(text) {
            Ok(file) => file,
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                bail!("{}: {}", at(offset), without_quoted_string(error.message()))
            }
        };
        // An empty policy must be explicit, as in `key = []`. A file with only comments was more likely truncated.
        ensure!(
            text.parse::<toml::Table>().is_ok_and(|entries| !entries.is_empty()),
            "{} is empty, so it would let everyone do everything: `hivemesh key NAME` prints an entry",
            path.display()
        );
        let mut digests = BTreeSet::new();
        for key in &file.key {
            let sha256 = &key.get_ref().sha256;
            let is_new = digests.insert(sha256.to_lowercase());
            ensure!(is_new, "{}: an earlier key has the same `sha256`", at(key.span().start));
            let is_digest = sha256.len() == 64 && sha256.bytes().all(|byte| byte.is_ascii_hexdigit());
            ensure!(
                is_digest,
                "{}: `sha256` must be the key's digest, as `hivemesh key` prints it",
                at(key.span().start)
            );
        }
        if let Some(jwt) = &file.jwt {
            jwt.get_ref().check().with_context(|| at(jwt.span().start))?;
        }
        for (kind, rules) in [
            (RuleKind::Operator, &file.operator),
            (RuleKind::Allow, &file.allow),
            (RuleKind::Deny, &file.deny),
            (RuleKind::Rate, &file.rate),
        ] {
            for rule in rules {
                rule.get_ref().check(kind).with_context(|| at(rule.span().start))?;
            }
        }
        Ok(file)
    }

    pub fn has_credentials(&self) -> bool {
        !self.key.is_empty() || self.jwt.is_some()
    }
}

/// Removes the string that a parser's message quotes, which may be an API key that was put in the wrong place.
fn without_quoted_string(message: &str) -> String {
    match (message.split_once(" string \""), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => format!("{before} string{after}"),
        _ => message.to_owned(),
    }
}

/// Whether a claim has no list in it. A list is ambiguous: it could mean any of its values or all of them.
fn is_single(claim: &serde_json::Value) -> bool {
    !claim.is_array()
        && claim.as_object().is_none_or(|members| !members.is_empty() && members.values().all(is_single))
}

impl Jwt {
    fn check(&self) -> Result<()> {
        let has_host = Url::parse(&self.resource).is_ok_and(|url| url.has_host());
        ensure!(has_host, "`resource` must be the URL that clients connect to");
        let jwks = Url::parse(&self.jwks).context("`jwks` is not a URL")?;
        ensure!(
            crate::net::http_client::is_private(&jwks),
            "`jwks` must be https, or anyone on the way could sign tokens"
        );
        let is_scope_byte = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
        ensure!(self.scopes.iter().all(|scope| scope.bytes().all(is_scope_byte)), "a scope is one word");
        Ok(())
    }
}

impl Rule {
    fn check(&self, kind: RuleKind) -> Result<()> {
        let is_qualified = |pattern: &Pattern| {
            ["", "anonymous"].contains(&pattern.head())
                || ["key:", "jwt:"].iter().any(|kind| pattern.head().starts_with(kind))
        };
        ensure!(self.caller.iter().all(is_qualified), "a `caller` is key:NAME, jwt:SUBJECT or anonymous");
        ensure!(
            self.limit.is_some() == (kind == RuleKind::Rate),
            "[[rate]] needs a `limit`, and nothing else has one"
        );
        ensure!(self.claims.values().all(is_single), "a claim takes one value: write a rule for each");
        let selects_callers = self.caller.is_some() || self.scope.is_some() || !self.claims.is_empty();
        match kind {
            RuleKind::Operator => ensure!(
                selects_callers && self.addon.is_none() && self.name.is_none(),
                "[[operator]] takes `caller`, `scope` or `claims`"
            ),
            RuleKind::Allow => ensure!(
                self.addon.is_some(),
                r#"[[allow]] needs an `addon`, so that an override does not inherit it; "*" is any"#
            ),
            RuleKind::Deny | RuleKind::Rate => {}
        }
        Ok(())
    }
}
