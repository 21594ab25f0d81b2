//! How many of the waiting jobs a batch takes, and on which thread they are decided.

use std::time::{Duration, Instant};

use super::job::{Intent, Jobs};

/// Fewer requests than this are not worth a commit of their own while more are on their way.
pub(super) const SMALLEST_EARLY_BATCH: usize = 20;

/// After this long, a batch is committed and the rest of its requests go into the next.
const LONGEST_DECIDING: Duration = Duration::from_millis(100);
const LONGEST_DECIDING_IN_PLACE: Duration = Duration::from_millis(5);
/// What single decisions may take and still count as quick: this much each, and the next for the batch.
const QUICK_DECISION: Duration = Duration::from_micros(100);
const QUICK_BATCH: Duration = Duration::from_millis(2);
/// Slow ones keep batches off the async threads for this many times their excess.
const PENALTY: u32 = 20;

pub(super) struct Pace {
    last_batch: usize,
    is_slow_until: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub jobs: usize,
    pub time: Duration,
    /// On the keeper's own async thread. Handing single placements to another costs about as much as deciding them.
    pub is_in_place: bool,
    are_singles: bool,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { last_batch: 0, is_slow_until: now }
    }

    pub fn allow(&mut self, waiting: &Jobs, has_other_work: bool, now: Instant) -> Allowance {
        // Callers who wait for each answer tend to fall into step, and then parsing, deciding and committing take
        // turns. Keeping two batches in a row about equal lets one be answered while the next is decided.
        let jobs = (self.last_batch + waiting.len()).div_ceil(2).max(SMALLEST_EARLY_BATCH).min(waiting.len());
        self.last_batch = jobs;
        let are_singles = !has_other_work && waiting[..jobs].iter().all(|job| *job.intent() == Intent::Single);
        let is_in_place = are_singles && now >= self.is_slow_until;
        let time = if is_in_place { LONGEST_DECIDING_IN_PLACE } else { LONGEST_DECIDING };
        Allowance { jobs, time, is_in_place, are_singles }
    }

    /// Takes note of how long `jobs` of those allowed took.
    pub fn observe(&mut self, allowance: Allowance, jobs: usize, took: Duration, now: Instant) {
        if allowance.are_singles {
            let excess = took.saturating_sub(QUICK_BATCH + QUICK_DECISION * jobs as u32);
            self.is_slow_until = self.is_slow_until.max(now + excess * PENALTY);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{pool::Pool, service::job};

    fn waiting(intents: impl IntoIterator<Item = Intent>) -> Jobs {
        intents.into_iter().map(|intent| job::new(intent, Arc::new(|_: &mut Pool, _| Ok(()))).0).collect()
    }

    #[test]
    fn only_single_decisions_that_have_been_quick_stay_on_an_async_thread() {
        let (start, singles) = (Instant::now(), waiting([Intent::Single, Intent::Single]));
        let mut pace = Pace::new(start);
        for other in [Intent::Read, Intent::Write, Intent::Create(None)] {
            let mixed = pace.allow(&waiting([Intent::Single, other]), false, start);
            assert!(!mixed.is_in_place);
            // A long report says nothing about the placements after it.
            pace.observe(mixed, 2, Duration::from_secs(1), start);
        }
        assert!(!pace.allow(&singles, true, start).is_in_place);

        let quick = pace.allow(&singles, false, start);
        assert!(quick.is_in_place);
        pace.observe(quick, 2, Duration::from_millis(50), start);
        assert!(!pace.allow(&singles, false, start + Duration::from_millis(500)).is_in_place);
        assert!(pace.allow(&singles, false, start + Duration::from_secs(1)).is_in_place);
    }
}
