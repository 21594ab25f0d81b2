//! Logs, and the metrics that count events. Gauges of the fleet are worked out when they are scraped.

mod json;
mod sink;

use std::{io::IsTerminal, sync::Arc};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use self::{json::JsonLines, sink::LogSink};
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

impl Metrics {
    pub fn new() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("plimsoll"),
            requests: Family::default(),
            latency: Family::new_with_constructor(seconds),
            refused_connections: Counter::default(),
            placements: Counter::default(),
            claims: Counter::default(),
            refusals: Family::default(),
            batch_size: Histogram::new(exponential_buckets(1.0, 2.0, 11)),
            commit_time: seconds(),
            store_errors: Counter::default(),
            reloads: Counter::default(),
            panics: Counter::default(),
            broken_promises: Counter::default(),
        };
        let registry = &mut it.registry;
        registry.register("http_requests", "Requests by route, method and status", it.requests.clone());
        registry.register_with_unit(
            "http_request_duration",
            "Time to answer, by route and method",
            Unit::Seconds,
            it.latency.clone(),
        );
        registry.register("refused_connections", "Connections over the limit", it.refused_connections.clone());
        registry.register("placements", "Workloads placed", it.placements.clone());
        registry.register("claims", "Servers handed out", it.claims.clone());
        registry.register(
            "refusals",
            "Placements and claims turned down, by code and commonest reason",
            it.refusals.clone(),
        );
        registry.register("batch_size", "Requests in one commit", it.batch_size.clone());
        registry.register_with_unit(
            "commit_duration",
            "Time to store one batch",
            Unit::Seconds,
            it.commit_time.clone(),
        );
        registry.register("store_errors", "Batches and chores that the database failed", it.store_errors.clone());
        registry.register("pool_loads", "Times that a pool was loaded from the store", it.reloads.clone());
        registry.register("panics", "Requests that met a bug", it.panics.clone());
        registry.register(
            "broken_promises",
            "Faults that the verifier found in loaded state",
            it.broken_promises.clone(),
        );
        it
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }
}

/// The sink should be flushed before the process ends.
pub fn start_logging(settings: &Log) -> Result<Arc<LogSink>, ConfigError> {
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
    let sink = LogSink::start();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(sink.clone())
        .with_target(false)
        .log_internal_errors(false);
    match (settings.format, is_terminal) {
        (LogFormat::Json, _) | (LogFormat::Auto, false) => logs.event_format(JsonLines).init(),
        _ => logs.with_ansi(is_terminal && std::env::var_os("NO_COLOR").is_none()).init(),
    }
    std::panic::set_hook(Box::new(|panic| {
        let (place, backtrace) = (panic.location().map(ToString::to_string), std::backtrace::Backtrace::capture());
        tracing::error!(cause = panic.payload_as_str(), place, %backtrace, "panicked");
    }));
    Ok(sink)
}
