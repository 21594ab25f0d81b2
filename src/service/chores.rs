//! What follows a commit and no request waits for: checkpoints, samples and stored snapshots. The keeper says what
//! is due, the reader copies references, and encoding and writing happen in the background.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use itertools::Itertools;

use super::{Error, Shared, batch::Summary};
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
    pub head: Head,
    pub at: Time,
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

    /// After an entry that this replica has stored. History is recorded when a cluster reports.
    pub fn due(&mut self, append: &Append, summary: &Summary, history: &History) -> Option<Due> {
        let (head, at) = (append.entry.head, append.entry.at);
        let mut due = Due { head, at, checkpoint: None, records: Vec::new() };
        self.log_weight += summary.weight;
        let is_heavy = self.log_weight > LIGHTEST_COMPACTED_LOG.max(LOG_TO_STATE * summary.records);
        if is_heavy && Arc::strong_count(&self.checkpoint) == 1 {
            (due.checkpoint, self.log_weight) = (Some(self.checkpoint.clone()), 0);
        }
        for (gone, _) in append.clusters.iter().filter(|(_, joins)| !joins) {
            self.last_slots.retain(|(name, _), _| name != gone);
        }
        let kinds = [(HistoryKind::Sample, history.sample_seconds), (HistoryKind::Snapshot, history.snapshot_seconds)];
        for (cluster, (kind, seconds)) in summary.reported.iter().cartesian_product(kinds) {
            let slot = at.checked_rem(Time::from(seconds) * 1000).map(|offset| at - offset);
            let open = slot.filter(|slot| self.last_slots.insert((cluster.clone(), kind), *slot) != Some(*slot));
            due.records.extend(open.map(|slot| (cluster.clone(), kind, slot)));
        }
        (due.checkpoint.is_some() || !due.records.is_empty()).then_some(due)
    }
}

impl Due {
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
                    Box::new(move || encode_effects(effects))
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
    state: impl Iterator<Item = Effect> + Send + 'static,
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
    let payload = shared.workers.chores.run(move || encode_effects(state)).await?;
    shared.store.compact(&pool, &Checkpoint { head, at, payload }).await.map_err(|error| shared.failed(error))?;
    known.store(head.revision, Ordering::Relaxed);
    Ok(())
}

type Encode = Box<dyn FnOnce() -> Vec<u8> + Send>;

async fn record(shared: Arc<Shared>, mut row: HistoryRow, encode: Encode) -> Result<(), Error> {
    row.payload = shared.workers.chores.run(encode).await?;
    shared.store.record(&row).await.map_err(|error| shared.failed(error))
}
