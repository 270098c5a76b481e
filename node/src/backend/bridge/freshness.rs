//! When a server's lists are read again. Many servers never say that theirs have changed.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

/// For a server that gives no `ttlMs`, or 0.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// However many clients want fresh lists, they are read only after a pause. It doubles while nothing changes.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// What the last reading of the lists found.
#[derive(Clone, Copy, Default)]
pub struct Listing {
    /// The shortest `ttlMs` above 0.
    pub ttl: Option<Duration>,
    pub has_changed: bool,
}

/// Calls `list_again` whenever the lists may be stale. It returns when `listings` has no sender.
pub async fn keep_fresh(
    mut listings: watch::Receiver<Listing>,
    mut wanted: watch::Receiver<()>,
    list_again: impl Fn(),
) {
    let mut pause = MIN_PAUSE;
    while listings.changed().await.is_ok() {
        let Listing { ttl, has_changed } = *listings.borrow_and_update();
        pause = if has_changed { MIN_PAUSE } else { MAX_PAUSE.min(pause * 2) };
        wanted.mark_unchanged();
        // The jitter keeps bridges that started together from listing together.
        let interval = ttl
            .unwrap_or(DEFAULT_INTERVAL)
            .clamp(MIN_PAUSE, MAX_INTERVAL)
            .mul_f64(1.0 + fastrand::f64() / 10.0);
        let on_demand = async {
            sleep(pause).await;
            wanted.changed().await
        };
        tokio::select! {
            () = sleep(interval) => list_again(),
            Ok(()) = on_demand => list_again(),
            _ = listings.changed() => listings.mark_changed(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How often a server whose lists never change is listed in an hour.
    async fn listings_in_an_hour(ttl: Option<Duration>, clients_keep_starting: bool) -> u32 {
        let (listings, wanted, count) = (watch::Sender::default(), watch::Sender::new(()), Cell::new(0));
        let list = || {
            count.set(count.get() + 1);
            listings.send_replace(Listing { ttl, has_changed: false });
        };
        let fresh = keep_fresh(listings.subscribe(), wanted.subscribe(), list);
        list();
        let clients = async {
            for _ in 0..3600 {
                sleep(Duration::from_secs(1)).await;
                wanted.send_if_modified(|()| clients_keep_starting);
            }
        };
        tokio::select! { () = fresh => {}, () = clients => {} }
        count.get()
    }

    #[tokio::test(start_paused = true)]
    async fn lists_are_read_by_their_ttl_or_a_timer_and_at_a_bounded_rate_on_demand() {
        assert!((11..=13).contains(&listings_in_an_hour(None, false).await));
        assert!((55..=61).contains(&listings_in_an_hour(Some(Duration::from_secs(60)), false).await));
        assert!((1636..=1801).contains(&listings_in_an_hour(Some(Duration::from_millis(1)), false).await));
        assert!((120..=124).contains(&listings_in_an_hour(None, true).await));
    }
}
