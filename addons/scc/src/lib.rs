//! Lines of code and complexity, counted by scc.

mod report;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use hivemesh_addon_sdk::local::{Program, Root};
use hivemesh_addon_sdk::{Error, Host, Result, addon};
use report::{Comparison, File, Language, Totals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Scc {
    root: Root,
    program: Program,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    root: PathBuf,
    command: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct Target {
    /// A path inside the project. "." is all of it.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Ranking {
    /// A path inside the project. "." is all of it.
    path: String,
    /// How many files to list; 20 by default.
    top: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Trees {
    /// The folder to compare from.
    before: String,
    /// The folder to compare to.
    after: String,
}

#[derive(Serialize, JsonSchema)]
struct Hotspots {
    files: Vec<File>,
}

#[addon("scc")]
impl Scc {
    async fn initialize(&mut self, host: Host) -> Result<()> {
        let config: Config = host.config()?;
        self.root = Root::open(config.root)?;
        let command = config.command.unwrap_or_else(|| vec!["scc".to_owned()]);
        let advice = "install scc from https://github.com/boyter/scc, or give its path in `config.command`";
        self.program = Program::find(&command, &self.root, advice)?;
        Ok(())
    }

    /// Count files, lines and complexity, in all and by language.
    #[command("analysis", read_only)]
    async fn code_totals(&self, input: Target) -> Result<Totals> {
        self.totals(&input.path).await
    }

    /// List the most complex files.
    #[command("analysis", read_only)]
    async fn hotspots(&self, input: Ranking) -> Result<Hotspots> {
        let mut files = self.files(&self.root.resolve(input.path)?).await?;
        files.sort_by_cached_key(|file| {
            (Reverse((file.counts.complexity, file.counts.code)), file.path.clone())
        });
        files.truncate(input.top.unwrap_or(20));
        Ok(Hotspots { files })
    }

    /// Count the lines and complexity of one file.
    #[command("analysis", read_only)]
    async fn file_metrics(&self, input: Target) -> Result<File> {
        let file = self.files(&self.root.file(&input.path)?).await?.pop();
        file.ok_or_else(|| Error::new(format!("scc knows no language for {:?}", input.path)))
    }

    /// Compare the size and complexity of two folders, in all and by language.
    #[command("analysis", read_only)]
    async fn compare_trees(&self, input: Trees) -> Result<Comparison> {
        Ok(Comparison::new(self.totals(&input.before).await?, self.totals(&input.after).await?))
    }

    async fn totals(&self, path: &str) -> Result<Totals> {
        Ok(self.count(&self.root.resolve(path)?, &[]).await?.into_iter().collect())
    }

    async fn files(&self, path: &Path) -> Result<Vec<File>> {
        let files = self.count(path, &["--by-file"]).await?.into_iter().flat_map(|language| language.files);
        Ok(files.map(|file| File { path: self.root.relative(&file.path), ..file }).collect())
    }

    async fn count(&self, path: &Path, flags: &[&str]) -> Result<Vec<Language>> {
        let mut command = self.program.command();
        command.args(["--format", "json"]).args(flags).arg(path);
        serde_json::from_slice(&self.program.run(&mut command).await?.accept(&[0])?)
            .map_err(|error| Error::new(format!("scc's report cannot be read: {error}")))
    }
}
