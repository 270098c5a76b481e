//! What every child gets: a clean environment, and a process group that cannot outlive its owner.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::{env, io};

use tokio::process::{Child, Command};

/// The variables that a child inherits, beside `LC_*` and `XDG_*`. Proxy variables count in either case.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TMPDIR",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "BROWSER",
    "LANG",
    "LANGUAGE",
    "TZ",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
];

/// The script of the group's leader. It kills the group when its input closes. That input is a pipe from the owner,
/// so it closes however the owner ends, even by SIGKILL. A parent-death signal would miss grandchildren.
const WATCHDOG_SCRIPT: &str =
    r#"trap '' HUP INT TERM; read _; [ -z "$1" ] || rm -rf -- "$1"; kill -s KILL 0"#;

/// A command that inherits only the variables for the user, the desktop, the locale, proxies and CAs. What grants
/// access, such as `SSH_AUTH_SOCK`, is not among them.
pub fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let is_inherited = |name: &str| {
        name.starts_with("LC_")
            || name.starts_with("XDG_")
            || INHERITED.iter().any(|inherited| inherited.eq_ignore_ascii_case(name))
    };
    let mut command = Command::new(program);
    command.env_clear().envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
    command
}

/// A process group. Everything in it is killed when this value is dropped, or this process ends.
pub struct Group {
    id: i32,
    /// The group's id cannot be reused while the watchdog is not reaped.
    _watchdog: Child,
}

impl Group {
    /// An empty group. The folder `scratch` is deleted as the group ends.
    pub fn new(scratch: Option<&Path>) -> io::Result<Self> {
        let mut watchdog = clean_command("/bin/sh");
        watchdog.args(["-c", WATCHDOG_SCRIPT, "hivemesh-guardian"]).args(scratch).process_group(0);
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let id = watchdog.id().ok_or_else(|| io::Error::other("`sh` has exited"))?;
        Ok(Self { id: id.cast_signed(), _watchdog: watchdog })
    }

    /// Its id, for signals.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Starts a command in the group.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.id).spawn()
    }
}
