//! Owns a cluster's data: nodes, workloads, the ledger, domains and plans. It is the only code that changes them, hands
//! out nothing mutable, and journals every change. It must not know what a rule means or how a node is chosen.

mod census;
mod devices;
mod domains;
mod doubts;
mod edit;
mod ids;
mod inflows;
mod journal;
mod ledger;
mod need;
mod nodeset;
mod peaks;
mod plans;
mod room;
mod scores;
mod seats;
mod sets;
mod survey;
mod tally;
mod totals;
mod victims;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, Hash},
    ops::Bound,
    sync::{Arc, OnceLock},
};

pub use census::{Class, Memberships};
pub use devices::{Bank, Device, PerDevice, View};
pub use domains::{DomainKey, Loss};
pub use doubts::Retry;
pub use edit::UnknownNode;
pub use ids::{DomainId, NodeId, WorkloadId};
pub use journal::{Change, Charged, Mark};
pub use ledger::{Account, Column, POD_COLUMN, SHARE_STEPS, approximate};
pub use need::{Assumptions, Bindings, Demand, Need, Part};
pub use nodeset::{Bits, NodeSet, bit};
pub use room::{RoomIndex, ScanOrder, level};
pub use scores::{Contest, Scores};
pub use seats::{Seat, SeatKind};
pub use sets::RulesKey;
pub use survey::{Companion, Costs, DEVICE_SHAPES, DeviceSurvey, Lanes, SHAPES};
pub use tally::{Counts, Manner, Place, Scope, Tally, Watch};
pub use totals::Totals;

use super::Interrupt;
use crate::model::{Cover, Devices, FailureDomain, Name, Node, PODS, Placed, Policy, Recovery, Shape, Workload};

#[derive(Clone, Default)]
pub struct State {
    policy: Policy,
    nodes: Vec<NodeEntry>,
    node_ids: foldhash::HashMap<Name, NodeId>,
    nodes_in_order: BTreeMap<Name, NodeId>,
    vacant_nodes: Vec<NodeId>,
    nodes_listing_pods: usize,
    workloads: Vec<Option<WorkloadEntry>>,
    workload_ids: BTreeMap<Name, WorkloadId>,
    vacant_workloads: Vec<WorkloadId>,
    ledger: ledger::Ledger,
    domains: domains::Domains,
    seats: seats::Seats,
    census: census::Census,
    uncovered: BTreeSet<WorkloadId>,
    /// Those that have room held for them, and a rule that could not be checked.
    in_doubt: BTreeSet<WorkloadId>,
    /// Those whose devices do not match their resources: on their own node, or with `true`, on their failover node.
    without_devices: BTreeSet<(WorkloadId, bool)>,
    covered_mirrors: BTreeSet<WorkloadId>,
    /// How many protected workloads have each list of tolerations, by its digest.
    tolerances: BTreeMap<u64, (usize, Arc<Need>)>,
    /// How many workloads make each group degraded.
    degraded: BTreeMap<Name, usize>,
    /// How many workloads' rules allow no more than each set of assumptions. Those that allow all are not counted.
    cautious: BTreeMap<Assumptions, usize>,
    under_repair: Option<NodeId>,
    interrupt: Interrupt,
    dice: journal::Dice,
    journal: journal::Journal,
    doubts: doubts::Doubts,
    retry: Retry,
    /// The rest is worked out from the above, and kept only to save time.
    needs: need::Needs,
    sets: sets::Cache,
    survey: survey::Survey,
    scores: Option<Box<Scores>>,
    node_totals: OnceLock<(Totals, Vec<NodeId>)>,
}

/// A node, with the workloads that involve it. Nothing depends on the order of these lists.
#[derive(Clone)]
pub struct NodeEntry {
    pub facts: Arc<Node>,
    /// False once it is removed, until its id is used again.
    pub is_live: bool,
    pub lists_pods: bool,
    pub domain: DomainId,
    pub residents: Vec<WorkloadId>,
    pub banks: Vec<Bank>,
    /// What each failure domain would send here.
    pub inflows: inflows::Inflows,
    /// Workloads whose failover node it is without covering them: displaced ones and uncovered mirrors.
    uncovered: Vec<WorkloadId>,
}

#[derive(Clone)]
pub struct WorkloadEntry {
    pub record: Arc<Workload>,
    pub need: Arc<Need>,
    pub node: NodeId,
    pub failover: Option<NodeId>,
    pub cover: Cover,
    pub devices: Devices,
    /// They outlast a plan that is withdrawn, and count only while `devices_on` is its failover node.
    pub failover_devices: Devices,
    pub devices_on: NodeId,
    /// The rest is set when it is entered.
    pub takes_pod: bool,
    /// Its positions in its node's residents, and in its failover node's inflow or uncovered.
    pub home_position: u32,
    pub failover_position: u32,
}

impl State {
    /// `bind` says what the rules make of a shape.
    pub fn new(policy: Policy, bind: fn(&Shape) -> Bindings) -> Self {
        let mut state = Self { policy, needs: need::Needs::new(bind), ..Self::default() };
        state.ledger.open_column(PODS.into());
        state
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn checks_failover(&self) -> bool {
        self.policy.failure_domain != FailureDomain::None
    }

    pub fn ledger(&self) -> &ledger::Ledger {
        &self.ledger
    }

    pub fn domains(&self) -> &domains::Domains {
        &self.domains
    }

    pub fn node(&self, id: NodeId) -> &NodeEntry {
        &self.nodes[id.index()]
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    /// In order of id, which breaks ties between them.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeEntry)> + Clone {
        self.nodes.iter().enumerate().filter(|(_, node)| node.is_live).map(|(index, node)| (NodeId::at(index), node))
    }

    /// In name order, from the first name after `cursor`.
    pub fn nodes_after(&self, cursor: Option<&str>) -> impl Iterator<Item = &NodeEntry> + use<'_> {
        self.nodes_in_order.range::<str, _>(after(cursor)).map(|(_, id)| self.node(*id))
    }

    pub fn node_count(&self) -> usize {
        self.node_ids.len()
    }

    /// One more than the highest id, which is what a pass over the nodes costs.
    pub fn node_span(&self) -> usize {
        self.nodes.len()
    }

    pub fn nodes_listing_pods(&self) -> usize {
        self.nodes_listing_pods
    }

    pub fn workload(&self, id: WorkloadId) -> &WorkloadEntry {
        self.workloads[id.index()].as_ref().expect("an id in use names a workload")
    }

    pub fn find_workload(&self, name: &str) -> Option<WorkloadId> {
        self.workload_ids.get(name).copied()
    }

    pub fn workloads(&self) -> impl Iterator<Item = &WorkloadEntry> {
        self.workloads.iter().flatten()
    }

    pub fn workloads_after(&self, cursor: Option<&str>) -> impl Iterator<Item = &WorkloadEntry> + use<'_> {
        self.workload_ids.range::<str, _>(after(cursor)).map(|(_, id)| self.workload(*id))
    }

    pub fn workload_count(&self) -> usize {
        self.workload_ids.len()
    }

    pub fn home(&self, id: WorkloadId) -> &NodeEntry {
        self.node(self.workload(id).node)
    }

    /// For a plan, to which the room of whatever gives way is free.
    pub fn fits(&self, node: NodeId, demand: &Demand) -> bool {
        self.ledger.fits(node, demand.on(self.ledger.lists_pods(node)))
            && (!demand.has_devices() || self.node(node).devices_fit(demand, View::Free))
    }

    /// For something that is to run now.
    pub fn has_room(&self, node: NodeId, demand: &Demand) -> bool {
        demand.on(self.ledger.lists_pods(node)).iter().all(|it| it.amount <= self.ledger.vacant_on(node, it.column))
            && (!demand.has_devices() || self.node(node).devices_fit(demand, View::Vacant))
    }

    /// Whether it takes nothing that a plan counts on.
    pub fn fits_beside_reserve(&self, node: NodeId, demand: &Demand) -> bool {
        self.ledger.fits_beside_reserve(node, demand.on(self.ledger.lists_pods(node)))
            && self.node(node).devices_fit(demand, View::BesideReserve)
    }

    /// Whether some plan sends the node, or one of its devices, more than it has left.
    pub fn is_overpromised(&self, node: NodeId) -> bool {
        let other = self.node(node);
        self.ledger.is_overpromised(node)
            || (!other.banks.is_empty() && other.inflows.values().any(|it| other.device_excess(it).is_some()))
    }

    /// Whether none of the devices that the workload is on is overfull.
    pub fn devices_hold(&self, id: WorkloadId) -> bool {
        let entry = self.workload(id);
        self.home(id).banked(&entry.need.primary).all(|(part, bank)| {
            let own = entry.devices.of(&self.ledger.columns[part.column].name).filter_map(|it| bank.devices.get(it));
            own.filter(|device| device.vacant() >= 0).count() == part.units()
        })
    }

    /// Whether its failover node may be changed.
    pub fn is_movable(&self, id: WorkloadId) -> bool {
        self.workload(id).need.recovery() == Recovery::Restart
    }

    pub fn placed(&self, entry: &WorkloadEntry) -> Placed {
        let name = |node: NodeId| self.node(node).facts.name.clone();
        Placed {
            workload: entry.record.clone(),
            node: name(entry.node),
            failover: entry.failover.map(name),
            cover: entry.cover,
            devices: entry.devices.clone(),
            failover_devices: entry.planned_devices().clone(),
        }
    }

    /// All workloads as they are now, for reading later. It holds half as much as a list of them would.
    pub fn frozen_workloads(&self) -> impl DoubleEndedIterator<Item = Placed> + Send + use<> {
        let names = Vec::from_iter(self.nodes.iter().map(|node| node.facts.name.clone()));
        let mut all = Vec::with_capacity(self.workload_count());
        all.extend(self.workloads().map(|it| {
            (it.record.clone(), it.node, it.failover, it.cover, it.devices.clone(), it.planned_devices().clone())
        }));
        all.into_iter().map(move |(workload, node, failover, cover, devices, failover_devices)| {
            let name = |node: NodeId| names[node.index()].clone();
            Placed { workload, node: name(node), failover: failover.map(name), cover, devices, failover_devices }
        })
    }

    pub fn uncovered(&self) -> &BTreeSet<WorkloadId> {
        &self.uncovered
    }

    pub fn covered_mirror_count(&self) -> usize {
        self.covered_mirrors.len()
    }

    pub fn first_covered_mirror(&self, group: Option<&Name>) -> Option<WorkloadId> {
        self.covered_mirrors.iter().copied().find(|id| group.is_none_or(|group| self.home(*id).facts.group == *group))
    }

    pub fn in_doubt(&self) -> &BTreeSet<WorkloadId> {
        &self.in_doubt
    }

    pub fn degraded(&self) -> &BTreeMap<Name, usize> {
        &self.degraded
    }

    /// What a shortcut may assume of the rules of all workloads that are here.
    pub fn assumptions(&self) -> Assumptions {
        self.cautious.keys().fold(Assumptions::ALL, |all, each| all.and(*each))
    }

    /// Returns the interrupt that it heeded before.
    pub fn heed(&mut self, interrupt: Interrupt) -> Interrupt {
        std::mem::replace(&mut self.interrupt, interrupt)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_raised()
    }

    fn node_mut(&mut self, id: NodeId) -> &mut NodeEntry {
        &mut self.nodes[id.index()]
    }

    fn workload_mut(&mut self, id: WorkloadId) -> &mut WorkloadEntry {
        self.workloads[id.index()].as_mut().expect("an id in use names a workload")
    }
}

/// The same on every replica.
pub fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

fn after(cursor: Option<&str>) -> (Bound<&str>, Bound<&str>) {
    (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}
