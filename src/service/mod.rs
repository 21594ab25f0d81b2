//! Owns the running pools: one keeper each, which decides requests in batches and commits them to the store. Callers
//! use the named `operations`. It must not know of HTTP or SQL, and leaves every decision to `pool`.
//!
//! Reads go to the pool's reader, which has a copy of what is committed. So every answer shows committed state, on every
//! replica, and no read waits for a write to be decided.

mod batch;
mod bulletin;
mod chores;
mod clock;
mod history;
mod inbox;
mod job;
mod keeper;
mod load;
mod operations;
mod reader;
#[cfg(test)]
mod tests;
mod watchers;
mod workers;

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

pub use clock::Clock;
use foldhash::HashMap;
pub use load::load_pool;
pub use operations::{NodeChange, Target, Wait, Watched};
use sha2::{Digest, Sha256};
use smol_str::format_smolstr;
pub use workers::Workers;

use self::{inbox::Door, job::Intent, workers::Lane};
use crate::{
    config::History,
    model::{Name, Time, limits},
    pool::{self, ClusterState, Interrupt, Pool},
    store::{Store, StoreError},
    telemetry::Metrics,
};

const POOL_TAG_DIGITS: usize = 5;
const ID_DIGITS: usize = POOL_TAG_DIGITS + 16;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Pool(#[from] pool::Error),
    #[error(
        "the database is unavailable, so a write may or may not have been stored; retry it with the same Idempotency-Key"
    )]
    Unavailable,
    #[error("too many requests are waiting; try again shortly")]
    Overloaded,
    #[error("a pool's stored data is damaged; the server's log and `plimsoll verify` name it")]
    Damaged,
    #[error(
        "a pool's stored data needs a newer release than this replica's, which leaves it as it is; upgrade the replica"
    )]
    Outdated,
    #[error("the service met an internal fault, and this request changed nothing")]
    Internal,
}

/// How a request names its pool.
enum Scope {
    Pool(Name),
    Cluster(Name),
}

pub struct Service {
    shared: Arc<Shared>,
    doors: RwLock<HashMap<Name, Door>>,
    /// Which pool each cluster was last seen in. The pool itself has the last word.
    directory: RwLock<HashMap<Name, Name>>,
    waiting_requests: usize,
    /// The store's sum of revisions and when it was read, shared by all who wait for the whole fleet.
    fleet_pulse: tokio::sync::Mutex<Option<(tokio::time::Instant, i64)>>,
    is_stopping: tokio::sync::watch::Sender<bool>,
}

/// What keepers and their chores work with.
struct Shared {
    store: Store,
    metrics: Arc<Metrics>,
    clock: Clock,
    history: History,
    workers: Workers,
}

impl Shared {
    /// Logs the cause, which callers are not told.
    fn failed(&self, error: StoreError) -> Error {
        self.metrics.store_errors.inc();
        tracing::error!(%error, "the store failed");
        match error {
            StoreError::Corrupt(_) => Error::Damaged,
            StoreError::Newer(_) => Error::Outdated,
            _ => Error::Unavailable,
        }
    }
}

/// What a request does to a pool. It may be run again, if the state that it saw turns out to be out of date.
trait Action<T>: Fn(&mut Pool, Time) -> Result<T, pool::Error> + Send + Sync + 'static {}
impl<T, F: Fn(&mut Pool, Time) -> Result<T, pool::Error> + Send + Sync + 'static> Action<T> for F {}

/// Held by a request. Its interrupt is raised when that is dropped, as when its caller hangs up.
struct Presence(Interrupt);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.raise();
    }
}

/// An id for what the pool's next write creates. It leads back to the pool, sorts by age, and is unique by its
/// revision. The random end keeps it so after the database is restored.
fn new_id(pool: &Pool) -> Name {
    let unique = (pool.revision() + 1) << 24 | fastrand::u64(..1 << 24);
    format_smolstr!("{:0ID_DIGITS$x}", u128::from(pool_number(pool.name())) << 64 | u128::from(unique))
}

/// How the pool's ids begin.
fn pool_tag(pool: &str) -> Name {
    format_smolstr!("{:0POOL_TAG_DIGITS$x}", pool_number(pool))
}

fn pool_number(pool: &str) -> u32 {
    let digest = Sha256::digest(pool);
    u32::from_be_bytes([0, digest[0], digest[1], digest[2]]) >> 4
}

impl Service {
    pub fn new(store: Store, metrics: Arc<Metrics>, clock: Clock, history: History, waiting_requests: usize) -> Self {
        let shared = Arc::new(Shared { store, metrics, clock, history, workers: Workers::new() });
        tokio::spawn(history::thin_for_ever(Arc::downgrade(&shared)));
        Self {
            shared,
            doors: RwLock::default(),
            directory: RwLock::default(),
            waiting_requests,
            fleet_pulse: Default::default(),
            is_stopping: Default::default(),
        }
    }

    pub fn workers(&self) -> &Workers {
        &self.shared.workers
    }

    pub async fn ping(&self) -> Result<(), Error> {
        self.shared.store.ping().await.map_err(|error| self.shared.failed(error))
    }

    async fn read<T: Send + 'static>(
        &self,
        scope: &Scope,
        read: impl Fn(&Pool, Time) -> Result<T, pool::Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        self.run(scope, Intent::Read, Arc::new(move |pool: &mut Pool, now| read(pool, now))).await
    }

    async fn write<T: Send + 'static>(&self, scope: &Scope, write: impl Action<T>) -> Result<T, Error> {
        self.run(scope, Intent::Write, Arc::new(write)).await
    }

    async fn read_cluster<T: Send + 'static>(
        &self,
        name: Name,
        read: impl Fn(&Pool, &ClusterState, Time) -> Result<T, pool::Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        self.read(&Scope::Cluster(name.clone()), move |pool, now| read(pool, pool.cluster(&name)?, now)).await
    }

    async fn write_cluster<T: Send + 'static>(
        &self,
        name: Name,
        write: impl Fn(&mut Pool, &Name, Time) -> Result<T, pool::Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        self.write(&Scope::Cluster(name.clone()), move |pool, now| write(pool, &name, now)).await
    }

    /// A write that may be the pool's first, and may bring it `cluster`.
    async fn create<T: Send + 'static>(
        &self,
        pool: &Name,
        cluster: Option<Name>,
        write: impl Action<T>,
    ) -> Result<T, Error> {
        let answer = self.submit(pool, Intent::Create(cluster.clone()), Arc::new(write)).await?;
        // Otherwise a burst of first requests would each ask the store, on a connection of its own.
        self.directory.write().unwrap_or_else(PoisonError::into_inner).extend(cluster.map(|it| (it, pool.clone())));
        Ok(answer)
    }

    /// One answer from each pool that is in use, or `only` that one, in name order. It fails if one of them does,
    /// because a total or a list that silently lacks a pool is wrong.
    async fn read_all<T: Send + 'static>(
        &self,
        only: Option<&Name>,
        read: impl Fn(&Pool, Time) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>, Error> {
        self.read_each(only, read).await?.into_iter().map(|(_, answer)| answer).collect()
    }

    /// The same with each pool's own outcome. It fails only if the database is away.
    async fn read_each<T: Send + 'static>(
        &self,
        only: Option<&Name>,
        read: impl Fn(&Pool, Time) -> T + Send + Sync + 'static,
    ) -> Result<Vec<(Name, Result<T, Error>)>, Error> {
        let read = Arc::new(move |pool: &mut Pool, now| Ok(pool.exists().then(|| read(pool, now))));
        let mut names = self.shared.store.pools().await.map_err(|error| self.shared.failed(error))?;
        names.retain(|name| only.is_none_or(|only| only == name));
        let mut answers = Vec::new();
        // A few at a time, so that they neither wait for each other nor take all of the database's connections.
        for names in names.chunks(4) {
            let pending: Vec<_> = names.iter().map(|name| self.knock(name, Intent::Read, read.clone())).collect();
            for (name, knocked) in names.iter().zip(pending) {
                let answer = async { knocked?.await }.await;
                if matches!(answer, Err(Error::Unavailable)) {
                    return Err(Error::Unavailable);
                }
                answers.extend(answer.transpose().map(|answer| (name.clone(), answer)));
            }
        }
        Ok(answers)
    }

    /// The pool that holds a cluster, as the store has it.
    async fn pool_of(&self, cluster: &str) -> Result<Option<Name>, Error> {
        self.shared.store.pool_of(cluster).await.map_err(|error| self.shared.failed(error))
    }

    /// Runs a read or a write on the pool that made an allocation or claim.
    async fn with_owner<T: Send + 'static>(
        &self,
        kind: &'static str,
        id: Name,
        intent: Intent,
        action: impl Fn(&mut Pool, &Name, Time) -> Result<T, pool::Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let (wanted, tag) = (id.clone(), id.get(..POOL_TAG_DIGITS));
        let action = Arc::new(move |pool: &mut Pool, now| action(pool, &wanted, now));
        let owns = |(_, door): &(&Name, &Door)| Some(door.tag.as_str()) == tag;
        let open: Vec<_> = self.doors().iter().filter(owns).map(|(name, _)| name.clone()).collect();
        for is_last_resort in [false, true] {
            let mut names = open.clone();
            if is_last_resort {
                names = self.shared.store.pools().await.map_err(|error| self.shared.failed(error))?;
                names.retain(|name| Some(pool_tag(name).as_str()) == tag && !open.contains(name));
            }
            for name in names {
                match self.submit(&name, intent.clone(), action.clone()).await {
                    Err(Error::Pool(pool::Error::Unknown { .. })) => {}
                    answer => return answer,
                }
            }
        }
        Err(pool::Error::unknown(kind, &id).into())
    }

    /// Runs a long search on a copy of its own: of the reader's pool, or with [`Intent::Try`], of the keeper's.
    async fn ask<T: Send + 'static>(
        &self,
        (lane, intent): (&Lane, Intent),
        scope: &Scope,
        copy: impl Fn(&Pool) -> Result<Pool, pool::Error> + Send + Sync + 'static,
        ask: impl FnOnce(Pool, Time, &Interrupt) -> Result<T, pool::Error> + Send + 'static,
    ) -> Result<T, Error> {
        // The slot comes first, so that the number of copies is bounded too.
        let slot = lane.reserve().await?;
        let (copy, now) = self.run(scope, intent, Arc::new(move |pool: &mut Pool, now| Ok((copy(pool)?, now)))).await?;
        let interrupt = Interrupt::new();
        let _presence = Presence(interrupt.clone());
        Ok(slot.run(move || ask(copy, now, &interrupt)).await??)
    }

    /// Here and in `submit`, the rare calls to the store are boxed. Their futures are kilobytes long, and would be
    /// part of every request's.
    async fn run<T: Send + 'static>(
        &self,
        scope: &Scope,
        intent: Intent,
        action: Arc<impl Action<T>>,
    ) -> Result<T, Error> {
        let cluster = match scope {
            Scope::Pool(pool) => return self.submit(pool, intent, action).await,
            Scope::Cluster(cluster) => cluster,
        };
        let known = self.directory.read().unwrap_or_else(PoisonError::into_inner).get(cluster).cloned();
        if let Some(pool) = known {
            match self.submit(&pool, intent.clone(), action.clone()).await {
                Err(Error::Pool(pool::Error::UnknownCluster(_))) => {
                    self.directory.write().unwrap_or_else(PoisonError::into_inner).remove(cluster);
                }
                answer => return answer,
            }
        }
        let pool =
            Box::pin(self.pool_of(cluster)).await?.ok_or_else(|| pool::Error::UnknownCluster(cluster.clone()))?;
        self.directory.write().unwrap_or_else(PoisonError::into_inner).insert(cluster.clone(), pool.clone());
        self.submit(&pool, intent, action).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        pool: &Name,
        intent: Intent,
        action: Arc<impl Action<T>>,
    ) -> Result<T, Error> {
        let is_open = self.doors().contains_key(pool);
        if !is_open && !matches!(intent, Intent::Create(_)) {
            // A misspelt name must not leave a keeper behind.
            if Box::pin(self.shared.store.head(pool)).await.map_err(|error| self.shared.failed(error))?.revision == 0 {
                return Err(pool::Error::UnknownPool(pool.clone()).into());
            }
        }
        self.knock(pool, intent, action)?.await
    }

    fn knock<T: Send + 'static, A: Action<T>>(
        &self,
        pool: &Name,
        intent: Intent,
        action: Arc<A>,
    ) -> Result<impl Future<Output = Result<T, Error>> + use<T, A>, Error> {
        if let Some(door) = self.doors().get(pool) {
            return door.knock(intent, action);
        }
        self.door(pool).knock(intent, action)
    }

    fn doors(&self) -> RwLockReadGuard<'_, HashMap<Name, Door>> {
        self.doors.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn door(&self, pool: &Name) -> Door {
        let mut doors = self.doors.write().unwrap_or_else(PoisonError::into_inner);
        if doors.len() > 2 * limits::POOLS {
            // Should one of these get a second keeper meanwhile, the two behave as replicas do.
            doors.retain(|_, door| door.bulletin.is_in_use());
        }
        doors.entry(pool.clone()).or_insert_with(|| Door::open(pool, &self.shared, self.waiting_requests)).clone()
    }
}
