//! What a repair is after, and how far a state is from it.

use std::{cmp::Reverse, collections::BTreeSet};

use itertools::Itertools;

use super::Trail;
use crate::{
    engine::{
        failover::{Effort, Obstacle, obstacles, settle, survives},
        placement::{Member, ask, place, place_in_emergency},
        state::*,
    },
    model::{Cover, Gap, Name, NodeState, Recovery, Resources},
    quantity::Amount,
};

/// How far this many of the uncovered are from room is measured. The rest only count.
const MEASURED: usize = 8;
/// What each workload without cover weighs, beside the share of it that its closest node lacks.
const PER_WORKLOAD: f64 = 1.0;

#[derive(Default)]
pub struct Goal {
    /// A request that must fit as well.
    pub members: Vec<Member>,
    /// Those that need no cover, or that nothing could give any.
    pub excused: BTreeSet<Name>,
}

#[derive(Clone, Default)]
pub(super) struct Distance {
    /// Zero is the goal.
    pub score: f64,
    /// It is proved that the goal is not met.
    pub is_sure: bool,
    /// The largest that lack cover.
    pub uncovered: Vec<Name>,
    pub count: usize,
    /// Nodes that come closest to holding what has no room, each with what it lacks.
    pub closest: Vec<(Name, Resources)>,
}

impl Goal {
    /// Changes nothing.
    pub(super) fn measure(&self, state: &mut State, trail: &mut Trail, effort: Effort) -> Distance {
        let Err(distance) = state.or_undo(|state| Err::<std::convert::Infallible, _>(self.suppose(state, effort)));
        let placing = self.members.len() * (64 + 8 * state.node_count());
        let several =
            if state.policy().failures > 1 && distance.count == 0 { 2_000 + 8 * state.workload_count() } else { 0 };
        trail
            .budget
            .spend(200 + (1 + distance.closest.len()) * state.node_count() + 16 * distance.count + placing + several);
        distance
    }

    fn suppose(&self, state: &mut State, effort: Effort) -> Distance {
        settle(state, effort);
        let (mut distance, strategy) = (Distance::default(), state.policy().strategy);
        if !self.members.is_empty()
            && let Err(refusal) = place(state, &self.members, strategy)
        {
            (distance.score, distance.is_sure) = (PER_WORKLOAD, refusal.proven);
            for member in self.members.iter().take(MEASURED) {
                if place_in_emergency(state, std::slice::from_ref(member), strategy).is_err() {
                    distance.score += 4.0 * PER_WORKLOAD;
                    distance.note(&member.workload.shape.resources, closest_for(state, member));
                }
            }
        }
        let open =
            state.uncovered().iter().copied().filter(|id| !self.excused.contains(&state.workload(*id).record.name));
        let open = open.collect_vec();
        let is_proved = |id: &WorkloadId| state.workload(*id).cover != Cover::Uncovered(Gap::Unknown);
        distance.is_sure |= self.members.is_empty() && state.retry().left == 0 && open.iter().any(is_proved);
        distance.count = open.len();
        distance.score += PER_WORKLOAD * open.len() as f64;
        let size = |id: &WorkloadId| {
            (Reverse(state.size_of(&state.workload(*id).need.sent).to_bits()), &state.workload(*id).record.name)
        };
        let largest = open.iter().copied().k_smallest_by_key(MEASURED, size).collect_vec();
        for (id, obstacle) in largest.iter().zip(obstacles(state, largest.iter().copied())) {
            let record = &state.workload(*id).record;
            let short = if let Obstacle::Short(node, missing, _) = obstacle { Some((node, missing)) } else { None };
            distance.note(&record.shape.resources, short);
            distance.uncovered.push(record.name.clone());
        }
        if distance.score == 0.0
            && let Err(shortfall) = survives(state, state.policy().failures)
        {
            (distance.score, distance.is_sure) = (PER_WORKLOAD, shortfall.witness.is_some() && self.members.is_empty());
            distance.uncovered.extend(shortfall.witness.map(|(_, workload)| workload.name.clone()));
        }
        distance
    }

    /// Whether, by sums, no moves could reach it: the work exceeds what is left without the largest domains.
    pub(super) fn is_over_the_line(&self, state: &State) -> bool {
        let is_owed = |shape: &crate::model::Shape| shape.recovery != Recovery::None && !shape.node_only;
        let failures = if state.checks_failover() { state.policy().failures as usize } else { 0 };
        state.ledger().columns.iter().enumerate().skip(POD_COLUMN + 1).any(|(index, column)| {
            let is_hard = |shape: &crate::model::Shape| {
                !shape.replicates(&column.name) && !state.policy().soft_on_failover.contains(&column.name)
            };
            let asked = self.members.iter().map(|it| &it.workload.shape).filter(|it| is_owed(it) && is_hard(it));
            let mut work: i128 = asked.map(|shape| shape.resources.amount(&column.name).milli()).sum();
            let mut room = vec![0; state.domains().span()];
            for (id, node) in state.nodes() {
                let residents = node.residents.iter().map(|id| state.workload(*id));
                let owed = residents.filter(|it| is_owed(&it.need.shape) && !self.excused.contains(&it.record.name));
                let own: i128 = owed.map(|it| it.need.sent.amount(index, false)).sum();
                let limit = column.accounts[id.index()].limit - node.facts.baseline.amount(&column.name).milli();
                work += own;
                room[node.domain.index()] += match node.facts.state {
                    NodeState::Ready => limit.max(own),
                    NodeState::Cordoned => own,
                    NodeState::Offline => 0,
                };
            }
            work > room.iter().sum::<i128>() - room.iter().k_largest(failures).sum::<i128>()
        })
    }
}

impl Distance {
    fn note(&mut self, size: &Resources, short: Option<(Name, Resources)>) {
        let share = |(name, amount): (&Name, Amount)| amount.as_f64() / size.amount(name).max(amount).as_f64();
        self.score += short.as_ref().map_or(1.0, |(_, missing)| missing.positive().map(share).fold(0.0, f64::max));
        self.closest.extend(short.filter(|short| !self.closest.contains(short)));
    }
}

/// Among the nodes that could hold it if they were empty.
fn closest_for(state: &mut State, member: &Member) -> Option<(Name, Resources)> {
    let ask = ask(state, member, state.policy().strategy)?;
    let (ledger, parts) = (state.ledger(), ask.need.primary.on(false));
    let missing =
        |node| parts.iter().map(move |part| (part, (part.amount - ledger.vacant_on(node, part.column)).max(0)));
    let large = ask
        .allowed
        .iter()
        .filter(|node| parts.iter().all(|part| part.amount <= ledger.account(*node, part.column).limit));
    let node = large.min_by_key(|node| {
        missing(*node).map(|(part, short)| approximate(short) / part.approximate).sum::<f32>().to_bits()
    })?;
    let amounts =
        missing(node).map(|(part, short)| (ledger.columns[part.column].name.clone(), Amount::from_milli(short)));
    Some((state.node(node).facts.name.clone(), amounts.collect::<Resources>().without_zeros()))
}
