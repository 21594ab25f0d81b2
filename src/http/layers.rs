//! The router, and the one stack of layers that every request passes.

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::{HeaderName, HeaderValue, header},
    middleware::from_fn_with_state,
    response::IntoResponse,
};
use tower::ServiceBuilder;
use tower_http::{
    CompressionLevel,
    catch_panic::CatchPanicLayer,
    compression::{CompressionLayer, predicate::SizeAbove},
    propagate_header::PropagateHeaderLayer,
    set_header::{SetRequestHeaderLayer, SetResponseHeaderLayer},
    trace::TraceLayer,
};

use super::{App, error, routes, visit};
use crate::wire::{Code, Problem};

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const SMALLEST_COMPRESSED: u64 = 16 * 1024;

pub(super) fn router(app: Arc<App>) -> Router {
    // At this level, whatever is logged during a request names it, however little is logged.
    let span = |request: &Request| tracing::error_span!("request", id = request.headers()[REQUEST_ID].to_str().ok());
    let compression = CompressionLayer::new().quality(CompressionLevel::Fastest);
    let panicked = |_| Problem::new(Code::Internal, "the service met an internal fault").into_response();
    let outermost_first = ServiceBuilder::new()
        .layer(SetRequestHeaderLayer::overriding(REQUEST_ID, request_id))
        .layer(PropagateHeaderLayer::new(REQUEST_ID))
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
        .layer(SetRequestHeaderLayer::overriding(header::ACCEPT_ENCODING, settled_encoding))
        .layer(compression.compress_when(SizeAbove::new(SMALLEST_COMPRESSED)))
        .layer(from_fn_with_state(app.clone(), visit::attend))
        .layer(TraceLayer::new_for_http().make_span_with(span).on_request(()).on_response(()).on_eos(()).on_failure(()))
        .layer(CatchPanicLayer::custom(panicked));
    let routes = routes::all().into_parts().0.fallback(error::no_such_route);
    routes.method_not_allowed_fallback(error::no_such_method).layer(outermost_first).with_state(app)
}

/// The caller's own, if that is safe to log.
fn request_id(request: &Request) -> Option<HeaderValue> {
    let is_tame = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte);
    let given = request.headers().get(REQUEST_ID);
    let given = given.filter(|id| (1..=128).contains(&id.len()) && id.as_bytes().iter().all(is_tame));
    given.cloned().or_else(|| format!("{:016x}", fastrand::u64(..)).try_into().ok())
}

/// Leaves nothing to negotiate. A caller who ruled out gzip and plain text would get a 406 for a write that committed.
fn settled_encoding(request: &Request) -> Option<HeaderValue> {
    let offers = request.headers().get_all(header::ACCEPT_ENCODING);
    offers.iter().next()?;
    let weight_of = |wanted: &str| {
        offers.iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(',')).find_map(|offer| {
            let (coding, weight) = offer.split_once(';').unwrap_or((offer, "q=1"));
            let weight = || weight.trim().trim_start_matches(['q', 'Q', '=']).parse().unwrap_or(0.0_f32);
            coding.trim().eq_ignore_ascii_case(wanted).then(weight)
        })
    };
    let takes_gzip = ["gzip", "x-gzip", "*"].into_iter().find_map(weight_of).is_some_and(|weight| weight > 0.0);
    Some(HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }))
}
