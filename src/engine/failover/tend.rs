//! Spreads plans while there is room, for a quick recovery, and gathers them once it is tight, so that spreading costs no
//! placements.

use itertools::Itertools;

use super::choose::{
    FINELY_SPREAD_NODES, can_take, choose, fair_share, has_more_mirrors_than, is_fuller_than, sent_to, spares_of,
    spreads,
};
use crate::engine::{
    budget::*,
    rules::{self, Plan, Question},
    state::*,
};
use crate::model::Cover;

/// Above the use at which spreading stops, so that a cluster near either does not go back and forth.
const GATHERING: f64 = 0.9;
const GATHERING_MIRRORS: f64 = 0.03;

/// Evens out plans that were made when there were fewer nodes, or less room.
pub fn spread_out(state: &mut State, mut budget: Budget) {
    let (span, first) = (state.node_span(), state.roll() as usize % state.node_span().max(1));
    for node in (0..span).map(|step| NodeId::at((first + step) % span)) {
        let (domain, residents) = (state.node(node).domain, state.node(node).residents.iter().copied());
        budget.spend(1 + residents.len());
        for id in residents.sorted_unstable() {
            let is_planned = state.workload(id).cover == Cover::Covered && state.is_movable(id);
            let sent = state.workload(id).failover.filter(|_| is_planned).map_or(0, |it| sent_to(state, domain, it));
            if sent > 2 && !budget.is_spent() {
                let candidates = rules::candidates(state, id, Plan::Standing);
                let Some(most) = fair_share(state, id, &candidates) else { return };
                let better = (sent > most).then(|| choose(state, id, &candidates, most, &mut budget)).flatten();
                better.into_iter().for_each(|node| state.set_failover(id, Some(node), Cover::Covered));
            }
        }
        if budget.is_spent() {
            return;
        }
    }
}

/// Goes on with one pass over the nodes, which plans their workloads again without regard to even shares. A small cluster
/// needs none, because one placement can afford to repair all of its plans.
pub fn gather_plans(state: &mut State, mut budget: Budget) {
    if state.gathered() >= state.node_span()
        || state.node_count() <= FINELY_SPREAD_NODES
        || !(is_fuller_than(state, GATHERING) || has_more_mirrors_than(state, GATHERING_MIRRORS))
    {
        return;
    }
    while state.gathered() < state.node_span() && !budget.is_spent() {
        let node = NodeId::at(state.gathered());
        state.set_gathered(node.index() + 1);
        budget.spend(1);

        for id in state.node(node).residents.iter().copied().sorted_unstable() {
            budget.spend(MOVE_COST);
            if let Some(better) = thriftier_failover(state, id) {
                state.set_failover(id, Some(better), Cover::Covered);
            }
        }
    }
}

fn thriftier_failover(state: &mut State, id: WorkloadId) -> Option<NodeId> {
    // Where rules count, moving one plan can break another.
    let is_free = state.is_movable(id) && Question::about(state, id, Plan::Standing).is_unbound();
    let present = state.workload(id).failover.filter(|_| is_free && state.workload(id).cover == Cover::Covered)?;
    let candidates = rules::candidates(state, id, Plan::Standing);
    if spreads(state, state.home(id).domain) {
        return choose(state, id, &candidates, usize::MAX, &mut Budget::new(0));
    }
    let first = ScanOrder::from_block(spares_of(state, id, &candidates));
    let nodes = state.ledger().free.scan(&candidates, state.sought(&state.workload(id).need.sent), first);
    nodes.take_while(|node| *node != present).find(|node| can_take(state, id, *node))
}
