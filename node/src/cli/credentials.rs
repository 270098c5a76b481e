//! `hivemesh certs` and `hivemesh key`: credentials for the mesh and for callers.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use hivemesh_addon_sdk::grpc::Holder;
use hivemesh_addon_sdk::{AddonId, json};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::print;
use crate::{access, private};

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;

#[derive(Args)]
pub struct Certs {
    /// Where to write them. An authority that is already there is kept, so running this again renews the rest
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Also make a certificate for an addon that runs by itself. It can be given several times
    #[arg(long, value_name = "ID")]
    addon: Vec<AddonId>,

    /// How long the certificates last
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..=i64::from(AUTHORITY_DAYS)))]
    days: u32,
}

fn certificate(name: &str, days: u32) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, &name[..name.len().min(64)]);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    params
}

/// Replaces the file atomically, because a node may be reading it.
fn write(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension("new");
    let written = OpenOptions::new()
        .create(true)
        .truncate(true)
        .write(true)
        .mode(0o600)
        .open(&draft)
        .and_then(|mut file| file.write_all(text.as_bytes()));
    written.and_then(|()| fs::rename(draft, path)).with_context(|| format!("cannot write {}", path.display()))
}

impl Certs {
    pub fn run(self) -> Result<()> {
        private::create_folder(&self.folder)?;
        let (issuer, authority) = self.authority()?;
        let addons = self.addon.iter().map(|id| (Holder::Addon(id), Path::new("addons").join(id.as_str())));
        for (holder, subfolder) in [(Holder::Node, "node".into())].into_iter().chain(addons) {
            let folder = self.folder.join(subfolder);
            let key = KeyPair::generate()?;
            let mut params = certificate(&holder.name(), self.days);
            params.subject_alt_names = vec![rcgen::SanType::DnsName(holder.name().try_into()?)];
            params.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            params.use_authority_key_identifier_extension = true;
            private::create_folder(&folder)?;
            for (name, text) in [
                ("ca.crt", &authority),
                ("tls.key", &key.serialize_pem()),
                ("tls.crt", &params.signed_by(&key, &issuer)?.pem()),
            ] {
                write(&folder.join(name), text)?;
            }
            print::line(match holder {
                Holder::Node => format!("For every node: --mesh-certs {}", folder.display()),
                Holder::Addon(id) => format!("For the addon {id}: HIVEMESH_CERTS={}", folder.display()),
            });
        }
        print::line(format!(
            "Keep {} off the nodes: whoever has it can make more.",
            self.folder.join("ca.key").display()
        ));
        Ok(())
    }

    /// The folder's certificate authority and its certificate in PEM. It is created if there is none.
    fn authority(&self) -> Result<(Issuer<'static, KeyPair>, String)> {
        let certificate_path = self.folder.join("ca.crt");
        let key_path = self.folder.join("ca.key");
        ensure!(
            certificate_path.exists() == key_path.exists(),
            "{} has only one of ca.crt and ca.key",
            self.folder.display()
        );
        if !key_path.exists() {
            let key = KeyPair::generate()?;
            let mut params = certificate("hivemesh authority", AUTHORITY_DAYS);
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            write(&key_path, &key.serialize_pem())?;
            write(&certificate_path, &params.self_signed(&key)?.pem())?;
        }
        let pem = fs::read_to_string(certificate_path)?;
        let key = KeyPair::from_pem(&fs::read_to_string(key_path)?)?;
        Ok((Issuer::from_ca_cert_pem(&pem, key)?, pem))
    }
}

#[derive(Args)]
pub struct Key {
    /// Rules know its caller as key:NAME
    name: AddonId,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Key {
    pub fn run(self) -> Result<()> {
        let key = format!("hm_{:032x}{:032x}", private::nonce(), private::nonce());
        let name = &self.name;
        let sha256 = access::digest(&key);
        if self.json {
            print::json(&json!({"name": name, "key": key, "sha256": sha256}));
        } else {
            eprintln!(
                "The key, which is shown only now: {key}\nIts entry for the access file is on standard output."
            );
            print::line(format!("\n[[key]]\nname = \"{name}\"\nsha256 = \"{sha256}\""));
        }
        Ok(())
    }
}
