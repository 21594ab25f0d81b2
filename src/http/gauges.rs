//! The fleet's state as Prometheus gauges, worked out at each scrape, so that a series ends with its subject.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    model::{self, Name, limits},
    service,
    wire::{Cluster, Pool, Queue, Resources, Verdict},
};

/// Names come from users, so each gauge is cut off here.
const MOST_SERIES: usize = 20_000;

type Labels = Vec<(&'static str, String)>;

struct Gauges {
    registry: Registry,
    dropped: usize,
}

impl Gauges {
    fn add(&mut self, name: &str, help: &str, mut series: impl Iterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series.by_ref().take(MOST_SERIES) {
            family.get_or_create(&labels).set(value);
        }
        self.dropped += series.count();
        self.registry.register(name, help, family);
    }
}

/// One series for each resource in `known`, so that a zero is shown as one.
fn by_resource<'a>(
    labels: &'a Labels,
    known: &'a Resources,
    amounts: &'a Resources,
) -> impl Iterator<Item = (Labels, f64)> + 'a {
    let names = known.0.names().chain(amounts.0.names().filter(|name| !known.0.contains(name)));
    names.map(|name| ([&labels[..], &[("resource", name.to_string())]].concat(), amounts.0.amount(name).as_f64()))
}

/// `None` says that the database is away.
pub(super) fn of_fleet(answers: Option<Vec<(Name, Result<Pool, service::Error>)>>) -> Registry {
    let mut gauges = Gauges { registry: Registry::with_prefix("plimsoll"), dropped: 0 };
    let single = |value: f64| [(Labels::new(), value)].into_iter();
    gauges.add("database_up", "Whether the database answered this scrape", single(answers.is_some().into()));
    let answered =
        answers.iter().flatten().map(|(name, answer)| (vec![("pool", name.to_string())], answer.is_ok().into()));
    gauges.add("pool_up", "Whether the pool answered this scrape", answered);
    let pools: Vec<_> = answers.into_iter().flatten().filter_map(|(_, answer)| answer.ok()).collect();
    add_clusters(&mut gauges, &pools);
    add_queues(&mut gauges, &pools);
    let dropped = gauges.dropped as f64;
    gauges.add("dropped_series", "Series left out because a gauge has too many", single(dropped));
    gauges.registry
}

fn add_clusters(gauges: &mut Gauges, pools: &[Pool]) {
    let label = |cluster: &Cluster| vec![("pool", cluster.pool.to_string()), ("cluster", cluster.name.to_string())];
    let clusters: Vec<_> =
        pools.iter().flat_map(|pool| &pool.clusters).map(|cluster| (label(cluster), cluster)).collect();
    let mut number = |name, help, value: fn(&Cluster) -> f64| {
        gauges.add(name, help, clusters.iter().map(|(labels, cluster)| (labels.clone(), value(cluster))));
    };
    number("cluster_report_age_seconds", "Time since the last report", |cluster| cluster.report_age_seconds as f64);
    number("cluster_stale", "Whether its last report is too old", |cluster| cluster.stale.into());
    number("cluster_nodes", "Nodes in any state", |cluster| cluster.node_count as f64);
    number("cluster_workloads", "Workloads, reserved and running", |cluster| cluster.workload_count as f64);
    number("cluster_uncovered_workloads", "Workloads for which the promise does not hold", |cluster| {
        cluster.standing.uncovered_count as f64
    });
    number("cluster_silent_nodes", "Nodes that no report has listed for too long", |cluster| {
        cluster.silent_node_count as f64
    });
    number("cluster_displaced_workloads", "Protected workloads whose node is offline", |cluster| {
        cluster.displaced_count as f64
    });
    let stranded = clusters.iter().flat_map(|(labels, cluster)| {
        cluster.idle.stranded.iter().flat_map(move |(resource, it)| {
            let causes = it
                .out_of
                .0
                .iter()
                .map(|(cause, amount)| (cause.to_string(), *amount))
                .chain([("slivers".into(), it.slivers.0)]);
            causes.map(move |(cause, amount)| {
                ([&labels[..], &[("resource", resource.clone()), ("cause", cause)]].concat(), amount.as_f64())
            })
        })
    });
    gauges.add("cluster_stranded", "Free devices that no common shape can take", stranded);
    let verdicts = clusters.iter().flat_map(|(labels, cluster)| {
        model::Verdict::ALL.map(Verdict::from).map(|verdict| {
            ([&labels[..], &[("verdict", verdict.to_string())]].concat(), (verdict == cluster.standing.verdict).into())
        })
    });
    gauges.add("cluster_verdict", "1 for the cluster's verdict, and 0 for the others", verdicts);
    let mut amounts = |name, help, value: fn(&Cluster) -> &Resources| {
        let series =
            clusters.iter().flat_map(|(labels, cluster)| by_resource(labels, &cluster.load.capacity, value(cluster)));
        gauges.add(name, help, series);
    };
    amounts("cluster_capacity", "Capacity in base units", |cluster| &cluster.load.capacity);
    amounts("cluster_available", "What queues share", |cluster| &cluster.load.available);
    amounts("cluster_allocated", "What workloads are promised", |cluster| &cluster.load.allocated);
    amounts("cluster_failover_reserve", "What plans rely on", |cluster| &cluster.idle.failover_reserve);
    amounts("cluster_reserve_in_use", "The part of the reserve that preemptible work is using", |cluster| {
        &cluster.idle.reserve_in_use
    });
    amounts("cluster_preemptible", "What preemptible work holds", |cluster| &cluster.idle.preemptible);
    amounts("cluster_load_line", "The most that can be loaded and still survive", |cluster| &cluster.load.load_line);
}

fn add_queues<'a>(gauges: &mut Gauges, pools: &'a [Pool]) {
    let label = |pool: &Pool, queue: &Queue| vec![("pool", pool.name.to_string()), ("queue", queue.name.to_string())];
    let mut queues: Vec<_> =
        pools.iter().flat_map(|pool| pool.queues.iter().map(move |queue| (label(pool, queue), pool, queue))).collect();
    // A cluster can name any number of queues, and must not crowd out those that have quotas to watch.
    queues.sort_by_key(|(_, _, queue)| queue.quota_left.0.is_empty());
    let nothing = Resources::default();
    let known = |pool: &'a Pool| Some(&pool.load.capacity).filter(|all| all.0.len() <= limits::RESOURCE_NAMES);
    let mut amounts = |name, help, value: fn(&Queue) -> &Resources| {
        let series =
            queues.iter().map(|(labels, pool, it)| by_resource(labels, known(pool).unwrap_or(&nothing), value(it)));
        gauges.add(name, help, series.flatten());
    };
    amounts("queue_allocated", "What the queue's workloads are promised", |queue| &queue.allocated);
    amounts("queue_used", "Measured use", |queue| &queue.used);
    amounts("queue_headroom", "What the queue may still take", |queue| &queue.headroom);
    let limits = queues.iter().flat_map(|(labels, _, queue)| by_resource(labels, &queue.max, &queue.max));
    gauges.add("queue_max", "The queue's own limit, where it has one", limits);
    let guarantees = queues.iter().flat_map(|(labels, _, queue)| by_resource(labels, &queue.min, &queue.min));
    gauges.add("queue_min", "The queue's guarantee, where it has one", guarantees);
    let held = queues.iter().filter_map(|(labels, _, queue)| Some((labels, queue.resource_seconds.as_ref()?)));
    gauges.add(
        "queue_resource_seconds",
        "The running total of what the queue has held",
        held.flat_map(|(labels, it)| by_resource(labels, it, it)),
    );
    let waiting = queues.iter().map(|(labels, _, queue)| (labels.clone(), queue.waiting as f64));
    gauges.add("queue_waiting", "Allocations that wait for room", waiting);
}
