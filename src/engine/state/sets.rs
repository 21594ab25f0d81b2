//! Sets of nodes that are worked out once, until a node changes.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    sync::Arc,
};

use foldhash::HashMap;

use super::{NodeId, NodeSet, Place, State, digest};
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
        Self { rules: Arc::new(rules.clone()), hash: digest(rules) }
    }

    pub fn digest(&self) -> u64 {
        self.hash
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
    by_label: HashMap<Option<Name>, Arc<HashMap<Place, NodeSet>>>,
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
        let by_place = self.nodes_by_place(&Some(key.clone()));
        // A value that is given many times must not repeat its nodes.
        let places: BTreeSet<_> = values.iter().map(digest).filter(|place| by_place.contains_key(place)).collect();
        places.iter().flat_map(|place| by_place[place].iter()).collect()
    }

    /// By the value of a label, or without one, by name.
    pub fn nodes_by_place(&mut self, label: &Option<Name>) -> Arc<HashMap<Place, NodeSet>> {
        if let Some(known) = self.sets.by_label.get(label) {
            return known.clone();
        }
        let mut by_place = HashMap::<Place, NodeSet>::default();
        for (id, node) in self.nodes() {
            let value = label.as_ref().map_or(Some(&node.facts.name), |label| node.facts.labels.get(label));
            value.into_iter().for_each(|value| by_place.entry(digest(value)).or_default().push(id));
        }
        self.make_room(label.weight() + by_place.values().map(|nodes| 128 + nodes.blocks() * 16).sum::<usize>());
        self.sets.by_label.entry(label.clone()).or_insert(Arc::new(by_place)).clone()
    }

    fn make_room(&mut self, weight: usize) {
        if self.sets.weight > HEAVIEST_CACHE + WEIGHT_PER_NODE * self.nodes.len() {
            self.sets = Cache::default();
        }
        self.sets.weight += WEIGHT_PER_SET + weight;
    }
}
