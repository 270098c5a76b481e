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
    is_full_run: bool,
    fault: String,
    findings: Vec<Finding>,
}

impl Table {
    pub fn new(is_full_run: bool) -> Self {
        Self { is_full_run, fault: String::new(), findings: Vec::new() }
    }

    /// Names the fault that the next findings are about.
    pub fn start_fault(&mut self, fault: impl Display) {
        self.fault = fault.to_string();
    }

    fn add(&mut self, claim: impl Display, measured: impl Display, holds: Option<bool>) {
        let claim = claim.to_string();
        let measured = measured.to_string();
        self.findings.push(Finding { fault: self.fault.clone(), claim, measured, holds });
    }

    pub fn check(&mut self, claim: &str, measured: impl Display, holds: bool) {
        self.add(claim, measured, Some(holds));
    }

    /// Holds if `bad` is zero and `total` is not.
    pub fn check_none(&mut self, claim: &str, bad: usize, total: usize) {
        self.check(claim, format!("{bad} of {total}"), bad == 0 && total > 0);
    }

    /// For a figure that depends on how busy the machine is. A short run only shows it.
    pub fn check_unless_short(&mut self, claim: &str, measured: impl Display, holds: bool) {
        self.add(claim, measured, self.is_full_run.then_some(holds));
    }

    pub fn check_within(&mut self, claim: &str, took: Duration, limit: Duration) {
        self.check_unless_short(
            &format!("{claim} within {} s", limit.as_secs()),
            format!("{took:.1?}"),
            took <= limit,
        );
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

    /// Adds the findings of another process.
    pub fn merge(&mut self, json: &str) -> serde_json::Result<()> {
        let findings: Vec<Finding> = serde_json::from_str(json)?;
        self.findings.extend(findings);
        Ok(())
    }
}

/// As Markdown.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![["Fault", "Claim", "Measured", "Holds"], ["---"; 4]];
        let mut last = "";
        for Finding { fault, claim, measured, holds } in &self.findings {
            let is_repeat = std::mem::replace(&mut last, fault) == fault;
            let verdict = match holds {
                Some(true) => "yes",
                Some(false) => "NO",
                None => "",
            };
            lines.push([if is_repeat { "" } else { fault }, claim, measured, verdict]);
        }
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| lines.iter().map(|line| line[at].len()).max().unwrap());
        for [fault, claim, measured, holds] in lines {
            writeln!(f, "| {fault:a$} | {claim:b$} | {measured:c$} | {holds:d$} |")?;
        }
        Ok(())
    }
}
