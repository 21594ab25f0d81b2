//! What every request passes: a request id, the access checks, and on its way out a log line and metrics.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{App, State, access::Caller, catalogue};
use crate::wire::{Invalid, Problem};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Orchestrators call these by any name, and every few seconds.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

pub(super) async fn handle(axum::extract::State(app): State, mut request: Request, next: Next) -> Response {
    let started = Instant::now();
    let id = request.headers().get(REQUEST_ID).filter(|id| is_tame(id)).cloned().unwrap_or_else(new_id);
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let found =
        request.extensions().get::<MatchedPath>().and_then(|pattern| catalogue::find(pattern.as_str(), &method));
    let (route, operation) = found.unwrap_or(("other", None));

    let admitted = if PROBES.contains(&route) { Ok(None) } else { admit(&app, &request, operation) };
    let (mut response, caller) = match admitted {
        Ok(caller) => {
            caller.clone().map(|caller| request.extensions_mut().insert(caller));
            (next.run(request).await, caller)
        }
        Err(problem) => (problem.into_response(), None),
    };

    let (elapsed, status, method) = (started.elapsed(), response.status(), method_label(&method));
    app.metrics.requests.get_or_create(&[("route", route), ("method", method), ("status", status_label(status))]).inc();
    app.metrics.latency.get_or_create(&[("route", route), ("method", method)]).observe(elapsed.as_secs_f64());
    if !PROBES.contains(&route) || !status.is_success() {
        let token = caller.as_ref().map(|caller| caller.name.as_str()).filter(|name| !name.is_empty());
        let (request_id, path, micros) = (id.to_str().unwrap_or_default(), uri.path(), elapsed.as_micros() as u64);
        tracing::info!(request_id, method, path, status = status.as_u16(), micros, token, "request");
    }
    let headers = response.headers_mut();
    headers.insert(REQUEST_ID, id);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn admit(
    app: &App,
    request: &Request,
    operation: Option<&catalogue::Operation>,
) -> Result<Option<std::sync::Arc<Caller>>, Problem> {
    app.access.check_origin(request.uri(), request.headers())?;
    let Some(operation) = operation.filter(|operation| !operation.roles.is_empty()) else { return Ok(None) };
    let caller = app.access.identify(request.headers())?;
    caller.require_any(&operation.roles)?;
    // A `?dryRun=true` that was ignored would commit.
    let mut keys = request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
    match keys.find(|key| !key.is_empty() && !operation.query.contains(key)) {
        Some(key) if operation.query.is_empty() => {
            Err(Invalid::new(key, "this route takes no query parameters").into())
        }
        Some(key) => {
            Err(Invalid::new(key, format!("this query parameter is not one of: {}", operation.query.join(", "))).into())
        }
        None => Ok(Some(caller)),
    }
}

fn is_tame(id: &HeaderValue) -> bool {
    (1..=128).contains(&id.len())
        && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte))
}

fn new_id() -> HeaderValue {
    HeaderValue::try_from(format!("{:016x}", fastrand::u64(..))).expect("hexadecimal digits make a valid header")
}

/// A client can make methods up, and must not be able to make series up.
fn method_label(method: &Method) -> &'static str {
    ["POST", "GET", "DELETE", "PUT", "PATCH", "HEAD"].into_iter().find(|known| method == known).unwrap_or("other")
}

fn status_label(status: StatusCode) -> &'static str {
    const KNOWN: [&str; 15] =
        ["201", "200", "409", "304", "400", "401", "403", "404", "405", "408", "413", "415", "422", "500", "503"];
    KNOWN.into_iter().find(|known| status.as_str() == *known).unwrap_or("other")
}
