//! `cargo xtask deploy-check`: the tests of the Helm chart and the Compose file. They are apart from the rest
//! because helm and Compose come from conda-forge, which takes micromamba.

use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, cargo};
use crate::{test, tools};

/// The filter for those tests.
pub const TESTS: &str = "adoption::deploy::";

pub fn check() -> Result<()> {
    let destination = tools::folder().join("conda");
    if !destination.join("bin/helm").exists() {
        let mut create = Command::new("micromamba");
        create.args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"]).arg(destination);
        shell::run(create.args(["kubernetes-helm", "kubernetes-client", "docker-compose"]))
            .context("deploy-check needs micromamba, to fetch helm, kubectl and Compose")?;
    }
    test::build()?;
    shell::run(cargo("test --locked --workspace --").arg(TESTS))
}
