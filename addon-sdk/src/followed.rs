//! Notices when some named files have changed, by reading them again.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A file that was modified more recently may be half written.
const SETTLE_TIME: Duration = Duration::from_millis(250);

/// Files that belong together, such as a certificate and its key.
pub struct FollowedFiles {
    paths: Vec<PathBuf>,
    read_file: fn(&Path) -> io::Result<Vec<u8>>,
    contents: Vec<Vec<u8>>,
}

/// One of the files cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct ReadError {
    path: PathBuf,
    cause: io::Error,
}

impl FollowedFiles {
    /// Reads the files for the first time.
    pub fn open(paths: Vec<PathBuf>, read_file: fn(&Path) -> io::Result<Vec<u8>>) -> Result<Self, ReadError> {
        let mut files = Self { paths, read_file, contents: Vec::new() };
        files.contents = files.read()?;
        Ok(files)
    }

    /// The first of the paths.
    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    /// Each file as it was last read.
    pub fn contents(&self) -> &[Vec<u8>] {
        &self.contents
    }

    /// Reads the files again, and returns whether [`FollowedFiles::contents`] has changed.
    pub fn refresh(&mut self) -> Result<bool, ReadError> {
        let contents = self.read()?;
        if contents == self.contents || self.paths.iter().any(|path| was_just_modified(path)) {
            return Ok(false);
        }
        self.contents = contents;
        Ok(true)
    }

    fn read(&self) -> Result<Vec<Vec<u8>>, ReadError> {
        let read =
            |path: &PathBuf| (self.read_file)(path).map_err(|cause| ReadError { path: path.clone(), cause });
        self.paths.iter().map(read).collect()
    }
}

fn was_just_modified(path: &Path) -> bool {
    let Ok(modified) = path.metadata().and_then(|metadata| metadata.modified()) else { return false };
    modified.elapsed().is_ok_and(|age| age <= SETTLE_TIME)
}
