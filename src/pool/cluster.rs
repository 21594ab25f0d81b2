//! A cluster as its pool keeps it: the engine, what executors last said, and the totals of its queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use super::{Error, Judgement, servers::Servers, withdrawals::Withdrawals};
use crate::{
    engine::Cluster,
    model::{
        Name, Node, NodeRecord, Outlook, Placed, Policy, Pulse, QueueUsage, ReportedTotals, Resources, Stray, Time,
    },
};

#[derive(Clone, smart_default::SmartDefault)]
pub struct ClusterState {
    pub(super) name: Name,
    #[default(Cluster::new(Policy::default()))]
    pub(super) engine: Cluster,
    pub(super) pulse: Pulse,
    pub(super) totals: Option<Arc<ReportedTotals>>,
    pub(super) outlook: Arc<Outlook>,
    /// Shared with copies, so that one of them can work it out.
    pub(super) judged: Arc<OnceLock<Arc<Judgement>>>,
    pub(super) records: BTreeMap<Name, Arc<NodeRecord>>,
    pub(super) nodes_with_strays: BTreeSet<Name>,
    /// Nodes that the engine has dropped. Their effects follow those of their workloads.
    pub(super) removed: Vec<Arc<NodeRecord>>,
    /// What the workloads add up to, by queue.
    pub(super) usage: BTreeMap<Name, QueueUsage>,
    /// Over all queues.
    pub(super) allocated: Resources,
    pub(super) workload_counts: BTreeMap<Name, usize>,
    /// Of all workloads, and their second copies.
    pub(super) weight: usize,
    pub(super) servers: Servers,
    pub(super) withdrawals: Withdrawals,
    /// The workload and the node of each stray.
    pub(super) copies: BTreeSet<(Name, Name)>,
    pub(super) news: super::assignments::News,
    pub(super) silent: BTreeSet<Name>,
    /// No node falls silent before this.
    pub(super) next_silence: Time,
    /// In a stale cluster, the nodes that were last listed up to then show as silent.
    pub(super) overdue_until: Option<Time>,
    pub(super) gathering: Option<super::waiting::Gathering>,
    pub(super) empty: Option<Box<Cluster>>,
}

impl ClusterState {
    pub(super) fn new(name: Name, policy: Policy) -> Self {
        Self { name, engine: Cluster::new(policy), ..Self::default() }
    }

    /// Leaves out the index of servers and the withdrawals, which no question needs.
    pub(super) fn fork(&self) -> Self {
        Self {
            pulse: self.pulse,
            totals: self.totals.clone(),
            outlook: self.outlook.clone(),
            judged: self.judged.clone(),
            records: self.records.clone(),
            nodes_with_strays: self.nodes_with_strays.clone(),
            copies: self.copies.clone(),
            silent: self.silent.clone(),
            overdue_until: self.overdue_until,
            gathering: self.gathering.clone(),
            usage: self.usage.clone(),
            allocated: self.allocated.clone(),
            workload_counts: self.workload_counts.clone(),
            weight: self.weight,
            name: self.name.clone(),
            engine: self.engine.clone(),
            ..Self::default()
        }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn engine(&self) -> &Cluster {
        &self.engine
    }

    pub fn outlook(&self) -> &Outlook {
        &self.outlook
    }

    pub fn workload(&self, name: &str) -> Result<Placed, Error> {
        self.engine.workload(name).ok_or_else(|| Error::unknown("workload", name))
    }

    pub fn record(&self, node: &str) -> Result<&Arc<NodeRecord>, Error> {
        self.records.get(node).ok_or_else(|| Error::unknown("node", node))
    }

    /// The copy of a workload that a node was last known to hold beside the expected one.
    pub(super) fn stray(&self, node: &Name, workload: &Name) -> Option<&Stray> {
        let strays = &self.records.get(self.nodes_with_strays.get(node)?)?.strays;
        strays.binary_search_by(|stray| stray.name.cmp(workload)).ok().map(|index| &strays[index])
    }

    /// The node without those copies in its baseline.
    pub(super) fn without_strays(&self, node: &Arc<Node>) -> Arc<Node> {
        match self.nodes_with_strays.get(&node.name).map(|name| &self.records[name].reported) {
            Some(reported) => Arc::new(Node { state: node.state, ..Node::clone(reported) }),
            None => node.clone(),
        }
    }

    pub fn reported_at(&self) -> Time {
        self.pulse.received_at
    }

    pub fn is_stale(&self, now: Time) -> bool {
        let limit = Time::from(self.engine.policy().stale_after_seconds) * 1000;
        limit > 0 && now - self.pulse.received_at >= limit
    }

    pub(super) fn require_fresh(&self, now: Time) -> Result<(), Error> {
        if self.is_stale(now) {
            let seconds = (now - self.pulse.received_at) / 1000;
            return Err(Error::StaleCluster { cluster: self.name.clone(), seconds });
        }
        Ok(())
    }

    /// Whether Armada's totals say what runs in each queue. Listed workloads then add only their reservations.
    pub(super) fn queues_are_reported(&self) -> bool {
        self.totals.as_ref().is_some_and(|totals| !totals.queues.is_empty())
    }

    /// What each queue holds here, without its children.
    pub(super) fn queue_usage(&self) -> BTreeMap<Name, QueueUsage> {
        let names = self.usage.keys().chain(self.totals.iter().flat_map(|totals| totals.queues.names()));
        names.filter_map(|name| Some((name.clone(), self.usage_of(name)?))).collect()
    }

    pub(super) fn usage_of(&self, queue: &str) -> Option<QueueUsage> {
        let own = self.usage.get(queue);
        let Some(totals) = self.totals.as_ref().filter(|_| self.queues_are_reported()) else { return own.cloned() };
        let mut usage = totals.queues.get(queue).cloned();
        if let Some(own) = own.filter(|own| !own.reserved.is_zero()) {
            usage.get_or_insert_default().reserved = own.reserved.clone();
        }
        usage
    }
}
