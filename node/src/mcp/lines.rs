//! Messages as lines: the framing of stdio, and the base of SSE.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use hivemesh_addon_sdk::Json;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;
use tokio_util::codec::{Decoder, FramedRead};

use super::multiline::{Joiner, MAX_PAUSE};
use crate::memory::Intake;

/// How much of each end of an overlong line is kept.
pub const KEPT_END: usize = 256;
const READ_BUFFER: usize = 64 << 10;
const BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// Without its line end or a byte order mark.
    Whole(Bytes),
    /// It was skipped as it came, so it never filled memory.
    TooLong { head: Bytes, tail: Bytes },
}

/// Splits at LF or CRLF, looking at each byte once.
pub struct Lines {
    limit: usize,
    searched: usize,
    /// The start of the overlong line that is being skipped.
    skipping: Option<Bytes>,
    splits_at_cr: bool,
    /// The last line ended at a CR, so an LF that comes next is part of that line end.
    is_after_cr: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, searched: 0, skipping: None, splits_at_cr: false, is_after_cr: false }
    }

    /// Also splits at a bare CR, as an event stream requires.
    pub fn splitting_at_cr(limit: usize) -> Self {
        Self { splits_at_cr: true, ..Self::new(limit) }
    }

    pub fn read<R: AsyncRead>(reader: R, limit: usize) -> FramedRead<R, Self> {
        FramedRead::with_capacity(reader, Self::new(limit), READ_BUFFER)
    }

    fn finish(&mut self, mut line: Bytes) -> Line {
        self.searched = 0;
        for line_end in [b"\n", b"\r"] {
            if line.ends_with(line_end) {
                line.truncate(line.len() - 1);
            }
        }
        let head = match self.skipping.take() {
            Some(head) => head,
            None if line.len() > self.limit => line.slice(..KEPT_END.min(line.len())),
            None if line.starts_with(BOM) => return Line::Whole(line.slice(BOM.len()..)),
            None => return Line::Whole(line),
        };
        Line::TooLong { head, tail: line.slice(line.len().saturating_sub(KEPT_END)..) }
    }
}

impl Decoder for Lines {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        if self.is_after_cr && !buffer.is_empty() {
            self.is_after_cr = false;
            if buffer[0] == b'\n' {
                buffer.advance(1);
            }
        }
        let unsearched = &buffer[self.searched..];
        let line_end = if self.splits_at_cr {
            memchr::memchr2(b'\n', b'\r', unsearched)
        } else {
            memchr::memchr(b'\n', unsearched)
        };
        if let Some(at) = line_end {
            self.is_after_cr = unsearched[at] == b'\r';
            return Ok(Some(self.finish(buffer.split_to(self.searched + at + 1).freeze())));
        }
        if buffer.len() > self.limit.max(KEPT_END) + 1 || self.skipping.is_some() {
            self.skipping.get_or_insert_with(|| Bytes::copy_from_slice(&buffer[..KEPT_END]));
            buffer.advance(buffer.len().saturating_sub(KEPT_END + 1));
        }
        self.searched = buffer.len();
        // The buffer's spare room is the size of the next read.
        if buffer.capacity() - buffer.len() < 1024 {
            buffer.reserve(buffer.len().max(READ_BUFFER));
        }
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        match self.decode(buffer)? {
            None if !buffer.is_empty() => Ok(Some(self.finish(buffer.split().freeze()))),
            line => Ok(line),
        }
    }
}

/// Reads a server's lines, with those of pretty-printed JSON joined. It reads on in a long message only once there
/// is room for it.
pub struct LineReader<R> {
    reader: R,
    lines: Lines,
    joiner: Joiner,
    buffer: BytesMut,
    intake: Intake,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(reader: R, intake: Intake) -> Self {
        let limit = intake.max_message();
        Self { reader, lines: Lines::new(limit), joiner: Joiner::new(limit), buffer: BytesMut::new(), intake }
    }

    /// `None` when the input has ended or broken.
    pub async fn next(&mut self) -> Option<Line> {
        if self.joiner.buffered() <= READ_BUFFER {
            self.intake.finish(&mut self.buffer);
        }
        loop {
            if let Some(line) = self.joiner.pop() {
                return Some(line);
            }
            if let Some(line) = self.lines.decode(&mut self.buffer).ok()? {
                self.joiner.push(line);
                continue;
            }
            self.intake.wait_for_room(self.buffer.len() + self.joiner.buffered(), self.lines.limit).await;
            let read = self.reader.read_buf(&mut self.buffer);
            let outcome =
                if self.joiner.is_joining() { timeout(MAX_PAUSE, read).await } else { Ok(read.await) };
            match outcome {
                Ok(Ok(0)) => return self.next_at_end(),
                Ok(Ok(_)) => {}
                Ok(Err(_)) => return None,
                Err(_elapsed) => self.joiner.flush(),
            }
        }
    }

    fn next_at_end(&mut self) -> Option<Line> {
        if let Some(line) = self.lines.decode_eof(&mut self.buffer).ok()? {
            self.joiner.push(line);
        }
        self.joiner.flush();
        self.joiner.pop()
    }
}

/// The id of a message of which only the ends are known.
pub fn id_at_ends(head: &[u8], tail: &[u8]) -> Option<Json> {
    member_at_ends("id", head, tail)
}

/// A small member of a message of which only the ends are known. Writers put it before or after the big member.
pub fn member_at_ends(name: &str, head: &[u8], tail: &[u8]) -> Option<Json> {
    let key = format!("\"{name}\"");
    let value_in = |text: &[u8]| {
        let after_key = &text[memchr::memmem::find(text, key.as_bytes())? + key.len()..];
        let value = after_key.trim_ascii_start().strip_prefix(b":")?;
        serde_json::Deserializer::from_slice(value).into_iter::<Json>().next()?.ok()
    };
    let flat_head = &head[..head.iter().skip(1).position(|byte| b"{[".contains(byte)).unwrap_or(head.len())];
    value_in(flat_head).or_else(|| {
        let tail = tail.trim_ascii_end().strip_suffix(b"}")?;
        value_in(&tail[tail.iter().rposition(|byte| b"}]".contains(byte)).unwrap_or(0)..])
    })
}

/// In JSON a raw line break can only be white space, so a space can replace it.
pub fn remove_line_breaks(mut text: &mut [u8]) {
    while let Some(at) = memchr::memchr2(b'\n', b'\r', text) {
        text[at] = b' ';
        text = &mut text[at..];
    }
}

/// Makes a message one line, with its line end.
pub fn make_line(message: &mut Vec<u8>) {
    remove_line_breaks(message);
    message.push(b'\n');
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn split(text: &[u8], chunk: usize, limit: usize) -> Vec<Line> {
        let (mut codec, mut buffer, mut lines) = (Lines::new(limit), BytesMut::new(), Vec::new());
        for chunk in text.chunks(chunk) {
            buffer.extend_from_slice(chunk);
            lines.extend(std::iter::from_fn(|| codec.decode(&mut buffer).unwrap()));
            assert!(buffer.len() <= limit.max(KEPT_END) + 1);
        }
        lines.extend(codec.decode_eof(&mut buffer).unwrap());
        lines
    }

    #[test]
    fn an_overlong_message_still_gives_its_id() {
        let big = format!(r#"{{"id":9,"text":"{}","more":{{"id":8}}}}"#, "x".repeat(2000));
        for text in [format!(r#"{{"id": 7, "result":{big}}}"#), format!(r#"{{"result":{big},"id":7}}"#)] {
            let [Line::TooLong { head, tail }] = &split(text.as_bytes(), 100, 1000)[..] else { panic!() };
            assert_eq!(id_at_ends(head, tail), Some(Json::of(&7)));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn lines_do_not_depend_on_how_reads_fall(
            lines in prop::collection::vec("[a-z]{1,600}", 0..6), chunk in 1..900usize, end in "\r?\n",
        ) {
            let expected = lines.iter().map(|line| match line.len() {
                ..=300 => Line::Whole(line.clone().into()),
                length => Line::TooLong { head: line[..KEPT_END].to_owned().into(), tail: line[length - KEPT_END..].to_owned().into() },
            });
            prop_assert_eq!(split(lines.join(&end).as_bytes(), chunk, 300), expected.collect::<Vec<_>>());
        }
    }
}
