//! Where the work on any set of nodes would go.
//!
//! On a copy, the nodes become one failure domain, and the ordinary planning covers it. So the answer for a
//! covered domain is its standing plan, and the two can never disagree.

use std::collections::BTreeSet;

use super::{
    Budget, Cluster, NodeId, WorkloadId,
    budget::Stuck,
    domains::DomainKey,
    settle::{Failures, Waiting},
};
use crate::model::{Cover, Gap, Name, Recovery};

const SEARCH_UNITS: u32 = 4_000_000;

/// Lists are in name order.
#[derive(Debug, Default)]
pub struct Relocation {
    /// Each workload that can move, and where to.
    pub moves: Vec<(Name, Name)>,
    pub stranded: Vec<Name>,
    /// Workloads that die with their node.
    pub lost: Vec<Name>,
    /// Either all can move, or it is proved that not all can.
    pub proven: bool,
}

impl Cluster {
    /// Moves as many workloads off `nodes` as it can, using the reserve. Names that are no nodes are ignored.
    pub fn relocation(&self, nodes: &BTreeSet<Name>) -> Relocation {
        let mut copy = self.clone();
        let nodes: Vec<_> = nodes.iter().filter_map(|name| self.node_ids.get(name).copied()).collect();
        let mut ids: Vec<_> = nodes.iter().flat_map(|node| &self.host(*node).residents).copied().collect();
        ids.sort_unstable();
        copy.while_detached(&ids, |copy| nodes.iter().for_each(|node| copy.move_to_domain(*node, DomainKey::Supposed)));
        copy.prepare_indexes();
        // What was released is only waiting to stop.
        for id in ids.extract_if(.., |id| self.entry(*id).workload.details().released) {
            copy.replace(id, None);
        }
        let (protected, lost): (Vec<_>, Vec<_>) =
            ids.into_iter().partition(|id| self.entry(*id).need.recovery() != Recovery::None);
        let proven = copy.plan_loss(&protected);

        let name = |id: &WorkloadId| self.entry(*id).workload.name.clone();
        let mut relocation = Relocation { lost: lost.iter().map(name).collect(), proven, ..Relocation::default() };
        for id in &protected {
            match copy.destination(*id) {
                Some(node) => relocation.moves.push((name(id), self.host(node).node.name.clone())),
                None => relocation.stranded.push(name(id)),
            }
        }
        relocation.moves.sort_unstable();
        relocation.stranded.sort_unstable();
        relocation.lost.sort_unstable();
        relocation
    }

    fn destination(&self, id: WorkloadId) -> Option<NodeId> {
        self.entry(id).target.filter(|_| matches!(self.entry(id).cover, Cover::Covered | Cover::DISPLACED))
    }

    /// Returns whether the outcome is proved.
    fn plan_loss(&mut self, ids: &[WorkloadId]) -> bool {
        let mut waiting = Vec::new();
        for &id in ids {
            let (hint, cover) = (self.entry(id).target, self.entry(id).cover);
            if cover != Cover::DISPLACED || !hint.is_some_and(|node| self.has_kept_room(id, node)) {
                self.withdraw_cover(id);
                waiting.push((id, hint, cover == Cover::Covered));
            }
        }
        let start = self.mark();
        let run = |cluster: &mut Self, follows_plans: bool| {
            cluster.roll_back(start);
            let waiting = waiting.iter().map(|&(id, hint, was_covered)| Waiting {
                id,
                hint: hint.filter(|_| follows_plans),
                was_covered: was_covered && follows_plans,
            });
            cluster.cover_loss(waiting.collect(), follows_plans)
        };
        let (stranded, proven) = run(self, true);
        if stranded.is_empty() {
            return true;
        }
        // Not all fit, so the aim is now the count, for which the smallest go first.
        let (mut fewest, also_proven) = run(self, false);
        if fewest.len() >= stranded.len() {
            fewest = run(self, true).0;
        }
        self.strand_fewer(&fewest);
        proven || also_proven || ids.iter().all(|id| self.destination(*id).is_some())
    }

    fn has_kept_room(&self, id: WorkloadId, node: NodeId) -> bool {
        let parts = self.entry(id).need.sent.on(self.host(node).lists_pods);
        self.is_refuge(id, node)
            && !self.is_seat_occupied(id, node)
            && parts.iter().all(|part| self.ledger.account(node, part.column).free >= 0)
    }

    /// Returns the stranded, and whether it is proved that some must be.
    fn cover_loss(&mut self, mut waiting: Vec<Waiting>, largest_first: bool) -> (Vec<WorkloadId>, bool) {
        self.order(&mut waiting, largest_first);
        let mut stranded: Vec<_> = waiting.iter().map(|each| each.id).collect();
        let (mut failures, mut budget) = (Failures::default(), Budget::new(SEARCH_UNITS));
        for id in self.cover_directly(waiting) {
            self.search_for(id, &mut failures, &mut budget);
        }
        stranded.retain(|id| self.destination(*id).is_none());
        let proven = stranded.iter().any(|id| self.entry(*id).cover != Cover::Uncovered(Gap::Unknown))
            || self.is_short_in_total(&stranded);
        (stranded, proven)
    }

    /// Whether the stranded need more of something than all survivors have left.
    fn is_short_in_total(&self, stranded: &[WorkloadId]) -> bool {
        let Some(domain) = stranded.first().map(|id| self.home(*id).domain) else { return false };
        self.ledger.columns.iter().enumerate().any(|(index, column)| {
            let needed: i128 = stranded.iter().map(|id| self.entry(*id).need.sent.amount(index, false)).sum();
            let survivors = self
                .hosts
                .iter()
                .enumerate()
                .filter(|(node, host)| host.domain != domain && column.share_per_milli[*node] > 0.0);
            let left = survivors.map(|(node, host)| {
                (column.accounts[node].free - host.cells.get(&domain).map_or(0, |cell| cell.load(index))).max(0)
            });
            needed > left.sum()
        })
    }

    /// Searches each group for a plan that leaves fewer out, until there is none or the budget is spent.
    fn strand_fewer(&mut self, stranded: &[WorkloadId]) {
        let Some(domain) = stranded.first().map(|id| self.home(*id).domain) else { return };
        let groups: BTreeSet<_> = stranded.iter().map(|id| self.home(*id).node.group.clone()).collect();
        let mut budget = Budget::new(SEARCH_UNITS);
        for group in groups {
            loop {
                let hosts = self.domains.nodes(domain).iter().map(|node| self.host(*node));
                let residents = hosts.filter(|host| host.node.group == group).flat_map(|host| &host.residents).copied();
                let left_out: Vec<_> =
                    residents.filter(|id| self.is_movable(*id) && self.destination(*id).is_none()).collect();
                let fewer = left_out.len().checked_sub(1).ok_or(Stuck::Proved);
                if fewer.and_then(|skips| self.solve_plan(domain, &group, &left_out, skips, &mut budget)).is_err() {
                    break;
                }
            }
        }
    }
}
