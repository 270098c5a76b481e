//! What the clients saw of each call, matched with the addons' journals.

use std::collections::HashMap;

use crate::cluster::{Cluster, EXTRA_HOSTS, HOSTS};
use crate::load::Call;
use crate::table::Table;

pub struct Tally {
    pub calls: Vec<Call>,
    /// The hosts where each token ran.
    runs: HashMap<String, Vec<&'static str>>,
}

impl Tally {
    pub fn new(calls: Vec<Call>, cluster: &Cluster) -> Self {
        let mut runs = HashMap::<_, Vec<_>>::new();
        for host in HOSTS.into_iter().chain(EXTRA_HOSTS) {
            let journal = cluster.journal(host);
            let tokens = journal.lines().filter_map(|line| line.strip_prefix("call ")?.split_once(' '));
            for (_, token) in tokens {
                runs.entry(token.to_owned()).or_default().push(host);
            }
        }
        Self { calls, runs }
    }

    pub fn hosts(&self, call: &Call) -> &[&'static str] {
        self.runs.get(&call.token).map_or(&[], Vec::as_slice)
    }

    /// Checks that none of the calls that `among` selects is `bad`, and prints the first few that are.
    pub fn check_none(
        &self,
        table: &mut Table,
        claim: &str,
        among: impl Fn(&Call) -> bool,
        bad: impl Fn(&Call) -> bool,
    ) {
        let among: Vec<_> = self.calls.iter().filter(|call| among(call)).collect();
        let bad: Vec<_> = among.iter().filter(|call| bad(call)).collect();
        for call in bad.iter().take(3) {
            eprintln!("{claim}: {} ran on {:?} and gave {:?}", call.tool, self.hosts(call), call.outcome);
        }
        table.check_none(claim, bad.len(), among.len());
    }

    pub fn check_none_failed(&self, table: &mut Table) {
        self.check_none(table, "no call fails", |_| true, |call| call.outcome.is_err());
    }

    /// What must hold under any fault: a call that is answered has run, on its owner, and only an idempotent one
    /// ever runs twice.
    pub fn check_none_wrong(&self, table: &mut Table) {
        let is_wrong = |call: &Call| {
            let runs = self.hosts(call).len();
            let is_misrouted =
                |answer: &serde_json::Value| call.owner.is_some_and(|owner| answer["label"] != owner);
            (runs > 1 && call.tool != "read")
                || call.outcome.as_ref().is_ok_and(|answer| runs == 0 || is_misrouted(answer))
        };
        self.check_none(table, "none is lost, repeated or misrouted", |_| true, is_wrong);
    }

    pub fn failures(&self) -> String {
        format!("{} of {}", self.calls.iter().filter(|call| call.outcome.is_err()).count(), self.calls.len())
    }
}
