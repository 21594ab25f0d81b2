//! Totals of pools, clusters and queues. None of them costs a pass over nodes or workloads.

use std::collections::BTreeMap;

use super::{AllocationRequest, ClusterState, Pool};
use crate::model::{Load, Name, QueueSettings, QueueUsage, Resources, Sample, Snapshot, Time};

#[derive(Clone, Debug)]
pub struct QueueSummary {
    pub name: Name,
    pub settings: QueueSettings,
    /// With its descendants.
    pub usage: QueueUsage,
    pub headroom: Resources,
    pub share: f64,
    pub fair_share: f64,
}

#[derive(Clone, Debug)]
pub struct ClusterSummary {
    pub name: Name,
    pub pool: Name,
    pub revision: u64,
    pub stale: bool,
    pub received_at: Time,
    pub failure_domain: Name,
    pub node_count: usize,
    pub workload_count: usize,
    pub uncovered_count: usize,
    pub load: Load,
    pub queues: Vec<QueueSummary>,
}

impl ClusterState {
    pub fn load(&self) -> Load {
        let own = self.engine.totals();
        let (capacity, available) = match &self.totals {
            Some(reported) => (reported.capacity.clone(), reported.available.clone()),
            None => (own.capacity, own.available),
        };
        let mut load_line = available.clone();
        load_line.add(&own.load_line_offset);
        Load { capacity, available, allocated: self.allocated.clone(), load_line: load_line.at_least_zero() }
    }

    pub fn label_warning(&self) -> Option<String> {
        let mut unlabelled = self.engine.unlabelled_nodes();
        let (first, label) = (unlabelled.next()?, self.engine.policy().failure_domain.name());
        Some(match unlabelled.count() {
            0 => format!("node {first} has no label {label}, and is a failure domain of its own"),
            more => {
                format!("node {first} and {more} more have no label {label}, and each is a failure domain of its own")
            }
        })
    }
}

impl Pool {
    /// Over the clusters that are not stale.
    pub fn load(&self, now: Time) -> Load {
        let mut loads = self.clusters().filter(|cluster| !cluster.is_stale(now)).map(ClusterState::load);
        let first = loads.next().unwrap_or_default();
        loads.fold(first, |mut total, load| {
            total.add(&load);
            total
        })
    }

    /// Every queue that is configured or holds something, in name order.
    pub fn queue_summaries(&self, now: Time) -> Vec<QueueSummary> {
        let load = self.load(now);
        self.queues.names().map(|name| self.summarise(name, None, &load)).collect()
    }

    pub fn queue_summary(&self, name: &Name, now: Time) -> QueueSummary {
        self.summarise(name, None, &self.load(now))
    }

    /// The queues that a request charges, as they stand after it. A dry run is added as if it had been placed.
    pub fn charged_queues(&self, request: &AllocationRequest, now: Time) -> Vec<QueueSummary> {
        let mut load = self.load(now);
        if !request.dry_run {
            return request.queues().into_iter().map(|name| self.summarise(name, None, &load)).collect();
        }
        let mut supposed = Self::unrecorded(self.name.clone());
        supposed.queues = self.queues.excerpt(&request.queues());
        for (queue, reserved) in request.demand() {
            load.allocated.add(&reserved);
            supposed.queues.charge(queue, &QueueUsage { reserved, ..QueueUsage::default() }, 1);
        }
        request.queues().into_iter().map(|name| supposed.summarise(name, None, &load)).collect()
    }

    /// `pool_load` is [`Self::load`], which a caller with many clusters works out once.
    pub fn cluster_summary(&self, cluster: &ClusterState, pool_load: &Load, now: Time) -> ClusterSummary {
        let mut rolled_up = BTreeMap::<Name, QueueUsage>::new();
        for (name, usage) in cluster.queue_usage() {
            for (ancestor, _) in self.queues.lineage(&name).skip(1) {
                rolled_up.entry(ancestor.clone()).or_default().add_times(&usage, 1);
            }
            rolled_up.entry(name).or_default().add_times(&usage, 1);
        }
        let engine = &cluster.engine;
        ClusterSummary {
            name: cluster.name.clone(),
            pool: self.name.clone(),
            revision: self.revision,
            stale: cluster.is_stale(now),
            received_at: cluster.pulse.received_at,
            failure_domain: engine.policy().failure_domain.name().into(),
            node_count: engine.node_count(),
            workload_count: engine.workload_count(),
            uncovered_count: engine.uncovered_count(),
            load: cluster.load(),
            queues: rolled_up.into_iter().map(|(name, usage)| self.summarise(&name, Some(usage), pool_load)).collect(),
        }
    }

    pub fn cluster_summaries(&self, now: Time) -> Vec<ClusterSummary> {
        let load = self.load(now);
        self.clusters().map(|cluster| self.cluster_summary(cluster, &load, now)).collect()
    }

    pub fn sample_of(&self, cluster: &ClusterState, now: Time) -> Sample {
        let summary = self.cluster_summary(cluster, &Load::default(), now);
        Sample {
            time: now,
            revision: summary.revision,
            node_count: summary.node_count,
            workload_count: summary.workload_count,
            uncovered_count: summary.uncovered_count,
            load: summary.load,
            queues: summary
                .queues
                .into_iter()
                .map(|queue| (queue.name, queue.usage.allocated(), queue.usage.used))
                .collect(),
        }
    }

    pub fn snapshot_of(&self, cluster: &ClusterState) -> Snapshot {
        Snapshot {
            cluster: cluster.name.clone(),
            pool: self.name.clone(),
            revision: self.revision,
            policy: cluster.engine.policy().clone(),
            totals: cluster.totals.clone(),
            nodes: cluster.engine.nodes().cloned().collect(),
            workloads: cluster.engine.workloads().collect(),
        }
    }

    /// `usage` is that of one cluster; `None` takes the whole pool's.
    fn summarise(&self, name: &Name, usage: Option<QueueUsage>, load: &Load) -> QueueSummary {
        let queue = self.queues.get(name);
        let usage = usage.or_else(|| queue.map(|queue| queue.total.clone())).unwrap_or_default();
        let shares = load.available.positive().map(|(resource, available)| {
            (usage.running.amount(resource) + usage.reserved.amount(resource)).as_f64() / available.as_f64()
        });
        QueueSummary {
            name: name.clone(),
            settings: queue.and_then(|queue| queue.settings.clone()).unwrap_or_default(),
            headroom: self.queues.limit(name, load.load_line.less(&load.allocated)),
            share: shares.fold(0.0, f64::max),
            fair_share: self.queues.fair_share(name),
            usage,
        }
    }
}
