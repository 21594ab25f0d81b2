use std::sync::Arc;

use axum::{Extension, extract::Request};

use super::Caller;
use crate::{
    http::{
        State,
        body::Body,
        error::{Reply, ok},
    },
    wire::{self, ReportReply, UsageReport},
};

/// Report what a cluster has and what runs on it
///
/// A report is the truth, and is never refused for being unsafe or over capacity.
#[utoipa::path(post, path = "/v1/usage-reports", tag = "reports", security(("token" = ["executor"])),
    request_body = UsageReport, responses((status = 200, description = "Stored", body = ReportReply)))]
pub async fn post_report(app: State, Extension(caller): Caller, request: Request) -> Reply {
    let defaults = app.default_policy.clone();
    let body = Body::receive(request, &app, app.limits.report_bytes).await?.without_key();
    let parsing = body.parse_with(&app, move |bytes| {
        let (report, warnings) = wire::read_report(&bytes)?;
        drop(bytes);
        Ok((report.into_model(&defaults)?, warnings))
    });
    let parsed = parsing.await?;
    let (report, unknown_keys) = parsed.value;
    caller.sight.require_cluster(&report.cluster)?;
    let (pool, cluster) = (report.pool.clone(), report.cluster.clone());
    let report = Arc::new(report);
    let last_to_drop = report.clone();
    let reporting = app.service.create(&pool, Some(cluster), move |pool, now| {
        let reported = pool.report(&report, &caller.sight, now)?;
        Ok(ReportReply {
            cluster: (&report.cluster).into(),
            pool: pool.name().into(),
            revision: pool.revision(),
            redundant: reported.redundant,
            warnings: [unknown_keys.clone(), reported.warnings].concat(),
        })
    });
    let reply = reporting.await;
    // Freeing a large report takes tens of milliseconds, for which neither the reply nor an async thread should wait.
    tokio::task::spawn_blocking(move || drop(last_to_drop));
    ok(&reply?)
}
