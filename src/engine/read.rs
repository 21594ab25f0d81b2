//! What the cluster holds, in the model's terms.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    Cluster, Obstacle, failover,
    state::{Account, Bank, DomainKey, SHARE_STEPS},
};
use crate::{
    model::{Cover, DeviceLoad, FailureDomain, Gap, Name, Node, Placed, Resources, Workload},
    quantity::Amount,
};

pub struct NodeLedger {
    pub node: Arc<Node>,
    pub domain: Name,
    pub workload_count: usize,
    pub workload_total: Resources,
    /// Baseline, workloads and replicas.
    pub used: Resources,
    /// Capacity times overcommit.
    pub limit: Resources,
    /// The most that one domain's loss sends here, plus the room held for displaced workloads.
    pub failover_reserve: Resources,
    pub uncovered_count: usize,
    /// What each device holds.
    pub devices: Vec<(Name, Vec<Amount>)>,
    /// It holds more than its limit, in sum or on a device.
    pub is_overcommitted: bool,
}

impl Cluster {
    pub fn uncovered_count(&self) -> usize {
        self.0.uncovered().len() + self.0.in_doubt().len()
    }

    pub fn has_displaced(&self) -> bool {
        self.0.uncovered().iter().any(|id| self.0.workload(*id).cover == Cover::DISPLACED)
    }

    /// In no order.
    pub fn displaced(&self) -> impl Iterator<Item = Placed> {
        let entries = self.0.uncovered().iter().map(|id| self.0.workload(*id));
        entries.filter(|entry| entry.cover == Cover::DISPLACED).map(|entry| self.0.placed(entry))
    }

    /// The name of a node's failure domain.
    pub fn domain_of(&self, node: &str) -> Option<&Name> {
        self.0.find_node(node).map(|id| self.0.name_of(super::state::Loss::Domain(self.0.node(id).domain)))
    }

    /// What nothing holds or has been sent to, in sum and on each device. It is negative where a node is overfull.
    pub fn vacant_on(&self, node: &str) -> (Resources, Vec<DeviceLoad>) {
        let Some(id) = self.0.find_node(node) else { return Default::default() };
        let columns = &self.0.ledger().columns;
        let left = |it: &Account| Amount::from_milli(it.free + it.displaced - it.yielding);
        let devices = self.0.node(id).banks.iter().flat_map(|bank| {
            let resource = || columns[bank.column].name.clone();
            bank.devices.iter().zip(0..).map(move |(it, device)| DeviceLoad {
                resource: resource(),
                device,
                share: it.vacant(),
            })
        });
        (columns.iter().map(|it| (it.name.clone(), left(&it.accounts[id.index()]))).collect(), devices.collect())
    }

    /// Whether more is charged to the node, or to one of its devices, than it has.
    pub fn is_overfull(&self, node: &str) -> bool {
        self.0.find_node(node).is_some_and(|id| {
            let mut accounts = self.0.ledger().columns.iter().map(|column| &column.accounts[id.index()]);
            accounts.any(|it| it.free + it.displaced < it.yielding)
                || self.0.node(id).banks.iter().flat_map(|bank| &bank.devices).any(|device| device.vacant() < 0)
        })
    }

    /// Those for which room is held, and which have a rule that could not be checked.
    pub fn in_doubt(&self) -> impl Iterator<Item = Placed> {
        self.0.in_doubt().iter().map(|id| self.0.placed(self.0.workload(*id)))
    }

    /// The name of the domain or node whose loss the workload asks to survive.
    pub fn loss_of(&self, workload: &str) -> Option<&Name> {
        self.0.find_workload(workload).map(|id| self.0.name_of(self.0.loss_of(id)))
    }

    /// Whether anything preemptible has been here.
    pub fn has_yielded(&self) -> bool {
        self.0.ledger().has_yielded()
    }

    /// Whether any node lists `pods`.
    pub fn counts_pods(&self) -> bool {
        self.0.nodes_listing_pods() > 0
    }

    pub fn is_degraded(&self, group: &str) -> bool {
        self.0.degraded().contains_key(group)
    }

    /// Whether some uncovered workloads have not been tried since room last appeared.
    pub fn is_retry_pending(&self) -> bool {
        self.0.retry().left > 0
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.0.find_node(name).map(|id| &self.0.node(id).facts)
    }

    /// In the order that breaks ties between them, which a stored copy should keep.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.nodes().map(|(_, node)| &node.facts)
    }

    /// In name order, from the first name after `cursor`.
    pub fn nodes_after(&self, cursor: Option<&str>) -> impl Iterator<Item = &Arc<Node>> {
        self.0.nodes_after(cursor).map(|node| &node.facts)
    }

    pub fn workload(&self, name: &str) -> Option<Placed> {
        self.0.find_workload(name).map(|id| self.0.placed(self.0.workload(id)))
    }

    pub fn has_workload(&self, name: &str) -> bool {
        self.0.find_workload(name).is_some()
    }

    pub fn workloads(&self) -> impl Iterator<Item = Placed> + '_ {
        self.0.workloads().map(|entry| self.0.placed(entry))
    }

    /// In name order, from the first name after `cursor`.
    pub fn workloads_after<'a>(&'a self, cursor: Option<&str>) -> impl Iterator<Item = Placed> + 'a {
        self.0.workloads_after(cursor).map(|entry| self.0.placed(entry))
    }

    /// In no order.
    pub fn workloads_on<'a>(&'a self, node: &str) -> impl ExactSizeIterator<Item = Placed> + use<'a> {
        let residents = self.0.find_node(node).map_or(&[][..], |id| &self.0.node(id).residents);
        residents.iter().map(|id| self.0.placed(self.0.workload(*id)))
    }

    /// The same without their places.
    pub fn records_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Arc<Workload>> + use<'a> {
        let residents = self.0.find_node(node).map_or(&[][..], |id| &self.0.node(id).residents);
        residents.iter().map(|id| &self.0.workload(*id).record)
    }

    /// The workloads whose failover node this is.
    pub fn workloads_relying_on(&self, node: &str) -> Vec<Placed> {
        let ids = self.0.find_node(node).map(|id| self.0.relying_on(id)).unwrap_or_default();
        ids.into_iter().map(|id| self.0.placed(self.0.workload(id))).collect()
    }

    /// In name order. While a retry is pending, `NoRoom` is no longer proved.
    pub fn uncovered(&self) -> Vec<(Placed, Gap)> {
        let gap = |cover| match cover {
            Cover::Uncovered(Gap::NoRoom) if self.is_retry_pending() => Gap::Unknown,
            Cover::Uncovered(gap) => gap,
            Cover::Covered | Cover::Exempt => unreachable!("only uncovered workloads are in the set"),
        };
        let entries = self.0.uncovered().iter().map(|id| self.0.workload(*id));
        let entries = entries.sorted_unstable_by_key(|entry| &entry.record.name);
        entries.map(|entry| (self.0.placed(entry), gap(entry.cover))).collect()
    }

    /// What stands in the way of each of these uncovered workloads, for as many of the first as a budget allows.
    pub fn obstacles<'a>(&self, workloads: impl Iterator<Item = &'a Name>) -> Vec<Obstacle> {
        failover::obstacles(&self.0, workloads.map_while(|name| self.0.find_workload(name)))
    }

    pub fn ledger(&self, name: &str) -> Option<NodeLedger> {
        let (id, columns) = (self.0.find_node(name)?, &self.0.ledger().columns);
        let amounts = |amount: fn(&Account) -> i128| {
            let all = columns.iter().map(|it| (it.name.clone(), Amount::from_milli(amount(&it.accounts[id.index()]))));
            all.filter(|(_, amount)| !amount.is_zero()).collect::<Resources>()
        };
        let (node, mut used) =
            (self.0.node(id), amounts(|account| account.workloads + account.replicas + account.yielding));
        used.add(&node.facts.baseline);
        let held = |bank: &Bank| bank.devices.iter().map(|device| Amount::from_milli(device.held().into())).collect();
        Some(NodeLedger {
            devices: node.banks.iter().map(|bank| (columns[bank.column].name.clone(), held(bank))).collect(),
            is_overcommitted: self.is_overfull(name),
            node: node.facts.clone(),
            domain: match self.0.domains().key(node.domain) {
                DomainKey::Label(value) => value.clone(),
                DomainKey::Node(_) | DomainKey::Supposed => node.facts.name.clone(),
            },
            workload_count: node.residents.len(),
            workload_total: amounts(|account| account.workloads + account.yielding - account.leaving),
            used,
            limit: amounts(|account| account.limit),
            failover_reserve: amounts(|account| account.reserve + account.displaced),
            uncovered_count: node
                .residents
                .iter()
                .filter(|id| self.0.uncovered().contains(id) || self.0.in_doubt().contains(id))
                .count(),
        })
    }

    /// The ready nodes' utilisation of the fullest of these resources, or infinity if they lack one.
    pub fn utilisation(&self, resources: &Resources) -> f64 {
        let of = |name: &str| {
            let column = &self.0.ledger().columns[self.0.ledger().column(name)?];
            (column.ready_nodes > 0).then(|| column.share_sum as f64 / f64::from(column.ready_nodes))
        };
        let shares = resources.positive().map(|(name, _)| of(name).unwrap_or(f64::INFINITY));
        shares.fold(0.0, f64::max) / f64::from(SHARE_STEPS)
    }

    /// An upper bound on [`Self::resource_names`] that costs nothing.
    pub fn known_resource_count(&self) -> usize {
        self.0.ledger().columns.len()
    }

    /// The nodes that lack the label that names failure domains.
    pub fn unlabelled_nodes(&self) -> impl Iterator<Item = &Name> {
        let by_label = matches!(self.policy().failure_domain, FailureDomain::Label(_));
        let nodes = self.0.nodes().take_while(move |_| by_label).map(|(_, node)| node);
        nodes.filter(|it| matches!(self.0.domains().key(it.domain), DomainKey::Node(_))).map(|it| &it.facts.name)
    }
}
