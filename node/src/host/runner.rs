//! Runs an addon's code on its thread, and contains its panics.

use std::sync::Arc;

use actix::{Arbiter, ArbiterHandle};
use arc_swap::ArcSwapOption;
use hivemesh_addon_sdk::{Addon, AddonId, Error, Health, Host, Panic, Result, catch_panic};
use hivemesh_registry::Blob;

use crate::backend::Build;
use crate::workers::{self, run_on};

/// Where an addon is built, checked and dropped, and where its background tasks run.
pub enum AddonThread {
    /// For the node's own backends, which never block.
    Worker(ArbiterHandle),
    /// For someone else's code. If that blocks for good, the thread is left behind and the next run gets another.
    Dedicated(Arbiter),
}

impl AddonThread {
    pub fn dedicated(addon: &AddonId) -> std::io::Result<Self> {
        workers::batch_thread(addon.to_string()).map(Self::Dedicated)
    }

    fn stop(&self) {
        if let Self::Dedicated(arbiter) = self {
            arbiter.stop();
        }
    }

    fn handle(&self) -> ArbiterHandle {
        match self {
            Self::Worker(handle) => handle.clone(),
            Self::Dedicated(arbiter) => arbiter.handle(),
        }
    }
}

impl Drop for AddonThread {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Why an addon's code gave no value.
#[derive(Debug, thiserror::Error)]
pub enum Crash {
    #[error(transparent)]
    Panic(Panic),
    #[error("it has stopped")]
    Stopped,
}

pub struct Runner {
    /// `None` once it is released.
    addon: ArcSwapOption<Box<dyn Addon>>,
    host: Host,
    handle: ArbiterHandle,
    thread: AddonThread,
}

impl Runner {
    /// Builds and initializes an addon on `thread`.
    pub async fn start(thread: AddonThread, build: Build, host: Host) -> Result<Self> {
        let handle = thread.handle();
        let own_host = host.clone();
        let initialize = catch_panic(async move {
            let mut addon = build();
            addon.initialize(own_host).await.map(|()| addon)
        });
        let addon = run_on(&handle, initialize).await.ok_or(Crash::Stopped)?.map_err(Crash::Panic)??;
        Ok(Self { addon: ArcSwapOption::from_pointee(addon), host, handle, thread })
    }

    pub fn may_block(&self) -> bool {
        matches!(self.thread, AddonThread::Dedicated(_))
    }

    pub fn addon(&self) -> Result<Arc<Box<dyn Addon>>, Crash> {
        self.addon.load_full().ok_or(Crash::Stopped)
    }

    /// Runs the addon's code on the current thread. A panic has the addon restarted.
    pub async fn run_here<T>(&self, work: impl Future<Output = T>) -> Result<T, Crash> {
        catch_panic(work).await.map_err(|cause| self.panicked(cause))
    }

    /// Like [`Runner::run_here`], on the addon's thread. Dropping the future cancels the work.
    pub async fn run_on_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Crash> {
        let outcome = run_on(&self.handle, catch_panic(work)).await.ok_or(Crash::Stopped)?;
        outcome.map_err(|cause| self.panicked(cause))
    }

    fn panicked(&self, cause: Panic) -> Crash {
        self.host.failed(cause.to_string());
        Crash::Panic(cause)
    }

    /// The definitions, prepared for the registry on the addon's thread.
    pub async fn definitions(&self) -> Result<Arc<Blob>, Error> {
        let addon = self.addon()?;
        let blob =
            self.run_on_thread(async move { Ok(Arc::new(Blob::new(&addon.definitions().await?))) }).await?;
        // The thread may now be idle for good, and the allocator would keep the pages that it has freed.
        if self.may_block() {
            self.handle.spawn_fn(|| mimalloc::collect(true));
        }
        blob
    }

    pub async fn health(&self) -> Health {
        let check = async {
            let addon = self.addon()?;
            self.run_on_thread(async move { addon.health().await }).await
        };
        check.await.unwrap_or_else(|crash| Health::Down(crash.to_string()))
    }

    pub async fn shutdown(&self) {
        if let Ok(addon) = self.addon() {
            self.run_on_thread(async move { addon.shutdown().await }).await.ok();
        }
    }

    /// Drops the addon on its thread, because its destructor is its own code too, and stops a dedicated thread.
    pub fn release(&self) {
        if let Some(addon) = self.addon.swap(None) {
            self.handle.spawn_fn(move || drop(addon));
            self.thread.stop();
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.release();
    }
}
