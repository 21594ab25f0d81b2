//! Runs waiting jobs on a pool, and turns what they did into one entry for its log.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use super::{Clock, job::Jobs};
use crate::{
    model::{Effect, Name},
    pool::{Batch, Pool},
    store::{Append, Entry, Head, encode_effects},
};

/// After this long, a batch is committed and the rest of its requests go into the next.
const LONGEST_DECIDING: Duration = Duration::from_millis(100);

/// Jobs that have their answers, which nobody may see yet.
pub(super) struct Decided {
    pub jobs: Jobs,
    pub batch: Batch,
    /// `None` if they changed nothing.
    pub append: Option<Append>,
    /// How many workloads that had been waiting were placed.
    pub placed: u64,
}

/// Takes at `most` so many jobs from the front, after planning the `unsound` clusters afresh. If a job meets a bug,
/// all stay, and its position is returned.
pub(super) fn decide(
    pool: &mut Pool,
    unsound: &[Name],
    waiting: &mut Jobs,
    most: usize,
    clock: &Clock,
    base: Head,
) -> Result<Decided, usize> {
    let (started, at, existed) = (Instant::now(), clock.now(), pool.exists());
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
    Ok(Decided { jobs: waiting.drain(..count).collect(), batch, append, placed })
}
