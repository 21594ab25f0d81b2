//! Anti-affinity, now and after each possible failover.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
};

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Cluster, DomainId, NodeId, WorkloadId};
use crate::model::{AntiAffinity, Node, Shape};

/// An anti-affinity entry in one place (a node, or a label's value), which only one workload may take.
/// It is a 64-bit digest: a collision could only forbid something that is allowed.
pub(super) type Seat = u64;

pub(super) fn seat(entry: &AntiAffinity, node: &Node) -> Seat {
    let value = entry.topology_key.as_ref().and_then(|key| node.labels.get(key));
    digest((entry, value.ok_or(&node.name)))
}

fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

fn set_member<T: Ord>(sets: &mut HashMap<u64, BTreeSet<T>>, key: u64, member: T, present: bool) {
    let set = sets.entry(key).or_default();
    if present {
        set.insert(member);
    } else if set.remove(&member) && set.is_empty() {
        sets.remove(&key);
    }
}

pub(super) fn seats<'a>(shape: &'a Shape, node: &'a Node) -> impl Iterator<Item = Seat> + 'a {
    shape.anti_affinity.iter().map(move |entry| seat(entry, node))
}

/// A workload in a seat, and the domain whose loss frees it. Nothing frees a seat that is kept for a displaced one.
type Occupant = (WorkloadId, Option<DomainId>);

#[derive(Clone, Default)]
pub(super) struct Exclusions {
    occupants: HashMap<Seat, SmallVec<[Occupant; 1]>>,
    /// Where the occupants of each entry's seats are, by a digest of the entry alone.
    by_entry: HashMap<u64, BTreeSet<(NodeId, WorkloadId)>>,
    /// Who takes the seat if a domain is lost.
    arrivals: HashMap<Seat, BTreeSet<(DomainId, WorkloadId)>>,
}

impl Exclusions {
    /// Puts a workload in all of its seats on a node, or takes it out of them.
    pub fn set_occupant(&mut self, shape: &Shape, (id, node): (NodeId, &Node), occupant: Occupant, present: bool) {
        for entry in &shape.anti_affinity {
            let seat = seat(entry, node);
            let occupants = self.occupants.entry(seat).or_default();
            occupants.retain(|other| *other != occupant);
            occupants.extend(present.then_some(occupant));
            if occupants.is_empty() {
                self.occupants.remove(&seat);
            }
            set_member(&mut self.by_entry, digest(entry), (id, occupant.0), present);
        }
    }

    pub fn set_arrival(&mut self, seat: Seat, arrival: (DomainId, WorkloadId), present: bool) {
        set_member(&mut self.arrivals, seat, arrival, present);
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

    /// All nodes that it keeps a new workload off, in no order and with repeats.
    pub(super) fn excluded_nodes(&mut self, shape: &Shape) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        for entry in &shape.anti_affinity {
            let mut values = HashSet::default();
            for (node, _) in self.exclusions.by_entry.get(&digest(entry)).into_iter().flatten() {
                match entry.topology_key.as_ref().and_then(|key| self.host(*node).node.labels.get(key)) {
                    Some(value) => drop(values.insert(value.clone())),
                    None => nodes.push(*node),
                }
            }
            if let Some(key) = entry.topology_key.as_ref().filter(|_| !values.is_empty()) {
                nodes.extend(self.labelled(key, &Vec::from_iter(values)));
            }
        }
        nodes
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
