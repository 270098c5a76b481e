//! Checks that imports between the node's top-level modules go one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, bail};

/// For each top-level module, the top-level modules that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The module that must import no other.
const LEAF: &str = "telemetry";

pub fn check() -> Result<()> {
    let mut imports = Imports::new();
    for entry in fs::read_dir("node/src")? {
        let path = entry?.path();
        let module = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut named = BTreeSet::new();
        collect(&path, 1, &mut named)?;
        named.remove(&module);
        imports.entry(module).or_default().extend(named);
    }
    if let Some(cycle) = find_cycle(&imports) {
        bail!("the modules of node/src import each other in a cycle: {}", cycle.join(" -> "));
    }
    if let Some(module) = imports[LEAF].iter().find(|name| imports.contains_key(*name)) {
        bail!("node/src/{LEAF} must be a leaf, and imports {module}");
    }
    Ok(())
}

/// `depth` is how many `super`s lead from the module at `path` to the crate's root.
fn collect(path: &Path, depth: usize, named: &mut BTreeSet<String>) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            let path = entry?.path();
            collect(&path, if path.ends_with("mod.rs") { depth } else { depth + 1 }, named)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        named.extend(modules_named_in(&fs::read_to_string(path)?, depth));
    }
    Ok(())
}

/// The first segment of each path that starts at the crate's root.
fn modules_named_in(source: &str, depth: usize) -> BTreeSet<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n").replace(&"super::".repeat(depth), "crate::");
    let mut named = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        match path.strip_prefix('{') {
            Some(group) => named.extend(items_of(group).into_iter().map(first_segment)),
            None => named.extend([first_segment(path)]),
        }
    }
    named
}

/// Where each item of a `use` group starts. `group` is the text after its opening brace.
fn items_of(group: &str) -> Vec<&str> {
    let mut items = vec![group];
    let mut nesting = 0;
    for (index, character) in group.char_indices() {
        match character {
            '{' => nesting += 1,
            '}' if nesting == 0 => break,
            '}' => nesting -= 1,
            ',' if nesting == 0 => items.push(&group[index + 1..]),
            _ => {}
        }
    }
    items
}

fn first_segment(path: &str) -> String {
    path.trim_start()
        .chars()
        .take_while(|&character| character.is_alphanumeric() || character == '_')
        .collect()
}

/// A cycle of imports, as a path that starts and ends with the same module.
fn find_cycle(imports: &Imports) -> Option<Vec<&str>> {
    let mut remaining: BTreeSet<&str> = imports.keys().map(String::as_str).collect();
    let next = |module: &str, remaining: &BTreeSet<&str>| {
        imports[module].iter().map(String::as_str).find(|import| remaining.contains(import))
    };
    while let Some(leaf) = remaining.iter().copied().find(|module| next(module, &remaining).is_none()) {
        remaining.remove(leaf);
    }
    // Each module that is left imports another that is, so any walk comes back to where it has been.
    let mut walk = vec![*remaining.first()?];
    loop {
        let module = next(walk.last()?, &remaining)?;
        let start = walk.iter().position(|visited| *visited == module);
        walk.push(module);
        if let Some(start) = start {
            return Some(walk.split_off(start));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_groups_and_super_are_read_and_comments_are_not() {
        let source = "use crate::{a::{x, y},\n b};\n// crate::c\nuse super::z;\nuse super::super::d::E;\ncrate::e::f();";
        assert_eq!(Vec::from_iter(modules_named_in(source, 2)), ["a", "b", "d", "e"]);
    }

    #[test]
    fn a_cycle_is_named_and_a_diamond_is_none() {
        let imports = |edges: &[(&str, &str)]| -> Imports {
            let names = |all: &str| all.split_whitespace().map(String::from).collect();
            edges.iter().map(|(module, all)| (module.to_string(), names(all))).collect()
        };
        assert_eq!(find_cycle(&imports(&[("a", "b c"), ("b", "d"), ("c", "d"), ("d", "")])), None);
        let cyclic = imports(&[("a", "b"), ("b", "c"), ("c", "d"), ("d", "b")]);
        assert_eq!(find_cycle(&cyclic).unwrap(), ["b", "c", "d", "b"]);
    }
}
