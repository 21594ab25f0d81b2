//! The ready nodes that a set of rules admits, worked out once until a node changes.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

use foldhash::HashMap;

use super::{Cluster, NodeId, WorkloadId, nodeset::NodeSet};
use crate::model::{Name, Node, NodeState, Operator, Rules, Weight};

/// Refused requests leave their rules here too, so it is their weight that counts. A large cluster gets more.
const HEAVIEST_CACHE: usize = 16 << 20;
const WEIGHT_PER_NODE: usize = 2048;
const WEIGHT_PER_SET: usize = 512;

/// Rules with their hash, so that finding their nodes does not walk them.
#[derive(Clone, Debug)]
pub(super) struct RulesKey {
    rules: Arc<Rules>,
    hash: u64,
}

impl RulesKey {
    pub fn new(rules: &Rules) -> Self {
        Self { rules: Arc::new(rules.clone()), hash: foldhash::quality::FixedState::default().hash_one(rules) }
    }

    pub fn admits(&self, node: &Node) -> bool {
        node.state == NodeState::Ready && self.rules.selects(node) && self.rules.tolerates(node)
    }
}

impl PartialEq for RulesKey {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.rules == other.rules
    }
}

impl Eq for RulesKey {}

impl Hash for RulesKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[derive(Clone, Default)]
pub(super) struct Cache {
    sets: HashMap<RulesKey, HashMap<Option<Name>, Arc<NodeSet>>>,
    /// Nodes by label and value. Without it, thousands of workloads that are each pinned to a node would each
    /// cost a pass over the cluster.
    by_label: HashMap<Name, Arc<HashMap<Name, NodeSet>>>,
    /// The last list of nodes that a request gave, which all copies of its workload share.
    listed: Option<(Arc<[Name]>, Arc<NodeSet>)>,
    weight: usize,
}

impl Cluster {
    pub(super) fn eligible(&mut self, key: &RulesKey, group: Option<Name>) -> Arc<NodeSet> {
        if let Some(set) = self.eligibility.sets.get(key).and_then(|by_group| by_group.get(&group)) {
            return set.clone();
        }
        let candidates = self.narrow(&key.rules).unwrap_or_else(|| (0..self.hosts.len() as NodeId).collect());
        let set = Arc::new(NodeSet::from_ascending(candidates.into_iter().filter(|id| {
            let host = self.host(*id);
            host.live && group.as_ref().is_none_or(|group| *group == host.node.group) && key.admits(&host.node)
        })));
        self.make_room(key.rules.weight() + set.blocks() * size_of::<(u32, u64)>());
        self.eligibility.sets.entry(key.clone()).or_default().insert(group, set.clone());
        set
    }

    fn make_room(&mut self, weight: usize) {
        if self.eligibility.weight > HEAVIEST_CACHE + WEIGHT_PER_NODE * self.hosts.len() {
            self.eligibility = Cache::default();
        }
        self.eligibility.weight += WEIGHT_PER_SET + weight;
    }

    /// Holds every node that a workload may fail over to. It may also hold some in its own domain, or where
    /// anti-affinity bars it.
    pub(super) fn refuges(&mut self, id: WorkloadId) -> Arc<NodeSet> {
        let need = self.entry(id).need.clone();
        let mut nodes = self.eligible(&need.restart_rules, Some(self.home(id).node.group.clone()));
        self.drop_occupied(id, &mut nodes);
        nodes
    }

    /// Whether `target` is a ready, eligible node of the workload's group in another domain.
    pub(super) fn is_refuge(&self, id: WorkloadId, target: NodeId) -> bool {
        let (home, host) = (self.home(id), self.host(target));
        host.live
            && host.domain != home.domain
            && host.node.group == home.node.group
            && self.entry(id).need.restart_rules.admits(&host.node)
    }

    /// The part of `set` that a request's list of nodes names.
    pub(super) fn restrict(&mut self, set: Arc<NodeSet>, names: Option<&Arc<[Name]>>) -> Arc<NodeSet> {
        let Some(names) = names else { return set };
        let known = self.eligibility.listed.take().filter(|(known, _)| Arc::ptr_eq(known, names));
        let (_, listed) = self.eligibility.listed.insert(known.unwrap_or_else(|| {
            let ids = names.iter().filter_map(|name| self.node_ids.get(name).copied());
            (names.clone(), Arc::new(NodeSet::from_ascending(ascending(ids.collect()))))
        }));
        Arc::new(listed.intersection(&set))
    }

    /// A short list that holds every node that the rules select, if they name label values.
    fn narrow(&mut self, rules: &Rules) -> Option<Vec<NodeId>> {
        let by_selector =
            rules.node_selector.iter().map(|(key, value)| self.labelled(key, std::slice::from_ref(value)));
        if let Some(shortest) = by_selector.min_by_key(Vec::len) {
            return Some(shortest);
        }
        let mut nodes = Vec::new();
        for term in &rules.node_affinity {
            let listing = term.iter().find(|expression| expression.operator == Operator::In)?;
            nodes.extend(self.labelled(&listing.key, &listing.values));
        }
        (!rules.node_affinity.is_empty()).then(|| ascending(nodes))
    }

    pub(super) fn labelled(&mut self, key: &Name, values: &[Name]) -> Vec<NodeId> {
        let by_value = self.nodes_by_value(key);
        // A value that is given many times must not repeat its nodes.
        let values: BTreeSet<_> = values.iter().filter(|value| by_value.contains_key(*value)).collect();
        values.into_iter().flat_map(|value| by_value[value].iter()).collect()
    }

    pub(super) fn nodes_by_value(&mut self, key: &Name) -> Arc<HashMap<Name, NodeSet>> {
        if let Some(known) = self.eligibility.by_label.get(key) {
            return known.clone();
        }
        let mut by_value = HashMap::<Name, NodeSet>::default();
        for (id, host) in self.hosts.iter().enumerate() {
            if let Some(value) = host.node.labels.get(key) {
                by_value.entry(value.clone()).or_default().push(id as NodeId);
            }
        }
        self.make_room(key.weight() + by_value.values().map(|nodes| 128 + nodes.blocks() * 16).sum::<usize>());
        self.eligibility.by_label.entry(key.clone()).or_insert(Arc::new(by_value)).clone()
    }
}

fn ascending(mut nodes: Vec<NodeId>) -> Vec<NodeId> {
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}
