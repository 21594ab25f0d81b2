//! Chooses a `restart` workload's failover node among those that can take it as its plan stands.

use smallvec::SmallVec;

use super::{
    Budget, Cluster, DomainId, NodeId, WorkloadId,
    budget::MOVE_COST,
    ledger::approximate,
    nodeset::NodeSet,
    room::{RoomIndex, Route},
};

/// This many small domains start their search at the same node, and so share their spare nodes. More would hold
/// less room back; fewer would make the loss of a spare cheaper to repair.
const DOMAINS_PER_SPARE: usize = 2048;
/// A larger domain would have to walk past too many nodes that its own plan has filled.
const LARGEST_SHARING_DOMAIN: usize = 64;
const SPREAD_CHOICES: usize = 8;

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

    /// Small domains all fill the same few nodes, first fit. Those become spares, and the rest of the cluster
    /// can be filled without a repair. A large domain needs room nearly everywhere, so it spreads.
    pub(super) fn find_target(&mut self, id: WorkloadId, budget: &mut Budget) -> Option<NodeId> {
        let (refuges, domain) = (self.refuges(id), self.home(id).domain);
        let spreads = self.is_wide(domain) || self.domains.nodes(domain).len() > LARGEST_SHARING_DOMAIN;
        let route = if spreads { Route::scattered(self.dice.roll()) } else { self.first_fit_route(id, &refuges) };
        let own_index = self.own_index(domain);
        let sought = self.sought(&self.entry(id).need.sent);
        let mut scan = own_index.unwrap_or(&self.ledger.free).scan(&refuges, sought, route);
        let mut looked_at = 0;
        let mut nodes = scan.by_ref().inspect(|_| looked_at += 1);
        let found = match own_index {
            Some(index) => self.best_by_index(id, index, nodes),
            None if spreads => self.best_by_plan(id, nodes),
            None => nodes.find(|node| self.can_take(id, *node)),
        };
        budget.spend(MOVE_COST + looked_at + scan.cost());
        found
    }

    fn first_fit_route(&self, id: WorkloadId, refuges: &NodeSet) -> Route {
        let (band, bands) =
            (self.home(id).domain as usize / DOMAINS_PER_SPARE, self.domains.span().div_ceil(DOMAINS_PER_SPARE));
        // The nodes before its present one were full when that was chosen, and most still are.
        let present = self.entry(id).target.map(|node| refuges.position_of(node));
        Route::from_block(present.unwrap_or(band * refuges.blocks() / bands))
    }

    fn best_by_plan(&self, id: WorkloadId, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        let scored = nodes.filter(|node| self.can_take(id, *node)).take(SPREAD_CHOICES).map(|node| {
            let cell = self.host(node).cells.get(&self.home(id).domain);
            let room = |column| self.ledger.free_on(node, column) - cell.map_or(0, |cell| cell.load(column));
            (self.imbalance_after(id, node, |column| approximate(room(column))), node)
        });
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| node)
    }

    /// The index is at hand, whereas each node's plans are far apart in memory. So only the winner's are read.
    fn best_by_index(&self, id: WorkloadId, index: &RoomIndex, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        let mut scored = nodes.map(|node| (self.imbalance_after(id, node, |column| index.amount(column, node)), node));
        loop {
            let mut choices: SmallVec<[_; SPREAD_CHOICES]> = scored.by_ref().take(SPREAD_CHOICES).collect();
            choices.sort_by(|a, b| a.0.total_cmp(&b.0));
            let found = choices.iter().map(|(_, node)| *node).find(|node| self.can_take(id, *node));
            if found.is_some() || choices.is_empty() {
                return found;
            }
        }
    }

    /// Lower is better: room that stays large, and in proportion, serves the most kinds of workload.
    fn imbalance_after(&self, id: WorkloadId, node: NodeId, room: impl Fn(usize) -> f32) -> f32 {
        let parts = self.entry(id).need.sent.on(self.ledger.lists_pods(node));
        let (least, most) = parts.iter().fold((1.0, 0.0), |(least, most), part| {
            let left = (room(part.column) - part.approximate)
                * self.ledger.columns[part.column].share_per_milli[node as usize];
            (left.min(least), left.max(most))
        });
        most - 2.0 * least
    }
}
