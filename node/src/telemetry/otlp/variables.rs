//! The standard `OTEL_*` variables. An error names the variable, and never quotes a value that may be a secret.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy)]
pub enum Signal {
    Traces,
    Metrics,
    Logs,
}

/// An empty variable is not set.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn is_true(name: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub fn number(name: &str, default: usize) -> Result<usize> {
    let number = variable(name).map_or(Some(default), |text| text.parse().ok().filter(|it| *it > 0));
    number.with_context(|| format!("{name} must be a whole number above 0"))
}

pub fn milliseconds(name: &str, default: usize) -> Result<Duration> {
    Ok(Duration::from_millis(number(name, default)? as u64))
}

/// `key=value,key=value`, with percent escapes.
pub fn pairs(name: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let text = variable(name).unwrap_or_default();
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').map(|(key, value)| (decode(key), decode(value))));
    pairs
        .collect::<Option<_>>()
        .with_context(|| format!("{name} must be key=value pairs, with commas between"))
}

impl Signal {
    pub fn name(self) -> &'static str {
        ["traces", "metrics", "logs"][self as usize]
    }

    /// The name of the variable for this signal alone.
    pub fn own(self, setting: &str) -> String {
        format!("OTEL_EXPORTER_OTLP_{}_{setting}", self.name().to_uppercase())
    }

    /// The name of the variable that applies: this signal's own if it is set, or else the one for all.
    pub fn setting(self, setting: &str) -> String {
        let own = self.own(setting);
        if variable(&own).is_some() { own } else { format!("OTEL_EXPORTER_OTLP_{setting}") }
    }

    pub fn is_wanted(self) -> Result<bool> {
        let name = format!("OTEL_{}_EXPORTER", self.name().to_uppercase());
        Ok(match variable(&name).map(|it| it.to_lowercase()).as_deref() {
            _ if is_true("OTEL_SDK_DISABLED") => false,
            Some("otlp") => true,
            Some("none") => false,
            // `/metrics` is always there.
            Some("prometheus") if matches!(self, Self::Metrics) => false,
            Some(other) => bail!("{name} is {other:?}, and hivemesh knows `otlp` and `none`"),
            None => variable(&self.setting("ENDPOINT")).is_some(),
        })
    }
}
