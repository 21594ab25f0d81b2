use axum::http::StatusCode;
use serde::Serialize;

use super::{Body, Controller, ControllerOrViewer, Params, PathName, Reply, State, json};
use crate::{
    config::Role,
    service::Target,
    wire::{Allocation, AllocationReply, AllocationRequest, OwnerFilter, Page, PageParams, Paging, StatusFilter},
};

/// A reply with more placements is written off the async threads.
const MOST_INLINE_PLACEMENTS: usize = 100;

/// Place workloads: all of them, in one cluster, or none
///
/// A viewer may ask for a dry run.
#[utoipa::path(post, path = "/v1/allocations", tag = "placements",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes a retry return the first reply")),
    request_body = AllocationRequest,
    responses((status = 201, description = "Placed", body = AllocationReply), (status = 202, description = "It waits for room", body = AllocationReply),
        (status = 200, description = "A dry run that would succeed", body = AllocationReply)))]
pub async fn allocate(caller: ControllerOrViewer, app: State, body: Body) -> Reply {
    let parsed =
        body.parse(&app, |it: AllocationRequest| Ok((Target::new(&it.cluster, &it.pool), it.into_model()?))).await?;
    let is_dry_run = parsed.value.1.dry_run;
    if !is_dry_run {
        caller.identity.require_any([Role::Controller])?;
    }
    let reply = app.service.allocate(parsed.value, caller.sight, parsed.idempotency).await?;
    let status = match reply.status {
        crate::wire::AllocationStatus::Waiting => StatusCode::ACCEPTED,
        _ if is_dry_run => StatusCode::OK,
        _ => StatusCode::CREATED,
    };
    render(app, status, reply.placements.len(), reply).await
}

/// List allocations
#[utoipa::path(get, path = "/v1/allocations", tag = "placements",
    params(PageParams, OwnerFilter, StatusFilter), responses((status = 200, description = "In order of id", body = Page<Allocation>)))]
pub async fn list_allocations(
    caller: ControllerOrViewer,
    app: State,
    paging: Paging,
    filter: Params<OwnerFilter>,
    only: Params<StatusFilter>,
) -> Reply {
    let pages = app.service.allocations((filter.0, only.0), paging.clone(), caller.sight).await?;
    app.large(StatusCode::OK, move || paging.merge(pages, |allocation| &allocation.id)).await
}

/// Show where an allocation's workloads are now
#[utoipa::path(get, path = "/v1/allocations/{id}", tag = "placements",
    params(("id" = String, Path)), responses((status = 200, description = "It has not ended", body = Allocation)))]
pub async fn get_allocation(caller: ControllerOrViewer, app: State, PathName(id): PathName) -> Reply {
    app.large_ok(app.service.allocation(id, caller.sight).await?).await
}

/// Release an allocation, or withdraw one that waits
///
/// Reserved workloads are freed at once. A running one stays charged until a report drops it or its node is offline.
#[utoipa::path(delete, path = "/v1/allocations/{id}", tag = "placements",
    params(("id" = String, Path)), responses((status = 200, description = "What it held", body = Allocation)))]
pub async fn release_allocation(caller: Controller, app: State, PathName(id): PathName) -> Reply {
    let reply = app.service.release_allocation(id, caller.sight).await?;
    render(app, StatusCode::OK, reply.placements.len(), reply).await
}

async fn render(app: State, status: StatusCode, placements: usize, reply: impl Serialize + Send + 'static) -> Reply {
    if placements > MOST_INLINE_PLACEMENTS { app.large(status, || reply).await } else { json(status, &reply) }
}
