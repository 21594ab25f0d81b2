//! Nodes that can go. The emptiest is tried first, and its work is packed on the others.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    Trail,
    clear::{Clearing, could_do_without},
    direct,
};
use crate::{
    engine::{placement::exposed, state::*},
    model::{Name, NodeState, Transfer},
};

const UNITS: u32 = 16_000_000;
/// Once this many in a row cannot be emptied, the fuller ones are taken not to be either.
const MOST_FAILURES: usize = 32;

/// Returns the nodes, the moves, and whether the search ran to its end.
pub fn consolidate(state: &mut State, pinned: &BTreeSet<Name>) -> (Vec<Name>, Vec<Transfer>, bool) {
    let (exposed, mut trail, mut freed) = (exposed(state), Trail::new(pinned, UNITS), BTreeSet::new());
    let (none, spare) = Default::default();
    let how = Clearing { exposed: Some(&exposed), preferred: &none, done: &none, spare: &spare, copies_mirrors: true };
    // A cluster that is short of room has none to give up.
    while state.degraded().is_empty() && !trail.is_over(state) {
        let (before, mut failures) = (freed.len(), 0);
        let left = state.nodes().filter(|(id, node)| node.facts.state != NodeState::Offline && !freed.contains(id));
        for node in emptiest_first(state, left.map(|(id, _)| id)) {
            if failures == MOST_FAILURES || trail.is_over(state) {
                break;
            }
            trail.budget.spend(state.node_count() / 4);
            if could_do_without(state, node, true) {
                match trail.clear(state, node, &how) {
                    Ok(()) => (failures, _) = (0, freed.insert(node)),
                    Err(super::Hindrance::Pinned(_)) => {}
                    Err(_) => failures += 1,
                }
            }
        }
        if freed.len() == before {
            break;
        }
    }
    let names = freed.iter().map(|node| state.node(*node).facts.name.clone()).sorted_unstable().collect();
    let is_complete = !trail.is_over(state);
    (names, direct(trail.moves), is_complete)
}

/// By the work that would have to move, and among equals the smallest node.
pub fn emptiest_first(state: &State, nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    let share = |node: NodeId, amount: fn(&Account) -> i128| {
        let columns = state.ledger().columns.iter().filter(|column| column.ready_limit > 0);
        columns
            .map(|it| approximate(amount(&it.accounts[node.index()])) / approximate(it.ready_limit))
            .sum::<f32>()
            .to_bits()
    };
    let work = |it: &Account| it.workloads + it.replicas + it.yielding - it.leaving;
    nodes.sorted_by_cached_key(|node| (share(*node, work), share(*node, |it| it.limit), *node)).collect()
}
