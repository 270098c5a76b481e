//! Whether a list of tools is more than a model can use.

use std::collections::BTreeMap;
use std::path::Path;

use hivemesh_addon_sdk::{AddonId, Json};

use crate::admin::report::Tools;
use crate::discovery::{Inventory, Problem};
use crate::manifest::Severity;

/// OpenAI's API and VS Code refuse more.
const MAX_TOOLS: usize = 128;
/// A quarter of a context of 200,000.
const MAX_TOKENS: usize = 50_000;
const BYTES_PER_TOKEN: usize = 4;

/// Of the addons whose tools are known.
#[derive(Default)]
pub struct ListSize {
    by_addon: BTreeMap<AddonId, Size>,
}

#[derive(Default)]
struct Size {
    tools: usize,
    bytes: usize,
}

impl Size {
    fn add(&mut self, tool: &Json) {
        self.tools += 1;
        self.bytes += tool.as_bytes().len();
    }
}

impl ListSize {
    pub fn add_mesh(&mut self, mesh: Tools) {
        for tool in mesh.tools.into_iter().filter(|tool| tool.listed) {
            let size = self.by_addon.entry(tool.addon).or_default();
            tool.definition.iter().for_each(|definition| size.add(definition));
        }
    }

    pub fn set(&mut self, addon: &AddonId, tools: &[Json]) {
        let mut size = Size::default();
        tools.iter().for_each(|tool| size.add(tool));
        self.by_addon.insert(addon.clone(), size);
    }

    /// It is placed at the largest addon, or at `fallback` if that has no manifest here.
    pub fn warning(&self, inventory: &Inventory, fallback: &Path) -> Option<Problem> {
        let tools: usize = self.by_addon.values().map(|size| size.tools).sum();
        let tokens = self.by_addon.values().map(|size| size.bytes).sum::<usize>() / BYTES_PER_TOKEN;
        if tools <= MAX_TOOLS && tokens <= MAX_TOKENS {
            return None;
        }
        let (largest, size) = self.by_addon.iter().max_by_key(|(_, size)| size.bytes)?;
        let message = format!(
            "the list is too large for a model: {tools} tools in about {tokens} tokens, and {largest} has {} of them",
            size.tools
        );
        let hint = format!(
            "some clients take only {MAX_TOOLS}; choose tools with `include`, `exclude`, `tags` or `operations`"
        );
        let mut problem = inventory.problem_at(largest, "id", message, hint);
        if problem.line.is_none() {
            problem.file = fallback.to_owned();
        }
        Some(Problem { severity: Severity::Warning, ..problem })
    }
}
