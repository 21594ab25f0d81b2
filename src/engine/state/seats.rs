//! Things that only one workload may have in one place, now and after each possible loss. Rules say which a workload
//! takes.

use std::{collections::BTreeSet, hash::Hash};

use foldhash::{HashMap, HashSet};

use super::{DomainId, DomainKey, Loss, Need, NodeId, NodeSet, State, WorkloadId, digest};
use crate::model::{FailureDomain, Name, Node, Rule};

/// A kind of seat in one place. It is a 64-bit digest: a collision could only forbid something that is allowed.
pub type Seat = u64;

#[derive(Debug)]
pub struct SeatKind {
    pub rule: Rule,
    /// There is one for each value of this label. Without it, or on a node that lacks it, the node has its own.
    pub label: Option<Name>,
    pub digest: u64,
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
    pub fn occupant_count(&self, kind: &SeatKind) -> usize {
        self.seats.by_kind.get(&kind.digest).map_or(0, |(occupants, _)| occupants.len())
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

    /// Whether a workload other than `id` has the seat, and outlives the loss.
    pub fn is_seat_kept(&self, id: Option<WorkloadId>, kind: &SeatKind, node: NodeId, loss: Option<Loss>) -> bool {
        let occupants = self.seats.occupants.get(&kind.on(&self.node(node).facts)).into_iter().flatten();
        let mut others = occupants.filter(|(_, other)| Some(*other) != id);
        match loss {
            None => others.next().is_some(),
            Some(Loss::Node(lost)) => others.any(|(by, other)| by.is_none() || self.workload(*other).node != lost),
            Some(Loss::Domain(lost)) => {
                [others.next(), others.next_back()].iter().flatten().any(|it| it.0 != Some(lost))
            }
        }
    }

    /// Takes nodes whose seats are kept from a workload out of `nodes` in bulk, until the first that is left is open.
    /// Where all seats are taken, every workload would otherwise try every node.
    pub fn drop_kept_seats(&mut self, id: WorkloadId, nodes: &mut NodeSet) {
        let (need, lost) = (self.workload(id).need.clone(), self.home(id).domain);
        for (_, occupied) in need.bindings.seats.iter().filter_map(|kind| self.seats.by_kind.get(&kind.digest)) {
            nodes.subtract(occupied);
        }
        let loss = self.loss_of(id);
        let own_label = match (self.domains.key(lost), &self.policy.failure_domain, loss) {
            (DomainKey::Label(_), FailureDomain::Label(label), Loss::Domain(_)) => Some(label.clone()),
            _ => None,
        };
        let mut from = NodeId(0);
        while let Some(first) = nodes.first_around(from) {
            let (node, is_lost) = (self.node(first).facts.clone(), self.node(first).domain == lost);
            let kept = need.bindings.seats.iter().find(|kind| self.is_seat_kept(Some(id), kind, first, Some(loss)));
            let label = kept.and_then(|kind| kind.label.as_ref()).or(own_label.as_ref().filter(|_| is_lost));
            let Some((label, value)) = label.and_then(|label| Some((label, node.labels.get(label)?))) else { break };
            nodes.subtract(&self.nodes_by_place(&Some(label.clone()))[&digest(value)]);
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
        let is_freed_for = |other| self.workload(id).node == node && self.takes(self.loss_of(other), node);
        let arrivals = self.seat_kinds(id).filter_map(|kind| self.seats.arrivals.get(&kind.on(&self.node(node).facts)));
        let blocked = arrivals.flatten().filter(|(_, other)| *other != id && !is_freed_for(*other));
        Vec::from_iter(blocked.map(|(_, other)| *other).collect::<BTreeSet<_>>())
    }

    fn seat_kinds(&self, id: WorkloadId) -> impl Iterator<Item = &SeatKind> {
        self.workload(id).need.bindings.seats.iter()
    }
}
