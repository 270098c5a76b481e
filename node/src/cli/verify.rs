//! `hivemesh verify`: tests addons against the contract, each by itself, and explains every failure.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use hivemesh_addon_sdk::{
    Addon, AddonId, Call, Definitions, Error, Health, Host, Json, Method, Result, catch_panic,
};
use hivemesh_registry::Blob;
use serde::Serialize;

use super::{exit_code, print};
use crate::backend::{self, Context, Contract, NodeSettings, Output};
use crate::catalog::Version;
use crate::discovery;
use crate::manifest::{Manifest, Secrets};

/// For any step but a start or a call, which have the manifest's own limits.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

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
struct CheckResult {
    addon: Option<AddonId>,
    check: String,
    passed: bool,
    /// What happened, and what the contract asks for.
    explanation: Vec<String>,
}

/// Runs the checks of one addon.
struct AddonVerifier<'a> {
    manifest: &'a Manifest,
    context: Context,
    results: &'a mut Vec<CheckResult>,
}

impl Verify {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let inventory = discovery::scan(std::slice::from_ref(&self.path), backend::flaw);
        let mut results = Vec::new();
        for problem in inventory.problems.iter().filter(|problem| problem.is_error()) {
            results.push(CheckResult {
                addon: problem.addon.clone(),
                check: "its manifest is valid".to_owned(),
                passed: false,
                explanation: vec![problem.to_string()],
            });
        }
        let (calls, _) = self.call.as_chunks();
        for manifest in inventory.offerings.iter().flat_map(|offering| &offering.manifest) {
            let output = Output::new(manifest.identity.id.clone()).scrubbing(Secrets::of(manifest));
            let context = Context { node: NodeSettings::alone(), output };
            AddonVerifier { manifest, context, results: &mut results }.run(calls).await;
        }
        anyhow::ensure!(!results.is_empty(), "there is no manifest in {}", self.path.display());
        if self.json {
            print::json(&serde_json::json!({"checks": results}));
        } else {
            results.iter().for_each(CheckResult::print);
        }
        Ok(exit_code::failure_if(results.iter().any(|result| !result.passed)))
    }
}

impl CheckResult {
    fn print(&self) {
        let addon = self.addon.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
        print::line(format!("{}  {addon}{}", if self.passed { "ok  " } else { "FAIL" }, self.check));
        for line in &self.explanation {
            print::line(format!("        {line}"));
        }
    }
}

impl AddonVerifier<'_> {
    /// Runs one check and records its result. `rule` explains a failure. Returns the output of `work` if it passed.
    async fn check<T>(
        &mut self,
        check: &str,
        rule: &str,
        limit: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let outcome = match tokio::time::timeout(limit, catch_panic(work)).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => Err(panic.into()),
            Err(_) => Err(Error::new(format!("it took more than {}", humantime::format_duration(limit)))),
        };
        let mut explanation = Vec::new();
        if let Err(error) = &outcome {
            let output = &self.context.output;
            explanation.extend(error.message.lines().map(|line| output.scrub(line)));
            explanation.extend(output.lines().into_iter().map(|line| format!("it printed: {line}")));
            explanation.push(rule.to_owned());
        }
        self.results.push(CheckResult {
            addon: Some(self.manifest.identity.id.clone()),
            check: check.to_owned(),
            passed: outcome.is_ok(),
            explanation,
        });
        outcome.ok()
    }

    fn start(&self) -> impl Future<Output = Result<(Box<dyn Addon>, Definitions)>> + use<> {
        let backend = backend::prepare(self.manifest, self.context.clone());
        let config = self.manifest.config.clone();
        async move {
            let mut addon = (backend?.build)();
            addon.initialize(Host::new(config).0.with_mesh(backend::alone())).await?;
            let definitions = addon.definitions().await?;
            Ok((addon, definitions))
        }
    }

    async fn run(&mut self, calls: &[[String; 2]]) {
        let start_timeout = self.manifest.limits.start_timeout;
        let rule = "An addon must initialize and list its definitions within its `start-timeout`.";
        let Some((addon, definitions)) = self.check("it starts", rule, start_timeout, self.start()).await
        else {
            return;
        };
        self.check_definitions(&definitions).await;
        self.check_health(&*addon).await;
        for [tool, arguments] in calls {
            self.check_call(&*addon, tool, arguments).await;
        }
        self.check_shutdown(addon).await;
        self.check_restart(&definitions).await;
        self.check_grpc_contract().await;
    }

    async fn check_definitions(&mut self, definitions: &Definitions) {
        let problems = Version::new(Blob::new(definitions).digest, definitions.clone()).problems;
        let valid = async { if problems.is_empty() { Ok(()) } else { Err(Error::new(problems.join("\n"))) } };
        let rule = "Clients reject a whole list for one bad entry, so a node leaves these out.";
        self.check("its definitions are valid", rule, STEP_TIMEOUT, valid).await;
    }

    async fn check_health(&mut self, addon: &dyn Addon) {
        let healthy = async {
            match addon.health().await {
                Health::Ok => Ok(()),
                Health::Degraded(why) | Health::Down(why) => Err(Error::new(why)),
            }
        };
        let rule = "A node restarts an addon that is down or does not answer.";
        self.check("it is healthy", rule, STEP_TIMEOUT, healthy).await;
    }

    async fn check_call(&mut self, addon: &dyn Addon, tool: &str, arguments: &str) {
        let answer = async {
            let arguments = Some(Json::from_text(arguments.to_owned())?);
            let call = Call { arguments, mesh: backend::alone(), ..Call::new(Method::CallTool, tool) };
            addon.call(call).await?.value::<Json>()
        };
        let rule = "A tool must give a result within the `timeout`.";
        self.check(&format!("{tool} answers"), rule, self.manifest.limits.timeout, answer).await;
    }

    async fn check_shutdown(&mut self, addon: Box<dyn Addon>) {
        let stop = async {
            addon.shutdown().await;
            addon.shutdown().await;
            Ok(())
        };
        let rule = "Shutting down must end, and be harmless to repeat.";
        self.check("it shuts down, twice", rule, STEP_TIMEOUT, stop).await;
    }

    async fn check_restart(&mut self, definitions: &Definitions) {
        let start = self.start();
        let restart = async {
            let (addon, again) = start.await?;
            addon.shutdown().await;
            if again != *definitions {
                return Err(Error::new(
                    "its definitions differ, so replicas would count as different versions",
                ));
            }
            Ok(())
        };
        let rule = "A node starts a fresh addon after each failure, so a stop must leave nothing in the way.";
        let start_timeout = self.manifest.limits.start_timeout;
        self.check("it starts again, with the same definitions", rule, start_timeout, restart).await;
    }

    /// Does nothing unless it is a gRPC addon.
    async fn check_grpc_contract(&mut self) {
        let start_timeout = self.manifest.limits.start_timeout;
        let Some(opened) = Contract::open(self.manifest, self.context.clone()).await else { return };
        let opened = self
            .check("it speaks the gRPC contract", "See addon.proto.", STEP_TIMEOUT, async { opened })
            .await;
        let Some(addon) = opened else { return };

        let rule = "It is the addon's id when it joins by itself.";
        self.check("Describe gives the manifest's id", rule, STEP_TIMEOUT, addon.describes_itself()).await;
        let rule = "Several nodes may share an addon, and each initializes it.";
        self.check("Initialize can be repeated", rule, start_timeout, addon.initialize()).await;

        // An addon that runs by itself may be in use, so it is not stopped.
        if !addon.is_child() {
            return;
        }
        let cycle =
            async { addon.shutdown().await.and(addon.shutdown().await).and(addon.initialize().await) };
        let rule = "Only SIGTERM ends the process.";
        self.check("Shutdown can be repeated, and Initialize can follow", rule, start_timeout, cycle).await;
        let rule = "A process that does not is killed, and loses what it has not saved.";
        self.check("it exits on SIGTERM", rule, STEP_TIMEOUT, addon.terminate()).await;
    }
}
