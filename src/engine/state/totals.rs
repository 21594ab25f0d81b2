//! What the nodes add up to, kept until one of them changes.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use super::{Account, Need, NodeId, State};
use crate::{
    model::{Name, NodeState, Resources},
    quantity::Amount,
};

#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Physical, over all nodes.
    pub capacity: Resources,
    /// Physical: capacity less baseline on ready nodes, plus the workloads on cordoned ones.
    pub available: Resources,
    /// The part of `available` that those workloads are.
    pub on_cordoned: Resources,
    /// What turns `available` into the load line: overcommit, less each group's largest domain, and less the free room
    /// of nodes whose taints no protected workload tolerates. Often negative.
    pub load_line_offset: Resources,
    has_taints: bool,
}

impl State {
    pub fn totals(&self) -> Totals {
        let (totals, unusable) = self.node_totals.get_or_init(|| self.add_up_nodes());
        let mut totals = totals.clone();
        for column in self.ledger.columns.iter().filter(|_| !unusable.is_empty()) {
            let held = unusable.iter().map(|node| column.accounts[node.index()].workloads).sum();
            totals.load_line_offset.add_amount(&column.name, Amount::from_milli(held));
        }
        for column in self.ledger.columns.iter().filter(|column| column.cordoned_workloads > 0) {
            totals.on_cordoned.add_amount(&column.name, Amount::from_milli(column.cordoned_workloads));
        }
        totals.available.add(&totals.on_cordoned);
        totals
    }

    /// Every resource of which some node has, or is charged, anything.
    pub fn resource_names(&self) -> BTreeSet<&Name> {
        let is_used = |account: &Account| account.limit != 0 || account.free != 0;
        let used = self.ledger.columns.iter().filter(|column| column.accounts.iter().any(is_used));
        used.map(|column| &column.name).collect()
    }

    pub(super) fn count_tolerance(&mut self, need: &Arc<Need>, present: bool) {
        match (self.tolerances.entry(need.tolerance), present) {
            (Entry::Occupied(known), true) => return known.into_mut().0 += 1,
            (Entry::Occupied(known), false) if known.get().0 > 1 => return known.into_mut().0 -= 1,
            (Entry::Occupied(known), false) => drop(known.remove()),
            (Entry::Vacant(new), _) => drop(new.insert((1, need.clone()))),
        }
        if self.node_totals.get().is_some_and(|(totals, _)| totals.has_taints) {
            self.node_totals.take();
        }
    }

    /// Also returns the ready nodes that no protected workload can use, in order.
    fn add_up_nodes(&self) -> (Totals, Vec<NodeId>) {
        let (mut totals, mut unusable, mut tolerated) = (Totals::default(), Vec::new(), foldhash::HashMap::default());
        let tolerances = || self.tolerances.values().map(|(_, need)| &need.shape.rules);
        let mut by_group = BTreeMap::<&str, Vec<NodeId>>::new();
        for (id, node) in self.nodes() {
            totals.capacity.add(&node.facts.capacity);
            if node.facts.state == NodeState::Ready {
                by_group.entry(&node.facts.group).or_default().push(id);
                let taints = &node.facts.taints;
                let is_tolerated = || self.tolerances.is_empty() || tolerances().any(|rules| rules.tolerates(taints));
                totals.has_taints |= !taints.is_empty();
                unusable.extend(
                    (!taints.is_empty() && !*tolerated.entry(taints).or_insert_with(is_tolerated)).then_some(id),
                );
            }
        }
        for nodes in by_group.values_mut() {
            nodes.sort_by_key(|node| self.node(*node).domain);
            for column in self.ledger.columns.iter().filter(|column| column.ready_nodes > 0) {
                let (mut physical, mut usable, mut largest) = (Amount::ZERO, Amount::ZERO, Amount::ZERO);
                for domain in nodes.chunk_by(|a, b| self.node(*a).domain == self.node(*b).domain) {
                    let before = usable;
                    for &id in domain {
                        let node = &self.node(id).facts;
                        let baseline = node.baseline.amount(&column.name);
                        physical = physical + node.capacity.amount(&column.name).less(baseline);
                        if unusable.binary_search(&id).is_err() {
                            usable = usable + Amount::from_milli(column.accounts[id.index()].limit).less(baseline);
                        }
                    }
                    largest = largest.max(usable - before);
                }
                let lost = if self.checks_failover() { largest } else { Amount::ZERO };
                totals.available.add_amount(&column.name, physical);
                totals.load_line_offset.add_amount(&column.name, usable - lost - physical);
            }
        }
        (totals, unusable)
    }
}
