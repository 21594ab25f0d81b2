//! Bounds on search, as counts of work and never as time.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// Up to this many eligible nodes all are ranked; above it, a sample.
pub const FULL_SCAN_NODES: usize = 2048;

/// Tells a long search that nobody waits for it any more. Its answer is then worthless, so only what commits nothing
/// may heed one. The default is never raised.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Option<Arc<AtomicBool>>);

impl Interrupt {
    pub fn new() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn raise(&self) {
        self.0.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }

    pub fn is_raised(&self) -> bool {
        self.0.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

/// One unit is roughly one node or inflow looked at.
#[derive(Clone, Copy, Debug)]
pub struct Budget(i64);

/// What it costs to give one workload another failover node.
pub const MOVE_COST: usize = 32;

impl Budget {
    pub const fn new(units: u32) -> Self {
        Self(units as i64)
    }

    /// For the three stages of one placement that has `choices` of the cluster's `nodes`. Small clusters get enough
    /// to be exact. Among thousands of choices, another node is nearly always a cheaper answer than a longer search.
    pub fn for_placement(nodes: usize, choices: usize) -> [Self; 3] {
        let units = match (nodes, choices) {
            (0..=64, _) => [1_000_000; 3],
            (..=256, _) => [100_000; 3],
            // The last stage can empty a spare that every node relies on.
            (..=FULL_SCAN_NODES, _) => [10_000, 10_000, 20_000 + nodes * (MOVE_COST + 8)],
            (_, ..=FULL_SCAN_NODES) => [20_000; 3],
            _ => {
                // A scan costs more in a larger cluster.
                let units = 1_000 + nodes / 64;
                [units / 2, units, units]
            }
        };
        units.map(|units| Self(units as i64))
    }

    pub fn is_spent(self) -> bool {
        self.0 <= 0
    }

    pub fn left(self) -> usize {
        self.0.max(0) as usize
    }

    pub fn spend(&mut self, units: usize) {
        self.0 -= units as i64;
    }

    /// Runs `work` on at most `units` of what is left.
    pub fn lend<T>(&mut self, units: u32, work: impl FnOnce(&mut Self) -> T) -> T {
        let lent = self.0.min(units.into());
        let mut part = Self(lent);
        let result = work(&mut part);
        self.0 -= lent - part.0;
        result
    }
}

/// Why a search found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    Proved,
    GaveUp,
}

impl Stuck {
    /// The verdict on two alternatives that both failed.
    pub fn and(self, other: Self) -> Self {
        if self == Self::Proved { other } else { self }
    }
}
