//! Bounds on search, as counts of work and never as time.

use super::rank::FULL_SCAN_NODES;

/// One unit is roughly one node or cell looked at.
#[derive(Clone, Copy, Debug)]
pub struct Budget(i64);

/// What it costs to give one workload another failover node.
pub(super) const MOVE_COST: usize = 32;

impl Budget {
    pub const fn new(units: u32) -> Self {
        Self(units as i64)
    }

    /// For one stage of one placement that has `choices` of the cluster's `nodes`. Small clusters get enough to be
    /// exact. Among thousands of choices, another node is nearly always a cheaper answer than a longer search.
    pub(super) fn for_placement(nodes: usize, choices: usize) -> Self {
        match (nodes, choices) {
            (0..=64, _) => Self(1_000_000),
            (..=FULL_SCAN_NODES, _) => Self(100_000),
            (_, ..=FULL_SCAN_NODES) => Self(20_000),
            // A scan costs more in a larger cluster.
            _ => Self(1_000 + nodes as i64 / 64),
        }
    }

    pub(super) fn halved(self) -> Self {
        Self(self.0 / 2)
    }

    pub fn is_spent(self) -> bool {
        self.0 <= 0
    }

    pub(super) fn left(self) -> usize {
        self.0.max(0) as usize
    }

    pub(super) fn spend(&mut self, units: usize) {
        self.0 -= units as i64;
    }

    /// Runs `work` on at most `units` of what is left.
    pub(super) fn lend<T>(&mut self, units: u32, work: impl FnOnce(&mut Self) -> T) -> T {
        let lent = self.0.min(units.into());
        let mut part = Self(lent);
        let result = work(&mut part);
        self.0 -= lent - part.0;
        result
    }
}

/// Why a search found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stuck {
    Proved,
    GaveUp,
}

impl Stuck {
    /// The verdict on two alternatives that both failed.
    pub(super) fn and(self, other: Self) -> Self {
        if self == Self::Proved { other } else { self }
    }
}
