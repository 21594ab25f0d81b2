//! Things that only one workload may have in one place, now and after each possible loss. Rules say which a workload
//! takes.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
};

use foldhash::{HashMap, HashSet};

use super::{DomainId, DomainKey, Need, NodeId, NodeSet, State, WorkloadId};
use crate::model::{FailureDomain, Name, Node, Rule};

/// A kind of seat in one place. It is a 64-bit digest: a collision could only forbid something that is allowed.
pub type Seat = u64;

#[derive(Debug)]
pub struct SeatKind {
    pub rule: Rule,
    /// There is one for each value of this label. Without it, or on a node that lacks it, the node has its own.
    pub label: Option<Name>,
    digest: u64,
}

impl SeatKind {
    pub fn new(rule: Rule, name: &impl Hash, label: Option<Name>) -> Self {
        Self { digest: digest((rule, name, &label)), rule, label }
    }

    pub fn on(&self, node: &Node) -> Seat {
        digest((self.digest, self.value_on(node).ok_or(&node.name)))
    }

    fn value_on<'a>(&self, node: &'a Node) -> Option<&'a Name> {
        node.labels.get(self.label.as_ref()?)
    }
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

/// All workloads that go with one key in a set of pairs.
fn all_of<K: Copy>(key: K) -> std::ops::RangeInclusive<(K, WorkloadId)> {
    (key, WorkloadId(0))..=(key, WorkloadId(u32::MAX))
}

#[derive(Clone, Default)]
pub struct Seats {
    /// Each after the domain whose loss frees the seat. Nothing frees one that is held for a displaced workload.
    occupants: HashMap<Seat, BTreeSet<(Option<DomainId>, WorkloadId)>>,
    /// Where the occupants of each kind are.
    by_kind: HashMap<u64, (BTreeSet<(NodeId, WorkloadId)>, NodeSet)>,
    /// Who takes the seat if a domain is lost.
    arrivals: HashMap<Seat, BTreeSet<(DomainId, WorkloadId)>>,
}

impl Seats {
    /// Puts a workload in all of its seats on a node, or takes it out of them.
    pub fn set_occupant(
        &mut self,
        need: &Need,
        (id, node): (NodeId, &Node),
        who: (Option<DomainId>, WorkloadId),
        present: bool,
    ) {
        for kind in &need.bindings.seats {
            set_member(&mut self.occupants, kind.on(node), who, present);
            let (members, nodes) = self.by_kind.entry(kind.digest).or_default();
            let _ = if present { members.insert((id, who.1)) } else { members.remove(&(id, who.1)) };
            nodes.set(id, members.range(all_of(id)).next().is_some());
            if members.is_empty() {
                self.by_kind.remove(&kind.digest);
            }
        }
    }

    pub fn set_arrival(&mut self, need: &Need, node: &Node, who: (DomainId, WorkloadId), present: bool) {
        need.bindings.seats.iter().for_each(|kind| set_member(&mut self.arrivals, kind.on(node), who, present));
    }
}

impl State {
    pub fn is_seat_taken(&self, kind: &SeatKind, node: NodeId) -> bool {
        self.seats.occupants.contains_key(&kind.on(&self.node(node).facts))
    }

    /// In no order, and with repeats.
    pub fn nodes_with_seat_taken(&mut self, kind: &SeatKind) -> Vec<NodeId> {
        let mut nodes = Vec::from_iter(self.seats.by_kind.get(&kind.digest).into_iter().flat_map(|(_, it)| it.iter()));
        let values: HashSet<_> =
            nodes.iter().filter_map(|node| kind.value_on(&self.node(*node).facts)).cloned().collect();
        if let Some(label) = kind.label.as_ref().filter(|_| !values.is_empty()) {
            nodes.extend(self.labelled(label, &Vec::from_iter(values)));
        }
        nodes
    }

    /// Whether another workload has the seat, and outlives this one's domain.
    pub fn is_seat_kept_from(&self, id: WorkloadId, kind: &SeatKind, node: NodeId) -> bool {
        let (mut others, lost) = (self.other_occupants(id, kind, node), Some(self.home(id).domain));
        [others.next(), others.next_back()].into_iter().flatten().any(|freed_by| freed_by != lost)
    }

    /// Whether any other workload has one of its seats on the node today.
    pub fn is_any_seat_taken(&self, id: WorkloadId, node: NodeId) -> bool {
        self.seat_kinds(id).any(|kind| self.other_occupants(id, kind, node).next().is_some())
    }

    /// Takes nodes whose seats are kept from a workload out of `nodes` in bulk, until the first that is left is open.
    /// Where all seats are taken, every workload would otherwise try every node.
    pub fn drop_kept_seats(&mut self, id: WorkloadId, nodes: &mut NodeSet) {
        let (need, lost) = (self.workload(id).need.clone(), self.home(id).domain);
        for (_, occupied) in need.bindings.seats.iter().filter_map(|kind| self.seats.by_kind.get(&kind.digest)) {
            nodes.subtract(occupied);
        }
        let own_label = match (self.domains.key(lost), &self.policy.failure_domain) {
            (DomainKey::Label(_), FailureDomain::Label(label)) => Some(label.clone()),
            _ => None,
        };
        let mut from = NodeId(0);
        while let Some(first) = nodes.first_around(from) {
            let (node, is_lost) = (self.node(first).facts.clone(), self.node(first).domain == lost);
            let kept = need.bindings.seats.iter().find(|kind| self.is_seat_kept_from(id, kind, first));
            let label = kept.and_then(|kind| kind.label.as_ref()).or(own_label.as_ref().filter(|_| is_lost));
            let Some((label, value)) = label.and_then(|label| Some((label, node.labels.get(label)?))) else { break };
            nodes.subtract(&self.nodes_by_value(label)[value]);
            from = first;
        }
    }

    /// The workloads of the same plan that already fail over into its seats on the node.
    pub fn rivals(&self, id: WorkloadId, node: NodeId) -> impl Iterator<Item = WorkloadId> {
        self.seat_kinds(id).flat_map(move |kind| self.rivals_for(id, kind, node))
    }

    pub fn rivals_for(&self, id: WorkloadId, kind: &SeatKind, node: NodeId) -> impl Iterator<Item = WorkloadId> {
        let arrivals = self.seats.arrivals.get(&kind.on(&self.node(node).facts)).into_iter();
        arrivals.flat_map(move |all| all.range(all_of(self.home(id).domain))).map(|it| it.1).filter(move |it| *it != id)
    }

    /// The workloads whose failover is blocked by this one sitting on `node`.
    pub fn unseated_by(&self, id: WorkloadId, node: NodeId) -> Vec<WorkloadId> {
        let freed_by = (self.workload(id).node == node).then(|| self.node(node).domain);
        let arrivals = self.seat_kinds(id).filter_map(|kind| self.seats.arrivals.get(&kind.on(&self.node(node).facts)));
        let blocked = arrivals.flatten().filter(|(domain, other)| Some(*domain) != freed_by && *other != id);
        Vec::from_iter(blocked.map(|(_, other)| *other).collect::<BTreeSet<_>>())
    }

    fn seat_kinds(&self, id: WorkloadId) -> impl Iterator<Item = &SeatKind> {
        self.workload(id).need.bindings.seats.iter()
    }

    /// What frees each of them, in order.
    fn other_occupants(
        &self,
        id: WorkloadId,
        kind: &SeatKind,
        node: NodeId,
    ) -> impl DoubleEndedIterator<Item = Option<DomainId>> {
        let occupants = self.seats.occupants.get(&kind.on(&self.node(node).facts)).into_iter().flatten();
        occupants.filter(move |(_, other)| *other != id).map(|(freed_by, _)| *freed_by)
    }
}
