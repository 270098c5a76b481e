//! A linked addon cannot be slowed down by not reading from it. So while one of its results waits for room, its
//! other calls of the same name are not polled, and cannot pile up more.

use std::task::Poll;

use tokio::sync::watch;

/// The name of each call whose result waits.
#[derive(Default)]
pub struct PausedNames(watch::Sender<Vec<String>>);

/// Ends a pause when it is dropped.
pub struct Pause<'a> {
    names: &'a PausedNames,
    name: &'a str,
}

impl PausedNames {
    pub fn pause<'a>(&'a self, name: &'a str) -> Pause<'a> {
        self.0.send_modify(|names| names.push(name.to_owned()));
        Pause { names: self, name }
    }

    /// Runs `work`, except while `name` is paused.
    pub async fn run<T>(&self, name: &str, mut work: impl Future<Output = T> + Unpin) -> T {
        let is_paused = |names: &Vec<String>| names.iter().any(|paused| paused == name);
        loop {
            let until_paused = std::future::poll_fn(|cx| {
                if is_paused(&self.0.borrow()) {
                    return Poll::Ready(None);
                }
                std::pin::Pin::new(&mut work).poll(cx).map(Some)
            });
            if let Some(outcome) = until_paused.await {
                return outcome;
            }
            Box::pin(async { drop(self.0.subscribe().wait_for(|names| !is_paused(names)).await) }).await;
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.names.0.send_modify(|names| {
            if let Some(at) = names.iter().position(|name| name == self.name) {
                names.swap_remove(at);
            }
        });
    }
}
