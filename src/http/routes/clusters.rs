use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Admin, Body, Params, PathName, Reply, State, Viewer, ok};
use crate::wire::{Cluster, Owner, Page, PageParams, Paging, Policy, Redundancy, Revision};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Cut {
    /// Lists no more than this many workloads. The default is all.
    limit: Option<usize>,
    /// Lists only this one among the uncovered and the risks.
    workload: Option<String>,
}

/// List clusters
#[utoipa::path(get, path = "/v1/clusters", tag = "capacity",
    params(PageParams), responses((status = 200, description = "In name order", body = Page<Cluster>)))]
pub async fn list_clusters(caller: Viewer, app: State, paging: Paging) -> Reply {
    let pages = app.service.clusters(paging.clone(), caller.sight).await?;
    app.large(StatusCode::OK, move || paging.merge(pages, |cluster| &cluster.name)).await
}

/// Show a cluster's totals and queues
#[utoipa::path(get, path = "/v1/clusters/{cluster}", tag = "capacity",
    params(("cluster" = String, Path)), responses((status = 200, description = "The cluster", body = Cluster)))]
pub async fn get_cluster(caller: Viewer, app: State, PathName(cluster): PathName) -> Reply {
    app.large_ok(app.service.cluster(cluster, caller.sight).await?).await
}

/// Forget a cluster, with its workloads, allocations, claims and history
#[utoipa::path(delete, path = "/v1/clusters/{cluster}", tag = "clusters",
    params(("cluster" = String, Path)), responses((status = 200, description = "Forgotten", body = Revision)))]
pub async fn delete_cluster(caller: Admin, app: State, PathName(cluster): PathName) -> Reply {
    caller.sight.require_all_queues()?;
    ok(&Revision { revision: app.service.delete_cluster(cluster).await? })
}

/// Show a cluster's policy
#[utoipa::path(get, path = "/v1/clusters/{cluster}/policy", tag = "clusters",
    params(("cluster" = String, Path)), responses((status = 200, description = "The policy", body = Policy)))]
pub async fn get_policy(_: Viewer, app: State, PathName(cluster): PathName) -> Reply {
    ok(&app.service.policy(cluster).await?)
}

/// Replace a cluster's policy
#[utoipa::path(put, path = "/v1/clusters/{cluster}/policy", tag = "clusters",
    params(("cluster" = String, Path)), request_body = Policy, responses((status = 200, description = "The policy in force", body = Policy)))]
pub async fn put_policy(caller: Admin, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    caller.sight.require_all_queues()?;
    let defaults = app.default_policy.clone();
    let policy = body.parse(&app, move |policy: Policy| policy.into_model(&defaults)).await?.value;
    ok(&app.service.set_policy(cluster, policy).await?)
}

/// Say whether a cluster survives the loss of any one failure domain
#[utoipa::path(get, path = "/v1/clusters/{cluster}/redundancy", tag = "capacity",
    params(("cluster" = String, Path), Cut), responses((status = 200, description = "The verdict", body = Redundancy)))]
pub async fn get_redundancy(caller: Viewer, app: State, PathName(cluster): PathName, cut: Params<Cut>) -> Reply {
    app.large_ok(
        app.service.redundancy(cluster, (cut.0.limit.unwrap_or(usize::MAX), cut.0.workload), caller.sight).await?,
    )
    .await
}

/// List owners, each with the fewest replicas that any one loss leaves it
#[utoipa::path(get, path = "/v1/clusters/{cluster}/owners", tag = "capacity",
    params(("cluster" = String, Path), PageParams), responses((status = 200, description = "In name order", body = Page<Owner>)))]
pub async fn list_owners(caller: Viewer, app: State, PathName(cluster): PathName, paging: Paging) -> Reply {
    app.large_ok(app.service.owners(cluster, paging, caller.sight).await?).await
}
