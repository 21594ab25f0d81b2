//! Chooses a mirror's secondary.

use std::sync::Arc;

use super::{Blocked, repair::pin};
use crate::engine::{budget::*, rules, state::*};
use crate::model::{Cover, Name};

const SAMPLE: usize = 64;

/// Lower is better. Fields compare from the top, so their order is the policy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    needs_repair: bool,
    /// How many primaries of this shape the node could no longer take.
    lost_slots: u32,
    /// Shares, as bits. Spreading one domain's mirrors keeps every reserve small.
    load_from_domain: u32,
    replicas_held: u32,
    node: NodeId,
}

/// Gives a mirror a new secondary with which the promise holds, or failing that one where the replica fits
/// without costing any workload its cover. If there is none, the mirror keeps what it has.
pub fn replace_secondary(state: &mut State, workload: &str) -> Option<Name> {
    state.prepare_indexes();
    let id = state.find_workload(workload).filter(|id| state.workload(*id).cover != Cover::DISPLACED)?;
    let mark = state.mark();
    state.set_failover(id, None, Cover::Exempt);
    let [.., mut budget] = Budget::for_placement(state.node_count(), state.domains().len(), 1);
    if choose_secondary(state, id, None, &mut budget).is_err() {
        let replica = state.workload(id).need.replica.clone();
        let node = any_secondary(state, id, None).filter(|node| state.fits_beside_reserve(*node, &replica));
        if node.is_none() {
            state.roll_back(mark);
            return None;
        }
        state.set_failover(id, node, Cover::Exempt);
        state.doubt_workload(id);
    }
    state.placed(state.workload(id)).failover
}

pub fn choose_secondary(
    state: &mut State,
    id: WorkloadId,
    nodes: Option<&Arc<[Name]>>,
    budget: &mut Budget,
) -> Result<(), Blocked> {
    let mut verdict = Blocked { stuck: Stuck::Proved, victim: Some(state.workload(id).record.name.clone()) };
    let samples = state.node_count() > FULL_SCAN_NODES;
    for most in [SAMPLE, usize::MAX].into_iter().skip(usize::from(!samples)) {
        let mut ranked = secondaries(state, id, nodes, most, state.checks_failover());
        budget.spend(ranked.len() + state.node_span() / 64);
        while let Some(best) = (0..ranked.len()).min_by_key(|index| &ranked[*index]) {
            let Err(blocked) = mirror_on(state, id, ranked.swap_remove(best).node, budget) else { return Ok(()) };
            budget.spend(2 * MOVE_COST + ranked.len() / 8);
            verdict = Blocked { stuck: verdict.stuck.and(blocked.stuck), victim: blocked.victim.or(verdict.victim) };
            if budget.is_spent() {
                return Err(Blocked { stuck: Stuck::GaveUp, ..verdict });
            }
        }
    }
    Err(verdict)
}

/// The best node with room for the replica, whatever the promise says.
pub fn any_secondary(state: &mut State, id: WorkloadId, nodes: Option<&Arc<[Name]>>) -> Option<NodeId> {
    let most = if state.node_count() > FULL_SCAN_NODES { SAMPLE } else { usize::MAX };
    secondaries(state, id, nodes, most, false).into_iter().min().map(|rank| rank.node)
}

/// Makes `node` the secondary of a mirror that has none, or changes nothing.
pub fn mirror_on(state: &mut State, id: WorkloadId, node: NodeId, budget: &mut Budget) -> Result<(), Blocked> {
    if !rules::is_eligible(state, id, node) || !can_mirror(state, id, node, state.checks_failover()) {
        return Err(Blocked { stuck: Stuck::Proved, victim: Some(state.workload(id).record.name.clone()) });
    }
    if state.checks_failover() {
        return pin(state, id, node, budget);
    }
    state.set_failover(id, Some(node), Cover::Exempt);
    Ok(())
}

fn can_mirror(state: &State, id: WorkloadId, node: NodeId, with_failover: bool) -> bool {
    let need = &state.workload(id).need;
    state.has_room(node, &need.replica)
        && (!with_failover || state.fits(node, &need.sent))
        && rules::allows_failover(state, id, node, rules::Plan::Standing)
}

fn secondaries(
    state: &mut State,
    id: WorkloadId,
    nodes: Option<&Arc<[Name]>>,
    most: usize,
    with_failover: bool,
) -> Vec<Rank> {
    let (candidates, scan_order) =
        (rules::candidates(state, id, rules::Plan::Standing), ScanOrder::scattered(state.roll()));
    let (candidates, need) = (state.restrict(candidates, nodes), &state.workload(id).need);
    let mut sought = need.replica.on(false).to_vec();
    sought.extend(if with_failover { state.sought(&need.sent) } else { &[] });
    let roomy = state.ledger().free.scan(&candidates, &sought, scan_order);
    let open = roomy.filter(|node| can_mirror(state, id, *node, with_failover));
    open.take(most).map(|node| rank_secondary(state, id, node)).collect()
}

fn rank_secondary(state: &State, id: WorkloadId, node: NodeId) -> Rank {
    let (other, need) = (state.node(node), &state.workload(id).need);
    let inflow = other.inflows.get(&state.home(id).domain);
    let (mut slots_before, mut slots_after) = (f32::MAX, f32::MAX);
    let (mut load_from_domain, mut replicas_held) = (0.0_f32, 0.0_f32);
    for part in need.primary.on(other.lists_pods) {
        let account = state.ledger().account(node, part.column);
        let load = inflow.map_or(0, |inflow| inflow.load(part.column));
        let reserve = account.reserve.max(load + need.sent.amount(part.column, other.lists_pods));
        let after = account.free - need.replica.amount(part.column, false) - reserve;
        slots_before = slots_before.min(approximate(account.free - account.reserve) / part.approximate);
        slots_after = slots_after.min(approximate(after) / part.approximate);
        let per_milli = state.ledger().columns[part.column].share_per_milli[node.index()];
        load_from_domain += approximate(load) * per_milli;
        replicas_held += approximate(account.replicas) * per_milli;
    }
    // The margin keeps a count that rounding has put just under a whole number from losing a slot.
    let whole = |slots: f32| (slots + 1e-3) as u32;
    Rank {
        needs_repair: slots_after < 0.0,
        lost_slots: whole(slots_before) - whole(slots_after),
        load_from_domain: load_from_domain.to_bits(),
        replicas_held: replicas_held.to_bits(),
        node,
    }
}
