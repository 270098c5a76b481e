//! Reads a server's lists, to their last page.

use std::collections::HashSet;

use hivemesh_addon_sdk::{Definitions, Delivery, Error, Json, Object, Result, code};

use super::link::Link;
use crate::backend::Output;
use crate::mcp::List;

const MOST_PAGES: usize = 10_000;
const MOST_BYTES: usize = 64 << 20;

/// Refreshes `definitions`. A server's error on a list other than its tools leaves that list as it was.
pub async fn refresh(
    link: &Link,
    capabilities: &Object,
    definitions: &mut Definitions,
    output: &Output,
) -> Result<()> {
    for list in List::ALL.into_iter().filter(|list| capabilities.get(list.capability()).is_some()) {
        match read(link, list, output).await {
            Ok(entries) => *list.of(definitions) = entries,
            Err(error) if error.code == code::METHOD_NOT_FOUND => {}
            Err(error) if error.delivery == Delivery::Answered && list != List::Tools => {
                output.add(format!("{} failed: {error}", list.method()).as_bytes());
            }
            Err(error) => return Err(Error::new(format!("{} failed: {error}", list.method()))),
        }
    }
    Ok(())
}

/// A cursor that never ends is cut off, and what has been read stands.
async fn read(link: &Link, list: List, output: &Output) -> Result<Vec<Json>> {
    let (mut entries, mut seen, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
    let (mut params, mut bytes) = (Object::new(), 0);
    loop {
        // The empty string is a cursor like any other, but some servers mean "no more" by it.
        let may_be_over = params.string("cursor").is_some_and(|cursor| cursor.is_empty());
        let mut page = match link.ask(list.method(), params).await {
            Err(error) if may_be_over && error.delivery == Delivery::Answered => return Ok(entries),
            page => page?,
        };
        bytes += page.size();
        let found = page.get(list.member()).and_then(Json::array).unwrap_or_default();
        let (was_empty, before) = (found.is_empty(), entries.len());
        entries.extend(found.into_iter().filter(|entry| seen.insert(entry.clone())));
        let Some(cursor) = page.remove("nextCursor").filter(|it| it.string().is_some()) else {
            return Ok(entries);
        };
        let repeats = !cursors.insert(cursor.clone()) || (!was_empty && entries.len() == before);
        if repeats && may_be_over {
            return Ok(entries);
        }
        if repeats || cursors.len() >= MOST_PAGES || bytes > MOST_BYTES {
            output.add(
                format!("{} never ends, so it is cut after {} entries", list.method(), entries.len())
                    .as_bytes(),
            );
            return Ok(entries);
        }
        params = Object::new().with("cursor", cursor);
    }
}
