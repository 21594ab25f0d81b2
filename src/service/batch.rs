//! Runs waiting jobs on a pool, and turns what they did into one entry for its log.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use itertools::Itertools;

use super::{Clock, bulletin::Bulletin, job::Jobs, load};
use crate::{
    model::{Effect, Name},
    pool::{Batch, Pool},
    store::{Append, Entry, Head, encode_effects},
};

/// After this long, a batch is committed and the rest of its requests go into the next.
const LONGEST_DECIDING: Duration = Duration::from_millis(100);
/// Replaying an effect takes about as long as copying this many records.
const RECORDS_PER_EFFECT: usize = 16;
const MOST_ALWAYS_REPLAYED: usize = 2048;

/// Jobs that have their answers, which nobody may see yet.
pub(super) struct Decided {
    pub jobs: Jobs,
    pub batch: Batch,
    /// `None` if they changed nothing.
    pub append: Option<Append>,
    /// How many workloads that had been waiting were placed.
    pub placed: u64,
    pub summary: Summary,
    /// For the reader, in place of the batch's effects.
    pub copy: Option<Box<Pool>>,
}

/// What the chores need to know of a batch.
pub(super) struct Summary {
    pub weight: usize,
    /// Of the whole pool after it.
    pub records: usize,
    pub reported: Vec<Name>,
}

/// Takes at `most` so many jobs from the front, after planning the `unsound` clusters afresh. If a job meets a bug,
/// all stay, and its position is returned.
pub(super) fn decide(
    pool: &mut Pool,
    unsound: &[Name],
    waiting: &mut Jobs,
    most: usize,
    (clock, bulletin): (&Clock, &Bulletin),
    base: Head,
) -> Result<Decided, usize> {
    let (started, at, existed) = (Instant::now(), clock.now(), pool.exists());
    pool.set_up_since(bulletin.up_since());
    for cluster in unsound {
        // Another replica may have deleted it since.
        let _ = pool.review_cover(cluster, at);
    }
    let (mut count, mut placed) = (0, 0);
    // Room that a job frees goes to the line before the next job can take it.
    let mut tick = |pool: &mut Pool| pool.tick(at).map(|count| placed += count).is_ok();
    while count < most && (count == 0 || started.elapsed() < LONGEST_DECIDING) {
        let run = || (count > 0 || tick(pool)) && waiting[count].run(pool, at) && tick(pool);
        if !catch_unwind(AssertUnwindSafe(run)).unwrap_or(false) {
            return Err(count);
        }
        count += 1;
    }
    let mut batch = pool.take_batch();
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
    let reported = batch.effects.iter().filter(|it| matches!(it, Effect::Pulse { .. })).filter_map(Effect::cluster);
    let summary = Summary {
        weight: append.as_ref().map_or(0, |it| load::weight(batch.effects.len(), &it.entry.payload)),
        records: pool.record_count(),
        reported: reported.dedup().filter(|name| pool.cluster(name).is_ok()).cloned().collect(),
    };
    let effects = batch.effects.len();
    let is_large = effects > MOST_ALWAYS_REPLAYED && effects * RECORDS_PER_EFFECT > summary.records;
    let copy = (is_large || bulletin.wants_copy()).then(|| {
        batch.effects = Vec::new();
        Box::new(pool.follower())
    });
    Ok(Decided { jobs: waiting.drain(..count).collect(), batch, append, placed, summary, copy })
}
