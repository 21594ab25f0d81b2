//! Chooses a mirror's secondary.

use std::sync::Arc;

use super::{
    Blocked, Budget, Cluster, NodeId, WorkloadId,
    budget::{MOVE_COST, Stuck},
    ledger::approximate,
    rank::FULL_SCAN_NODES,
    room::Route,
};
use crate::model::{Cover, Name};

const SAMPLE: usize = 64;

/// Lower is better. Fields compare from the top, so their order is the policy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    needs_repair: bool,
    /// How many primaries of this shape the node could no longer take.
    lost_slots: u32,
    /// Shares, as bits. Spreading one domain's mirrors keeps every reserve small.
    load_from_domain: u32,
    replicas_held: u32,
    node: NodeId,
}

impl Cluster {
    /// Gives a mirror a new secondary with which the promise holds, or failing that one where the replica fits
    /// without costing any workload its cover. If there is none, the mirror keeps what it has.
    pub fn replace_secondary(&mut self, workload: &str) -> Option<Name> {
        self.prepare_indexes();
        let id = self.workload_ids.get(workload).copied().filter(|id| self.entry(*id).cover != Cover::DISPLACED)?;
        let mark = self.mark();
        self.retarget(id, None, Cover::Exempt);
        let [.., mut budget] = Budget::for_placement(self.node_ids.len(), 1);
        if self.choose_secondary(id, None, &mut budget).is_err() {
            let replica = self.entry(id).need.replica.clone();
            let node =
                self.any_secondary(id, None).filter(|node| self.ledger.fits_beside_reserve(*node, replica.on(false)));
            if node.is_none() {
                self.roll_back(mark);
                return None;
            }
            self.retarget(id, node, Cover::Exempt);
            self.doubt_workload(id);
        }
        self.spot(id).failover
    }

    pub(super) fn choose_secondary(
        &mut self,
        id: WorkloadId,
        nodes: Option<&Arc<[Name]>>,
        budget: &mut Budget,
    ) -> Result<(), Blocked> {
        let mut verdict = Blocked { stuck: Stuck::Proved, victim: Some(self.entry(id).workload.name.clone()) };
        let samples = self.node_ids.len() > FULL_SCAN_NODES;
        for most in [SAMPLE, usize::MAX].into_iter().skip(usize::from(!samples)) {
            let mut ranked = self.secondaries(id, nodes, most, self.checks_failover());
            budget.spend(ranked.len() + self.hosts.len() / 64);
            while let Some(best) = (0..ranked.len()).min_by_key(|index| &ranked[*index]) {
                let Err(blocked) = self.mirror_on(id, ranked.swap_remove(best).node, budget) else { return Ok(()) };
                budget.spend(2 * MOVE_COST + ranked.len() / 8);
                verdict =
                    Blocked { stuck: verdict.stuck.and(blocked.stuck), victim: blocked.victim.or(verdict.victim) };
                if budget.is_spent() {
                    return Err(Blocked { stuck: Stuck::GaveUp, ..verdict });
                }
            }
        }
        Err(verdict)
    }

    /// The best node with room for the replica, whatever the promise says.
    pub(super) fn any_secondary(&mut self, id: WorkloadId, nodes: Option<&Arc<[Name]>>) -> Option<NodeId> {
        let most = if self.node_ids.len() > FULL_SCAN_NODES { SAMPLE } else { usize::MAX };
        self.secondaries(id, nodes, most, false).into_iter().min().map(|rank| rank.node)
    }

    /// Makes `node` the secondary of a mirror that has none, or changes nothing.
    pub(super) fn mirror_on(&mut self, id: WorkloadId, node: NodeId, budget: &mut Budget) -> Result<(), Blocked> {
        if !self.is_refuge(id, node) || !self.can_mirror(id, node, self.checks_failover()) {
            return Err(Blocked { stuck: Stuck::Proved, victim: Some(self.entry(id).workload.name.clone()) });
        }
        if self.checks_failover() {
            return self.pin(id, node, budget);
        }
        self.retarget(id, Some(node), Cover::Exempt);
        Ok(())
    }

    fn can_mirror(&self, id: WorkloadId, node: NodeId, with_failover: bool) -> bool {
        let (host, need) = (self.host(node), &self.entry(id).need);
        host.domain != self.home(id).domain
            && self.ledger.fits(node, need.replica.on(false))
            && (!with_failover || self.ledger.fits(node, need.sent.on(host.lists_pods)))
            && !self.is_seat_occupied(id, node)
    }

    fn secondaries(
        &mut self,
        id: WorkloadId,
        nodes: Option<&Arc<[Name]>>,
        most: usize,
        with_failover: bool,
    ) -> Vec<Rank> {
        let (refuges, route) = (self.refuges(id), Route::scattered(self.dice.roll()));
        let (refuges, need) = (self.restrict(refuges, nodes), &self.entry(id).need);
        let mut sought = need.replica.on(false).to_vec();
        sought.extend(if with_failover { self.sought(&need.sent) } else { &[] });
        let open =
            self.ledger.free.scan(&refuges, &sought, route).filter(|node| self.can_mirror(id, *node, with_failover));
        open.take(most).map(|node| self.rank_secondary(id, node)).collect()
    }

    fn rank_secondary(&self, id: WorkloadId, node: NodeId) -> Rank {
        let (host, need) = (self.host(node), &self.entry(id).need);
        let cell = host.cells.get(&self.home(id).domain);
        let (mut slots_before, mut slots_after) = (f32::MAX, f32::MAX);
        let (mut load_from_domain, mut replicas_held) = (0.0_f32, 0.0_f32);
        for part in need.primary.on(host.lists_pods) {
            let account = self.ledger.account(node, part.column);
            let load = cell.map_or(0, |cell| cell.load(part.column));
            let reserve = account.reserve.max(load + need.sent.amount(part.column, host.lists_pods));
            let after = account.free - need.replica.amount(part.column, false) - reserve;
            slots_before = slots_before.min(approximate(account.free - account.reserve) / part.approximate);
            slots_after = slots_after.min(approximate(after) / part.approximate);
            let per_milli = self.ledger.columns[part.column].share_per_milli[node as usize];
            load_from_domain += approximate(load) * per_milli;
            replicas_held += approximate(account.replicas) * per_milli;
        }
        // The margin keeps a count that rounding has put just under a whole number from losing a slot.
        let whole = |slots: f32| (slots + 1e-3) as u32;
        Rank {
            needs_repair: slots_after < 0.0,
            lost_slots: whole(slots_before) - whole(slots_after),
            load_from_domain: load_from_domain.to_bits(),
            replicas_held: replicas_held.to_bits(),
            node,
        }
    }
}
