//! The requests that wait for a pool's keeper, in the order in which they came.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::mpsc::{self, error::TrySendError};

use super::{
    Action, Error,
    job::{self, Intent, Job, Jobs},
    watchers::Watchers,
};
use crate::model::Name;

pub(super) const LARGEST_BATCH: usize = 1024;
/// Fewer requests than this are not worth a commit of their own while more are on their way.
pub(super) const SMALLEST_EARLY_BATCH: usize = 20;

/// The callers' end.
#[derive(Clone)]
pub(super) struct Door {
    pub tag: Name,
    pub watchers: Arc<Watchers>,
    queue: mpsc::Sender<Box<dyn Job>>,
    in_use: Arc<AtomicBool>,
}

/// The keeper's end.
pub(super) struct Inbox {
    /// Those that are next.
    pub jobs: Jobs,
    pub watchers: Arc<Watchers>,
    last_batch: usize,
    queue: mpsc::Receiver<Box<dyn Job>>,
    in_use: Arc<AtomicBool>,
}

pub(super) fn open(tag: Name, waiting_requests: usize) -> (Door, Inbox) {
    let ((sender, receiver), in_use) = (mpsc::channel(waiting_requests), Arc::<AtomicBool>::default());
    let door = Door { tag, watchers: Arc::default(), queue: sender, in_use: in_use.clone() };
    let watchers = door.watchers.clone();
    (door, Inbox { watchers, jobs: Jobs::new(), last_batch: 0, queue: receiver, in_use })
}

impl Door {
    pub fn knock<T: Send + 'static, A: Action<T>>(
        &self,
        intent: Intent,
        action: Arc<A>,
    ) -> Result<impl Future<Output = Result<T, Error>> + use<T, A>, Error> {
        let (job, answer) = job::new(intent, action);
        match self.queue.try_send(job) {
            Ok(()) => Ok(answer),
            Err(TrySendError::Full(_)) => Err(Error::Overloaded),
            Err(TrySendError::Closed(_)) => Err(Error::Unavailable),
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.in_use.load(Ordering::Relaxed)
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

    /// Has jobs decided again, before those that came after them.
    pub fn put_back(&mut self, jobs: Jobs) {
        self.jobs.splice(..0, jobs);
    }

    /// Those that waited behind a failure would only wait as long again.
    pub fn fail_all(&mut self, error: &Error) {
        self.take_arrived(self.queue.max_capacity());
        self.jobs.drain(..).for_each(|job| job.finish(Err(error.clone())));
    }

    pub fn set_in_use(&self, in_use: bool) {
        self.in_use.store(in_use, Ordering::Relaxed);
    }

    fn take_arrived(&mut self, most: usize) {
        self.jobs.extend(std::iter::from_fn(|| self.queue.try_recv().ok()).take(most));
    }
}
