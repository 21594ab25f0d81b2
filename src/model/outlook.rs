//! What a report says of a cluster beyond its nodes, and which bears only on the verdict.

use std::sync::Arc;

use super::{SortedMap, Workload};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    pub recovery_by: RecoveryBy,
    /// Workloads that have no node.
    pub pending: Vec<Arc<Workload>>,
    /// The owners that accept a loss, each with the fewest replicas that it needs.
    pub min_available: SortedMap<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RecoveryBy {
    /// Whoever recovers follows the failover nodes.
    #[default]
    Plan,
    /// Something greedy chooses.
    Scheduler,
}

/// From worst to best. The first that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    Down,
    AtRisk,
    Unknown,
    Unchecked,
    Likely,
    Safe,
}

impl Verdict {
    pub const ALL: [Self; 6] = [Self::Down, Self::AtRisk, Self::Unknown, Self::Unchecked, Self::Likely, Self::Safe];

    pub fn is_redundant(self) -> bool {
        self > Self::Unknown
    }
}

/// What a scheduler's order can do to a recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnyOrder {
    Proved,
    Likely,
    Fails,
}
