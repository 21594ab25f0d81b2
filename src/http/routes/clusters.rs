use axum::{Extension, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Caller;
use crate::{
    http::{
        State,
        body::Body,
        error::{Reply, ok},
        extract::{PageParams, Paging, Params, PathName},
    },
    wire::{Cluster, Page, Policy, Redundancy, Revision},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Cut {
    /// Lists no more than this many workloads. The default is all.
    limit: Option<usize>,
}

/// List clusters
#[utoipa::path(get, path = "/v1/clusters", tag = "capacity", security(("token" = ["viewer"])),
    params(PageParams), responses((status = 200, description = "In name order", body = Page<Cluster>)))]
pub async fn list_clusters(app: State, Extension(caller): Caller, paging: Paging) -> Reply {
    let each = paging.clone();
    let pages = app.service.read_all(move |pool, now| {
        let view = pool.view(&caller.sight, now);
        each.page(view.clusters().map(|cluster| Cluster::of(view.cluster_summary(cluster), now)), |cluster| {
            &cluster.name
        })
    });
    let pages = pages.await?;
    app.large(StatusCode::OK, move || paging.merge(pages, |cluster| &cluster.name)).await
}

/// Show a cluster's totals and queues
#[utoipa::path(get, path = "/v1/clusters/{cluster}", tag = "capacity", security(("token" = ["viewer"])),
    params(("cluster" = String, Path)), responses((status = 200, description = "The cluster", body = Cluster)))]
pub async fn get_cluster(app: State, Extension(caller): Caller, PathName(name): PathName) -> Reply {
    let reading = app.service.read_cluster(name, move |pool, cluster, now| {
        Ok(Cluster::of(pool.view(&caller.sight, now).cluster_summary(cluster), now))
    });
    let cluster = reading.await?;
    app.large(StatusCode::OK, || cluster).await
}

/// Forget a cluster, with its workloads, allocations, claims and history
#[utoipa::path(delete, path = "/v1/clusters/{cluster}", tag = "clusters", security(("token" = ["admin"])),
    params(("cluster" = String, Path)), responses((status = 200, description = "Forgotten", body = Revision)))]
pub async fn delete_cluster(app: State, Extension(caller): Caller, PathName(name): PathName) -> Reply {
    caller.sight.require_all_queues()?;
    ok(&Revision { revision: app.service.write_cluster(name, |pool, name, now| pool.delete_cluster(name, now)).await? })
}

/// Show a cluster's policy
#[utoipa::path(get, path = "/v1/clusters/{cluster}/policy", tag = "clusters", security(("token" = ["viewer"])),
    params(("cluster" = String, Path)), responses((status = 200, description = "The policy", body = Policy)))]
pub async fn get_policy(app: State, PathName(name): PathName) -> Reply {
    ok(&app.service.read_cluster(name, |_, cluster, _| Ok(Policy::from(cluster.engine().policy()))).await?)
}

/// Replace a cluster's policy
#[utoipa::path(put, path = "/v1/clusters/{cluster}/policy", tag = "clusters", security(("token" = ["admin"])),
    params(("cluster" = String, Path)), request_body = Policy, responses((status = 200, description = "The policy in force", body = Policy)))]
pub async fn put_policy(app: State, Extension(caller): Caller, PathName(name): PathName, body: Body) -> Reply {
    caller.sight.require_all_queues()?;
    let defaults = app.default_policy.clone();
    let policy = body.parse(&app, move |policy: Policy| policy.into_model(&defaults)).await?.value;
    let putting = app.service.write_cluster(name, move |pool, name, now| {
        let revision = Some(pool.set_policy(name, &policy, now)?);
        let cluster = pool.cluster(name)?;
        let uncovered = Some(cluster.engine().uncovered_count()).filter(|count| *count > 0);
        let exposure = uncovered
            .map(|count| format!("the cluster is not redundant under this policy; uncovered workloads: {count}"));
        Ok(Policy {
            revision,
            warnings: Some(cluster.label_warning().into_iter().chain(exposure).collect()),
            ..Policy::from(&policy)
        })
    });
    ok(&putting.await?)
}

/// Say whether a cluster survives the loss of any one failure domain
#[utoipa::path(get, path = "/v1/clusters/{cluster}/redundancy", tag = "capacity", security(("token" = ["viewer"])),
    params(("cluster" = String, Path), Cut), responses((status = 200, description = "The verdict", body = Redundancy)))]
pub async fn get_redundancy(
    app: State,
    Extension(caller): Caller,
    PathName(name): PathName,
    Params(cut): Params<Cut>,
) -> Reply {
    let verdict = app
        .service
        .read_cluster(name, move |_, cluster, _| {
            Ok(Redundancy::of(cluster, &caller.sight, cut.limit.unwrap_or(usize::MAX)))
        })
        .await?;
    app.large(StatusCode::OK, || verdict).await
}
