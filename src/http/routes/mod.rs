//! Each handler's attribute gives its route, its roles and its entry in the OpenAPI document.

mod allocations;
mod claims;
mod clusters;
mod history;
mod nodes;
mod pools;
mod questions;
mod reports;
mod running;
mod workloads;

use std::sync::Arc;

pub(super) use allocations::allocate;
use axum::Extension;
pub(super) use claims::claim;
pub(super) use running::docs;
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, access};
use crate::{
    model::{DEFAULT, Name, Time},
    pool::{self, Context, Idempotency, Pool, Sight},
    service::{self, Scope},
    wire::{self, Problem},
};

pub(super) type Caller = Extension<Arc<access::Caller>>;

#[derive(OpenApi)]
#[openapi(components(schemas(Problem, wire::Code)))]
struct Components;

pub(super) fn api() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::with_openapi(Components::openapi())
        .routes(routes!(reports::post_report))
        .routes(routes!(allocations::allocate, allocations::list_allocations))
        .routes(routes!(allocations::get_allocation, allocations::release_allocation))
        .routes(routes!(claims::claim, claims::list_claims))
        .routes(routes!(claims::get_claim, claims::release_claim))
        .routes(routes!(pools::get_capacity))
        .routes(routes!(pools::list_pools))
        .routes(routes!(pools::get_pool))
        .routes(routes!(pools::list_queues))
        .routes(routes!(pools::get_queue, pools::put_queue, pools::delete_queue))
        .routes(routes!(clusters::list_clusters))
        .routes(routes!(clusters::get_cluster, clusters::delete_cluster))
        .routes(routes!(clusters::get_policy, clusters::put_policy))
        .routes(routes!(clusters::get_redundancy))
        .routes(routes!(history::get_snapshot))
        .routes(routes!(history::get_history))
        .routes(routes!(nodes::list_nodes))
        .routes(routes!(nodes::get_node))
        .routes(routes!(nodes::clear_node))
        .routes(routes!(nodes::cordon, nodes::uncordon))
        .routes(routes!(workloads::list_workloads))
        .routes(routes!(workloads::get_workload, workloads::resize_workload, workloads::forget_workload))
        .routes(routes!(questions::forecast))
        .routes(routes!(questions::what_if))
        .routes(routes!(questions::evacuate))
        .routes(routes!(running::health))
        .routes(routes!(running::readiness))
        .routes(routes!(running::metrics))
}

/// Where a request that gives `cluster`, `pool`, both or neither goes.
#[derive(Clone)]
struct Target {
    cluster: Option<Name>,
    pool: Option<Name>,
}

impl Target {
    fn new(cluster: &Option<wire::Name>, pool: &Option<wire::Name>) -> Self {
        Self { cluster: cluster.clone().map(Into::into), pool: pool.clone().map(Into::into) }
    }

    fn scope(&self, sight: &Sight) -> Result<Scope, pool::Error> {
        self.cluster.iter().try_for_each(|cluster| sight.require_cluster(cluster))?;
        Ok(self.cluster.clone().map_or_else(|| Scope::Pool(self.pool.clone().unwrap_or(DEFAULT)), Scope::Cluster))
    }

    fn check(&self, found: &Pool) -> Result<(), pool::Error> {
        match (&self.cluster, &self.pool) {
            (Some(cluster), Some(pool)) if pool != found.name() => {
                found.cluster(cluster)?;
                Err(pool::Error::PoolMismatch { cluster: cluster.clone(), pool: found.name().clone() })
            }
            _ => Ok(()),
        }
    }
}

fn context(pool: &Pool, now: Time, caller: &access::Caller, idempotency: &Option<Idempotency>) -> Context {
    Context {
        idempotency: idempotency.clone(),
        sight: caller.sight.clone(),
        ..Context::new(now, service::new_id(pool))
    }
}

impl App {
    /// Counts a placement or claim that was turned down, and hands the error on.
    fn note_refusal(&self, error: service::Error) -> Problem {
        if let service::Error::Pool(error) = &error
            && wire::Code::of(error).status() == 409
        {
            let code = wire::Code::of(error).as_str();
            let commonest = match error {
                pool::Error::Refused(refusal) => refusal.reasons.iter().max_by_key(|(_, nodes)| **nodes),
                _ => None,
            };
            let reason = commonest.map_or(code, |(reason, _)| wire::reason_name(reason));
            self.metrics.refusals.get_or_create(&[("code", code), ("reason", reason)]).inc();
        }
        error.into()
    }
}
