//! The bounded blocking pools. Questions, large parses and all decisions but single ones run here, and not on the
//! async threads.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Error;

/// Each kind of work has its own threads, so that none can crowd out another.
pub struct Workers {
    pub(super) decisions: Lane,
    pub(super) questions: Lane,
    pub(super) chores: Lane,
    pub bodies: Lane,
    /// It turns nothing away, because the work whose reply it writes is already done.
    pub replies: Lane,
}

pub struct Lane {
    slots: Arc<Semaphore>,
    waiting: AtomicUsize,
    most_waiting: usize,
}

pub struct Slot(OwnedSemaphorePermit);

impl Workers {
    pub(super) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from).max(2);
        Self {
            // More than the cores, so that a few pools with long reports do not hold up the others.
            decisions: Lane::new(4 * cores, usize::MAX),
            questions: Lane::new(cores, 256),
            chores: Lane::new(1, usize::MAX),
            replies: Lane::new(2 * cores, usize::MAX),
            bodies: Lane::new(cores + 1, 4096),
        }
    }
}

impl Lane {
    fn new(threads: usize, most_waiting: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(threads)), waiting: AtomicUsize::new(0), most_waiting }
    }

    pub(super) async fn reserve(&self) -> Result<Slot, Error> {
        struct Waiting<'a>(&'a AtomicUsize);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let ahead = self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        if ahead >= self.most_waiting {
            return Err(Error::Overloaded);
        }
        self.slots.clone().acquire_owned().await.map(Slot).map_err(|_| Error::Overloaded)
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        self.reserve().await?.run(work).await
    }
}

impl Slot {
    pub(super) async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        let running = tokio::task::spawn_blocking(move || {
            // The work outlives a caller who hangs up, so it is the work that holds the slot.
            let _permit = self.0;
            work()
        });
        running.await.map_err(|_| Error::Internal)
    }
}
