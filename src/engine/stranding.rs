//! The `packed` ranking: fill busy nodes, and strand as little as possible.
//!
//! Room is measured in mean workloads, so that resources can be compared, and a workload's size counts most in the
//! scarcest of them. Room is stranded where another resource would run out first (GPUs left without CPU), and where the
//! shapes in use do not fit in it. All of this is read from what the cluster holds.

use std::sync::Arc;

use smallvec::SmallVec;
use wide::f32x4;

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

/// Candidates are scored this many at a time.
const LANES: usize = 4;
/// Keeps rounding from turning an exact fit into a miss.
const TOLERANCE: f32 = 1e-4;

// What else counts, beside the usable room that a placement takes. They were chosen on a GPU fleet with five mixes
// of workloads and on five fleets without GPUs, and nearby values do about as well.
/// Of the room that is left over in one resource once another has run out.
const SURPLUS_WEIGHT: f32 = 0.5;
/// Of room that none of the shapes in use fits in.
const HOLE_WEIGHT: f32 = 0.05;
/// Of the workload's size, for starting on an empty node, which a large workload may need whole.
const OPENING_WEIGHT: f32 = 0.55;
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
    /// Of each group of candidates.
    room: Vec<f32x4>,
}

/// What a group of candidates have left.
struct Room {
    /// How many mean workloads each could take.
    usable: f32x4,
    /// What those would leave over. It counts for more the greater a part of the room it is, because a node that is
    /// far from full can still be evened out.
    surplus: f32x4,
    /// How many of the shapes in use do not fit.
    misfits: f32x4,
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
        let trust = (self.workload_ids.len() as f32 / TELLING_WORKLOADS).min(1.0);
        self.score_use(nodes, scores);
        for (index, scores) in scores.chunks_mut(LANES).enumerate() {
            let [before, after] = [0.0, 1.0].map(|placed| Room::of(&axes, index, placed));
            let in_holes = after.usable * after.misfits - before.usable * before.misfits;
            let lost = before.usable - after.usable + in_holes * (trust * HOLE_WEIGHT / SHAPES as f32);
            let costs = lost * all_worth + (after.surplus - before.surplus) * (trust * SURPLUS_WEIGHT);
            for ((score, cost), usable) in scores.iter_mut().zip(costs.to_array()).zip(before.usable.to_array()) {
                let used = *score;
                let opening = if used == 0.0 && usable > 0.0 { OPENING_WEIGHT } else { 0.0 };
                *score = cost + size * (opening - USE_WEIGHT * used);
            }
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
                let free = |node: &NodeId| approximate(column.free[*node as usize].max(0));
                let room = |group: &[NodeId]| {
                    f32x4::from_array(std::array::from_fn(|lane| group.get(lane).map_or(0.0, free))) * per_milli
                };
                (total > 0.0 && column.ready_nodes > 0).then(|| Axis {
                    worth: total / approximate(column.ready_limit),
                    asked: asked * per_milli,
                    shapes: std::array::from_fn(|position| self.survey.shapes.get(position).map_or(0.0, shape)),
                    room: nodes.chunks(LANES).map(room).collect(),
                })
            })
            .collect();
        let scarcest = axes.iter().map(|axis| axis.worth).fold(f32::MIN_POSITIVE, f32::max);
        axes.iter_mut().for_each(|axis| axis.worth = (axis.worth / scarcest).powi(8));
        axes
    }
}

impl Room {
    /// Of one group of candidates, after `placed` of the workloads asked for.
    fn of(axes: &[Axis], group: usize, placed: f32) -> Self {
        let left = |axis: &Axis| axis.room[group] - placed * axis.asked;
        let usable = axes.iter().map(left).reduce(f32x4::fast_min).unwrap_or(f32x4::ZERO);
        let (mut surplus, mut is_short) = (f32x4::ZERO, [f32x4::ZERO; SHAPES]);
        for axis in axes {
            let (left, spare) = (left(axis), left(axis) - usable);
            surplus += spare * (spare / left.fast_max(f32x4::splat(TOLERANCE))) * axis.worth;
            for (is_short, shape) in is_short.iter_mut().zip(axis.shapes) {
                *is_short |= left.simd_lt(f32x4::splat(shape - TOLERANCE));
            }
        }
        Self { usable, surplus, misfits: is_short.into_iter().map(|is_short| is_short & f32x4::ONE).sum() }
    }
}
