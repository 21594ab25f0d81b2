//! What every request passes: a request id, the access checks, and on its way out a log line and metrics.

use std::{sync::Arc, time::Instant};

use axum::{
    body::HttpBody,
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{App, State, access::Caller, body::Unread, catalogue};
use crate::wire::{Invalid, Problem};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Orchestrators call these by any name, and every few seconds.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
/// Stands in logs and metrics for the reply that nobody waited for, as it does in nginx.
const HUNG_UP: u16 = 499;

/// Logs and counts a request when it is dropped, so that one whose caller hangs up is not missed.
struct Visit<'a> {
    app: &'a App,
    started: Instant,
    id: HeaderValue,
    method: &'static str,
    uri: Uri,
    route: &'static str,
    caller: Option<Arc<Caller>>,
    status: Option<StatusCode>,
}

pub(super) async fn handle(axum::extract::State(app): State, mut request: Request, next: Next) -> Response {
    let pattern = request.extensions().get::<MatchedPath>();
    let found = pattern.and_then(|pattern| catalogue::find(pattern.as_str(), request.method()));
    let (route, operation) = found.unwrap_or(("other", None));
    let mut visit = Visit {
        app: &app,
        started: Instant::now(),
        id: request.headers().get(REQUEST_ID).filter(|id| is_tame(id)).cloned().unwrap_or_else(new_id),
        method: method_label(request.method()),
        uri: request.uri().clone(),
        route,
        caller: None,
        status: None,
    };
    let unread = (!request.body().is_end_stream()).then(Unread::default);
    unread.clone().map(|unread| request.extensions_mut().insert(unread));
    let admitted = if PROBES.contains(&route) { Ok(()) } else { admit(&mut visit, &request, operation) };
    let mut response = match admitted {
        Ok(()) => {
            visit.caller.clone().map(|caller| request.extensions_mut().insert(caller));
            next.run(request).await
        }
        Err(problem) => problem.into_response(),
    };
    visit.status = Some(response.status());
    let is_cut_short = !response.status().is_success() && unread.is_some_and(|unread| unread.remains());
    let headers = response.headers_mut();
    if is_cut_short {
        // The connection ends with an unread body, and a client that was not told would send its next request there.
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    headers.insert(REQUEST_ID, visit.id.clone());
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let (metrics, route, method, elapsed) = (&self.app.metrics, self.route, self.method, self.started.elapsed());
        let status = self.status.map_or(HUNG_UP, |status| status.as_u16());
        metrics.requests.get_or_create(&[("route", route), ("method", method), ("status", status_label(status))]).inc();
        metrics.latency.get_or_create(&[("route", route), ("method", method)]).observe(elapsed.as_secs_f64());
        if !PROBES.contains(&route) || status != 200 {
            let token = self.caller.as_ref().map(|caller| caller.name.as_str()).filter(|name| !name.is_empty());
            let (request_id, path) = (self.id.to_str().unwrap_or_default(), self.uri.path());
            tracing::info!(request_id, method, path, status, micros = elapsed.as_micros() as u64, token, "request");
        }
    }
}

fn admit(visit: &mut Visit, request: &Request, operation: Option<&catalogue::Operation>) -> Result<(), Problem> {
    let access = &visit.app.access;
    access.check_origin(request.uri(), request.headers())?;
    let Some(operation) = operation.filter(|operation| !operation.roles.is_empty()) else { return Ok(()) };
    visit.caller.insert(access.identify(request.headers())?).require_any(&operation.roles)?;
    // A `?dryRun=true` that was ignored would commit.
    let mut keys = request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
    match keys.find(|key| !key.is_empty() && !operation.query.contains(key)) {
        Some(key) if operation.query.is_empty() => {
            Err(Invalid::new(key, "this route takes no query parameters").into())
        }
        Some(key) => {
            Err(Invalid::new(key, format!("this query parameter is not one of: {}", operation.query.join(", "))).into())
        }
        None => Ok(()),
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

fn status_label(status: u16) -> &'static str {
    const KNOWN: [&str; 16] = [
        "201", "200", "409", "304", "400", "401", "403", "404", "405", "408", "413", "415", "422", "499", "500", "503",
    ];
    KNOWN.into_iter().find(|known| known.parse() == Ok(status)).unwrap_or("other")
}
