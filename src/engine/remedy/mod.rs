//! Owns the searches for moves that make a cluster better: repairs, an even load, fewer nodes, and maintenance waves.
//! They change the state that they are given, so it must be a copy. Every move is the placement step's, and they must
//! not know how that works.

mod clear;
mod consolidate;
mod goal;
mod rebalance;
mod repair;
mod shorten;
mod waves;

use std::collections::{BTreeMap, BTreeSet};

pub use consolidate::consolidate;
pub use goal::Goal;
pub use rebalance::{Rebalanced, rebalance};
pub use repair::{Offer, Repaired, repair};
pub use waves::{Hindrance, WaveLimits, Waves, waves};

use super::{
    budget::Budget,
    placement::{Care, Secondary, try_shift},
    state::{NodeId, State, WorkloadId},
};
use crate::model::{Lifecycle, Name, Recovery, Strategy, Transfer};

/// The moves so far, in an order in which each fits, and what is left of the search's budget.
struct Trail<'a> {
    pinned: &'a BTreeSet<Name>,
    moves: Vec<Transfer>,
    budget: Budget,
}

/// A node, or any, and what becomes of a mirror's secondary.
type Target = (Option<NodeId>, Secondary);

const ANYWHERE: Target = (None, Secondary::Kept);

impl<'a> Trail<'a> {
    fn new(pinned: &'a BTreeSet<Name>, units: u32) -> Self {
        Self { pinned, moves: Vec::new(), budget: Budget::new(units) }
    }

    fn is_over(&self, state: &State) -> bool {
        self.budget.is_spent() || state.is_interrupted()
    }

    /// Evicting a pod that nothing restarts would end it.
    fn may_move(&self, state: &State, id: WorkloadId) -> bool {
        let record = &state.workload(id).record;
        !ends_with_its_node(state, id)
            && record.shape.scheduling().lifecycle != Some(Lifecycle::Bare)
            && !self.pinned.contains(&record.name)
            && record.details().owner.as_ref().is_none_or(|owner| !self.pinned.contains(owner))
    }

    /// Returns the workload's new id. A failure changes nothing.
    fn make(&mut self, state: &mut State, id: WorkloadId, target: Target, care: Care) -> Option<WorkloadId> {
        let (from, former) = (state.workload(id).node, state.workload(id).failover);
        let moved = try_shift(state, id, target, Strategy::Packed, care);
        let searched = if target.0.is_none() { state.node_count() / 4 } else { 0 };
        self.budget.spend((64 + searched) * if moved.is_some() { 1 } else { 8 });
        let entry = state.workload(moved?);
        let name = |node: NodeId| state.node(node).facts.name.clone();
        let secondary = entry.failover.filter(|_| entry.need.recovery() == Recovery::Mirrored).map(name);
        if (entry.node, entry.failover) != (from, former) {
            self.moves
                .push(Transfer { secondary, ..Transfer::new(entry.record.name.clone(), name(from), name(entry.node)) });
        }
        moved
    }

    /// Undoes all that `work` did if it fails, except what it spent.
    fn or_undo<T, E>(
        &mut self,
        state: &mut State,
        work: impl FnOnce(&mut Self, &mut State) -> Result<T, E>,
    ) -> Result<T, E> {
        let made = self.moves.len();
        state.or_undo(|state| work(self, state)).inspect_err(|_| self.moves.truncate(made))
    }

    /// Makes a move that was found before, without looking at cover.
    fn repeat(&mut self, state: &mut State, transfer: &Transfer) -> Option<WorkloadId> {
        let secondary = transfer.secondary.as_ref().and_then(|node| state.find_node(node));
        let target = (state.find_node(&transfer.to), secondary.map_or(Secondary::Kept, Secondary::At));
        let id = state.find_workload(&transfer.workload).filter(|id| state.home(*id).facts.name == transfer.from)?;
        self.make(state, id, target, Care::Blind)
    }
}

/// A daemon, or what is stopping anyway. It neither moves nor keeps its node from being emptied.
fn ends_with_its_node(state: &State, id: WorkloadId) -> bool {
    let record = &state.workload(id).record;
    matches!(record.shape.scheduling().lifecycle, Some(Lifecycle::Daemon | Lifecycle::Terminating))
        || record.details().released
}

/// One move for each workload, straight to its last node. That keeps the order sound only where no node that a move
/// leaves is one where another ends.
fn direct(moves: Vec<Transfer>) -> Vec<Transfer> {
    let (mut places, mut direct) = (BTreeMap::<Name, usize>::new(), Vec::<Transfer>::new());
    for transfer in moves {
        match places.get(&transfer.workload) {
            Some(&place) => (direct[place].to, direct[place].secondary) = (transfer.to, transfer.secondary),
            None => {
                places.insert(transfer.workload.clone(), direct.len());
                direct.push(transfer);
            }
        }
    }
    direct
}
