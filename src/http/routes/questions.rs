use axum::{Extension, http::StatusCode};
use smol_str::format_smolstr;

use super::{Caller, Target, context};
use crate::{
    http::{State, body::Body, error::Reply, extract::PathName},
    pool::{Idempotency, Sight},
    service::Scope,
    wire::{EvacuationRequest, Forecast, ForecastRequest, Relocation, WhatIfRequest},
};

/// Ask how many more of a workload fit
///
/// It runs the placement step on a copy until that refuses, and changes nothing.
#[utoipa::path(post, path = "/v1/forecasts", tag = "questions", security(("token" = ["viewer"])),
    request_body = ForecastRequest, responses((status = 200, description = "The count", body = Forecast)))]
pub async fn forecast(app: State, Extension(caller): Caller, body: Body) -> Reply {
    let parsed =
        body.parse(&app, |it: ForecastRequest| Ok((Target::new(&it.cluster, &it.pool), it.into_model()?))).await?;
    let (target, request) = parsed.value;
    let (scope, sight) = (target.scope(&caller.sight)?, caller.sight.clone());
    let asking = app.service.ask(
        &scope,
        move |pool| target.check(pool).and_then(|()| pool.fork(target.cluster.as_deref(), &sight)),
        move |copy, now, interrupt| copy.forecast(&request, &caller.sight, now, |_| !interrupt.is_raised()),
    );
    let forecast = asking.await?;
    app.large(StatusCode::OK, || Forecast::from(forecast)).await
}

/// Ask what would move where if some nodes were removed or added
#[utoipa::path(post, path = "/v1/clusters/{cluster}/what-if", tag = "questions", security(("token" = ["viewer"])),
    params(("cluster" = String, Path)), request_body = WhatIfRequest, responses((status = 200, description = "The moves", body = Relocation)))]
pub async fn what_if(app: State, Extension(caller): Caller, PathName(cluster): PathName, body: Body) -> Reply {
    let parsed = body.parse(&app, WhatIfRequest::into_model).await?;
    let (remove, add) = parsed.value;
    let (scope, name) = (Scope::Cluster(cluster.clone()), cluster.clone());
    let asking = app.service.ask(
        &scope,
        move |pool| pool.fork(Some(&name), Sight::ALL),
        move |copy, now, interrupt| {
            Ok((copy.revision(), copy.what_if(&cluster, &remove, &add, (&caller.sight, interrupt), now)?))
        },
    );
    let (revision, answer) = asking.await?;
    app.large(StatusCode::OK, move || Relocation::of(answer, revision)).await
}

/// Cordon nodes and move their workloads off, using the reserve
#[utoipa::path(post, path = "/v1/clusters/{cluster}/evacuations", tag = "questions", security(("token" = ["admin"])),
    params(("cluster" = String, Path), ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes a retry return the first reply")),
    request_body = EvacuationRequest, responses((status = 201, description = "The moves", body = Relocation)))]
pub async fn evacuate(app: State, Extension(caller): Caller, PathName(cluster): PathName, body: Body) -> Reply {
    caller.sight.require_all_queues()?;
    let parsed = body.parse(&app, EvacuationRequest::into_model).await?;
    let (remove, partial) = parsed.value;
    // The same body for another cluster is another request.
    let idempotency =
        parsed.idempotency.map(|it| Idempotency { digest: format_smolstr!("{}/{cluster}", it.digest), ..it });
    let moving = app.service.write_cluster(cluster, move |pool, cluster, now| {
        Ok((pool.evacuate(cluster, &remove, partial, &context(pool, now, &caller, &idempotency))?, pool.revision()))
    });
    let (answer, revision) = moving.await?;
    app.large(StatusCode::CREATED, move || Relocation::of(answer, revision)).await
}
