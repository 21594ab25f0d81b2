use axum::http::StatusCode;

use super::{Admin, Body, Controller, ControllerOrViewer, Params, PathName, PathNames, Reply, State, Viewer, ok};
use crate::wire::{
    MovesReply, MovesRequest, Page, PageParams, Paging, ResizeRequest, Revision, Search, WithRevision, Workload,
    WorkloadFilter,
};

/// List a cluster's workloads
#[utoipa::path(get, path = "/v1/clusters/{cluster}/workloads", tag = "workloads",
    params(("cluster" = String, Path), PageParams, WorkloadFilter, Search), responses((status = 200, description = "In name order", body = Page<Workload>)))]
pub async fn list_workloads(
    caller: Viewer,
    app: State,
    PathName(cluster): PathName,
    paging: Paging,
    Params(filter): Params<WorkloadFilter>,
    Params(search): Params<Search>,
) -> Reply {
    let Page { items, next } = app.service.workloads(cluster, (filter, search), paging, caller.sight).await?;
    app.large(StatusCode::OK, move || Page { items: items.iter().map(Workload::from).collect(), next }).await
}

/// Show a workload with its node, status and failover node
///
/// Recovery should read the failover node here, because later placements may have changed it.
#[utoipa::path(get, path = "/v1/clusters/{cluster}/workloads/{name}", tag = "workloads",
    params(("cluster" = String, Path), ("name" = String, Path)), responses((status = 200, description = "The workload", body = Workload)))]
pub async fn get_workload(caller: ControllerOrViewer, app: State, PathNames(cluster, name): PathNames) -> Reply {
    ok(&app.service.workload(cluster, name, caller.sight).await?)
}

/// Resize a workload in place, checked like a placement
///
/// A running workload is charged the larger of its old and new size until a report shows the new one.
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/workloads/{name}", tag = "workloads",
    params(("cluster" = String, Path), ("name" = String, Path)), request_body = ResizeRequest,
    responses((status = 200, description = "The workload", body = WithRevision<Workload>)))]
pub async fn resize_workload(caller: Controller, app: State, PathNames(cluster, name): PathNames, body: Body) -> Reply {
    let changes = body.parse(&app, |request: ResizeRequest| Ok(request.resources.0)).await?.value;
    ok(&app.service.resize_workload((cluster, name), changes, caller.sight).await?)
}

/// Forget a workload at once
///
/// The next report is the truth again.
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/workloads/{name}", tag = "workloads",
    params(("cluster" = String, Path), ("name" = String, Path)), responses((status = 200, description = "Forgotten", body = Revision)))]
pub async fn forget_workload(caller: Admin, app: State, PathNames(cluster, name): PathNames) -> Reply {
    ok(&Revision { revision: app.service.forget_workload(cluster, name, caller.sight).await? })
}

/// Move workloads to other nodes: all of them, or none
///
/// It is checked like a placement. A viewer may ask for a dry run.
#[utoipa::path(post, path = "/v1/clusters/{cluster}/moves", tag = "workloads",
    params(("cluster" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes a retry return the first reply")),
    request_body = MovesRequest,
    responses((status = 201, description = "They are under way", body = MovesReply),
        (status = 200, description = "A dry run that would succeed", body = MovesReply)))]
pub async fn move_workloads(caller: ControllerOrViewer, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    let parsed = body.parse(&app, MovesRequest::into_model).await?;
    let status = if parsed.value.dry_run { StatusCode::OK } else { StatusCode::CREATED };
    if !parsed.value.dry_run {
        caller.identity.require_any([crate::config::Role::Controller])?;
    }
    let (answer, revision) =
        app.service.move_workloads(cluster, parsed.value, caller.sight, parsed.idempotency).await?;
    app.large(status, move || MovesReply::of(answer, revision)).await
}
