//! Reads the text files that users write.

use std::io::Read;
use std::path::Path;
use std::{fs, io};

pub const MAX_FILE_SIZE: u64 = 4 << 20;

/// A user's text file: UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_SIZE >> 20)));
    }
    decode(&bytes)
}

pub fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let line =
                text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
            Err(io::Error::other(format!("line {line} is not UTF-8 text")))
        }
    }
}
