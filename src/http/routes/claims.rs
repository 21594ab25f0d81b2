use axum::http::StatusCode;

use super::{Body, Controller, ControllerOrViewer, Params, PathName, Reply, State, json, ok};
use crate::{
    service::Target,
    wire::{Claim, ClaimRequest, Invalid, OwnerFilter, Page, PageParams, Paging, Selector, ServerCounts},
};

/// Claim one warm server
#[utoipa::path(post, path = "/v1/claims", tag = "claims",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes a retry return the first reply")),
    request_body = ClaimRequest, responses((status = 201, description = "The server is yours", body = Claim)))]
pub async fn claim(caller: Controller, app: State, body: Body) -> Reply {
    let parsed =
        body.parse(&app, |it: ClaimRequest| Ok((Target::new(&it.cluster, &it.pool), it.into_model()?))).await?;
    json(StatusCode::CREATED, &app.service.claim(parsed.value, caller.sight, parsed.idempotency).await?)
}

/// List claims
#[utoipa::path(get, path = "/v1/claims", tag = "claims",
    params(PageParams, OwnerFilter), responses((status = 200, description = "In order of id", body = Page<Claim>)))]
pub async fn list_claims(caller: ControllerOrViewer, app: State, paging: Paging, filter: Params<OwnerFilter>) -> Reply {
    let pages = app.service.claims(filter.0, paging.clone(), caller.sight).await?;
    app.large(StatusCode::OK, move || paging.merge(pages, |claim| &claim.id)).await
}

/// Show a claim
#[utoipa::path(get, path = "/v1/claims/{id}", tag = "claims",
    params(("id" = String, Path)), responses((status = 200, description = "It has not ended", body = Claim)))]
pub async fn get_claim(caller: ControllerOrViewer, app: State, PathName(id): PathName) -> Reply {
    ok(&app.service.held_claim(id, caller.sight).await?)
}

/// Release a claim
#[utoipa::path(delete, path = "/v1/claims/{id}", tag = "claims",
    params(("id" = String, Path)), responses((status = 200, description = "What it held", body = Claim)))]
pub async fn release_claim(caller: Controller, app: State, PathName(id): PathName) -> Reply {
    ok(&app.service.release_claim(id, caller.sight).await?)
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Picked {
    /// The servers' labels, as `key=value`, `key!=value`, `key` or `!key`, with commas between.
    selector: Option<String>,
}

/// Count a cluster's servers by state, and their seats
#[utoipa::path(get, path = "/v1/clusters/{cluster}/servers", tag = "claims", params(("cluster" = String, Path), Picked),
    responses((status = 200, description = "The counts", body = ServerCounts)))]
pub async fn count_servers(
    caller: ControllerOrViewer,
    app: State,
    PathName(cluster): PathName,
    picked: Params<Picked>,
) -> Reply {
    let selector: Selector =
        picked.0.selector.unwrap_or_default().parse().map_err(|fault| Invalid::new("selector", fault))?;
    ok(&app.service.servers(cluster, selector.into_model()?, caller.sight).await?)
}
