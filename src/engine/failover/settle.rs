//! Brings the plans back in line with the facts: withdraws cover that no longer holds, keeps room for displaced
//! workloads, and covers what can be covered.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    choose::{can_take, fits_anywhere},
    repair::{MOST_ROUNDS, cover, in_the_way, pin, withdraw_disturbed},
    tend::{gather_plans, spread_out},
};
use crate::engine::{
    budget::*,
    rules::{self, Plan, Question},
    state::*,
};
use crate::model::{Cover, Gap, Name, NodeState, Recovery};

/// The most that one workload's search may take out of a retry's budget.
const SEARCH_UNITS: u32 = 200_000;
/// What every mirror gets for moving other plans' entries out of its way.
const MIRROR_UNITS: u32 = 2_000;

/// For spreading plans again once a node has come, or gathering them once reports have filled the cluster.
const SPREADING_UNITS: u32 = 32_000;

/// How much search a write can afford before it is answered.
#[derive(Clone, Copy)]
pub enum Effort {
    /// A placement that ignored the promise. There may be thousands in a row.
    Emergency,
    /// A release, or another write that shares its batch with placements.
    Brief,
    /// A report, a policy or a question.
    Thorough,
}

pub struct Waiting {
    pub id: WorkloadId,
    pub hint: Option<NodeId>,
    /// It had cover before the edits, so it is served first.
    pub was_covered: bool,
}

/// Failures that hold for every workload of the same shape, domain and group while room only shrinks.
#[derive(Default)]
pub struct Failures {
    /// Each with the version of the counts, for a workload whose rules are not monotone.
    by_plan: HashMap<(Class, Loss, Name), (Gap, u64)>,
    fits_nowhere: HashMap<(Class, Name), bool>,
}

pub fn settle(state: &mut State, effort: Effort) {
    state.prepare_indexes();
    state.hand_out_devices();
    let (mut waiting, doubted) = review_workloads(state);
    state.disturb_if_nodes_changed();
    let doubts = state.take_doubts();
    review_nodes(state, doubts.nodes, &mut waiting);
    waiting.extend(withdraw_disturbed(state).into_iter().map(Waiting::again));
    let mut retry = state.retry();
    // Cover that is withdrawn frees room in a plan, too.
    if doubts.room_appeared || waiting.iter().any(|each| each.was_covered) {
        retry.left = state.uncovered().len();
    }
    if matches!(effort, Effort::Thorough) && doubts.room_appeared && 2 * doubted < state.workload_count() {
        spread_out(state, Budget::new(if doubts.node_opened { SPREADING_UNITS } else { SPREADING_UNITS / 64 }));
    }
    if matches!(effort, Effort::Thorough) && doubted > 0 && 2 * doubted < state.workload_count() {
        gather_plans(state, Budget::new(SPREADING_UNITS));
    }
    for (id, node) in doubts.hints {
        follow_hint(state, id, node);
    }
    order(state, &mut waiting, true);
    let failed = cover_directly(state, waiting);

    let mut budget = Budget::new(match effort {
        Effort::Thorough => 4_000_000,
        Effort::Emergency | Effort::Brief if state.node_count() <= 64 => 1_000_000,
        Effort::Brief => 50_000,
        Effort::Emergency => 1_000,
    });
    let mut failures = Failures::default();
    for id in failed {
        if budget.is_spent() {
            retry.left = state.uncovered().len();
            break;
        }
        search_for(state, id, &mut failures, &mut budget);
    }
    while retry.left > 0 && !budget.is_spent() {
        let Some(&id) = state.uncovered().range(retry.next..).next().or(state.uncovered().first()) else { break };
        retry = Retry { next: WorkloadId::at(id.index() + 1), left: retry.left - 1 };
        search_for(state, id, &mut failures, &mut budget);
    }
    steady(state, &mut budget);
    state.set_retry(Retry { left: retry.left.min(state.uncovered().len()), ..retry });
}

/// Ends a round of planning, which may have broken cover that relies on counts.
pub fn steady(state: &mut State, budget: &mut Budget) {
    for _ in 0..MOST_ROUNDS {
        let withdrawn = withdraw_disturbed(state);
        if withdrawn.is_empty() {
            return;
        }
        for id in cover_directly(state, withdrawn.into_iter().map(Waiting::again).collect()) {
            search_for(state, id, &mut Failures::default(), budget);
        }
    }
    withdraw_disturbed(state);
}

impl Waiting {
    fn again(id: WorkloadId) -> Self {
        Self { id, hint: None, was_covered: true }
    }
}

/// Mirrors first, as they have no choice; then those that had cover; then by priority, with those that follow others
/// last; then by size.
pub fn order(state: &State, waiting: &mut [Waiting], largest_first: bool) {
    waiting.sort_by_cached_key(|each| {
        let need = &state.workload(each.id).need;
        let size = state.size_of(&need.sent).to_bits();
        let by_size = if largest_first { !size } else { size };
        let (scheduling, domain) = (need.shape.scheduling(), state.home(each.id).domain);
        let rank = (Reverse(need.shape.priority), !scheduling.affinity.is_empty(), by_size);
        (need.recovery() != Recovery::Mirrored, Reverse(each.was_covered), domain, rank, each.id)
    });
}

/// Covers those that need no search, hints first. Returns those for which a search might do it.
pub fn cover_directly(state: &mut State, waiting: Vec<Waiting>) -> Vec<WorkloadId> {
    let mut failures = Failures::default();
    for each in &waiting {
        if state.workload(each.id).need.recovery() == Recovery::Mirrored {
            cover_mirror(state, each.id, &mut Budget::new(MIRROR_UNITS));
        } else if let Some(hint) = each.hint {
            follow_hint(state, each.id, hint);
        }
    }
    let mut failed = Vec::new();
    for Waiting { id, .. } in waiting {
        if state.is_interrupted() {
            break;
        }
        if state.workload(id).cover != Cover::Covered && state.workload(id).need.recovery() == Recovery::Restart {
            cover_restart(state, id, &mut failures, &mut Budget::new(0));
        }
        if state.workload(id).cover == Cover::Uncovered(Gap::Unknown) {
            failed.push(id);
        }
    }
    failed
}

pub fn search_for(state: &mut State, id: WorkloadId, failures: &mut Failures, budget: &mut Budget) {
    budget.spend(if state.is_interrupted() { budget.left() } else { 1 });
    let entry = state.workload(id);
    match (entry.cover, entry.need.recovery()) {
        (Cover::DISPLACED, Recovery::Restart) if entry.failover.is_none() => {
            budget.spend(state.node_span() / 64);
            let room = find_room_for_displaced(state, id, |state| &state.ledger().slack, true);
            state.set_failover(id, room, Cover::DISPLACED);
        }
        (Cover::Covered | Cover::Exempt | Cover::DISPLACED, _) => {}
        (_, Recovery::Mirrored) => budget.lend(SEARCH_UNITS, |budget| cover_mirror(state, id, budget)),
        _ => budget.lend(SEARCH_UNITS, |budget| cover_restart(state, id, failures, budget)),
    }
}

/// Also returns how many it looked at.
fn review_workloads(state: &mut State) -> (Vec<Waiting>, usize) {
    let doubted = state.take_doubted_workloads();
    let (mut waiting, mut displaced) = (Vec::new(), Vec::new());
    for &(id, was_covered) in &doubted {
        let entry = state.workload(id);
        let (recovery, failover, cover) = (entry.need.recovery(), entry.failover, entry.cover);
        let eligible = failover.filter(|failover| rules::is_eligible(state, id, *failover));
        if recovery == Recovery::None {
            state.set_failover(id, None, Cover::Exempt);
        } else if state.home(id).facts.state == NodeState::Offline {
            if recovery == Recovery::Mirrored || (cover == Cover::DISPLACED && eligible.is_some()) {
                state.set_failover(id, failover, Cover::DISPLACED);
            } else {
                state.set_failover(id, None, Cover::DISPLACED);
                displaced.push(Waiting { id, hint: eligible, was_covered });
            }
        } else if !state.checks_failover() {
            state.set_failover(id, failover.filter(|_| recovery == Recovery::Mirrored), Cover::Exempt);
        } else if cover != Cover::Covered
            || !state.has_failover_devices(id)
            || !eligible.is_some_and(|failover| rules::allows_in_plan(state, id, failover))
        {
            withdraw_cover(state, id);
            waiting.push(Waiting { id, hint: eligible, was_covered });
        }
    }
    hold_room_for_displaced(state, displaced);
    for &(id, _) in &doubted {
        let entry = state.workload(id);
        let kept = entry.failover.filter(|_| entry.cover == Cover::DISPLACED);
        for node in [entry.node].into_iter().chain(kept) {
            for unseated in state.unseated_by(id, node) {
                withdraw_cover(state, unseated);
                waiting.push(Waiting::again(unseated));
            }
        }
    }
    (waiting, doubted.len())
}

/// Gives newly displaced workloads their room: where they were promised it, unless another has it already.
///
/// Spread and affinity hold for a plan as a whole, so they are asked only once all have their room, and only if all of
/// the domain is down. Its nodes are seldom seen to go at once, and whoever left the plan meanwhile might not get back in.
fn hold_room_for_displaced(state: &mut State, mut displaced: Vec<Waiting>) {
    order(state, &mut displaced, true);
    for &Waiting { id, hint, .. } in &displaced {
        let promised = hint.filter(|node| {
            state.fits(*node, &state.workload(id).need.sent)
                && rules::may_come_to_allow(state, &as_it_is(state, id), *node)
        });
        state.set_failover(id, promised, Cover::DISPLACED);
        state.doubt_nodes(promised);
    }
    let mut is_whole = HashMap::default();
    displaced.retain(|&Waiting { id, .. }| {
        let Some(node) = state.workload(id).failover else { return true };
        let is_barred = !rules::allows(state, &as_it_is(state, id), node)
            && *is_whole.entry(state.loss_of(id)).or_insert_with_key(|loss| state.has_happened(*loss));
        if is_barred {
            state.set_failover(id, None, Cover::DISPLACED);
        }
        is_barred
    });
    for Waiting { id, .. } in displaced {
        let harmless = find_room_for_displaced(state, id, |state| &state.ledger().slack, true);
        let room = harmless.or_else(|| find_room_for_displaced(state, id, |state| &state.ledger().free, false));
        state.set_failover(id, room, Cover::DISPLACED);
        state.doubt_nodes(room);
    }
}

fn can_hold_displaced(state: &State, id: WorkloadId, node: NodeId) -> bool {
    rules::is_eligible(state, id, node)
        && state.fits(node, &state.workload(id).need.sent)
        && rules::allows(state, &as_it_is(state, id), node)
}

/// For a displaced workload, beside what runs now and the others that have room held.
fn as_it_is(state: &State, id: WorkloadId) -> Question<'_> {
    Question { loss: None, ..Question::about(state, id, Plan::Ignored) }
}

fn find_room_for_displaced(
    state: &mut State,
    id: WorkloadId,
    index: fn(&State) -> &RoomIndex,
    harmless: bool,
) -> Option<NodeId> {
    let (candidates, need) = (rules::candidates(state, id, Plan::Yielding), &state.workload(id).need);
    let costs_no_cover =
        |node: NodeId| state.fits_beside_reserve(node, &need.restart) && state.unseated_by(id, node).is_empty();
    let mut nodes = index(state).scan(&candidates, state.sought(&need.sent), ScanOrder::IN_ORDER);
    nodes.find(|node| can_hold_displaced(state, id, *node) && (!harmless || costs_no_cover(*node)))
}

/// Withdraws cover from as few workloads as it takes for each doubted node to hold what is sent to it.
fn review_nodes(state: &mut State, nodes: Vec<NodeId>, waiting: &mut Vec<Waiting>) {
    let nodes = nodes.into_iter().filter(|it| !state.node(*it).banks.is_empty() || state.is_overpromised(*it));
    for node in nodes.sorted_unstable().dedup() {
        for domain in state.overfull_plans(node, usize::MAX).into_iter().flatten() {
            // What cannot be arranged is withdrawn below.
            let _ = state.rearrange_plan(node, domain);
            while let Some(id) = in_the_way(state, node, domain).first().copied() {
                withdraw_cover(state, id);
                waiting.push(Waiting::again(id));
            }
        }
    }
}

pub fn withdraw_cover(state: &mut State, id: WorkloadId) {
    let entry = state.workload(id);
    let secondary = entry.failover.filter(|_| entry.need.recovery() == Recovery::Mirrored);
    state.set_failover(id, secondary, Cover::Uncovered(Gap::Unknown));
}

fn follow_hint(state: &mut State, id: WorkloadId, node: NodeId) {
    let entry = state.workload(id);
    let movable =
        entry.need.recovery() == Recovery::Restart && !matches!(entry.cover, Cover::Exempt | Cover::DISPLACED);
    if movable && rules::is_eligible(state, id, node) && can_take(state, id, node) {
        state.set_failover(id, Some(node), Cover::Covered);
    }
}

fn cover_mirror(state: &mut State, id: WorkloadId, budget: &mut Budget) {
    let failover = state.workload(id).failover;
    let blocked = |node: NodeId| {
        !rules::allows_failover(state, id, node, Plan::Standing)
            || state.rivals(id, node).any(|rival| state.workload(rival).need.recovery() == Recovery::Mirrored)
    };
    let gap = match failover.filter(|node| rules::is_eligible(state, id, *node) && !blocked(*node)) {
        None => Gap::NoEligibleNode,
        Some(node) => match pin(state, id, node, budget) {
            Ok(()) => return,
            Err(blocked) => gap_for(blocked.stuck),
        },
    };
    state.set_failover(id, failover, Cover::Uncovered(gap));
}

fn cover_restart(state: &mut State, id: WorkloadId, failures: &mut Failures, budget: &mut Budget) {
    let (class, group) = (state.class_of(id), state.home(id).facts.group.clone());
    let (key, question) = ((class, state.loss_of(id), group.clone()), Question::about(state, id, Plan::Standing));
    let (assumed, is_unbound) = (question.assumptions(state), question.bindings.uncached.is_empty() && class.1 == 0);
    let version = |state: &State| if assumed.monotone { 0 } else { state.census().version() };
    let gap = match failures.by_plan.get(&key).filter(|(_, known)| *known == version(state)) {
        Some((gap, _)) => *gap,
        None => {
            // What the other workloads leave open depends on the domain that is lost.
            let nowhere = is_unbound
                && *failures.fits_nowhere.entry((class, group)).or_insert_with(|| !fits_anywhere(state, id, None));
            let result = if nowhere { Err(Stuck::Proved) } else { cover(state, id, budget) };
            let Err(stuck) = result else { return };
            let candidates = rules::candidates(state, id, Plan::Standing);
            let is_open = |node: NodeId| rules::allows_in_plan(state, id, node);
            let gap = if candidates.iter().any(is_open) { gap_for(stuck) } else { Gap::NoEligibleNode };
            failures.by_plan.insert(key, (gap, version(state)));
            gap
        }
    };
    state.set_failover(id, None, Cover::Uncovered(gap));
}

fn gap_for(stuck: Stuck) -> Gap {
    match stuck {
        Stuck::Proved => Gap::NoRoom,
        Stuck::GaveUp => Gap::Unknown,
    }
}
