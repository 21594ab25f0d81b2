use axum::http::StatusCode;

use super::{Admin, Body, PathName, Reply, State, Viewer};
use crate::{
    service::Target,
    wire::{EvacuationRequest, Forecast, ForecastRequest, Relocation, WhatIfRequest},
};

/// Ask how many more of a workload fit
///
/// It runs the placement step on a copy until that refuses, and changes nothing.
#[utoipa::path(post, path = "/v1/forecasts", tag = "questions",
    request_body = ForecastRequest, responses((status = 200, description = "The count", body = Forecast)))]
pub async fn forecast(caller: Viewer, app: State, body: Body) -> Reply {
    let parsed =
        body.parse(&app, |it: ForecastRequest| Ok((Target::new(&it.cluster, &it.pool), it.into_model()?))).await?;
    let forecast = app.service.forecast(parsed.value, caller.sight).await?;
    app.large(StatusCode::OK, || Forecast::from(forecast)).await
}

/// Ask what would move where if some nodes were removed or added
#[utoipa::path(post, path = "/v1/clusters/{cluster}/what-if", tag = "questions",
    params(("cluster" = String, Path)), request_body = WhatIfRequest, responses((status = 200, description = "The moves", body = Relocation)))]
pub async fn what_if(caller: Viewer, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    let parsed = body.parse(&app, WhatIfRequest::into_model).await?;
    let (revision, answer) = app.service.what_if(cluster, parsed.value, caller.sight).await?;
    app.large(StatusCode::OK, move || Relocation::of(answer, revision)).await
}

/// Cordon nodes and move their workloads off, using the reserve
#[utoipa::path(post, path = "/v1/clusters/{cluster}/evacuations", tag = "questions",
    params(("cluster" = String, Path), ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes a retry return the first reply")),
    request_body = EvacuationRequest, responses((status = 201, description = "The moves", body = Relocation)))]
pub async fn evacuate(caller: Admin, app: State, PathName(cluster): PathName, body: Body) -> Reply {
    caller.sight.require_all_queues()?;
    let parsed = body.parse(&app, EvacuationRequest::into_model).await?;
    let (answer, revision) = app.service.evacuate(cluster, parsed.value, caller.sight, parsed.idempotency).await?;
    app.large(StatusCode::CREATED, move || Relocation::of(answer, revision)).await
}
