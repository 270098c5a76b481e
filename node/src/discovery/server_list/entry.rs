//! One entry of a server list, as a manifest's keys. A key that changes behaviour is honoured or reported, and one
//! that restricts is applied, or the entry is down.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use hivemesh_addon_sdk::{Value, json};

use super::ListedServer;
use super::client::Client;
use super::list_file::{ListFile, plain_key};
use super::restrictions::{Restrictions, intersection, texts};
use super::variables::{Variables, literal, map_texts};
use crate::manifest::{Document, Problem, Severity, Unset, nearest};

const KNOWN_KEYS: &[&str] =
    &["command", "args", "env", "envFile", "cwd", "url", "headers", "timeout", "hivemesh"];
const INCLUDE_KEYS: &[&str] = &["includeTools", "enabledTools", "allowedTools"];
const EXCLUDE_KEYS: &[&str] = &["excludeTools", "disabledTools", "blockedTools"];
const SWITCH_KEYS: &[&str] = &["disabled", "enabled", "sandboxEnabled"];
/// Keys that restrict in a way that hivemesh has no equal of, each with what it asks for.
const UNSUPPORTED_KEYS: &[(&str, &str)] = &[
    ("headersHelper", "headers from a program"),
    ("http_headers_helper", "headers from a program"),
    ("omit_tools_from", "tools that are hidden in some places"),
    ("experimental_environment", "another machine"),
    ("environment_id", "another machine"),
];
const LOGIN_KEYS: &[&str] = &[
    "oauth",
    "auth",
    "scopes",
    "oauth_resource",
    "authProviderType",
    "targetAudience",
    "targetServiceAccount",
];
/// Keys that mean something only to a client, or that only skip its confirmations. The transport is detected.
#[rustfmt::skip]
const IGNORED_KEYS: &[&str] = &[
    "type", "transport", "transporttype", "source", "name", "gallery", "dev", "settings", "remote", "required", "sandbox",
    "autoapprove", "alwaysallow", "trust", "alwaysload", "watchpaths", "supportsparalleltoolcalls", "$schema",
];

pub struct EntryReader<'a> {
    pub name: &'a str,
    pub line: usize,
    /// The path of the server list.
    pub path: &'a Path,
    pub list: &'a ListFile,
    pub variables: Variables<'a>,
    pub unset: Unset,
    pub members: Members,
    pub document: Document,
    pub problems: Vec<Problem>,
}

/// The keys that have not been taken yet, each as it is written and with its value.
#[derive(Default)]
pub struct Members(BTreeMap<String, (String, Value)>);

impl Members {
    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.0.remove(&plain_key(key)).map(|(_, value)| value)
    }
}

impl EntryReader<'_> {
    pub fn read(mut self, id: String, value: Value, mut restrictions: Restrictions) -> ListedServer {
        let Value::Object(members) = value else {
            self.report(Severity::Warning, "is not an object", "it is left out");
            return ListedServer::Skipped(self.problems);
        };
        self.add_members(members);
        let switches = ["enabled", "isActive"].map(|key| self.take_flag(key));
        if self.take_flag("disabled") == Some(true)
            || switches.contains(&Some(false))
            || restrictions.is_disabled
        {
            return ListedServer::Disabled(self.name.to_owned());
        }
        self.set("id", json!(id));
        self.set("type", json!("mcp-bridge"));
        self.set("prefix", literal(if self.name.is_empty() { &id } else { self.name }).into());
        for key in ["description", "version"] {
            if let Some(value) = self.members.take(key) {
                self.set(key, value);
            }
        }
        if !self.add_server() {
            return ListedServer::Skipped(self.problems);
        }
        self.add_timeouts();
        let exclude_if_present = std::mem::take(&mut restrictions.exclude);
        self.add_tool_lists(&mut restrictions);
        if restrictions.include.as_ref().is_some_and(Vec::is_empty)
            || exclude_if_present.iter().any(|all| all == "*")
        {
            self.report(Severity::Warning, "has all its tools turned off", "the list's settings admit none");
        }
        self.add_own_keys(restrictions);
        self.report_variables();
        self.report_other_keys();
        ListedServer::Entry {
            name: self.name.to_owned(),
            document: self.document,
            problems: self.problems,
            exclude_if_present,
        }
    }

    pub fn add_members(&mut self, members: serde_json::Map<String, Value>) {
        for (key, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
            if let Some((other, earlier)) =
                self.members.0.insert(plain_key(&key), (key.clone(), value.clone()))
                && other != key
                && earlier != value
            {
                self.report(Severity::Error, &format!("has both `{other}` and `{key}`"), "keep one");
            }
        }
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.document.set(key, self.line, value);
    }

    pub fn report(&mut self, severity: Severity, what: &str, hint: &str) {
        let problem = Problem::error(self.line, format!("the server {:?} {what}", self.name), hint);
        self.problems.push(Problem { severity, ..problem });
    }

    /// A file of secrets is missing wherever their variables are.
    pub fn severity_of_missing_secrets(&self) -> Severity {
        if self.unset == Unset::IsAssumed { Severity::Warning } else { Severity::Error }
    }

    /// It may be in quotes, and in any letter case.
    fn take_flag(&mut self, key: &str) -> Option<bool> {
        let flag =
            self.members.take(key)?.to_string().trim_matches('"').trim().to_ascii_lowercase().parse().ok();
        if flag.is_none() {
            self.report(
                Severity::Error,
                &format!("has a `{key}` that is neither true nor false"),
                "write one of them",
            );
        }
        flag
    }

    fn add_timeouts(&mut self) {
        if let Some(value) = self.members.take("timeout") {
            match self.list.client.timeout_rule() {
                Some(rule) if rule.limits_start => {
                    self.set_times("timeout", &value, rule.unit, &["timeout", "start-timeout"])
                }
                Some(rule) => self.set_times("timeout", &value, rule.unit, &["timeout"]),
                None => {
                    let hint = r#"it is ignored; write "hivemesh": {"timeout": "30s"}"#;
                    self.report(
                        Severity::Warning,
                        "has a `timeout`, which some clients give in seconds and some in ms",
                        hint,
                    );
                }
            }
        } else if let Some(default) = self.list.settings.get("context_server_timeout") {
            self.set_times("context_server_timeout", default, Duration::from_secs(1), &["timeout"]);
        }
        for (key, unit, target) in [
            ("startup_timeout_ms", Duration::from_millis(1), "start-timeout"),
            ("startup_timeout_sec", Duration::from_secs(1), "start-timeout"),
            ("tool_timeout_sec", Duration::from_secs(1), "timeout"),
        ] {
            if let Some(value) = self.members.take(key) {
                self.set_times(key, &value, unit, &[target]);
            }
        }
    }

    fn set_times(&mut self, key: &str, value: &Value, unit: Duration, targets: &[&str]) {
        let count = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let milliseconds = count.map_or(0, |count| (count * unit.as_secs_f64() * 1000.0).round() as u64);
        // Claude Code takes a smaller number for a mistake.
        let least = if self.list.client == Client::ClaudeCode { 1000 } else { 1 };
        if milliseconds < least {
            self.report(
                Severity::Warning,
                &format!("has a `{key}` that is no time of {least} ms or more"),
                "it is ignored",
            );
            return;
        }
        for target in targets {
            self.set(target, format!("{milliseconds}ms").into());
        }
    }

    fn add_tool_lists(&mut self, restrictions: &mut Restrictions) {
        for key in INCLUDE_KEYS {
            let names = self.members.take(key).map(|value| self.tool_names(key, &value));
            restrictions.include = intersection(restrictions.include.take(), names);
        }
        for key in EXCLUDE_KEYS {
            let names = self.members.take(key).map(|value| self.tool_names(key, &value));
            restrictions.exclude.extend(names.unwrap_or_default());
        }
        let asks = |mode: &Value| mode.is_string() && mode != "auto" && mode != "approve";
        match self.members.take("tools") {
            Some(Value::Object(by_name)) if self.list.client == Client::Codex => {
                for (tool, settings) in by_name {
                    restrictions.asks |= asks(&settings["approval_mode"]);
                    if settings["enabled"] == false {
                        restrictions.exclude.push(tool);
                    }
                }
            }
            Some(names) => {
                restrictions.include =
                    intersection(restrictions.include.take(), Some(self.tool_names("tools", &names)))
            }
            None => {}
        }
        restrictions.asks |= self.members.take("default_tools_approval_mode").is_some_and(|mode| asks(&mode));
    }

    fn tool_names(&mut self, key: &str, value: &Value) -> Vec<String> {
        let names = texts(value);
        if names.len() != value.as_array().map_or(1, Vec::len) {
            self.report(
                Severity::Error,
                &format!("has a `{key}` that is not a list of names"),
                r#"write ["one", "other"]"#,
            );
        }
        // Gemini CLI allows `name(arguments)`, and goes by the name.
        names.iter().map(|name| literal(name.split('(').next().unwrap_or_default())).collect()
    }

    /// Adds the `hivemesh` object. Its keys replace the entry's, but it lifts no restriction.
    fn add_own_keys(&mut self, Restrictions { mut include, mut exclude, asks, .. }: Restrictions) {
        let own = self
            .members
            .take("hivemesh")
            .map(|own| map_texts(own, &mut |text| self.variables.rewrite_text(text)));
        let own = match own {
            Some(Value::Object(own)) => own,
            None => serde_json::Map::new(),
            Some(_) => {
                return self.report(
                    Severity::Error,
                    "has a `hivemesh` that is not an object",
                    "it takes a manifest's keys",
                );
            }
        };
        for (key, value) in own {
            match &*plain_key(&key) {
                "include" => include = intersection(include, Some(self.tool_names("include", &value))),
                "exclude" => exclude.extend(self.tool_names("exclude", &value)),
                _ => self.document.merge(&key, self.line, value),
            }
        }
        if let Some(include) = include {
            self.set("include", include.into());
        }
        if !exclude.is_empty() {
            self.set("exclude", exclude.into());
        }
        if asks {
            let hint = "hivemesh does not ask: set that in the client for hivemesh, or exclude those tools";
            self.report(Severity::Warning, "has tools that its client asks about before a call", hint);
        }
    }

    fn report_variables(&mut self) {
        let folders = self.variables.folders;
        if self.variables.uses_workspace && folders.holds_home(&folders.workspace) {
            let what = "uses the workspace folder, which would be the whole home folder";
            self.report(Severity::Error, what, "start hivemesh in a project's folder, or name the folder");
        }
        if let Some(error) = self.variables.unreadable.take() {
            let what = format!("takes a value from a file that cannot be read: {error}");
            self.report(self.severity_of_missing_secrets(), &what, "its path starts from the list's folder");
        }
    }

    fn report_other_keys(&mut self) {
        const REMOVE: &str = "to run it without, remove that key";
        if self.take_flag("sandboxEnabled") == Some(true) {
            self.report(Severity::Error, "has `sandboxEnabled`, and hivemesh has no sandbox", REMOVE);
        }
        for (key, asks_for) in UNSUPPORTED_KEYS {
            if self.members.take(key).is_some_and(|value| value != "local" && value != json!([])) {
                self.report(Severity::Error, &format!("has `{key}`, which asks for {asks_for}"), REMOVE);
            }
        }
        let logins: Vec<_> = LOGIN_KEYS
            .iter()
            .filter(|key| self.members.take(key).is_some_and(|value| value != false))
            .collect();
        if let Some(key) = logins.first() {
            let hint = "if it needs a login, put a token in its `headers`";
            self.report(Severity::Warning, &format!("has `{key}`, and hivemesh does no browser login"), hint);
        }

        for (plain, (key, value)) in std::mem::take(&mut self.members.0) {
            if !IGNORED_KEYS.contains(&&*plain) && !key.starts_with(['_', '/', '#']) {
                let (severity, hint) = judge_unknown_key(&key, &value);
                self.report(severity, &format!("has the unknown key `{key}`"), &hint);
            }
        }
    }
}

/// With a hint. One that may be meant to restrict is an error.
fn judge_unknown_key(key: &str, value: &Value) -> (Severity, String) {
    let plain = plain_key(key);
    if ["include", "exclude", "rewrite"].contains(&&*plain) {
        return (Severity::Error, "put it under `hivemesh`".to_owned());
    }
    let restricting = [INCLUDE_KEYS, EXCLUDE_KEYS, SWITCH_KEYS, &["hivemesh"]].concat();
    if let Some(meant) =
        restricting.iter().find(|known| strsim::damerau_levenshtein(&plain, &plain_key(known)) == 1)
    {
        return (Severity::Error, format!("did you mean `{meant}`?"));
    }
    if plain.contains("tool") && (value.is_array() || value.is_object()) {
        return (Severity::Error, "it may restrict tools: use `includeTools` or `excludeTools`".to_owned());
    }
    match nearest(key, KNOWN_KEYS.iter().copied()) {
        Some(near) => (Severity::Warning, format!("did you mean `{near}`?")),
        None => (Severity::Warning, "it is ignored".to_owned()),
    }
}
