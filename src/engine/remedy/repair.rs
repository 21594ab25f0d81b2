//! The fewest nodes to add, and then the fewest moves, that reach a goal. A directed search finds moves in a cluster of
//! any size, and in a small one a search of all sequences then shortens them.

use std::{cmp::Reverse, collections::BTreeSet, convert::Infallible, sync::Arc};

use itertools::Itertools;

use super::{ANYWHERE, Goal, Target, Trail, goal::Distance, shorten::shortest};
use crate::{
    engine::{
        failover::{Effort, settle},
        placement::{Care, Secondary},
        state::*,
    },
    model::{Cover, Name, Node, Recovery, Resources, Transfer, limits},
};

/// Of the workloads that are in the way, this many of the largest are tried at each step.
const TRIED: usize = 5;
/// With more workloads uncovered than this, the first move that helps is taken.
const CHOOSY_UP_TO: usize = 48;
const LONGEST_PRUNED: usize = 24;

/// A kind of node that may be added.
pub struct Offer<'a> {
    pub most: usize,
    /// Makes the node that has this place among all that are added.
    pub make: Box<dyn Fn(usize) -> Node + 'a>,
}

#[derive(Clone, Default)]
pub struct Repaired {
    /// How many of each offer.
    pub added: Vec<usize>,
    pub moves: Vec<Transfer>,
    pub is_minimal: bool,
    pub is_complete: bool,
}

/// The moves for one set of nodes.
struct Outcome {
    moves: Vec<Transfer>,
    score: f64,
    /// Fewer moves cannot reach the goal. If these do not, none can.
    is_proved: bool,
}

/// Changes nothing.
pub fn repair(
    state: &mut State,
    goal: &Goal,
    offers: &[Offer],
    pinned: &BTreeSet<Name>,
    most_moves: usize,
    units: u32,
) -> Repaired {
    let mut trail = Trail::new(pinned, units);
    let attempt = |state: &mut State, trail: &mut Trail, bought: &[usize], share: u32| {
        let Err(outcome) = trail.or_undo(state, |trail, state| {
            add(state, offers, bought);
            let mut own = Trail::new(pinned, trail.budget.left() as u32 / share);
            let before = own.budget.left();
            let outcome = by_moves(state, &mut own, goal, most_moves);
            trail.budget.spend(before - own.budget.left());
            Err::<Infallible, _>((outcome, own.is_over(state)))
        });
        outcome
    };
    let (mut best, mut is_cut) = attempt(state, &mut trail, &[], if offers.is_empty() { 1 } else { 2 });
    let (mut bought, mut excluded) = (Vec::new(), usize::from(best.is_proved && best.score > 0.0));
    if best.score > 0.0 && !offers.is_empty() {
        let order = shopping_list(state, &mut trail, goal, offers);
        // The whole list needs the fewest moves, and a shorter one may do with more.
        let (mut least, mut enough) = (1, order.len() + 1);
        let mut count = order.len();
        while least < enough && count > 0 {
            let (outcome, was_cut) = attempt(state, &mut trail, &order[..count], 2);
            let is_enough = outcome.score == 0.0 || (count == order.len() && outcome.score < best.score - 0.5);
            if is_enough {
                (best, bought, enough, is_cut) = (outcome, order[..count].to_vec(), count, was_cut);
            } else {
                excluded = if outcome.is_proved && offers.len() == 1 { count + 1 } else { excluded };
                least = count + 1;
            }
            count = (least + enough) / 2;
            count = if best.score > 0.0 { 0 } else { count.min(enough - 1) };
        }
    }
    let added = (0..offers.len()).map(|offer| bought.iter().filter(|it| **it == offer).count()).collect();
    let is_minimal = best.score == 0.0
        && best.is_proved
        && excluded >= bought.len()
        && (bought.is_empty() || offers.len() == 1 || best.moves.is_empty());
    Repaired { added, moves: best.moves, is_minimal, is_complete: !is_cut && !state.is_interrupted() }
}

fn add(state: &mut State, offers: &[Offer], bought: &[usize]) {
    for (place, offer) in bought.iter().sorted_unstable().enumerate() {
        state.put_node(Arc::new((offers[*offer].make)(place)));
    }
}

/// Offers in the order in which they help most, until they reach the goal without a move or stop helping.
fn shopping_list(state: &mut State, trail: &mut Trail, goal: &Goal, offers: &[Offer]) -> Vec<usize> {
    let score = |state: &mut State, trail: &mut Trail, bought: &[usize]| {
        let Err(score) = trail.or_undo(state, |trail, state| {
            add(state, offers, bought);
            Err::<Infallible, _>(goal.measure(state, trail, Effort::Thorough).score)
        });
        score
    };
    let (mut list, mut best, mut useful) = (Vec::new(), score(state, trail, &[]), 0);
    // Against several losses, nothing shows until there are enough.
    let patience = if state.policy().failures > 1 { state.node_count() + 16 } else { 2 };
    while best > 0.0
        && list.len() - useful < patience.max(useful / 2)
        && list.len() < limits::ADDED_NODES
        && !trail.is_over(state)
    {
        let step = (list.len() / 3).max(1);
        let options = offers.iter().enumerate().filter_map(|(index, offer)| {
            let held = list.iter().filter(|it| **it == index).count();
            let longer = [&list[..], &vec![index; step.min(offer.most - held)]].concat();
            (longer.len() > list.len()).then(|| (score(state, trail, &longer), held, longer))
        });
        let Some((score, _, longer)) = options.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))) else { break };
        list = longer;
        if score < best {
            (best, useful) = (score, list.len());
        }
    }
    list.truncate(useful);
    list
}

/// Leaves the state as it likes.
fn by_moves(state: &mut State, trail: &mut Trail, goal: &Goal, most: usize) -> Outcome {
    settle(state, Effort::Thorough);
    let displaced = state.uncovered().iter().copied().filter(|id| state.workload(*id).cover == Cover::DISPLACED);
    for id in displaced.filter(|id| trail.may_move(state, *id)).take(most).collect_vec() {
        let held = state.workload(id).failover.map(|node| (Some(node), Secondary::Kept));
        held.into_iter().chain([ANYWHERE]).find_map(|target| trail.make(state, id, target, Care::Blind));
    }
    settle(state, Effort::Thorough);
    let (first, start) = (trail.moves.clone(), goal.measure(state, trail, Effort::Brief));
    let (most, is_hopeless) = (most - first.len(), start.score > 0.0 && goal.is_over_the_line(state));
    if start.score == 0.0 || is_hopeless || most == 0 {
        return Outcome { moves: first, score: start.score, is_proved: start.score == 0.0 || is_hopeless };
    }
    let Err((mut moves, mut score)) = trail.or_undo(state, |trail, state| {
        let score = direct_search(state, trail, goal, start.clone(), first.len() + most);
        Err::<Infallible, _>((trail.moves[first.len()..].to_vec(), score))
    });
    prune(state, trail, goal, &mut moves, score);
    let shorter = shortest(state, trail, goal, if score == 0.0 { moves.len().saturating_sub(1) } else { most });
    if let Some(found) = shorter.moves {
        (moves, score) = (found, 0.0);
    }
    // Moves that bring nothing its cover are not worth making.
    if score > 0.0 && start.score - score < 1.0 {
        (moves, score) = (Vec::new(), start.score);
    }
    let wanted = if score == 0.0 { moves.len().saturating_sub(1) } else { most };
    Outcome {
        score,
        is_proved: start.is_sure && first.is_empty() && shorter.excluded >= wanted,
        moves: [first, moves].concat(),
    }
}

/// Takes the step that gains most for each of its moves, again and again. Returns how far from the goal that ends.
fn direct_search(state: &mut State, trail: &mut Trail, goal: &Goal, mut distance: Distance, most: usize) -> f64 {
    let mut focus = 0;
    while distance.score > 0.0 && trail.moves.len() < most && !trail.is_over(state) {
        let (steps, made, mut best) = (steps(state, trail, &distance, focus), trail.moves.len(), None);
        for step in &steps {
            let Err(gain) = trail.or_undo(state, |trail, state| {
                let is_made = take(state, trail, step) && (made + 1..=most).contains(&trail.moves.len());
                let gain = is_made.then(|| distance.score - goal.measure(state, trail, Effort::Brief).score);
                Err::<Infallible, _>(gain.map(|gain| gain / (trail.moves.len() - made) as f64))
            });
            if let Some(gain) = gain.filter(|gain| *gain > best.map_or(1e-6, |(best, _)| best)) {
                best = Some((gain, step));
            }
            if (best.is_some() && distance.count > CHOOSY_UP_TO) || trail.is_over(state) {
                break;
            }
        }
        match best {
            Some((_, step)) => {
                take(state, trail, step);
                settle(state, Effort::Brief);
                (distance, focus) = (goal.measure(state, trail, Effort::Brief), 0);
            }
            None if focus + 1 < distance.uncovered.len().max(distance.closest.len()) => focus += 1,
            None => break,
        }
    }
    distance.score
}

type Step = Vec<(WorkloadId, Target)>;

fn take(state: &mut State, trail: &mut Trail, step: &Step) -> bool {
    step.iter().all(|(id, target)| trail.make(state, *id, *target, Care::Checked).is_some())
}

/// What might help one uncovered workload: to move it or a neighbour, or to make room on its closest node.
fn steps(state: &State, trail: &Trail, distance: &Distance, focus: usize) -> Vec<Step> {
    let own = distance.uncovered.get(focus).and_then(|name| state.find_workload(name));
    let secondary = own.and_then(|id| state.workload(id).failover.filter(|_| !state.is_movable(id)));
    let closest = distance
        .closest
        .get(focus)
        .or(distance.closest.last())
        .and_then(|(node, missing)| Some((state.find_node(node)?, missing)));
    let largest = |nodes: &[NodeId], is_near: &dyn Fn(&WorkloadEntry) -> bool| {
        let ids = nodes.iter().flat_map(|node| &state.node(*node).residents).copied();
        let ids = ids.filter(|id| {
            trail.may_move(state, *id) && !state.workload(*id).need.shape.preemptible && is_near(state.workload(*id))
        });
        let size = |id: &WorkloadId| {
            (Reverse(state.size_of(&state.workload(*id).need.primary).to_bits()), &state.workload(*id).record.name)
        };
        ids.sorted_by_cached_key(size)
            .unique_by(|id| (state.class_of(*id), state.workload(*id).failover.filter(|_| !state.is_movable(*id))))
            .take(TRIED)
            .collect_vec()
    };
    let mut singles = Vec::from_iter(own.filter(|id| trail.may_move(state, *id)));
    if let Some(id) = own.filter(|_| distance.count <= CHOOSY_UP_TO) {
        singles.extend(largest(state.domains().nodes(state.home(id).domain), &|it| {
            secondary.is_none() || it.failover == secondary
        }));
    }
    let mut steps = Vec::from_iter(closest.and_then(|(node, missing)| clearing(state, trail, node, missing)));
    singles
        .extend(secondary.or(closest.map(|(node, _)| node)).into_iter().flat_map(|node| largest(&[node], &|_| true)));
    for id in singles.into_iter().unique() {
        let entry = state.workload(id);
        if entry.need.recovery() == Recovery::Mirrored {
            // The cheapest first: a swap copies no data.
            let others = [
                (entry.failover, Secondary::Kept),
                (Some(entry.node), Secondary::Chosen),
                (entry.failover, Secondary::Chosen),
            ];
            steps.extend(others.map(|target| vec![(id, target)]));
        }
        steps.push(vec![(id, ANYWHERE)]);
    }
    steps
}

/// Few moves that free what a node lacks: each time the workload that frees most of the rest, and the smaller of equals.
fn clearing(state: &State, trail: &Trail, node: NodeId, missing: &Resources) -> Option<Step> {
    let residents = state.node(node).residents.iter().copied();
    let mut left = residents
        .filter(|id| trail.may_move(state, *id))
        .sorted_by_key(|id| &state.workload(*id).record.name)
        .collect_vec();
    let (mut missing, mut step) = (missing.clone(), Step::new());
    while !missing.is_zero() {
        let freed = |id: &WorkloadId| {
            let need = &state.workload(*id).need;
            let amount =
                |name: &Name| state.ledger().column(name).map_or(0, |column| need.primary.amount(column, true));
            Resources::from_iter(
                missing.names().map(|name| (name.clone(), crate::quantity::Amount::from_milli(amount(name)))),
            )
        };
        let share = |id| {
            missing.positive().map(|(name, all)| freed(id).amount(name).min(all).as_f64() / all.as_f64()).sum::<f64>()
        };
        let worth = |id| (share(id).to_bits(), Reverse(state.size_of(&state.workload(*id).need.primary).to_bits()));
        let best = left.iter().position_max_by_key(|id| worth(id)).filter(|best| share(&left[*best]) > 0.0)?;
        let id = left.remove(best);
        missing = missing.less(&freed(&id));
        step.push((id, ANYWHERE));
    }
    Some(step).filter(|step| !step.is_empty())
}

/// Drops the moves without which the rest do as well.
fn prune(state: &mut State, trail: &mut Trail, goal: &Goal, moves: &mut Vec<Transfer>, score: f64) {
    for index in (0..moves.len()).rev().filter(|_| (2..=LONGEST_PRUNED).contains(&moves.len())).collect_vec() {
        let Err(is_needless) = trail.or_undo(state, |trail, state| {
            let mut others = moves.iter().enumerate().filter(|(other, _)| *other != index);
            let is_made = others.all(|(_, transfer)| trail.repeat(state, transfer).is_some());
            Err::<Infallible, _>(is_made && score == 0.0 && goal.measure(state, trail, Effort::Brief).score == 0.0)
        });
        if is_needless {
            moves.remove(index);
        }
    }
}
