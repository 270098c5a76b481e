//! A value that is built from files, and built again when they change.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, Result};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Build<T> = Box<dyn Fn(&[Vec<u8>]) -> Result<T> + Send + Sync>;

/// While the files are missing or invalid, as they are halfway through a renewal, the last good value stays.
pub struct Reloading<T> {
    paths: Vec<PathBuf>,
    build: Build<T>,
    loaded: Mutex<Loaded<T>>,
}

struct Loaded<T> {
    checked_at: Instant,
    /// The files as they were last read, whether or not they were valid.
    contents: Vec<Vec<u8>>,
    value: Arc<T>,
}

fn read(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let read_file = |path: &PathBuf| {
        std::fs::read(path).map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))
    };
    paths.iter().map(read_file).collect()
}

impl<T> Reloading<T> {
    /// `build` is given the contents of `paths`, in order.
    pub fn new(
        paths: Vec<PathBuf>,
        build: impl Fn(&[Vec<u8>]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let contents = read(&paths)?;
        let value = Arc::new(build(&contents)?);
        let loaded = Loaded { checked_at: Instant::now(), contents, value };
        Ok(Self { paths, build: Box::new(build), loaded: Mutex::new(loaded) })
    }

    /// The value, at most a second out of date.
    pub fn get(&self) -> Arc<T> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if loaded.checked_at.elapsed() > CHECK_INTERVAL {
            loaded.checked_at = Instant::now();
            self.reload(&mut loaded);
        }
        loaded.value.clone()
    }

    fn reload(&self, loaded: &mut Loaded<T>) {
        let Ok(contents) = read(&self.paths) else { return };
        if contents == loaded.contents {
            return;
        }
        match (self.build)(&contents) {
            Ok(value) => loaded.value = Arc::new(value),
            Err(error) => {
                tracing::warn!("{} is not in use, and the last good one is: {error}", self.paths[0].display())
            }
        }
        loaded.contents = contents;
    }
}
