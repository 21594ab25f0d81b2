//! Anti-affinity, now and after each possible failover.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use super::{Cluster, DomainId, NodeId, WorkloadId, domains::DomainKey, nodeset::NodeSet};
use crate::model::{AntiAffinity, FailureDomain, Node, Shape};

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
    occupants: HashMap<Seat, BTreeSet<(Option<DomainId>, WorkloadId)>>,
    /// Where the occupants of each entry's seats are, by a digest of the entry alone.
    by_entry: HashMap<u64, (BTreeSet<(NodeId, WorkloadId)>, NodeSet)>,
    /// Who takes the seat if a domain is lost.
    arrivals: HashMap<Seat, BTreeSet<(DomainId, WorkloadId)>>,
}

impl Exclusions {
    /// Puts a workload in all of its seats on a node, or takes it out of them.
    pub fn set_occupant(&mut self, shape: &Shape, (id, node): (NodeId, &Node), occupant: Occupant, present: bool) {
        for entry in &shape.anti_affinity {
            set_member(&mut self.occupants, seat(entry, node), (occupant.1, occupant.0), present);
            let (members, nodes) = self.by_entry.entry(digest(entry)).or_default();
            let _ = if present { members.insert((id, occupant.0)) } else { members.remove(&(id, occupant.0)) };
            nodes.set(id, members.range((id, 0)..=(id, WorkloadId::MAX)).next().is_some());
            if members.is_empty() {
                self.by_entry.remove(&digest(entry));
            }
        }
    }

    pub fn set_arrival(&mut self, seat: Seat, arrival: (DomainId, WorkloadId), present: bool) {
        set_member(&mut self.arrivals, seat, arrival, present);
    }

    pub fn is_taken(&self, seat: Seat) -> bool {
        self.occupants.contains_key(&seat)
    }

    /// Whether another workload is in the seat and stays if `lost` is. They are ordered by the domain that frees them.
    fn outlives(&self, seat: Seat, id: WorkloadId, lost: DomainId) -> bool {
        let others = self.occupants.get(&seat).into_iter().flatten().filter(|(_, other)| *other != id);
        [others.clone().next(), others.clone().next_back()]
            .iter()
            .flatten()
            .any(|(freed_by, _)| *freed_by != Some(lost))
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
            for node in self.exclusions.by_entry.get(&digest(entry)).into_iter().flat_map(|(_, nodes)| nodes.iter()) {
                match entry.topology_key.as_ref().and_then(|key| self.host(node).node.labels.get(key)) {
                    Some(value) => drop(values.insert(value.clone())),
                    None => nodes.push(node),
                }
            }
            if let Some(key) = entry.topology_key.as_ref().filter(|_| !values.is_empty()) {
                nodes.extend(self.labelled(key, &Vec::from_iter(values)));
            }
        }
        nodes
    }

    /// Takes nodes that a workload cannot fail over to out of `nodes` in bulk, until the first that is left is open.
    /// Where all seats are taken, every workload would otherwise try every node.
    pub(super) fn drop_occupied(&mut self, id: WorkloadId, nodes: &mut Arc<NodeSet>) {
        let (shape, lost) = (self.entry(id).need.shape.clone(), self.home(id).domain);
        if shape.anti_affinity.is_empty() {
            return;
        }
        let nodes = Arc::make_mut(nodes);
        for (_, occupied) in shape.anti_affinity.iter().filter_map(|entry| self.exclusions.by_entry.get(&digest(entry)))
        {
            nodes.subtract(occupied);
        }
        let own_label = match (self.domains.key(lost), &self.policy.failure_domain) {
            (DomainKey::Label(_), FailureDomain::Label(key)) => Some(key.clone()),
            _ => None,
        };
        let mut from = 0;
        while let Some(first) = nodes.first_around(from) {
            let (node, is_lost) = (self.host(first).node.clone(), self.host(first).domain == lost);
            let taken = shape.anti_affinity.iter().find(|entry| self.exclusions.outlives(seat(entry, &node), id, lost));
            let key = taken.and_then(|entry| entry.topology_key.as_ref()).or(own_label.as_ref().filter(|_| is_lost));
            let Some((key, value)) = key.and_then(|key| Some((key, node.labels.get(key)?))) else { break };
            nodes.subtract(&self.nodes_by_value(key)[value]);
            from = first;
        }
    }

    /// Whether a workload that outlives this one's domain has one of its seats on `target`.
    pub(super) fn is_seat_occupied(&self, id: WorkloadId, target: NodeId) -> bool {
        let mut seats = seats(&self.entry(id).need.shape, &self.host(target).node);
        seats.any(|seat| self.exclusions.outlives(seat, id, self.home(id).domain))
    }

    /// Whether any other workload has one of its seats on `target` today.
    pub(super) fn is_seat_taken_now(&self, id: WorkloadId, target: NodeId) -> bool {
        let seats = seats(&self.entry(id).need.shape, &self.host(target).node);
        seats.filter_map(|seat| self.exclusions.occupants.get(&seat)).flatten().any(|(_, other)| *other != id)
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
