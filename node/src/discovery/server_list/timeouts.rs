//! An entry's time limits, in its client's units.

use std::time::Duration;

use hivemesh_addon_sdk::Value;

use super::client::Client;
use super::entry::EntryReader;
use crate::manifest::Severity;

impl EntryReader<'_> {
    pub fn add_timeouts(&mut self) {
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
}
