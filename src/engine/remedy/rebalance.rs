//! Evens out load. The node that is furthest above the mean makes its best move, until no node has one worth making.

use std::collections::{BTreeSet, BinaryHeap};

use itertools::Itertools;

use super::Trail;
use crate::{
    engine::{
        placement::{Care, Secondary},
        rules,
        state::*,
    },
    model::{Name, NodeState, Recovery, Transfer},
};

const UNITS: u32 = 6_000_000;
/// A move must narrow the gap between its two nodes by at least this share of a node, beside its own size.
const LEAST_GAIN: f32 = 0.02;
/// Of a node's moves, this many of the best are tried. Each may cost somebody's cover.
const MOST_TRIES: usize = 12;
/// Each workload is offered to this many of the nodes that suit it best.
const TARGETS: usize = 3;

pub struct Rebalanced {
    pub moves: Vec<Transfer>,
    /// The sum over resources of the standard deviation of the ready nodes' utilisation.
    pub before: f64,
    pub after: f64,
    pub is_complete: bool,
}

/// For each resource that ready nodes have, each node's utilisation. Copies that are leaving are no load.
struct Loads(Vec<(usize, Vec<f32>)>);

impl Loads {
    fn of(state: &State) -> Self {
        let columns = state.ledger().columns.iter().positions(|column| column.ready_nodes > 0);
        let mut loads = Self(columns.map(|column| (column, vec![0.0; state.node_span()])).collect());
        state.nodes().for_each(|(node, _)| loads.update(state, node));
        loads
    }

    fn update(&mut self, state: &State, node: NodeId) {
        for (column, shares) in &mut self.0 {
            let (it, per_milli) =
                (state.ledger().account(node, *column), state.ledger().columns[*column].share_per_milli[node.index()]);
            shares[node.index()] = approximate(it.limit - it.free + it.yielding - it.leaving) * per_milli;
        }
    }

    fn deviation(&self, state: &State) -> f64 {
        let each = self.0.iter().map(|(column, shares)| {
            let ready =
                shares.iter().zip(&state.ledger().columns[*column].share_per_milli).filter(|(_, it)| **it > 0.0);
            let ready = ready.map(|(share, _)| f64::from(*share)).collect_vec();
            let mean = ready.iter().sum::<f64>() / ready.len() as f64;
            (ready.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / ready.len() as f64).sqrt()
        });
        (each.sum::<f64>() * 1e4).round() / 1e4 + 0.0
    }

    fn height(&self, node: NodeId) -> u32 {
        self.0.iter().map(|(_, shares)| shares[node.index()].powi(2)).sum::<f32>().to_bits()
    }

    /// For each node, by how much moving the workload there would lower the sum of squared utilisations, each weighted
    /// by its node's size. Nodes of all sizes then tend to the same utilisation.
    fn gains(&self, state: &State, id: WorkloadId, gains: &mut [f32]) {
        let entry = state.workload(id);
        gains.fill(0.0);
        for (index, shares) in &self.0 {
            let (column, amount) =
                (&state.ledger().columns[*index], approximate(entry.need.primary.amount(*index, true)));
            let from = entry.node.index();
            let weight = amount * column.ready_nodes as f32 / approximate(column.ready_limit);
            let relief = 2.0 * shares[from] - amount * column.share_per_milli[from] - LEAST_GAIN;
            for ((gain, share), per_milli) in
                gains.iter_mut().zip(shares).zip(&column.share_per_milli).filter(|_| amount > 0.0)
            {
                *gain += weight * (relief - 2.0 * share - amount * per_milli);
            }
        }
    }
}

pub fn rebalance(state: &mut State, pinned: &BTreeSet<Name>, most_moves: usize) -> Rebalanced {
    let (mut trail, mut loads, mut moved) = (Trail::new(pinned, UNITS), Loads::of(state), BTreeSet::new());
    let before = loads.deviation(state);
    // A workload moves a second time only once no first move is left.
    for may_repeat in [false, true].into_iter().chain(std::iter::repeat(true)) {
        let made = trail.moves.len();
        let ready = state.nodes().filter(|(_, node)| node.facts.state == NodeState::Ready);
        let mut highest = BinaryHeap::from_iter(ready.map(|(node, _)| (loads.height(node), node)));
        while let Some((_, node)) = highest.pop().filter(|_| trail.moves.len() < most_moves && !trail.is_over(state)) {
            let is_open = |name: &Name| may_repeat || !moved.contains(name);
            let Some(id) = best_moves(state, &mut trail, &loads, node, is_open)
                .into_iter()
                .find_map(|(id, to)| trail.make(state, id, (Some(to), Secondary::Kept), Care::Checked))
            else {
                continue;
            };
            let entry = state.workload(id);
            moved.insert(entry.record.name.clone());
            [node, entry.node].into_iter().for_each(|node| loads.update(state, node));
            highest.push((loads.height(node), node));
        }
        if trail.moves.len() == made && may_repeat {
            break;
        }
    }
    let is_complete = !trail.is_over(state);
    Rebalanced { moves: trail.moves, before, after: loads.deviation(state), is_complete }
}

fn best_moves(
    state: &mut State,
    trail: &mut Trail,
    loads: &Loads,
    node: NodeId,
    is_open: impl Fn(&Name) -> bool,
) -> Vec<(WorkloadId, NodeId)> {
    let movable = state
        .node(node)
        .residents
        .iter()
        .copied()
        .filter(|id| trail.may_move(state, *id) && is_open(&state.workload(*id).record.name));
    let secondary = |id: &WorkloadId| {
        state.workload(*id).failover.filter(|_| state.workload(*id).need.recovery() == Recovery::Mirrored)
    };
    let kinds = movable
        .sorted_by_key(|id| &state.workload(*id).record.name)
        .unique_by(|id| (state.class_of(*id), secondary(id)));
    let (mut gains, mut options, group) =
        (vec![0.0; state.node_span()], Vec::new(), state.node(node).facts.group.clone());
    for id in kinds.collect_vec() {
        let need = state.workload(id).need.clone();
        let eligible = rules::eligible(state, &need.bindings.primary, Some(group.clone()));
        loads.gains(state, id, &mut gains);
        trail.budget.spend(1 + state.node_span() / 48);
        let (mut best, mut least) = (Vec::<(f32, NodeId)>::with_capacity(TARGETS + 1), 0.0);
        for (other, &gain) in gains.iter().enumerate() {
            let other = NodeId::at(other);
            if gain > least && other != node && eligible.contains(other) && state.has_room(other, &need.primary) {
                best.insert(best.partition_point(|(known, _)| *known >= gain), (gain, other));
                best.truncate(TARGETS);
                least = if best.len() == TARGETS { best[TARGETS - 1].0 } else { 0.0 };
            }
        }
        options.extend(best.into_iter().map(|(gain, to)| (gain, id, to)));
    }
    options.sort_by(|a, b| b.0.total_cmp(&a.0));
    options.into_iter().take(MOST_TRIES).map(|(_, id, to)| (id, to)).collect()
}
