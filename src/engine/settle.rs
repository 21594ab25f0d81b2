//! Brings the plans back in line with the facts: withdraws cover that no longer holds, keeps room for displaced
//! workloads, and covers what can be covered.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;

use super::{
    Budget, Cluster, DomainId, NodeId, WorkloadId,
    budget::Stuck,
    need::Need,
    room::{RoomIndex, Route},
};
use crate::model::{Cover, Gap, Name, NodeState, Recovery};

/// The most that one workload's search may take out of a retry's budget.
const SEARCH_UNITS: u32 = 200_000;
/// What every mirror gets for moving other plans' entries out of its way.
const MIRROR_UNITS: u32 = 2_000;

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

/// What the edits since the last settling may have broken or opened up.
#[derive(Clone, Default)]
pub(super) struct Doubts {
    workloads: Vec<(WorkloadId, bool)>,
    pub nodes: Vec<NodeId>,
    pub hints: Vec<(WorkloadId, NodeId)>,
    pub room_appeared: bool,
}

/// A round over the uncovered workloads, which later writes carry on if a budget cuts it short.
#[derive(Clone, Copy, Default)]
pub(super) struct Retry {
    next: WorkloadId,
    left: usize,
}

pub(super) struct Waiting {
    pub id: WorkloadId,
    pub hint: Option<NodeId>,
    /// It had cover before the edits, so it is served first.
    pub was_covered: bool,
}

/// Failures that hold for every workload of the same shape, domain and group while room only shrinks.
#[derive(Default)]
pub(super) struct Failures {
    by_plan: HashMap<(*const Need, DomainId, Name), Gap>,
    fits_nowhere: HashMap<(*const Need, Name), bool>,
}

impl Cluster {
    pub fn settle(&mut self, effort: Effort) {
        self.prepare_indexes();
        let mut waiting = self.review_workloads();
        self.review_nodes(&mut waiting);
        let doubts = std::mem::take(&mut self.doubts);
        // Cover that is withdrawn frees room in a plan, too.
        if doubts.room_appeared || waiting.iter().any(|each| each.was_covered) {
            self.retry.left = self.uncovered.len();
        }
        for (id, node) in doubts.hints {
            self.follow_hint(id, node);
        }
        self.order(&mut waiting, true);
        let failed = self.cover_directly(waiting);

        let mut budget = Budget::new(match effort {
            Effort::Thorough => 4_000_000,
            Effort::Emergency | Effort::Brief if self.node_ids.len() <= 64 => 1_000_000,
            Effort::Brief => 50_000,
            Effort::Emergency => 1_000,
        });
        let mut failures = Failures::default();
        for id in failed {
            if budget.is_spent() {
                self.retry.left = self.uncovered.len();
                break;
            }
            self.search_for(id, &mut failures, &mut budget);
        }
        while self.retry.left > 0 && !budget.is_spent() {
            let Some(&id) = self.uncovered.range(self.retry.next..).next().or(self.uncovered.first()) else { break };
            self.retry = Retry { next: id + 1, left: self.retry.left - 1 };
            self.search_for(id, &mut failures, &mut budget);
        }
        self.retry.left = self.retry.left.min(self.uncovered.len());
    }

    /// Whether some uncovered workloads have not been tried since room last appeared.
    pub fn is_retry_pending(&self) -> bool {
        self.retry.left > 0
    }

    pub fn set_retry_pending(&mut self, pending: bool) {
        self.retry.left = if pending { self.uncovered.len().max(1) } else { 0 };
    }

    /// Has the next settling check every workload's cover, for state that cannot be trusted.
    pub fn doubt_all(&mut self) {
        let ids: Vec<_> = self.workload_ids.values().copied().collect();
        ids.into_iter().for_each(|id| self.doubt_workload(id));
        self.doubts.room_appeared = true;
    }

    pub(super) fn doubt_workload(&mut self, id: WorkloadId) {
        let entry = self.entry(id);
        let (had_room, node, target) =
            (matches!(entry.cover, Cover::Covered | Cover::DISPLACED), entry.node, entry.target);
        self.doubts.workloads.push((id, had_room));
        self.doubts.nodes.extend([node].into_iter().chain(target));
    }

    /// Mirrors first, as they have no choice; then those that had cover; then by size.
    pub(super) fn order(&self, waiting: &mut [Waiting], largest_first: bool) {
        waiting.sort_by_cached_key(|each| {
            let need = &self.entry(each.id).need;
            let size = self.size_of(&need.sent).to_bits();
            let by_size = if largest_first { !size } else { size };
            (
                need.recovery() != Recovery::Mirrored,
                Reverse(each.was_covered),
                self.home(each.id).domain,
                by_size,
                each.id,
            )
        });
    }

    /// Covers those that need no search, hints first. Returns those for which a search might do it.
    pub(super) fn cover_directly(&mut self, waiting: Vec<Waiting>) -> Vec<WorkloadId> {
        let mut failures = Failures::default();
        for each in &waiting {
            if self.entry(each.id).need.recovery() == Recovery::Mirrored {
                self.cover_mirror(each.id, &mut Budget::new(MIRROR_UNITS));
            } else if let Some(hint) = each.hint {
                self.follow_hint(each.id, hint);
            }
        }
        let mut failed = Vec::new();
        for Waiting { id, .. } in waiting {
            if self.interrupt.is_raised() {
                break;
            }
            if self.entry(id).cover != Cover::Covered && self.entry(id).need.recovery() == Recovery::Restart {
                self.cover_restart(id, &mut failures, &mut Budget::new(0));
            }
            if self.entry(id).cover == Cover::Uncovered(Gap::Unknown) {
                failed.push(id);
            }
        }
        failed
    }

    pub(super) fn search_for(&mut self, id: WorkloadId, failures: &mut Failures, budget: &mut Budget) {
        budget.spend(if self.interrupt.is_raised() { budget.left() } else { 1 });
        let entry = self.entry(id);
        match (entry.cover, entry.need.recovery()) {
            (Cover::DISPLACED, Recovery::Restart) if entry.target.is_none() => {
                budget.spend(self.hosts.len() / 64);
                let shelter = self.find_shelter(id, |cluster| &cluster.ledger.slack, true);
                self.retarget(id, shelter, Cover::DISPLACED);
            }
            (Cover::Covered | Cover::Exempt | Cover::DISPLACED, _) => {}
            (_, Recovery::Mirrored) => budget.lend(SEARCH_UNITS, |budget| self.cover_mirror(id, budget)),
            _ => budget.lend(SEARCH_UNITS, |budget| self.cover_restart(id, failures, budget)),
        }
    }

    fn review_workloads(&mut self) -> Vec<Waiting> {
        let mut doubted = std::mem::take(&mut self.doubts.workloads);
        doubted.retain(|(id, _)| self.entries[*id as usize].is_some());
        doubted.sort_unstable_by_key(|(id, had_room)| (*id, Reverse(*had_room)));
        doubted.dedup_by_key(|(id, _)| *id);
        let (mut waiting, mut displaced) = (Vec::new(), Vec::new());
        for &(id, was_covered) in &doubted {
            let entry = self.entry(id);
            let (recovery, target, cover) = (entry.need.recovery(), entry.target, entry.cover);
            let refuge = target.filter(|target| self.is_refuge(id, *target));
            if recovery == Recovery::None {
                self.retarget(id, None, Cover::Exempt);
            } else if self.home(id).node.state == NodeState::Offline {
                if recovery == Recovery::Mirrored || (cover == Cover::DISPLACED && refuge.is_some()) {
                    self.retarget(id, target, Cover::DISPLACED);
                } else {
                    self.retarget(id, None, Cover::DISPLACED);
                    displaced.push(Waiting { id, hint: refuge, was_covered });
                }
            } else if !self.checks_failover() {
                self.retarget(id, target.filter(|_| recovery == Recovery::Mirrored), Cover::Exempt);
            } else if cover != Cover::Covered || !refuge.is_some_and(|target| self.has_seat(id, target)) {
                self.withdraw_cover(id);
                waiting.push(Waiting { id, hint: refuge, was_covered });
            }
        }
        self.shelter(displaced);
        for (id, _) in doubted {
            let entry = self.entry(id);
            let kept = entry.target.filter(|_| entry.cover == Cover::DISPLACED);
            for node in [entry.node].into_iter().chain(kept) {
                for unseated in self.unseated_by(id, node) {
                    self.withdraw_cover(unseated);
                    waiting.push(Waiting { id: unseated, hint: None, was_covered: true });
                }
            }
        }
        waiting
    }

    /// Gives newly displaced workloads their room: where they were promised it, unless another has it already.
    fn shelter(&mut self, mut displaced: Vec<Waiting>) {
        self.order(&mut displaced, true);
        displaced.retain(|each| {
            let promised = each.hint.filter(|hint| self.can_shelter(each.id, *hint));
            self.retarget(each.id, promised, Cover::DISPLACED);
            self.doubts.nodes.extend(promised);
            promised.is_none()
        });
        for Waiting { id, .. } in displaced {
            let harmless = self.find_shelter(id, |cluster| &cluster.ledger.slack, true);
            let shelter = harmless.or_else(|| self.find_shelter(id, |cluster| &cluster.ledger.free, false));
            self.retarget(id, shelter, Cover::DISPLACED);
            self.doubts.nodes.extend(shelter);
        }
    }

    fn can_shelter(&self, id: WorkloadId, node: NodeId) -> bool {
        self.host(node).domain != self.home(id).domain
            && self.ledger.fits(node, self.entry(id).need.sent.on(self.host(node).lists_pods))
            && !self.is_seat_taken_now(id, node)
    }

    fn find_shelter(&mut self, id: WorkloadId, index: fn(&Self) -> &RoomIndex, harmless: bool) -> Option<NodeId> {
        let (refuges, need) = (self.refuges(id), &self.entry(id).need);
        let costs_no_cover = |node: NodeId| {
            self.ledger.fits_beside_reserve(node, need.restart.on(self.host(node).lists_pods))
                && self.unseated_by(id, node).is_empty()
        };
        let mut nodes = index(self).scan(&refuges, self.sought(&need.sent), Route::IN_ORDER);
        nodes.find(|node| self.can_shelter(id, *node) && (!harmless || costs_no_cover(*node)))
    }

    /// Withdraws cover from as few workloads as it takes for each doubted node to hold what is sent to it.
    fn review_nodes(&mut self, waiting: &mut Vec<Waiting>) {
        let mut nodes = std::mem::take(&mut self.doubts.nodes);
        nodes.sort_unstable();
        nodes.dedup();
        nodes.retain(|node| self.ledger.is_overpromised(*node));
        for node in nodes {
            for domain in self.overfull_plans(node, usize::MAX).into_iter().flatten() {
                while let Some(id) = self.in_the_way(node, domain).first().copied() {
                    self.withdraw_cover(id);
                    waiting.push(Waiting { id, hint: None, was_covered: true });
                }
            }
        }
    }

    pub(super) fn withdraw_cover(&mut self, id: WorkloadId) {
        let entry = self.entry(id);
        let secondary = entry.target.filter(|_| entry.need.recovery() == Recovery::Mirrored);
        self.retarget(id, secondary, Cover::Uncovered(Gap::Unknown));
    }

    fn follow_hint(&mut self, id: WorkloadId, node: NodeId) {
        let Some(entry) = &self.entries[id as usize] else { return };
        let movable =
            entry.need.recovery() == Recovery::Restart && !matches!(entry.cover, Cover::Exempt | Cover::DISPLACED);
        if movable && self.is_refuge(id, node) && self.can_take(id, node) {
            self.retarget(id, Some(node), Cover::Covered);
        }
    }

    fn cover_mirror(&mut self, id: WorkloadId, budget: &mut Budget) {
        let target = self.entry(id).target;
        let blocked = |node: NodeId| {
            self.is_seat_occupied(id, node)
                || self.rivals(id, node).any(|rival| self.entry(rival).need.recovery() == Recovery::Mirrored)
        };
        let gap = match target.filter(|node| self.is_refuge(id, *node) && !blocked(*node)) {
            None => Gap::NoEligibleNode,
            Some(node) => match self.pin(id, node, budget) {
                Ok(()) => return,
                Err(blocked) => gap_for(blocked.stuck),
            },
        };
        self.retarget(id, target, Cover::Uncovered(gap));
    }

    fn cover_restart(&mut self, id: WorkloadId, failures: &mut Failures, budget: &mut Budget) {
        let (need, home) = (Arc::as_ptr(&self.entry(id).need), self.home(id));
        let (domain, group) = (home.domain, home.node.group.clone());
        let key = (need, domain, group.clone());
        let gap = match failures.by_plan.get(&key) {
            Some(gap) => *gap,
            None => {
                // Where anti-affinity lets a workload go depends on the domain that is lost.
                let nowhere = self.entry(id).need.shape.anti_affinity.is_empty()
                    && *failures.fits_nowhere.entry((need, group)).or_insert_with(|| !self.fits_anywhere(id, None));
                let result = if nowhere { Err(Stuck::Proved) } else { self.cover(id, budget) };
                let Err(stuck) = result else { return };
                let refuges = self.refuges(id);
                let is_open = |node: NodeId| self.host(node).domain != domain && self.has_seat(id, node);
                let gap = if refuges.iter().any(is_open) { gap_for(stuck) } else { Gap::NoEligibleNode };
                *failures.by_plan.entry(key).or_insert(gap)
            }
        };
        self.retarget(id, None, Cover::Uncovered(gap));
    }
}

fn gap_for(stuck: Stuck) -> Gap {
    match stuck {
        Stuck::Proved => Gap::NoRoom,
        Stuck::GaveUp => Gap::Unknown,
    }
}
