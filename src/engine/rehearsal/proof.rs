//! A sound test that a workload finds a node whatever the others take first.
//!
//! Choose a unit of each resource. Another workload weighs the most units that it needs of any one. To block a node takes
//! one more than the fewest whole units that it has to spare. If blocking all nodes takes more than the others weigh
//! together, one stays open. Each workload that a rule sets against this one also closes the costliest place.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::scheduler::{Arrival, lost_nodes};
use crate::{
    engine::{
        budget::Budget,
        rules::{self, Question},
        state::*,
    },
    model::{Name, Workload},
};

/// The cost of a node on which the workload needs nothing.
const ENDLESS: i128 = 1 << 80;
const MOST_PLACES_APART: usize = 16;

type Units = SmallVec<[i128; 4]>;

/// Lost workloads that no rule tells apart.
struct Kind<'a> {
    arrivals: Vec<&'a Arrival>,
    memberships: Memberships,
    nodes: Arc<NodeSet>,
}

/// What one workload is up against.
struct Contest<'a> {
    state: &'a State,
    parts: &'a [Part],
    demand: &'a Demand,
    /// What each of the others needs of `parts`, and how many they are.
    others: &'a [(Units, i128)],
    /// Under each label, how many places the others can close to it.
    closures: &'a [(Option<Name>, usize)],
}

/// The promised workloads for which the test fails, if losing all of those is acceptable and preempts nobody.
pub fn at_most_stranded(
    state: &mut State,
    loss: Loss,
    arrivals: &[Arrival],
    lowest_priority: i32,
    is_acceptable: &dyn Fn(&[Arc<Workload>]) -> bool,
    budget: &mut Budget,
) -> Option<Vec<Arc<Workload>>> {
    let kinds = kinds(state, loss, arrivals);
    let mut sizes = HashMap::<_, (&Kind, i128)>::default();
    let (mut parts, mut seats) = (HashMap::<u64, Counts>::default(), HashMap::<u64, usize>::default());
    for kind in kinds.iter().filter(|kind| kind.nodes.len() > 0) {
        let (need, count) = (&kind.arrivals[0].need, kind.arrivals.len());
        sizes.entry((Arc::as_ptr(&kind.nodes), &need.shape.resources)).or_insert((kind, 0)).1 += count as i128;
        kind.memberships.iter().for_each(|key| parts.entry(*key).or_default().members += count as i32);
        need.bindings.watches.iter().for_each(|watch| parts.entry(watch.digest).or_default().watchers += count as i32);
        need.bindings.seats.iter().for_each(|seat| *seats.entry(seat.digest).or_default() += count);
    }
    let mut stranded = Vec::new();
    for kind in &kinds {
        let own = kind.arrivals[0];
        let may_preempt = own.outranks(lowest_priority) && kind.nodes.len() > 0;
        let mut promised = kind.arrivals.iter().filter(|it| it.is_promised).map(|it| it.record.clone()).peekable();
        if promised.peek().is_none() && !may_preempt {
            continue;
        }
        budget.spend(sizes.len());
        let rivals = sizes.values().filter(|(other, _)| other.nodes.intersects(&kind.nodes)).map(|(other, count)| {
            let is_own = Arc::ptr_eq(&other.nodes, &kind.nodes)
                && other.arrivals[0].need.shape.resources == own.need.shape.resources;
            let amount = |part: &Part| other.arrivals[0].need.primary.amount(part.column, true);
            (own.demand().on(true).iter().map(amount).collect(), count - i128::from(is_own))
        });
        let others: Vec<_> = rivals.filter(|(_, count)| *count > 0).collect();
        if !is_safe(state, loss, kind, &others, (&parts, &seats), budget) {
            stranded.extend(promised);
            budget.spend(stranded.len());
            if may_preempt || budget.is_spent() || !is_acceptable(&stranded) {
                return None;
            }
        }
    }
    Some(stranded)
}

fn kinds<'a>(state: &mut State, loss: Loss, arrivals: &'a [Arrival]) -> Vec<Kind<'a>> {
    let (lost, mut kinds) = (lost_nodes(state, Some(loss)), Vec::<Kind>::new());
    let (mut positions, mut survivors) = (HashMap::default(), HashMap::default());
    for arrival in arrivals {
        let (eligible, memberships) = (arrival.eligible(state), arrival.memberships(state));
        // The set is kept with its survivors, so that its address cannot be used again.
        let (_, nodes) = survivors.entry(Arc::as_ptr(&eligible)).or_insert_with(|| {
            let mut nodes = NodeSet::clone(&eligible);
            nodes.subtract(&lost);
            (eligible, Arc::new(nodes))
        });
        let key = (Arc::as_ptr(&arrival.need), memberships.clone(), Arc::as_ptr(nodes));
        let position = *positions.entry(key).or_insert(kinds.len());
        if position == kinds.len() {
            kinds.push(Kind { arrivals: Vec::new(), memberships, nodes: nodes.clone() });
        }
        kinds[position].arrivals.push(arrival);
    }
    kinds
}

fn is_safe(
    state: &mut State,
    loss: Loss,
    kind: &Kind,
    others: &[(Units, i128)],
    (parts, seats): (&HashMap<u64, Counts>, &HashMap<u64, usize>),
    budget: &mut Budget,
) -> bool {
    let own = kind.arrivals[0];
    let question = own.question(&kind.memberships, Some(loss));
    let closures = |state: &State, question: &Question| -> Option<Vec<_>> {
        let by_seat =
            question.bindings.seats.iter().map(|seat| Some((seat.label.clone(), seats.get(&seat.digest)? - 1)));
        let by_tally = question.tallies(state).map(|tally| {
            let (lost, is_member, watches) =
                (parts.get(&tally.watch.digest)?, question.is_member(tally), question.watches(tally));
            let (members, watchers) = (lost.members - i32::from(is_member), lost.watchers - i32::from(watches));
            let closed = match tally.watch.manner {
                // Where the first of a group goes decides where the rest may.
                Manner::Beside if members > 0 && question.see(state, tally, None).present.members == 0 => return None,
                Manner::Beside => 0,
                Manner::Evenly => members,
                Manner::Apart => {
                    let both = if is_member && watches { kind.arrivals.len() as i32 - 1 } else { 0 };
                    members * i32::from(watches) + watchers * i32::from(is_member) - both
                }
            };
            Some((tally.watch.label.clone(), closed as usize))
        });
        by_seat.chain(by_tally).filter(|closure| !matches!(closure, Some((_, 0)))).collect()
    };
    let mut holds = |state: &mut State, question: &Question, mut nodes: Arc<NodeSet>| {
        let Some(closures) = closures(state, question) else { return false };
        rules::drop_barred(state, question, &mut nodes);
        let (state, demand) = (&*state, own.demand());
        let contest = Contest { state, parts: demand.on(true), demand, others, closures: &closures };
        let scan = state.ledger().vacant().scan(&nodes, state.sought(demand), ScanOrder::IN_ORDER);
        contest.is_won(scan, |node| state.has_room(node, demand) && rules::allows(state, question, node), budget)
    };
    if kind.nodes.len() == 0 || holds(state, &question, kind.nodes.clone()) {
        return kind.nodes.len() > 0;
    }
    // A spread always allows its emptiest place, so it is enough to be safe within each.
    own.need.bindings.watches.iter().any(|watch| {
        let (by_place, tally) = (state.nodes_by_place(&watch.label), state.census().tally(watch.digest));
        if by_place.len() > MOST_PLACES_APART || !rules::is_always_open_somewhere(state, &question, tally) {
            return false;
        }
        let layout = state.layout(tally);
        let places =
            layout.places().filter(|place| layout.outlives(*place, Some(loss))).sorted_unstable().collect_vec();
        let within = Question { except: Some(watch.digest), ..question };
        !places.is_empty()
            && places.iter().all(|it| holds(state, &within, Arc::new(kind.nodes.intersection(&by_place[it]))))
    })
}

impl Contest<'_> {
    /// Any subset of the nodes will do, so it is tried whenever the number that has been seen has grown enough.
    fn is_won(
        &self,
        mut nodes: impl Iterator<Item = NodeId>,
        is_open: impl Fn(NodeId) -> bool,
        budget: &mut Budget,
    ) -> bool {
        let (mut open, mut step) = (Vec::new(), 8);
        while !budget.is_spent() {
            let seen = Vec::from_iter(nodes.by_ref().take(step));
            open.extend(seen.iter().copied().filter(|node| is_open(*node)));
            budget.spend(seen.len() + open.len() + self.others.len());
            if self.units(&open).iter().any(|units| self.cost_of_all(&open, units) > self.weight_of_others(units)) {
                return true;
            }
            if seen.len() < step {
                break;
            }
            step *= 4;
        }
        false
    }

    /// What is left of each part beside the workload, or `None` for a pod slot that the node does not count.
    fn spare(&self, node: NodeId, index: usize) -> Option<i128> {
        let part = self.demand.on(self.state.ledger().lists_pods(node)).get(index)?;
        Some(self.state.ledger().vacant_on(node, part.column) - part.amount)
    }

    /// The workload itself, the largest request, and a small part of the mean room.
    fn units(&self, nodes: &[NodeId]) -> [Units; 3] {
        let each = |unit: &dyn Fn(usize) -> i128| (0..self.parts.len()).map(|index| unit(index).max(1)).collect();
        let largest = |index: usize| self.others.iter().map(|(needs, _)| needs[index]).max().unwrap_or(0);
        let mean =
            |index| nodes.iter().filter_map(|it| self.spare(*it, index)).sum::<i128>() / nodes.len().max(1) as i128;
        let is_counted = |index: usize| self.parts[index].column != POD_COLUMN || self.state.nodes_listing_pods() > 0;
        let fine = |index| if is_counted(index) { mean(index) / 256 } else { ENDLESS };
        [each(&|index| self.parts[index].amount), each(&largest), each(&fine)]
    }

    fn weight_of_others(&self, units: &Units) -> i128 {
        let weight = |needs: &Units| needs.iter().zip(units).map(|(need, unit)| (need + unit - 1) / unit).max();
        self.others
            .iter()
            .map(|(needs, count)| weight(needs).unwrap_or(0).saturating_mul(*count))
            .fold(0, i128::saturating_add)
    }

    fn cost_of_all(&self, nodes: &[NodeId], units: &Units) -> i128 {
        let cost = |node: &NodeId| {
            let spare = units.iter().enumerate().filter_map(|(index, unit)| Some(self.spare(*node, index)? / unit));
            1 + spare.min().unwrap_or(ENDLESS)
        };
        let costs = Vec::from_iter(nodes.iter().map(cost));
        let closed = self.closures.iter().map(|(label, count)| {
            let mut by_place = HashMap::<_, i128>::default();
            for (node, cost) in nodes.iter().map(|node| &self.state.node(*node).facts).zip(&costs) {
                let value = label.as_ref().and_then(|label| node.labels.get(label));
                *by_place.entry(value.ok_or(&node.name)).or_default() += cost;
            }
            by_place.into_values().k_largest(*count).sum::<i128>()
        });
        costs.iter().sum::<i128>() - closed.sum::<i128>()
    }
}
