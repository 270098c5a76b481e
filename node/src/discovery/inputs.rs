//! Records what parsing a file has read from disk, to tell later whether parsing it again would give the same.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hivemesh_registry::Digest;

use crate::manifest::UnpackedFolder;
use crate::text_file::read_text;

/// The coarsest resolution of file times. Two writes within it can leave the same metadata.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Inputs {
    recorded: Vec<Input>,
}

enum Input {
    /// A text file is compared by a digest of its content, which costs far less than parsing it.
    Text {
        path: PathBuf,
        digest: Digest,
    },
    /// An archive may be large, so it is compared by metadata.
    Archive {
        path: PathBuf,
        stamp: FileStamp,
    },
    IsFile {
        path: PathBuf,
        is_file: bool,
    },
    /// It must still exist. Holding it also spares an archive with an invalid manifest being unpacked by each scan.
    Unpacked(Arc<UnpackedFolder>),
    /// Something that cannot be compared, such as a failed read. It always counts as changed.
    Unknown,
}

/// The metadata that changes when a file is written or replaced.
#[derive(PartialEq)]
struct FileStamp {
    device: u64,
    inode: u64,
    size: u64,
    /// The inode's change time, which copying tools cannot preserve.
    changed: SystemTime,
}

impl FileStamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let since_epoch =
            Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
        Some(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            changed: SystemTime::UNIX_EPOCH.checked_add(since_epoch)?,
        })
    }

    /// Whether any later write is sure to give another stamp.
    fn is_settled(&self) -> bool {
        self.changed.elapsed().is_ok_and(|age| age > TIMESTAMP_RESOLUTION)
    }
}

impl Inputs {
    pub fn read_text(&mut self, path: &Path) -> io::Result<String> {
        let outcome = read_text(path);
        self.recorded.push(match &outcome {
            Ok(text) => Input::Text { path: path.to_owned(), digest: Digest::of(text.as_bytes()) },
            Err(_) => Input::Unknown,
        });
        outcome
    }

    pub fn is_file(&mut self, path: PathBuf) -> bool {
        let is_file = path.is_file();
        self.recorded.push(Input::IsFile { path, is_file });
        is_file
    }

    /// Call this before the archive is opened, so that a write during the read counts as a change.
    pub fn add_archive(&mut self, path: &Path) {
        self.recorded.push(match FileStamp::of(path) {
            Some(stamp) if stamp.is_settled() => Input::Archive { path: path.to_owned(), stamp },
            _ => Input::Unknown,
        });
    }

    pub fn add_unpacked(&mut self, folder: Arc<UnpackedFolder>) {
        self.recorded.push(Input::Unpacked(folder));
    }

    /// Makes the file be parsed again by the next scan.
    pub fn invalidate(&mut self) {
        self.recorded.push(Input::Unknown);
    }

    pub fn are_unchanged(&self) -> bool {
        self.recorded.iter().all(|input| match input {
            Input::Text { path, digest } => {
                read_text(path).is_ok_and(|text| Digest::of(text.as_bytes()) == *digest)
            }
            Input::Archive { path, stamp } => FileStamp::of(path).as_ref() == Some(stamp),
            Input::IsFile { path, is_file } => path.is_file() == *is_file,
            Input::Unpacked(folder) => folder.path().is_dir(),
            Input::Unknown => false,
        })
    }
}
