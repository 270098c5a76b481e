//! When an addon or a server that does not answer is given up on.

use std::time::Duration;

use humantime::format_duration;

/// With no call to be busy with, it counts as hung after this long.
const MAX_IDLE_SILENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Unresponsive {
    #[error("it was not ready within its `start-timeout` of {}", format_duration(*.0))]
    AtStart(Duration),
    #[error("it answered no health check for {} s", .0.as_secs())]
    ToHealthChecks(Duration),
}

/// How long a health check has gone unanswered. It is counted in rounds and not by the clock, so that a node that
/// was frozen does not blame its addons.
pub struct Silence {
    length: Duration,
    call_timeout: Duration,
}

impl Silence {
    pub const ROUND: Duration = Duration::from_secs(3);

    pub fn new(call_timeout: Duration) -> Self {
        Self { length: Duration::ZERO, call_timeout }
    }

    /// A server that does one thing at a time may be busy with a call, for as long as that call is allowed.
    pub fn add_round(&mut self, may_be_busy: bool) -> Result<(), Unresponsive> {
        self.length += Self::ROUND;
        let limit = if may_be_busy { self.call_timeout } else { MAX_IDLE_SILENCE.min(self.call_timeout) };
        if self.length >= limit {
            return Err(Unresponsive::ToHealthChecks(self.length));
        }
        Ok(())
    }
}
