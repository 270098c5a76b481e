//! `hivemesh verify`: tests addons against the contract, each by itself, and explains every failure.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::manifest::Manifest;
use clap::Args;
use hivemesh_addon_sdk::{
    Addon, AddonId, Call, Definitions, Error, Health, Host, Json, Method, Result, unwound,
};
use hivemesh_registry::Blob;
use serde::Serialize;

use super::print;
use crate::backend::{self, Context, Contract, NodeSettings, Output};
use crate::catalog::Version;
use crate::discovery;
use crate::manifest::Secrets;

/// For any step but a start or a call, which have the manifest's own limits.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Verify {
    /// A manifest, or a folder of them
    path: PathBuf,

    /// Also call a tool, with arguments as JSON. No tool is called without this
    #[arg(long, num_args = 2, value_names = ["TOOL", "JSON"])]
    call: Vec<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    addon: Option<AddonId>,
    check: String,
    passed: bool,
    /// What happened, and what the contract asks for.
    explanation: Vec<String>,
}

struct Trial<'a> {
    manifest: &'a Manifest,
    context: Context,
    checks: &'a mut Vec<Check>,
}

impl Verify {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let inventory = discovery::scan(std::slice::from_ref(&self.path));
        let errors = inventory.problems.iter().filter(|problem| problem.is_error());
        let check = || "its manifest is valid".to_owned();
        let mut checks: Vec<_> = errors
            .map(|it| Check {
                addon: it.addon.clone(),
                check: check(),
                passed: false,
                explanation: vec![it.to_string()],
            })
            .collect();
        for manifest in inventory.offerings.iter().flat_map(|offering| &offering.manifest) {
            let output = Output::new(manifest.identity.id.clone()).scrubbing(Secrets::of(manifest));
            let context = Context { node: NodeSettings::alone(), output };
            Trial { manifest, context, checks: &mut checks }.run(self.call.as_chunks().0).await;
        }
        anyhow::ensure!(!checks.is_empty(), "there is no manifest in {}", self.path.display());
        match self.json {
            true => print::json(&serde_json::json!({"checks": checks})),
            false => checks.iter().for_each(Check::print),
        }
        Ok(ExitCode::from(u8::from(checks.iter().any(|check| !check.passed))))
    }
}

impl Check {
    fn print(&self) {
        let addon = self.addon.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
        print::line(format!("{}  {addon}{}", if self.passed { "ok  " } else { "FAIL" }, self.check));
        self.explanation.iter().for_each(|line| print::line(format!("        {line}")));
    }
}

impl Trial<'_> {
    async fn check<T>(
        &mut self,
        check: &str,
        rule: &str,
        limit: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let late = format!("it took more than {}", humantime::format_duration(limit));
        let outcome = tokio::time::timeout(limit, unwound(work))
            .await
            .unwrap_or(Err(late))
            .and_then(|it| it.map_err(|error| error.message));
        let output = &self.context.output;
        let explanation = outcome.as_ref().err().map(|why| {
            let printed = output.lines().into_iter().map(|line| format!("it printed: {line}"));
            why.lines().map(|line| output.scrub(line)).chain(printed).chain([rule.to_owned()]).collect()
        });
        let addon = Some(self.manifest.identity.id.clone());
        self.checks.push(Check {
            addon,
            check: check.to_owned(),
            passed: outcome.is_ok(),
            explanation: explanation.unwrap_or_default(),
        });
        outcome.ok()
    }

    fn start(&self) -> impl Future<Output = Result<(Box<dyn Addon>, Definitions)>> + use<> {
        let (backend, config) =
            (backend::prepare(self.manifest, self.context.clone()), self.manifest.config.clone());
        async move {
            let mut addon = (backend.map_err(Error::new)?.build)();
            addon.initialize(Host::new(config).0.with_mesh(backend::alone())).await?;
            addon.definitions().await.map(|definitions| (addon, definitions))
        }
    }

    async fn run(&mut self, calls: &[[String; 2]]) -> Option<()> {
        let limits = self.manifest.limits;
        let rule = "An addon must initialize and list its definitions within its `start-timeout`.";
        let (addon, definitions) = self.check("it starts", rule, limits.start_timeout, self.start()).await?;

        let problems = Version::new(Blob::new(&definitions).digest, definitions.clone()).problems;
        let valid =
            async { problems.is_empty().then_some(()).ok_or_else(|| Error::new(problems.join("\n"))) };
        self.check(
            "its definitions are valid",
            "Clients reject a whole list for one bad entry, so a node leaves these out.",
            PATIENCE,
            valid,
        )
        .await;
        let healthy = async {
            match addon.health().await {
                Health::Ok => Ok(()),
                Health::Degraded(why) | Health::Down(why) => Err(Error::new(why)),
            }
        };
        self.check(
            "it is healthy",
            "A node restarts an addon that is down or does not answer.",
            PATIENCE,
            healthy,
        )
        .await;
        for [tool, arguments] in calls {
            let call = async {
                let arguments = Some(Json::from_text(arguments.clone())?);
                addon
                    .call(Call { arguments, mesh: backend::alone(), ..Call::new(Method::CallTool, tool) })
                    .await?
                    .value::<Json>()
            };
            self.check(
                &format!("{tool} answers"),
                "A tool must give a result within the `timeout`.",
                limits.timeout,
                call,
            )
            .await;
        }
        let stop = async {
            addon.shutdown().await;
            addon.shutdown().await;
            Ok(())
        };
        self.check(
            "it shuts down, twice",
            "Shutting down must end, and be harmless to repeat.",
            PATIENCE,
            stop,
        )
        .await;
        drop(addon);

        let (start, rule) = (
            self.start(),
            "A node starts a fresh addon after each failure, so a stop must leave nothing in the way.",
        );
        let restart = async {
            let (addon, again) = start.await?;
            addon.shutdown().await;
            (again == definitions).then_some(()).ok_or_else(|| {
                Error::new("its definitions differ, so replicas would count as different versions")
            })
        };
        self.check("it starts again, with the same definitions", rule, limits.start_timeout, restart).await;
        self.grpc().await
    }

    async fn grpc(&mut self) -> Option<()> {
        let (opened, start_timeout) =
            (Contract::open(self.manifest, self.context.clone()).await?, self.manifest.limits.start_timeout);
        let addon = &self
            .check("it speaks the gRPC contract", "See addon.proto.", PATIENCE, async { opened })
            .await?;
        self.check(
            "Describe gives the manifest's id",
            "It is the addon's id when it joins by itself.",
            PATIENCE,
            addon.describes_itself(),
        )
        .await;
        self.check(
            "Initialize can be repeated",
            "Several nodes may share an addon, and each initializes it.",
            start_timeout,
            addon.initialize(),
        )
        .await;
        addon.is_child().then_some(())?;
        let cycle =
            async { addon.shutdown().await.and(addon.shutdown().await).and(addon.initialize().await) };
        self.check(
            "Shutdown can be repeated, and Initialize can follow",
            "Only SIGTERM ends the process.",
            start_timeout,
            cycle,
        )
        .await;
        self.check(
            "it exits on SIGTERM",
            "A process that does not is killed, and loses what it has not saved.",
            PATIENCE,
            addon.terminate(),
        )
        .await
    }
}
