//! Rust prints a panic's message before anyone can catch it, and a linked addon's may quote its config.

use std::cell::RefCell;
use std::sync::Once;

use super::Secrets;

thread_local! {
    static SECRETS: RefCell<Option<Secrets>> = const { RefCell::new(None) };
}

impl Secrets {
    /// From now on, this thread's panics go to the log without these secrets.
    pub fn hide_in_panics_of_this_thread(&self) {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                match SECRETS.try_with(|secrets| secrets.borrow().clone()) {
                    Ok(Some(secrets)) => tracing::error!("{}", secrets.scrub(&panic.to_string())),
                    _ => usual(panic),
                }
            }));
        });
        if !self.is_empty() {
            SECRETS.set(Some(self.clone()));
        }
    }
}
