use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Params, PathName, Reply, State, Viewer};
use crate::{
    model::Time,
    wire::{HistoryPoint, Invalid, Page, PageParams, Paging, Timestamp, Trend, TrendParams, UsageReport},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Moment {
    /// An RFC 3339 time in the past.
    #[param(format = DateTime)]
    at: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    /// An RFC 3339 time. The default is the oldest sample.
    #[param(format = DateTime)]
    from: Option<String>,
    /// Without it, the last item is the present.
    #[param(format = DateTime)]
    to: Option<String>,
    /// Gives at most one sample for each step.
    step_seconds: Option<u32>,
}

/// The `+` of an offset arrives as a space unless it was percent-encoded, and can mean nothing else.
pub(super) fn read_time(field: &str, text: Option<String>) -> Result<Option<Time>, Invalid> {
    let parse =
        |text: String| text.parse::<Timestamp>().or_else(|fault| text.replace(' ', "+").parse().map_err(|_| fault));
    text.map(|text| parse(text).map(Timestamp::time).map_err(|fault| Invalid::new(field, fault))).transpose()
}

/// Get one consistent state as a usage report
///
/// With `at`, the state is exact while the log reaches that far back, and after that the last stored snapshot.
#[utoipa::path(get, path = "/v1/clusters/{cluster}/snapshot", tag = "clusters",
    params(("cluster" = String, Path), Moment), responses((status = 200, description = "In name order", body = UsageReport)))]
pub async fn get_snapshot(caller: Viewer, app: State, PathName(cluster): PathName, moment: Params<Moment>) -> Reply {
    let snapshot = app.service.snapshot(&cluster, caller.sight, read_time("at", moment.0.at)?).await?;
    app.large(StatusCode::OK, || UsageReport::from(snapshot)).await
}

/// Get a cluster's totals and queue usage over time
#[utoipa::path(get, path = "/v1/clusters/{cluster}/history", tag = "capacity",
    params(("cluster" = String, Path), Span, PageParams), responses((status = 200, description = "Oldest first", body = Page<HistoryPoint>)))]
pub async fn get_history(
    caller: Viewer,
    app: State,
    PathName(name): PathName,
    Params(span): Params<Span>,
    paging: Paging,
) -> Reply {
    let resumed = paging
        .after()
        .map(|time| time.parse::<Time>().map_err(|_| Invalid::new("cursor", "give the `next` of the page before")));
    let from = resumed.transpose()?.max(read_time("from", span.from)?).unwrap_or(0);
    let step = Time::from(span.step_seconds.unwrap_or(0)) * 1000;
    let mut samples =
        app.service.samples(&name, &caller.sight, (from, read_time("to", span.to)?), step, paging.limit + 1).await?;
    let next = samples.get(paging.limit).map(|first| hex::encode(first.time.to_string()));
    samples.truncate(paging.limit);
    app.large(StatusCode::OK, move || Page {
        items: samples.into_iter().map(|sample| HistoryPoint::of(sample, &caller.sight)).collect(),
        next,
    })
    .await
}

/// Get the peaks of a pool's queues in one resource, over about 240 steps of time
#[utoipa::path(get, path = "/v1/pools/{pool}/trend", tag = "queues",
    params(("pool" = String, Path), TrendParams), responses((status = 200, description = "Oldest first", body = Trend)))]
pub async fn get_trend(caller: Viewer, app: State, PathName(pool): PathName, asked: Params<TrendParams>) -> Reply {
    app.large_ok(app.service.trend(pool, asked.0, caller.sight).await?).await
}
