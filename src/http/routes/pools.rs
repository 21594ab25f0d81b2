use axum::http::StatusCode;

use super::{Admin, Body, PathName, PathNames, Reply, State, Viewer, ok};
use crate::wire::{
    Capacity, Found, Page, PageParams, Paging, Pool, Queue, QueueRequest, Revision, SearchParams, WithRevision,
};

const QUEUES_ARE_SHARED: &str = "is limited, and a queue's settings bind the whole pool";

/// Add up all clusters that are not stale
#[utoipa::path(get, path = "/v1/capacity", tag = "capacity",
    responses((status = 200, description = "The whole fleet", body = Capacity)))]
pub async fn get_capacity(caller: Viewer, app: State) -> Reply {
    let pools = app.service.pools(caller.sight).await?;
    app.large(StatusCode::OK, || Capacity::of(pools)).await
}

/// Find nodes, workloads and owners in the whole fleet
#[utoipa::path(get, path = "/v1/search", tag = "capacity",
    params(SearchParams), responses((status = 200, description = "The best matches", body = Found)))]
pub async fn search(caller: Viewer, app: State, asked: super::Params<SearchParams>) -> Reply {
    app.large_ok(app.service.search(asked.0, caller.sight).await?).await
}

/// List pools
#[utoipa::path(get, path = "/v1/pools", tag = "capacity",
    params(PageParams), responses((status = 200, description = "In name order", body = Page<Pool>)))]
pub async fn list_pools(caller: Viewer, app: State, paging: Paging) -> Reply {
    let pools = app.service.pools(caller.sight).await?;
    app.large(StatusCode::OK, move || paging.page(pools, |pool| &pool.name)).await
}

/// Show a pool with its clusters and queues
#[utoipa::path(get, path = "/v1/pools/{pool}", tag = "capacity",
    params(("pool" = String, Path)), responses((status = 200, description = "The pool", body = Pool)))]
pub async fn get_pool(caller: Viewer, app: State, PathName(pool): PathName) -> Reply {
    app.large_ok(app.service.pool(pool, caller.sight).await?).await
}

/// List the queues that are configured or hold work
#[utoipa::path(get, path = "/v1/pools/{pool}/queues", tag = "queues",
    params(("pool" = String, Path), PageParams), responses((status = 200, description = "In name order", body = Page<Queue>)))]
pub async fn list_queues(caller: Viewer, app: State, PathName(pool): PathName, paging: Paging) -> Reply {
    let queues = app.service.queues(pool, caller.sight).await?;
    app.large(StatusCode::OK, move || paging.page(queues.into_iter().map(Queue::from), |queue| &queue.name)).await
}

/// Show a queue over its whole pool
///
/// A queue that was never configured has weight 1 and no limits.
#[utoipa::path(get, path = "/v1/pools/{pool}/queues/{queue}", tag = "queues",
    params(("pool" = String, Path), ("queue" = String, Path)), responses((status = 200, description = "Its summary", body = Queue)))]
pub async fn get_queue(caller: Viewer, app: State, PathNames(pool, queue): PathNames) -> Reply {
    ok(&Queue::from(app.service.queue(pool, queue, caller.sight).await?))
}

/// Set a queue's parent, weight and limits
///
/// Lowering a limit below what is in use evicts nothing.
#[utoipa::path(put, path = "/v1/pools/{pool}/queues/{queue}", tag = "queues",
    params(("pool" = String, Path), ("queue" = String, Path)), request_body = QueueRequest,
    responses((status = 200, description = "Its summary", body = WithRevision<Queue>)))]
pub async fn put_queue(caller: Admin, app: State, PathNames(pool, queue): PathNames, body: Body) -> Reply {
    caller.sight.require_all(QUEUES_ARE_SHARED)?;
    let settings = body.parse(&app, QueueRequest::into_model).await?.value;
    ok(&app.service.put_queue(pool, queue, settings).await?)
}

/// Remove a queue's settings
///
/// Its workloads stay, in a queue without limits. A queue with children is refused.
#[utoipa::path(delete, path = "/v1/pools/{pool}/queues/{queue}", tag = "queues",
    params(("pool" = String, Path), ("queue" = String, Path)), responses((status = 200, description = "Removed", body = Revision)))]
pub async fn delete_queue(caller: Admin, app: State, PathNames(pool, queue): PathNames) -> Reply {
    caller.sight.require_all(QUEUES_ARE_SHARED)?;
    ok(&Revision { revision: app.service.delete_queue(pool, queue).await? })
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// An RFC 3339 time. The default is the beginning.
    #[param(format = DateTime)]
    from: Option<String>,
    /// The default is now.
    #[param(format = DateTime)]
    to: Option<String>,
}

/// Say what each queue held over a period, in resource-seconds
///
/// Totals are kept by the minute for 2 hours, by the hour for 3 days, and by the day (UTC) for 400 days.
#[utoipa::path(get, path = "/v1/pools/{pool}/usage", tag = "queues", params(("pool" = String, Path), Period),
    responses((status = 200, description = "The totals", body = crate::wire::UsageStatement)))]
pub async fn get_usage(caller: Viewer, app: State, PathName(pool): PathName, period: super::Params<Period>) -> Reply {
    let period = (super::history::read_time("from", period.0.from)?, super::history::read_time("to", period.0.to)?);
    let statement = app.service.usage(pool.clone(), period, caller.sight).await?;
    app.large(StatusCode::OK, move || crate::wire::UsageStatement::of((&pool).into(), statement)).await
}
