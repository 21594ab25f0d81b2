//! Owns the plans: finds, repairs and withdraws failover nodes. It reads the rules and calls the state, and must not
//! know how a workload's own node is chosen.

mod choose;
mod explain;
mod loss;
mod mirror;
mod packer;
mod repair;
mod settle;
mod several;
mod tend;

pub use explain::{Obstacle, obstacles};
pub use loss::{Approach, Relocation, rearrange_displaced, relocation};
pub use mirror::{any_secondary, choose_secondary, mirror_on, replace_secondary};
pub use repair::{clear_the_way, cover, foresee, restore};
pub use settle::{Effort, settle};
pub use several::{Shortfall, Tolerance, admit_losses, survives, tolerance};

pub use tend::gather_plans;

use super::budget::Stuck;
use crate::model::Name;

/// A node on which a workload fits, but would break the promise.
#[derive(Clone, Debug)]
pub struct Blocked {
    pub(super) stuck: Stuck,
    /// Whose cover it would cost. `None` is its own.
    pub(super) victim: Option<Name>,
}

impl Blocked {
    pub(super) fn own(stuck: Stuck) -> Self {
        Self { stuck, victim: None }
    }

    /// More plans rely on the node than the budget could repair.
    fn by_too_many() -> Self {
        Self { stuck: Stuck::GaveUp, victim: Some(Name::new_static("other workloads")) }
    }
}
