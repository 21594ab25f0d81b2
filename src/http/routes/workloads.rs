use axum::{Extension, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Caller, nodes::Search};
use crate::{
    http::{
        State,
        body::Body,
        error::{Reply, ok},
        extract::{PageParams, Paging, Params, PathName, PathNames},
    },
    model::Placed,
    wire::{Page, ResizeRequest, Revision, WithRevision, Workload},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    node: Option<String>,
    failover_node: Option<String>,
    queue: Option<String>,
}

impl Filter {
    fn admits(&self, placed: &Placed) -> bool {
        self.node.as_ref().is_none_or(|node| placed.node == node)
            && self.queue.as_ref().is_none_or(|queue| placed.workload.queue == queue)
            && self.failover_node.as_deref().is_none_or(|node| placed.failover.as_deref() == Some(node))
    }
}

/// List a cluster's workloads
#[utoipa::path(get, path = "/v1/clusters/{cluster}/workloads", tag = "workloads", security(("token" = ["viewer"])),
    params(("cluster" = String, Path), PageParams, Filter, Search), responses((status = 200, description = "In name order", body = Page<Workload>)))]
pub async fn list_workloads(
    app: State,
    Extension(caller): Caller,
    PathName(cluster): PathName,
    paging: Paging,
    Params(filter): Params<Filter>,
    Params(search): Params<Search>,
) -> Reply {
    let matches = search.matcher();
    let reading = app.service.read_cluster(cluster, move |_, cluster, _| {
        let (engine, is_shown) = (cluster.engine(), |placed: &Placed| {
            caller.sight.has(placed) && filter.admits(placed) && matches(&placed.workload.name)
        });
        let mut few = match (&filter.node, &filter.failover_node) {
            (Some(node), _) => engine.workloads_on(node).collect(),
            (None, Some(node)) => engine.workloads_relying_on(node),
            (None, None) => {
                return Ok(paging
                    .page(engine.workloads_after(paging.after()).filter(is_shown), |placed| &placed.workload.name));
            }
        };
        few.sort_unstable_by(|a, b| a.workload.name.cmp(&b.workload.name));
        Ok(paging.page(few.into_iter().filter(is_shown), |placed| &placed.workload.name))
    });
    let Page { items, next } = reading.await?;
    app.large(StatusCode::OK, move || Page { items: items.iter().map(Workload::from).collect(), next }).await
}

/// Show a workload with its node, status and failover node
///
/// Recovery should read the failover node here, because later placements may have changed it.
#[utoipa::path(get, path = "/v1/clusters/{cluster}/workloads/{name}", tag = "workloads", security(("token" = ["controller"]), ("token" = ["viewer"])),
    params(("cluster" = String, Path), ("name" = String, Path)), responses((status = 200, description = "The workload", body = Workload)))]
pub async fn get_workload(app: State, Extension(caller): Caller, PathNames(cluster, name): PathNames) -> Reply {
    let placed = app.service.read_cluster(cluster, move |_, cluster, _| caller.sight.workload(cluster, &name)).await?;
    ok(&Workload::from(&placed))
}

/// Resize a workload in place, checked like a placement
///
/// A running workload is charged the larger of its old and new size until a report shows the new one.
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/workloads/{name}", tag = "workloads", security(("token" = ["controller"])),
    params(("cluster" = String, Path), ("name" = String, Path)), request_body = ResizeRequest,
    responses((status = 200, description = "The workload", body = WithRevision<Workload>)))]
pub async fn resize_workload(
    app: State,
    Extension(caller): Caller,
    PathNames(cluster, name): PathNames,
    body: Body,
) -> Reply {
    let changes = body.parse(&app, |request: ResizeRequest| Ok(request.resources.0)).await?.value;
    let resizing = app.service.write_cluster(cluster, move |pool, cluster, now| {
        let revision = pool.resize(cluster, &name, &changes, &caller.sight, now)?;
        Ok(WithRevision { value: Workload::from(&pool.cluster(cluster)?.workload(&name)?), revision })
    });
    ok(&resizing.await?)
}

/// Forget a workload at once
///
/// The next report is the truth again.
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/workloads/{name}", tag = "workloads", security(("token" = ["admin"])),
    params(("cluster" = String, Path), ("name" = String, Path)), responses((status = 200, description = "Forgotten", body = Revision)))]
pub async fn forget_workload(app: State, Extension(caller): Caller, PathNames(cluster, name): PathNames) -> Reply {
    let forgetting = app.service.write_cluster(cluster, move |pool, cluster, now| {
        caller.sight.workload(pool.cluster(cluster)?, &name)?;
        pool.forget_workload(cluster, &name, now)
    });
    let revision = forgetting.await?;
    ok(&Revision { revision })
}
