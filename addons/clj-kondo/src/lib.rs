//! Lint and analysis of Clojure code, by clj-kondo.

mod report;

use std::collections::HashMap;
use std::path::PathBuf;

use hivemesh_addon_sdk::local::{Program, Root};
use hivemesh_addon_sdk::{Error, Host, Result, addon};
use report::{Definition, Finding, Located, Report, Requirement, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Kondo {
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
struct Scope {
    /// A path inside the project. "." is all of it.
    path: String,
    /// The most entries to list; 200 by default.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Var {
    #[serde(flatten)]
    scope: Scope,
    /// A var, as `name` or `namespace/name`.
    var: String,
}

#[derive(Serialize, JsonSchema)]
struct Listing<T> {
    /// How many there are, listed or not.
    total: usize,
    entries: Vec<Located<T>>,
}

/// How much clj-kondo is asked to report.
#[derive(PartialEq)]
enum Depth {
    Lint,
    Analysis,
}

#[addon("clj-kondo")]
impl Kondo {
    async fn initialize(&mut self, host: Host) -> Result<()> {
        let config: Config = host.config()?;
        self.root = Root::open(config.root)?;
        let command = config.command.unwrap_or_else(|| vec!["clj-kondo".to_owned()]);
        let advice = "install clj-kondo from https://github.com/clj-kondo/clj-kondo, or give its path in `config.command`";
        self.program = Program::find(&command, &self.root, advice)?;
        Ok(())
    }

    /// Find errors and warnings in Clojure code, errors first.
    #[command("analysis", read_only)]
    async fn lint(&self, scope: Scope) -> Result<Listing<Finding>> {
        let mut findings = self.report(&scope, Depth::Lint).await?.findings;
        findings.sort_by_key(|finding| finding.entry.level != "error");
        Ok(self.list(findings, &scope))
    }

    /// List the vars that Clojure code defines.
    #[command("analysis", read_only)]
    async fn var_definitions(&self, scope: Scope) -> Result<Listing<Definition>> {
        Ok(self.list(self.report(&scope, Depth::Analysis).await?.analysis.var_definitions, &scope))
    }

    /// List where a Clojure var is used, and by which var.
    #[command("analysis", read_only)]
    async fn var_usages(&self, Var { scope, var }: Var) -> Result<Listing<Usage>> {
        let mut usages = self.report(&scope, Depth::Analysis).await?.analysis.var_usages;
        usages.retain(|usage| usage.entry.is_of(&var));
        Ok(self.list(usages, &scope))
    }

    /// List which Clojure namespace requires which.
    #[command("analysis", read_only)]
    async fn namespace_graph(&self, scope: Scope) -> Result<Listing<Requirement>> {
        Ok(self.list(self.report(&scope, Depth::Analysis).await?.analysis.namespace_usages, &scope))
    }

    async fn report(&self, scope: &Scope, depth: Depth) -> Result<Report> {
        let path = self.root.resolve(&scope.path)?;
        // It would be read as a class path, whose later parts could be anywhere.
        if path.to_string_lossy().contains(':') {
            return Err(Error::invalid_params("clj-kondo cannot take a path with a `:` in it"));
        }
        let analysis = depth == Depth::Analysis;
        let config = format!("{{:output {{:format :json}} :analysis {analysis}}}");
        let mut command = self.program.command();
        command.args(["--cache", "false", "--config", &config, "--lint"]).arg(path);
        // 2 and 3 mean that it has found warnings and errors.
        serde_json::from_slice(&self.program.run(&mut command).await?.accept(&[0, 2, 3])?)
            .map_err(|error| Error::new(format!("clj-kondo's report cannot be read: {error}")))
    }

    /// Leaves out what clj-kondo found by following a link out of the root.
    fn list<T>(&self, mut entries: Vec<Located<T>>, scope: &Scope) -> Listing<T> {
        let mut inside = HashMap::new();
        entries.retain_mut(|located| {
            // A file in an archive is named `ARCHIVE.jar:FILE`.
            let file = match located.path.find(".jar:") {
                Some(index) => &located.path[..index + ".jar".len()],
                None => &located.path,
            };
            let keep = *inside.entry(file.to_owned()).or_insert_with(|| self.root.resolve(file).is_ok());
            located.path = self.root.relative(&located.path);
            keep
        });
        let total = entries.len();
        entries.truncate(scope.limit.unwrap_or(200));
        Listing { total, entries }
    }
}
