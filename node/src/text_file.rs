//! Reads the text files that users write.

use std::io::Read;
use std::path::Path;
use std::{fs, io};

pub const MAX_FILE_SIZE: u64 = 4 << 20;

/// Finds the line that a byte offset is on.
pub struct LineIndex {
    line_breaks: Vec<usize>,
}

impl LineIndex {
    pub fn new(text: &str) -> Self {
        Self { line_breaks: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    /// Counted from 1.
    pub fn line_at(&self, offset: usize) -> usize {
        self.line_breaks.partition_point(|&line_break| line_break < offset) + 1
    }
}

/// A user's text file: UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode(&read_bytes(path, MAX_FILE_SIZE)?)
}

/// A whole file. Fails if it is larger than `limit`, which is a whole number of MiB.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = fs::File::open(path)?;
    let mut bytes = Vec::with_capacity(limit.min(file.metadata()?.len()) as usize);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(TooLarge { limit }));
    }
    Ok(bytes)
}

#[derive(Debug, thiserror::Error)]
#[error("it is larger than {} MiB", .limit >> 20)]
pub struct TooLarge {
    pub limit: u64,
}

pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        return Err(io::Error::other(format!("line {line} is not UTF-8 text")));
    }
    Ok(text.into_owned())
}
