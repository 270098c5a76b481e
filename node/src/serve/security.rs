//! A node's credentials: its settings, and the files that they name, read before anything listens.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::builder::BoolishValueParser;
use clap::{Args, ValueHint};
use hivemesh_addon_sdk::grpc::{Acceptor, Certificates};
use hivemesh_addon_sdk::{AddonId, InvalidId};

use crate::access::Access;

#[derive(Args, Clone)]
pub struct Security {
    /// A TOML file of API keys, JWT settings and rules. It is followed as it changes
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub access: Option<PathBuf>,

    /// PEM file of the certificate for HTTPS on --listen
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// PEM file of that certificate's key
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// A folder with tls.crt, tls.key and ca.crt, for mutual TLS on the mesh. `hivemesh certs` makes one
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub mesh_certs: Option<PathBuf>,

    /// Names that only the given addons may own or extend. A name may have `*`, and may be given several times
    #[arg(long, value_name = "NAME=ADDON,..", value_delimiter = ',', value_parser = parse_protection)]
    pub protect: Vec<Protection>,

    /// Host names, beside those of loopback, that clients may use in Host and Origin
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    pub allowed_hosts: Vec<String>,

    /// Allow listeners off loopback with no credentials, for a node behind a sidecar that authenticates
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub allow_unauthenticated: bool,

    /// Append a JSON line here for each call, refusal, override and operator's action
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub audit_log: Option<PathBuf>,

    /// Put the arguments of calls in the audit log
    #[arg(long, value_parser = BoolishValueParser::new(), requires = "audit_log")]
    pub audit_arguments: bool,
}

/// A name that only certain addons may own or extend, and one of those addons.
#[derive(Clone)]
pub struct Protection {
    pub name: String,
    pub addon: AddonId,
}

#[derive(Debug, thiserror::Error)]
enum ParseProtectionError {
    #[error("give NAME=ADDON")]
    MissingAddon,
    #[error(transparent)]
    InvalidAddon(#[from] InvalidId),
}

fn parse_protection(text: &str) -> Result<Protection, ParseProtectionError> {
    let (name, addon) = text.rsplit_once('=').ok_or(ParseProtectionError::MissingAddon)?;
    Ok(Protection { name: name.trim().to_owned(), addon: addon.trim().parse()? })
}

pub struct Credentials {
    pub access: Arc<Access>,
    pub front: Option<Acceptor>,
    pub mesh: Certificates,
}

impl Security {
    pub fn load(&self) -> Result<Credentials> {
        let access = match &self.access {
            Some(path) => Access::follow(path)?,
            None => Access::unrestricted(),
        };
        let front = match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => {
                let acceptor = crate::net::tls::client_acceptor(certificate, key)
                    .map_err(|error| anyhow!("--tls-cert and --tls-key cannot be used: {error}"))?;
                Some(acceptor)
            }
            _ => None,
        };
        let mesh = match &self.mesh_certs {
            Some(folder) => {
                Certificates::load(folder).map_err(|error| anyhow!("--mesh-certs cannot be used: {error}"))?
            }
            None => Certificates::default(),
        };
        Ok(Credentials { access, front, mesh })
    }
}
