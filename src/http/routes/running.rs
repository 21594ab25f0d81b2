//! Probes, metrics and the API's own documentation.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    extract::Path,
    http::{Uri, header},
    response::IntoResponse,
};
use prometheus_client::encoding::text;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Public, Reply, Routes, State, Viewer, ok};
use crate::{
    http::{catalogue, error::no_such_route, gauges},
    wire::{Code, Problem},
};

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
}

/// Say that the process lives
#[utoipa::path(get, path = "/healthz", tag = "running", responses((status = 200, description = "It does", body = Health)))]
pub async fn health(_: Public) -> Reply {
    ok(&Health { status: "ok" })
}

/// Say whether it can serve: its pools are loaded and the database answers
#[utoipa::path(get, path = "/readyz", tag = "running", responses((status = 200, description = "It can", body = Health)))]
pub async fn readiness(_: Public, app: State) -> Reply {
    app.service.ping().await.map_err(|_| Problem::new(Code::Unavailable, "the database does not answer"))?;
    if !app.is_loaded.load(Ordering::Relaxed) {
        return Err(Problem::new(Code::Unavailable, "the pools are still being loaded"));
    }
    ok(&Health { status: "ok" })
}

/// Get metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "running",
    responses((status = 200, description = "In the OpenMetrics text format", body = String, content_type = "application/openmetrics-text")))]
pub async fn metrics(caller: Viewer, app: State) -> Reply {
    let (is_limited, hides_pools) = (caller.sight.is_limited(), caller.sight.clusters.is_some());
    // The counters matter most when the database is away, so a scrape does not fail with it.
    let pools = app.service.survey_pools(caller.sight).await.ok();
    let in_sight = |(name, answer): (_, Result<Option<_>, _>)| {
        Some((name, answer.transpose().filter(|it| it.is_ok() || !hides_pools)?))
    };
    let pools = pools.map(|pools| pools.into_iter().filter_map(in_sight).collect());
    let metrics = app.metrics.clone();
    let rendering = app.service.workers().replies.run(move || {
        let mut body = String::new();
        // The counters are over all callers.
        (if is_limited { Ok(()) } else { text::encode_registry(&mut body, metrics.registry()) })
            .and_then(|()| text::encode(&mut body, &gauges::of_fleet(pools)))
            .expect("a string takes any write");
        body
    });
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], rendering.await?)
        .into_response())
}

pub fn add_docs_to(routes: Routes) -> Routes {
    routes
        .page("/openapi.json", async |_: Public, app: State| ok(&catalogue::document(app.access.has_tokens())))
        .page("/docs", async |_: Public, uri| docs_file("index.html", uri).await)
        .page("/docs/", async |_: Public, uri| docs_file("index.html", uri).await)
        .page("/docs/{file}", async |_: Public, Path(file): Path<String>, uri| docs_file(&file, uri).await)
}

async fn docs_file(name: &str, uri: Uri) -> Reply {
    // Without the last setting the page would call an online validator.
    let config = utoipa_swagger_ui::Config::from("/openapi.json").use_base_layout().validator_url("none");
    let Ok(Some(file)) = utoipa_swagger_ui::serve(name, Arc::new(config)) else { return Err(no_such_route(uri).await) };
    let body = match name {
        "index.html" => {
            let page = String::from_utf8_lossy(&file.bytes).replace("<head>", "<head><base href=\"/docs/\">");
            page.replace("Swagger UI", "Plimsoll API").into_bytes()
        }
        _ => file.bytes.into_owned(),
    };
    Ok(([(header::CONTENT_TYPE, file.content_type)], body).into_response())
}
