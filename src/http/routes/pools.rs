use axum::{Extension, http::StatusCode};

use super::Caller;
use crate::{
    http::{
        State,
        body::Body,
        error::{Reply, ok},
        extract::{PageParams, Paging, PathName, PathNames},
    },
    model::Time,
    pool::{self, Sight},
    service::Scope,
    wire::{Capacity, Page, Pool, Queue, QueueRequest, Revision, WithRevision},
};

const QUEUES_ARE_SHARED: &str = "is limited, and a queue's settings bind the whole pool";

/// `None` if it has no cluster in sight.
pub(super) fn summarise(pool: &pool::Pool, sight: &Sight, now: Time) -> Option<Pool> {
    pool.exists_in(sight).then(|| Pool::of(&pool.view(sight, now)))
}

/// Add up all clusters that are not stale
#[utoipa::path(get, path = "/v1/capacity", tag = "capacity", security(("token" = ["viewer"])),
    responses((status = 200, description = "The whole fleet", body = Capacity)))]
pub async fn get_capacity(app: State, Extension(caller): Caller) -> Reply {
    let pools = app.service.read_all(move |pool, now| summarise(pool, &caller.sight, now)).await?;
    app.large(StatusCode::OK, || Capacity::of(pools.into_iter().flatten().collect())).await
}

/// List pools
#[utoipa::path(get, path = "/v1/pools", tag = "capacity", security(("token" = ["viewer"])),
    params(PageParams), responses((status = 200, description = "In name order", body = Page<Pool>)))]
pub async fn list_pools(app: State, Extension(caller): Caller, paging: Paging) -> Reply {
    let pools = app.service.read_all(move |pool, now| summarise(pool, &caller.sight, now)).await?;
    app.large(StatusCode::OK, move || paging.page(pools.into_iter().flatten(), |pool| &pool.name)).await
}

/// Show a pool with its clusters and queues
#[utoipa::path(get, path = "/v1/pools/{pool}", tag = "capacity", security(("token" = ["viewer"])),
    params(("pool" = String, Path)), responses((status = 200, description = "The pool", body = Pool)))]
pub async fn get_pool(app: State, Extension(caller): Caller, PathName(pool): PathName) -> Reply {
    let pool = app
        .service
        .read(&Scope::Pool(pool), move |pool, now| {
            Ok(Pool::of(&pool.existing(&caller.sight)?.view(&caller.sight, now)))
        })
        .await?;
    app.large(StatusCode::OK, || pool).await
}

/// List the queues that are configured or hold work
#[utoipa::path(get, path = "/v1/pools/{pool}/queues", tag = "queues", security(("token" = ["viewer"])),
    params(("pool" = String, Path), PageParams), responses((status = 200, description = "In name order", body = Page<Queue>)))]
pub async fn list_queues(app: State, Extension(caller): Caller, PathName(pool): PathName, paging: Paging) -> Reply {
    let queues = app
        .service
        .read(&Scope::Pool(pool), move |pool, now| {
            Ok(pool.existing(&caller.sight)?.view(&caller.sight, now).queue_summaries())
        })
        .await?;
    app.large(StatusCode::OK, move || paging.page(queues.into_iter().map(Queue::from), |queue| &queue.name)).await
}

/// Show a queue over its whole pool
///
/// A queue that was never configured has weight 1 and no limits.
#[utoipa::path(get, path = "/v1/pools/{pool}/queues/{queue}", tag = "queues", security(("token" = ["viewer"])),
    params(("pool" = String, Path), ("queue" = String, Path)), responses((status = 200, description = "Its summary", body = Queue)))]
pub async fn get_queue(app: State, Extension(caller): Caller, PathNames(pool, queue): PathNames) -> Reply {
    ok(&Queue::from(
        app.service
            .read(&Scope::Pool(pool), move |pool, now| {
                pool.existing(&caller.sight)?.view(&caller.sight, now).queue_summary(&queue)
            })
            .await?,
    ))
}

/// Set a queue's parent, weight and limits
///
/// Lowering a limit below what is in use evicts nothing.
#[utoipa::path(put, path = "/v1/pools/{pool}/queues/{queue}", tag = "queues", security(("token" = ["admin"])),
    params(("pool" = String, Path), ("queue" = String, Path)), request_body = QueueRequest,
    responses((status = 200, description = "Its summary", body = WithRevision<Queue>)))]
pub async fn put_queue(app: State, Extension(caller): Caller, PathNames(pool, queue): PathNames, body: Body) -> Reply {
    caller.sight.require_all(QUEUES_ARE_SHARED)?;
    let settings = body.parse(&app, QueueRequest::into_model).await?.value;
    let putting = app.service.create(&pool, None, move |pool, now| {
        let revision = pool.put_queue(&queue, &settings, now)?;
        Ok(WithRevision { value: Queue::from(pool.view(Sight::ALL, now).queue_summary(&queue)?), revision })
    });
    ok(&putting.await?)
}

/// Remove a queue's settings
///
/// Its workloads stay, in a queue without limits. A queue with children is refused.
#[utoipa::path(delete, path = "/v1/pools/{pool}/queues/{queue}", tag = "queues", security(("token" = ["admin"])),
    params(("pool" = String, Path), ("queue" = String, Path)), responses((status = 200, description = "Removed", body = Revision)))]
pub async fn delete_queue(app: State, Extension(caller): Caller, PathNames(pool, queue): PathNames) -> Reply {
    caller.sight.require_all(QUEUES_ARE_SHARED)?;
    ok(&Revision {
        revision: app.service.write(&Scope::Pool(pool), move |pool, now| pool.delete_queue(&queue, now)).await?,
    })
}
