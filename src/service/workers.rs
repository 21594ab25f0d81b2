//! The bounded blocking pools. Decisions, questions and large bodies are worked on here, never on an async thread.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Error;

const ANY_NUMBER: usize = Semaphore::MAX_PERMITS;

/// Each kind of work has its own threads, so that none can crowd out another.
pub struct Workers {
    pub(super) decisions: Lane,
    pub(super) reads: Lane,
    pub(super) questions: Lane,
    pub(super) evacuations: Lane,
    pub(super) verdicts: Lane,
    pub(super) chores: Lane,
    pub bodies: Lane,
    /// It turns nothing away, because the work whose reply it writes is already done.
    pub replies: Lane,
}

pub struct Lane {
    slots: Arc<Semaphore>,
    waiting_room: Semaphore,
}

pub struct Slot(OwnedSemaphorePermit);

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from).max(2)
}

impl Workers {
    pub(super) fn new() -> Self {
        let cores = cores();
        Self {
            // More than the cores, so that a few pools with long reports do not hold up the others.
            decisions: Lane::new(4 * cores, ANY_NUMBER),
            reads: Lane::new(4 * cores, ANY_NUMBER),
            questions: Lane::new(cores, 256),
            evacuations: Lane::new(cores, 256),
            verdicts: Lane::new(cores, 256),
            chores: Lane::new(1, ANY_NUMBER),
            replies: Lane::new(2 * cores, ANY_NUMBER),
            bodies: Lane::new(cores + 1, 4096),
        }
    }
}

impl Lane {
    fn new(threads: usize, most_waiting: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(threads)), waiting_room: Semaphore::new(most_waiting) }
    }

    pub(super) async fn reserve(&self) -> Result<Slot, Error> {
        let _place = self.waiting_room.try_acquire().map_err(|_| Error::Overloaded)?;
        self.slots.clone().acquire_owned().await.map(Slot).map_err(|_| Error::Overloaded)
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        self.reserve().await?.run(work).await
    }

    /// Lends `held` to the work. If that panics, it is left empty.
    pub(super) async fn run_on<S: Send + 'static, T: Send + 'static>(
        &self,
        held: &mut Option<Box<S>>,
        work: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let mut lent = held.take().ok_or(Error::Internal)?;
        let (result, lent) = self.run(move || (work(&mut lent), lent)).await?;
        *held = Some(lent);
        Ok(result)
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
