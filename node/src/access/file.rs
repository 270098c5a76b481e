//! The access file: who the callers are, and what each may do. A key that is not known is an error here, because
//! a misspelt condition would widen a rule.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::Spanned;

use crate::pattern::Pattern;
use crate::text_file::read_text;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub key: Vec<Spanned<Key>>,
    pub jwt: Option<Spanned<Jwt>>,
    pub operator: Vec<Spanned<Rule>>,
    pub allow: Vec<Spanned<Rule>>,
    pub deny: Vec<Spanned<Rule>>,
    pub rate: Vec<Spanned<Rule>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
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
    pub limit: Option<Limit>,
}

/// So many calls in so much time, as in `100/m`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Limit(pub NonZeroU32, pub Duration);

impl TryFrom<String> for Limit {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let limit = text.to_lowercase().split_once('/').and_then(|(calls, time)| {
            let time = humantime::parse_duration(time)
                .or_else(|_| humantime::parse_duration(&format!("1{}", time.trim())));
            Some(Self(calls.trim().parse().ok()?, time.ok()?))
        });
        limit
            .filter(|Self(calls, time)| !(*time / calls.get()).is_zero())
            .ok_or(r#"a limit is calls per time, such as "100/m" or "5/10s""#)
    }
}

impl File {
    pub fn text(path: &Path) -> Result<String> {
        read_text(path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let at = |offset: usize| format!("{}:{}", path.display(), text[..offset].matches('\n').count() + 1);
        let file: Self = match toml::from_str(text) {
            Ok(file) => file,
            Err(error) => {
                bail!("{}: {}", at(error.span().map_or(0, |span| span.start)), unquoted(error.message()))
            }
        };
        // `key = []` and the like say so on purpose. A file with nothing but comments has more likely been cut short.
        ensure!(
            text.parse::<toml::Table>().is_ok_and(|entries| !entries.is_empty()),
            "{} is empty, so it would let everyone do everything: `hivemesh key NAME` prints an entry",
            path.display()
        );
        let mut digests = BTreeSet::new();
        for key in &file.key {
            let is_new = digests.insert(key.get_ref().sha256.to_lowercase());
            ensure!(is_new, "{}: an earlier key has the same `sha256`", at(key.span().start));
            let is_digest = key.get_ref().sha256.len() == 64
                && key.get_ref().sha256.bytes().all(|it| it.is_ascii_hexdigit());
            ensure!(
                is_digest,
                "{}: `sha256` must be the key's digest, as `hivemesh key` prints it",
                at(key.span().start)
            );
        }
        file.jwt.iter().try_for_each(|jwt| jwt.get_ref().check().with_context(|| at(jwt.span().start)))?;
        for (table, rules) in
            [("operator", &file.operator), ("allow", &file.allow), ("deny", &file.deny), ("rate", &file.rate)]
        {
            rules
                .iter()
                .try_for_each(|rule| rule.get_ref().check(table).with_context(|| at(rule.span().start)))?;
        }
        Ok(file)
    }

    pub fn has_credentials(&self) -> bool {
        !self.key.is_empty() || self.jwt.is_some()
    }
}

/// A string in the wrong place may be a key.
fn unquoted(message: &str) -> String {
    match (message.split_once(" string \""), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => format!("{before} string{after}"),
        _ => message.to_owned(),
    }
}

/// A list could mean any of its values or all of them.
fn is_single(claim: &serde_json::Value) -> bool {
    !claim.is_array() && claim.as_object().is_none_or(|it| !it.is_empty() && it.values().all(is_single))
}

impl Jwt {
    fn check(&self) -> Result<()> {
        let resource = reqwest::Url::parse(&self.resource).ok().filter(reqwest::Url::has_host);
        ensure!(resource.is_some(), "`resource` must be the URL that clients connect to");
        let jwks = reqwest::Url::parse(&self.jwks).context("`jwks` is not a URL")?;
        ensure!(
            crate::net::http_client::is_private(&jwks),
            "`jwks` must be https, or anyone on the way could sign tokens"
        );
        ensure!(
            self.scopes.iter().all(|it| it.bytes().all(|it| it.is_ascii_graphic() && !b"\"\\".contains(&it))),
            "a scope is one word"
        );
        Ok(())
    }
}

impl Rule {
    fn check(&self, table: &str) -> Result<()> {
        let is_qualified = |it: &Pattern| {
            ["", "anonymous"].contains(&it.head())
                || ["key:", "jwt:"].iter().any(|kind| it.head().starts_with(kind))
        };
        ensure!(self.caller.iter().all(is_qualified), "a `caller` is key:NAME, jwt:SUBJECT or anonymous");
        ensure!(
            self.limit.is_some() == (table == "rate"),
            "[[rate]] needs a `limit`, and nothing else has one"
        );
        ensure!(self.claims.values().all(is_single), "a claim takes one value: write a rule for each");
        let says_who = self.caller.is_some() || self.scope.is_some() || !self.claims.is_empty();
        match table {
            "operator" => ensure!(
                says_who && self.addon.is_none() && self.name.is_none(),
                "[[operator]] takes `caller`, `scope` or `claims`"
            ),
            "allow" => ensure!(
                self.addon.is_some(),
                r#"[[allow]] needs an `addon`, so that an override does not inherit it; "*" is any"#
            ),
            _ => {}
        }
        Ok(())
    }
}
