//! One pool's reader: answers reads from a copy of the pool that holds only what is stored, so that reads and writes
//! do not wait for each other.
//!
//! The copy follows what the keeper posts. Before each batch of reads it is checked against the store's head, so a read
//! shows every write that any replica had acknowledged when it came.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Error, Shared,
    bulletin::{Bulletin, Post},
    inbox::{Inbox, Queue},
    job::{Jobs, Tick},
    load::{self, Committed},
};
use crate::{
    model::{Name, Time},
    pool::Pool,
    store::Head,
};

/// While callers wait for a change, this is how often the store is asked for other replicas' commits.
const POLL: Duration = Duration::from_millis(25);
/// After a failure, so that waiters do not fill the log while the database is away.
const SLOW_POLL: Duration = Duration::from_secs(1);
/// For it to post an entry whose acknowledgement may be lost, or to mark a silent node behind a long write.
const LONGEST_WAIT_FOR_KEEPER: Duration = Duration::from_millis(500);

struct Reader {
    name: Name,
    shared: Arc<Shared>,
    inbox: Inbox,
    bulletin: Arc<Bulletin>,
    keeper: Queue,
    /// `None` until the keeper has posted one, and again whenever it cannot be trusted.
    copy: Option<Box<Pool>>,
    head: Head,
    /// The time of the last entry that it has read from the store.
    fetched_at: Time,
    /// How many records it has read from the store, and so does not share with the keeper's pool.
    unshared: usize,
    /// The last tick that nobody waits for. One is enough in the keeper's queue.
    nudge: Option<oneshot::Receiver<Result<(), Error>>>,
}

pub(super) async fn read(name: Name, shared: Arc<Shared>, inbox: Inbox, bulletin: Arc<Bulletin>, keeper: Queue) {
    let (copy, head, fetched_at, unshared, nudge) = Default::default();
    let mut reader = Reader { name, shared, inbox, bulletin, keeper, copy, head, fetched_at, unshared, nudge };
    let mut next_poll = Instant::now();
    loop {
        let is_watched = !reader.bulletin.watchers.is_empty();
        let arrival = async {
            match is_watched {
                true => timeout_at(next_poll, reader.inbox.gather(1)).await.unwrap_or(true),
                false => reader.inbox.gather(1).await,
            }
        };
        let is_open = tokio::select! {
            biased;
            is_open = arrival => Some(is_open),
            () = reader.bulletin.pressing() => None,
        };
        match is_open {
            Some(false) => return,
            Some(true) => next_poll = Instant::now() + reader.serve().await,
            None => reader.take_in_posts().await,
        }
        reader.copy.iter().for_each(|copy| reader.bulletin.watchers.wake(copy));
    }
}

impl Reader {
    /// Answers the reads that have come. Returns how long waiters may go without a look at the store.
    async fn serve(&mut self) -> Duration {
        let Err(error) = self.answer().await else { return POLL };
        self.inbox.fail_all(&error);
        self.bulletin.set_up_since(self.shared.clock.now());
        SLOW_POLL
    }

    async fn answer(&mut self) -> Result<(), Error> {
        loop {
            self.catch_up().await?;
            let (jobs, shared) = (std::mem::take(&mut self.inbox.jobs), self.shared.clone());
            let up_since = self.bulletin.up_since();
            self.inbox.jobs = match self.with_copy(move |copy| run(copy, jobs, up_since, &shared)).await? {
                Ok(()) => return Ok(()),
                Err(unanswered) => unanswered,
            };
            // Reads work even while writes fail.
            let _ = timeout(LONGEST_WAIT_FOR_KEEPER, self.tick()).await;
        }
    }

    /// Has the keeper catch up and do what is due.
    async fn tick(&mut self) -> Result<(), Error> {
        let (tick, done) = Tick::awaited();
        self.keeper.push(tick)?;
        done.await.unwrap_or(Err(Error::Unavailable))
    }

    async fn catch_up(&mut self) -> Result<(), Error> {
        loop {
            self.take_in_posts().await;
            if self.copy.is_none() {
                self.bulletin.ask_for_copy();
                self.tick().await?;
                continue;
            }
            let latest = self.shared.store.head(&self.name).await.map_err(|error| self.shared.failed(error))?;
            // What is posted from here on was in the store after the reads had come.
            let known = self.head;
            if latest != known {
                let _ = timeout(LONGEST_WAIT_FOR_KEEPER, self.bulletin.done_storing(latest)).await;
                self.take_in_posts().await;
            }
            let is_current = latest == self.head || (self.head != known && self.head.revision > latest.revision);
            if self.copy.is_some() && (is_current || self.fetch().await?) {
                return Ok(());
            }
            self.discard_copy();
        }
    }

    async fn take_in_posts(&mut self) {
        let mut entries = Vec::new();
        for post in self.bulletin.take() {
            match post {
                Post::Entry(entry) => entries.push(entry),
                Post::Copy(head, copy) => {
                    entries.clear();
                    self.discard_copy();
                    (self.head, self.copy, self.unshared) = (head, Some(copy), 0);
                }
                Post::Chores(mut due) => {
                    self.apply(std::mem::take(&mut entries)).await;
                    if due.head != self.head {
                        (due.head, due.at) = (self.head, self.fetched_at);
                    }
                    let shared = self.shared.clone();
                    // Without a copy, the next of its kind makes up for it.
                    let _ = self.with_copy(move |copy| due.start(copy, &shared)).await;
                }
            }
        }
        self.apply(entries).await;
    }

    async fn apply(&mut self, mut entries: Vec<Committed>) {
        // The others it has fetched already, or they belong to a history that a restore has replaced.
        entries.retain(|entry| {
            let follows = entry.base == self.head;
            self.head = if follows { entry.head } else { self.head };
            follows
        });
        if !entries.is_empty() {
            let replay = |copy: &mut Pool| entries.into_iter().try_for_each(|entry| entry.apply(copy));
            if !matches!(self.with_copy(replay).await, Ok(Ok(()))) {
                self.discard_copy();
                self.bulletin.ask_for_copy();
            }
        }
    }

    /// Applies other replicas' entries without the keeper, which may be waiting for its turn. False if the log does not
    /// continue from the copy: it has been compacted, or the database restored.
    async fn fetch(&mut self) -> Result<bool, Error> {
        let entries = self.shared.store.entries(&self.name, self.head.revision).await;
        let entries = entries.map_err(|error| self.shared.failed(error))?;
        let last = entries.last().filter(|_| load::follow(self.head, &entries));
        let Some((head, at)) = last.map(|entry| (entry.head, entry.at)) else {
            return Ok(false);
        };
        let replay = |copy: &mut Pool| {
            let mut effects = 0;
            for entry in entries {
                let entry = Committed::decode(&entry).ok()?;
                effects += entry.effects.len();
                entry.apply(copy).ok()?;
            }
            Some((effects, copy.record_count()))
        };
        // The keeper will meet the same fault, and say what it is.
        let Some((effects, records)) = self.with_copy(replay).await? else { return Ok(false) };
        (self.head, self.fetched_at, self.unshared) = (head, at, self.unshared + effects);
        if self.unshared > records / 2 {
            self.bulletin.ask_for_copy();
        }
        if self.nudge.as_mut().is_none_or(|last| !matches!(last.try_recv(), Err(oneshot::error::TryRecvError::Empty))) {
            let (tick, done) = Tick::awaited();
            self.nudge = self.keeper.push(tick).ok().map(|()| done);
        }
        Ok(true)
    }

    fn discard_copy(&mut self) {
        if let Some(copy) = self.copy.take() {
            // Freeing a large one takes tens of milliseconds.
            tokio::task::spawn_blocking(move || drop(copy));
        }
    }

    /// Runs `work` on the blocking pool. If it panics, the copy is gone.
    async fn with_copy<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Pool) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.shared.workers.reads.run_on(&mut self.copy, work).await
    }
}

/// Answers each job, or hands all back if the keeper has something to write first.
fn run(copy: &mut Pool, jobs: Jobs, up_since: Time, shared: &Shared) -> Result<(), Jobs> {
    let now = shared.clock.now();
    copy.set_up_since(up_since);
    if copy.finds_new_silence(now) {
        return Err(jobs);
    }
    for mut job in jobs {
        let outcome = catch_unwind(AssertUnwindSafe(|| job.run(copy, now)));
        shared.metrics.panics.inc_by(outcome.is_err().into());
        job.finish(outcome.map(drop).map_err(|_| Error::Internal));
    }
    Ok(())
}
