//! What the cluster holds, in the model's terms.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use super::{Cluster, Entry, NodeId, domains::DomainKey, ledger::Account};
use crate::{
    model::{Cover, FailureDomain, Gap, Name, Node, NodeState, Placed, Policy, Resources},
    quantity::Amount,
};

#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Physical, over all nodes.
    pub capacity: Resources,
    /// Physical: capacity less baseline on ready nodes, plus the workloads on cordoned ones.
    pub available: Resources,
    /// What turns `available` into the load line: overcommit, less each group's largest domain. Often negative.
    pub load_line_offset: Resources,
}

pub struct NodeLedger {
    pub node: Arc<Node>,
    pub domain: Name,
    pub workload_count: usize,
    pub workload_total: Resources,
    /// Baseline, workloads and replicas.
    pub used: Resources,
    /// Capacity times overcommit.
    pub limit: Resources,
    /// The most that one domain's loss sends here, plus the room kept for displaced workloads.
    pub failover_reserve: Resources,
    pub uncovered_count: usize,
}

impl Cluster {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn node_count(&self) -> usize {
        self.node_ids.len()
    }

    pub fn workload_count(&self) -> usize {
        self.workload_ids.len()
    }

    pub fn uncovered_count(&self) -> usize {
        self.uncovered.len()
    }

    /// Whether any node lists `pods`.
    pub fn counts_pods(&self) -> bool {
        self.nodes_listing_pods > 0
    }

    pub fn is_degraded(&self, group: &str) -> bool {
        self.degraded.contains_key(group)
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.node_ids.get(name).map(|id| &self.host(*id).node)
    }

    /// In the order that breaks ties between them, which a stored copy should keep.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.hosts.iter().filter(|host| host.live).map(|host| &host.node)
    }

    /// In name order, from the first name after `cursor`.
    pub fn nodes_after(&self, cursor: Option<&str>) -> impl Iterator<Item = &Arc<Node>> {
        self.node_ids.range::<str, _>(after(cursor)).map(|(_, id)| &self.host(*id).node)
    }

    pub fn workload(&self, name: &str) -> Option<Placed> {
        self.workload_ids.get(name).map(|id| self.placed(self.entry(*id)))
    }

    pub fn has_workload(&self, name: &str) -> bool {
        self.workload_ids.contains_key(name)
    }

    pub fn workloads(&self) -> impl Iterator<Item = Placed> + '_ {
        self.entries.iter().flatten().map(|entry| self.placed(entry))
    }

    /// In name order, from the first name after `cursor`.
    pub fn workloads_after<'a>(&'a self, cursor: Option<&str>) -> impl Iterator<Item = Placed> + 'a {
        self.workload_ids.range::<str, _>(after(cursor)).map(|(_, id)| self.placed(self.entry(*id)))
    }

    /// In no order.
    pub fn workloads_on<'a>(&'a self, node: &str) -> impl ExactSizeIterator<Item = Placed> + use<'a> {
        let residents = self.node_ids.get(node).map_or(&[][..], |id| &self.host(*id).residents);
        residents.iter().map(|id| self.placed(self.entry(*id)))
    }

    /// The workloads whose failover node this is.
    pub fn workloads_relying_on(&self, node: &str) -> Vec<Placed> {
        let ids = self.node_ids.get(node).map(|id| self.dependants(*id)).unwrap_or_default();
        ids.into_iter().map(|id| self.placed(self.entry(id))).collect()
    }

    /// In name order. While a retry is pending, `NoRoom` is no longer proved.
    pub fn uncovered(&self) -> Vec<(Placed, Gap)> {
        let gap = |cover| match cover {
            Cover::Uncovered(Gap::NoRoom) if self.is_retry_pending() => Gap::Unknown,
            Cover::Uncovered(gap) => gap,
            Cover::Covered | Cover::Exempt => unreachable!("only uncovered workloads are in the set"),
        };
        let entries = self.uncovered.iter().map(|id| self.entry(*id));
        let mut uncovered: Vec<_> = entries.map(|entry| (self.placed(entry), gap(entry.cover))).collect();
        uncovered.sort_unstable_by(|a, b| a.0.workload.name.cmp(&b.0.workload.name));
        uncovered
    }

    pub fn ledger(&self, name: &str) -> Option<NodeLedger> {
        let id = *self.node_ids.get(name)?;
        let host = self.host(id);
        let mut used = self.amounts(id, |account| account.workloads + account.replicas);
        used.add(&host.node.baseline);
        Some(NodeLedger {
            node: host.node.clone(),
            domain: match self.domains.key(host.domain) {
                DomainKey::Label(value) => value.clone(),
                DomainKey::Node(_) | DomainKey::Supposed => host.node.name.clone(),
            },
            workload_count: host.residents.len(),
            workload_total: self.amounts(id, |account| account.workloads),
            used,
            limit: self.amounts(id, |account| account.limit),
            failover_reserve: self.amounts(id, |account| account.reserve + account.kept),
            uncovered_count: host.residents.iter().filter(|id| self.uncovered.contains(id)).count(),
        })
    }

    pub fn totals(&self) -> Totals {
        let mut totals = self.node_totals.get_or_init(|| self.add_up_nodes()).clone();
        for column in self.ledger.columns.iter().filter(|column| column.cordoned_workloads > 0) {
            totals.available.add_amount(&column.name, Amount::from_milli(column.cordoned_workloads));
        }
        totals
    }

    /// What ready nodes have left, and how much of that their plans hold back.
    pub fn free_and_reserve(&self) -> (Resources, Resources) {
        let sum = |amount: fn(&Account) -> i128| {
            let totals = self.ledger.columns.iter().map(|column| {
                let ready =
                    column.accounts.iter().zip(&column.share_per_milli).filter(|(_, per_milli)| **per_milli > 0.0);
                (column.name.clone(), Amount::from_milli(ready.map(|(account, _)| amount(account)).sum()))
            });
            totals.collect()
        };
        (sum(|account| (account.free + account.kept).max(0)), sum(|account| account.reserve + account.kept))
    }

    /// The ready nodes' utilisation of the fullest of these resources, or infinity if they lack one.
    pub fn utilisation(&self, resources: &Resources) -> f64 {
        let of = |name: &str| {
            let column = &self.ledger.columns[self.ledger.column(name)?];
            (column.ready_nodes > 0).then(|| column.share_sum as f64 / f64::from(column.ready_nodes))
        };
        let shares = resources.positive().map(|(name, _)| of(name).unwrap_or(f64::INFINITY));
        shares.fold(0.0, f64::max) / f64::from(super::ledger::SHARE_STEPS)
    }

    /// Every resource of which some node has, or is charged, anything.
    pub fn resource_names(&self) -> BTreeSet<&Name> {
        let is_used = |account: &Account| account.limit != 0 || account.free != 0;
        self.ledger
            .columns
            .iter()
            .filter(|column| column.accounts.iter().any(is_used))
            .map(|column| &column.name)
            .collect()
    }

    /// An upper bound on [`Self::resource_names`] that costs nothing.
    pub fn known_resource_count(&self) -> usize {
        self.ledger.columns.len()
    }

    /// The nodes that lack the label that names failure domains.
    pub fn unlabelled_nodes(&self) -> impl Iterator<Item = &Name> {
        let by_label = matches!(self.policy.failure_domain, FailureDomain::Label(_));
        let hosts = self.hosts.iter().take_while(move |_| by_label).filter(|host| host.live);
        hosts.filter(|host| matches!(self.domains.key(host.domain), DomainKey::Node(_))).map(|host| &host.node.name)
    }

    pub(super) fn placed(&self, entry: &Entry) -> Placed {
        let name = |node: NodeId| self.host(node).node.name.clone();
        Placed {
            workload: entry.workload.clone(),
            node: name(entry.node),
            failover: entry.target.map(name),
            cover: entry.cover,
        }
    }

    fn amounts(&self, node: NodeId, amount: impl Fn(&Account) -> i128) -> Resources {
        let all =
            self.ledger.columns.iter().map(|column| (column.name.clone(), amount(&column.accounts[node as usize])));
        all.filter(|(_, milli)| *milli != 0).map(|(name, milli)| (name, Amount::from_milli(milli))).collect()
    }

    fn add_up_nodes(&self) -> Totals {
        let mut totals = Totals::default();
        let mut by_group = BTreeMap::<&str, Vec<NodeId>>::new();
        for (id, host) in self.hosts.iter().enumerate() {
            totals.capacity.add(&host.node.capacity);
            if host.node.state == NodeState::Ready {
                by_group.entry(&host.node.group).or_default().push(id as NodeId);
            }
        }
        for nodes in by_group.values_mut() {
            nodes.sort_by_key(|node| self.host(*node).domain);
            for column in self.ledger.columns.iter().filter(|column| column.ready_nodes > 0) {
                let (mut physical, mut usable, mut largest) = (Amount::ZERO, Amount::ZERO, Amount::ZERO);
                for domain in nodes.chunk_by(|a, b| self.host(*a).domain == self.host(*b).domain) {
                    let before = usable;
                    for &id in domain {
                        let node = &self.host(id).node;
                        let baseline = node.baseline.amount(&column.name);
                        physical = physical + node.capacity.amount(&column.name).less(baseline);
                        usable = usable + Amount::from_milli(column.accounts[id as usize].limit).less(baseline);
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

fn after(cursor: Option<&str>) -> (Bound<&str>, Bound<&str>) {
    (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}
