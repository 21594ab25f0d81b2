//! Places all of a request's workloads or none: largest first, and for small requests with backtracking.

use std::sync::Arc;

use super::{
    Member, Refusal,
    bounds::is_beyond_bounds,
    explain::{explain, explain_misfit},
    place::{Attempts, admits, ask, attempt, force, search, spot},
};
use crate::engine::{
    budget::*,
    failover::{Effort, gather_plans, settle},
    rules,
    state::*,
};
use crate::model::{Name, Placement, Recovery, Strategy};

/// For each workload that is placed, so that the pass ends before the last tenth of the room is gone.
const GATHERING_UNITS: u32 = 1_500;
const LARGEST_BACKTRACKED: usize = 64;
const BACKTRACKING_UNITS: u32 = 400_000;

/// The placement step. The members' names must be free. A refusal changes nothing.
pub fn place(state: &mut State, members: &[Member], strategy: Strategy) -> Result<Vec<Placement>, Refusal> {
    let order = largest_first(state, members);
    let mut ids = vec![WorkloadId::default(); members.len()];
    let Err((failed, mut refusal)) = place_greedily(state, members, &order, strategy, &mut ids) else {
        return Ok(spots(state, &ids));
    };
    // Unless it is monotone, a rule may allow a member only once another has been placed.
    let needs = Vec::from_iter(members.chunk_by(is_alike).filter_map(|alike| state.need(&alike[0].workload.shape)));
    let assumed = needs.iter().fold(state.assumptions(), |all, need| all.and(need.bindings.assumptions));
    refusal.proven &= failed == 0 && (members.len() == 1 || assumed.monotone);
    if !refusal.proven && is_beyond_bounds(state, members, assumed.monotone) {
        refusal.prove();
    }
    if refusal.proven || members.len() == 1 {
        return Err(refusal);
    }
    if strategy != Strategy::Packed && place_greedily(state, members, &order, Strategy::Packed, &mut ids).is_ok() {
        return Ok(spots(state, &ids));
    }
    let mark = state.mark();
    let alone = place_greedily(state, members, &order[failed..=failed], strategy, &mut ids);
    state.roll_back(mark);
    if assumed.monotone && alone.is_err_and(|(_, alone)| alone.proven) {
        refusal.prove();
    } else if members.len() <= LARGEST_BACKTRACKED {
        match backtrack(state, members, &order, NodeId::default(), &mut ids, &mut Budget::new(BACKTRACKING_UNITS)) {
            Ok(()) => return Ok(spots(state, &ids)),
            // Each member takes the first device that works, and is not tried on another for the sake of the next.
            Err(Stuck::Proved)
                if assumed.monotone && assumed.symmetric && !needs.iter().any(|it| it.primary.has_shares()) =>
            {
                refusal.prove()
            }
            Err(_) => {}
        }
    }
    Err(refusal)
}

/// Places the members wherever they fit, and keeps the promise only as far as that allows. Also returns the
/// workloads that lose their cover.
pub fn place_in_emergency(
    state: &mut State,
    members: &[Member],
    strategy: Strategy,
) -> Result<(Vec<Placement>, Vec<Name>), Refusal> {
    // Where cover is already short, a checked attempt would mostly spend its whole budget and fail.
    let tries_checked = state.degraded().is_empty() || state.node_count() <= 64;
    if tries_checked && let Ok(spots) = place(state, members, strategy) {
        return Ok((spots, Vec::new()));
    }
    let (mark, order) = (state.mark(), largest_first(state, members));
    let mut ids = vec![WorkloadId::default(); members.len()];
    let mut first_refusal = None;
    for strategy in [strategy, Strategy::Packed] {
        let failed = order.iter().position(|index| {
            let id = ask(state, &members[*index], strategy).and_then(|ask| force(state, &ask));
            id.map(|id| ids[*index] = id).is_none()
        });
        let Some(failed) = failed else {
            settle(state, Effort::Emergency);
            return Ok((spots(state, &ids), state.uncovered_since(mark)));
        };
        first_refusal = first_refusal.or_else(|| Some(explain_misfit(state, &members[order[failed]], failed == 0)));
        state.roll_back(mark);
        state.take_doubts();
    }
    Err(first_refusal.expect("a strategy has failed"))
}

pub fn largest_first(state: &mut State, members: &[Member]) -> Vec<usize> {
    let mut order: Vec<_> = (0..members.len()).collect();
    if members.windows(2).any(|pair| !is_alike(&pair[0], &pair[1])) {
        // Those with few nodes to choose from go before those that could take their room, and after those that they follow.
        order.sort_by_cached_key(|index| {
            let ask = ask(state, &members[*index], Strategy::Balanced);
            let follows = !members[*index].workload.shape.scheduling().affinity.is_empty();
            ask.map(|ask| (follows, ask.allowed.len(), !state.size_of(&ask.need.primary).to_bits()))
        });
    }
    order
}

/// On failure: how many were placed before it, and why the next was not.
fn place_greedily(
    state: &mut State,
    members: &[Member],
    order: &[usize],
    strategy: Strategy,
    ids: &mut [WorkloadId],
) -> Result<(), (usize, Refusal)> {
    let mark = state.mark();
    for (placed, index) in order.iter().enumerate() {
        let member = &members[*index];
        match ask(state, member, strategy).ok_or_else(Attempts::default).and_then(|ask| search(state, &ask)) {
            Ok(id) => {
                ids[*index] = id;
                gather_plans(state, Budget::new(GATHERING_UNITS));
            }
            Err(attempts) => {
                let refusal = explain(state, member, &attempts);
                state.roll_back(mark);
                return Err((placed, refusal));
            }
        }
    }
    Ok(())
}

/// Tries every arrangement of the members in `order`, the first of them on nodes from `first_node` up.
fn backtrack(
    state: &mut State,
    members: &[Member],
    order: &[usize],
    first_node: NodeId,
    ids: &mut [WorkloadId],
    budget: &mut Budget,
) -> Result<(), Stuck> {
    let Some((&index, rest)) = order.split_first() else { return Ok(()) };
    let Some(ask) = ask(state, &members[index], Strategy::Packed) else { return Err(Stuck::Proved) };
    let fitting = state.ledger().vacant().scan(&ask.allowed, state.sought(&ask.need.primary), ScanOrder::IN_ORDER);
    let nodes: Vec<_> = fitting.filter(|node| *node >= first_node && admits(state, &ask, *node)).collect();
    let secondaries: Vec<_> = if ask.need.recovery() == Recovery::Mirrored {
        let eligible = rules::eligible(state, &ask.need.bindings.failover, None);
        state.restrict(eligible, ask.member.nodes.as_ref()).iter().map(Some).collect()
    } else {
        vec![None]
    };
    budget.spend(ask.allowed.blocks() + nodes.len() + secondaries.len());
    // Equal members are interchangeable, so they take nodes in ascending order.
    let next_is_alike = rest.first().is_some_and(|next| is_alike(&members[index], &members[*next]))
        && ask.question().assumptions(state).monotone;
    let mut verdict = Stuck::Proved;
    for (node, secondary) in nodes.iter().flat_map(|node| secondaries.iter().map(|secondary| (*node, *secondary))) {
        if budget.is_spent() {
            return Err(Stuck::GaveUp);
        }
        let mark = state.mark();
        let result = attempt(state, &ask, node, secondary, budget).map_err(|blocked| blocked.stuck).and_then(|id| {
            ids[index] = id;
            backtrack(state, members, rest, if next_is_alike { node } else { NodeId::default() }, ids, budget)
        });
        let Err(stuck) = result else { return Ok(()) };
        verdict = verdict.and(stuck);
        state.roll_back(mark);
    }
    Err(verdict)
}

/// Read only once all are placed, because a later member can change an earlier one's failover node.
fn spots(state: &State, ids: &[WorkloadId]) -> Vec<Placement> {
    ids.iter().map(|id| spot(state, *id)).collect()
}

pub fn is_alike(a: &Member, b: &Member) -> bool {
    let same_nodes = match (&a.nodes, &b.nodes) {
        (Some(a), Some(b)) => Arc::ptr_eq(a, b) || a == b,
        (a, b) => a.is_none() && b.is_none(),
    };
    let (a, b) = (&a.workload, &b.workload);
    same_nodes && a.shape == b.shape && (a.namespace(), &a.details().labels) == (b.namespace(), &b.details().labels)
}
