//! `hivemesh graph`: the dependencies between addons, as a tree, Mermaid or DOT.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::{Args, ValueEnum};
use hivemesh_addon_sdk::{AddonId, json};

use super::client::Connection;
use super::print;
use crate::admin::report::{Addon, Status};

#[derive(Args)]
pub struct Graph {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Tree,
    Mermaid,
    Dot,
}

struct Drawing<'a> {
    status: &'a Status,
    addons: BTreeMap<&'a AddonId, &'a Addon>,
}

impl Graph {
    pub async fn run(self) -> Result<()> {
        let status: Status = self.connection.open().await?.read("status").await?;
        let drawing = Drawing {
            status: &status,
            addons: status.addons.iter().map(|it| (&it.identity.id, it)).collect(),
        };
        if self.connection.json {
            let addons = status.addons.iter().map(|it| json!({"id": it.identity.id, "state": it.state, "dependencies": it.identity.dependencies}));
            print::json(&json!({"addons": addons.collect::<Vec<_>>()}));
            return Ok(());
        }
        let lines = match self.format {
            Format::Tree => drawing.tree(),
            Format::Mermaid => drawing.mermaid(),
            Format::Dot => drawing.dot(),
        };
        print::line(lines.join("\n"));
        Ok(())
    }
}

impl<'a> Drawing<'a> {
    fn label(&self, id: &AddonId) -> String {
        self.addons
            .get(id)
            .map_or_else(|| format!("{id} (missing)"), |addon| format!("{id} ({})", addon.state))
    }

    fn edges(&self) -> impl Iterator<Item = (&'a AddonId, &'a AddonId)> {
        self.status
            .addons
            .iter()
            .flat_map(|it| it.identity.dependencies.iter().map(|to| (&it.identity.id, to)))
    }

    /// Missing dependencies included.
    fn vertices(&self) -> BTreeSet<&'a AddonId> {
        self.status.order.iter().chain(self.edges().map(|(_, to)| to)).collect()
    }

    /// Each addon above what it needs. One that has been drawn is not unfolded again.
    fn tree(&self) -> Vec<String> {
        let needed: BTreeSet<_> = self.edges().map(|(_, to)| to).collect();
        let tops = self.status.order.iter().filter(|id| !needed.contains(id));
        let (mut lines, mut drawn) = (Vec::new(), BTreeSet::new());
        // Whatever is left after the tops is in a cycle.
        for top in tops.chain(&self.status.order) {
            let mut stack =
                Vec::from_iter((!drawn.contains(top)).then(|| (top, String::new(), String::new())));
            while let Some((id, branch, indent)) = stack.pop() {
                let dependencies = self.addons.get(id).map_or(&[][..], |addon| &addon.identity.dependencies);
                let is_repeat = !drawn.insert(id) && !dependencies.is_empty();
                lines.push(format!("{branch}{}{}", self.label(id), if is_repeat { " …" } else { "" }));
                for (from_last, dependency) in dependencies.iter().rev().enumerate().filter(|_| !is_repeat) {
                    let (fork, below) =
                        if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                    stack.push((dependency, format!("{indent}{fork}"), format!("{indent}{below}")));
                }
            }
        }
        lines
    }

    fn mermaid(&self) -> Vec<String> {
        let numbers: BTreeMap<_, _> = self.vertices().into_iter().zip(0..).collect();
        let vertices = numbers.iter().map(|(id, number)| format!("  n{number}[\"{}\"]", self.label(id)));
        let edges = self.edges().map(|(from, to)| format!("  n{} --> n{}", numbers[from], numbers[to]));
        ["graph TD".to_owned()].into_iter().chain(vertices).chain(edges).collect()
    }

    fn dot(&self) -> Vec<String> {
        let vertices =
            self.vertices().into_iter().map(|id| format!("  \"{id}\" [label=\"{}\"];", self.label(id)));
        let edges = self.edges().map(|(from, to)| format!("  \"{from}\" -> \"{to}\";"));
        ["digraph hivemesh {".to_owned()]
            .into_iter()
            .chain(vertices)
            .chain(edges)
            .chain(["}".to_owned()])
            .collect()
    }
}
