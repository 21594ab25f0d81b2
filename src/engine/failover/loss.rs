//! Where the work on any set of nodes would go.
//!
//! The nodes become one failure domain, the ordinary planning covers it, and all that is undone. So the answer for a
//! covered domain is its standing plan, and the two can never disagree.

use std::collections::BTreeSet;

use std::collections::BTreeMap;

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    Obstacle,
    choose::can_take,
    obstacles,
    packer::solve_plan,
    settle::{Failures, Waiting, cover_directly, order, search_for, steady, withdraw_cover},
};
use crate::engine::{budget::*, rules, state::*};
use crate::model::{Cover, Devices, Gap, Name, Recovery};

const SEARCH_UNITS: u32 = 4_000_000;

#[derive(Clone, Copy)]
pub enum Approach<'a> {
    Search,
    /// Takes these moves, in name order, where they hold, and otherwise the standing plans and direct moves. It is
    /// brief, and proves nothing.
    Follow(&'a [(Name, Name)]),
}

/// Lists are in name order.
#[derive(Clone, Debug, Default)]
pub struct Relocation {
    /// Each workload that can move, and where to.
    pub moves: Vec<(Name, Name)>,
    /// For those that take devices there.
    pub devices: BTreeMap<Name, Devices>,
    pub stranded: Vec<Name>,
    /// For as many of those as a budget allows.
    pub obstacles: BTreeMap<Name, Obstacle>,
    /// Workloads that die with their node.
    pub lost: Vec<Name>,
    /// Either all can move, or it is proved that not all can.
    pub proven: bool,
}

/// Moves as many workloads off `nodes` as it can, using the reserve. Names that are no nodes are ignored.
pub fn relocation(state: &mut State, nodes: &BTreeSet<Name>, approach: Approach) -> Relocation {
    let nodes: Vec<_> = nodes.iter().filter_map(|name| state.find_node(name)).collect();
    let ids = nodes.iter().flat_map(|node| &state.node(*node).residents).copied().sorted_unstable();
    let mut relocation = state.supposing(|state| {
        state.suppose_lost(&nodes);
        state.prepare_indexes();
        state.disturb_if_nodes_changed();
        // What was released is only waiting to stop.
        let (released, ids): (Vec<_>, Vec<_>) =
            ids.into_iter().partition(|id| state.workload(*id).record.details().released);
        released.into_iter().for_each(|id| state.replace(id, None));
        let (protected, lost): (Vec<_>, Vec<_>) =
            ids.into_iter().partition(|id| state.workload(*id).need.recovery() != Recovery::None);
        let proven = plan_loss(state, &protected, approach);
        spare_the_preemptible(state, &protected);

        let name = |id: &WorkloadId| state.workload(*id).record.name.clone();
        let mut relocation = Relocation { lost: lost.iter().map(name).collect(), proven, ..Relocation::default() };
        for id in &protected {
            match destination(state, *id) {
                Some(node) => relocation.moves.push((name(id), state.node(node).facts.name.clone())),
                None => relocation.stranded.push(name(id)),
            }
            let devices = state.workload(*id).planned_devices();
            relocation.devices.extend((!devices.is_empty()).then(|| (name(id), devices.clone())));
        }
        let stranded = || protected.iter().filter(|id| destination(state, **id).is_none());
        relocation.obstacles = stranded().map(name).zip(obstacles(state, stranded().copied())).collect();
        relocation
    });
    relocation.moves.sort_unstable();
    relocation.stranded.sort_unstable();
    relocation.lost.sort_unstable();
    relocation
}

/// Plans each domain's displaced workloads together, if that finds room for one that has none and takes it from none. The
/// others may then have other failover nodes, so it is only for whoever starts them all. The caller settles.
pub fn rearrange_displaced(state: &mut State) {
    let is_displaced = |id: &WorkloadId| state.workload(*id).cover == Cover::DISPLACED && state.is_movable(*id);
    let displaced = state.uncovered().iter().copied().filter(is_displaced);
    let held = displaced.map(|id| (state.home(id).domain, id, state.workload(id).failover)).sorted_unstable();
    state.prepare_indexes();
    for held in held.as_slice().chunk_by(|a, b| a.0 == b.0).filter(|held| held.iter().any(|it| it.2.is_none())) {
        let _ = state.or_undo(|state| {
            held.iter().for_each(|(_, id, _)| withdraw_cover(state, *id));
            let waiting = held.iter().map(|&(_, id, hint)| Waiting { id, hint, was_covered: hint.is_some() });
            cover_loss(state, waiting.collect(), true);
            let (mut has_gained, mut has_lost) = (false, false);
            for &(_, id, former) in held {
                let room = destination(state, id);
                state.set_failover(id, room, Cover::DISPLACED);
                state.doubt_nodes(room);
                has_gained |= room.is_some() && former.is_none();
                has_lost |= room.is_none() && former.is_some();
            }
            (has_gained && !has_lost).then_some(()).ok_or(())
        });
    }
}

/// Sends workloads whose destination is short of vacant room to a node that has it, if there is one.
fn spare_the_preemptible(state: &mut State, ids: &[WorkloadId]) {
    let mut hopeless = HashSet::default();
    for &id in ids.iter().filter(|_| state.ledger().has_yielded()).collect_vec() {
        let (need, domain) = (state.workload(id).need.clone(), state.home(id).domain);
        let evicts = |state: &State, node: NodeId, times: i128| {
            let inflow = state.node(node).inflows.get(&domain);
            need.sent.on(state.node(node).lists_pods).iter().any(|part| {
                let sent = inflow.map_or(0, |inflow| inflow.load(part.column)) + times * part.amount;
                state.ledger().account(node, part.column).yielding > 0
                    && sent > state.ledger().vacant_on(node, part.column)
            })
        };
        let is_bound = !state.is_movable(id) || !rules::Question::about(state, id, rules::Plan::Standing).is_unbound();
        if is_bound
            || hopeless.contains(&state.class_of(id))
            || !destination(state, id).is_some_and(|it| evicts(state, it, 0))
        {
            continue;
        }
        let candidates = rules::candidates(state, id, rules::Plan::Standing);
        let mut nodes = state.ledger().vacant().scan(&candidates, state.sought(&need.sent), ScanOrder::IN_ORDER);
        let found = nodes
            .find(|node| state.has_room(*node, &need.sent) && !evicts(state, *node, 1) && can_take(state, id, *node));
        drop(nodes);
        match found {
            Some(node) => state.set_failover(id, Some(node), Cover::Covered),
            None => drop(hopeless.insert(state.class_of(id))),
        }
    }
}

/// Covers workloads of a supposed domain in the order that a certificate of several losses counts on, whatever their
/// plans were. It fails at the first that finds no room.
pub(super) fn cover_in_order(state: &mut State, mut ids: Vec<WorkloadId>) -> Result<(), (WorkloadId, Stuck)> {
    ids.sort_by_cached_key(|id| (state.rank_of(&state.workload(*id).need), state.workload(*id).record.name.clone()));
    state.reset_dice();
    let mut budget = Budget::new(SEARCH_UNITS);
    for &id in &ids {
        search_for(state, id, &mut Failures::default(), &mut budget);
        match state.workload(id).cover {
            Cover::Covered => {}
            // Where rules count, a later arrival might have helped.
            Cover::Uncovered(Gap::NoRoom | Gap::NoEligibleNode) if state.census().is_empty() => {
                return Err((id, Stuck::Proved));
            }
            _ => return Err((id, Stuck::GaveUp)),
        }
    }
    steady(state, &mut budget);
    ids.into_iter().find(|id| destination(state, *id).is_none()).map_or(Ok(()), |id| Err((id, Stuck::GaveUp)))
}

fn destination(state: &State, id: WorkloadId) -> Option<NodeId> {
    state.workload(id).failover.filter(|_| matches!(state.workload(id).cover, Cover::Covered | Cover::DISPLACED))
}

/// Returns whether the outcome is proved.
fn plan_loss(state: &mut State, ids: &[WorkloadId], approach: Approach) -> bool {
    let mut waiting = Vec::new();
    for &id in ids {
        let (hint, cover) = (state.workload(id).failover, state.workload(id).cover);
        if cover != Cover::DISPLACED || !hint.is_some_and(|node| has_room_held(state, id, node)) {
            withdraw_cover(state, id);
            waiting.push((id, hint, cover == Cover::Covered));
        }
    }
    if let Approach::Follow(moves) = approach {
        let waiting = waiting.into_iter().map(|(id, hint, was_covered)| {
            let given = moves.binary_search_by(|(name, _)| name.cmp(&state.workload(id).record.name)).ok();
            let given = given.and_then(|index| state.find_node(&moves[index].1));
            Waiting { id, hint: given.or(hint), was_covered: given.is_some() || (was_covered && moves.is_empty()) }
        });
        let mut waiting = Vec::from_iter(waiting);
        order(state, &mut waiting, true);
        cover_directly(state, waiting);
        steady(state, &mut Budget::new(0));
        return ids.iter().all(|id| destination(state, *id).is_some());
    }
    let start = state.mark();
    let run = |state: &mut State, follows_plans: bool| {
        state.roll_back(start);
        let waiting = waiting.iter().map(|&(id, hint, was_covered)| Waiting {
            id,
            hint: hint.filter(|_| follows_plans),
            was_covered: was_covered && follows_plans,
        });
        cover_loss(state, waiting.collect(), follows_plans)
    };
    let (stranded, proven) = run(state, true);
    if stranded.is_empty() {
        return true;
    }
    state.roll_back(start);
    let (promised, rest): (Vec<_>, Vec<_>) =
        waiting.iter().partition(|(id, _, was_covered)| *was_covered && !state.workload(*id).need.shape.node_only);
    let is_certain = !proven || state.policy().failures > 1;
    if is_certain && cover_in_order(state, promised.iter().map(|it: &&(WorkloadId, _, _)| it.0).collect()).is_ok() {
        let rest = rest.iter().map(|it| Waiting { id: it.0, hint: None, was_covered: false });
        let (left, _) = cover_loss(state, rest.collect(), true);
        if left.is_empty() || state.policy().failures > 1 {
            return proven || left.is_empty();
        }
    }
    // Not all fit, so the aim is now the count, for which the smallest go first.
    let (mut fewest, also_proven) = run(state, false);
    if fewest.len() >= stranded.len() {
        fewest = run(state, true).0;
    }
    strand_fewer(state, &fewest);
    steady(state, &mut Budget::new(0));
    proven || also_proven || ids.iter().all(|id| destination(state, *id).is_some())
}

fn has_room_held(state: &State, id: WorkloadId, node: NodeId) -> bool {
    let parts = state.workload(id).need.sent.on(state.node(node).lists_pods);
    rules::is_eligible(state, id, node)
        && rules::allows_failover(state, id, node, rules::Plan::Ignored)
        && parts.iter().all(|part| state.ledger().account(node, part.column).free >= 0)
        && state.node(node).banked(&state.workload(id).need.sent).all(|(part, bank)| {
            let mut own = state.workload(id).planned_devices().of(&state.ledger().columns[part.column].name);
            own.all(|number| bank.devices.get(number).is_some_and(|device| device.free() >= 0))
        })
}

/// Returns the stranded, and whether it is proved that some must be.
fn cover_loss(state: &mut State, mut waiting: Vec<Waiting>, largest_first: bool) -> (Vec<WorkloadId>, bool) {
    order(state, &mut waiting, largest_first);
    let mut stranded: Vec<_> = waiting.iter().map(|each| each.id).collect();
    let (mut failures, mut budget) = (Failures::default(), Budget::new(SEARCH_UNITS));
    for id in cover_directly(state, waiting) {
        search_for(state, id, &mut failures, &mut budget);
    }
    steady(state, &mut budget);
    stranded.retain(|id| destination(state, *id).is_none());
    let proven = stranded.iter().any(|id| state.workload(*id).cover != Cover::Uncovered(Gap::Unknown))
        || is_short_in_total(state, &stranded);
    (stranded, proven)
}

/// Whether the stranded need more of something than all survivors have left.
fn is_short_in_total(state: &State, stranded: &[WorkloadId]) -> bool {
    let Some(domain) = stranded.first().map(|id| state.home(*id).domain) else { return false };
    state.ledger().columns.iter().enumerate().any(|(index, column)| {
        let needed: i128 = stranded.iter().map(|id| state.workload(*id).need.sent.amount(index, false)).sum();
        let survivors =
            state.nodes().filter(|(id, node)| node.domain != domain && column.share_per_milli[id.index()] > 0.0);
        let left = survivors.map(|(id, node)| {
            (column.accounts[id.index()].free - node.inflows.get(&domain).map_or(0, |inflow| inflow.load(index))).max(0)
        });
        needed > left.sum()
    })
}

/// Searches each group for a plan that leaves fewer out, until there is none or the budget is spent.
fn strand_fewer(state: &mut State, stranded: &[WorkloadId]) {
    let Some(domain) = stranded.first().map(|id| state.home(*id).domain) else { return };
    let groups: BTreeSet<_> = stranded.iter().map(|id| state.home(*id).facts.group.clone()).collect();
    let mut budget = Budget::new(SEARCH_UNITS);
    for group in groups {
        loop {
            let nodes = state.domains().nodes(domain).iter().map(|node| state.node(*node));
            let residents =
                nodes.filter(|other| other.facts.group == group).flat_map(|other| &other.residents).copied();
            let left_out: Vec<_> =
                residents.filter(|id| state.is_movable(*id) && destination(state, *id).is_none()).collect();
            let fewer = left_out.len().checked_sub(1).ok_or(Stuck::Proved);
            if fewer.and_then(|skips| solve_plan(state, domain, &group, &left_out, skips, &mut budget)).is_err() {
                break;
            }
        }
    }
}
