//! What a caller may know of and act on, and answers cut down to that.

use std::{collections::BTreeSet, sync::Arc};

use super::{ClusterState, Error, Pool};
use crate::{
    engine::NodeLedger,
    model::{Cover, Name, Outlook, Placed, Relocated, Report, ReportedTotals, Resources, Shape, Snapshot},
};

/// `None` is all of them.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub clusters: Option<Arc<BTreeSet<Name>>>,
    pub queues: Option<Arc<BTreeSet<Name>>>,
    /// Only executors are limited to nodes.
    pub nodes: Option<Arc<BTreeSet<Name>>>,
}

impl Sight {
    pub const ALL: &Self = &Self { clusters: None, queues: None, nodes: None };

    pub fn is_limited(&self) -> bool {
        self.clusters.is_some() || self.queues.is_some() || self.nodes.is_some()
    }

    pub fn require_node(&self, node: &str) -> Result<(), Error> {
        let has_node = self.nodes.as_ref().is_none_or(|nodes| nodes.contains(node));
        has_node.then_some(()).ok_or(Error::Forbidden("is limited to another node"))
    }

    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.clusters.as_ref().is_none_or(|clusters| clusters.contains(cluster))
    }

    pub fn has_queue(&self, queue: &str) -> bool {
        self.queues.as_ref().is_none_or(|queues| queues.contains(queue))
    }

    pub fn has(&self, placed: &Placed) -> bool {
        self.has_queue(&placed.workload.queue)
    }

    /// No refusal says what it is about, because that may be the very name that is hidden.
    pub fn require_cluster(&self, cluster: &str) -> Result<(), Error> {
        self.has_cluster(cluster).then_some(()).ok_or(Error::Forbidden("is limited to other clusters"))
    }

    pub fn require_queues<'a>(&self, queues: impl IntoIterator<Item = &'a Name>) -> Result<(), Error> {
        let has_all = self.queues.is_none() || queues.into_iter().all(|queue| self.has_queue(queue));
        has_all.then_some(()).ok_or(Error::Forbidden("is limited to other queues"))
    }

    /// A rule that looked into another's namespace could keep that one's work away, and would tell where it runs.
    pub fn require_namespaces(&self, shape: &Shape) -> Result<(), Error> {
        let Some(scheduling) = &shape.scheduling else { return Ok(()) };
        let named = scheduling.affinity.iter().chain(&scheduling.anti_affinity).flat_map(|term| &term.namespaces);
        let refusal = Error::Forbidden("is limited to queues, and may name only those as namespaces");
        self.require_queues(named.chain([&scheduling.namespace])).map_err(|_| refusal)
    }

    pub fn require_all_queues(&self) -> Result<(), Error> {
        let refusal = Error::Forbidden("is limited to queues, and this touches all of them");
        if self.queues.is_some() { Err(refusal) } else { Ok(()) }
    }

    pub fn require_all(&self, or_else: &'static str) -> Result<(), Error> {
        if self.is_limited() { Err(Error::Forbidden(or_else)) } else { Ok(()) }
    }

    /// A report replaces what a cluster holds, so all of that must be the caller's, before it and after.
    pub fn require_report(&self, pool: &Pool, report: &Report) -> Result<(), Error> {
        self.require_cluster(&report.cluster)?;
        let says_more = report.totals.is_some()
            || report.recovery_by.is_some()
            || report.pending.is_some()
            || report.min_available.is_some();
        if self.nodes.is_some() && (!report.partial || says_more) {
            return Err(Error::Forbidden("is limited to a node, and may send only partial reports of that"));
        }
        report.nodes.iter().flatten().try_for_each(|listed| self.require_node(&listed.node.name))?;
        if self.queues.is_none() {
            return Ok(());
        }
        let cluster = pool.clusters.get(&report.cluster);
        let totals = [report.totals.as_ref(), cluster.and_then(|cluster| cluster.totals.as_ref())];
        self.require_queues(totals.into_iter().flatten().flat_map(|totals| totals.queues.names()))?;
        self.require_queues(cluster.into_iter().flat_map(|cluster| cluster.workload_counts.keys()))?;
        let pending = report.pending.iter().chain(cluster.map(|cluster| &cluster.outlook.pending)).flatten();
        self.require_queues(pending.map(|workload| &workload.queue))?;
        let lines = report.nodes.iter().flatten().flat_map(|listed| listed.workloads.iter().flatten());
        let is_known = |name: &str| cluster.is_some_and(|cluster| cluster.engine.has_workload(name));
        let default = crate::model::DEFAULT;
        self.require_queues(
            lines.filter_map(|line| line.queue.as_ref().or((!is_known(&line.name)).then_some(&default))),
        )
    }

    pub fn workload(&self, cluster: &ClusterState, name: &str) -> Result<Placed, Error> {
        let placed = cluster.workload(name)?;
        self.require_queues([&placed.workload.queue]).map(|()| placed)
    }

    /// Also returns what is free. That and the reserve would give away what the others hold there.
    pub fn ledger(&self, cluster: &ClusterState, node: &str) -> Result<(NodeLedger, Resources), Error> {
        let ledger = cluster.engine.ledger(node).ok_or_else(|| Error::unknown("node", node))?;
        if self.queues.is_none() {
            let free = ledger.node.capacity.less(&ledger.used);
            return Ok((ledger, free));
        }
        let own: Vec<_> = cluster.engine.workloads_on(node).filter(|placed| self.has(placed)).collect();
        let node = cluster.without_strays(&ledger.node);
        let workload_total = Resources::sum(own.iter().map(|placed| &placed.workload.shape.resources));
        let ledger = NodeLedger {
            workload_count: own.len(),
            uncovered_count: own.iter().filter(|placed| placed.cover != Cover::Exempt && !placed.is_covered()).count(),
            used: Resources::sum([&workload_total, &node.baseline]),
            workload_total,
            failover_reserve: Resources::new(),
            devices: Vec::new(),
            is_overcommitted: false,
            node,
            ..ledger
        };
        Ok((ledger, Resources::new()))
    }

    pub fn snapshot(&self, pool: &Pool, cluster: &ClusterState) -> Snapshot {
        let mut snapshot = pool.snapshot_of(cluster);
        if self.queues.is_some() {
            snapshot.workloads.retain(|placed| self.has(placed));
            let Outlook { pending, min_available, .. } = Arc::make_mut(&mut snapshot.outlook);
            pending.retain(|workload| self.has_queue(&workload.queue));
            let owners: BTreeSet<_> = snapshot.workloads.iter().map(|it| it.workload.owner_or_name()).collect();
            min_available.retain(|owner, _| owners.contains(owner));
            snapshot.nodes.iter_mut().for_each(|node| *node = cluster.without_strays(node));
            if let Some(totals) = &mut snapshot.totals {
                let ReportedTotals { queues, .. } = Arc::make_mut(totals);
                queues.retain(|queue, _| self.has_queue(queue));
            }
        }
        snapshot
    }

    /// The names in `cluster` that the caller may know, taken before a question removes some.
    pub(super) fn known_workloads(&self, cluster: &ClusterState) -> Option<BTreeSet<Name>> {
        let own = || cluster.engine.workloads().filter(|placed| self.has(placed)).map(|it| it.workload.name.clone());
        self.queues.is_some().then(|| own().collect())
    }

    /// `cluster` is the one that turned the request down.
    pub(super) fn redact(&self, cluster: &ClusterState, mut error: Error) -> Error {
        match &mut error {
            Error::Refused(refusal) if self.queues.is_some() => {
                refusal.shortages.clear();
                let is_foreign = |victim: &Name| cluster.engine.workload(victim).is_some_and(|it| !self.has(&it));
                if refusal.victim.as_ref().is_some_and(is_foreign) {
                    refusal.victim = Some(Name::new_static("other workloads"));
                }
            }
            Error::QuotaExceeded(quota) if self.is_limited() => {
                quota.max_and_allocated = None;
                if !self.has_queue(&quota.queue) {
                    quota.queue = quota.asked_by.clone();
                }
            }
            _ => {}
        }
        error
    }
}

pub(super) fn keep_only(answer: &mut Relocated, known: &BTreeSet<Name>) {
    for transfers in [&mut answer.moves, &mut answer.new_secondaries] {
        transfers.retain(|transfer| known.contains(&transfer.workload));
    }
    let mut stranded = answer.stranded.iter();
    answer.reasons.retain(|_| stranded.next().is_some_and(|name| known.contains(name)));
    for names in [&mut answer.stranded, &mut answer.lost, &mut answer.evicted, &mut answer.uncovered_after] {
        names.retain(|name| known.contains(name));
    }
}
