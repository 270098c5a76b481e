//! `hivemesh check`: validates manifests, alone or against a running mesh, and starts nothing.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use hivemesh_addon_sdk::{AddonId, Identity, Json};
use hivemesh_registry::Snapshot;
use serde::Serialize;

use super::change::print_owners;
use super::client::Connection;
use super::exit_code;
use super::list_size::ListSize;
use super::print::{self, joined};
use crate::admin::preview::{Change, NewOwner, Preview};
use crate::admin::report::Status;
use crate::backend::{self, Inspection};
use crate::discovery::{self, Inventory, Problem};
use crate::manifest::{Flaw, Severity, Unset, nearest};
use crate::plan::Graph;

#[derive(Args)]
pub struct Check {
    /// Manifests, server lists, archives, or folders
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    /// Compare with the mesh behind this node, and show what would change
    #[arg(long)]
    url: Option<String>,

    /// Accept variables that are not set, as in CI without the secrets
    #[arg(long)]
    allow_unset: bool,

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
        let unset = if self.allow_unset { Unset::IsAssumed } else { Unset::IsError };
        let inventory = discovery::scan_with(&self.paths, backend::flaw, unset);
        let local: Vec<_> =
            inventory.offerings.iter().map(|offering| Identity::clone(&offering.identity)).collect();
        let mut in_mesh = Vec::new();
        let mut preview = None;
        let mut list_size = ListSize::default();
        if self.url.is_some() {
            let client = Connection { url: self.url, json: self.json }.open().await?;
            let status: Status = client.read("status").await?;
            in_mesh = status.addons.into_iter().map(|addon| addon.identity).collect();
            list_size.add_mesh(client.read("tools").await?);
            preview = Some(client.submit::<Preview>("preview", &local).await?);
        }
        let mut snapshot = Snapshot::default();
        Change::Offer(&[&in_mesh[..], &local].concat()).apply(&mut snapshot);
        let graph = Graph::new(&snapshot);

        let mut problems: Vec<_> = inventory.problems.iter().map(|problem| Problem::clone(problem)).collect();
        problems.extend(
            local.iter().flat_map(|identity| unmet_dependencies(identity, &snapshot, &graph, &inventory)),
        );
        for manifest in inventory.offerings.iter().flat_map(|offering| &offering.manifest) {
            let id = &manifest.identity.id;
            let Inspection { flaws, tools } = backend::inspect(manifest);
            let located = |flaw: Flaw| Problem {
                severity: flaw.severity,
                ..inventory.problem_at(id, flaw.key, flaw.message, flaw.hint)
            };
            problems.extend(flaws.into_iter().map(located));
            if let Some(tools) = tools {
                list_size.set(id, &tools);
            }
        }
        problems.extend(list_size.warning(&inventory, &self.paths[0]));
        if local.is_empty() && problems.is_empty() {
            problems.push(Problem::new(
                Severity::Warning,
                &self.paths[0],
                "there are no manifests here",
                "see docs/manifests.md",
            ));
        }
        let findings = match preview {
            Some(preview) => {
                let changes = Changes::new(&local, &in_mesh, preview.owners);
                Findings { order: preview.order, problems, changes: Some(changes) }
            }
            None => Findings { order: graph.load_order().to_vec(), problems, changes: None },
        };
        if self.json {
            print::json(&findings);
        } else {
            findings.print();
        }
        Ok(exit_code::failure_if(findings.problems.iter().any(Problem::is_error)))
    }
}

/// The dependencies of `addon` that would keep it waiting for ever.
fn unmet_dependencies(
    addon: &Identity,
    snapshot: &Snapshot,
    graph: &Graph,
    inventory: &Inventory,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut report =
        |message, hint| problems.push(inventory.problem_at(&addon.id, "dependencies", message, hint));
    for dependency in &addon.dependencies {
        if let Some(cycle) = graph.cycle(&addon.id, dependency) {
            let path: Vec<_> = cycle.iter().map(AddonId::as_str).collect();
            report(
                format!("its dependencies form a cycle: {}", path.join(" -> ")),
                "remove one of them".to_owned(),
            );
        } else if !snapshot.records.contains_key(dependency) {
            let others = snapshot.records.keys().filter(|id| **id != addon.id).map(AddonId::as_str);
            let hint = match nearest(dependency.as_str(), others) {
                Some(near) => format!("did you mean {near}?"),
                None => "if it is on another node, add that node's PATHs, or pass --url".to_owned(),
            };
            report(format!("it needs {dependency}, which is missing"), hint);
        }
    }
    problems
}

impl Changes {
    fn new(local: &[Identity], in_mesh: &[Identity], owners: Vec<NewOwner>) -> Self {
        let local_ids: HashSet<_> = local.iter().map(|identity| &identity.id).collect();
        let registered: HashMap<_, _> = in_mesh.iter().map(|identity| (&identity.id, identity)).collect();
        let mut changes = Self { added: Vec::new(), changed: Vec::new(), elsewhere: Vec::new(), owners };
        for new in local {
            match registered.get(&new.id) {
                None => changes.added.push(new.id.clone()),
                Some(old) if *old != new => changes.changed.push((new.id.clone(), changed_keys(old, new))),
                Some(_) => {}
            }
        }
        let ids_in_mesh = in_mesh.iter().map(|identity| &identity.id);
        changes.elsewhere = ids_in_mesh.filter(|id| !local_ids.contains(id)).cloned().collect();
        changes
    }
}

fn changed_keys(old: &Identity, new: &Identity) -> Vec<String> {
    let [old, new] = [old, new].map(|identity| Json::of(identity).object().unwrap_or_default());
    let changed = new.iter().filter(|(key, value)| old.get(key) != Some(value));
    changed.map(|(key, _)| key.into_owned()).collect()
}

impl Findings {
    fn print(&self) {
        if !self.order.is_empty() {
            print::line("Load order:");
            for (id, position) in self.order.iter().zip(1..) {
                print::line(format!("{position:>4}. {id}"));
            }
        }
        if let Some(changes) = &self.changes {
            for id in &changes.added {
                print::line(format!("{id} would be added."));
            }
            for (id, keys) in &changes.changed {
                print::line(format!("{id} would change its {}.", joined(keys)));
            }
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
