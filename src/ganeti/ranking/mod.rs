//! Ganeti's ways of saying which candidate is best.

mod lost;
mod score;

pub use lost::LostAllocations;
pub use score::{ClusterScore, cluster_score};

use super::host::Figures;

/// A node's part is worked out once, so that ranking all pairs of nodes costs little more than listing them.
pub trait Ranking {
    type Part;
    /// Lower is better.
    type Rank: Ord;

    fn primary(&self, node: usize, after: &Figures) -> Self::Part;
    fn secondary(&self, node: usize, after: &Figures) -> Self::Part;
    fn rank(&self, primary: (usize, &Self::Part), secondary: Option<(usize, &Self::Part)>) -> Self::Rank;
}
