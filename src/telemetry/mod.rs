//! Owns the format of the log, and the metrics that count events. It must not know what a pool or a request is, so
//! gauges of the fleet are worked out elsewhere, when they are scraped.

mod burst;

use std::io::IsTerminal;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry, Unit},
};
use tracing_subscriber::{EnvFilter, filter::LevelFilter, fmt::writer::MakeWriterExt};

pub use self::burst::flush_log;

use crate::config::{ConfigError, Log, LogFormat};

/// Every label value is one of the program's own constants, so the number of series is bounded.
type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    pub requests: Family<Labels<3>, Counter>,
    pub latency: Family<Labels<2>, Histogram, fn() -> Histogram>,
    pub refused_connections: Counter,
    pub placements: Counter,
    pub claims: Counter,
    pub refusals: Family<Labels<2>, Counter>,
    pub batch_size: Histogram,
    pub commit_time: Histogram,
    pub store_errors: Counter,
    pub reloads: Counter,
    pub panics: Counter,
    pub broken_promises: Counter,
}

fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 2.0, 16))
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("plimsoll");
        let latency = Family::new_with_constructor(seconds as fn() -> Histogram);
        let (commit_time, batch_size) = (seconds(), Histogram::new(exponential_buckets(1.0, 2.0, 11)));
        let help = "Time to answer, by route and method";
        registry.register_with_unit("http_request_duration", help, Unit::Seconds, latency.clone());
        registry.register_with_unit("commit_duration", "Time to store one batch", Unit::Seconds, commit_time.clone());
        registry.register("batch_size", "Requests in one commit", batch_size.clone());
        Self {
            requests: add(&mut registry, "http_requests", "Requests by route, method and status"),
            refused_connections: add(&mut registry, "refused_connections", "Connections over the limit"),
            placements: add(&mut registry, "placements", "Workloads placed"),
            claims: add(&mut registry, "claims", "Servers handed out"),
            refusals: add(&mut registry, "refusals", "Placements and claims turned down, by code and commonest reason"),
            store_errors: add(&mut registry, "store_errors", "Batches and chores that the database failed"),
            reloads: add(&mut registry, "pool_loads", "Times that a pool was loaded from the store"),
            panics: add(&mut registry, "panics", "Requests that met a bug"),
            broken_promises: add(&mut registry, "broken_promises", "Faults that the verifier found in loaded state"),
            latency,
            commit_time,
            batch_size,
            registry,
        }
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }
}

/// Every line but a request's goes to standard error as it is logged, so it is there however the process ends.
pub fn start_logging(settings: &Log) -> Result<(), ConfigError> {
    // A filter takes any other bare word for a module's name, and would then log nothing at all.
    if let Some(word) =
        settings.level.split(',').find(|part| !part.contains('=') && part.parse::<LevelFilter>().is_err())
    {
        return Err(ConfigError(format!("log.level: {word:?} is not one of: off, error, warn, info, debug, trace")));
    }
    // At its verbose levels sqlx would echo what it reads from a URL.
    let filter = EnvFilter::try_new(format!("{},sqlx=error", settings.level))
        .map_err(|error| ConfigError(format!("log.level: {error}")))?;
    let is_terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(
            (|| burst::Burst).with_filter(|line| line.target() == "plimsoll::http::visit").or_else(std::io::stderr),
        )
        .with_target(false)
        .log_internal_errors(false);
    match (settings.format, is_terminal) {
        (LogFormat::Json, _) | (LogFormat::Auto, false) => logs.json().flatten_event(true).with_span_list(false).init(),
        _ => logs.with_ansi(is_terminal && std::env::var_os("NO_COLOR").is_none()).init(),
    }
    std::panic::set_hook(Box::new(|panic| {
        let (place, backtrace) = (panic.location().map(ToString::to_string), std::backtrace::Backtrace::capture());
        tracing::error!(cause = panic.payload_as_str(), place, %backtrace, "panicked");
    }));
    Ok(())
}
