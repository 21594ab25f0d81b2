//! Changes one plan as little as it can: a direct move, then one ejection, and only then a new solution.
//!
//! Where the rules let plans be taken for independent, a failure is a proof once each disturbed plan has been searched
//! to the end.

use std::sync::Arc;

use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use super::{
    Blocked,
    choose::{choose_failover, fits_anywhere},
    packer::solve_plan,
    settle::withdraw_cover,
};
use crate::engine::{budget::*, rules, state::*};
use crate::model::Cover;

/// A node's inflows are read in a row, far more cheaply than they are looked up.
const INFLOWS_PER_UNIT: usize = 8;
const EJECTION_NODES: usize = 8;
/// Covering one workload again can cost another its cover, where rules count. This often it is worth going on.
pub const MOST_ROUNDS: usize = 4;

/// Finds a failover node for a `restart` workload that has none. A spent budget still allows a direct move.
pub fn cover(state: &mut State, id: WorkloadId, budget: &mut Budget) -> Result<(), Stuck> {
    if move_directly(state, id, budget) {
        return Ok(());
    }
    let domain = state.home(id).domain;
    if !fits_anywhere(state, id, Some(state.loss_of(id))) {
        return Err(Stuck::Proved);
    }
    if move_by_ejecting(state, id, budget) {
        return Ok(());
    }
    solve_plan(state, domain, &state.home(id).facts.group.clone(), &[id], 0, budget)
}

/// Covers a mirror on its secondary, moving `restart` workloads out of its way. On failure nothing changes.
pub fn pin(state: &mut State, id: WorkloadId, secondary: NodeId, budget: &mut Budget) -> Result<(), Blocked> {
    let mark = state.mark();
    let rivals = state.rivals(id, secondary).sorted_unstable().dedup().collect();
    state.set_failover(id, Some(secondary), Cover::Covered);
    clear_the_way(state, secondary, rivals, budget).inspect_err(|_| state.roll_back(mark))
}

/// Fails if it is plain without trying that the node cannot take `parts`: mirrors are in the way, or more plans
/// than the budget could repair.
pub fn foresee(state: &State, node: NodeId, parts: &[Part], budget: &mut Budget) -> Result<(), Blocked> {
    let other = state.node(node);
    let left: SmallVec<[_; 4]> =
        parts.iter().map(|part| (part.column, state.ledger().free_on(node, part.column) - part.amount)).collect();
    let overfull =
        other.inflows.iter().filter(|(_, inflow)| left.iter().any(|(column, left)| inflow.load(*column) > *left));
    let affordable = budget.repairs_left();
    let overfull: SmallVec<[_; 16]> = overfull.take(affordable + 1).collect();
    budget.spend(8 + other.inflows.len() / INFLOWS_PER_UNIT);
    if overfull.len() > affordable {
        return Err(Blocked::by_too_many());
    }
    let stuck_mirrors = overfull.into_iter().filter(|(_, inflow)| inflow.mirrors > 0).filter_map(|(_, inflow)| {
        let mirrors = inflow.members.iter().copied().filter(|id| !state.is_movable(*id));
        left.iter().find_map(|(column, left)| {
            let sent = |id: &WorkloadId| state.workload(*id).need.sent.amount(*column, other.lists_pods);
            let largest = || mirrors.clone().max_by_key(|id| (sent(id), *id));
            (mirrors.clone().map(|id| sent(&id)).sum::<i128>() > *left).then(largest)?
        })
    });
    stuck_mirrors.min().map_or(Ok(()), |mirror| {
        budget.spend(MOVE_COST);
        Err(blocked_by(state, mirror, Stuck::Proved))
    })
}

/// Finds other failover nodes for the `unseated`, and for whatever no longer fits on `node`.
pub fn clear_the_way(
    state: &mut State,
    node: NodeId,
    unseated: Vec<WorkloadId>,
    budget: &mut Budget,
) -> Result<(), Blocked> {
    if let Some(mirror) = unseated.iter().find(|id| !state.is_movable(**id)) {
        return Err(blocked_by(state, *mirror, Stuck::Proved));
    }
    unseated.iter().for_each(|id| state.set_failover(*id, None, Cover::Exempt));
    if state.is_overpromised(node) {
        // Repairs that cannot be finished would only be undone, so a spare is given up on early.
        let affordable = budget.repairs_left();
        budget.spend(state.node(node).inflows.len() / INFLOWS_PER_UNIT);
        for domain in state.overfull_plans(node, affordable).ok_or_else(Blocked::by_too_many)? {
            budget.repair(|budget| relieve(state, node, domain, budget))?;
        }
    }
    for id in unseated {
        let result = if budget.is_spent() { Err(Stuck::GaveUp) } else { cover(state, id, budget) };
        result.map_err(|stuck| blocked_by(state, id, stuck))?;
    }
    Ok(())
}

/// Withdraws the cover that the changes to the counts have broken, and returns whose it was.
pub fn withdraw_disturbed(state: &mut State) -> Vec<WorkloadId> {
    let mut withdrawn = Vec::new();
    loop {
        let runs = state.take_disturbed();
        if runs.is_empty() {
            return withdrawn;
        }
        for (key, run) in runs {
            while let Some(id) = state.census().tally(key).first_of(run)
                && state.workload(id).failover.is_some_and(|node| !rules::allows_in_plan(state, id, node))
            {
                withdraw_cover(state, id);
                withdrawn.push(id);
            }
        }
    }
}

/// Covers again all that a placement has disturbed. After a failure the caller must roll back.
pub fn restore(state: &mut State, budget: &mut Budget) -> Result<(), Blocked> {
    for round in 0.. {
        let withdrawn = withdraw_disturbed(state);
        if withdrawn.is_empty() {
            break;
        }
        for id in withdrawn {
            let result = match state.workload(id).cover {
                Cover::Covered => Ok(()),
                _ if round == MOST_ROUNDS || budget.is_spent() || !state.is_movable(id) => Err(Stuck::GaveUp),
                _ => cover(state, id, budget),
            };
            result.map_err(|stuck| blocked_by(state, id, stuck))?;
        }
    }
    Ok(())
}

/// The members of an overfull inflow that could ease it, best first: movable ones, and of those the smallest
/// that is enough, or else the largest.
pub fn in_the_way(state: &State, node: NodeId, domain: DomainId) -> SmallVec<[WorkloadId; 8]> {
    let other = state.node(node);
    let Some(inflow) = other.inflows.get(&domain) else { return SmallVec::new() };
    let on_device =
        || other.device_excess(inflow).map(|(column, device, excess)| (column, Some(device), excess.into()));
    let in_sum = state.excess(node, inflow).map(|(column, excess)| (column, None, excess));
    let Some((column, device, excess)) = in_sum.or_else(on_device) else { return SmallVec::new() };
    let name = &state.ledger().columns[column].name;
    let mut ranked: SmallVec<[_; 8]> = (inflow.members.iter())
        .filter(|id| device.is_none_or(|device| state.workload(**id).planned_devices().of(name).contains(&device)))
        .map(|id| (*id, state.workload(*id).need.sent.amount(column, other.lists_pods)))
        .filter(|(_, amount)| *amount > 0)
        .map(|(id, amount)| (!state.is_movable(id), amount < excess, (amount - excess).abs(), id))
        .collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., id)| id).collect()
}

fn relieve(state: &mut State, node: NodeId, domain: DomainId, budget: &mut Budget) -> Result<(), Blocked> {
    loop {
        let is_short_in_sum = state.node(node).inflows.get(&domain).is_some_and(|it| state.excess(node, it).is_some());
        let arranged = if is_short_in_sum { Ok(()) } else { state.rearrange_plan(node, domain) };
        let mut ids = in_the_way(state, node, domain);
        let Some(&first) = ids.first() else { return Ok(()) };
        ids.retain(|id| state.is_movable(*id));
        if ids.is_empty() {
            // On a device, a mirror might make way by taking that of another workload.
            return Err(blocked_by(state, first, if arranged.is_ok() { Stuck::Proved } else { Stuck::GaveUp }));
        }
        let mut unmoved = SmallVec::new();
        if ids.iter().any(|id| move_unless_like(state, *id, &mut unmoved, budget)) {
            continue;
        }
        if let Some(homeless) =
            ids.iter().find(|id| !budget.is_spent() && !fits_anywhere(state, **id, Some(state.loss_of(**id))))
        {
            return Err(blocked_by(state, *homeless, Stuck::Proved));
        }
        if !move_by_ejecting(state, first, budget) {
            let group = state.node(node).facts.group.clone();
            solve_plan(state, domain, &group, &[], 0, budget).map_err(|stuck| blocked_by(state, first, stuck))?;
        }
    }
}

fn move_directly(state: &mut State, id: WorkloadId, budget: &mut Budget) -> bool {
    let failover = choose_failover(state, id, budget);
    if failover.is_some() {
        state.set_failover(id, failover, Cover::Covered);
    }
    failover.is_some()
}

/// Skips a workload that is at least as hard to move as one that found no way off the same node, which has cost a
/// scan of the whole cluster.
fn move_unless_like(
    state: &mut State,
    id: WorkloadId,
    unmoved: &mut SmallVec<[Arc<Need>; 8]>,
    budget: &mut Budget,
) -> bool {
    if budget.is_spent() || unmoved.iter().any(|other| state.workload(id).need.is_as_hard_to_send_as(other)) {
        return false;
    }
    move_directly(state, id, budget) || {
        unmoved.push(state.workload(id).need.clone());
        false
    }
}

/// Makes room on a node by sending some of the plan's other workloads elsewhere.
fn move_by_ejecting(state: &mut State, id: WorkloadId, budget: &mut Budget) -> bool {
    if budget.is_spent() {
        return false;
    }
    let (candidates, domain, scan_order) = (
        rules::candidates(state, id, rules::Plan::Standing),
        state.home(id).domain,
        ScanOrder::scattered(state.roll()),
    );
    let (need, present) = (state.workload(id).need.clone(), state.workload(id).failover);
    let mut scan = state.ledger().free.scan(&candidates, state.sought(&need.sent), scan_order);
    let is_open =
        |it: NodeId| Some(it) != present && state.fits(it, &need.sent) && rules::allows_in_plan(state, id, it);
    let nodes: SmallVec<[_; EJECTION_NODES]> = scan.by_ref().filter(|it| is_open(*it)).take(EJECTION_NODES).collect();
    budget.spend(scan.cost());
    drop(scan);
    nodes.into_iter().any(|node| {
        let mut unmoved = smallvec![need.clone()];
        let mark = state.mark();
        state.set_failover(id, Some(node), Cover::Covered);
        budget.spend(2 * MOVE_COST);
        loop {
            let others = in_the_way(state, node, domain);
            if others.is_empty() {
                return true;
            }
            let eject =
                |other| other != id && state.is_movable(other) && move_unless_like(state, other, &mut unmoved, budget);
            if !others.into_iter().any(eject) {
                state.roll_back(mark);
                return false;
            }
        }
    })
}

fn blocked_by(state: &State, victim: WorkloadId, stuck: Stuck) -> Blocked {
    Blocked { stuck, victim: Some(state.workload(victim).record.name.clone()) }
}
