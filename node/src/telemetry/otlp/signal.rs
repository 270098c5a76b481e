//! The three kinds of telemetry, and the variables that apply to each.

use std::fmt::{self, Display, Formatter};

use crate::telemetry::variables;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Metrics,
    Logs,
}

impl Display for Signal {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
            Self::Logs => "logs",
        })
    }
}

impl Signal {
    /// The name of an exporter setting's variable for this signal alone.
    pub fn own_variable(self, setting: &str) -> String {
        format!("OTEL_EXPORTER_OTLP_{self}_{setting}").to_uppercase()
    }

    /// The name of the variable that applies: this signal's own if it is set, or else the one for all signals.
    pub fn variable(self, setting: &str) -> String {
        let own = self.own_variable(setting);
        if variables::text(&own).is_some() { own } else { shared_variable(setting) }
    }

    /// Reads this signal's own variable, or the one for all signals if that gives no usable value.
    pub fn read<T>(self, setting: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        read(&self.own_variable(setting)).or_else(|| read(&shared_variable(setting)))
    }

    pub fn is_exported(self) -> bool {
        if variables::flag("OTEL_SDK_DISABLED") {
            return false;
        }
        let supported: &[_] = match self {
            // `/metrics` is always served.
            Self::Metrics => &["otlp", "prometheus", "none"],
            Self::Traces | Self::Logs => &["otlp", "none"],
        };
        let exporters = variables::choices(&format!("OTEL_{self}_EXPORTER").to_uppercase(), supported);
        if exporters.is_empty() {
            return self.read("ENDPOINT", variables::text).is_some();
        }
        exporters.contains(&"otlp")
    }
}

fn shared_variable(setting: &str) -> String {
    format!("OTEL_EXPORTER_OTLP_{setting}")
}
