//! Takes a request to its handler. Placements and claims go there directly, with the same checks: the router's boxed
//! layers would cost them more than deciding does.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Router,
    body::HttpBody,
    extract::{Request, State},
    http::Method,
    middleware,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, future::BoxFuture};
use tower::Service;

use super::{
    App,
    body::Body,
    dashboard,
    error::{self, Reply},
    front::{self, Visit},
    routes::{self, Caller},
};

const ALLOCATIONS: &str = "/v1/allocations";
const CLAIMS: &str = "/v1/claims";

pub(super) fn router(app: Arc<App>) -> Router {
    Router::from(routes::api())
        .merge(routes::docs())
        .merge(dashboard::routes())
        .fallback(error::no_such_route)
        .method_not_allowed_fallback(error::no_such_method)
        .layer(middleware::from_fn_with_state(app.clone(), front::handle))
        .with_state(app)
}

pub(super) fn dispatch(
    app: &Arc<App>,
    router: &Router,
    request: Request,
) -> BoxFuture<'static, Result<Response, Infallible>> {
    match (request.method(), request.uri().path()) {
        (&Method::POST, ALLOCATIONS) => directly(app.clone(), ALLOCATIONS, routes::allocate, request).boxed(),
        (&Method::POST, CLAIMS) => directly(app.clone(), CLAIMS, routes::claim, request).boxed(),
        _ => router.clone().call(request).boxed(),
    }
}

async fn directly<F: Future<Output = Reply>>(
    app: Arc<App>,
    route: &'static str,
    handler: impl FnOnce(super::State, Caller, Body) -> F,
    mut request: Request,
) -> Result<Response, Infallible> {
    let (mut visit, has_body) = (Visit::begin(&app, Some(route), &request), !request.body().is_end_stream());
    let received = match visit.admit(&request) {
        Ok(caller) => {
            caller.clone().map(|caller| request.extensions_mut().insert(caller));
            Body::receive(request, &app, app.limits.request_bytes).await.map(|body| (caller, body))
        }
        Err(problem) => Err(problem),
    };
    Ok(match received {
        Ok((caller, body)) => {
            let caller = Extension(caller.expect("no route of the API is public"));
            visit.end(front::surviving_panics(handler(State(app.clone()), caller, body)).await, false)
        }
        Err(problem) => visit.end(problem.into_response(), has_body),
    })
}
