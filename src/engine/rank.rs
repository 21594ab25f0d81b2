//! Orders the nodes on which a workload may fit. A ranking is a preference and never decides a fit.

use super::{
    Cluster, NodeId,
    ledger::{Column, SHARE_STEPS, approximate},
    need::Part,
    place::Ask,
    room::Route,
};
use crate::model::{Recovery, Strategy};

/// Up to this many eligible nodes all are ranked; above it, a sample.
pub(super) const FULL_SCAN_NODES: usize = 2048;
const SAMPLE: usize = 128;

#[derive(Clone, Copy)]
pub(super) enum Room {
    Free,
    /// Beside the reserve.
    Slack,
}

/// Yields the lowest score first, and sorts only if the best is not taken.
pub(super) struct Ranked {
    keys: Vec<u64>,
    taken: usize,
}

impl Ranked {
    fn new(nodes: &[NodeId], scores: &[f32]) -> Self {
        // Flipping the sign bit, and all bits of a negative number, makes floats order as integers.
        let ordered = |score: f32| score.to_bits() ^ ((score.to_bits() as i32 >> 31) as u32 | 1 << 31);
        let keys = nodes.iter().zip(scores).map(|(node, score)| u64::from(ordered(*score)) << 32 | u64::from(*node));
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
        rest.first().map(|key| *key as NodeId)
    }
}

impl Cluster {
    pub(super) fn samples(&self, ask: &Ask) -> bool {
        ask.allowed.len() > FULL_SCAN_NODES
    }

    pub(super) fn rank(&mut self, ask: &Ask, room: Room) -> Ranked {
        let (route, most) = if self.samples(ask) {
            (Route::scattered(self.dice.roll()), SAMPLE)
        } else {
            (Route::IN_ORDER, usize::MAX)
        };
        let index = match room {
            Room::Free => &self.ledger.free,
            Room::Slack => &self.ledger.slack,
        };
        let parts = self.sought(&ask.need.primary);
        let mut nodes = Vec::with_capacity(most.min(ask.allowed.len()) + 1);
        nodes.extend(index.scan(&ask.allowed, parts, route).take(most));
        if ask.strategy == Strategy::Packed && self.samples(ask) {
            nodes.extend(self.dice.last_chosen.filter(|node| ask.allowed.contains(*node)));
        }
        let mut scores = vec![0.0; nodes.len()];
        match (ask.strategy, ask.need.recovery()) {
            (Strategy::Packed, _) => self.score_packed(parts, &nodes, &mut scores),
            (_, Recovery::Mirrored) => self.score_commitment(parts, &nodes, &mut scores),
            (Strategy::Balanced, _) => {
                parts
                    .iter()
                    .for_each(|part| score_deviation(&self.ledger.columns[part.column], part, &nodes, &mut scores));
            }
            (Strategy::Distributed, _) => self.score_use(&nodes, &mut scores),
        }
        Ranked::new(&nodes, &scores)
    }

    /// Mean utilisation over the resources that the node has.
    pub(super) fn score_use(&self, nodes: &[NodeId], scores: &mut [f32]) {
        let mut counts = vec![0.0_f32; nodes.len()];
        for column in self.ledger.columns.iter().filter(|column| column.ready_nodes > 0) {
            for ((score, count), node) in scores.iter_mut().zip(&mut counts).zip(nodes) {
                *score += column.share[*node as usize];
                *count += f32::from(column.share_per_milli[*node as usize] > 0.0);
            }
        }
        scores.iter_mut().zip(counts).for_each(|(score, count)| *score /= count.max(1.0));
    }

    /// A mirror's reserve cannot be moved later, so it counts as use.
    fn score_commitment(&self, parts: &[Part], nodes: &[NodeId], scores: &mut [f32]) {
        for part in parts {
            let column = &self.ledger.columns[part.column];
            for (score, node) in scores.iter_mut().zip(nodes) {
                let account = &column.accounts[*node as usize];
                let committed = account.limit - account.free + account.reserve + part.amount;
                *score = score.max(approximate(committed) * column.share_per_milli[*node as usize]);
            }
        }
    }
}

/// Adds how much the standard deviation of one resource's utilisation would change, from the running sums.
fn score_deviation(column: &Column, part: &Part, nodes: &[NodeId], scores: &mut [f32]) {
    let count = f64::from(column.ready_nodes.max(1));
    let mean = column.share_sum as f64 / f64::from(SHARE_STEPS) / count;
    let variance = (column.share_squares as f64 / f64::from(SHARE_STEPS).powi(2) / count - mean * mean).max(0.0) as f32;
    let (mean, per_node, deviation) = (mean as f32, count.recip() as f32, variance.sqrt());
    let growths: Vec<f32> = (nodes.iter().map(|node| *node as usize))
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
