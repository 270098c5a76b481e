//! The licences of the crates that the project depends on.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::cargo;

/// None of these asks more of a binary than a notice.
const ALLOWED: &[&str] = &[
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
];

/// Fails if a dependency cannot be used under the allowed licences.
pub fn check() -> Result<()> {
    let mut refused = dependencies()?;
    refused.retain(|package| !is_allowed(package["license"].as_str().unwrap_or_default()));
    let refused: Vec<_> = refused.iter().map(title).collect();
    ensure!(refused.is_empty(), "xtask/src/licenses.rs does not allow:\n{}", refused.join("\n"));
    Ok(())
}

/// Each dependency, with the licence files that it ships.
pub fn notices() -> Result<String> {
    let mut text = String::new();
    for package in dependencies()? {
        text += &format!("==== {}\n\n", title(&package));
        let manifest = Path::new(package["manifest_path"].as_str().context("a crate has no manifest")?);
        let mut files = fs::read_dir(manifest.with_file_name(""))?.collect::<Result<Vec<_>, _>>()?;
        files.sort_by_key(fs::DirEntry::file_name);
        for file in files.iter().filter(|file| file.path().is_file()) {
            let name = file.file_name().to_string_lossy().to_uppercase();
            if ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start)) {
                text += &format!("{}\n", String::from_utf8_lossy(&fs::read(file.path())?));
            }
        }
    }
    Ok(text)
}

fn dependencies() -> Result<Vec<Value>> {
    let mut metadata = cargo("metadata --locked --format-version 1 --filter-platform host-tuple");
    let output = metadata.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`cargo metadata` failed");
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let packages = metadata["packages"].as_array().context("`cargo metadata` lists no packages")?;
    Ok(packages.iter().filter(|package| !package["source"].is_null()).cloned().collect())
}

fn title(package: &Value) -> String {
    let [name, version, license] =
        ["name", "version", "license"].map(|key| package[key].as_str().unwrap_or("no licence"));
    format!("{name} {version} ({license})")
}

/// Evaluates an SPDX expression, in which older crates write `/` for `OR`.
fn is_allowed(expression: &str) -> bool {
    let spaced = expression.replace('(', " ( ").replace(')', " ) ").replace('/', " OR ");
    !spaced.trim().is_empty() && evaluate(&mut spaced.split_whitespace())
}

/// Evaluates the tokens up to the closing bracket. `AND` binds more tightly than `OR`.
fn evaluate<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> bool {
    let mut any_earlier_choice = false;
    let mut current_choice = true;
    while let Some(token) = tokens.next() {
        match token {
            ")" => break,
            "(" => current_choice &= evaluate(tokens),
            "OR" => {
                any_earlier_choice |= current_choice;
                current_choice = true;
            }
            "AND" => {}
            license => current_choice &= ALLOWED.contains(&license),
        }
    }
    any_earlier_choice || current_choice
}

#[cfg(test)]
mod tests {
    use super::is_allowed;

    #[test]
    fn one_allowed_choice_is_enough_but_every_condition_must_be_allowed() {
        for allowed in ["MIT", "GPL-3.0 OR MIT", "Unlicense/MIT", "ISC AND (GPL-3.0 OR MIT)"] {
            assert!(is_allowed(allowed), "{allowed}");
        }
        for refused in ["", "GPL-3.0", "MIT AND GPL-3.0", "(MIT OR ISC) AND GPL-3.0", "MIT WITH Terms"] {
            assert!(!is_allowed(refused), "{refused}");
        }
    }
}
