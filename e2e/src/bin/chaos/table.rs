//! What was measured, and whether it holds.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Finding {
    fault: String,
    claim: String,
    measured: String,
    /// `None` if it is shown but not judged.
    holds: Option<bool>,
}

pub struct Table {
    judges_gauges: bool,
    fault: String,
    findings: Vec<Finding>,
}

impl Table {
    pub fn new(judges_gauges: bool) -> Self {
        Self { judges_gauges, fault: String::new(), findings: Vec::new() }
    }

    /// Names the fault that the next findings are about.
    pub fn fault(&mut self, fault: impl Display) {
        self.fault = fault.to_string();
    }

    fn add(&mut self, claim: impl Display, measured: impl Display, holds: Option<bool>) {
        let (claim, measured) = (claim.to_string(), measured.to_string());
        self.findings.push(Finding { fault: self.fault.clone(), claim, measured, holds });
    }

    pub fn check(&mut self, claim: &str, measured: impl Display, holds: bool) {
        self.add(claim, measured, Some(holds));
    }

    /// None of the `total`, which must not be zero, may be `bad`.
    pub fn none(&mut self, claim: &str, bad: usize, total: usize) {
        self.check(claim, format!("{bad} of {total}"), bad == 0 && total > 0);
    }

    /// For a figure that depends on how busy the machine is. A short run only shows it.
    pub fn gauge(&mut self, claim: &str, measured: impl Display, holds: bool) {
        self.add(claim, measured, self.judges_gauges.then_some(holds));
    }

    pub fn within(&mut self, claim: &str, took: Duration, limit: Duration) {
        self.gauge(&format!("{claim} within {} s", limit.as_secs()), format!("{took:.1?}"), took <= limit);
    }

    pub fn show(&mut self, what: &str, measured: impl Display) {
        self.add(what, measured, None);
    }

    pub fn holds(&self) -> bool {
        self.findings.iter().all(|finding| finding.holds != Some(false))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.findings).unwrap()
    }

    /// Takes in the findings of another process.
    pub fn merge(&mut self, json: &str) -> serde_json::Result<()> {
        serde_json::from_str::<Vec<Finding>>(json).map(|findings| self.findings.extend(findings))
    }
}

/// As Markdown.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![["Fault", "Claim", "Measured", "Holds"], ["---"; 4]];
        let mut last = "";
        for Finding { fault, claim, measured, holds } in &self.findings {
            let is_repeat = std::mem::replace(&mut last, fault) == fault;
            let verdict = holds.map_or("", |holds| if holds { "yes" } else { "NO" });
            lines.push([if is_repeat { "" } else { fault }, claim, measured, verdict]);
        }
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| lines.iter().map(|line| line[at].len()).max().unwrap());
        lines.iter().try_for_each(|[fault, claim, measured, holds]| {
            writeln!(f, "| {fault:a$} | {claim:b$} | {measured:c$} | {holds:d$} |")
        })
    }
}
