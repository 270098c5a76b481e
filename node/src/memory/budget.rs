//! A number of bytes that addons share. None can take all of it: each may hold twice what is still free.
//! Nor can a few take all of it together: half as much again is kept for the first message of each of the others.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use hivemesh_addon_sdk::AddonId;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Clones share the bytes.
#[derive(Clone)]
pub struct Budget(Arc<SharedBudget>);

struct SharedBudget {
    total: usize,
    max_message: usize,
    ledger: Mutex<Ledger>,
    released: Notify,
}

/// Whose share a message counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Addon(AddonId),
    /// Requests whose addon is not known before they are read, in groups of about the same size.
    Unknown {
        size_class: u32,
    },
    /// What belongs to no addon, such as a page of a list or the requests on standard input.
    Front,
}

#[derive(Default)]
struct Ledger {
    all: Usage,
    by_holder: HashMap<Holder, Share>,
}

#[derive(Default)]
struct Share {
    usage: Usage,
    /// For each stage, so that a holder's messages get room in the order in which they came.
    queues: [Arc<tokio::sync::Mutex<()>>; 2],
}

#[derive(Clone, Copy, Default)]
struct Usage {
    incoming: usize,
    outgoing: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It is being read, or waits to go out.
    Incoming,
    /// It is on its way to a client.
    Outgoing,
}

impl Usage {
    fn at(&mut self, stage: Stage) -> &mut usize {
        match stage {
            Stage::Incoming => &mut self.incoming,
            Stage::Outgoing => &mut self.outgoing,
        }
    }

    /// What a message that enters `stage` must wait for. One that is in memory never waits for those behind it.
    fn ahead_of(self, stage: Stage) -> usize {
        match stage {
            Stage::Incoming => self.incoming + self.outgoing,
            Stage::Outgoing => self.outgoing,
        }
    }
}

impl Budget {
    pub fn new(total: usize, max_message: usize) -> Self {
        Self(Arc::new(SharedBudget { total, max_message, ledger: Mutex::default(), released: Notify::new() }))
    }

    pub fn account(&self, holder: Holder) -> Account {
        Account { budget: self.clone(), holder }
    }

    /// Ready the next time that any room is given back.
    pub async fn released(&self) {
        self.0.released.notified().await;
    }
}

/// One holder's way to a budget.
#[derive(Clone)]
pub struct Account {
    budget: Budget,
    holder: Holder,
}

impl Account {
    /// For reading something that is no call's result.
    pub fn unlimited() -> Self {
        Budget::new(usize::MAX / 8, usize::MAX / 8).account(Holder::Front)
    }

    pub fn max_message(&self) -> usize {
        self.budget.0.max_message
    }

    /// Waits for room to read a message.
    pub async fn reserve(&self, bytes: usize) -> Room {
        self.wait_for(Stage::Incoming, bytes).await
    }

    /// Like [`Account::reserve`], if there is room now.
    pub fn try_reserve(&self, bytes: usize) -> Option<Room> {
        self.reserve(bytes).now_or_never()
    }

    /// For a message that is in memory: counts it at once, which holds up readers, and waits until it may go out.
    pub async fn queue(&self, bytes: usize) -> Room {
        let _waiting = self.count(bytes);
        self.wait_for(Stage::Outgoing, bytes).await
    }

    /// Counts a message that is in memory and waits for its receiver. That holds up readers.
    pub fn count(&self, bytes: usize) -> Room {
        self.take(&mut self.budget.0.ledger.lock(), Stage::Incoming, bytes)
    }

    /// Counts a message that cannot wait, whether or not there is room.
    pub fn overdraw(&self, bytes: usize) -> Room {
        self.take(&mut self.budget.0.ledger.lock(), Stage::Outgoing, bytes)
    }

    async fn wait_for(&self, stage: Stage, bytes: usize) -> Room {
        let budget = &self.budget.0;
        // A message that is larger than the whole budget takes all of it.
        let bytes = bytes.min(budget.max_message).min(budget.total);
        let queue = budget.ledger.lock().by_holder.entry(self.holder.clone()).or_default().queues
            [stage as usize]
            .clone();
        let _first_in_queue = queue.lock().await;
        loop {
            let released = budget.released.notified();
            if let Some(room) = self.try_take(stage, bytes) {
                return room;
            }
            released.await;
        }
    }

    fn try_take(&self, stage: Stage, bytes: usize) -> Option<Room> {
        let mut ledger = self.budget.0.ledger.lock();
        let total = self.budget.0.total;
        let used = ledger.all.ahead_of(stage);
        let held = ledger.by_holder.get(&self.holder).map_or(0, |share| share.usage.ahead_of(stage));
        let free = total.saturating_sub(used);
        let fits = if held == 0 {
            used + bytes <= total + total / 2
        } else {
            bytes <= free && held + bytes <= 2 * free
        };
        if !fits {
            return None;
        }
        Some(self.take(&mut ledger, stage, bytes))
    }

    fn take(&self, ledger: &mut Ledger, stage: Stage, bytes: usize) -> Room {
        *ledger.all.at(stage) += bytes;
        *ledger.by_holder.entry(self.holder.clone()).or_default().usage.at(stage) += bytes;
        Room { account: self.clone(), stage, bytes }
    }
}

/// Room for one message. Dropping it gives it back.
pub struct Room {
    account: Account,
    stage: Stage,
    bytes: usize,
}

impl Room {
    /// Gives back what a message of unknown length has turned out not to need.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.bytes -= surplus;
        let Account { budget, holder } = &self.account;
        let mut ledger = budget.0.ledger.lock();
        *ledger.all.at(self.stage) -= surplus;
        if let Some(share) = ledger.by_holder.get_mut(holder) {
            *share.usage.at(self.stage) -= surplus;
        }
        drop(ledger);
        budget.0.released.notify_waiters();
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(budget: &Budget, addon: &str) -> Account {
        budget.account(Holder::Addon(addon.parse().unwrap()))
    }

    fn fill(account: &Account, bytes: usize) -> Vec<Room> {
        std::iter::from_fn(|| account.try_reserve(bytes)).collect()
    }

    #[test]
    fn an_addon_that_takes_all_it_can_leaves_room_for_others() {
        let budget = Budget::new(64, 16);
        let held = ["a", "b", "c"].map(|addon| fill(&account(&budget, addon), 1));
        assert_eq!(held.each_ref().map(Vec::len), [43, 14, 5]);
        drop(held);
        assert_eq!(fill(&account(&budget, "a"), 16).len(), 3);
    }

    #[test]
    fn addons_that_take_all_of_it_together_leave_room_for_a_message_of_some_others() {
        let budget = Budget::new(64, 16);
        let held = ["a", "b", "c", "d", "e"].map(|addon| fill(&account(&budget, addon), 16));
        assert_eq!(held.each_ref().map(Vec::len), [3, 1, 1, 1, 0]);
    }

    #[test]
    fn a_small_message_does_not_overtake_a_large_one_of_its_addon() {
        let account = account(&Budget::new(64, 16), "a");
        let mut held = fill(&account, 15);
        let mut large = Box::pin(account.reserve(15));
        assert!((&mut large).now_or_never().is_none() && fill(&account, 1).is_empty());
        held[0].shrink_to(1);
        assert!(large.now_or_never().is_some());
    }

    #[test]
    fn a_result_in_memory_waits_only_for_those_that_clients_have_not_read() {
        let account = account(&Budget::new(64, 16), "a");
        let _being_read = fill(&account, 16);
        let mut unread: Vec<_> = std::iter::from_fn(|| account.queue(16).now_or_never()).collect();
        assert_eq!(unread.len(), 3);
        let mut next = Box::pin(account.queue(16));
        assert!((&mut next).now_or_never().is_none());
        unread.pop();
        assert!(next.now_or_never().is_some());
    }

    #[test]
    fn a_message_larger_than_the_budget_gets_all_of_it() {
        assert_eq!(fill(&account(&Budget::new(8, 16), "a"), 16).len(), 1);
    }
}
