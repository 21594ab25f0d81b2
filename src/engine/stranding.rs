//! The `packed` ranking: fill busy nodes, and strand as little as possible.
//!
//! Room is measured in mean workloads, so that resources can be compared, and a workload's size counts most in the
//! scarcest of them. Room is stranded where another resource would run out first (GPUs left without CPU), and where the
//! shapes in use do not fit in it. All of this is read from what the cluster holds.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Cluster, NodeId,
    ledger::{POD_COLUMN, approximate},
    need::{Need, Part},
};

/// How many shapes stand for all that are in use.
const SHAPES: usize = 8;
const SURVEYED_WORKLOADS: usize = 2048;
/// With fewer workloads than this, their shapes say little about what will come.
const TELLING_WORKLOADS: f32 = 100.0;

// What else counts, beside the usable room that a placement takes. They were chosen on GPU fleets with five mixes
// of workloads and on a fleet of CPU and memory, and nearby values do about as well.
/// Of room that none of the shapes in use fits in.
const HOLE_WEIGHT: f32 = 0.05;
/// Of the workload's size, for starting on an empty node, which a large workload may need whole.
const OPENING_WEIGHT: f32 = 0.5;
/// Of its size too, for a node's use. It settles near ties in favour of the fuller node.
const USE_WEIGHT: f32 = 0.05;

/// Each shape stands for an equal part of the load, so a rare large one counts for as much as many small ones.
#[derive(Clone, Default)]
pub(super) struct Survey {
    shapes: Vec<Arc<Need>>,
    changes_since: usize,
}

/// One resource, in mean workloads.
struct Axis {
    worth: f32,
    asked: f32,
    shapes: [f32; SHAPES],
    /// Of each candidate.
    room: Vec<f32>,
}

impl Cluster {
    /// Only final changes count, so that a dry run or a refusal cannot alter a later choice.
    pub(super) fn update_survey(&mut self, changes: usize) {
        self.survey.changes_since += changes;
        if self.survey.changes_since <= (self.workload_ids.len() / 8).max(8) {
            return;
        }
        let sample = self.entries.iter().step_by(self.entries.len() / SURVEYED_WORKLOADS + 1).flatten();
        let mut sized: Vec<_> = sample.map(|entry| (self.size_of(&entry.need.primary), &entry.need)).collect();
        sized.sort_by(|a, b| b.0.total_cmp(&a.0));
        let part = sized.iter().map(|(size, _)| size).sum::<f32>() / SHAPES as f32;
        let (mut shapes, mut passed) = (Vec::new(), 0.0);
        for (size, need) in sized {
            passed += size;
            // Near the top of each part, because it is the large shapes that are hard to find room for.
            while shapes.len() < SHAPES && passed > (shapes.len() as f32 + 0.125) * part {
                shapes.push(need.clone());
            }
        }
        self.survey = Survey { shapes, changes_since: 0 };
    }

    pub(super) fn score_packed(&self, parts: &[Part], nodes: &[NodeId], scores: &mut [f32]) {
        let axes = self.axes(parts, nodes);
        let size: f32 = axes.iter().map(|axis| axis.worth * axis.asked).sum();
        let all_worth: f32 = axes.iter().map(|axis| axis.worth).sum();
        let holes = HOLE_WEIGHT * (self.workload_ids.len() as f32 / TELLING_WORKLOADS).min(1.0) / SHAPES as f32;
        self.score_use(nodes, scores);
        for (index, score) in scores.iter_mut().enumerate() {
            let (before, misfits_before) = usable(&axes, index, 0.0);
            let (after, misfits_after) = usable(&axes, index, 1.0);
            let lost = before - after + holes * (after * misfits_after - before * misfits_before);
            let used = *score;
            let opening = if used == 0.0 && before > 0.0 { OPENING_WEIGHT } else { 0.0 };
            *score = all_worth * lost + size * (opening - USE_WEIGHT * used);
        }
    }

    fn axes(&self, parts: &[Part], nodes: &[NodeId]) -> SmallVec<[Axis; 4]> {
        let counts_pods = self.nodes_listing_pods == self.node_ids.len();
        let columns = self.ledger.columns.iter().enumerate().filter(|(index, _)| *index != POD_COLUMN || counts_pods);
        let mut axes: SmallVec<[Axis; 4]> = columns
            .filter_map(|(index, column)| {
                let asked = parts.iter().find(|part| part.column == index).map_or(0.0, |part| part.approximate);
                let total = approximate(column.workloads) + asked;
                let per_milli = (self.workload_ids.len() + 1) as f32 / total;
                let shape = |need: &Arc<Need>| approximate(need.primary.amount(index, true)) * per_milli;
                (total > 0.0 && column.ready_nodes > 0).then(|| Axis {
                    worth: total / approximate(column.ready_limit),
                    asked: asked * per_milli,
                    shapes: std::array::from_fn(|position| self.survey.shapes.get(position).map_or(0.0, shape)),
                    room: nodes
                        .iter()
                        .map(|node| approximate(column.free[*node as usize].max(0)) * per_milli)
                        .collect(),
                })
            })
            .collect();
        let scarcest = axes.iter().map(|axis| axis.worth).fold(f32::MIN_POSITIVE, f32::max);
        axes.iter_mut().for_each(|axis| axis.worth = (axis.worth / scarcest).powi(4));
        axes
    }
}

/// How many mean workloads a candidate could take after `placed` of those asked for, and how many of the shapes in
/// use it could not.
fn usable(axes: &[Axis], candidate: usize, placed: f32) -> (f32, f32) {
    let (mut least, mut margins) = (if axes.is_empty() { 0.0 } else { f32::MAX }, [0.0_f32; SHAPES]);
    for axis in axes {
        let room = axis.room[candidate] - placed * axis.asked;
        least = if room < least { room } else { least };
        for (margin, shape) in margins.iter_mut().zip(axis.shapes) {
            *margin = if room - shape < *margin { room - shape } else { *margin };
        }
    }
    // The tolerance keeps rounding from turning an exact fit into a miss.
    (least, margins.iter().map(|margin| u32::from(*margin < -1e-4)).sum::<u32>() as f32)
}
