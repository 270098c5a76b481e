//! Lists a cluster's keys in pages, and watches them from there.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{
    Client, EventType, GetOptions, KeyValue, Txn, TxnOp, TxnOpResponse, WatchOptions, WatchStream,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::channel::Channel;
use super::{SMALL_REQUEST_TIMEOUT, lease_of, revision};
use crate::store::{Batch, Change, Changes, Entry, Error, IMMUTABLE_PREFIX, Result, Revision};

const KEYS_PER_PAGE: i64 = 1000;
/// Each has up to 512 KiB.
const MAX_IMMUTABLE_VALUES_PER_PAGE: usize = 32;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// etcd 3.4 can lose watch events, so no watch is trusted for longer than this.
const WATCH_LIFETIME: Duration = Duration::from_secs(300);
/// A watch on a frozen member only goes quiet, so a small request is made this often.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Follower {
    channel: Arc<Channel>,
    prefix: String,
    /// The values under [`IMMUTABLE_PREFIX`] that have been seen. Snapshots share their text.
    immutable: Mutex<HashMap<String, Arc<str>>>,
    /// It shrinks after a page has failed, since the link may be too slow for it.
    immutable_values_per_page: AtomicUsize,
    /// By key, the last value that was not UTF-8.
    invalid_values: Mutex<HashMap<String, Vec<u8>>>,
}

impl Follower {
    pub fn new(channel: Arc<Channel>, prefix: String) -> Arc<Self> {
        Arc::new(Self {
            channel,
            prefix,
            immutable: Mutex::default(),
            immutable_values_per_page: AtomicUsize::new(MAX_IMMUTABLE_VALUES_PER_PAGE),
            invalid_values: Mutex::default(),
        })
    }

    /// The bytes that were read as `text`, for a guard.
    pub fn bytes_of(&self, key: &str, text: &str) -> Vec<u8> {
        match self.invalid_values.lock().get(key) {
            Some(bytes) if String::from_utf8_lossy(bytes) == text => bytes.clone(),
            _ => text.into(),
        }
    }

    pub async fn follow(self: &Arc<Self>) -> Result<(Batch, Changes)> {
        let mut failovers = self.channel.failovers();
        let revision = self.probe().await?;
        let listing = Batch { revision, changes: self.list(revision).await? };

        let options = WatchOptions::new().with_prefix().with_start_revision(revision.0 + 1);
        let start_watch = |client: Client| async move {
            client
                .watch_client()
                .max_decoding_message_size(usize::MAX)
                .watch(&*self.prefix, Some(options))
                .await
        };
        let watch = self.channel.request(SMALL_REQUEST_TIMEOUT, start_watch).await?;
        let batches = stream::try_unfold((self.clone(), watch), |(follower, mut watch)| async move {
            let batch = follower.next_batch(&mut watch).await?;
            Ok(batch.map(|batch| (batch, (follower, watch))))
        });
        let follower = self.clone();
        let stale = timeout(WATCH_LIFETIME, async move {
            tokio::select! {
                _ = failovers.changed() => {}
                () = follower.probe_until_failure() => {}
            }
        });
        Ok((listing, batches.take_until(stale).boxed()))
    }

    /// The current revision. It finds a frozen member without waiting as long as a page may take.
    async fn probe(&self) -> Result<Revision> {
        let count = |mut client: Client| async move {
            client.get(&*self.prefix, Some(GetOptions::new().with_count_only())).await
        };
        Ok(revision(self.channel.request(SMALL_REQUEST_TIMEOUT, count).await?.header()))
    }

    async fn probe_until_failure(&self) {
        loop {
            sleep(PROBE_INTERVAL).await;
            // On a slow link, a probe would wait behind a large write and then abort it.
            if self.channel.is_idle() && self.probe().await.is_err() {
                return;
            }
        }
    }

    async fn list(&self, at: Revision) -> Result<Vec<Change>> {
        let immutable = format!("{}{IMMUTABLE_PREFIX}", self.prefix);
        let options = GetOptions::new().with_revision(at.0);
        let mut pairs = self.range(&self.prefix, &immutable, options.clone()).await?;
        pairs.extend(self.range(&end_of(&immutable), &end_of(&self.prefix), options.clone()).await?);
        let mut changes: Vec<_> = pairs.iter().map(|pair| self.change(pair, EventType::Put)).collect();

        let keys = self.range(&immutable, &end_of(&immutable), options.with_keys_only()).await?;
        let mut values = HashMap::new();
        let page_size = self.immutable_values_per_page.load(Relaxed);
        for page in keys.chunks(page_size) {
            if let Err(error) = self.fetch_unknown(page, at).await {
                self.immutable_values_per_page.store(page_size.div_ceil(4), Relaxed);
                return Err(error);
            }
            let known = self.immutable.lock();
            for key in page.iter().map(|pair| self.key_of(pair)) {
                values.extend(known.get(&key).map(|value| (key, value.clone())));
            }
        }
        changes.extend(values.iter().map(|(key, value)| Change::put(key, value.clone(), None)));
        *self.immutable.lock() = values;
        self.immutable_values_per_page.store(MAX_IMMUTABLE_VALUES_PER_PAGE, Relaxed);

        Ok(changes)
    }

    /// Every key from `start` up to `end`.
    async fn range(&self, start: &str, end: &str, options: GetOptions) -> Result<Vec<KeyValue>> {
        let options = options.with_range(end).with_limit(KEYS_PER_PAGE);
        let mut pairs: Vec<KeyValue> = Vec::new();
        loop {
            let from = match pairs.last() {
                Some(last) => [last.key(), b"\0"].concat(),
                None => start.into(),
            };
            let options = options.clone();
            let get = |client: Client| async move {
                client.kv_client().max_decoding_message_size(usize::MAX).get(from, Some(options)).await
            };
            let mut page = self.channel.request(PAGE_TIMEOUT, get).await?;
            pairs.extend(page.take_kvs());
            if !page.more() {
                return Ok(pairs);
            }
        }
    }

    /// Adds the values of `keys` to `immutable`. They stay there even if the listing fails later.
    async fn fetch_unknown(&self, keys: &[KeyValue], at: Revision) -> Result<()> {
        let unknown = keys.iter().filter(|pair| !self.immutable.lock().contains_key(&self.key_of(pair)));
        let gets: Vec<_> =
            unknown.map(|pair| TxnOp::get(pair.key(), Some(GetOptions::new().with_revision(at.0)))).collect();
        if gets.is_empty() {
            return Ok(());
        }
        let fetch = |client: Client| async move {
            client.kv_client().max_decoding_message_size(usize::MAX).txn(Txn::new().and_then(gets)).await
        };
        for response in self.channel.request(PAGE_TIMEOUT, fetch).await?.op_responses() {
            if let TxnOpResponse::Get(found) = response {
                for pair in found.kvs() {
                    self.remember(&self.change(pair, EventType::Put));
                }
            }
        }
        Ok(())
    }

    fn remember(&self, change: &Change) {
        if !change.key.starts_with(IMMUTABLE_PREFIX) {
            return;
        }
        match &change.entry {
            Some(Entry { value, .. }) => self.immutable.lock().insert(change.key.clone(), value.clone()),
            None => self.immutable.lock().remove(&change.key),
        };
    }

    /// `None` when the watch has ended.
    async fn next_batch(&self, watch: &mut WatchStream) -> Result<Option<Batch>> {
        loop {
            let response = match watch.message().await {
                Err(error) => return Err(Error::Unavailable(format!("the etcd watch broke: {error}"))),
                // Compaction arrives as an ordinary message marked cancelled.
                Ok(Some(response)) if !response.canceled() => response,
                Ok(_) => return Ok(None),
            };
            // The header's revision can be ahead of the events, so the batch takes that of the last.
            let mut revision = None;
            let mut changes = Vec::new();
            for event in response.events() {
                let Some(pair) = event.kv() else { continue };
                let change = self.change(pair, event.event_type());
                self.remember(&change);
                changes.push(change);
                revision = Some(Revision(pair.mod_revision()));
            }
            if let Some(revision) = revision {
                return Ok(Some(Batch { revision, changes }));
            }
        }
    }

    fn key_of(&self, pair: &KeyValue) -> String {
        String::from_utf8_lossy(&pair.key()[self.prefix.len()..]).into_owned()
    }

    fn change(&self, pair: &KeyValue, kind: EventType) -> Change {
        match kind {
            EventType::Put => {
                let text = String::from_utf8_lossy(pair.value());
                if matches!(text, Cow::Owned(_)) {
                    self.invalid_values.lock().insert(self.key_of(pair), pair.value().to_vec());
                }
                Change::put(self.key_of(pair), text, lease_of(pair))
            }
            EventType::Delete => Change::delete(self.key_of(pair)),
        }
    }
}

/// The first key after all those under `prefix`, which ends with `/`.
fn end_of(prefix: &str) -> String {
    format!("{}0", prefix.trim_end_matches('/'))
}
