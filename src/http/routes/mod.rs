//! Each handler's attribute gives its path and its entry in the OpenAPI document, and its first argument its roles.

mod allocations;
mod claims;
mod clusters;
mod history;
mod nodes;
mod pools;
mod questions;
mod remedies;
mod reports;
mod running;
mod workloads;

use super::{
    State,
    body::Body,
    dashboard,
    error::{Reply, json, ok},
    extract::{Params, PathName, PathNames},
    guard::{Admin, Anyone, Controller, ControllerOrViewer, Executor, Public, Routes, Viewer},
};

macro_rules! documented {
    ($($module:ident: $($handler:ident),+;)+) => {
        Routes::default()$($(.documented($module::$handler, utoipa_axum::routes!($module::$handler)))+)+
    };
}

pub(super) fn all() -> Routes {
    let api = documented! {
        reports: post_report;
        allocations: allocate, list_allocations, get_allocation, release_allocation;
        claims: claim, list_claims, get_claim, release_claim, count_servers;
        pools: get_capacity, search, list_pools, get_pool, list_queues, get_queue, put_queue, delete_queue, get_usage;
        clusters: list_clusters, get_cluster, delete_cluster, get_policy, put_policy, get_redundancy, list_owners;
        history: get_snapshot, get_history, get_trend;
        nodes: list_nodes, get_node, clear_node, cordon, uncordon, set_state, retire_node, get_assignments;
        workloads: list_workloads, get_workload, resize_workload, forget_workload, move_workloads;
        remedies: repair, rebalance, consolidate, waves, get_tolerance;
        questions: forecast, what_if, evacuate;
        running: health, readiness, metrics;
    };
    dashboard::add_to(running::add_docs_to(api))
}
