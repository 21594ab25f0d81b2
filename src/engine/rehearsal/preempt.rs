//! Which workloads of lower priority give way to one that fits nowhere, as kube-scheduler chooses them.

use itertools::Itertools;

use super::scheduler::Arrival;
use crate::engine::{
    budget::*,
    rules::{self, Question},
    state::*,
};

/// Nodes on which a preemption would work are compared until there are this many.
const MOST_CANDIDATES: usize = 16;

/// The node whose most important victim matters least, and then the one with the fewest. Nothing changes.
pub fn victims(
    state: &mut State,
    arrival: &Arrival,
    question: &Question,
    nodes: Vec<NodeId>,
    budget: &mut Budget,
) -> Option<(NodeId, Vec<WorkloadId>)> {
    let candidates =
        nodes.into_iter().filter_map(|node| Some((node, victims_on(state, arrival, question, node, budget)?)));
    let candidates = Vec::from_iter(candidates.take(MOST_CANDIDATES));
    let priorities = |ids: &[WorkloadId]| Vec::from_iter(ids.iter().map(|id| i64::from(priority(state, *id))));
    candidates.into_iter().min_by_key(|(_, ids)| {
        let priorities = priorities(ids);
        (priorities.iter().max().copied(), ids.len(), priorities.iter().sum::<i64>())
    })
}

fn priority(state: &State, id: WorkloadId) -> i32 {
    state.workload(id).need.shape.priority
}

fn victims_on(
    state: &mut State,
    arrival: &Arrival,
    question: &Question,
    node: NodeId,
    budget: &mut Budget,
) -> Option<Vec<WorkloadId>> {
    let other = state.node(node);
    budget.spend(1 + other.residents.len() / 4);
    let lower = other.residents.iter().copied().filter(|id| arrival.outranks(priority(state, *id)));
    let lower = lower.collect_vec();
    let frees = |part: &Part| -> i128 {
        lower.iter().map(|id| state.workload(*id).need.primary.amount(part.column, other.lists_pods)).sum()
    };
    let mut parts = arrival.demand().on(other.lists_pods).iter();
    if lower.is_empty() || parts.any(|part| state.ledger().vacant_on(node, part.column) + frees(part) < part.amount) {
        return None;
    }
    budget.spend(4 * MOVE_COST * lower.len());
    state.fewest_victims(lower, |state| state.has_room(node, arrival.demand()) && rules::allows(state, question, node))
}
