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

/// A line of the tree that is still to be drawn.
struct TreeRow<'a> {
    id: &'a AddonId,
    /// What is drawn before its label.
    branch: String,
    /// What is drawn before the branches of its dependencies.
    indent: String,
}

impl Graph {
    pub async fn run(self) -> Result<()> {
        let status: Status = self.connection.open().await?.read("status").await?;
        let drawing = Drawing {
            status: &status,
            addons: status.addons.iter().map(|addon| (&addon.identity.id, addon)).collect(),
        };
        if self.connection.json {
            let addons = status.addons.iter().map(|addon| json!({"id": addon.identity.id, "state": addon.state, "dependencies": addon.identity.dependencies}));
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
        match self.addons.get(id) {
            Some(addon) => format!("{id} ({})", addon.state),
            None => format!("{id} (missing)"),
        }
    }

    fn edges(&self) -> impl Iterator<Item = (&'a AddonId, &'a AddonId)> {
        self.status
            .addons
            .iter()
            .flat_map(|addon| addon.identity.dependencies.iter().map(|to| (&addon.identity.id, to)))
    }

    /// Missing dependencies included.
    fn vertices(&self) -> BTreeSet<&'a AddonId> {
        self.status.order.iter().chain(self.edges().map(|(_, to)| to)).collect()
    }

    /// Each addon above what it needs. One that has been drawn is not unfolded again.
    fn tree(&self) -> Vec<String> {
        let needed: BTreeSet<_> = self.edges().map(|(_, to)| to).collect();
        let roots = self.status.order.iter().filter(|id| !needed.contains(id));
        let mut lines = Vec::new();
        let mut drawn = BTreeSet::new();
        // An addon that no root leads to is in a cycle, and becomes a root itself.
        for root in roots.chain(&self.status.order) {
            if drawn.contains(root) {
                continue;
            }
            let mut stack = vec![TreeRow { id: root, branch: String::new(), indent: String::new() }];
            while let Some(TreeRow { id, branch, indent }) = stack.pop() {
                let dependencies = self.addons.get(id).map_or(&[][..], |addon| &addon.identity.dependencies);
                let is_repeat = !drawn.insert(id);
                if is_repeat && !dependencies.is_empty() {
                    lines.push(format!("{branch}{} …", self.label(id)));
                    continue;
                }
                lines.push(format!("{branch}{}", self.label(id)));
                for (index, dependency) in dependencies.iter().enumerate().rev() {
                    let is_last = index + 1 == dependencies.len();
                    stack.push(TreeRow {
                        id: dependency,
                        branch: indent.clone() + if is_last { "└─ " } else { "├─ " },
                        indent: indent.clone() + if is_last { "   " } else { "│  " },
                    });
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
        let mut lines = vec!["digraph hivemesh {".to_owned()];
        lines.extend(vertices);
        lines.extend(edges);
        lines.push("}".to_owned());
        lines
    }
}
