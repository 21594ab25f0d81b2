//! Changes one plan as little as it can: a direct move, then one ejection, and only then a new solution.
//!
//! Given what runs where, the plans of different domains do not affect each other. So when each disturbed plan
//! is searched to the end, a failure is a proof.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{
    Blocked, Budget, Cluster, DomainId, NodeId, WorkloadId,
    budget::{MOVE_COST, Stuck},
    need::{Need, Part},
    room::Route,
};
use crate::model::{Cover, Recovery};

/// A node's cells are read in a row, far more cheaply than they are looked up.
const CELLS_PER_UNIT: usize = 8;
const EJECTION_NODES: usize = 8;

impl Cluster {
    /// Finds a failover node for a `restart` workload that has none. A spent budget still allows a direct move.
    pub(super) fn cover(&mut self, id: WorkloadId, budget: &mut Budget) -> Result<(), Stuck> {
        if self.move_directly(id, budget) {
            return Ok(());
        }
        let domain = self.home(id).domain;
        if !self.fits_anywhere(id, Some(domain)) {
            return Err(Stuck::Proved);
        }
        if self.move_by_ejecting(id, budget) {
            return Ok(());
        }
        self.solve_plan(domain, &self.home(id).node.group.clone(), &[id], 0, budget)
    }

    /// Covers a mirror on its secondary, moving `restart` workloads out of its way. On failure nothing changes.
    pub(super) fn pin(&mut self, id: WorkloadId, secondary: NodeId, budget: &mut Budget) -> Result<(), Blocked> {
        let mark = self.mark();
        let mut rivals: Vec<_> = self.rivals(id, secondary).collect();
        rivals.sort_unstable();
        rivals.dedup();
        self.retarget(id, Some(secondary), Cover::Covered);
        self.clear_the_way(secondary, rivals, budget).inspect_err(|_| self.roll_back(mark))
    }

    /// Fails if it is plain without trying that the node cannot take `parts`: mirrors are in the way, or more plans
    /// than the budget could repair.
    pub(super) fn foresee(&self, node: NodeId, parts: &[Part], budget: &mut Budget) -> Result<(), Blocked> {
        let host = self.host(node);
        let left: SmallVec<[_; 4]> =
            parts.iter().map(|part| (part.column, self.ledger.free_on(node, part.column) - part.amount)).collect();
        let overfull =
            host.cells.iter().filter(|(_, cell)| left.iter().any(|(column, left)| cell.load(*column) > *left));
        let affordable = (budget.left() / MOVE_COST).max(1);
        let overfull: SmallVec<[_; 16]> = overfull.take(affordable + 1).collect();
        budget.spend(8 + host.cells.len() / CELLS_PER_UNIT);
        if overfull.len() > affordable {
            return Err(Blocked::by_too_many());
        }
        let stuck_mirrors = overfull.into_iter().filter(|(_, cell)| cell.mirrors > 0).filter_map(|(_, cell)| {
            let mirrors = cell.members.iter().copied().filter(|id| !self.is_movable(*id));
            left.iter().find_map(|(column, left)| {
                let sent = |id: &WorkloadId| self.entry(*id).need.sent.amount(*column, host.lists_pods);
                let largest = || mirrors.clone().max_by_key(|id| (sent(id), *id));
                (mirrors.clone().map(|id| sent(&id)).sum::<i128>() > *left).then(largest)?
            })
        });
        stuck_mirrors.min().map_or(Ok(()), |mirror| {
            budget.spend(MOVE_COST);
            Err(self.blocked_by(mirror, Stuck::Proved))
        })
    }

    /// Finds other failover nodes for the `unseated`, and for whatever no longer fits on `node`.
    pub(super) fn clear_the_way(
        &mut self,
        node: NodeId,
        unseated: Vec<WorkloadId>,
        budget: &mut Budget,
    ) -> Result<(), Blocked> {
        if let Some(mirror) = unseated.iter().find(|id| !self.is_movable(**id)) {
            return Err(self.blocked_by(*mirror, Stuck::Proved));
        }
        unseated.iter().for_each(|id| self.retarget(*id, None, Cover::Exempt));
        if self.ledger.is_overpromised(node) {
            // Repairs that cannot be finished would only be undone, so a spare is given up on early.
            let affordable = budget.left() / MOVE_COST;
            budget.spend(self.host(node).cells.len() / CELLS_PER_UNIT);
            for domain in self.overfull_plans(node, affordable.max(1)).ok_or_else(Blocked::by_too_many)? {
                self.relieve(node, domain, budget)?;
            }
        }
        for id in unseated {
            let result = if budget.is_spent() { Err(Stuck::GaveUp) } else { self.cover(id, budget) };
            result.map_err(|stuck| self.blocked_by(id, stuck))?;
        }
        Ok(())
    }

    /// The members of an overfull cell that could ease it, best first: movable ones, and of those the smallest
    /// that is enough, or else the largest.
    pub(super) fn in_the_way(&self, node: NodeId, domain: DomainId) -> SmallVec<[WorkloadId; 8]> {
        let cell = self.host(node).cells.get(&domain);
        match cell.and_then(|cell| self.excess(node, cell)) {
            Some((column, excess)) => self.freeing(node, domain, column, excess),
            None => SmallVec::new(),
        }
    }

    fn freeing(&self, node: NodeId, domain: DomainId, column: usize, excess: i128) -> SmallVec<[WorkloadId; 8]> {
        let host = self.host(node);
        let members = host.cells.get(&domain).into_iter().flat_map(|cell| &cell.members);
        let mut ranked: SmallVec<[_; 8]> = members
            .map(|id| (*id, self.entry(*id).need.sent.amount(column, host.lists_pods)))
            .filter(|(_, amount)| *amount > 0)
            .map(|(id, amount)| (!self.is_movable(id), amount < excess, (amount - excess).abs(), id))
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., id)| id).collect()
    }

    pub(super) fn is_movable(&self, id: WorkloadId) -> bool {
        self.entry(id).need.recovery() == Recovery::Restart
    }

    fn relieve(&mut self, node: NodeId, domain: DomainId, budget: &mut Budget) -> Result<(), Blocked> {
        loop {
            let mut ids = self.in_the_way(node, domain);
            let Some(&first) = ids.first() else { return Ok(()) };
            ids.retain(|id| self.is_movable(*id));
            if ids.is_empty() {
                return Err(self.blocked_by(first, Stuck::Proved));
            }
            let mut unmoved = SmallVec::new();
            if ids.iter().any(|id| self.move_unless_like(*id, &mut unmoved, budget)) {
                continue;
            }
            if let Some(homeless) = ids.iter().find(|id| !budget.is_spent() && !self.fits_anywhere(**id, Some(domain)))
            {
                return Err(self.blocked_by(*homeless, Stuck::Proved));
            }
            if !self.move_by_ejecting(first, budget) {
                let group = self.host(node).node.group.clone();
                self.solve_plan(domain, &group, &[], 0, budget).map_err(|stuck| self.blocked_by(first, stuck))?;
            }
        }
    }

    fn move_directly(&mut self, id: WorkloadId, budget: &mut Budget) -> bool {
        let target = self.find_target(id, budget);
        if target.is_some() {
            self.retarget(id, target, Cover::Covered);
        }
        target.is_some()
    }

    /// Skips a workload that is at least as hard to move as one that found no way off the same node, which has cost a
    /// scan of the whole cluster.
    fn move_unless_like(
        &mut self,
        id: WorkloadId,
        unmoved: &mut SmallVec<[Arc<Need>; 8]>,
        budget: &mut Budget,
    ) -> bool {
        if budget.is_spent() || unmoved.iter().any(|other| self.entry(id).need.is_as_hard_to_send_as(other)) {
            return false;
        }
        self.move_directly(id, budget) || {
            unmoved.push(self.entry(id).need.clone());
            false
        }
    }

    /// Makes room on a node by sending some of the plan's other workloads elsewhere.
    fn move_by_ejecting(&mut self, id: WorkloadId, budget: &mut Budget) -> bool {
        if budget.is_spent() {
            return false;
        }
        let (refuges, domain, route) = (self.refuges(id), self.home(id).domain, Route::scattered(self.dice.roll()));
        let (need, present) = (self.entry(id).need.clone(), self.entry(id).target);
        let mut scan = self.ledger.free.scan(&refuges, self.sought(&need.sent), route);
        let nodes: SmallVec<[NodeId; EJECTION_NODES]> = (scan.by_ref())
            .filter(|node| Some(*node) != present && self.host(*node).domain != domain)
            .filter(|node| {
                self.ledger.fits(*node, need.sent.on(self.host(*node).lists_pods)) && self.has_seat(id, *node)
            })
            .take(EJECTION_NODES)
            .collect();
        budget.spend(scan.cost());
        drop(scan);
        nodes.into_iter().any(|node| {
            let mut unmoved = smallvec![need.clone()];
            let mark = self.mark();
            self.retarget(id, Some(node), Cover::Covered);
            budget.spend(2 * MOVE_COST);
            loop {
                let others = self.in_the_way(node, domain);
                if others.is_empty() {
                    return true;
                }
                let eject =
                    |other| other != id && self.is_movable(other) && self.move_unless_like(other, &mut unmoved, budget);
                if !others.into_iter().any(eject) {
                    self.roll_back(mark);
                    return false;
                }
            }
        })
    }

    fn blocked_by(&self, victim: WorkloadId, stuck: Stuck) -> Blocked {
        Blocked { stuck, victim: Some(self.entry(victim).workload.name.clone()) }
    }
}
