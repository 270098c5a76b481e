//! Server-sent events.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use reqwest::Response;
use tokio_util::codec::Decoder;

use super::lines::{Line, Lines};
use crate::memory::Intake;

pub const CONTENT_TYPE: &str = "text/event-stream";
/// A comment, which keeps proxies from closing a quiet stream.
pub const KEEPALIVE: &[u8] = b":\n\n";

/// What goes before and after a message, which is one line, to make it an event.
pub const MESSAGE_START: &[u8] = b"event: message\ndata: ";
pub const EVENT_END: &[u8] = b"\n\n";

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    /// Empty for the default, `message`.
    pub name: Bytes,
    pub data: Line,
}

/// Reads the events that have data. Comments, and events that only set an id, yield nothing.
pub struct Events {
    lines: Lines,
    limit: usize,
    name: Bytes,
    /// The first line of the data. It is seldom followed by more, so it is not copied.
    first_line: Option<Bytes>,
    more_lines: Vec<u8>,
    too_long: Option<Line>,
    /// Where to resume the stream.
    pub last_id: Option<Bytes>,
    /// How long the server asks to wait before resuming.
    pub retry: Option<Duration>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        let lines = Lines::splitting_at_cr(limit.saturating_add("data: ".len()));
        Self {
            lines,
            limit,
            name: Bytes::new(),
            first_line: None,
            more_lines: Vec::new(),
            too_long: None,
            last_id: None,
            retry: None,
        }
    }

    fn take(&mut self, line: Line) -> Option<Event> {
        let line = match line {
            Line::Whole(line) if line.is_empty() => return self.dispatch(),
            Line::Whole(line) => line,
            Line::TooLong { head, tail } => {
                let head = head.slice_ref(head.strip_prefix(b"data:").unwrap_or_default().trim_ascii_start());
                self.too_long = Some(Line::TooLong { head, tail });
                return None;
            }
        };
        let colon = line.iter().position(|&byte| byte == b':').unwrap_or(line.len());
        let value = line.get(colon + 1..).unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match &line[..colon] {
            b"data" if self.data_length() + value.len() > self.limit => {
                self.too_long = Some(Line::TooLong { head: Bytes::new(), tail: Bytes::new() });
            }
            b"data" if self.first_line.is_none() => self.first_line = Some(line.slice_ref(value)),
            b"data" => {
                self.more_lines.push(b'\n');
                self.more_lines.extend_from_slice(value);
            }
            b"event" if value == b"message" => self.name.clear(),
            b"event" => self.name = Bytes::copy_from_slice(value),
            b"id" => self.last_id = Some(Bytes::copy_from_slice(value)),
            b"retry" => self.retry = str::from_utf8(value).ok()?.parse().ok().map(Duration::from_millis),
            _ => {}
        }
        None
    }

    /// With a line break after the last line.
    fn data_length(&self) -> usize {
        self.first_line.as_ref().map_or(0, |line| line.len() + 1) + self.more_lines.len()
    }

    fn dispatch(&mut self) -> Option<Event> {
        let name = std::mem::take(&mut self.name);
        let mut data = self.first_line.take().unwrap_or_default();
        if !self.more_lines.is_empty() {
            data = [&data[..], &std::mem::take(&mut self.more_lines)].concat().into();
        }
        match self.too_long.take() {
            Some(too_long) => Some(Event { name, data: too_long }),
            None if data.trim_ascii().is_empty() => None,
            None => Some(Event { name, data: Line::Whole(data) }),
        }
    }
}

impl Decoder for Events {
    type Item = Event;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Event>> {
        while let Some(line) = self.lines.decode(buffer)? {
            if let Some(event) = self.take(line) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// An event that the stream's end cuts short is dropped, as the standard says.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Event>> {
        self.decode(buffer)
    }
}

pub fn is_stream(response: &Response) -> bool {
    response
        .headers()
        .get(http::header::CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(CONTENT_TYPE.as_bytes()))
}

/// The events of one response.
pub struct EventStream {
    response: Response,
    buffer: BytesMut,
    intake: Intake,
    pub events: Events,
}

impl EventStream {
    pub fn new(response: Response, intake: Intake) -> Self {
        Self { response, buffer: BytesMut::new(), events: Events::new(intake.max_message()), intake }
    }

    /// `None` when the stream has ended or broken.
    pub async fn next(&mut self) -> Option<Event> {
        self.intake.finish(&mut self.buffer);
        loop {
            if let Some(event) = self.events.decode(&mut self.buffer).ok()? {
                return Some(event);
            }
            self.intake.wait_for_room(self.buffer.len() + self.events.data_length(), self.events.limit).await;
            self.buffer.extend_from_slice(&self.response.chunk().await.ok()??);
        }
    }

    /// Reads to the end, so that the connection can be used again.
    pub fn finish(self) -> impl Future<Output = ()> {
        let mut response = self.response;
        async move { while let Ok(Some(_)) = response.chunk().await {} }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &[u8], chunk: usize, events: &mut Events) -> Vec<Event> {
        let mut buffer = BytesMut::new();
        let feed = |chunk| {
            buffer.extend_from_slice(chunk);
            std::iter::from_fn(|| events.decode(&mut buffer).unwrap()).collect::<Vec<_>>()
        };
        text.chunks(chunk).flat_map(feed).collect()
    }

    #[test]
    fn an_event_over_the_limit_still_tells_its_id() {
        let text =
            format!("event: x\nevent: message\ndata: {{\"id\":7,\"result\":\"{}\"}}\n\n", "x".repeat(9000));
        let [Event { name, data: Line::TooLong { head, tail } }] =
            &read(text.as_bytes(), 500, &mut Events::new(4000))[..]
        else {
            panic!("it is not one event that is too long");
        };
        assert_eq!(
            (name.len(), crate::mcp::lines::id_at_ends(head, tail).unwrap().to_string()),
            (0, "7".into())
        );
    }

    #[test]
    fn an_event_with_bare_cr_line_ends_is_read_with_no_wait_for_another_byte() {
        let event = Event { name: Bytes::new(), data: Line::Whole("{}".into()) };
        assert_eq!(read(b"data: {}\r\r", 100, &mut Events::new(100)), [event]);
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn comments_empty_events_and_split_data_are_read_as_the_standard_says(chunk in 1..40usize, end in "\r|\n|\r\n") {
            let text = "\u{feff}: hello\n\nid: 4\nretry: 50\ndata:\n\nevent: message\ndata:{\ndata: }\n\nevent: endpoint\ndata: /a\n\ndata: cut";
            let mut events = Events::new(100);
            let event = |name: &'static str, data: &'static str| Event { name: name.into(), data: Line::Whole(data.into()) };
            prop_assert_eq!(read(text.replace('\n', &end).as_bytes(), chunk, &mut events), [event("", "{\n}"), event("endpoint", "/a")]);
            prop_assert_eq!((events.last_id, events.retry), (Some("4".into()), Some(Duration::from_millis(50))));
        }

        #[test]
        fn no_stream_gives_an_event_over_the_limit(text in "((data|id|event|retry|):? ?[a-z0-9]{0,30}\r?\n{1,2}){0,20}") {
            for event in read(text.as_bytes(), 7, &mut Events::new(40)) {
                prop_assert!(!matches!(event.data, Line::Whole(data) if data.len() > 40));
            }
        }
    }
}
