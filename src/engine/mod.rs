//! One cluster: its ledger, its standing failover plans, and the step that places a workload. It must not know of
//! queues, time, I/O or serde.
//!
//! The engine is pure. It has no hash order, its budgets are counts, and its randomness is part of its state, so a copy
//! decides as the original will and a rolled-back attempt leaves no trace. Each folder uses only those before it:
//! `state`, `rules`, `failover`, `placement`, `remedy`. `rehearsal` uses the first two.
//!
//! There are two ways in. [`Cluster::place`] and its relatives keep the promise or change nothing. The edits record
//! facts blindly, after which [`Cluster::settle`] covers what it can. Replaying a log is edits without settling.

mod budget;
mod failover;
mod idle;
mod placement;
mod read;
mod rehearsal;
mod remedy;
mod rules;
mod state;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

pub use budget::{Budget, Interrupt};
pub use failover::{Approach, Blocked, Effort, Obstacle, Relocation, Shortfall, Tolerance};
pub use idle::Idle;
pub use placement::{Care, Member, Reason, Refusal, Rights, Shift};
pub use read::NodeLedger;
pub use rehearsal::Rehearsed;
pub use remedy::{Goal, Hindrance, Offer, Rebalanced, Repaired, WaveLimits, Waves};
pub use rules::about;
pub use rules::allows_node;
pub use state::{Change, Charged, Mark, UnknownNode};

use self::state::State;
use crate::model::{Name, Node, Placed, Placement, Policy, Resources, Shape, Strategy, Transfer, Workload};

#[derive(Clone)]
pub struct Cluster(State);

/// Each is described where it is defined.
macro_rules! forward {
    ($($name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;)+) => {
        impl Cluster {$(
            pub fn $name(&self, $($argument: $type),*) -> $result {
                self.0.$name($($argument),*)
            }
        )+}
    };
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $to:path;)+) => {
        impl Cluster {$(
            pub fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
                $to(&mut self.0, $($argument),*)
            }
        )+}
    };
}

forward! {
    policy(&self) -> &Policy;
    node_count(&self) -> usize;
    workload_count(&self) -> usize;
    share(&self, shape: &Arc<Shape>) -> Arc<Shape>;
    lacks_devices(&self) -> bool;
    frozen_workloads(&self) -> impl DoubleEndedIterator<Item = Placed> + Send + use<>;
    totals(&self) -> state::Totals;
    resource_names(&self) -> BTreeSet<&Name>;
}

forward! {
    set_policy(policy: Policy) = State::set_policy;
    put_node(node: Arc<Node>) = State::put_node;
    remove_node(name: &str) = State::remove_node;
    put_workload(placed: Placed) -> Result<(), UnknownNode> = State::put_workload;
    remove_workload(name: &str) = State::remove_workload;
    suggest_failover(workload: &str, node: &str) = State::suggest_failover;
    prepare_for(nodes: usize) = State::prepare_for;
    expect_workloads(new: usize) = State::expect_workloads;
    doubt_all() = State::doubt_all;
    set_retry_pending(pending: bool) = State::set_retry_pending;
    heed(interrupt: Interrupt) -> Interrupt = State::heed;
    mark() -> Mark = State::mark;
    roll_back(mark: Mark) = State::roll_back;
    take_changes() -> Vec<Change> = State::take_changes;

    settle(effort: Effort) = failover::settle;
    rearrange_displaced() = failover::rearrange_displaced;
    replace_secondary(workload: &str) -> Option<Name> = failover::replace_secondary;
    relocation(nodes: &BTreeSet<Name>, approach: Approach) -> Relocation = failover::relocation;

    place(members: &[Member], strategy: Strategy) -> Result<Vec<Placement>, Refusal> = placement::place;
    place_in_emergency(members: &[Member], strategy: Strategy) -> Result<(Vec<Placement>, Vec<Name>), Refusal>
        = placement::place_in_emergency;
    place_at(workload: Arc<Workload>, node: &str, secondary: Option<&str>, budget: &mut Budget) -> Result<Placement, Blocked>
        = placement::place_at;
    place_by_evicting(members: &[Member], strategy: Strategy, rights: &dyn Rights)
        -> Result<(Vec<Placement>, Vec<Name>), Refusal> = placement::place_by_evicting;
    in_the_way_of(node: &str, arrivals: &[Name]) -> Vec<Name> = placement::in_the_way_of;
    room_to_gather(members: &[Member]) -> Vec<(Name, Resources)> = placement::room_to_gather;
    keep_room(room: &[(Name, Resources)], sign: i128) = State::keep_room;
    shift(shift: &Shift, strategy: Strategy, care: Care) -> Result<impl Sized + use<>, Refusal> = placement::shift;
    shift_all(shifts: &[Shift]) -> Result<Vec<Placed>, Refusal> = placement::shift_all;
    survives(failures: u32) -> Result<(), Shortfall> = failover::survives;
    repair(goal: &Goal, offers: &[Offer], pinned: &BTreeSet<Name>, most_moves: usize, units: u32) -> Repaired = remedy::repair;
    rebalance(pinned: &BTreeSet<Name>, most_moves: usize) -> Rebalanced = remedy::rebalance;
    consolidate(pinned: &BTreeSet<Name>) -> (Vec<Name>, Vec<Transfer>, bool) = remedy::consolidate;
    waves(nodes: &BTreeSet<Name>, pinned: &BTreeSet<Name>, limits: &WaveLimits) -> Waves = remedy::waves;
    tolerance() -> Tolerance = failover::tolerance;
    resize(workload: Arc<Workload>) -> Result<(), Refusal> = placement::resize;

    rehearse(is_acceptable: &dyn Fn(&[Arc<Workload>]) -> bool) -> Vec<Rehearsed> = rehearsal::rehearse;
    schedule(workloads: &[Arc<Workload>]) -> Vec<Arc<Workload>> = rehearsal::schedule;
}

impl Cluster {
    pub fn new(policy: Policy) -> Self {
        Self(State::new(policy, rules::bind))
    }
}
