//! Where a manifest's variables come from.

use std::env;

#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub lookup: &'a dyn Fn(&str) -> Option<String>,
    pub unset: Unset,
}

/// What a variable with no value and no default does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unset {
    IsError,
    /// A stand-in takes its place. Such a manifest is only to be checked, never run.
    IsAssumed,
}

impl Environment<'static> {
    pub fn of_this_process(unset: Unset) -> Self {
        Self { lookup: &|name| env::var(name).ok(), unset }
    }
}
