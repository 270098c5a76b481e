//! Bounds on what clients can make a node hold.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
use clap::builder::RangedU64ValueParser;

use crate::memory::Budget;

const MIN_SIZE: u64 = 1 << 10;
const MAX_SIZE: u64 = 2 << 30;
/// A little over a year.
const MAX_TIME: Duration = Duration::from_secs(1 << 25);

#[derive(Args, Clone, Copy)]
pub struct Limits {
    /// The largest message, in either direction
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = size)]
    pub max_message: usize,

    /// Memory for large results that clients have not read yet. Half as much again is for large requests
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = size)]
    pub max_buffered: usize,

    /// The deepest nesting of a client's message
    #[arg(long, value_name = "N", default_value = "128")]
    pub max_depth: NonZeroUsize,

    /// The most messages in a batch
    #[arg(long, value_name = "N", default_value = "100")]
    pub max_batch: NonZeroUsize,

    /// Cut longer names of tools and prompts to this, from 16 to 64. Without it, only prefixed ones are cut, to 64
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(16..=64))]
    pub max_name_length: Option<usize>,

    /// The most connections on each port
    #[arg(long, value_name = "N", default_value = "20000")]
    pub max_connections: NonZeroUsize,

    /// The most streams that listen for changes
    #[arg(long, value_name = "N", default_value = "16000")]
    pub max_streams: NonZeroUsize,

    /// The most calls in one bridged session that wait for a client's answer
    #[arg(long, value_name = "N", default_value = "1024")]
    pub max_parked: NonZeroUsize,

    /// The most callers that have their own session with one bridged server
    #[arg(long, value_name = "N", default_value = "64")]
    pub max_sessions: NonZeroUsize,

    /// How long a caller's session with a bridged server lasts when it is not used
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = time)]
    pub session_timeout: Duration,

    /// How long a client may stall while it sends a request or reads a response
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    pub stall_timeout: Duration,

    /// How long a connection is kept between two requests
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = time)]
    pub idle_timeout: Duration,
}

impl Limits {
    pub fn request_budget(&self) -> Budget {
        Budget::new(self.max_buffered / 2, self.max_message)
    }

    pub fn result_budget(&self) -> Budget {
        Budget::new(self.max_buffered, self.max_message)
    }
}

impl Default for Limits {
    fn default() -> Self {
        let flags = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        clap::FromArgMatches::from_arg_matches(&flags).expect("every limit has a default")
    }
}

#[derive(Debug, thiserror::Error)]
enum ParseLimitError {
    /// Holds the size parser's own message.
    #[error("{0}")]
    MalformedSize(String),
    #[error("give a size from 1KiB to 2GiB")]
    SizeOutOfRange,
    #[error(transparent)]
    MalformedTime(#[from] humantime::DurationError),
    #[error("give a time above 0 and under a year")]
    TimeOutOfRange,
}

fn size(text: &str) -> Result<usize, ParseLimitError> {
    let bytes = text.parse::<bytesize::ByteSize>().map_err(ParseLimitError::MalformedSize)?.as_u64();
    if !(MIN_SIZE..=MAX_SIZE).contains(&bytes) {
        return Err(ParseLimitError::SizeOutOfRange);
    }
    Ok(bytes as usize)
}

fn time(text: &str) -> Result<Duration, ParseLimitError> {
    let time = humantime::parse_duration(text)?;
    if time.is_zero() || time >= MAX_TIME {
        return Err(ParseLimitError::TimeOutOfRange);
    }
    Ok(time)
}
