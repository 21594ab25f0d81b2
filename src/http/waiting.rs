//! `?after=REVISION&waitSeconds=N`, which every read of something in one pool takes.

use std::time::Duration;

use axum::{
    extract::{FromRequestParts, MatchedPath, Path},
    http::{Method, request::Parts},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{App, extract::Params};
use crate::{
    model::limits,
    pool::Sight,
    service::{Wait, Watched},
    wire::{Invalid, Problem},
};

const DEFAULT_SECONDS: u32 = 30;
const FLEET: &str = "/v1/capacity";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
pub struct WaitParams {
    /// Answers once the pool's revision is above this, or when the time is up.
    after: Option<u64>,
    /// How long to wait for that. The default is 30.
    #[param(maximum = 300)]
    wait_seconds: Option<u32>,
}

impl WaitParams {
    pub fn into_wait(self) -> Result<Option<Wait>, Invalid> {
        match (self.after, self.wait_seconds.unwrap_or(DEFAULT_SECONDS)) {
            (_, seconds) if seconds > limits::WAIT_SECONDS => {
                Err(Invalid::new("waitSeconds", format!("must be at most {}", limits::WAIT_SECONDS)))
            }
            (None, _) if self.wait_seconds.is_some() => Err(Invalid::new("after", "give the revision to wait beyond")),
            (after, seconds) => Ok(after.map(|after| Wait { after, longest: Duration::from_secs(seconds.into()) })),
        }
    }
}

/// Whether a `GET` of this path has a revision to wait beyond: it is about the fleet or one pool, or can be made so by its query.
pub(super) fn can_wait(pattern: &str) -> bool {
    pattern.starts_with("/v1/")
        && (pattern.contains('{') || [FLEET, "/v1/allocations", "/v1/claims"].contains(&pattern))
}

#[derive(Deserialize)]
struct Named {
    cluster: Option<String>,
    pool: Option<String>,
    id: Option<String>,
}

/// Holds a read back as its query asks. Assignments wait for their own node, so their handler does that.
pub(super) async fn hold(parts: &mut Parts, app: &App, sight: &Sight) -> Result<(), Problem> {
    let pattern = parts.extensions.get().map_or("", MatchedPath::as_str);
    if ![Method::GET, Method::HEAD].contains(&parts.method) || pattern.ends_with("/assignments") {
        return Ok(());
    }
    let (has_names, is_fleet) = (pattern.contains('{'), pattern == FLEET);
    let Some(wait) = Params::<WaitParams>::from_request_parts(parts, &()).await?.0.into_wait()? else { return Ok(()) };
    let named = match has_names {
        true => {
            Path::<Named>::from_request_parts(parts, &())
                .await
                .map_err(|_| Invalid::new("", "a name in the path is not percent-encoded UTF-8"))?
                .0
        }
        false => Params::<Named>::from_request_parts(parts, &()).await?.0,
    };
    named.cluster.iter().try_for_each(|cluster| sight.require_cluster(cluster))?;
    let watched = match named {
        _ if is_fleet => Watched::Fleet,

        Named { cluster: Some(cluster), .. } => Watched::Cluster(cluster.into()),
        Named { pool: Some(pool), .. } => Watched::Pool(pool.into()),
        Named { id: Some(id), .. } => Watched::Owned(id.into()),
        _ => {
            return Err(
                Invalid::new("after", "each pool has its own revisions, so give `pool` or `cluster` too").into()
            );
        }
    };
    Ok(app.service.wait_for_revision(watched, wait, sight.clone()).await?)
}
