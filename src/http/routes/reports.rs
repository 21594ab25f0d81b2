use axum::extract::Request;

use super::{Body, Executor, Reply, State, ok};
use crate::{
    pool::Preview,
    wire::{self, ReportReply, UsageReport},
};

/// Report what a cluster has and what runs on it
///
/// A report is the truth, and is never refused for being unsafe or over capacity.
#[utoipa::path(post, path = "/v1/usage-reports", tag = "reports",
    request_body = UsageReport, responses((status = 200, description = "Stored", body = ReportReply)))]
pub async fn post_report(caller: Executor, app: State, request: Request) -> Reply {
    let (defaults, is_for_node) = (app.default_policy.clone(), caller.sight.nodes.is_some());
    let body = Body::receive(request, &app, app.limits.report_bytes).await?.without_key();
    let parsing = body.parse_with(&app, move |bytes| {
        let (report, warnings) = wire::read_report::<wire::CheckedNode>(&bytes)?;
        drop(bytes);
        if is_for_node && report.policy.is_some() {
            return Err(
                crate::pool::Error::Forbidden("is limited to a node, and may not set the cluster's policy").into()
            );
        }
        let report = report.into_model(&defaults)?;
        Ok((Preview::of(&report), report, warnings))
    });
    let parsed = parsing.await?;
    let (preview, report, unknown_keys) = parsed.value;
    let reply = app.service.report(report, preview, caller.sight).await?;
    ok(&ReportReply { warnings: [unknown_keys, reply.warnings].concat(), ..reply })
}
