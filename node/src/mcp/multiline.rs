//! Joins the lines of JSON that a stdio server has pretty-printed. Other lines pass through, even in the middle of
//! such a message, so a stray bracket in a log line never holds an answer back.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use memchr::memmem;
use tokio::time::Instant;

use super::lines::{KEPT_END, Line};

/// A message that gets no further line for this long has been cut short.
pub const MAX_PAUSE: Duration = Duration::from_secs(1);

pub struct Joiner {
    limit: usize,
    state: State,
    ready: VecDeque<Line>,
}

enum State {
    Idle,
    Joining(Nesting, Partial),
    /// The message was given up. Its late lines may hold a caller's data, so they are dropped.
    Discarding(Nesting),
}

/// The position in a JSON text after some of its lines.
#[derive(Clone, Copy, Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    /// Some line was indented, so a brace that is not indented starts another message.
    is_indented: bool,
    /// The last byte that is not white space.
    last_byte: u8,
}

/// The lines of a message so far.
struct Partial {
    /// Only the end, once the message is over the limit.
    text: Vec<u8>,
    /// The start of a message that is over the limit.
    head: Option<Bytes>,
    last_line_at: Instant,
}

impl Joiner {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: State::Idle, ready: VecDeque::new() }
    }

    /// The next line or joined message.
    pub fn pop(&mut self) -> Option<Line> {
        self.ready.pop_front()
    }

    pub fn is_joining(&self) -> bool {
        matches!(self.state, State::Joining(..))
    }

    /// How many bytes of an unfinished message are in memory.
    pub fn buffered(&self) -> usize {
        match &self.state {
            State::Joining(_, partial) => partial.text.len(),
            State::Idle | State::Discarding(_) => 0,
        }
    }

    pub fn push(&mut self, line: Line) {
        match &mut self.state {
            State::Joining(nesting, partial) if nesting.is_continued_by(&line) => {
                nesting.advance(&line);
                partial.append(&line, self.limit);
                if nesting.depth == 0 {
                    self.flush();
                }
            }
            State::Discarding(nesting) if nesting.is_continued_by(&line) => {
                nesting.advance(&line);
                if nesting.depth == 0 {
                    self.state = State::Idle;
                }
            }
            State::Joining(_, partial) => {
                if partial.last_line_at.elapsed() >= MAX_PAUSE {
                    self.flush();
                }
                self.start_or_pass(line);
            }
            State::Discarding(_) | State::Idle => {
                self.state = State::Idle;
                self.start_or_pass(line);
            }
        }
    }

    /// Hands on the message that is being joined, finished or not.
    pub fn flush(&mut self) {
        if let State::Joining(nesting, partial) = std::mem::replace(&mut self.state, State::Idle) {
            self.ready.push_back(partial.into_line());
            if nesting.depth > 0 {
                self.state = State::Discarding(nesting);
            }
        }
    }

    fn start_or_pass(&mut self, line: Line) {
        let Some(nesting) = Nesting::opened_by(&line) else {
            self.ready.push_back(line);
            return;
        };
        self.flush();
        let mut partial = Partial { text: Vec::new(), head: None, last_line_at: Instant::now() };
        partial.append(&line, self.limit);
        self.state = State::Joining(nesting, partial);
    }
}

impl Nesting {
    /// `None` unless `line` looks like the first of several.
    fn opened_by(line: &Line) -> Option<Self> {
        let Line::Whole(text) = line else { return None };
        let text = text.trim_ascii();
        let last_byte = *text.last()?;
        if text == b"[" || (last_byte == b'{' && !text.starts_with(b"{")) {
            return Some(Self { depth: 1, last_byte, ..Self::default() });
        }
        if !text.starts_with(b"{") || !b"{[,:".contains(&last_byte) {
            return None;
        }
        let mut nesting = Self::default();
        nesting.advance(line);
        if nesting.depth == 0 || nesting.is_in_string {
            return None;
        }
        Some(nesting)
    }

    fn is_continued_by(&self, line: &Line) -> bool {
        let (Line::Whole(text) | Line::TooLong { head: text, .. }) = line;
        match text.first() {
            None | Some(b' ' | b'\t' | b'"' | b'}' | b']' | b',') => true,
            Some(_) if has_message_start(text) => false,
            Some(_) if self.is_in_string => true,
            Some(b'{') => !self.is_indented && b"[,:".contains(&self.last_byte),
            Some(_) => is_array_item(text),
        }
    }

    /// An overlong line is taken to hold one long value, and so to leave the depth as it is.
    fn advance(&mut self, line: &Line) {
        let (Line::Whole(text) | Line::TooLong { tail: text, .. }) = line;
        if let Some(&last_byte) = text.trim_ascii_end().last() {
            self.last_byte = last_byte;
        }
        if matches!(line, Line::TooLong { .. }) {
            return;
        }
        self.is_indented |= text.first().is_some_and(u8::is_ascii_whitespace);
        let mut bytes = text.iter();
        while let Some(byte) = bytes.next() {
            match (byte, self.is_in_string) {
                (b'"', _) => self.is_in_string = !self.is_in_string,
                (b'\\', true) => {
                    bytes.next();
                }
                (b'{' | b'[', false) => self.depth += 1,
                (b'}' | b']', false) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }
}

fn has_message_start(text: &[u8]) -> bool {
    memchr::memchr(b'{', text).is_some_and(|start| memmem::find(&text[start..], br#""jsonrpc""#).is_some())
}

/// Whether a line is a number, a literal or the start of an array, as JSON with no indentation has them.
fn is_array_item(text: &[u8]) -> bool {
    let text = text.trim_ascii_end();
    let item = text.strip_suffix(b",").unwrap_or(text);
    matches!(item, b"[" | b"[]" | b"true" | b"false" | b"null" | b"NaN" | b"Infinity" | b"-Infinity")
        || item.iter().all(|byte| b"0123456789+-.eE".contains(byte))
}

impl Partial {
    fn append(&mut self, line: &Line, limit: usize) {
        self.last_line_at = Instant::now();
        if !self.text.is_empty() {
            self.text.push(b'\n');
        }
        match line {
            Line::Whole(text) => self.text.extend_from_slice(text),
            Line::TooLong { head, tail } => {
                self.text.extend_from_slice(head);
                self.keep_only_ends();
                self.text.extend_from_slice(tail);
            }
        }
        if self.head.is_some() || self.text.len() > limit {
            self.keep_only_ends();
        }
    }

    fn keep_only_ends(&mut self) {
        let kept = KEPT_END.min(self.text.len());
        if self.head.is_none() {
            self.head = Some(Bytes::copy_from_slice(&self.text[..kept]));
        }
        self.text = self.text[self.text.len() - kept..].to_vec();
    }

    fn into_line(self) -> Line {
        match self.head {
            Some(head) => Line::TooLong { head, tail: self.text.into() },
            None => Line::Whole(self.text.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::Json;

    use super::*;
    use crate::mcp::lines::id_at_ends;

    const ANSWER: &str = r#"{"jsonrpc":"2.0","id":2,"result":{}}"#;
    const PRETTY: &str =
        "{\n \"id\": 1,\n \"result\": {\n  \"a\": [\n   {\n    \"b\": \"}\\\"]\"\n   },\n   -1.5\n  ]\n }\n}";

    fn whole(text: &str) -> Line {
        Line::Whole(text.to_owned().into())
    }

    fn feed(joiner: &mut Joiner, text: &str) -> Vec<Line> {
        for line in text.lines() {
            joiner.push(whole(line));
            assert!(joiner.buffered() <= joiner.limit);
        }
        std::iter::from_fn(|| joiner.pop()).collect()
    }

    #[test]
    fn json_over_several_lines_is_joined_however_it_is_indented() {
        for text in
            [PRETTY, &PRETTY.replace(' ', ""), "{\"id\":1,\n\"result\":{}}", "[\n {\n }\n]", "at {\n}"]
        {
            assert_eq!(feed(&mut Joiner::new(1000), text), [whole(text)]);
        }
    }

    #[test]
    fn a_stray_bracket_holds_back_no_other_line() {
        let mut joiner = Joiner::new(1000);
        let lines = feed(&mut joiner, &format!("{{\n[INFO] ready\n{ANSWER}\n{PRETTY}"));
        assert_eq!(lines, [whole("[INFO] ready"), whole(ANSWER), whole("{"), whole(PRETTY)]);
    }

    #[test]
    fn a_message_that_is_cut_short_does_not_swallow_the_next() {
        let cut = "{\n \"id\": 3,";
        assert_eq!(feed(&mut Joiner::new(1000), &format!("{cut}\n{PRETTY}")), [whole(cut), whole(PRETTY)]);
    }

    #[test]
    fn a_message_over_the_limit_keeps_only_its_ends_and_its_id() {
        let items = "  1,\n".repeat(5000);
        let text = format!("{{\n \"result\": [\n{items}  1\n ],\n \"id\": 7\n}}");
        let lines = feed(&mut Joiner::new(1000), &text);
        let [Line::TooLong { head, tail }] = &lines[..] else { panic!("{lines:?}") };
        assert_eq!(id_at_ends(head, tail), Some(Json::of(&7)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_that_has_stopped_is_given_up_while_other_lines_go_on() {
        let mut joiner = Joiner::new(1000);
        assert_eq!(feed(&mut joiner, "{\n \"id\": 1,"), []);
        tokio::time::advance(MAX_PAUSE).await;
        assert_eq!(feed(&mut joiner, ANSWER), [whole("{\n \"id\": 1,"), whole(ANSWER)]);
    }
}
