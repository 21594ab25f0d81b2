//! The `packed` ranking: fill busy nodes, and strand as little as possible.
//!
//! Room is measured in mean workloads, so that resources can be compared, and a workload's size counts most in the
//! scarcest of them. Room is stranded where another resource would run out first (GPUs left without CPU), and where the
//! shapes in use do not fit in it. All of this is read from what the cluster holds.

use std::sync::Arc;

use smallvec::SmallVec;
use wide::f32x4;

use super::rank::score_use;
use crate::engine::state::{Need, NodeId, POD_COLUMN, Part, SHAPES, State, approximate};

/// With fewer workloads than this, their shapes say little about what will come.
const TELLING_WORKLOADS: f32 = 100.0;

/// Candidates are scored this many at a time.
const LANES: usize = 4;
/// Keeps rounding from turning an exact fit into a miss.
const TOLERANCE: f32 = 1e-4;

// What else counts, beside the usable room that a placement takes. Nearby values do about as well. Work that
// takes devices is ranked without any of them, in `fragments.rs`.
/// Of the room that is left over in one resource once another has run out.
const SURPLUS_WEIGHT: f32 = 0.5;
/// Of room that none of the shapes in use fits in.
const HOLE_WEIGHT: f32 = 0.05;
/// Of the workload's size, for starting on an empty node, which a large workload may need whole.
const OPENING_WEIGHT: f32 = 0.55;
/// Of its size too, for a node's use. It settles near ties in favour of the fuller node.
const USE_WEIGHT: f32 = 0.05;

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

pub fn score_packed(state: &State, parts: &[Part], nodes: &[NodeId], scores: &mut [f32]) {
    let axes = axes(state, parts, nodes);
    let size: f32 = axes.iter().map(|axis| axis.worth * axis.asked).sum();
    let all_worth: f32 = axes.iter().map(|axis| axis.worth).sum();
    let trust = (state.workload_count() as f32 / TELLING_WORKLOADS).min(1.0);
    score_use(state, nodes, scores);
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

fn axes(state: &State, parts: &[Part], nodes: &[NodeId]) -> SmallVec<[Axis; 4]> {
    let counts_pods = state.nodes_listing_pods() == state.node_count();
    let columns = state.ledger().columns.iter().enumerate().filter(|(index, _)| *index != POD_COLUMN || counts_pods);
    let mut axes: SmallVec<[Axis; 4]> = columns
        .filter_map(|(index, column)| {
            let asked = parts.iter().find(|part| part.column == index).map_or(0.0, |part| part.approximate);
            let total = approximate(column.workloads) + asked;
            let per_milli = (state.workload_count() + 1) as f32 / total;
            let shape = |need: &Arc<Need>| approximate(need.primary.amount(index, true)) * per_milli;
            let free = |node: &NodeId| approximate(state.ledger().vacant_on(*node, index).max(0));
            let room = |group: &[NodeId]| {
                f32x4::from_array(std::array::from_fn(|lane| group.get(lane).map_or(0.0, free))) * per_milli
            };
            (total > 0.0 && column.ready_nodes > 0).then(|| Axis {
                worth: total / approximate(column.ready_limit),
                asked: asked * per_milli,
                shapes: std::array::from_fn(|position| state.shapes_in_use().get(position).map_or(0.0, shape)),
                room: nodes.chunks(LANES).map(room).collect(),
            })
        })
        .collect();
    let scarcest = axes.iter().map(|axis| axis.worth).fold(f32::MIN_POSITIVE, f32::max);
    axes.iter_mut().for_each(|axis| axis.worth = (axis.worth / scarcest).powi(8));
    axes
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
