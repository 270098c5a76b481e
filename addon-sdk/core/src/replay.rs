//! A question makes a handler run again from its start. The outcomes of the nested calls that it has made so far
//! travel in the call's state, and in the next round each is replayed, so that the nested call runs once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::questions::fingerprint;
use crate::{Addon, Call, Error, InputRequired, Json, Reach, Reply, Result};

/// The prefix of a state that contains recorded outcomes.
const PREFIX: &str = "hivemesh-replay:";
/// The most bytes of outcomes in a state, which must fit in the client's next request.
const MAX_OUTCOME_BYTES: usize = 4 << 20;
/// The most bytes of nested calls' arguments that a call keeps in case it asks a question.
const MAX_ARGUMENT_BYTES: usize = 16 << 20;
const BYTES_PER_RECORD: usize = 64;

/// Runs one round of a call on an addon.
pub async fn run(addon: &dyn Addon, mut call: Call) -> Result<Reply> {
    let mut journal = Journal::default();
    if let Some(saved) = call.state.as_deref().and_then(|state| state.strip_prefix(PREFIX)) {
        let SavedState { outcomes, state } = serde_json::from_str(saved)?;
        journal.earlier = outcomes;
        call.state = state;
    }
    let journal = SharedJournal(Arc::new(Mutex::new(journal)));
    call.mesh.journal = Some(journal.clone());
    match addon.call(call).await? {
        Reply::InputRequired(input) => journal.save_in_state(input).map(Reply::InputRequired),
        complete => Ok(complete),
    }
}

/// The outcomes of nested calls, by fingerprint. Those of equal calls are replayed in their original order.
type Outcomes = BTreeMap<String, VecDeque<Outcome>>;

#[derive(Serialize, Deserialize)]
struct SavedState {
    outcomes: Outcomes,
    state: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Outcome {
    Result(Json),
    Error { code: i64, message: String, data: Option<Json> },
}

/// What identifies a nested call.
#[derive(PartialEq)]
pub(crate) struct NestedCall {
    pub reach: Reach,
    pub name: String,
    pub arguments: Option<Json>,
}

impl NestedCall {
    /// Most calls never ask, so this is computed only when it is needed.
    pub fn fingerprint(&self) -> String {
        fingerprint(&format!("{:?}", self.reach), &self.name, self.arguments.as_ref())
    }
}

#[derive(Default)]
struct Journal {
    /// From earlier rounds, and not yet replayed in this one.
    earlier: Outcomes,
    finished: Vec<(NestedCall, Result<Reply>)>,
    outcome_bytes: usize,
    argument_bytes: usize,
    /// The handler has asked through `Call::request` or a nested call, so the next round runs it from its start.
    restarts: bool,
}

impl Journal {
    /// Whether a size limit is exceeded, after which finished calls are no longer recorded.
    fn is_full(&self) -> bool {
        self.outcome_bytes > MAX_OUTCOME_BYTES || self.argument_bytes > MAX_ARGUMENT_BYTES
    }
}

#[derive(Clone)]
pub(crate) struct SharedJournal(Arc<Mutex<Journal>>);

impl SharedJournal {
    fn lock(&self) -> MutexGuard<'_, Journal> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn replay(&self, call: &NestedCall) -> Option<Result<Reply>> {
        let mut journal = self.lock();
        if journal.earlier.is_empty() {
            return None;
        }
        Some(match journal.earlier.get_mut(&call.fingerprint())?.pop_front()? {
            Outcome::Result(result) => Ok(Reply::Complete(result.object().unwrap_or_default())),
            Outcome::Error { code, message, data } => Err(Error { data, ..Error::coded(code, message) }),
        })
    }

    pub fn record(&self, call: NestedCall, outcome: &Result<Reply>) {
        let size = match outcome {
            Ok(Reply::Complete(result)) => result.size(),
            Ok(Reply::InputRequired(_)) => return self.note_restart(),
            Err(error) => error.message.len() + error.data.as_ref().map_or(0, |data| data.as_bytes().len()),
        };
        let arguments = call.arguments.as_ref().map_or(0, |arguments| arguments.as_bytes().len());
        let mut journal = self.lock();
        journal.outcome_bytes += size + BYTES_PER_RECORD;
        journal.argument_bytes += arguments;
        if journal.is_full() {
            journal.finished = Vec::new();
        } else {
            journal.finished.push((call, outcome.clone()));
        }
    }

    /// How many equal calls have finished in this round.
    pub fn count(&self, call: &NestedCall) -> usize {
        self.lock().finished.iter().filter(|(finished, _)| finished == call).count()
    }

    pub fn note_restart(&self) {
        self.lock().restarts = true;
    }

    fn save_in_state(&self, input: InputRequired) -> Result<InputRequired> {
        let journal = std::mem::take(&mut *self.lock());
        let is_full = journal.is_full();
        let Journal { earlier: mut outcomes, finished, outcome_bytes, restarts, .. } = journal;
        // A handler that manages its own state resumes from it, so its earlier nested calls are not replayed.
        let keeps_own_state = input.state.is_some() && !restarts;
        if keeps_own_state || (outcome_bytes == 0 && outcomes.is_empty()) {
            return Ok(input);
        }
        for (call, outcome) in finished.into_iter().rev() {
            let outcome = match outcome {
                Ok(Reply::Complete(result)) => Outcome::Result(result.into()),
                Ok(Reply::InputRequired(_)) => continue,
                Err(Error { code, message, data, .. }) => Outcome::Error { code, message, data },
            };
            outcomes.entry(call.fingerprint()).or_default().push_front(outcome);
        }
        let saved = Json::of(&SavedState { outcomes, state: input.state });
        if is_full || saved.as_bytes().len() > MAX_OUTCOME_BYTES {
            return Err(Error::new(format!(
                "it asks a question after nested calls with more than {} MiB of results, which cannot be kept for \
                 the next round: it must ask before it makes them",
                MAX_OUTCOME_BYTES >> 20
            )));
        }
        Ok(InputRequired { state: Some(format!("{PREFIX}{saved}")), ..input })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use serde_json::json;

    use super::*;
    use crate::testing::Bench;
    use crate::{Definitions, Identity, async_trait, typed};

    /// Calls `counter` twice and asks, and then does both again.
    struct Counting;

    #[async_trait]
    impl Addon for Counting {
        fn identity(&self) -> Identity {
            Identity::native("counting")
        }

        async fn definitions(&self) -> Result<Definitions> {
            Ok(Definitions::default())
        }

        async fn call(&self, call: Call) -> Result<Reply> {
            let work = async {
                let mut seen = Vec::new();
                for question in ["First?", "Second?"] {
                    for _ in 0..2 {
                        let outcome = call.tool("counter", "next", json!({})).await;
                        seen.push(outcome.and_then(Reply::value).unwrap_or_else(|error| error.message));
                    }
                    call.sample(question, 1)?;
                }
                Ok(Reply::text(seen.join(" ")))
            };
            typed::finish(call.method, work.await)
        }
    }

    async fn count(counter: impl Fn(usize) -> Result<Reply> + Send + Sync + 'static) -> Result<String> {
        let calls = AtomicUsize::new(0);
        let answer = json!({"content": {"text": "yes"}});
        let bench = Bench::default().answering(answer.clone()).answering(answer);
        let bench = bench.tool("counter", "next", move |_| counter(calls.fetch_add(1, Relaxed)));
        bench.start(Counting).await?.call("count", json!({})).await
    }

    #[tokio::test]
    async fn equal_nested_calls_before_questions_each_run_once_and_keep_their_outcomes() {
        let counter = |n| if n == 1 { Err(Error::new("failed")) } else { Ok(Reply::text(format!("n{n}"))) };
        assert_eq!(count(counter).await.unwrap(), "n0 failed n2 n3");
    }

    #[tokio::test]
    async fn outcomes_that_are_too_large_to_carry_fail_the_call_instead_of_running_again() {
        let error = count(|_| Ok(Reply::text("x".repeat(MAX_OUTCOME_BYTES / 2)))).await.unwrap_err();
        assert!(error.message.contains("must ask before"), "{error}");
    }
}
