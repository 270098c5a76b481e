//! Reads a server's lists, to their last page.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use hivemesh_addon_sdk::{Definitions, Delivery, Error, Json, Object, Result, code};
use tokio::time::timeout;

use super::error::RequestError;
use super::link::Link;
use super::session::Session;
use crate::backend::Output;
use crate::mcp::List;

const MAX_PAGES: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;
/// A server may ignore a request for a list that it has not declared.
const UNDECLARED_TIMEOUT: Duration = Duration::from_secs(1);

/// The lists that a server serves although it has left them out of its capabilities.
pub async fn undeclared(session: &Session) -> Vec<List> {
    let serves = async |list: List| {
        let page =
            timeout(UNDECLARED_TIMEOUT, session.link.ask(list.method(), Object::new())).await.ok()?.ok()?;
        page.get(list.member()).map(|_| list)
    };
    let candidates = List::ALL.into_iter().filter(|list| !session.declares(*list));
    join_all(candidates.map(serves).collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

/// Refreshes `definitions`, and returns the shortest `ttlMs` above 0. A server's error on a list other than its
/// tools leaves that list as it was.
pub async fn refresh(
    link: &Link,
    lists: impl Iterator<Item = List>,
    definitions: &mut Definitions,
    output: &Output,
) -> Result<Option<Duration>> {
    let mut reader = Reader { link, output, ttl: None };
    for list in lists {
        match reader.read(list).await.map_err(Error::from) {
            Ok(entries) => *list.of(definitions) = entries,
            Err(error) if error.code == code::METHOD_NOT_FOUND => {}
            Err(error) if error.delivery == Delivery::Answered && list != List::Tools => {
                output.add(format!("{} failed: {error}", list.method()).as_bytes());
            }
            Err(error) => return Err(Error::new(format!("{} failed: {error}", list.method()))),
        }
    }
    Ok(reader.ttl)
}

struct Reader<'a> {
    link: &'a Link,
    output: &'a Output,
    ttl: Option<Duration>,
}

impl Reader<'_> {
    /// A cursor that never ends is cut off, and what has been read stands.
    async fn read(&mut self, list: List) -> Result<Vec<Json>, RequestError> {
        let mut entries = Vec::new();
        let mut seen = HashSet::new();
        let mut cursors = HashSet::new();
        let mut params = Object::new();
        let mut bytes = 0;
        loop {
            // The empty string is a cursor like any other, but some servers mean "no more" by it.
            let may_be_over = params.string("cursor").is_some_and(|cursor| cursor.is_empty());
            let mut page = match self.link.ask(list.method(), params).await {
                Err(error) if may_be_over && error.rpc_error().is_some() => return Ok(entries),
                page => page?,
            };
            self.note_ttl(&page);
            bytes += page.size();
            let found = page.get(list.member()).and_then(Json::array).unwrap_or_default();
            let (was_empty, before) = (found.is_empty(), entries.len());
            entries.extend(found.into_iter().filter(|entry| seen.insert(entry.clone())));
            let Some(cursor) = page.remove("nextCursor").filter(|cursor| cursor.string().is_some()) else {
                return Ok(entries);
            };
            let repeats = !cursors.insert(cursor.clone()) || (!was_empty && entries.len() == before);
            if repeats && may_be_over {
                return Ok(entries);
            }
            if repeats || cursors.len() >= MAX_PAGES || bytes > MAX_BYTES {
                let note =
                    format!("{} never ends, so it is cut after {} entries", list.method(), entries.len());
                self.output.add(note.as_bytes());
                return Ok(entries);
            }
            params = Object::new().with("cursor", cursor);
        }
    }

    fn note_ttl(&mut self, page: &Object) {
        let milliseconds = page.get("ttlMs").and_then(|ttl| ttl.parse().ok()).unwrap_or(0);
        if milliseconds > 0 {
            let ttl = Duration::from_millis(milliseconds);
            self.ttl = Some(self.ttl.map_or(ttl, |shortest| shortest.min(ttl)));
        }
    }
}
