use axum::{Extension, http::StatusCode};

use super::{Caller, Target, allocations::Filter, context};
use crate::{
    http::{
        State,
        body::Body,
        error::{Reply, json, ok},
        extract::{PageParams, Paging, Params, PathName},
    },
    wire::{Claim, ClaimRequest, Page},
};

/// Claim one warm server
#[utoipa::path(post, path = "/v1/claims", tag = "claims", security(("token" = ["controller"])),
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes a retry return the first reply")),
    request_body = ClaimRequest, responses((status = 201, description = "The server is yours", body = Claim)))]
pub async fn claim(app: State, Extension(caller): Caller, body: Body) -> Reply {
    let parsed =
        body.parse(&app, |it: ClaimRequest| Ok((Target::new(&it.cluster, &it.pool), it.into_model()?))).await?;
    let ((target, request), idempotency) = (parsed.value, parsed.idempotency);
    let scope = target.scope(&caller.sight)?;
    let claiming = app.service.assign(&scope, 1, move |pool, now| {
        target.check(pool)?;
        let revision = pool.revision();
        let held = pool.claim(&request, &context(pool, now, &caller, &idempotency))?;
        Ok((Claim::of(held, pool.revision()), pool.revision() > revision))
    });
    let (claim, is_new) = claiming.await.map_err(|error| app.note_refusal(error))?;
    app.metrics.claims.inc_by(is_new.into());
    json(StatusCode::CREATED, &claim)
}

/// List claims
#[utoipa::path(get, path = "/v1/claims", tag = "claims", security(("token" = ["controller"]), ("token" = ["viewer"])),
    params(PageParams, Filter), responses((status = 200, description = "In order of id", body = Page<Claim>)))]
pub async fn list_claims(
    app: State,
    Extension(caller): Caller,
    paging: Paging,
    Params(filter): Params<Filter>,
) -> Reply {
    let each = paging.clone();
    let pages = filter.pages(&app.service, caller.sight.clone(), move |filter, pool| {
        let shown = pool.claims_after(each.after()).filter(|held| {
            filter.admits(&held.claimed.cluster, [&held.claimed.queue].into_iter()) && held.check(&caller.sight).is_ok()
        });
        each.page(shown.map(|held| Claim::of(held, pool.revision())), |claim| &claim.id)
    });
    let pages = pages.await?;
    app.large(StatusCode::OK, move || paging.merge(pages, |claim| &claim.id)).await
}

/// Show a claim
#[utoipa::path(get, path = "/v1/claims/{id}", tag = "claims", security(("token" = ["controller"]), ("token" = ["viewer"])),
    params(("id" = String, Path)), responses((status = 200, description = "It has not ended", body = Claim)))]
pub async fn get_claim(app: State, Extension(caller): Caller, PathName(id): PathName) -> Reply {
    let wanted = id.clone();
    let reading = app.service.with_owner("claim", &id, false, move |pool, _| {
        let held = pool.held_claim(&wanted)?;
        held.check(&caller.sight)?;
        Ok(Claim::of(held, pool.revision()))
    });
    ok(&reading.await?)
}

/// Release a claim
#[utoipa::path(delete, path = "/v1/claims/{id}", tag = "claims", security(("token" = ["controller"])),
    params(("id" = String, Path)), responses((status = 200, description = "What it held", body = Claim)))]
pub async fn release_claim(app: State, Extension(caller): Caller, PathName(id): PathName) -> Reply {
    let wanted = id.clone();
    let releasing = app.service.with_owner("claim", &id, true, move |pool, now| {
        pool.held_claim(&wanted)?.check(&caller.sight)?;
        Ok(Claim::of(pool.release_claim(&wanted, now)?, pool.revision()))
    });
    ok(&releasing.await?)
}
