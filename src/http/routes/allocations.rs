use axum::{Extension, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Caller, Target, context};
use crate::{
    config::Role,
    http::{
        State,
        body::Body,
        error::{Reply, json},
        extract::{PageParams, Paging, Params, PathName},
    },
    model::Name,
    pool::{Context, Pool, Sight},
    service::{self, Service},
    wire::{self, Allocation, AllocationReply, AllocationRequest, Page},
};

/// A reply with more placements is written off the async threads.
const MOST_INLINE_PLACEMENTS: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    #[param(value_type = Option<wire::Name>)]
    cluster: Option<wire::Name>,
    #[param(value_type = Option<wire::Name>)]
    pool: Option<wire::Name>,
    #[param(value_type = Option<wire::Name>)]
    queue: Option<wire::Name>,
}

impl Filter {
    /// A page from each pool that the filter admits. The others are not asked, so they can neither delay nor fail it.
    pub(super) async fn pages<T: Send + 'static>(
        self,
        service: &Service,
        sight: Sight,
        page: impl Fn(&Self, &Pool) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>, service::Error> {
        let mut only = self.pool.clone().map(Name::from);
        if let Some(cluster) = &self.cluster {
            sight.require_cluster(cluster)?;
            only = service.pool_of(cluster).await?.filter(|pool| only.as_ref().is_none_or(|only| only == pool));
            if only.is_none() {
                return Ok(Vec::new());
            }
        }
        let answers = service.read_each(only.as_ref(), move |pool, _| page(&self, pool)).await?;
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    pub(super) fn admits<'a>(&self, cluster: &Name, mut queues: impl Iterator<Item = &'a Name>) -> bool {
        self.cluster.as_ref().is_none_or(|wanted| wanted.0 == *cluster)
            && self.queue.as_ref().is_none_or(|wanted| queues.any(|queue| wanted.0 == *queue))
    }
}

/// Place workloads: all of them, in one cluster, or none
///
/// A viewer may ask for a dry run.
#[utoipa::path(post, path = "/v1/allocations", tag = "placements", security(("token" = ["controller"]), ("token" = ["viewer"])),
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes a retry return the first reply")),
    request_body = AllocationRequest,
    responses((status = 201, description = "Placed", body = AllocationReply), (status = 200, description = "A dry run that would succeed", body = AllocationReply)))]
pub async fn allocate(app: State, Extension(caller): Caller, body: Body) -> Reply {
    let parsed =
        body.parse(&app, |it: AllocationRequest| Ok((Target::new(&it.cluster, &it.pool), it.into_model()?))).await?;
    let ((target, request), idempotency) = (parsed.value, parsed.idempotency);
    let (scope, is_dry_run) = (target.scope(&caller.sight)?, request.dry_run);
    if !is_dry_run {
        caller.require_any(&[Role::Controller])?;
    }
    let presence = service::Presence::new();
    let interrupt = presence.interrupt();
    let placing = app.service.assign(&scope, request.size(), move |pool, now| {
        target.check(pool)?;
        let (revision, context) = (pool.revision(), context(pool, now, &caller, &idempotency));
        let allocated = pool.allocate(&request, &Context { interrupt: interrupt.clone(), ..context })?;
        Ok((AllocationReply::of(allocated, &request, pool.view(&caller.sight, now)), pool.revision() > revision))
    });
    let (reply, is_new) =
        placing.await.map_err(|error| if is_dry_run { error.into() } else { app.note_refusal(error) })?;
    app.metrics.placements.inc_by(if is_new { reply.placements.len() as u64 } else { 0 });
    let status = if is_dry_run { StatusCode::OK } else { StatusCode::CREATED };
    if reply.placements.len() > MOST_INLINE_PLACEMENTS {
        app.large(status, || reply).await
    } else {
        json(status, &reply)
    }
}

/// List allocations
#[utoipa::path(get, path = "/v1/allocations", tag = "placements", security(("token" = ["controller"]), ("token" = ["viewer"])),
    params(PageParams, Filter), responses((status = 200, description = "In order of id", body = Page<Allocation>)))]
pub async fn list_allocations(
    app: State,
    Extension(caller): Caller,
    paging: Paging,
    Params(filter): Params<Filter>,
) -> Reply {
    let each = paging.clone();
    let pages = filter.pages(&app.service, caller.sight.clone(), move |filter, pool| {
        let all = pool.allocations_after(each.after());
        let shown = all.filter(|it| filter.admits(&it.cluster, it.queues()) && it.check(&caller.sight).is_ok());
        each.page(shown.map(|allocation| Allocation::of(allocation, pool)), |allocation| &allocation.id)
    });
    let pages = pages.await?;
    app.large(StatusCode::OK, move || paging.merge(pages, |allocation| &allocation.id)).await
}

/// Show where an allocation's workloads are now
#[utoipa::path(get, path = "/v1/allocations/{id}", tag = "placements", security(("token" = ["controller"]), ("token" = ["viewer"])),
    params(("id" = String, Path)), responses((status = 200, description = "It has not ended", body = Allocation)))]
pub async fn get_allocation(app: State, Extension(caller): Caller, PathName(id): PathName) -> Reply {
    let wanted = id.clone();
    let reading = app.service.with_owner("allocation", &id, false, move |pool, _| {
        let allocation = pool.allocation(&wanted)?;
        allocation.check(&caller.sight)?;
        Ok(Allocation::of(allocation, pool))
    });
    let allocation = reading.await?;
    app.large(StatusCode::OK, || allocation).await
}

/// Release an allocation
///
/// Reserved workloads are freed at once. A running one stays charged until a report drops it or its node is offline.
#[utoipa::path(delete, path = "/v1/allocations/{id}", tag = "placements", security(("token" = ["controller"])),
    params(("id" = String, Path)), responses((status = 200, description = "What it held", body = Allocation)))]
pub async fn release_allocation(app: State, Extension(caller): Caller, PathName(id): PathName) -> Reply {
    let wanted = id.clone();
    let releasing = app.service.with_owner("allocation", &id, true, move |pool, now| {
        if caller.sight.is_limited() {
            pool.allocation(&wanted)?.check(&caller.sight)?;
        }
        Ok(Allocation { released: true, ..Allocation::of(pool.release(&wanted, now)?, pool) })
    });
    let reply = releasing.await?;
    if reply.placements.len() > MOST_INLINE_PLACEMENTS {
        app.large(StatusCode::OK, || reply).await
    } else {
        json(StatusCode::OK, &reply)
    }
}
