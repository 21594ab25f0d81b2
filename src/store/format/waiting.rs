//! Requests that wait, and queues' meters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    pool::StoredStrategy,
    workload::{StoredShape, StoredWorkload},
};
use crate::model::{AllocationRequest, Line, Meter, Name, Placed, Template, Time, Waiter};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredWaiter {
    since: Time,
    clusters: Option<Vec<Name>>,
    cluster: Option<Name>,
    strategy: Option<StoredStrategy>,
    ignore_failover: bool,
    preempt: bool,
    ttl_seconds: u32,
    workloads: Vec<StoredTemplate>,
}

/// The name, the count, the nodes that it is restricted to, and a workload without a node.
#[derive(Serialize, Deserialize)]
struct StoredTemplate(Option<Name>, usize, Option<Vec<Name>>, StoredShape, StoredWorkload);

impl From<&Waiter> for StoredWaiter {
    fn from(Waiter { request, since, clusters }: &Waiter) -> Self {
        let workloads = request.workloads.iter().map(|Template { name, count, workload, nodes }| {
            let stored = StoredWorkload::new(&Placed::unplanned(Arc::new(workload.clone()), Name::default(), None), 0);
            StoredTemplate(name.clone(), *count, nodes.as_deref().map(Vec::from), (&*workload.shape).into(), stored)
        });
        Self {
            since: *since,
            clusters: clusters.as_ref().map(|names| names.iter().cloned().collect()),
            cluster: request.cluster.clone(),
            strategy: request.strategy.map(Into::into),
            ignore_failover: request.ignore_failover,
            preempt: request.preempt,
            ttl_seconds: request.ttl_seconds,
            workloads: workloads.collect(),
        }
    }
}

impl From<StoredWaiter> for Waiter {
    fn from(stored: StoredWaiter) -> Self {
        let workloads = stored.workloads.into_iter().filter_map(|StoredTemplate(name, count, nodes, shape, it)| {
            let workload = Arc::unwrap_or_clone(it.load(&[Arc::new(shape.into())])?.workload);
            Some(Template { name, count, workload, nodes: nodes.map(Into::into) })
        });
        let request = AllocationRequest {
            cluster: stored.cluster,
            strategy: stored.strategy.map(Into::into),
            dry_run: false,
            ignore_failover: stored.ignore_failover,
            preempt: stored.preempt,
            wait: true,
            ttl_seconds: stored.ttl_seconds,
            workloads: workloads.collect(),
        };
        Self { request, since: stored.since, clusters: stored.clusters.map(|it| Arc::new(it.into_iter().collect())) }
    }
}

type StoredLine = Vec<(Name, (i128, i128))>;

#[derive(Serialize, Deserialize)]
pub struct StoredMeter(StoredLine, Vec<(Time, StoredLine)>);

impl From<&Meter> for StoredMeter {
    fn from(meter: &Meter) -> Self {
        let store = |line: &Line| line.iter().map(|(name, it)| (name.clone(), *it)).collect();
        Self(store(&meter.line), meter.former.iter().map(|(ended, line)| (*ended, store(line))).collect())
    }
}

impl From<StoredMeter> for Meter {
    fn from(StoredMeter(line, former): StoredMeter) -> Self {
        let former = former.into_iter().map(|(ended, line)| (ended, Line::from_iter(line)));
        Self { line: Line::from_iter(line), former: former.collect() }
    }
}
