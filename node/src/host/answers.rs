//! What is done to everything that an addon says: its size is limited, and its secrets are hidden.

use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Error, EventFilter, Events, Reply, Result};

use crate::manifest::Secrets;
use crate::memory;

/// An error's message is copied at each hop, and takes no room in the budget for results.
const MAX_ERROR_MESSAGE: usize = 64 << 10;

pub struct AnswerFilter {
    addon: AddonId,
    max_message: usize,
    secrets: Secrets,
    hide_in_events: EventFilter,
}

impl AnswerFilter {
    pub fn new(addon: AddonId, secrets: Secrets, max_message: usize) -> Self {
        let own_secrets = secrets.clone();
        let hide_in_events = Arc::new(move |event: &mut _| own_secrets.hide_in_event(event));
        Self { addon, max_message, secrets, hide_in_events }
    }

    /// `text` without secrets, as one line that is safe to print and to store.
    pub fn scrub(&self, text: &str) -> String {
        self.secrets.scrub(text)
    }

    pub fn apply_to_events(&self, events: &mut Events) {
        if !self.secrets.is_empty() {
            events.add_filter(self.hide_in_events.clone());
        }
    }

    pub fn apply(&self, outcome: &mut Result<Reply>) {
        let Self { addon, max_message, .. } = self;
        if memory::size_of(outcome) > *max_message {
            let problem =
                format!("{addon} gave an answer over the limit of {max_message} bytes (--max-message)");
            *outcome = Err(Error::new(problem));
        }
        self.secrets.hide_in_outcome(outcome);
        if let Err(Error { message, .. }) = outcome
            && message.len() > MAX_ERROR_MESSAGE
        {
            *message = format!("{}…", &message[..message.floor_char_boundary(MAX_ERROR_MESSAGE)]);
        }
    }
}
