//! What a client's settings outside an entry forbid: the whole server, or some of its tools.

use std::collections::BTreeSet;
use std::path::Path;

use hivemesh_addon_sdk::Value;

use super::client::Client;
use super::surroundings::Surroundings;
use super::variables::expanded;
use crate::manifest::as_clients_spell;
use crate::pattern::Pattern;

#[derive(Default)]
pub struct Restrictions {
    pub is_disabled: bool,
    /// `None` for all.
    pub include: Option<Vec<String>>,
    pub exclude: Vec<String>,
    /// The client would ask the user before some calls.
    pub asks: bool,
}

/// The server that restrictions are looked up for.
pub struct Subject<'a> {
    pub name: &'a str,
    pub entry: &'a Value,
}

impl Subject<'_> {
    /// Items of the lists go by `serverName`, `serverCommand` or `serverUrl`. An allowed name counts only if no item
    /// is of the server's own kind.
    fn is_barred(&self, allowed: &Value, denied: &Value) -> bool {
        let own_kind = if self.entry["url"].is_string() { "serverUrl" } else { "serverCommand" };
        let is_allowed = allowed.as_array().is_none_or(|items| {
            let has_own_kind = items.iter().any(|item| item.get(own_kind).is_some());
            items
                .iter()
                .any(|item| if has_own_kind { self.is_located_by(item) } else { self.is_named_by(item) })
        });
        let mut denied = denied.as_array().into_iter().flatten();
        !is_allowed || denied.any(|item| self.is_named_by(item) || self.is_located_by(item))
    }

    fn is_named_by(&self, item: &Value) -> bool {
        item == self.name || item["serverName"] == self.name
    }

    fn is_located_by(&self, item: &Value) -> bool {
        let words = |values: &[&Value]| -> Vec<String> {
            values
                .iter()
                .flat_map(|value| texts(value))
                .map(|word| expanded(word).unwrap_or_else(|_| word.to_owned()))
                .collect()
        };
        let command = words(&[&self.entry["command"], &self.entry["args"]]);
        let url_pattern = words(&[&item["serverUrl"]]).pop().map(Pattern::from);
        (!command.is_empty() && words(&[&item["serverCommand"]]) == command)
            || url_pattern
                .is_some_and(|pattern| words(&[&self.entry["url"]]).iter().any(|url| pattern.matches(url)))
    }
}

/// A list of texts, or a single one.
pub fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        single => single.as_str().into_iter().collect(),
    }
}

/// The patterns for what both lists admit. Where two patterns overlap only in part, that part is lost.
pub fn intersection(one: Option<Vec<String>>, other: Option<Vec<String>>) -> Option<Vec<String>> {
    let (Some(one), Some(other)) = (&one, &other) else { return one.or(other) };
    let mut both = BTreeSet::new();
    for (narrower, wider) in [(one, other), (other, one)] {
        let exact: BTreeSet<_> = wider.iter().collect();
        let patterns: Vec<_> =
            wider.iter().filter(|text| text.contains('*')).cloned().map(Pattern::from).collect();
        let is_within =
            |item: &&String| exact.contains(item) || patterns.iter().any(|pattern| pattern.matches(item));
        both.extend(narrower.iter().filter(is_within).cloned());
    }
    Some(both.into_iter().collect())
}

/// The patterns for the rest of a name, if `glob` is to match a name that begins with `prefix`. A `?` in the rest
/// becomes `*`.
fn after_prefix(glob: &str, prefix: &str) -> Vec<String> {
    let with_empty_stars = |rests: BTreeSet<&'_ str>| -> Vec<String> {
        rests.into_iter().flat_map(|rest| [rest, rest.trim_start_matches('*')]).map(String::from).collect()
    };
    let mut rests = with_empty_stars([glob].into());
    for letter in prefix.chars() {
        let advanced = rests.iter().filter_map(|rest| match rest.starts_with('*') {
            true => Some(rest.as_str()),
            false => rest.strip_prefix([letter, '?']),
        });
        rests = with_empty_stars(advanced.collect());
    }
    rests.iter().filter(|rest| !rest.is_empty()).map(|rest| rest.replace('?', "*")).collect()
}

impl Restrictions {
    /// `start` is the project that is in use.
    pub fn of(subject: &Subject, surroundings: &Surroundings, start: &Path) -> Self {
        let mut restrictions = Self::default();
        restrictions.add_opencode(subject.name, &surroundings.tool_rules);
        for settings in &surroundings.settings {
            match surroundings.client {
                Client::Zed => restrictions.add_zed(subject.name, settings),
                Client::VsCode => restrictions.add_vs_code(subject, settings),
                Client::Opencode | Client::Codex => {}
                // Files with `mcpServers` are not always in a place that tells their client.
                _ => {
                    restrictions.add_gemini(subject.name, settings);
                    restrictions.add_claude_code(subject, settings);
                    restrictions.add_claude_code(subject, &settings["projects"][&*start.to_string_lossy()]);
                }
            }
        }
        restrictions
    }

    fn add_gemini(&mut self, name: &str, settings: &Value) {
        for allowed in [&settings["mcp"]["allowed"], &settings["allowMCPServers"]].map(texts) {
            self.is_disabled |= !allowed.is_empty() && !allowed.contains(&name);
        }
        for excluded in [&settings["mcp"]["excluded"], &settings["excludeMCPServers"]].map(texts) {
            self.is_disabled |= excluded.contains(&name);
        }
        self.is_disabled |= settings["admin"]["mcp"]["enabled"] == false;
        let prefixes = [format!("mcp_{}_", as_clients_spell(name)), format!("{name}__")];
        for tool in [&settings["tools"]["exclude"], &settings["excludeTools"]].into_iter().flat_map(texts) {
            let own = prefixes.iter().find_map(|prefix| tool.strip_prefix(prefix));
            self.exclude.push(own.unwrap_or(tool).to_owned());
        }
    }

    fn add_vs_code(&mut self, subject: &Subject, settings: &Value) {
        for settings in [settings, &settings["settings"]] {
            let access = &settings["chat.mcp.access"];
            self.is_disabled |=
                settings["chat.mcp.enabled"] == false || access == "none" || access == "registry";
            self.is_disabled |=
                subject.is_barred(&settings["chat.mcp.allowedServers"], &settings["chat.mcp.deniedServers"]);
        }
    }

    fn add_claude_code(&mut self, subject: &Subject, settings: &Value) {
        let name = subject.name;
        let disabled = [&settings["disabledMcpServers"], &settings["disabledMcpjsonServers"]];
        self.is_disabled |= disabled.into_iter().flat_map(texts).any(|other| other == name);
        self.is_disabled |= subject.is_barred(&settings["allowedMcpServers"], &settings["deniedMcpServers"]);

        let server = format!("mcp__{}", as_clients_spell(name));
        let tools_of = |rule: &str| {
            if rule == server { vec!["*".to_owned()] } else { after_prefix(rule, &format!("{server}__")) }
        };
        self.exclude.extend(texts(&settings["permissions"]["deny"]).into_iter().flat_map(tools_of));
        self.asks |=
            texts(&settings["permissions"]["ask"]).into_iter().any(|rule| !tools_of(rule).is_empty());
    }

    fn add_zed(&mut self, name: &str, settings: &Value) {
        self.is_disabled |= settings["disable_ai"] == true;
        let agent = &settings["agent"];
        let profile_name = agent["default_profile"].as_str().unwrap_or("write");
        let profile = &agent["profiles"][profile_name];
        let tools = profile["context_servers"][name]["tools"].as_object();
        let switched = |on: bool| {
            tools.into_iter().flatten().filter(move |(_, state)| **state == on).map(|(tool, _)| tool.clone())
        };
        if !profile["enable_all_context_servers"].as_bool().unwrap_or(profile_name == "write") {
            self.include = intersection(self.include.take(), Some(switched(true).collect()));
        }
        self.exclude.extend(switched(false));

        let permissions = &agent["tool_permissions"];
        let prefix = format!("mcp:{name}:");
        let mut permitted = Vec::new();
        for (tool, rule) in permissions["tools"].as_object().into_iter().flatten() {
            match (tool.strip_prefix(&prefix), rule["default"].as_str()) {
                (Some(tool), Some("deny")) => self.exclude.push(tool.to_owned()),
                (Some(tool), Some(_)) => permitted.push(tool.to_owned()),
                _ => {}
            }
        }
        if permissions["default"] == "deny" {
            self.include = intersection(self.include.take(), Some(permitted));
        }
    }

    /// The last rule that matches a tool counts. What `include` and `exclude` cannot say stays forbidden.
    fn add_opencode(&mut self, name: &str, rules: &[(String, Value)]) {
        let prefix = format!("{}_", as_clients_spell(name));
        for (glob, action) in rules {
            let action = if action.is_object() { &action["*"] } else { action };
            let is_allowed = *action == true || action == "allow" || action == "ask";
            if action.is_null() || (is_allowed && glob.contains('?')) {
                continue;
            }
            for pattern in after_prefix(glob, &prefix) {
                self.asks |= action == "ask";
                match (is_allowed, &*pattern) {
                    (true, "*") => (self.include, self.exclude) = (None, Vec::new()),
                    (false, "*") => (self.include, self.exclude) = (Some(Vec::new()), Vec::new()),
                    (false, _) => self.exclude.push(pattern),
                    (true, _) => {
                        let allowed = Pattern::from(pattern.clone());
                        self.exclude.retain(|denied| !allowed.matches(denied));
                        self.include.iter_mut().for_each(|include| include.push(pattern.clone()));
                    }
                }
            }
        }
    }
}
