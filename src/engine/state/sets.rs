//! Sets of nodes that are worked out once, until a node changes.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

use foldhash::HashMap;

use super::{NodeId, NodeSet, State};
use crate::model::{Name, Rule, Rules, Weight};

/// Refused requests leave their rules here too, so it is their weight that counts. A large cluster gets more.
const HEAVIEST_CACHE: usize = 16 << 20;
const WEIGHT_PER_NODE: usize = 2048;
const WEIGHT_PER_SET: usize = 512;

/// Rules with their hash, so that finding their nodes does not walk them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RulesKey {
    hash: u64,
    rules: Arc<Rules>,
}

impl RulesKey {
    pub fn new(rules: &Rules) -> Self {
        Self { rules: Arc::new(rules.clone()), hash: foldhash::quality::FixedState::default().hash_one(rules) }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }
}

impl Hash for RulesKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// The group that a set is limited to, and the last rule that was asked.
type Scope = (Option<Name>, Rule);

#[derive(Clone, Default)]
pub struct Cache {
    by_rules: HashMap<RulesKey, HashMap<Scope, Arc<NodeSet>>>,
    by_label: HashMap<Name, Arc<HashMap<Name, NodeSet>>>,
    /// The last list of nodes that a request gave, which all copies of its workload share.
    listed: Option<(Arc<[Name]>, NodeSet)>,
    weight: usize,
}

impl State {
    pub fn cached_set(
        &mut self,
        key: &RulesKey,
        scope: Scope,
        build: impl FnOnce(&mut Self) -> NodeSet,
    ) -> Arc<NodeSet> {
        if let Some(set) = self.sets.by_rules.get(key).and_then(|by_scope| by_scope.get(&scope)) {
            return set.clone();
        }
        let set = Arc::new(build(self));
        self.make_room(key.rules.weight() + set.blocks() * size_of::<(u32, u64)>());
        self.sets.by_rules.entry(key.clone()).or_default().insert(scope, set.clone());
        set
    }

    /// The part of `set` that a request's list of nodes names.
    pub fn restrict(&mut self, set: Arc<NodeSet>, names: Option<&Arc<[Name]>>) -> Arc<NodeSet> {
        let Some(names) = names else { return set };
        let known = self.sets.listed.take().filter(|(known, _)| Arc::ptr_eq(known, names));
        let listed =
            known.unwrap_or_else(|| (names.clone(), names.iter().filter_map(|it| self.find_node(it)).collect()));
        Arc::new(self.sets.listed.insert(listed).1.intersection(&set))
    }

    pub fn labelled(&mut self, key: &Name, values: &[Name]) -> Vec<NodeId> {
        let by_value = self.nodes_by_value(key);
        // A value that is given many times must not repeat its nodes.
        let values: BTreeSet<_> = values.iter().filter(|value| by_value.contains_key(*value)).collect();
        values.into_iter().flat_map(|value| by_value[value].iter()).collect()
    }

    pub(super) fn nodes_by_value(&mut self, key: &Name) -> Arc<HashMap<Name, NodeSet>> {
        if let Some(known) = self.sets.by_label.get(key) {
            return known.clone();
        }
        let mut by_value = HashMap::<Name, NodeSet>::default();
        for (id, value) in self.nodes().filter_map(|(id, node)| Some((id, node.facts.labels.get(key)?))) {
            by_value.entry(value.clone()).or_default().push(id);
        }
        self.make_room(key.weight() + by_value.values().map(|nodes| 128 + nodes.blocks() * 16).sum::<usize>());
        self.sets.by_label.entry(key.clone()).or_insert(Arc::new(by_value)).clone()
    }

    fn make_room(&mut self, weight: usize) {
        if self.sets.weight > HEAVIEST_CACHE + WEIGHT_PER_NODE * self.nodes.len() {
            self.sets = Cache::default();
        }
        self.sets.weight += WEIGHT_PER_SET + weight;
    }
}
