//! One entry of a server list, as a manifest's keys. A key that changes behaviour is honoured or reported, and one
//! that restricts is applied, or the entry is down.

use std::collections::BTreeMap;
use std::path::Path;

use hivemesh_addon_sdk::{Value, json};

use super::list_file::{ListFile, plain_key};
use super::restrictions::{Restrictions, intersection};
use super::variables::{Variables, literal, map_texts};
use super::{EntryExtras, ListedEntry, ListedServer};
use crate::manifest::{Document, Problem, Severity, Unset};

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

    pub fn take_rest(&mut self) -> BTreeMap<String, (String, Value)> {
        std::mem::take(&mut self.0)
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
        let extras = EntryExtras {
            name: Some(self.name.to_owned()),
            is_forbidden: self.problems.iter().any(|problem| problem.severity == Severity::Error),
            problems: self.problems,
            exclude_if_present,
        };
        ListedServer::Entry(ListedEntry { document: self.document, extras })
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
    pub fn take_flag(&mut self, key: &str) -> Option<bool> {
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
}
