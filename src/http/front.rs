//! What every request passes: a request id, the access checks, and on its way out a log line and metrics.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use axum::{
    body::HttpBody,
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;

use super::{
    App, State,
    access::Caller,
    body::Unread,
    catalogue::{self, Operation},
    error,
    listen::LARGEST_HEAD,
};
use crate::wire::{Code, Invalid, Problem};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Orchestrators call these by any name, and every few seconds.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
/// Stands in logs and metrics for the reply that nobody waited for, as it does in nginx.
const HUNG_UP: u16 = 499;

/// Logs and counts a request when it is dropped, so that one whose caller hangs up is not missed.
pub(super) struct Visit<'a> {
    app: &'a App,
    started: Instant,
    id: HeaderValue,
    method: &'static str,
    /// Kept only if its path is not the route itself, because it holds on to the connection's read buffer.
    uri: Option<Uri>,
    route: &'static str,
    operation: Option<&'static Operation>,
    caller: Option<Arc<Caller>>,
    status: Option<StatusCode>,
}

pub(super) async fn handle(axum::extract::State(app): State, mut request: Request, next: Next) -> Response {
    let mut visit = Visit::begin(&app, request.extensions().get().map(MatchedPath::as_str), &request);
    let unread = (!request.body().is_end_stream()).then(Unread::default);
    unread.clone().map(|unread| request.extensions_mut().insert(unread));
    let response = match visit.admit(&request) {
        Ok(caller) => {
            caller.map(|caller| request.extensions_mut().insert(caller));
            surviving_panics(next.run(request)).await
        }
        Err(problem) => problem.into_response(),
    };
    visit.end(response, unread.is_some_and(|unread| unread.remains()))
}

pub(super) fn surviving_panics(handler: impl Future<Output = impl IntoResponse>) -> impl Future<Output = Response> {
    AssertUnwindSafe(handler).catch_unwind().map(|outcome| outcome.map_err(|_| error::panicked()).into_response())
}

impl<'a> Visit<'a> {
    pub fn begin(app: &'a App, pattern: Option<&str>, request: &Request) -> Self {
        let found = pattern.and_then(|pattern| catalogue::find(pattern, request.method()));
        let (route, operation) = found.unwrap_or(("other", None));
        Self {
            app,
            started: Instant::now(),
            id: request.headers().get(REQUEST_ID).filter(|id| is_tame(id)).cloned().unwrap_or_else(new_id),
            method: method_label(request.method()),
            uri: (request.uri().path() != route).then(|| request.uri().clone()),
            route,
            operation,
            caller: None,
            status: None,
        }
    }

    /// Returns the caller, unless the route is public.
    pub fn admit(&mut self, request: &Request) -> Result<Option<Arc<Caller>>, Problem> {
        let head = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        if head.sum::<usize>() > LARGEST_HEAD {
            return Err(Problem::new(Code::HeadersTooLarge, format!("the headers are over {LARGEST_HEAD} bytes")));
        }
        if PROBES.contains(&self.route) {
            return Ok(None);
        }
        let access = &self.app.access;
        access.check_origin(request.uri(), request.headers())?;
        let Some(operation) = self.operation.filter(|operation| !operation.roles.is_empty()) else { return Ok(None) };
        self.caller.insert(access.identify(request.headers())?).require_any(&operation.roles)?;
        check_query(request.uri(), operation)?;
        Ok(self.caller.clone())
    }

    pub fn end(mut self, mut response: Response, is_body_unread: bool) -> Response {
        self.status = Some(response.status());
        let is_cut_short = is_body_unread && !response.status().is_success();
        let headers = response.headers_mut();
        if is_cut_short {
            // The connection ends with an unread body, and a client that was not told would send its next request there.
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        headers.insert(REQUEST_ID, self.id.clone());
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
        response
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let (metrics, route, method, elapsed) = (&self.app.metrics, self.route, self.method, self.started.elapsed());
        let status = self.status.map_or(HUNG_UP, |status| status.as_u16());
        metrics.requests.get_or_create(&[("route", route), ("method", method), ("status", status_label(status))]).inc();
        metrics.latency.get_or_create(&[("route", route), ("method", method)]).observe(elapsed.as_secs_f64());
        if !PROBES.contains(&route) || status != 200 {
            let token = self.caller.as_ref().map(|caller| caller.name.as_str()).filter(|name| !name.is_empty());
            let (request_id, path) = (self.id.to_str().unwrap_or_default(), self.uri.as_ref().map_or(route, Uri::path));
            tracing::info!(request_id, method, path, status, micros = elapsed.as_micros() as u64, token, "request");
        }
    }
}

/// A `?dryRun=true` that was ignored would commit.
fn check_query(uri: &Uri, operation: &Operation) -> Result<(), Invalid> {
    let mut keys = uri.query().into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split('=').next());
    match keys.find(|key| !key.is_empty() && !operation.query.contains(key)) {
        Some(key) if operation.query.is_empty() => Err(Invalid::new(key, "this route takes no query parameters")),
        Some(key) => {
            Err(Invalid::new(key, format!("this query parameter is not one of: {}", operation.query.join(", "))))
        }
        None => Ok(()),
    }
}

fn is_tame(id: &HeaderValue) -> bool {
    (1..=128).contains(&id.len())
        && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte))
}

fn new_id() -> HeaderValue {
    let mut digits = [0; 16];
    hex::encode_to_slice(fastrand::u64(..).to_le_bytes(), &mut digits).expect("a byte takes two digits");
    HeaderValue::from_bytes(&digits).expect("hexadecimal digits make a valid header")
}

/// A client can make methods up, and must not be able to make series up.
fn method_label(method: &Method) -> &'static str {
    ["POST", "GET", "DELETE", "PUT", "PATCH", "HEAD"].into_iter().find(|known| method == known).unwrap_or("other")
}

fn status_label(status: u16) -> &'static str {
    const KNOWN: [&str; 17] = [
        "201", "200", "409", "304", "400", "401", "403", "404", "405", "408", "413", "415", "422", "431", "499", "500",
        "503",
    ];
    KNOWN.into_iter().find(|known| known.parse() == Ok(status)).unwrap_or("other")
}
