//! The shortest repair of a small cluster: all sequences of moves, level by level, for as long as the budget allows, and
//! then only those that come closest.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Goal, Target, Trail};
use crate::{
    engine::{
        failover::Effort,
        placement::{Care, Secondary},
        state::*,
    },
    model::{Name, NodeState, Recovery, Transfer},
};

/// A cluster with more single moves than this is left to the directed search.
const MOST_MOVES: usize = 1_500;
const DEEPEST: usize = 8;
/// Up to this depth every sequence is kept. Beyond it, so many of the closest.
const EXHAUSTIVE_DEPTH: usize = 3;
const BEAM: usize = 8;

pub struct Shortest {
    pub moves: Option<Vec<Transfer>>,
    /// No sequence of up to this many moves reaches the goal.
    pub excluded: usize,
}

/// Looks among sequences of 1 to `most` moves, and changes nothing.
pub fn shortest(state: &mut State, trail: &mut Trail, goal: &Goal, most: usize) -> Shortest {
    let mut found = Shortest { moves: None, excluded: 0 };
    if state.workload_count() * state.node_count() > 8 * MOST_MOVES || options(state, trail).len() > MOST_MOVES {
        return found;
    }
    // A mirror can change both of its nodes in one move, and a share can take another device. Neither is tried.
    let mut is_exhaustive =
        state.workloads().all(|it| it.need.recovery() != Recovery::Mirrored && !it.need.primary.has_shares());
    let (mut level, mut seen, base) = (vec![Vec::new()], BTreeSet::from([BTreeMap::new()]), trail.moves.len());
    for depth in 1..=most.min(DEEPEST) {
        let mut next = Vec::new();
        for sequence in &level {
            let Err(reached) = trail.or_undo(state, |trail, state| {
                sequence.iter().for_each(|transfer| _ = trail.repeat(state, transfer));
                for (id, target) in options(state, trail) {
                    let Err(outcome) = trail.or_undo(state, |trail, state| {
                        let is_new = trail.make(state, id, target, Care::Blind).is_some()
                            && seen.insert(places(&trail.moves[base..]));
                        Err::<std::convert::Infallible, _>(
                            is_new.then(|| (goal.measure(state, trail, Effort::Brief), trail.moves[base..].to_vec())),
                        )
                    });
                    match outcome {
                        Some((distance, moves)) if distance.score == 0.0 => return Err(Some(moves)),
                        Some((distance, moves)) => {
                            is_exhaustive &= distance.is_sure;
                            next.push((distance.score, moves));
                        }
                        None => {}
                    }
                }
                Err::<std::convert::Infallible, _>(None)
            });
            if reached.is_some() || trail.is_over(state) {
                return Shortest { moves: reached, ..found };
            }
        }
        found.excluded = if !is_exhaustive {
            found.excluded
        } else if next.is_empty() {
            usize::MAX
        } else {
            depth
        };
        next.sort_by(|a, b| a.0.total_cmp(&b.0));
        let width = if depth < EXHAUSTIVE_DEPTH { usize::MAX } else { BEAM };
        is_exhaustive &= next.len() <= width;
        level = next.into_iter().take(width).map(|(_, moves)| moves).collect();
    }
    found
}

/// Where the workloads that are no longer at home have ended up.
fn places(moves: &[Transfer]) -> BTreeMap<Name, (Name, Option<Name>)> {
    let direct = super::direct(moves.to_vec()).into_iter().filter(|it| it.from != it.to || it.secondary.is_some());
    direct.map(|it| (it.workload, (it.to, it.secondary))).collect()
}

/// One workload stands for its equals on the same node.
fn options(state: &State, trail: &Trail) -> Vec<(WorkloadId, Target)> {
    let ready = state.nodes().filter(|(_, node)| node.facts.state == NodeState::Ready).map(|(id, _)| id).collect_vec();
    let all =
        state.nodes().flat_map(|(_, node)| node.residents.iter().copied()).filter(|id| trail.may_move(state, *id));
    let secondary = |id: WorkloadId| state.workload(id).failover.filter(|_| !state.is_movable(id));
    let kinds = all
        .sorted_by_key(|id| &state.workload(*id).record.name)
        .unique_by(|id| (state.class_of(*id), state.workload(*id).node, secondary(*id)));
    let mut options = Vec::new();
    for id in kinds {
        let entry = state.workload(id);
        for &node in ready.iter().filter(|node| **node != entry.node) {
            let is_secondary = secondary(id) == Some(node);
            options.extend(
                (is_secondary || state.has_room(node, &entry.need.primary))
                    .then_some((id, (Some(node), Secondary::Kept))),
            );
            let is_mirror = entry.need.recovery() == Recovery::Mirrored;
            options.extend((is_mirror && !is_secondary).then_some((id, (Some(entry.node), Secondary::At(node)))));
        }
    }
    options
}
