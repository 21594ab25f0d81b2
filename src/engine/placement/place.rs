//! The placement step: rank nodes first, then check the promise lazily, best first.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    Refusal,
    explain::explain,
    rank::{Room, rank, samples},
};
use crate::engine::{
    budget::*,
    failover::{
        Blocked, admit_losses, any_secondary, choose_secondary, clear_the_way, cover, foresee, mirror_on, restore,
    },
    rules::{self, Question},
    state::*,
};
use crate::model::{Cover, Devices, Name, NodeState, Placement, Recovery, Strategy, WhenDegraded, Workload};

/// A node that more plans than this rely on is a spare. It is repaired only when nothing else will do.
const SPARE_PLANS: usize = 64;
/// The best-ranked nodes are often those that hold the reserve, so after this many failures the search turns
/// to nodes that need no repair.
const RANKED_FAILURES: usize = 32;
const RANKED_FAILURES_WHEN_SAMPLING: usize = 4;
/// More than the budget among thousands of choices could try.
const LAST_RESORT_NODES: usize = 128;

/// One workload of a request.
#[derive(Clone)]
pub struct Member {
    pub workload: Arc<Workload>,
    /// Restricts where it is placed now: its node, and a mirror's secondary.
    pub nodes: Option<Arc<[Name]>>,
    pub(super) origin: Option<Origin>,
}

/// Where a workload that moves was.
#[derive(Clone, Copy)]
pub struct Origin {
    pub node: NodeId,
    /// The one that a mirror is to have.
    pub secondary: Option<NodeId>,
}

impl Member {
    pub fn new(workload: Arc<Workload>, nodes: Option<Arc<[Name]>>) -> Self {
        Self { workload, nodes, origin: None }
    }
}

/// A member in the engine's terms.
pub struct Ask<'a> {
    pub member: &'a Member,
    pub need: Arc<Need>,
    pub memberships: Memberships,
    pub allowed: Arc<NodeSet>,
    pub strategy: Strategy,
    /// The devices that it has, where it stays on its node.
    pub kept: Devices,
}

impl Ask<'_> {
    pub fn entry_on(&self, state: &State, node: NodeId) -> WorkloadEntry {
        let devices = state.pick_devices(node, &self.need.primary, &self.kept);
        WorkloadEntry { devices, ..WorkloadEntry::new(self.member.workload.clone(), self.need.clone(), node) }
    }

    /// A mirror that moves keeps its secondary, or swaps with it.
    pub fn secondary_for(&self, node: NodeId) -> Option<NodeId> {
        let origin = self.member.origin?;
        origin.secondary.map(|secondary| if secondary == node { origin.node } else { secondary })
    }
    pub fn question(&self) -> Question<'_> {
        Question::primary(&self.need.bindings, &self.memberships)
    }
}

/// What one search has learnt.
#[derive(Default)]
pub struct Attempts {
    pub by_node: HashMap<NodeId, Blocked>,
    /// Plans with no room for the workload, on whichever of their nodes it runs.
    pub full_plans: Vec<(DomainId, Name, Stuck)>,
    /// It would fit on other devices than those that it runs on.
    pub is_bound_to_devices: bool,
}

impl Attempts {
    fn rules_out(&self, state: &State, node: NodeId) -> bool {
        let other = state.node(node);
        self.by_node.contains_key(&node)
            || self.full_plans.iter().any(|(domain, group, _)| *domain == other.domain && *group == other.facts.group)
    }
}

/// Places a workload on the node, and a mirror's secondary, that the caller has chosen, if the promise holds
/// there. This is how a ranking from outside the engine uses it: offer candidates, best first.
pub fn place_at(
    state: &mut State,
    workload: Arc<Workload>,
    node: &str,
    secondary: Option<&str>,
    budget: &mut Budget,
) -> Result<Placement, Blocked> {
    let member = Member::new(workload, None);
    let misfit = || Blocked::own(Stuck::Proved);
    let ask = ask(state, &member, state.policy().strategy).ok_or_else(misfit)?;
    let find = |name: &str| state.find_node(name).ok_or_else(misfit);
    let (node, secondary) = (find(node)?, secondary.map(find).transpose()?);
    if !ask.allowed.contains(node) || !admits(state, &ask, node) {
        return Err(misfit());
    }
    let id = attempt(state, &ask, node, secondary, budget)?;
    Ok(spot(state, id))
}

/// Gives a workload a new record with other resources. Growth is checked like a placement on its own node.
pub fn resize(state: &mut State, workload: Arc<Workload>) -> Result<(), Refusal> {
    state.prepare_indexes();
    let id = state.find_workload(&workload.name).expect("only a workload that is here is resized");
    let former = state.workload(id).clone();
    let (node, other) = (former.node, state.node(former.node));
    let member = Member::new(workload.clone(), Some([other.facts.name.clone()].into()));
    let mark = state.mark();
    let mut attempts = Attempts::default();
    if let Some(need) = state.need(&workload.shape).filter(|need| can_grow(state, &former, need)) {
        let mut budget = Budget::new(1_000_000);
        let devices = state.pick_devices(node, &need.primary, &former.devices);
        state.replace(id, Some(WorkloadEntry { devices, ..WorkloadEntry::new(workload, need, node) }));
        // Running work never changes device, so a share grows only where it is.
        if state.devices_hold(id) || !state.workload(id).need.primary.grows_on_devices(&former.need.primary) {
            let Err(blocked) = secure(state, id, former.failover, None, &mut budget) else {
                state.note_room();
                return Ok(());
            };
            attempts.by_node.insert(node, blocked);
        } else {
            attempts.is_bound_to_devices = true;
        }
        state.roll_back(mark);
    }
    state.replace(id, None);
    let refusal = explain(state, &member, &attempts);
    state.roll_back(mark);
    Err(refusal)
}

fn can_grow(state: &State, former: &WorkloadEntry, need: &Need) -> bool {
    let other = state.node(former.node);
    let has_room = need.primary.on(other.lists_pods).iter().all(|part| {
        let growth = part.amount - former.need.primary.amount(part.column, other.lists_pods);
        growth <= state.ledger().vacant_on(former.node, part.column).max(0)
    });
    has_room && other.facts.state == NodeState::Ready && !is_closed(state, former.node)
}

/// `None` if it needs a resource that no node has, or if nobody waits for the answer.
pub fn ask<'a>(state: &mut State, member: &'a Member, strategy: Strategy) -> Option<Ask<'a>> {
    state.prepare_indexes();
    let need = state.need(&member.workload.shape).filter(|_| !state.is_interrupted())?;
    state.watch(&need.bindings);
    let memberships = state.census().memberships_of(&member.workload);
    let mut eligible = rules::eligible(state, &need.bindings.primary, None);
    if !state.census().is_empty() {
        rules::drop_barred(state, &Question::primary(&need.bindings, &memberships), &mut eligible);
    }
    Some(Ask {
        member,
        allowed: state.restrict(eligible, member.nodes.as_ref()),
        need,
        memberships,
        strategy,
        kept: Devices::NONE,
    })
}

/// Whether the workload fits on an allowed node, leaving failover aside.
pub fn fits(state: &State, ask: &Ask, node: NodeId) -> bool {
    state.has_room(node, &ask.need.primary) && rules::allows(state, &ask.question(), node)
}

pub fn admits(state: &State, ask: &Ask, node: NodeId) -> bool {
    fits(state, ask, node) && !is_closed(state, node)
}

/// Whether the node's group is degraded under a policy that then refuses.
pub fn is_closed(state: &State, node: NodeId) -> bool {
    state.policy().when_degraded == WhenDegraded::Refuse && state.degraded().contains_key(&state.node(node).facts.group)
}

pub fn search(state: &mut State, ask: &Ask) -> Result<WorkloadId, Attempts> {
    let mut attempts = Attempts::default();
    let [first, second, last] = Budget::for_placement(state.node_count(), state.domains().len(), choices(state, ask));
    let is_cheap = |state: &State, node: NodeId| {
        state.node(node).inflows.len() <= SPARE_PLANS || needs_no_repair(state, ask, node)
    };

    let failures = if samples(ask) { RANKED_FAILURES_WHEN_SAMPLING } else { RANKED_FAILURES };
    let ranked = rank(state, ask, Room::Free);
    if let Some(id) = try_each(state, ask, ranked, is_cheap, failures, &mut attempts, first) {
        return Ok(id);
    }
    let ranked = rank(state, ask, Room::Slack);
    if let Some(id) = try_each(state, ask, ranked, is_cheap, usize::MAX, &mut attempts, second) {
        return Ok(id);
    }
    let scan_order = ScanOrder::scattered(state.roll());
    let most = if samples(ask) { LAST_RESORT_NODES } else { usize::MAX };
    let (ledger, parts) = (&state.ledger(), state.sought(&ask.need.primary));
    let mut rest: Vec<_> =
        ledger.slack.scan(&ask.allowed, parts, scan_order).take(most).map(|node| (0, node)).collect();
    let cost = |node: NodeId| state.node(node).inflows.len() / SPARE_PLANS + 1;
    rest.extend(ledger.vacant().scan(&ask.allowed, parts, scan_order).take(most).map(|node| (cost(node), node)));
    rest.sort_by_key(|(cost, _)| *cost);
    let rest = rest.into_iter().map(|(_, node)| node);
    try_each(state, ask, rest, |_, _| true, usize::MAX, &mut attempts, last).ok_or(attempts)
}

/// At most this many nodes could hold the workload, if they were empty.
fn choices(state: &State, ask: &Ask) -> usize {
    let having = ask.need.primary.on(false).iter().map(|part| state.ledger().columns[part.column].ready_nodes as usize);
    having.fold(ask.allowed.len(), usize::min)
}

fn needs_no_repair(state: &State, ask: &Ask, node: NodeId) -> bool {
    ask.need.shape.preemptible
        || state.ledger().fits_beside_reserve(node, ask.need.primary.on(state.node(node).lists_pods))
}

fn try_each(
    state: &mut State,
    ask: &Ask,
    nodes: impl Iterator<Item = NodeId>,
    is_worth_trying: impl Fn(&State, NodeId) -> bool,
    most_failures: usize,
    attempts: &mut Attempts,
    mut budget: Budget,
) -> Option<WorkloadId> {
    let mut failures = 0;
    for node in nodes {
        if !admits(state, ask, node) || !is_worth_trying(state, node) || attempts.rules_out(state, node) {
            continue;
        }
        let blocked = match attempt(state, ask, node, None, &mut budget) {
            Ok(id) => return Some(id),
            Err(blocked) => blocked,
        };
        let other = state.node(node);
        // Its own plan is the same from any node of the domain.
        if blocked.victim.is_none()
            && ask.question().assumptions(state).symmetric
            && state.domains().nodes(other.domain).len() > 1
        {
            attempts.full_plans.push((other.domain, other.facts.group.clone(), blocked.stuck));
        }
        attempts.by_node.insert(node, blocked);
        failures += 1;
        if failures >= most_failures || budget.is_spent() {
            break;
        }
    }
    None
}

/// Puts the workload on a node that admits it and repairs the plans, or changes nothing.
pub fn attempt(
    state: &mut State,
    ask: &Ask,
    node: NodeId,
    secondary: Option<NodeId>,
    budget: &mut Budget,
) -> Result<WorkloadId, Blocked> {
    if !needs_no_repair(state, ask, node) {
        foresee(state, node, ask.need.primary.on(state.node(node).lists_pods), budget)?;
    }
    let (entry, secondary) = (ask.entry_on(state, node), secondary.or(ask.secondary_for(node)));
    let picked = entry.devices.clone();
    let mut result = enter(state, ask, entry, secondary, budget);
    if result.as_ref().is_err_and(|blocked| blocked.victim.is_some())
        && ask.need.primary.has_shares()
        && ask.kept.is_empty()
    {
        for devices in state.other_picks(node, &ask.need.primary, &picked) {
            let Err(blocked) = result else { break };
            let entry = WorkloadEntry { devices, ..ask.entry_on(state, node) };
            let again = if budget.is_spent() {
                Err(Blocked::own(Stuck::GaveUp))
            } else {
                enter(state, ask, entry, secondary, budget)
            };
            result = again.map_err(|last| Blocked { stuck: blocked.stuck.and(last.stuck), ..blocked });
        }
        if ask.need.primary.on_devices().count() > 1 {
            result = result.map_err(|blocked| Blocked { stuck: Stuck::GaveUp, ..blocked });
        }
    }
    result
}

fn enter(
    state: &mut State,
    ask: &Ask,
    entry: WorkloadEntry,
    secondary: Option<NodeId>,
    budget: &mut Budget,
) -> Result<WorkloadId, Blocked> {
    let (mark, node) = (state.mark(), entry.node);
    budget.spend(2 * MOVE_COST);
    let id = state.create(entry);
    state.while_repairing(node, |state| {
        secure(state, id, secondary, ask.member.nodes.as_ref(), budget).inspect_err(|_| state.roll_back(mark))
    })?;
    state.enter_name(id);
    state.set_last_chosen(node);
    Ok(id)
}

/// Covers a workload that has just been charged to its node, and whatever that disturbs.
fn secure(
    state: &mut State,
    id: WorkloadId,
    secondary: Option<NodeId>,
    nodes: Option<&Arc<[Name]>>,
    budget: &mut Budget,
) -> Result<(), Blocked> {
    let (node, recovery) = (state.workload(id).node, state.workload(id).need.recovery());
    if recovery == Recovery::Restart && state.checks_failover() {
        cover(state, id, budget).map_err(Blocked::own)?;
    }
    clear_the_way(state, node, state.unseated_by(id, node), budget)?;
    match (recovery, secondary) {
        (Recovery::Mirrored, Some(secondary)) => mirror_on(state, id, secondary, budget)?,
        (Recovery::Mirrored, None) => choose_secondary(state, id, nodes, budget)?,
        _ => {}
    }
    restore(state, budget)?;
    admit_losses(state, id, budget)
}

/// Places a workload wherever it fits, beside the reserve if it can. The plans are left to be settled.
pub fn force(state: &mut State, ask: &Ask) -> Option<WorkloadId> {
    for room in [Some(Room::Slack), Some(Room::Free), None] {
        let nodes: Box<dyn Iterator<Item = NodeId>> = match room {
            Some(room) => Box::new(rank(state, ask, room)),
            None => {
                let all =
                    state.ledger().vacant().scan(&ask.allowed, state.sought(&ask.need.primary), ScanOrder::IN_ORDER);
                Box::new(all.collect::<Vec<_>>().into_iter())
            }
        };
        for node in nodes {
            if !fits(state, ask, node) {
                continue;
            }
            let mark = state.mark();
            let id = state.create(ask.entry_on(state, node));
            if ask.need.recovery() == Recovery::Mirrored {
                let Some(secondary) =
                    ask.secondary_for(node).or_else(|| any_secondary(state, id, ask.member.nodes.as_ref()))
                else {
                    state.roll_back(mark);
                    continue;
                };
                state.set_failover(id, Some(secondary), Cover::Exempt);
            }
            state.enter_name(id);
            state.doubt_workload(id);
            return Some(id);
        }
    }
    None
}

pub fn spot(state: &State, id: WorkloadId) -> Placement {
    state.placed(state.workload(id)).into()
}
