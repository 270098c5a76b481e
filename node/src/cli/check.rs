//! `hivemesh check`: validates manifests, alone or against a running mesh, and starts nothing.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::manifest::{Severity, nearest};
use anyhow::Result;
use clap::Args;
use hivemesh_addon_sdk::{AddonId, Identity, Json};
use hivemesh_registry::Snapshot;
use serde::Serialize;

use super::change::print_owners;
use super::client::Connection;
use super::print::{self, joined};
use crate::admin::preview::{Change, NewOwner, Preview};
use crate::admin::report::Status;
use crate::backend;
use crate::discovery::{self, Inventory, Problem};
use crate::plan::Graph;

#[derive(Args)]
pub struct Check {
    /// Manifests, server lists, archives, or folders
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    /// Compare with the mesh behind this node, and show what would change
    #[arg(long)]
    url: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    order: Vec<AddonId>,
    problems: Vec<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Changes>,
}

/// Only the public parts of manifests can be compared: the rest never leaves its node.
#[derive(Serialize)]
struct Changes {
    added: Vec<AddonId>,
    /// Each with the keys that differ.
    changed: Vec<(AddonId, Vec<String>)>,
    /// In the mesh, but not in these paths.
    elsewhere: Vec<AddonId>,
    owners: Vec<NewOwner>,
}

impl Check {
    pub async fn run(self) -> Result<ExitCode> {
        let inventory = discovery::scan(&self.paths);
        let ours: Vec<_> =
            inventory.offerings.iter().map(|offering| Identity::clone(&offering.identity)).collect();
        let (mut theirs, mut compared) = (Vec::new(), None);
        if self.url.is_some() {
            let client = Connection { url: self.url, json: self.json }.open().await?;
            theirs.extend(
                client.read::<Status>("status").await?.addons.into_iter().map(|addon| addon.identity),
            );
            compared = Some(client.submit::<Preview>("preview", &ours).await?);
        }
        let mut snapshot = Snapshot::default();
        Change::Offer(&[&theirs[..], &ours].concat()).apply(&mut snapshot);
        let graph = Graph::new(&snapshot);

        let mut problems = inventory.problems.clone();
        problems.extend(ours.iter().flat_map(|identity| unmet(identity, &snapshot, &graph, &inventory)));
        for manifest in inventory.offerings.iter().flat_map(|offering| &offering.manifest) {
            problems.extend(backend::flaws_in_files(manifest).into_iter().map(|flaw| Problem {
                severity: flaw.severity,
                ..inventory.problem_at(&manifest.identity.id, flaw.key, flaw.message, flaw.hint)
            }));
        }
        if ours.is_empty() && problems.is_empty() {
            problems.push(Problem::new(
                Severity::Warning,
                &self.paths[0],
                "there are no manifests here",
                "see docs/manifests.md",
            ));
        }
        let (order, changes) = match compared {
            Some(preview) => (preview.order, Some(Changes::new(&ours, &theirs, preview.owners))),
            None => (graph.load_order(), None),
        };
        let findings = Findings { order, problems, changes };
        match self.json {
            true => print::json(&findings),
            false => findings.print(),
        }
        Ok(ExitCode::from(u8::from(findings.problems.iter().any(Problem::is_error))))
    }
}

/// The dependencies of `addon` that would keep it waiting for ever.
fn unmet(addon: &Identity, snapshot: &Snapshot, graph: &Graph, inventory: &Inventory) -> Vec<Problem> {
    let problem = |dependency: &AddonId| {
        let (message, hint) = if let Some(cycle) = graph.cycle(&addon.id, dependency) {
            let path: Vec<_> = cycle.iter().map(AddonId::as_str).collect();
            (format!("its dependencies form a cycle: {}", path.join(" -> ")), "remove one of them".to_owned())
        } else if snapshot.records.contains_key(dependency) {
            return None;
        } else {
            let others = snapshot.records.keys().filter(|id| **id != addon.id).map(AddonId::as_str);
            let hint = nearest(dependency.as_str(), others).map(|near| format!("did you mean {near}?"));
            let elsewhere = "if it is on another node, add that node's PATHs, or pass --url";
            (format!("it needs {dependency}, which is missing"), hint.unwrap_or_else(|| elsewhere.to_owned()))
        };
        Some(inventory.problem_at(&addon.id, "dependencies", message, hint))
    };
    addon.dependencies.iter().filter_map(problem).collect()
}

impl Changes {
    fn new(ours: &[Identity], theirs: &[Identity], owners: Vec<NewOwner>) -> Self {
        let only_in = |these: &[Identity], those: &[Identity]| {
            these
                .iter()
                .filter(|it| those.iter().all(|other| other.id != it.id))
                .map(|it| it.id.clone())
                .collect()
        };
        let changed = ours.iter().filter_map(|new| {
            let old = theirs.iter().find(|old| old.id == new.id && *old != new)?;
            let (old, members) = (Json::of(old).object()?, Json::of(new).object()?);
            let keys = members
                .iter()
                .filter(|(key, value)| old.get(key) != Some(value))
                .map(|(key, _)| key.into_owned());
            Some((new.id.clone(), keys.collect()))
        });
        Self {
            added: only_in(ours, theirs),
            changed: changed.collect(),
            elsewhere: only_in(theirs, ours),
            owners,
        }
    }
}

impl Findings {
    fn print(&self) {
        if !self.order.is_empty() {
            print::line("Load order:");
            self.order.iter().zip(1..).for_each(|(id, place)| print::line(format!("{place:>4}. {id}")));
        }
        if let Some(changes) = &self.changes {
            changes.added.iter().for_each(|id| print::line(format!("{id} would be added.")));
            changes
                .changed
                .iter()
                .for_each(|(id, keys)| print::line(format!("{id} would change its {}.", joined(keys))));
            if !changes.elsewhere.is_empty() {
                print::line(format!("In the mesh, but not in these paths: {}.", joined(&changes.elsewhere)));
            }
            print_owners(&changes.owners);
        }
        for problem in &self.problems {
            print::line(format!("{}: {problem}", if problem.is_error() { "error" } else { "warning" }));
        }
        if self.problems.is_empty() {
            print::line("No problems.");
        }
    }
}
