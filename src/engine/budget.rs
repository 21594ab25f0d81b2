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
pub struct Budget {
    units: i64,
    /// Pays for the repairs of plans that succeed, so that a search can go far while it gets somewhere.
    for_progress: i64,
}

/// What it costs to give one workload another failover node.
pub const MOVE_COST: usize = 32;

impl Budget {
    pub const fn new(units: u32) -> Self {
        Self { units: units as i64, for_progress: 0 }
    }

    /// For the three stages of one placement that has `choices` of the cluster's `nodes`. Small clusters get enough
    /// to be exact. Among thousands of choices, another node is nearly always a cheaper answer than a longer search.
    pub fn for_placement(nodes: usize, domains: usize, choices: usize) -> [Self; 3] {
        let (units, for_progress) = match (nodes, choices) {
            (0..=64, _) => ([1_000_000; 3], 0),
            (..=256, _) => ([100_000; 3], 0),
            // The last stage can empty a spare that every domain relies on, or search long in a few large plans.
            (..=FULL_SCAN_NODES, _) => {
                ([10_000, 10_000, 20_000 + 20 * nodes.saturating_sub(domains)], 2 * MOVE_COST * domains)
            }
            (_, ..=FULL_SCAN_NODES) => ([20_000; 3], 0),
            _ => {
                // A scan costs more in a larger cluster.
                let units = 1_000 + nodes / 64;
                ([units / 2, units, units], 0)
            }
        };
        let [first, second, last] = units.map(|units| Self::new(units as u32));
        [first, second, Self { for_progress: for_progress as i64, ..last }]
    }

    pub fn is_spent(self) -> bool {
        self.units <= 0
    }

    pub fn left(self) -> usize {
        self.units.max(0) as usize
    }

    /// How many plans it could repair, at one move each.
    pub fn repairs_left(self) -> usize {
        ((self.left() + self.for_progress as usize) / MOVE_COST).max(1)
    }

    pub fn spend(&mut self, units: usize) {
        self.units -= units as i64;
    }

    /// Runs the repair of one plan.
    pub fn repair<E>(&mut self, work: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<(), E> {
        let before = self.units;
        work(self)?;
        let refund = (before - self.units).min(self.for_progress);
        (self.units, self.for_progress) = (self.units + refund, self.for_progress - refund);
        Ok(())
    }

    /// Runs `work` on at most `units` of what is left.
    pub fn lend<T>(&mut self, units: u32, work: impl FnOnce(&mut Self) -> T) -> T {
        let lent = self.units.min(units.into());
        let mut part = Self { units: lent, for_progress: 0 };
        let result = work(&mut part);
        self.units -= lent - part.units;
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
