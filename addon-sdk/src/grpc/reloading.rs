//! A value that is built from files, and built again when they change.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::Result;
use crate::followed::FollowedFiles;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Build<T> = Box<dyn Fn(&[Vec<u8>]) -> Result<T> + Send + Sync>;

/// While the files are missing or invalid, as they are halfway through a renewal, the last good value stays.
pub struct Reloading<T> {
    build: Build<T>,
    loaded: Mutex<Loaded<T>>,
}

struct Loaded<T> {
    checked_at: Instant,
    files: FollowedFiles,
    value: Arc<T>,
}

impl<T> Reloading<T> {
    /// `build` is given the contents of `paths`, in order.
    pub fn new(
        paths: Vec<PathBuf>,
        build: impl Fn(&[Vec<u8>]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let files = FollowedFiles::open(paths, |path| std::fs::read(path))?;
        let value = Arc::new(build(files.contents())?);
        let loaded = Loaded { checked_at: Instant::now(), files, value };
        Ok(Self { build: Box::new(build), loaded: Mutex::new(loaded) })
    }

    /// The value, at most about a second out of date.
    pub fn get(&self) -> Arc<T> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if loaded.checked_at.elapsed() > CHECK_INTERVAL {
            loaded.checked_at = Instant::now();
            self.reload(&mut loaded);
        }
        loaded.value.clone()
    }

    fn reload(&self, loaded: &mut Loaded<T>) {
        let Ok(true) = loaded.files.refresh() else { return };
        match (self.build)(loaded.files.contents()) {
            Ok(value) => loaded.value = Arc::new(value),
            Err(error) => {
                let path = loaded.files.path().display();
                tracing::warn!("{path} is not in use, and the last good one is: {error}");
            }
        }
    }
}
