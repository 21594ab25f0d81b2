//! Which nodes are lost together.

use super::{DomainId, NodeId, State, WorkloadId, room::RoomIndex};
use crate::model::{FailureDomain, Name, Node, NodeState};

/// A domain with this fraction of all nodes or more is wide: a zone, as a rule.
const WIDE_FRACTION: usize = 16;
const SMALLEST_INDEXED: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum DomainKey {
    Label(Name),
    Node(Name),
    /// The nodes that a what-if question removes.
    Supposed,
}

/// What is lost at once. A node that is a domain of its own goes by that domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Loss {
    Domain(DomainId),
    Node(NodeId),
}

impl Loss {
    pub(super) const FIRST: Self = Self::Domain(DomainId(0));
}

impl DomainKey {
    pub fn of(node: &Node, failure_domain: &FailureDomain) -> Self {
        let value = match failure_domain {
            FailureDomain::Label(label) => node.labels.get(label),
            FailureDomain::Node | FailureDomain::None => None,
        };
        value.map_or_else(|| Self::Node(node.name.clone()), |value| Self::Label(value.clone()))
    }
}

#[derive(Clone, Default)]
pub struct Domains {
    ids: foldhash::HashMap<DomainKey, DomainId>,
    /// Each domain's nodes, in ascending order.
    members: Vec<(DomainKey, Vec<NodeId>)>,
    vacant: Vec<DomainId>,
    /// How many of each domain's workloads are covered.
    planned: Vec<usize>,
    /// A wide domain's plan uses up most nodes' room, which the shared index cannot show, so it has an index of
    /// what is left for it. `None` until they are next needed.
    pub indexes: Option<Vec<(DomainId, RoomIndex)>>,
}

impl Domains {
    pub fn join(&mut self, key: DomainKey, node: NodeId) -> DomainId {
        self.forget_indexes();
        let id = *self.ids.entry(key.clone()).or_insert_with(|| match self.vacant.pop() {
            Some(id) => {
                self.members[id.index()].0 = key;
                id
            }
            None => {
                self.members.push((key, Vec::new()));
                DomainId::at(self.members.len() - 1)
            }
        });
        let nodes = &mut self.members[id.index()].1;
        nodes.insert(nodes.partition_point(|other| *other < node), node);
        id
    }

    pub fn leave(&mut self, id: DomainId, node: NodeId) {
        self.forget_indexes();
        let (key, nodes) = &mut self.members[id.index()];
        nodes.remove(nodes.partition_point(|other| *other < node));
        if nodes.is_empty() {
            self.ids.remove(key);
            self.vacant.push(id);
        }
    }

    pub fn key(&self, id: DomainId) -> &DomainKey {
        &self.members[id.index()].0
    }

    pub fn nodes(&self, id: DomainId) -> &[NodeId] {
        &self.members[id.index()].1
    }

    pub fn planned(&self, id: DomainId) -> usize {
        self.planned.get(id.index()).copied().unwrap_or(0)
    }

    pub(super) fn count_planned(&mut self, id: DomainId, change: isize) {
        if self.planned.len() <= id.index() {
            self.planned.resize(id.index() + 1, 0);
        }
        self.planned[id.index()] = self.planned[id.index()].wrapping_add_signed(change);
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// One more than the highest id.
    pub fn span(&self) -> usize {
        self.members.len()
    }

    /// Gives back the ids from `span` up, once an undo has emptied them.
    pub fn shrink_to(&mut self, span: usize) {
        while self.vacant.pop_if(|id| id.index() >= span && id.index() + 1 == self.members.len()).is_some() {
            self.members.pop();
        }
    }

    pub fn forget_indexes(&mut self) {
        self.indexes = None;
    }
}

impl State {
    pub fn loss_of_node(&self, node: NodeId) -> Loss {
        let domain = self.node(node).domain;
        if matches!(self.domains.key(domain), DomainKey::Label(_)) { Loss::Node(node) } else { Loss::Domain(domain) }
    }

    /// The loss that the workload asks to survive.
    pub fn loss_of(&self, id: WorkloadId) -> Loss {
        let entry = self.workload(id);
        if entry.need.shape.node_only { self.loss_of_node(entry.node) } else { Loss::Domain(self.home(id).domain) }
    }

    /// Its node, if it asks to survive less than the loss of its domain.
    pub fn narrow_home(&self, id: WorkloadId) -> Option<NodeId> {
        if let Loss::Node(node) = self.loss_of(id) { Some(node) } else { None }
    }

    pub fn takes(&self, loss: Loss, node: NodeId) -> bool {
        loss == Loss::Node(node) || loss == Loss::Domain(self.node(node).domain)
    }

    /// Whether all of its nodes are offline.
    pub fn has_happened(&self, loss: Loss) -> bool {
        let is_offline = |node: &NodeId| self.node(*node).facts.state == NodeState::Offline;
        match loss {
            Loss::Node(node) => is_offline(&node),
            Loss::Domain(domain) => self.domains.nodes(domain).iter().all(is_offline),
        }
    }

    pub fn name_of(&self, loss: Loss) -> &Name {
        match loss {
            Loss::Node(node) => &self.node(node).facts.name,
            Loss::Domain(domain) => match self.domains.key(domain) {
                DomainKey::Label(name) | DomainKey::Node(name) => name,
                DomainKey::Supposed => &self.node(self.domains.nodes(domain)[0]).facts.name,
            },
        }
    }
    pub fn is_wide(&self, domain: DomainId) -> bool {
        self.domains.nodes(domain).len() * WIDE_FRACTION >= self.node_ids.len()
    }

    /// What is left for this domain's workloads, if it has an index of that.
    pub fn own_index(&self, domain: DomainId) -> Option<&RoomIndex> {
        self.domains.indexes.iter().flatten().find(|(id, _)| *id == domain).map(|(_, index)| index)
    }

    pub fn prepare_indexes(&mut self) {
        if self.domains.indexes.is_some() {
            return;
        }
        let indexed = |id: &DomainId| self.is_wide(*id) && self.domains.nodes(*id).len() >= SMALLEST_INDEXED;
        let mut blank = RoomIndex::default();
        blank.grow(self.ledger.columns.len(), self.nodes.len());
        let indexes: Vec<_> =
            (0..self.domains.span()).map(DomainId::at).filter(indexed).map(|id| (id, blank.clone())).collect();
        let nodes = if indexes.is_empty() { 0 } else { self.nodes.len() };
        self.domains.indexes = Some(indexes);
        for node in (0..nodes).map(NodeId::at) {
            for column in 0..self.ledger.columns.len() {
                self.refresh_indexes(node, column);
            }
        }
    }

    pub(super) fn refresh_indexes(&mut self, node: NodeId, column: usize) {
        let other = &self.nodes[node.index()];
        for (domain, index) in self.domains.indexes.iter_mut().flatten().filter(|(id, _)| *id != other.domain) {
            let load = other.inflows.get(domain).map_or(0, |inflow| inflow.load(column));
            index.set(column, node, self.ledger.level_beside(node, column, load));
        }
    }
}
