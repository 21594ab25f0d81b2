//! `/metrics` and `/healthz`. No label holds a name from the cluster, so they need no token.

use std::sync::Arc;

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry, Unit},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// With cover, and at no cost to anybody's.
    Admitted,
    /// A successor, on its predecessor's failover node.
    Steered,
    /// A successor, in other room that may be part of the reserve.
    Lent,
    Refused,
    WouldRefuse,
    /// The scheduler chooses.
    Passed,
    Exempt,
}

impl Outcome {
    const ALL: [Self; 7] =
        [Self::Admitted, Self::Steered, Self::Lent, Self::Refused, Self::WouldRefuse, Self::Passed, Self::Exempt];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Steered => "steered",
            Self::Lent => "lent",
            Self::Refused => "refused",
            Self::WouldRefuse => "would_refuse",
            Self::Passed => "passed",
            Self::Exempt => "exempt",
        }
    }
}

pub struct Metrics {
    registry: Registry,
    decisions: Family<[(&'static str, &'static str); 1], Counter>,
    pub filter_time: Histogram,
    pub vetoes: Counter,
    pub bypasses: Counter,
    pub waiting: Gauge,
    pub vacancies: Gauge,
    pub loans: Gauge,
    pub leader: Gauge,
    pub steering: Gauge,
    pub server_up: Gauge,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("plimsoll_extender");
        let filter_time = Histogram::new(exponential_buckets(0.000_25, 2.0, 15));
        registry.register_with_unit(
            "filter_duration",
            "Time to answer a filter call",
            Unit::Seconds,
            filter_time.clone(),
        );
        let metrics = Self {
            decisions: add(&mut registry, "decisions", "Answers to filter calls"),
            vetoes: add(&mut registry, "vetoes", "Preemptions that were stopped because they would not have helped"),
            bypasses: add(&mut registry, "bypasses", "Pods that the scheduler bound to a node that it was not given"),
            waiting: add(&mut registry, "refused_pods", "Pods that were refused and still wait"),
            vacancies: add(&mut registry, "vacancies", "Pods that have gone, whose room is held for a successor"),
            loans: add(&mut registry, "loans", "Rolling updates that have borrowed from the reserve"),
            leader: add(&mut registry, "leader", "Whether this replica reports the cluster"),
            steering: add(&mut registry, "steering", "Whether it reports recoveryBy: plan"),
            server_up: add(&mut registry, "server_up", "Whether the server answers in time"),
            filter_time,
            registry,
        };
        // A series that appears with its first event shows no increase.
        Outcome::ALL.iter().for_each(|it| _ = metrics.decisions.get_or_create(&[("outcome", it.name())]));
        metrics
    }

    pub fn count(&self, outcome: Outcome) {
        self.decisions.get_or_create(&[("outcome", outcome.name())]).inc();
    }
}

pub fn router(metrics: Arc<Metrics>) -> Router {
    let page = async move || {
        let mut text = String::new();
        encode(&mut text, &metrics.registry).expect("a string takes any text");
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/metrics", get(page))
}
