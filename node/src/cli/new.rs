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
const TAKEN: &str = "abstract alloc as async await become box break build const continue core crate deps do dyn else enum \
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

/// Each file under `folder`, with its path from there.
fn files(folder: &'static Dir) -> Vec<(PathBuf, String)> {
    let each = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(inner) if inner.path().ends_with("__pycache__") => Vec::new(),
        DirEntry::Dir(inner) => files(inner),
        DirEntry::File(file) => {
            vec![(file.path().to_owned(), file.contents_utf8().unwrap_or_default().to_owned())]
        }
    };
    folder.entries().iter().flat_map(each).collect()
}

impl New {
    pub fn run(self) -> Result<()> {
        let (folder, shown) = (&self.name, self.name.display());
        let id: AddonId =
            folder.file_name().context("give the name of a new folder")?.to_string_lossy().parse()?;
        let crate_name = id.as_str().to_lowercase().replace(['.', '-'], "_");
        let is_crate_name = crate_name.starts_with(char::is_alphabetic)
            && TAKEN.split_whitespace().all(|it| it != crate_name);
        ensure!(
            is_crate_name || self.lang != Language::Rust,
            "a Rust crate cannot be named {crate_name}; try my-{id}"
        );
        let is_free = folder.symlink_metadata().is_err()
            || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_free, "{shown} is in use; choose another name, or empty it");

        // It is written beside its place and then moved, so that a failure leaves nothing.
        let parent =
            folder.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft =
            tempfile::tempdir_in(parent).with_context(|| format!("cannot write in {}", parent.display()))?;
        for (path, text) in self.project(&id, &crate_name) {
            let path = draft.path().join(path);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
        fs::rename(draft.path(), folder).with_context(|| format!("cannot create {shown}"))?;
        print::line(format!("Created {shown}. Next:\n  cd {shown}\n  hivemesh dev"));
        Ok(())
    }

    fn project(&self, id: &AddonId, crate_name: &str) -> Vec<(PathBuf, String)> {
        let template = if self.lang == Language::Rust { "templates/rust" } else { "templates/python" };
        let own = files(&SDK).into_iter().filter_map(|(path, text)| {
            let name = path
                .strip_prefix(template)
                .ok()?
                .to_str()?
                .trim_end_matches(".in")
                .replace("gitignore", ".gitignore");
            let text = text
                .replace("my-crate", crate_name)
                .replace("my_crate", crate_name)
                .replace("my-addon", id.as_str());
            Some((name.into(), text))
        });
        let within = |place: &'static str, folder| {
            files(folder).into_iter().map(move |(path, text)| (Path::new(place).join(path), text))
        };
        if self.lang == Language::Python {
            let contract = files(&PROTO).into_iter().filter(|(path, _)| path.ends_with("addon.proto"));
            return own.chain(contract.map(|(_, text)| ("addon.proto".into(), text))).collect();
        }
        let is_kept = |line: &&str| !line.starts_with("members") && !line.starts_with("default-members");
        let workspace = WORKSPACE
            .split("[profile")
            .next()
            .unwrap_or_default()
            .lines()
            .filter(is_kept)
            .collect::<Vec<_>>()
            .join("\n");
        let roots = [("sdk/Cargo.toml".into(), workspace), ("Cargo.lock".into(), LOCK.to_owned())];
        own.chain(within("sdk/addon-sdk", &SDK)).chain(within("sdk/proto", &PROTO)).chain(roots).collect()
    }
}
