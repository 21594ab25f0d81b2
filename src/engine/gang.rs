//! Places all of a request's workloads or none: largest first, and for small requests with backtracking.

use std::sync::Arc;

use super::{
    Budget, Cluster, Effort, Member, NodeId, Refusal, Spot, WorkloadId, budget::Stuck, place::Attempts, room::Route,
};
use crate::model::{Name, Recovery, Strategy};

const LARGEST_BACKTRACKED: usize = 64;
const BACKTRACKING_UNITS: u32 = 400_000;

impl Cluster {
    /// The placement step. The members' names must be free. A refusal changes nothing.
    pub fn place(&mut self, members: &[Member], strategy: Strategy) -> Result<Vec<Spot>, Refusal> {
        let order = self.largest_first(members);
        let mut ids = vec![0; members.len()];
        let Err((failed, mut refusal)) = self.place_greedily(members, &order, strategy, &mut ids) else {
            return Ok(self.spots(&ids));
        };
        refusal.proven &= failed == 0;
        if !refusal.proven && self.is_beyond_bounds(members) {
            refusal.prove();
        }
        if refusal.proven || members.len() == 1 {
            return Err(refusal);
        }
        if strategy != Strategy::Packed && self.place_greedily(members, &order, Strategy::Packed, &mut ids).is_ok() {
            return Ok(self.spots(&ids));
        }
        let mark = self.mark();
        let alone = self.place_greedily(members, &order[failed..=failed], strategy, &mut ids);
        self.roll_back(mark);
        if alone.is_err_and(|(_, alone)| alone.proven) {
            refusal.prove();
        } else if members.len() <= LARGEST_BACKTRACKED {
            match self.backtrack(members, &order, 0, &mut ids, &mut Budget::new(BACKTRACKING_UNITS)) {
                Ok(()) => return Ok(self.spots(&ids)),
                Err(Stuck::Proved) => refusal.prove(),
                Err(Stuck::GaveUp) => {}
            }
        }
        Err(refusal)
    }

    /// Places the members wherever they fit, and keeps the promise only as far as that allows. Also returns the
    /// workloads that lose their cover.
    pub fn place_in_emergency(
        &mut self,
        members: &[Member],
        strategy: Strategy,
    ) -> Result<(Vec<Spot>, Vec<Name>), Refusal> {
        // Where cover is already short, a checked attempt would mostly spend its whole budget and fail.
        let tries_checked = self.degraded.is_empty() || self.node_ids.len() <= 64;
        if tries_checked && let Ok(spots) = self.place(members, strategy) {
            return Ok((spots, Vec::new()));
        }
        let (mark, order) = (self.mark(), self.largest_first(members));
        let mut ids = vec![0; members.len()];
        let mut first_refusal = None;
        for strategy in [strategy, Strategy::Packed] {
            let failed = order.iter().position(|index| {
                let id = self.ask(&members[*index], strategy).and_then(|ask| self.force(&ask));
                id.map(|id| ids[*index] = id).is_none()
            });
            let Some(failed) = failed else {
                self.settle(Effort::Emergency);
                return Ok((self.spots(&ids), self.uncovered_since(mark)));
            };
            first_refusal = first_refusal.or_else(|| Some(self.explain_misfit(&members[order[failed]], failed == 0)));
            self.roll_back(mark);
            self.doubts = Default::default();
        }
        Err(first_refusal.expect("a strategy has failed"))
    }

    fn largest_first(&mut self, members: &[Member]) -> Vec<usize> {
        let mut order: Vec<_> = (0..members.len()).collect();
        if members.windows(2).any(|pair| !is_alike(&pair[0], &pair[1])) {
            // Those with few nodes to choose from go before those that could take their room.
            order.sort_by_cached_key(|index| {
                let ask = self.ask(&members[*index], Strategy::Balanced);
                ask.map(|ask| (ask.allowed.len(), !self.size_of(&ask.need.primary).to_bits()))
            });
        }
        order
    }

    /// On failure: how many were placed before it, and why the next was not.
    fn place_greedily(
        &mut self,
        members: &[Member],
        order: &[usize],
        strategy: Strategy,
        ids: &mut [WorkloadId],
    ) -> Result<(), (usize, Refusal)> {
        let mark = self.mark();
        for (placed, index) in order.iter().enumerate() {
            let member = &members[*index];
            match self.ask(member, strategy).ok_or_else(Attempts::default).and_then(|ask| self.search(&ask)) {
                Ok(id) => ids[*index] = id,
                Err(attempts) => {
                    let refusal = self.explain(member, &attempts);
                    self.roll_back(mark);
                    return Err((placed, refusal));
                }
            }
        }
        Ok(())
    }

    /// Tries every arrangement of the members in `order`, the first of them on nodes from `first_node` up.
    fn backtrack(
        &mut self,
        members: &[Member],
        order: &[usize],
        first_node: NodeId,
        ids: &mut [WorkloadId],
        budget: &mut Budget,
    ) -> Result<(), Stuck> {
        let Some((&index, rest)) = order.split_first() else { return Ok(()) };
        let Some(ask) = self.ask(&members[index], Strategy::Packed) else { return Err(Stuck::Proved) };
        let fitting = self.ledger.free.scan(&ask.allowed, self.sought(&ask.need.primary), Route::IN_ORDER);
        let nodes: Vec<_> = fitting.filter(|node| *node >= first_node && self.admits(&ask, *node)).collect();
        let secondaries: Vec<_> = if ask.need.recovery() == Recovery::Mirrored {
            let eligible = self.eligible(&ask.need.restart_rules, None);
            self.restrict(eligible, ask.member.nodes.as_ref()).iter().map(Some).collect()
        } else {
            vec![None]
        };
        budget.spend(ask.allowed.blocks() + nodes.len() + secondaries.len());
        // Equal members are interchangeable, so they take nodes in ascending order.
        let next_is_alike = rest.first().is_some_and(|next| is_alike(&members[index], &members[*next]));
        let mut verdict = Stuck::Proved;
        for (node, secondary) in nodes.iter().flat_map(|node| secondaries.iter().map(|secondary| (*node, *secondary))) {
            if budget.is_spent() {
                return Err(Stuck::GaveUp);
            }
            let mark = self.mark();
            let result = self.attempt(&ask, node, secondary, budget).map_err(|blocked| blocked.stuck).and_then(|id| {
                ids[index] = id;
                self.backtrack(members, rest, if next_is_alike { node } else { 0 }, ids, budget)
            });
            let Err(stuck) = result else { return Ok(()) };
            verdict = verdict.and(stuck);
            self.roll_back(mark);
        }
        Err(verdict)
    }

    /// Read only once all are placed, because a later member can change an earlier one's failover node.
    fn spots(&self, ids: &[WorkloadId]) -> Vec<Spot> {
        ids.iter().map(|id| self.spot(*id)).collect()
    }
}

pub(super) fn is_alike(a: &Member, b: &Member) -> bool {
    let same_nodes = match (&a.nodes, &b.nodes) {
        (Some(a), Some(b)) => Arc::ptr_eq(a, b) || a == b,
        (a, b) => a.is_none() && b.is_none(),
    };
    same_nodes && a.workload.shape == b.workload.shape
}
