//! One pool's keeper: takes the requests that are waiting, decides them on the pool in memory, appends their
//! effects as one entry, and only then answers. Requests that arrive meanwhile form the next batch.
//!
//! Alone, it appends without a lock, and the store refuses the entry if another replica has got in first. Once it
//! has seen another replica write, it takes turns under the pool's lock, so that neither can starve the other.
//! Whenever an entry is not known to be stored, memory goes back to the state before it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::mpsc::{self, error::TrySendError};

use super::{
    Action, Error, Shared,
    chores::Chores,
    job::{self, Intent, Job},
    load::{self, Stored},
    now,
};
use crate::{
    model::{Effect, Name, limits},
    pool::{self, Batch, Pool},
    store::{Append, Appended, Entry, Head, StoreError, Turn, encode_effects},
    telemetry::Metrics,
    verify,
};

const LARGEST_BATCH: usize = 1024;
const SMALLEST_SPLIT_BATCH: usize = 16;
/// After this long, a batch is committed and the rest of its requests go into the next.
const LONGEST_DECIDING: Duration = Duration::from_millis(100);
const TAKES_TURNS_FOR: Duration = Duration::from_secs(3);

type Jobs = Vec<Box<dyn Job>>;

#[derive(Clone)]
pub(super) struct Door {
    pub tag: Name,
    queue: mpsc::Sender<Box<dyn Job>>,
    in_use: Arc<AtomicBool>,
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

struct Keeper {
    name: Name,
    shared: Arc<Shared>,
    /// `None` until it is loaded, and again whenever it cannot be trusted.
    pool: Option<Box<Pool>>,
    head: Head,
    /// Clusters that were loaded with cover that does not hold. The next batch starts by planning them afresh.
    unsound: Vec<Name>,
    takes_turns_until: Instant,
    last_batch: usize,
    chores: Chores,
}

/// What running the first `count` of the waiting jobs came to.
struct Decided {
    count: usize,
    batch: Batch,
    append: Option<Append>,
}

pub(super) fn start(name: Name, shared: Arc<Shared>, waiting_requests: usize) -> Door {
    let (queue, mut waiting) = mpsc::channel(waiting_requests);
    let door = Door { tag: super::pool_tag(&name), queue, in_use: Arc::default() };
    let in_use = door.in_use.clone();
    let (head, takes_turns_until, chores) = (Head::default(), Instant::now(), Chores::default());
    let mut keeper =
        Keeper { name, shared, pool: None, head, unsound: Vec::new(), takes_turns_until, last_batch: 0, chores };
    tokio::spawn(async move {
        let mut jobs = Jobs::new();
        while !jobs.is_empty() || waiting.recv_many(&mut jobs, LARGEST_BATCH).await > 0 {
            jobs.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(LARGEST_BATCH - jobs.len()));
            jobs.retain(|job| !job.is_abandoned());
            if jobs.is_empty() {
                continue;
            }
            if let Err(error) = keeper.serve(&mut jobs).await {
                // Those that waited behind the failure would only wait as long again.
                jobs.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(waiting_requests));
                jobs.drain(..).for_each(|job| job.finish(Err(error.clone())));
            }
            in_use.store(keeper.pool.as_ref().is_some_and(|pool| pool.exists()), Ordering::Relaxed);
        }
    });
    door
}

impl Keeper {
    /// Answers some of the jobs, and leaves the rest to be tried again.
    async fn serve(&mut self, jobs: &mut Jobs) -> Result<(), Error> {
        if self.pool.is_none() {
            self.reload().await?;
        }
        let (shared, name) = (self.shared.clone(), self.name.clone());
        let (store, failed) = (&shared.store, |error| shared.failed(error));
        let writes = !self.unsound.is_empty() || jobs.iter().any(|job| *job.intent() != Intent::Read);
        let mut turn = None;
        if writes && Instant::now() < self.takes_turns_until {
            let taken = turn.insert(store.take_turn(&name).await.map_err(failed)?);
            if !self.catch_up(taken.head, Some(taken)).await? {
                return Ok(());
            }
        } else if !writes && !self.catch_up(store.head(&name).await.map_err(failed)?, None).await? {
            self.reload().await?;
        }
        let decided = store.holding(turn.as_mut(), self.decide(jobs)).await?;
        let Some(Decided { count, batch, append }) = decided else { return Ok(()) };
        let Some(append) = append else {
            // A refusal, too, must rest on the latest state.
            match turn {
                Some(turn) => store.release(turn).await.map_err(failed)?,
                None if writes && store.head(&name).await.map_err(failed)? != self.head => {
                    self.start_taking_turns();
                    return Ok(());
                }
                None => {}
            }
            jobs.drain(..count).for_each(|job| job.finish(Ok(())));
            return Ok(());
        };
        let started = Instant::now();
        match store.append(&name, &append, turn).await {
            Ok(Appended::Done) => {
                self.head = append.entry.head;
                self.unsound.clear();
                jobs.drain(..count).for_each(|job| job.finish(Ok(())));
                shared.metrics.commit_time.observe(started.elapsed().as_secs_f64());
                shared.metrics.batch_size.observe(count as f64);
                self.do_chores(batch, &append.entry).await;
                Ok(())
            }
            Ok(refusal) => {
                self.undo(batch).await;
                self.heed(refusal, jobs);
                Ok(())
            }
            Err(error) => {
                self.undo(batch).await;
                // The entry may have been stored, and the next batch must find that out before it decides.
                self.start_taking_turns();
                Err(failed(error))
            }
        }
    }

    /// Turns away the jobs that the store objected to, so that the others can be decided again without them.
    fn heed(&mut self, refusal: Appended, jobs: &mut Jobs) {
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
        let waiting = jobs.len();
        jobs.extract_if(.., is_culprit).for_each(|job| job.finish(Err(error.clone().into())));
        if jobs.len() == waiting {
            // The log and the table of clusters disagree, and trying again would never end.
            tracing::error!(pool = ?self.name, %error, "the store contradicts itself");
            jobs.drain(..).for_each(|job| job.finish(Err(Error::Internal)));
        }
    }

    fn start_taking_turns(&mut self) {
        self.takes_turns_until = Instant::now() + TAKES_TURNS_FOR;
    }

    /// Runs `work` on the blocking pool. If it panics, the pool is gone and will be reloaded.
    async fn with_pool<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Pool) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let mut pool = self.pool.take().ok_or(Error::Internal)?;
        let (result, pool) = self.shared.workers.decisions.run(move || (work(&mut pool), pool)).await?;
        self.pool = Some(pool);
        Ok(result)
    }

    /// `None` if a job met a bug. That costs the one job, and the others are decided again on reloaded state.
    async fn decide(&mut self, jobs: &mut Jobs) -> Result<Option<Decided>, Error> {
        let (mut taken, base, unsound) = (std::mem::take(jobs), self.head, self.unsound.clone());
        // Callers who wait for each answer tend to fall into step, and then parsing, deciding and committing take
        // turns. Keeping two batches in a row about equal lets one be answered while the next is decided.
        let most = (self.last_batch + taken.len()).div_ceil(2).max(SMALLEST_SPLIT_BATCH);
        self.last_batch = most.min(taken.len());
        let decided;
        (decided, *jobs) =
            self.with_pool(move |pool| (run_jobs(pool, &unsound, &mut taken, most, base), taken)).await?;
        if let Err(culprit) = decided {
            tracing::error!(pool = ?self.name, "a request met a bug; the pool will be reloaded");
            self.shared.metrics.panics.inc();
            self.pool = None;
            jobs.remove(culprit).finish(Err(Error::Internal));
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
    async fn catch_up(&mut self, latest: Head, mut turn: Option<&mut Turn>) -> Result<bool, Error> {
        if latest == self.head {
            return Ok(true);
        }
        self.start_taking_turns();
        let entries = self
            .shared
            .store
            .entries(&self.name, self.head.revision, turn.as_deref_mut())
            .await
            .map_err(|error| self.shared.failed(error))?;
        let Some(head) = entries.last().map(|entry| entry.head).filter(|_| load::follow(self.head, &entries)) else {
            tracing::warn!(pool = ?self.name, held = self.head.revision, stored = latest.revision, "the log does not continue from memory");
            self.pool = None;
            return Ok(false);
        };
        let store = self.shared.store.clone();
        let replayed = store.holding(turn, self.with_pool(move |pool| load::replay(pool, entries))).await?;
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
        Ok(())
    }

    async fn do_chores(&mut self, batch: Batch, entry: &Entry) {
        self.chores.add_to_log(load::weight(batch.effects.len(), &entry.payload));
        let Some(pool) = &self.pool else { return };
        let due = self.chores.due(pool, &batch.effects, &self.shared.history, entry);
        let shared = self.shared.clone();
        if !due.is_empty() || batch.effects.len() > LARGEST_BATCH * 8 {
            // A failure here has dropped the pool, which the next request reloads.
            let _ = self.with_pool(move |pool| (due.start(pool, &shared), drop(batch))).await;
        }
    }
}

/// The clusters in which the verifier finds a broken promise.
fn find_unsound(pool: &Pool, metrics: &Metrics) -> Vec<Name> {
    let mut unsound = Vec::new();
    for cluster in pool.clusters() {
        let faults = verify::audit(&pool.snapshot_of(cluster)).broken_promises;
        if let Some(first) = faults.first() {
            let (name, count) = (cluster.name(), faults.len());
            tracing::error!(
                cluster = name.as_str(),
                count,
                first,
                "stored cover does not hold, and will be planned afresh"
            );
            metrics.broken_promises.inc_by(count as u64);
            unsound.push(name.clone());
        }
    }
    unsound
}

/// On failure, the position of the job that met a bug.
fn run_jobs(pool: &mut Pool, unsound: &[Name], jobs: &mut Jobs, most: usize, base: Head) -> Result<Decided, usize> {
    let (started, at, existed) = (Instant::now(), now(), pool.exists());
    for cluster in unsound {
        // Another replica may have deleted it since.
        let _ = pool.review_cover(cluster, at);
    }
    let mut count = 0;
    while count < jobs.len().min(most) && (count == 0 || started.elapsed() < LONGEST_DECIDING) {
        if !catch_unwind(AssertUnwindSafe(|| jobs[count].run(pool, at))).unwrap_or(false) {
            return Err(count);
        }
        count += 1;
    }
    let batch = pool.take_batch();
    let append = (pool.revision() > base.revision).then(|| {
        let head = Head { revision: pool.revision(), stamp: fastrand::i64(..) };
        let clusters = batch.effects.iter().filter_map(|effect| match effect {
            Effect::Cluster { cluster, policy } => Some((cluster.clone(), policy.is_some())),
            _ => None,
        });
        Append {
            entry: Entry { base, head, at, payload: encode_effects(&batch.effects) },
            clusters: clusters.collect(),
            in_use: (pool.exists() != existed).then_some(!existed),
        }
    });
    Ok(Decided { count, batch, append })
}
