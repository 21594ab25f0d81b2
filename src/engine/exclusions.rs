//! Anti-affinity, now and after each possible failover.

use std::{collections::BTreeSet, hash::BuildHasher};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Cluster, DomainId, NodeId, WorkloadId};
use crate::model::{AntiAffinity, Node, Shape};

/// An anti-affinity entry in one place (a node, or a label's value), which only one workload may take.
/// It is a 64-bit digest: a collision could only forbid something that is allowed.
pub(super) type Seat = u64;

pub(super) fn seat(entry: &AntiAffinity, node: &Node) -> Seat {
    let value = entry.topology_key.as_ref().and_then(|key| node.labels.get(key));
    foldhash::quality::FixedState::default().hash_one((entry, value.ok_or(&node.name)))
}

pub(super) fn seats<'a>(shape: &'a Shape, node: &'a Node) -> impl Iterator<Item = Seat> + 'a {
    shape.anti_affinity.iter().map(move |entry| seat(entry, node))
}

/// A workload in a seat, and the domain whose loss frees it. Nothing frees a seat that is kept for a displaced one.
type Occupant = (WorkloadId, Option<DomainId>);

#[derive(Clone, Default)]
pub(super) struct Exclusions {
    occupants: HashMap<Seat, SmallVec<[Occupant; 1]>>,
    /// Who takes the seat if a domain is lost.
    arrivals: HashMap<Seat, BTreeSet<(DomainId, WorkloadId)>>,
}

impl Exclusions {
    pub fn set_occupant(&mut self, seat: Seat, occupant: Occupant, present: bool) {
        let occupants = self.occupants.entry(seat).or_default();
        occupants.retain(|other| *other != occupant);
        occupants.extend(present.then_some(occupant));
        if occupants.is_empty() {
            self.occupants.remove(&seat);
        }
    }

    pub fn set_arrival(&mut self, seat: Seat, arrival: (DomainId, WorkloadId), present: bool) {
        let arrivals = self.arrivals.entry(seat).or_default();
        if present {
            arrivals.insert(arrival);
        } else if arrivals.remove(&arrival) && arrivals.is_empty() {
            self.arrivals.remove(&seat);
        }
    }

    pub fn is_taken(&self, seat: Seat) -> bool {
        self.occupants.contains_key(&seat)
    }

    fn occupants(&self, seat: Seat) -> &[Occupant] {
        self.occupants.get(&seat).map_or(&[], |occupants| occupants)
    }
}

impl Cluster {
    /// Whether anti-affinity keeps a new workload off this node.
    pub(super) fn is_excluded(&self, shape: &Shape, node: NodeId) -> bool {
        !shape.anti_affinity.is_empty()
            && seats(shape, &self.host(node).node).any(|seat| self.exclusions.is_taken(seat))
    }

    /// Whether a workload that outlives this one's domain has one of its seats on `target`.
    pub(super) fn is_seat_occupied(&self, id: WorkloadId, target: NodeId) -> bool {
        seats(&self.entry(id).need.shape, &self.host(target).node).any(|seat| {
            let domain = Some(self.home(id).domain);
            self.exclusions.occupants(seat).iter().any(|(other, freed_by)| *other != id && *freed_by != domain)
        })
    }

    /// Whether any other workload has one of its seats on `target` today.
    pub(super) fn is_seat_taken_now(&self, id: WorkloadId, target: NodeId) -> bool {
        let mut seats = seats(&self.entry(id).need.shape, &self.host(target).node);
        seats.any(|seat| self.exclusions.occupants(seat).iter().any(|(other, _)| *other != id))
    }

    /// The workloads of the same plan that already fail over into its seats on `target`.
    pub(super) fn rivals(&self, id: WorkloadId, target: NodeId) -> impl Iterator<Item = WorkloadId> + '_ {
        seats(&self.entry(id).need.shape, &self.host(target).node)
            .filter_map(|seat| self.exclusions.arrivals.get(&seat))
            .flat_map(move |arrivals| {
                let domain = self.home(id).domain;
                arrivals.range((domain, 0)..=(domain, WorkloadId::MAX)).map(|(_, other)| *other)
            })
            .filter(move |other| *other != id)
    }

    /// The workloads whose failover is blocked by this one sitting on `node`.
    pub(super) fn unseated_by(&self, id: WorkloadId, node: NodeId) -> Vec<WorkloadId> {
        let entry = self.entry(id);
        let freed_by = (entry.node == node).then(|| self.host(node).domain);
        let mut unseated: Vec<_> = seats(&entry.need.shape, &self.host(node).node)
            .filter_map(|seat| self.exclusions.arrivals.get(&seat))
            .flatten()
            .filter(|(domain, other)| Some(*domain) != freed_by && *other != id)
            .map(|(_, other)| *other)
            .collect();
        unseated.sort_unstable();
        unseated.dedup();
        unseated
    }
}
