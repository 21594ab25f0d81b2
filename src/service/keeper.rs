//! One pool's keeper: takes the requests that are waiting, decides them on the pool in memory, appends their
//! effects as one entry, and only then answers. Under load it decides the next batch while that append is in flight.
//!
//! Alone, it appends without a lock, and the store refuses the entry if another replica has got in first. Once it
//! has seen another replica write, it takes turns under the pool's lock, so that neither can starve the other.
//! Whenever an entry is not known to be stored, memory goes back to the state before it.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join;

use super::{
    Error, Shared,
    batch::{self, Decided},
    bulletin::{Bulletin, Post},
    chores::Chores,
    inbox::{Inbox, LARGEST_BATCH, SMALLEST_EARLY_BATCH},
    job::{Intent, Job, Tick},
    load::{self, Committed, Stored},
};
use crate::{
    model::{Name, Time, limits},
    pool::{self, Batch, Pool},
    store::{Append, Appended, Head, StoreError, Turn},
    telemetry::Metrics,
    verify,
};

/// Freeing a heavier batch would hold up an async thread.
const HEAVIEST_DROPPED_INLINE: usize = 8 * LARGEST_BATCH;
const TAKES_TURNS_FOR_MS: Time = 3_000;
/// Before a line that could not be served is tried again, so that it does not fill the log while the database is away.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

struct Keeper {
    name: Name,
    bulletin: Arc<Bulletin>,
    shared: Arc<Shared>,
    inbox: Inbox,
    /// `None` until it is loaded, and again whenever it cannot be trusted.
    pool: Option<Box<Pool>>,
    /// The last that is known to be stored.
    head: Head,
    /// The last that this replica itself has seen acknowledged. What it only read may lack a standby.
    confirmed: Head,
    /// Clusters that were loaded with cover that does not hold. The next batch starts by planning them afresh.
    unsound: Vec<Name>,
    takes_turns_until: Time,
    chores: Chores,
}

pub(super) async fn keep(name: Name, shared: Arc<Shared>, inbox: Inbox, bulletin: Arc<Bulletin>) {
    let (pool, head, confirmed, unsound, takes_turns_until, chores) = Default::default();
    let mut keeper =
        Keeper { name, bulletin, shared, inbox, pool, head, confirmed, unsound, takes_turns_until, chores };
    let mut pause = Duration::ZERO;
    while keeper.await_work(pause).await {
        pause = Duration::ZERO;
        if let Err(error) = keeper.serve().await {
            keeper.inbox.fail_all(&error);
            keeper.bulletin.set_up_since(keeper.shared.clock.now());
            pause = PAUSE_AFTER_FAILURE;
        }
        keeper.bulletin.set_in_use(keeper.pool.as_ref().is_some_and(|pool| pool.exists()));
    }
}

impl Keeper {
    /// False if no more can come.
    async fn await_work(&mut self, pause: Duration) -> bool {
        if !self.pool.as_ref().is_some_and(|pool| pool.is_stirred()) {
            return self.inbox.gather(1).await;
        }
        tokio::time::timeout(pause, self.inbox.gather(1)).await.unwrap_or_else(|_| {
            self.inbox.jobs.push(Tick::awaited().0);
            true
        })
    }

    /// Answers some of the jobs, and leaves the rest to be tried again.
    async fn serve(&mut self) -> Result<(), Error> {
        if self.pool.is_none() {
            self.reload().await?;
        }
        let (shared, name) = (self.shared.clone(), self.name.clone());
        let (store, failed) = (&shared.store, |error| shared.failed(error));
        let writes = !self.unsound.is_empty() || self.inbox.jobs.iter().any(|job| job.intent().writes());
        let mut turn = None;
        if writes && shared.clock.now() < self.takes_turns_until {
            let taken = turn.insert(store.take_turn(&name).await.map_err(failed)?);
            if !self.catch_up(Some(taken)).await? {
                return Ok(());
            }
        } else if !writes && !self.catch_up(None).await? {
            self.reload().await?;
        }
        let most = if turn.is_some() { self.inbox.size_whole_batch() } else { self.inbox.size_next_batch() };
        let mut next = store.holding(turn.as_mut(), self.decide(self.head, most)).await?;
        let mut has_caught_up = !writes;
        while let Some(mut decided) = next {
            let Some(append) = decided.append.take() else {
                return self.answer_if_current(decided, turn, has_caught_up).await;
            };
            next = self.commit(decided, append, turn.take()).await?;
            has_caught_up = false;
        }
        Ok(())
    }

    /// For jobs that changed nothing. A refusal, too, must rest on the latest state.
    async fn answer_if_current(
        &mut self,
        Decided { jobs, batch, copy, .. }: Decided,
        turn: Option<Turn>,
        has_caught_up: bool,
    ) -> Result<(), Error> {
        let mut is_current = match turn {
            Some(turn) => self.shared.store.release(turn).await.map(|()| true),
            None if has_caught_up => Ok(true),
            None => self.shared.store.head(&self.name).await.map(|head| head == self.head),
        };
        if matches!(is_current, Ok(true)) && batch.repeats_an_answer && self.confirmed != self.head {
            is_current = self.shared.store.confirm(&self.name).await.map(|()| true);
            self.confirmed = if is_current.is_ok() { self.head } else { self.confirmed };
        }
        if let Ok(true) = is_current {
            copy.into_iter().for_each(|copy| self.bulletin.post(Post::Copy(self.head, copy)));
            jobs.into_iter().for_each(|job| job.finish(Ok(())));
            return Ok(());
        }
        self.inbox.put_back(jobs);
        is_current.map_err(|error| self.shared.failed(error))?;
        self.start_taking_turns();
        Ok(())
    }

    /// Stores an entry and answers its jobs. Returns the next batch, if that was decided meanwhile.
    async fn commit(
        &mut self,
        Decided { mut jobs, mut batch, placed, summary, mut copy, .. }: Decided,
        append: Append,
        turn: Option<Turn>,
    ) -> Result<Option<Decided>, Error> {
        let (shared, name, entry) = (self.shared.clone(), self.name.clone(), &append.entry);
        let may_run_ahead = turn.is_none() && copy.is_none() && self.unsound.is_empty() && append.in_use.is_none();
        let (bulletin, mut chores) = (self.bulletin.clone(), std::mem::take(&mut self.chores));
        let (outcome, next) = {
            let mut storing = pin!(async {
                let started = Instant::now();
                bulletin.set_storing(Some(entry.head));
                let outcome = shared.store.append(&name, &append, turn).await;
                if let Ok(Appended::Done) = outcome {
                    shared.metrics.commit_time.observe(started.elapsed().as_secs_f64());
                    shared.metrics.batch_size.observe(jobs.len() as f64);
                    shared.metrics.placements.inc_by(placed);
                    let (base, head, at) = (entry.base, entry.head, entry.at);
                    bulletin.post(match copy.take() {
                        Some(copy) => Post::Copy(head, copy),
                        None => Post::Entry(Committed { base, head, at, effects: std::mem::take(&mut batch.effects) }),
                    });
                    chores
                        .due(&append, &summary, &shared.history)
                        .into_iter()
                        .for_each(|due| bulletin.post(Post::Chores(due)));
                    jobs.drain(..).for_each(|job| job.finish(Ok(())));
                }
                bulletin.set_storing(None);
                outcome
            });
            tokio::select! {
                biased;
                outcome = &mut storing => (outcome, Ok(None)),
                true = self.inbox.gather(SMALLEST_EARLY_BATCH), if may_run_ahead => {
                    let most = self.inbox.size_next_batch();
                    join(storing, self.decide(entry.head, most)).await
                }
            }
        };
        self.chores = chores;
        if let Ok(Appended::Done) = outcome {
            (self.head, self.confirmed) = (entry.head, entry.head);
            self.unsound.clear();
            if summary.weight > HEAVIEST_DROPPED_INLINE {
                tokio::task::spawn_blocking(move || drop(batch));
            }
            return next;
        }
        if let Ok(Some(next)) = next {
            self.undo(next.batch).await;
            self.inbox.put_back(next.jobs);
        }
        self.undo(batch).await;
        self.inbox.put_back(jobs);
        match outcome {
            Ok(refusal) => self.heed(refusal),
            Err(error) => {
                // The entry may have been stored, and the next batch must find that out before it decides.
                self.start_taking_turns();
                return Err(shared.failed(error));
            }
        }
        Ok(None)
    }

    /// Turns away the jobs that the store objected to, so that the others can be decided again without them.
    fn heed(&mut self, refusal: Appended) {
        let (culprit, error) = match refusal {
            Appended::Done | Appended::Stale => return self.start_taking_turns(),
            Appended::ClusterTaken { cluster, pool } => {
                (Some(cluster.clone()), pool::Error::PoolMismatch { cluster, pool })
            }
            Appended::TooManyPools => {
                (None, pool::Error::invalid("pool", format!("there are already {} pools", limits::POOLS)))
            }
        };
        let is_culprit = |job: &mut Box<dyn Job>| matches!(job.intent(), Intent::Create(cluster) if culprit.is_none() || *cluster == culprit);
        let jobs = &mut self.inbox.jobs;
        let waiting = jobs.len();
        jobs.extract_if(.., is_culprit).for_each(|job| job.finish(Err(error.clone().into())));
        if jobs.len() == waiting {
            // The log and the table of clusters disagree, and trying again would never end.
            tracing::error!(pool = ?self.name, %error, "the store contradicts itself");
            jobs.drain(..).for_each(|job| job.finish(Err(Error::Internal)));
        }
    }

    fn start_taking_turns(&mut self) {
        self.takes_turns_until = self.shared.clock.now() + TAKES_TURNS_FOR_MS;
    }

    /// Runs `work` on the blocking pool. If it panics, the pool is gone and will be reloaded.
    async fn with_pool<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Pool) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.shared.workers.decisions.run_on(&mut self.pool, work).await
    }

    /// `None` if a job met a bug. That costs the one job, and the others are decided again on reloaded state.
    async fn decide(&mut self, base: Head, most: usize) -> Result<Option<Decided>, Error> {
        let shared = self.shared.clone();
        let (mut taken, unsound) = (std::mem::take(&mut self.inbox.jobs), self.unsound.clone());
        let bulletin = self.bulletin.clone();
        let work = move |pool: &mut Pool| {
            (batch::decide(pool, &unsound, &mut taken, most, (&shared.clock, &bulletin), base), taken)
        };
        let decided;
        (decided, self.inbox.jobs) = self.with_pool(work).await?;
        if let Err(culprit) = decided {
            tracing::error!(pool = ?self.name, "a request met a bug; the pool will be reloaded");
            self.shared.metrics.panics.inc();
            self.pool = None;
            self.inbox.jobs.remove(culprit).finish(Err(Error::Internal));
        }
        Ok(decided.ok())
    }

    async fn undo(&mut self, batch: Batch) {
        let revision = self.head.revision;
        if !matches!(self.with_pool(move |pool| pool.undo(batch, revision)).await, Ok(Ok(()))) {
            self.pool = None;
        }
    }

    /// Applies what other replicas have appended. Returns false, having dropped the pool, if the log does not lead
    /// from here to there: it has been compacted, or the database restored.
    async fn catch_up(&mut self, mut turn: Option<&mut Turn>) -> Result<bool, Error> {
        let news = self.shared.store.news(&self.name, self.head.revision, turn.as_deref_mut()).await;
        let (latest, entries) = news.map_err(|error| self.shared.failed(error))?;
        if latest == self.head {
            return Ok(true);
        }
        self.start_taking_turns();
        let Some(head) = entries.last().map(|entry| entry.head).filter(|_| load::follow(self.head, &entries)) else {
            tracing::warn!(pool = ?self.name, held = self.head.revision, stored = latest.revision, "the log does not continue from memory");
            self.pool = None;
            return Ok(false);
        };
        let (store, bulletin) = (self.shared.store.clone(), self.bulletin.clone());
        let replay =
            move |pool: &mut Pool| load::replay(pool, entries, |entry| bulletin.post(Post::Entry(entry.clone())));
        let replayed = store.holding(turn, self.with_pool(replay)).await?;
        let weight = replayed.map_err(|error| {
            self.pool = None;
            self.shared.failed(error)
        })?;
        self.chores.add_to_log(weight);
        self.head = head;
        Ok(true)
    }

    async fn reload(&mut self) -> Result<(), Error> {
        let (shared, name) = (self.shared.clone(), self.name.clone());
        let stored = Stored::latest(&shared.store, &name).await.map_err(|error| shared.failed(error))?;
        let (head, checkpoint) =
            (stored.head(), stored.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.head.revision));
        let metrics = shared.metrics.clone();
        let built = shared.workers.decisions.run(move || {
            let (pool, weight) = stored.build(name)?;
            let unsound = find_unsound(&pool, &metrics);
            Ok::<_, StoreError>((Box::new(pool), weight, unsound))
        });
        let (pool, weight, unsound) = built.await?.map_err(|error| shared.failed(error))?;
        shared.metrics.reloads.inc();
        (self.pool, self.head, self.unsound) = (Some(pool), head, unsound);
        self.chores.restart_log(checkpoint, weight);
        self.bulletin.ask_for_copy();
        Ok(())
    }
}

/// The clusters in which the verifier finds a broken promise.
fn find_unsound(pool: &Pool, metrics: &Metrics) -> Vec<Name> {
    let mut unsound = Vec::new();
    // One that was stored without devices is planned afresh anyway.
    for cluster in pool.clusters().filter(|cluster| !cluster.engine().lacks_devices()) {
        let faults = verify::audit(&pool.snapshot_of(cluster)).broken_promises;
        if let Some(first) = faults.first() {
            let (cluster, count) = (cluster.name().as_str(), faults.len());
            tracing::error!(cluster, count, first, "stored cover does not hold, and will be planned afresh");
            metrics.broken_promises.inc_by(count as u64);
            unsound.push(cluster.into());
        }
    }
    unsound
}
