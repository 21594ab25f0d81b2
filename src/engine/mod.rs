//! One cluster: its ledger, its standing failover plans, and the step that places a workload.
//!
//! The engine is pure. It has no I/O, clock or hash order, its budgets are counts, and its randomness is part
//! of its state, so a copy decides as the original will and a rolled-back attempt leaves no trace.
//!
//! There are two ways in. [`Cluster::place`] and its relatives keep the promise or change nothing. The edits in
//! `edit.rs` record facts blindly, after which [`Cluster::settle`] covers what it can. Replaying a log is edits
//! without settling.

mod bounds;
mod budget;
mod chunked;
mod domains;
mod edit;
mod eligibility;
mod exclusions;
mod explain;
mod gang;
mod journal;
mod ledger;
mod loss;
mod mirror;
mod need;
mod nodeset;
mod packer;
mod place;
mod plans;
mod rank;
mod read;
mod refusal;
mod repair;
mod room;
mod settle;
mod stranding;
mod target;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

pub use budget::{Budget, Interrupt};
pub use edit::UnknownNode;
pub use journal::{Change, Charged};
pub use loss::Relocation;
pub use place::{Blocked, Member, Spot};
pub use read::NodeLedger;
pub use refusal::{Reason, Refusal};
pub use settle::Effort;

use crate::model::{Cover, FailureDomain, Name, Node, Policy, Workload};

type NodeId = u32;
type WorkloadId = u32;
type DomainId = u32;

#[derive(Clone)]
pub struct Cluster {
    policy: Policy,
    hosts: Vec<Host>,
    node_ids: BTreeMap<Name, NodeId>,
    vacant_hosts: Vec<NodeId>,
    nodes_listing_pods: usize,
    entries: chunked::Chunked<Option<Entry>>,
    workload_ids: BTreeMap<Name, WorkloadId>,
    vacant_entries: Vec<WorkloadId>,
    ledger: ledger::Ledger,
    domains: domains::Domains,
    needs: need::Needs,
    eligibility: eligibility::Cache,
    exclusions: exclusions::Exclusions,
    uncovered: BTreeSet<WorkloadId>,
    /// How many workloads make each group degraded.
    degraded: BTreeMap<Name, usize>,
    under_repair: Option<NodeId>,
    interrupt: Interrupt,
    dice: journal::Dice,
    journal: journal::Journal,
    doubts: settle::Doubts,
    retry: settle::Retry,
    survey: stranding::Survey,
    node_totals: OnceLock<read::Totals>,
}

/// A node, with the workloads that involve it. Nothing depends on the order of these lists.
#[derive(Clone)]
struct Host {
    node: Arc<Node>,
    live: bool,
    lists_pods: bool,
    domain: DomainId,
    residents: Vec<WorkloadId>,
    /// What each failure domain would send here.
    cells: foldhash::HashMap<DomainId, plans::Cell>,
    /// Workloads that name this node without being covered by it: displaced ones and uncovered mirrors.
    holders: Vec<WorkloadId>,
}

#[derive(Clone)]
struct Entry {
    workload: Arc<Workload>,
    need: Arc<need::Need>,
    node: NodeId,
    target: Option<NodeId>,
    cover: Cover,
    takes_pod: bool,
    /// Its positions in its node's residents, and in its target's cell or holders.
    home_position: u32,
    target_position: u32,
}

impl Cluster {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            hosts: Vec::new(),
            node_ids: BTreeMap::new(),
            vacant_hosts: Vec::new(),
            nodes_listing_pods: 0,
            entries: chunked::Chunked::new(),
            workload_ids: BTreeMap::new(),
            vacant_entries: Vec::new(),
            ledger: ledger::Ledger::new(),
            domains: domains::Domains::default(),
            needs: need::Needs::default(),
            eligibility: eligibility::Cache::default(),
            exclusions: exclusions::Exclusions::default(),
            uncovered: BTreeSet::new(),
            degraded: BTreeMap::new(),
            under_repair: None,
            interrupt: Interrupt::default(),
            dice: journal::Dice::default(),
            journal: journal::Journal::default(),
            doubts: settle::Doubts::default(),
            retry: settle::Retry::default(),
            survey: stranding::Survey::default(),
            node_totals: OnceLock::new(),
        }
    }

    fn checks_failover(&self) -> bool {
        self.policy.failure_domain != FailureDomain::None
    }

    fn host(&self, node: NodeId) -> &Host {
        &self.hosts[node as usize]
    }

    fn host_mut(&mut self, node: NodeId) -> &mut Host {
        &mut self.hosts[node as usize]
    }

    fn entry(&self, id: WorkloadId) -> &Entry {
        self.entries[id as usize].as_ref().expect("an id in use names a workload")
    }

    fn entry_mut(&mut self, id: WorkloadId) -> &mut Entry {
        self.entries[id as usize].as_mut().expect("an id in use names a workload")
    }

    fn home(&self, id: WorkloadId) -> &Host {
        self.host(self.entry(id).node)
    }
}
