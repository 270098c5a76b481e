//! Which of an addon's tools are published, and what is changed in them: `include`, `exclude` and `[rewrite]`.

use std::collections::{BTreeMap, HashSet};

use hivemesh_addon_sdk::{Json, Object};
use serde_json::Value;

use super::fields::Fields;
use super::keys::REWRITE_KEYS;
use super::value::{ValueError, table, text, texts, tool_name};
use crate::pattern::Pattern;

/// It goes by the addon's own names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// `None` for all.
    pub include: Option<Vec<Pattern>>,
    pub exclude: Vec<Pattern>,
    /// From a setting for all the servers of a list, so it is no mistake if one matches nothing.
    pub exclude_if_present: Vec<Pattern>,
    pub rewrites: BTreeMap<String, Rewrite>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewrite {
    pub name: Option<String>,
    pub description: Option<String>,
    /// Taken out of the schema, and set on every call.
    pub arguments: Object,
}

impl Selection {
    pub fn admits(&self, tool: &str) -> bool {
        let matches = |pattern: &Pattern| pattern.matches(tool);
        self.include.as_ref().is_none_or(|include| include.iter().any(matches))
            && !self.exclude.iter().chain(&self.exclude_if_present).any(matches)
            && !self.exclude_if_present.iter().any(|pattern| pattern.matches(&as_clients_spell(tool)))
    }

    /// It compares the patterns as texts, so it errs towards `true`.
    pub fn may_withhold_more_than(&self, earlier: &Self) -> bool {
        let has_new =
            |now: &[Pattern], before: &[Pattern]| now.iter().any(|pattern| !before.contains(pattern));
        let includes_less = match (&self.include, &earlier.include) {
            (Some(now), Some(before)) => has_new(before, now),
            (now, _) => now.is_some(),
        };
        let fixes_more = self.rewrites.iter().any(|(tool, Rewrite { arguments, .. })| {
            !arguments.is_empty()
                && earlier.rewrites.get(tool).is_none_or(|before| before.arguments != *arguments)
        });
        includes_less
            || fixes_more
            || has_new(&self.exclude, &earlier.exclude)
            || has_new(&self.exclude_if_present, &earlier.exclude_if_present)
    }

    pub(super) fn read(fields: &mut Fields) -> Self {
        let include = fields.take("include", patterns);
        let exclude = fields.take("exclude", patterns).unwrap_or_default();
        let mut rewrites = BTreeMap::new();
        let mut new_names = HashSet::new();
        for (tool, members) in fields.take_unexpanded("rewrite", table).unwrap_or_default() {
            let label = format!("the rewrite of {tool}");
            let Value::Object(members) = members else {
                fields.error("rewrite", format!("{label} must be a table"), fields.example("rewrite"));
                continue;
            };
            let Some(rewrite) = fields.within("rewrite", &label, REWRITE_KEYS, members, rewrite) else {
                continue;
            };
            if let Some(name) = &rewrite.name
                && !new_names.insert(name.clone())
            {
                fields.error("rewrite", format!("two tools are renamed to {name}"), "give each its own name");
            }
            rewrites.insert(tool, rewrite);
        }
        fields.refuse_misspellings_of(&["include", "exclude", "rewrite"]);
        Self { include, exclude, exclude_if_present: Vec::new(), rewrites }
    }
}

/// A name with `_` for each character that clients do not take in a tool's.
pub fn as_clients_spell(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn patterns(value: Value) -> Result<Vec<Pattern>, ValueError> {
    Ok(texts(value)?.iter().map(|text| text.trim().to_owned().into()).collect())
}

fn rewrite(fields: &mut Fields) -> Option<Rewrite> {
    let arguments = fields.take("arguments", table).unwrap_or_default();
    let rewrite = Rewrite {
        name: fields.take("name", tool_name),
        description: fields.take("description", text),
        arguments: arguments.into_iter().map(|(name, value)| (name, Json::from(value))).collect(),
    };
    fields.refuse_other_keys();
    Some(rewrite)
}
