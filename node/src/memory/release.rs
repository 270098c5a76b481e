//! The allocator returns freed pages to the system only when it is next used, which on an idle node is never.

use std::time::Duration;

use futures_util::future::select_all;

use super::Budget;

/// Under load the pages are reused, and returning them more often would only cost page faults.
const INTERVAL: Duration = Duration::from_secs(5);

/// Returns the memory of large messages soon after they are gone. It never returns.
///
/// `on_workers` runs a function on each thread that reads such messages.
pub async fn return_to_system(budgets: [&Budget; 3], on_workers: impl Fn(fn())) {
    let any_release = || select_all(budgets.map(|budget| Box::pin(budget.released())));
    let mut has_released = false;
    loop {
        if !has_released {
            any_release().await;
        }
        // A release during the pause gets a round of its own, so the last one is a whole pause old at the end.
        let pause = tokio::time::sleep(INTERVAL);
        has_released = tokio::time::timeout(INTERVAL, any_release()).await.is_ok();
        pause.await;
        on_workers(|| mimalloc::collect(true));
    }
}
