//! Totals of the fleet, its pools, clusters and queues.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Invalid, Name, Resources, Standing, Timestamp, Verdict};
use crate::{
    model::{self, QueueSettings},
    pool::{self, ClusterState, QueueSummary, Sight},
};

const WEIGHTS: std::ops::RangeInclusive<f64> = 1e-6..=1e9;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or `null` on the last.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub revision: u64,
}

/// A thing as a write has left it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WithRevision<T> {
    #[serde(flatten)]
    pub value: T,
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub capacity: Resources,
    /// What the queues share.
    pub available: Resources,
    pub allocated: Resources,
    /// The most that can be loaded and still survive: a bound from sums.
    pub load_line: Resources,
}

/// A thing as a write has left it, with what that write has to say.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WithWarnings<T> {
    #[serde(flatten)]
    pub value: T,
    pub revision: u64,
    pub warnings: Vec<String>,
}

/// What ready nodes have beside protected work. All of it is empty for a token that is limited to queues.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Idle {
    /// What plans rely on.
    pub failover_reserve: Resources,
    /// The part of that which preemptible work is using.
    pub reserve_in_use: Resources,
    pub preemptible: Resources,
    /// For each resource that comes in devices, what is free and none of the common shapes can take.
    pub stranded: BTreeMap<String, Stranded>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stranded {
    pub total: super::Quantity,
    /// Too small a part of a device.
    pub slivers: super::Quantity,
    /// On nodes that are out of another resource, by that resource.
    pub out_of: Resources,
}

impl Idle {
    fn of(idle: crate::engine::Idle) -> Self {
        let stranded = idle.stranded.into_iter().map(|(name, mut causes)| {
            let (total, slivers) = (causes.iter().map(|(_, amount)| *amount).sum(), causes.amount(&name));
            causes.retain(|cause, _| *cause != name);
            (
                name.to_string(),
                Stranded {
                    total: super::Quantity(total),
                    slivers: super::Quantity(slivers),
                    out_of: Resources(causes),
                },
            )
        });
        let [failover_reserve, reserve_in_use, preemptible] =
            [idle.reserve, idle.reserve_in_use, idle.preemptible].map(Resources::total);
        Self { failover_reserve, reserve_in_use, preemptible, stranded: stranded.collect() }
    }

    fn sum<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let sum = |part: fn(&Self) -> &Resources| Resources(model::Resources::sum(parts.clone().map(|it| &part(it).0)));
        let mut stranded = BTreeMap::<String, Stranded>::new();
        for (name, own) in parts.clone().flat_map(|it| &it.stranded) {
            let all = stranded.entry(name.clone()).or_default();
            (all.total.0, all.slivers.0) = (all.total.0 + own.total.0, all.slivers.0 + own.slivers.0);
            all.out_of.0.add(&own.out_of.0);
        }
        let (failover_reserve, reserve_in_use) = (sum(|it| &it.failover_reserve), sum(|it| &it.reserve_in_use));
        Self { failover_reserve, reserve_in_use, preemptible: sum(|it| &it.preemptible), stranded }
    }
}

/// Over all clusters that are not stale.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Capacity {
    /// The sum of the pools' revisions, for `?after=`.
    pub revision: u64,
    #[serde(flatten)]
    pub load: Load,
    #[serde(flatten)]
    pub idle: Idle,
    pub pools: Vec<Pool>,
}

/// The totals leave stale clusters out; the queues count them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: Name,
    pub revision: u64,
    #[serde(flatten)]
    pub load: Load,
    #[serde(flatten)]
    pub idle: Idle,
    pub clusters: Vec<Cluster>,
    pub queues: Vec<Queue>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: Name,
    pub pool: Name,
    pub revision: u64,
    pub stale: bool,
    /// When the last report arrived.
    pub reported_at: Timestamp,
    pub report_age_seconds: i64,
    #[serde(flatten)]
    pub standing: Standing,
    pub failure_domain: Name,
    pub node_count: usize,
    pub workload_count: usize,
    pub silent_node_count: usize,
    /// Protected workloads whose node is offline.
    pub displaced_count: usize,
    pub offline_node_count: usize,
    /// Workloads with `recovery: none` on those nodes.
    pub lost_count: usize,
    /// Workloads that reports list with no node.
    pub pending_count: usize,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub load: Load,
    #[serde(flatten)]
    pub idle: Idle,
    pub queues: Vec<Queue>,
}

/// A parent's amounts include its children's.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub name: Name,
    pub parent: Option<Name>,
    /// What reports say, plus `reserved`.
    pub allocated: Resources,
    /// Placed, and not yet reported.
    pub reserved: Resources,
    /// Measured use.
    pub used: Resources,
    pub pods_by_phase: BTreeMap<String, i64>,
    pub max: Resources,
    pub weight: f64,
    /// A guide to how much more work with a failover node it can take: the lesser of `quotaLeft` and what is left under
    /// the pool's load line. It is no limit. Work with `recovery: none` needs no reserve, so placements can succeed at
    /// zero; a forecast gives the real count.
    pub headroom: Resources,
    /// A hard limit: `max` less `allocated`, the least over it and its ancestors. A resource that is left out is unlimited.
    #[serde(default)]
    pub quota_left: Resources,
    /// Its dominant share of the pool's `available`.
    pub share: f64,
    /// Its share by weight among the siblings that hold work. Room goes first to the waiting queue furthest below it.
    pub fair_share: f64,
    /// Its guarantee.
    pub min: Resources,
    /// By how much the guarantees of it and its peers exceed their parent's, or the pool's load line. Where this names
    /// anything, not all of them can be honoured.
    pub min_shortfall: Resources,
    /// Allocations that wait for room.
    pub waiting: usize,
    pub max_waiting: u32,
    /// The running total of what it has held. `null` for a token that may not see all that this counts.
    pub resource_seconds: Option<Resources>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueRequest {
    pub parent: Option<Name>,
    #[schema(minimum = 0.000001, maximum = 1_000_000_000)]
    pub weight: Option<f64>,
    /// A resource that is left out is unlimited, and an explicit 0 forbids it.
    pub max: Option<Resources>,
    /// A guarantee, which it may take back from others' preemptible work.
    pub min: Option<Resources>,
    /// How many allocations may wait in it. The default, and the most, is 100,000.
    pub max_waiting: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryPoint {
    pub time: Timestamp,
    pub revision: u64,
    pub redundant: bool,
    /// `null` for a token that is limited to queues, and in samples that the first release took.
    pub verdict: Option<Verdict>,
    pub node_count: usize,
    /// This and the next are `null` for a token that is limited to queues.
    pub workload_count: Option<usize>,
    pub uncovered_count: Option<usize>,
    #[serde(flatten)]
    pub load: Load,
    pub queues: Vec<QueuePoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuePoint {
    pub name: Name,
    pub allocated: Resources,
    pub used: Resources,
}

impl From<model::Load> for Load {
    fn from(it: model::Load) -> Self {
        let all = [it.capacity, it.available, it.allocated, it.load_line];
        let [capacity, available, allocated, load_line] = all.map(Resources::total);
        Self { capacity, available, allocated, load_line }
    }
}

impl Capacity {
    pub fn of(pools: Vec<Pool>) -> Self {
        let sum = |part: fn(&Load) -> &Resources| model::Resources::sum(pools.iter().map(|pool| &part(&pool.load).0));
        let (capacity, available) = (sum(|load| &load.capacity), sum(|load| &load.available));
        let (allocated, load_line) = (sum(|load| &load.allocated), sum(|load| &load.load_line));
        Self {
            revision: pools.iter().map(|pool| pool.revision).sum(),
            load: model::Load { capacity, available, allocated, load_line }.into(),
            idle: Idle::sum(pools.iter().map(|pool| &pool.idle)),
            pools,
        }
    }
}

impl Pool {
    pub fn of(view: &pool::View) -> Self {
        let clusters: Vec<_> = view.clusters().map(|cluster| Cluster::of(view, cluster)).collect();
        Self {
            idle: Idle::sum(clusters.iter().filter(|cluster| !cluster.stale).map(|cluster| &cluster.idle)),
            name: view.pool.name().into(),
            revision: view.pool.revision(),
            load: view.load().clone().into(),
            clusters,
            queues: view.queue_summaries().into_iter().map(Into::into).collect(),
        }
    }
}

impl Cluster {
    pub fn of(view: &pool::View, cluster: &ClusterState) -> Self {
        let offline = Vec::from_iter(cluster.engine().nodes().filter(|node| node.state == model::NodeState::Offline));
        let on_offline = offline.iter().flat_map(|node| cluster.engine().workloads_on(&node.name));
        Self {
            offline_node_count: offline.len(),
            lost_count: on_offline
                .filter(|it| it.workload.shape.recovery == model::Recovery::None && view.sight().has(it))
                .count(),
            pending_count: cluster.outlook().pending.iter().filter(|it| view.sight().has_queue(&it.queue)).count(),
            warnings: super::redundancy::warnings(cluster),
            name: cluster.name().into(),
            pool: view.pool.name().into(),
            revision: view.pool.revision(),
            stale: cluster.is_stale(view.now),
            reported_at: Timestamp::at(cluster.reported_at()),
            report_age_seconds: (view.now - cluster.reported_at()).max(0) / 1000,
            standing: Standing::without_search(cluster, view.sight(), view.now),
            failure_domain: Name(cluster.engine().policy().failure_domain.name().into()),
            node_count: cluster.engine().node_count(),
            workload_count: cluster.workload_count(view.sight()),
            load: view.load_of(cluster).into(),
            idle: view.idle_of(cluster).map(Idle::of).unwrap_or_default(),
            silent_node_count: cluster.silent_nodes().len(),
            displaced_count: cluster.engine().displaced().filter(|placed| view.sight().has(placed)).count(),
            queues: view.queues_in(cluster).map(Into::into).collect(),
        }
    }
}

impl From<QueueSummary> for Queue {
    fn from(summary: QueueSummary) -> Self {
        let QueueSummary {
            name,
            settings,
            usage,
            headroom,
            quota_left,
            share,
            fair_share,
            waiting,
            min_shortfall,
            resource_seconds,
        } = summary;
        let phases = usage.pods_by_phase.iter().filter(|(_, pods)| **pods != 0);
        Self {
            name: Name(name),
            parent: settings.parent.map(Name),
            allocated: Resources(usage.allocated()),
            pods_by_phase: phases.map(|(phase, pods)| (phase.to_string(), *pods)).collect(),
            reserved: Resources::total(usage.reserved),
            used: Resources::total(usage.used),
            max: Resources(settings.max),
            min: Resources(settings.min),
            min_shortfall: Resources(min_shortfall),
            waiting,
            max_waiting: settings.max_waiting,
            resource_seconds: resource_seconds.map(Resources),
            weight: settings.weight,
            headroom: Resources::total(headroom),
            quota_left: Resources(quota_left),
            share,
            fair_share,
        }
    }
}

impl QueueRequest {
    pub fn into_model(self) -> Result<QueueSettings, Invalid> {
        let weight = self.weight.unwrap_or(1.0);
        if !WEIGHTS.contains(&weight) {
            let detail = format!("must be positive, from {} to {}", WEIGHTS.start(), WEIGHTS.end());
            return Err(Invalid::new("weight", detail));
        }
        let (min, max) = (self.min.unwrap_or_default().0, self.max.unwrap_or_default().0);
        if let Some((name, most)) = max.iter().find(|(name, most)| min.amount(name) > **most) {
            return Err(Invalid::new(
                format!("min.{name}"),
                format!("the guarantee is above the queue's max of {most}"),
            ));
        }
        let max_waiting = self.max_waiting.unwrap_or(model::limits::WAITING_PER_QUEUE);
        if max_waiting > model::limits::WAITING_PER_QUEUE {
            return Err(Invalid::new("maxWaiting", format!("must be at most {}", model::limits::WAITING_PER_QUEUE)));
        }
        Ok(QueueSettings { parent: self.parent.map(Into::into), weight, max, min, max_waiting })
    }
}

impl HistoryPoint {
    pub fn of(sample: model::Sample, sight: &Sight) -> Self {
        let redundant = sample.is_redundant();
        let queues = sample.queues.into_iter().map(|(name, allocated, used)| QueuePoint {
            name: Name(name),
            allocated: Resources::total(allocated),
            used: Resources::total(used),
        });
        Self {
            time: Timestamp::at(sample.time),
            revision: sample.revision,
            redundant,
            verdict: sample.verdict.map(Into::into),
            node_count: sample.node_count,
            workload_count: sight.queues.is_none().then_some(sample.workload_count),
            uncovered_count: sight.queues.is_none().then_some(sample.uncovered_count),
            load: sample.load.into(),
            queues: queues.collect(),
        }
    }
}
