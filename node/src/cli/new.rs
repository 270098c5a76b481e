//! `hivemesh new`: writes a complete addon project, from templates and a copy of the SDK that are in the binary.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use hivemesh_addon_sdk::AddonId;
use include_dir::{Dir, DirEntry, include_dir};

use super::print;

static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../addon-sdk");
static PROTO: Dir = include_dir!("$CARGO_MANIFEST_DIR/../proto");
/// The SDK's crates inherit from it.
const WORKSPACE: &str = include_str!("../../../Cargo.toml");
/// Starts the project on the versions that the SDK was tested with.
const LOCK: &str = include_str!("../../../Cargo.lock");

/// Rust's keywords, and the names that Cargo or the project's own dependencies take.
const RESERVED_NAMES: &str = "abstract alloc as async await become box break build const continue core crate deps do dyn else enum \
    examples extern false final fn for gen hivemesh_addon_core hivemesh_addon_macros hivemesh_addon_sdk hivemesh_proto if impl in incremental \
    let loop macro match mod move mut override priv proc_macro pub ref return schemars self serde static std struct super \
    test tokio trait true try type typeof unsafe unsized use virtual where while yield";

#[derive(Args)]
pub struct New {
    /// The folder to create. Its name is the addon's id
    name: PathBuf,

    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    lang: Language,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Language {
    #[default]
    Rust,
    Python,
}

struct ProjectFile {
    path: PathBuf,
    text: String,
}

/// Each file under `folder`, with its path from there.
fn files(folder: &Dir) -> Vec<ProjectFile> {
    let mut found = Vec::new();
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(inner) if inner.path().ends_with("__pycache__") => {}
            DirEntry::Dir(inner) => found.extend(files(inner)),
            DirEntry::File(file) => found.push(ProjectFile {
                path: file.path().to_owned(),
                text: file.contents_utf8().unwrap_or_default().to_owned(),
            }),
        }
    }
    found
}

/// The files of the template in the SDK's folder `template`, with the project's names filled in.
fn template_files(template: &str, id: &AddonId, crate_name: &str) -> Vec<ProjectFile> {
    let mut filled = Vec::new();
    for ProjectFile { path, text } in files(&SDK) {
        let Ok(relative) = path.strip_prefix(template) else { continue };
        let name = relative.to_string_lossy().trim_end_matches(".in").replace("gitignore", ".gitignore");
        let text = text
            .replace("my-crate", crate_name)
            .replace("my_crate", crate_name)
            .replace("my-addon", id.as_str());
        filled.push(ProjectFile { path: name.into(), text });
    }
    filled
}

fn python_project(id: &AddonId, crate_name: &str) -> Vec<ProjectFile> {
    let mut project = template_files("templates/python", id, crate_name);
    for file in files(&PROTO) {
        if file.path.ends_with("addon.proto") {
            project.push(ProjectFile { path: "addon.proto".into(), ..file });
        }
    }
    project
}

fn rust_project(id: &AddonId, crate_name: &str) -> Vec<ProjectFile> {
    let mut project = template_files("templates/rust", id, crate_name);
    for (destination, folder) in [("sdk/addon-sdk", &SDK), ("sdk/proto", &PROTO)] {
        for file in files(folder) {
            project.push(ProjectFile { path: Path::new(destination).join(file.path), ..file });
        }
    }
    project.push(ProjectFile { path: "sdk/Cargo.toml".into(), text: sdk_workspace() });
    project.push(ProjectFile { path: "Cargo.lock".into(), text: LOCK.to_owned() });
    project
}

/// The workspace's `Cargo.toml` without its members and profiles.
fn sdk_workspace() -> String {
    let before_profiles = WORKSPACE.split("[profile").next().unwrap_or_default();
    let is_kept = |line: &&str| !line.starts_with("members") && !line.starts_with("default-members");
    before_profiles.lines().filter(is_kept).collect::<Vec<_>>().join("\n")
}

impl New {
    pub fn run(self) -> Result<()> {
        let folder = &self.name;
        let shown = folder.display();
        let id: AddonId =
            folder.file_name().context("give the name of a new folder")?.to_string_lossy().parse()?;
        let crate_name = id.as_str().to_lowercase().replace(['.', '-'], "_");
        let is_crate_name = crate_name.starts_with(char::is_alphabetic)
            && RESERVED_NAMES.split_whitespace().all(|reserved| reserved != crate_name);
        ensure!(
            is_crate_name || self.lang != Language::Rust,
            "a Rust crate cannot be named {crate_name}; try my-{id}"
        );
        let is_free = folder.symlink_metadata().is_err()
            || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_free, "{shown} is in use; choose another name, or empty it");

        // It is written to a temporary folder and then renamed, so that a failure leaves nothing.
        let parent =
            folder.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft =
            tempfile::tempdir_in(parent).with_context(|| format!("cannot write in {}", parent.display()))?;
        let project = match self.lang {
            Language::Rust => rust_project(&id, &crate_name),
            Language::Python => python_project(&id, &crate_name),
        };
        for ProjectFile { path, text } in project {
            let path = draft.path().join(path);
            if let Some(parent) = path.parent() {
                fs::create_dir_all(parent)?;
            }
            fs::write(path, text)?;
        }
        fs::rename(draft.path(), folder).with_context(|| format!("cannot create {shown}"))?;
        print::line(format!("Created {shown}. Next:\n  cd {shown}\n  hivemesh dev"));
        Ok(())
    }
}
