//! What the nodes add up to, kept until one of them changes.

use std::collections::{BTreeMap, BTreeSet};

use super::{Account, NodeId, State};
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
    /// What turns `available` into the load line: overcommit, less each group's largest domain. Often negative.
    pub load_line_offset: Resources,
}

impl State {
    pub fn totals(&self) -> Totals {
        let mut totals = self.node_totals.get_or_init(|| self.add_up_nodes()).clone();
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

    fn add_up_nodes(&self) -> Totals {
        let mut totals = Totals::default();
        let mut by_group = BTreeMap::<&str, Vec<NodeId>>::new();
        for (id, node) in self.nodes() {
            totals.capacity.add(&node.facts.capacity);
            if node.facts.state == NodeState::Ready {
                by_group.entry(&node.facts.group).or_default().push(id);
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
                        usable = usable + Amount::from_milli(column.accounts[id.index()].limit).less(baseline);
                    }
                    largest = largest.max(usable - before);
                }
                let lost = if self.checks_failover() { largest } else { Amount::ZERO };
                totals.available.add_amount(&column.name, physical);
                totals.load_line_offset.add_amount(&column.name, usable - lost - physical);
            }
        }
        totals
    }
}
