//! `hivemesh promote` and `hivemesh remove`. Each shows what it will do before it does it.

use anyhow::Result;
use clap::Args;
use hivemesh_addon_sdk::AddonId;

use super::client::Connection;
use super::print::{self, joined};
use super::table;
use crate::admin::api::Edit;
use crate::admin::preview::{NewOwner, Preview};

#[derive(Args)]
pub struct Promote {
    addon: AddonId,

    /// Only show what would change
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Remove {
    #[command(flatten)]
    change: Promote,

    /// Remove it even though other addons depend on it
    #[arg(long)]
    force: bool,
}

impl Promote {
    pub async fn run(self) -> Result<()> {
        self.submit("promote", false).await
    }

    async fn submit(self, verb: &str, force: bool) -> Result<()> {
        let client = self.connection.open().await?;
        let edit = |dry_run| Edit { addon: self.addon.clone(), dry_run, force };
        if self.connection.json {
            print::json(&client.submit::<Preview>(verb, &edit(self.dry_run)).await?);
            return Ok(());
        }
        let preview: Preview = client.submit(verb, &edit(true)).await?;
        print_owners(&preview.owners);
        if !preview.dependents.is_empty() {
            print::line(format!("These addons depend on it: {}.", joined(&preview.dependents)));
        }
        if self.dry_run {
            print::line("Nothing was changed.");
        } else {
            client.submit::<Preview>(verb, &edit(false)).await?;
            print::line(format!("{} is {verb}d.", self.addon));
        }
        Ok(())
    }
}

impl Remove {
    pub async fn run(self) -> Result<()> {
        self.change.submit("remove", self.force).await
    }
}

pub fn print_owners(owners: &[NewOwner]) {
    let name =
        |owner: &Option<AddonId>| owner.as_ref().map_or_else(|| "(nobody)".to_owned(), ToString::to_string);
    match owners {
        [] => print::line("No name changes owner."),
        _ => table::print(
            ["KIND", "NAME", "FROM", "TO"],
            owners.iter().map(|owner| {
                [owner.kind.clone(), owner.name.to_string(), name(&owner.from), name(&owner.to)]
            }),
        ),
    }
}
