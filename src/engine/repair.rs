//! Changes one plan as little as it can: a direct move, then one ejection, and only then a new solution.
//!
//! Given what runs where, the plans of different domains do not affect each other. So when each disturbed plan
//! is searched to the end, a failure is a proof.

use smallvec::SmallVec;

use super::{
    Blocked, Budget, Cluster, DomainId, NodeId, WorkloadId,
    budget::{MOVE_COST, Stuck},
    ledger::approximate,
    room::Route,
};
use crate::model::{Cover, Name, Recovery};

/// This many small domains start their search at the same node, and so share their spare nodes. More would hold
/// less room back; fewer would make the loss of a spare cheaper to repair.
const DOMAINS_PER_SPARE: usize = 2048;
/// A larger domain would have to walk past too many nodes that its own plan has filled.
const LARGEST_SHARING_DOMAIN: usize = 64;
const SPREAD_CHOICES: usize = 8;
const EJECTION_NODES: usize = 8;

impl Cluster {
    /// Whether anti-affinity lets the workload fail over to `target` as its plan stands.
    pub(super) fn has_seat(&self, id: WorkloadId, target: NodeId) -> bool {
        self.entry(id).need.shape.anti_affinity.is_empty()
            || (!self.is_seat_occupied(id, target) && self.rivals(id, target).next().is_none())
    }

    /// Whether an eligible node, other than its present one, can be the workload's failover node as things stand.
    pub(super) fn can_take(&self, id: WorkloadId, node: NodeId) -> bool {
        let (entry, domain) = (self.entry(id), self.home(id).domain);
        entry.target != Some(node)
            && self.host(node).domain != domain
            && self.fits_in_plan(node, domain, &entry.need.sent)
            && self.has_seat(id, node)
    }

    /// Whether a refuge outside `lost` would hold the workload if nothing else were sent there.
    pub(super) fn fits_anywhere(&mut self, id: WorkloadId, lost: Option<DomainId>) -> bool {
        let (refuges, sent) = (self.refuges(id), &self.entry(id).need.sent);
        self.ledger.free.scan(&refuges, self.sought(sent), Route::IN_ORDER).any(|node| {
            let host = self.host(node);
            Some(host.domain) != lost && self.ledger.fits(node, sent.on(host.lists_pods))
        })
    }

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
            budget.spend(2 * self.host(node).cells.len());
            let Some(domains) = self.overfull_plans(node, affordable.max(1)) else {
                return Err(Blocked { stuck: Stuck::GaveUp, victim: Some(Name::new_static("other workloads")) });
            };
            for domain in domains {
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
            let moved = ids.iter().any(|id| !budget.is_spent() && self.move_directly(*id, budget));
            if moved {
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

    /// Small domains all fill the same few nodes, first fit. Those become spares, and the rest of the cluster
    /// can be filled without a repair. A large domain needs room nearly everywhere, so it spreads.
    fn find_target(&mut self, id: WorkloadId, budget: &mut Budget) -> Option<NodeId> {
        let (refuges, domain) = (self.refuges(id), self.home(id).domain);
        let spreads = self.is_wide(domain) || self.domains.nodes(domain).len() > LARGEST_SHARING_DOMAIN;
        let route = if spreads {
            Route::scattered(self.dice.roll())
        } else {
            let bands = self.domains.span().div_ceil(DOMAINS_PER_SPARE);
            Route::from_block(domain as usize / DOMAINS_PER_SPARE * refuges.blocks() / bands)
        };
        let sent = self.sought(&self.entry(id).need.sent);
        let mut looked_at = 0;
        let mut open = self.room_for(domain).scan(&refuges, sent, route).filter(|node| {
            looked_at += 1;
            self.can_take(id, *node)
        });
        let found = if spreads {
            let scored = open.by_ref().take(SPREAD_CHOICES).map(|node| (self.imbalance_after(id, node), node));
            scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| node)
        } else {
            open.next()
        };
        drop(open);
        budget.spend(MOVE_COST + looked_at + if found.is_none() { refuges.blocks() } else { 0 });
        found
    }

    /// Lower is better: room that stays large, and in proportion, serves the most kinds of workload.
    fn imbalance_after(&self, id: WorkloadId, node: NodeId) -> f32 {
        let host = self.host(node);
        let cell = host.cells.get(&self.home(id).domain);
        let (least, most) =
            self.entry(id).need.sent.on(host.lists_pods).iter().fold((1.0, 0.0), |(least, most), part| {
                let room = self.ledger.account(node, part.column).free - cell.map_or(0, |cell| cell.load(part.column));
                let left =
                    approximate(room - part.amount) * self.ledger.columns[part.column].share_per_milli[node as usize];
                (left.min(least), left.max(most))
            });
        most - 2.0 * least
    }

    /// Makes room on a node by sending some of the plan's other workloads elsewhere.
    fn move_by_ejecting(&mut self, id: WorkloadId, budget: &mut Budget) -> bool {
        if budget.is_spent() {
            return false;
        }
        let (refuges, domain, route) = (self.refuges(id), self.home(id).domain, Route::scattered(self.dice.roll()));
        let (need, present) = (self.entry(id).need.clone(), self.entry(id).target);
        let nodes: SmallVec<[NodeId; EJECTION_NODES]> =
            (self.ledger.free.scan(&refuges, self.sought(&need.sent), route))
                .filter(|node| Some(*node) != present && self.host(*node).domain != domain)
                .filter(|node| {
                    self.ledger.fits(*node, need.sent.on(self.host(*node).lists_pods)) && self.has_seat(id, *node)
                })
                .take(EJECTION_NODES)
                .collect();
        budget.spend(refuges.blocks());
        nodes.into_iter().any(|node| {
            let mark = self.mark();
            self.retarget(id, Some(node), Cover::Covered);
            budget.spend(2 * MOVE_COST);
            loop {
                let others = self.in_the_way(node, domain);
                if others.is_empty() {
                    return true;
                }
                let eject = |other| {
                    other != id && !budget.is_spent() && self.is_movable(other) && self.move_directly(other, budget)
                };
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
