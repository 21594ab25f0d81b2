//! What follows a commit and no request waits for: checkpoints, samples and stored snapshots. The keeper only
//! copies references; encoding and writing happen in the background.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use itertools::Itertools;

use super::{Error, Shared};
use crate::{
    config::History,
    model::{Effect, Name, Time},
    pool::{ClusterState, Pool, Sight},
    store::{Append, Checkpoint, Head, HistoryKind, HistoryRow, encode_effects, encode_sample},
};

/// A checkpoint is due once the log outweighs the state by this factor, so that its cost for each write is
/// constant, as is the ratio of log to state.
const LOG_TO_STATE: usize = 2;
const LIGHTEST_COMPACTED_LOG: usize = 10_000;

#[derive(Default)]
pub(super) struct Chores {
    log_weight: usize,
    /// The revision of the last checkpoint that this replica knows of. A chore in flight holds a second reference.
    checkpoint: Arc<AtomicU64>,
    last_slots: BTreeMap<(Name, HistoryKind), Time>,
}

pub(super) struct Due {
    head: Head,
    at: Time,
    checkpoint: Option<Arc<AtomicU64>>,
    records: Vec<(Name, HistoryKind, Time)>,
}

impl Chores {
    pub fn add_to_log(&mut self, weight: usize) {
        self.log_weight += weight;
    }

    pub fn restart_log(&mut self, checkpoint: u64, weight: usize) {
        (self.checkpoint, self.log_weight) = (Arc::new(checkpoint.into()), weight);
    }

    /// Whether [`Self::due`] could find anything after this entry.
    pub fn may_be_due(&self, pool: &Pool, append: &Append, reported: &[Name], history: &History) -> bool {
        self.is_checkpoint_due(pool)
            || !append.clusters.is_empty()
            || self.open_slots(reported, history, append.entry.at).next().is_some()
    }

    /// History is recorded when a cluster reports.
    fn open_slots(
        &self,
        reported: &[Name],
        history: &History,
        at: Time,
    ) -> impl Iterator<Item = (Name, HistoryKind, Time)> {
        let kinds = [(HistoryKind::Sample, history.sample_seconds), (HistoryKind::Snapshot, history.snapshot_seconds)];
        reported.iter().cartesian_product(kinds).filter_map(move |(cluster, (kind, seconds))| {
            let slot = at - at.checked_rem(Time::from(seconds) * 1000)?;
            (self.last_slots.get(&(cluster.clone(), kind)) != Some(&slot)).then(|| (cluster.clone(), kind, slot))
        })
    }

    fn is_checkpoint_due(&self, pool: &Pool) -> bool {
        let is_heavy = self.log_weight > LIGHTEST_COMPACTED_LOG && self.log_weight > LOG_TO_STATE * pool.record_count();
        is_heavy && Arc::strong_count(&self.checkpoint) == 1
    }

    pub fn due(&mut self, pool: &Pool, append: &Append, reported: &[Name], history: &History) -> Due {
        let entry = &append.entry;
        let mut due = Due { head: entry.head, at: entry.at, checkpoint: None, records: Vec::new() };
        if self.is_checkpoint_due(pool) {
            (due.checkpoint, self.log_weight) = (Some(self.checkpoint.clone()), 0);
        }
        for (gone, _) in append.clusters.iter().filter(|(_, joins)| !joins) {
            self.last_slots.retain(|(name, _), _| name != gone);
        }
        due.records = self.open_slots(reported, history, entry.at).sorted().dedup().collect();
        self.last_slots.extend(due.records.iter().map(|(cluster, kind, slot)| ((cluster.clone(), *kind), *slot)));
        due
    }
}

impl Due {
    pub fn is_empty(&self) -> bool {
        self.checkpoint.is_none() && self.records.is_empty()
    }

    /// A chore that fails is logged, and made up for by the next of its kind.
    pub fn start(self, pool: &Pool, shared: &Arc<Shared>) {
        let Self { head, at, checkpoint, records } = self;
        if let Some(known) = checkpoint {
            tokio::spawn(compact(shared.clone(), pool.name().clone(), pool.dump(), head, at, known));
        }
        for (cluster, kind, slot) in records {
            let Ok(state) = pool.cluster(&cluster) else { continue };
            let sample = move |pool: &Pool, it: &ClusterState| encode_sample(&pool.view(Sight::ALL, at).sample_of(it));
            let encode: Encode = match kind {
                HistoryKind::Snapshot => {
                    let effects = state.dump();
                    Box::new(move || encode_effects(&effects))
                }
                HistoryKind::Sample if state.judgement().is_some() => {
                    let payload = sample(pool, state);
                    Box::new(|| payload)
                }
                HistoryKind::Sample => {
                    let (Ok(mut copy), name) = (pool.fork(Some(&cluster), Sight::ALL), cluster.clone()) else {
                        continue;
                    };
                    Box::new(move || {
                        let judged = copy.judge(&name).and_then(|_| copy.cluster(&name));
                        sample(&copy, judged.expect("a fork has its cluster"))
                    })
                }
            };
            let row = HistoryRow { cluster, kind, slot, at, revision: head.revision, payload: Vec::new() };
            tokio::spawn(record(shared.clone(), row, encode));
        }
    }
}

async fn compact(
    shared: Arc<Shared>,
    pool: Name,
    state: Vec<Effect>,
    head: Head,
    at: Time,
    known: Arc<AtomicU64>,
) -> Result<(), Error> {
    let stored = shared.store.checkpoint_revision(&pool).await.map_err(|error| shared.failed(error))?;
    let former = known.swap(stored, Ordering::Relaxed);
    // Every replica comes due at about the same revision, and one checkpoint serves them all.
    if stored > former && stored - former > head.revision.saturating_sub(stored) {
        return Ok(());
    }
    let payload = shared.workers.chores.run(move || encode_effects(&state)).await?;
    shared.store.compact(&pool, &Checkpoint { head, at, payload }).await.map_err(|error| shared.failed(error))?;
    known.store(head.revision, Ordering::Relaxed);
    Ok(())
}

type Encode = Box<dyn FnOnce() -> Vec<u8> + Send>;

async fn record(shared: Arc<Shared>, mut row: HistoryRow, encode: Encode) -> Result<(), Error> {
    row.payload = shared.workers.chores.run(encode).await?;
    shared.store.record(&row).await.map_err(|error| shared.failed(error))
}
