//! Owns connections, routes, access and the limits on bodies. A handler parses, calls one operation of the service,
//! and renders. It must not know of SQL, batches or how anything is decided.

mod access;
mod body;
mod catalogue;
mod connection;
mod dashboard;
mod error;
mod extract;
mod gauges;
mod guard;
mod layers;
mod listen;
mod routes;
mod visit;
mod waiting;

use std::sync::{Arc, atomic::AtomicBool};

pub use access::Access;
pub use listen::{load_tls, serve};
use tokio::sync::Semaphore;

use crate::{config::Limits, model::Policy, service::Service, telemetry::Metrics};

pub struct App {
    pub service: Service,
    /// Set once the stored pools are loaded.
    pub is_loaded: AtomicBool,
    metrics: Arc<Metrics>,
    pub access: Access,
    limits: Limits,
    default_policy: Policy,
    /// In kibibytes.
    body_memory: Arc<Semaphore>,
}

type State = axum::extract::State<Arc<App>>;

impl App {
    pub fn new(
        service: Service,
        metrics: Arc<Metrics>,
        access: Access,
        limits: Limits,
        default_policy: Policy,
    ) -> Self {
        let body_memory = Arc::new(Semaphore::new(limits.buffered_bytes.div_ceil(1024)));
        Self { service, is_loaded: AtomicBool::new(false), metrics, access, limits, default_policy, body_memory }
    }
}
