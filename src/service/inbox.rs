//! The requests that wait for a pool's keeper or reader, in the order in which they came.

use std::sync::Arc;

use tokio::sync::mpsc::{self, error::TrySendError};

use super::{
    Action, Error, Shared,
    bulletin::Bulletin,
    job::{self, Intent, Job, Jobs},
    keeper, pool_tag, reader,
};
use crate::model::Name;

pub(super) const LARGEST_BATCH: usize = 1024;
/// Fewer requests than this are not worth a commit of their own while more are on their way.
pub(super) const SMALLEST_EARLY_BATCH: usize = 20;

/// The callers' way into a pool. Its keeper and reader end once the last is dropped.
#[derive(Clone)]
pub(super) struct Door {
    pub tag: Name,
    pub bulletin: Arc<Bulletin>,
    keeper: Queue,
    reader: Queue,
}

#[derive(Clone)]
pub(super) struct Queue(mpsc::Sender<Box<dyn Job>>);

/// The other end of a queue.
pub(super) struct Inbox {
    /// Those that are next.
    pub jobs: Jobs,
    last_batch: usize,
    queue: mpsc::Receiver<Box<dyn Job>>,
}

impl Door {
    pub fn open(pool: &Name, shared: &Arc<Shared>, waiting_requests: usize) -> Self {
        let [(keeper, writes), (reader, reads)] = [(); 2].map(|()| {
            let (sender, queue) = mpsc::channel(waiting_requests);
            (Queue(sender), Inbox { jobs: Jobs::new(), last_batch: 0, queue })
        });
        let bulletin = Arc::<Bulletin>::default();
        bulletin.set_up_since(shared.clock.now());
        tokio::spawn(keeper::keep(pool.clone(), shared.clone(), writes, bulletin.clone()));
        tokio::spawn(reader::read(pool.clone(), shared.clone(), reads, bulletin.clone(), keeper.clone()));
        Self { tag: pool_tag(pool), bulletin, keeper, reader }
    }

    pub fn knock<T: Send + 'static, A: Action<T>>(
        &self,
        intent: Intent,
        action: Arc<A>,
    ) -> Result<impl Future<Output = Result<T, Error>> + use<T, A>, Error> {
        let queue = if intent == Intent::Read { &self.reader } else { &self.keeper };
        let (job, answer) = job::new(intent, action);
        queue.push(job).map(|()| answer)
    }
}

impl Queue {
    pub fn push(&self, job: Box<dyn Job>) -> Result<(), Error> {
        self.0.try_send(job).map_err(|error| match error {
            TrySendError::Full(_) => Error::Overloaded,
            TrySendError::Closed(_) => Error::Unavailable,
        })
    }
}

impl Inbox {
    /// Waits until `least` callers do, and takes all that have come. False if no more can. It is safe to cancel.
    pub async fn gather(&mut self, least: usize) -> bool {
        loop {
            self.take_arrived(LARGEST_BATCH.saturating_sub(self.jobs.len()));
            self.jobs.retain(|job| !job.is_abandoned());
            if self.jobs.len() >= least {
                return true;
            }
            let Some(job) = self.queue.recv().await else { return false };
            self.jobs.push(job);
        }
    }

    /// Callers who wait for each answer tend to fall into step, and then parsing, deciding and committing take turns.
    /// Keeping two batches in a row about equal lets one be answered while the next is decided.
    pub fn size_next_batch(&mut self) -> usize {
        let waiting = self.jobs.len();
        self.last_batch = (self.last_batch + waiting).div_ceil(2).max(SMALLEST_EARLY_BATCH).min(waiting);
        self.last_batch
    }

    /// For a turn, which is too dear to leave any request behind.
    pub fn size_whole_batch(&mut self) -> usize {
        self.take_arrived(LARGEST_BATCH.saturating_sub(self.jobs.len()));
        self.jobs.len()
    }

    /// Has jobs decided again, before those that came after them.
    pub fn put_back(&mut self, jobs: Jobs) {
        self.jobs.splice(..0, jobs);
    }

    /// Those that waited behind a failure would only wait as long again.
    pub fn fail_all(&mut self, error: &Error) {
        self.take_arrived(self.queue.max_capacity());
        self.jobs.drain(..).for_each(|job| job.finish(Err(error.clone())));
    }

    fn take_arrived(&mut self, most: usize) {
        self.jobs.extend(std::iter::from_fn(|| self.queue.try_recv().ok()).take(most));
    }
}
