//! Places workloads one at a time as kube-scheduler does by default: among the nodes that pass, the one with the best
//! sum of its least-allocated and balanced scores. What it leaves to preferences and ties is chance here.

use std::{cmp::Reverse, collections::VecDeque, sync::Arc};

use foldhash::HashSet;

use super::{preempt::victims, returns};
use crate::{
    engine::{
        budget::*,
        rules::{self, Question},
        state::*,
    },
    model::{Name, Recovery, TaintEffect, Workload},
};

/// Over all orders of all losses, which decides how many nodes one workload may choose from.
const MOST_SCORED_NODES: usize = 4_000_000;
/// In points, of which each of the two scores gives up to 100.
const TIE: f32 = 1.0;
const PREFERENCES: f32 = 12.0;
const AVOIDED_TAINT: f32 = 300.0;
const WANTED_AS_PEER: f32 = 200.0;

/// A workload that needs a node.
#[derive(Clone)]
pub struct Arrival {
    pub record: Arc<Workload>,
    pub need: Arc<Need>,
    /// The dead workload that it follows.
    pub id: Option<WorkloadId>,
    /// `None` for one that has never had a node.
    pub group: Option<Name>,
    /// A mirror's secondary, if it has one.
    pub secondary: Option<NodeId>,
    pub is_promised: bool,
}

impl Arrival {
    pub fn new(record: Arc<Workload>, need: Arc<Need>) -> Self {
        let is_promised = need.recovery() != Recovery::None;
        Self { record, need, id: None, group: None, secondary: None, is_promised }
    }

    pub fn after(state: &State, id: WorkloadId) -> Self {
        let (entry, group) = (state.workload(id), Some(state.home(id).facts.group.clone()));
        Self { group, secondary: entry.failover, ..Self::new(entry.record.clone(), entry.need.clone()) }
    }

    pub fn priority(&self) -> i32 {
        self.need.shape.priority
    }

    pub fn outranks(&self, priority: i32) -> bool {
        self.priority() > priority && !self.need.shape.scheduling().never_preempts
    }

    pub fn demand(&self) -> &Demand {
        if self.group.is_some() { &self.need.sent } else { &self.need.primary }
    }

    /// By their descriptions alone, and with the lost ones among them.
    pub fn eligible(&self, state: &mut State) -> Arc<NodeSet> {
        let nodes = rules::eligible(state, &self.need.bindings.failover, self.group.clone());
        if self.need.recovery() != Recovery::Mirrored || self.group.is_none() {
            return nodes;
        }
        Arc::new(self.secondary.into_iter().filter(|node| nodes.contains(*node)).collect())
    }

    pub fn memberships(&self, state: &mut State) -> Memberships {
        if let Some(id) = self.id {
            return state.census().memberships(id).into();
        }
        state.watch(&self.need.bindings);
        state.census().memberships_of(&self.record)
    }

    pub fn question<'a>(&'a self, memberships: &'a [u64], loss: Option<Loss>) -> Question<'a> {
        Question { id: self.id, loss, ..Question::primary(&self.need.bindings, memberships) }
    }
}

pub fn lost_nodes(state: &State, loss: Option<Loss>) -> NodeSet {
    match loss {
        Some(Loss::Domain(domain)) => state.domains().nodes(domain).iter().copied().collect(),
        Some(Loss::Node(node)) => [node].into_iter().collect(),
        None => NodeSet::default(),
    }
}

pub struct Scheduler<'a> {
    state: &'a mut State,
    loss: Option<Loss>,
    lost: NodeSet,
    order: usize,
    rng: fastrand::Rng,
    choices: usize,
    lowest_priority: i32,
    budget: &'a mut Budget,
}

impl<'a> Scheduler<'a> {
    const SMALLEST_FIRST: usize = 0;
    pub const BY_NAME: usize = 1;
    const LARGEST_FIRST: usize = 2;

    /// `all_arrivals` is how many the whole rehearsal places.
    pub fn new(
        state: &'a mut State,
        loss: Option<Loss>,
        (order, all_arrivals): (usize, usize),
        lowest_priority: i32,
        budget: &'a mut Budget,
    ) -> Self {
        let (lost, choices) = (lost_nodes(state, loss), (MOST_SCORED_NODES / all_arrivals.max(1)).clamp(16, 500));
        Self { state, loss, lost, order, rng: fastrand::Rng::with_seed(order as u64), choices, lowest_priority, budget }
    }

    /// Returns those that are left without a node, and those that were preempted. `None` if the budget ran out.
    pub fn run(mut self, mut arrivals: Vec<Arrival>) -> Option<(Vec<Arrival>, Vec<Arc<Workload>>)> {
        let size = |arrival: &Arrival| self.state.size_of(arrival.demand()).to_bits();
        match self.order {
            Self::SMALLEST_FIRST => arrivals.sort_by_cached_key(size),
            Self::BY_NAME => {}
            Self::LARGEST_FIRST => arrivals.sort_by_cached_key(|arrival| !size(arrival)),
            _ => self.rng.shuffle(&mut arrivals),
        }
        // Priority orders only those that wait at the same time, so in some orders it counts for nothing.
        let by_priority = self.order % 4 != 3;
        arrivals
            .sort_by_key(|it| (it.need.recovery() != Recovery::Mirrored, Reverse(by_priority.then(|| it.priority()))));
        let (mut queue, mut casualties) = (VecDeque::from(arrivals), Vec::new());
        loop {
            let (mut waiting, mut refused, mut is_worth_retrying) = (Vec::new(), HashSet::default(), false);
            while let Some(arrival) = queue.pop_front() {
                if self.budget.is_spent() || self.state.is_interrupted() {
                    return None;
                }
                let memberships = arrival.memberships(self.state);
                let class = (
                    Arc::as_ptr(&arrival.need),
                    memberships,
                    arrival.group.clone(),
                    arrival.secondary.filter(|_| arrival.need.recovery() == Recovery::Mirrored),
                );
                let found = if refused.contains(&class) { None } else { self.find(&arrival, &class.1) };
                let Some((node, victims)) = found else {
                    refused.insert(class);
                    waiting.push(arrival);
                    continue;
                };
                // Only a preemption makes room, and only a counted workload changes what the rules say.
                let changes_answers = !victims.is_empty() || !class.1.is_empty();
                is_worth_retrying |= changes_answers && !waiting.is_empty();
                for victim in victims {
                    let evicted = Arrival::after(self.state, victim);
                    self.state.replace(victim, None);
                    casualties.push(evicted.record.clone());
                    queue.extend(returns(&evicted.record).then_some(evicted));
                }
                self.bind(&arrival, node);
            }
            if !is_worth_retrying {
                return Some((waiting, casualties));
            }
            queue = waiting.into();
        }
    }

    fn find(&mut self, arrival: &Arrival, memberships: &[u64]) -> Option<(NodeId, Vec<WorkloadId>)> {
        let (mut eligible, question) = (arrival.eligible(self.state), arrival.question(memberships, self.loss));
        Arc::make_mut(&mut eligible).subtract(&self.lost);
        let mut open = eligible.clone();
        rules::drop_barred(self.state, &question, &mut open);
        let (state, demand) = (&*self.state, arrival.demand());
        let mut scan =
            state.ledger().vacant().scan(&open, state.sought(demand), ScanOrder::scattered(self.rng.u64(..)));
        let mut looked_at = 0;
        let passing = scan.by_ref().inspect(|_| looked_at += 1);
        let passing = passing.filter(|node| state.has_room(*node, demand) && rules::allows(state, &question, *node));
        let chance = if self.order > Self::LARGEST_FIRST && self.order.is_multiple_of(3) { PREFERENCES } else { TIE };
        let points = |node| score(state, arrival, node) + attraction(state, &question, node);
        let scored = passing.take(self.choices).map(|node| (points(node) + chance * self.rng.f32(), node));
        let best = scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| (node, Vec::new()));
        self.budget.spend(MOVE_COST + looked_at + scan.cost());
        drop(scan);
        if best.is_some() || !arrival.outranks(self.lowest_priority) {
            return best;
        }
        let start = ScanOrder::scattered(self.rng.u64(..));
        let nodes = Vec::from_iter(state.ledger().vacant().scan(&eligible, &[], start));
        victims(self.state, arrival, &question, nodes, self.budget)
    }

    fn bind(&mut self, arrival: &Arrival, node: NodeId) {
        let mut need = arrival.need.clone();
        if arrival.group.is_some() && need.recovery() == Recovery::Mirrored {
            // Its replica is there already.
            let mut rest = need.shape.resources.clone();
            rest.retain(|name, _| !need.shape.replicates(name));
            need = self.state.need(&need.shape.with_resources(rest)).unwrap_or(need);
        }
        let devices = self.state.pick_devices(node, &need.primary, &Default::default());
        let id = self.state.create(WorkloadEntry { devices, ..WorkloadEntry::new(arrival.record.clone(), need, node) });
        if self.loss.is_none() {
            self.state.enter_name(id);
            self.state.doubt_workload(id);
        }
    }
}

/// kube-scheduler draws a pod to the places of pods whose required affinity picks it, however full those are.
fn attraction(state: &State, question: &Question, node: NodeId) -> f32 {
    let tallies = question.memberships.iter().map(|key| state.census().tally(*key));
    let mut places =
        tallies.filter(|it| it.watch.manner == Manner::Beside).map(|it| (it, it.watch.place(&state.node(node).facts)));
    let is_wanted =
        places.any(|(tally, place)| place.is_some() && question.see(state, tally, place).present.watchers > 0);
    WANTED_AS_PEER * f32::from(is_wanted)
}

fn score(state: &State, arrival: &Arrival, node: NodeId) -> f32 {
    let (ledger, demand) = (state.ledger(), arrival.demand());
    let used = |column: usize| {
        let left = ledger.vacant_on(node, column) - demand.amount(column, true);
        let per_milli = ledger.columns[column].share_per_milli[node.index()];
        (per_milli > 0.0).then(|| 1.0 - approximate(left) * per_milli)
    };
    let shares = match ["cpu", "memory"].map(|name| ledger.column(name).and_then(used)) {
        [None, None] => [demand.on(false).first().and_then(|part| used(part.column)); 2],
        [cpu, memory] => [cpu.or(memory), memory.or(cpu)],
    };
    let [first, second] = shares.map(|share| share.unwrap_or(0.0).min(1.0));
    let mut taints = state.node(node).facts.taints.iter().filter(|it| it.effect == TaintEffect::PreferNoSchedule);
    let is_avoided = taints.any(|taint| !arrival.need.shape.rules.tolerations.iter().any(|it| it.covers(taint)));
    100.0 * (2.0 - (first + second) / 2.0 - (first - second).abs() / 2.0) - AVOIDED_TAINT * f32::from(is_avoided)
}
