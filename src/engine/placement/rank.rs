//! Orders the nodes on which a workload may fit. A ranking is a preference and never decides a fit.

use super::{fragments::score_fragments, place::Ask, stranding::score_packed};
use crate::engine::{budget::FULL_SCAN_NODES, state::*};
use crate::model::{Recovery, Strategy};

const SAMPLE: usize = 128;

#[derive(Clone, Copy)]
pub enum Room {
    Free,
    /// Beside the reserve.
    Slack,
}

/// Yields the lowest score first, and sorts only if the best is not taken.
pub struct Ranked {
    keys: Vec<u64>,
    taken: usize,
}

impl Ranked {
    fn new(nodes: &[NodeId], scores: &[f32]) -> Self {
        // Flipping the sign bit, and all bits of a negative number, makes floats order as integers.
        let ordered = |score: f32| score.to_bits() ^ ((score.to_bits() as i32 >> 31) as u32 | 1 << 31);
        let keys = nodes.iter().zip(scores).map(|(node, score)| u64::from(ordered(*score)) << 32 | node.index() as u64);
        Self { keys: keys.collect(), taken: 0 }
    }
}

impl Iterator for Ranked {
    type Item = NodeId;

    fn next(&mut self) -> Option<NodeId> {
        const PICKS_BEFORE_SORTING: usize = 4;
        let rest = self.keys.get_mut(self.taken..)?;
        if self.taken < PICKS_BEFORE_SORTING {
            let best = rest.iter().copied().min()?;
            rest.swap(0, rest.iter().position(|key| *key == best)?);
        } else if self.taken == PICKS_BEFORE_SORTING {
            rest.sort_unstable();
        }
        self.taken += 1;
        rest.first().map(|key| NodeId::at(*key as u32 as usize))
    }
}

pub fn samples(ask: &Ask) -> bool {
    ask.allowed.len() > FULL_SCAN_NODES
}

pub fn rank(state: &mut State, ask: &Ask, room: Room) -> Ranked {
    let (scan_order, most) =
        if samples(ask) { (ScanOrder::scattered(state.roll()), SAMPLE) } else { (ScanOrder::IN_ORDER, usize::MAX) };
    let index = match room {
        Room::Free => state.ledger().vacant(),
        Room::Slack => &state.ledger().slack,
    };
    let parts = state.sought(&ask.need.primary);
    let mut nodes = Vec::with_capacity(most.min(ask.allowed.len()) + 1);
    nodes.extend(index.scan(&ask.allowed, parts, scan_order).take(most));
    if ask.strategy == Strategy::Packed && samples(ask) {
        nodes.extend(state.last_chosen().filter(|node| ask.allowed.contains(*node)));
    }
    let mut scores = vec![0.0; nodes.len()];
    match (ask.strategy, ask.need.recovery()) {
        (Strategy::Packed, _) => {
            let survey = state.device_survey();
            if survey.is_none_or(|survey| parts.iter().all(|part| part.column != survey.column)) {
                score_packed(state, parts, &nodes, &mut scores);
            }
            if survey.is_some() {
                // That only settles ties here, so it is squeezed to less than a step.
                scores.iter_mut().for_each(|score| *score /= 2.0 * (1.0 + score.abs()));
                state.with_costs(&ask.need, |state, costs| score_fragments(state, parts, &nodes, &mut scores, costs));
            }
        }
        (_, Recovery::Mirrored) => score_commitment(state, parts, &nodes, &mut scores),
        (Strategy::Balanced, _) => {
            parts
                .iter()
                .for_each(|part| score_deviation(&state.ledger().columns[part.column], part, &nodes, &mut scores));
        }
        (Strategy::Distributed, _) => score_use_for(state, parts, &nodes, &mut scores),
    }
    Ranked::new(&nodes, &scores)
}

/// Utilisation beyond the cluster's, with each resource counting for as much as the workload takes of it. A node that is
/// little used on average may be all but out of just that, and choosing it would strand the rest.
fn score_use_for(state: &State, parts: &[Part], nodes: &[NodeId], scores: &mut [f32]) {
    let mut sizes = vec![f32::MIN_POSITIVE; nodes.len()];
    for part in parts {
        let column = &state.ledger().columns[part.column];
        let mean = column.mean_share() as f32;
        for ((score, size), node) in scores.iter_mut().zip(&mut sizes).zip(nodes) {
            let step = part.approximate * column.share_per_milli[node.index()];
            *score += step * (column.share[node.index()] - mean);
            *size += step;
        }
    }
    scores.iter_mut().zip(sizes).for_each(|(score, size)| *score /= size);
}

/// Mean utilisation over the resources that the node has.
pub fn score_use(state: &State, nodes: &[NodeId], scores: &mut [f32]) {
    let mut counts = vec![0.0_f32; nodes.len()];
    for column in state.ledger().columns.iter().filter(|column| column.ready_nodes > 0) {
        for ((score, count), node) in scores.iter_mut().zip(&mut counts).zip(nodes) {
            *score += column.share[node.index()];
            *count += f32::from(column.share_per_milli[node.index()] > 0.0);
        }
    }
    scores.iter_mut().zip(counts).for_each(|(score, count)| *score /= count.max(1.0));
}

/// A mirror's reserve cannot be moved later, so it counts as use.
fn score_commitment(state: &State, parts: &[Part], nodes: &[NodeId], scores: &mut [f32]) {
    for part in parts {
        let column = &state.ledger().columns[part.column];
        for (score, node) in scores.iter_mut().zip(nodes) {
            let account = &column.accounts[node.index()];
            let committed = account.limit - account.free + account.reserve + part.amount;
            *score = score.max(approximate(committed) * column.share_per_milli[node.index()]);
        }
    }
}

/// Adds how much the standard deviation of one resource's utilisation would change, from the running sums.
fn score_deviation(column: &Column, part: &Part, nodes: &[NodeId], scores: &mut [f32]) {
    let count = f64::from(column.ready_nodes.max(1));
    let mean = column.mean_share();
    let variance = (column.share_squares as f64 / f64::from(SHARE_STEPS).powi(2) / count - mean * mean).max(0.0) as f32;
    let (mean, per_node, deviation) = (mean as f32, count.recip() as f32, variance.sqrt());
    let growths: Vec<f32> = (nodes.iter().map(|node| node.index()))
        .map(|node| {
            let step = part.approximate * column.share_per_milli[node];
            step * per_node * (2.0 * (column.share[node] - mean) + step * (1.0 - per_node))
        })
        .collect();
    for (score, growth) in scores.iter_mut().zip(growths) {
        // A difference of square roots, in the form that does not cancel.
        *score += growth / ((variance + growth).max(0.0).sqrt() + deviation + f32::MIN_POSITIVE);
    }
}
