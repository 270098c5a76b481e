//! The exit codes of the command line.

use std::process::ExitCode;

pub const FAILURE: u8 = 1;
/// A mistake in the command.
pub const USAGE: u8 = 2;
/// No node answers.
pub const UNREACHABLE: u8 = 3;
/// Addons that the command waited for are not ready.
pub const NOT_READY: u8 = 4;

pub fn failure_if(has_failed: bool) -> ExitCode {
    if has_failed { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS }
}
