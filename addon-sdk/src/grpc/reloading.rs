//! A value that is built from files, and built again when they change.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, Result};

const FRESH_FOR: Duration = Duration::from_secs(1);

type Build<T> = Box<dyn Fn(&[Vec<u8>]) -> Result<T> + Send + Sync>;

/// While the files are missing or invalid, as they are halfway through a renewal, the last good value stays.
pub struct Reloading<T> {
    paths: Vec<PathBuf>,
    build: Build<T>,
    last: Mutex<(Instant, Vec<Vec<u8>>, Arc<T>)>,
}

fn read(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let one = |path: &PathBuf| {
        std::fs::read(path).map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))
    };
    paths.iter().map(one).collect()
}

impl<T> Reloading<T> {
    /// `build` is given the contents of `paths`, in order.
    pub fn new(
        paths: Vec<PathBuf>,
        build: impl Fn(&[Vec<u8>]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let contents = read(&paths)?;
        let value = Arc::new(build(&contents)?);
        Ok(Self { paths, build: Box::new(build), last: Mutex::new((Instant::now(), contents, value)) })
    }

    /// The value, at most a second out of date.
    pub fn get(&self) -> Arc<T> {
        let (checked, contents, value) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if checked.elapsed() > FRESH_FOR {
            *checked = Instant::now();
            if let Some(changed) = read(&self.paths).ok().filter(|now| now != contents) {
                match (self.build)(&changed) {
                    Ok(built) => *value = Arc::new(built),
                    Err(error) => tracing::warn!(
                        "{} is not in use, and the last good one is: {error}",
                        self.paths[0].display()
                    ),
                }
                *contents = changed;
            }
        }
        value.clone()
    }
}
