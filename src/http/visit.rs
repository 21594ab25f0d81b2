//! The layer that no library has: the checks of a request's head, and its line in the log and the metrics.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use axum::{
    body::HttpBody,
    extract::{MatchedPath, Request},
    http::{HeaderValue, Uri, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{App, State, access::Identity, catalogue, layers::REQUEST_ID, listen::LARGEST_HEAD};
use crate::wire::{Code, Problem};

/// Orchestrators call these by any name, and every few seconds.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
/// Stands in logs and metrics for the reply that nobody waited for, as it does in nginx.
const HUNG_UP: u16 = 499;
/// Any other is counted as `other`, because a client must not be able to make series up.
const METHODS: [&str; 6] = ["POST", "GET", "DELETE", "PUT", "PATCH", "HEAD"];
const STATUSES: &str = "201 200 409 304 400 401 403 404 405 408 413 415 422 431 499 500 503";

/// What extractors find out about a request.
#[derive(Default)]
pub(super) struct Notes {
    pub caller: OnceLock<Arc<Identity>>,
    pub body_read: OnceLock<()>,
}

impl Notes {
    pub fn of(head: &Parts) -> &Self {
        head.extensions.get::<Arc<Self>>().expect("every request passes `attend`")
    }
}

/// Logs and counts a request when it is dropped, so that one whose caller hangs up is not missed.
struct Visit<'a> {
    app: &'a App,
    started: Instant,
    id: HeaderValue,
    method: &'static str,
    /// Kept only if its path is not the route itself, because it holds on to the connection's read buffer.
    uri: Option<Uri>,
    route: &'static str,
    notes: Arc<Notes>,
    status: u16,
}

pub(super) async fn attend(app: State, mut request: Request, next: Next) -> Response {
    let route = request.extensions().get().map(MatchedPath::as_str).and_then(catalogue::route).unwrap_or("other");
    let mut visit = Visit {
        app: &app,
        started: Instant::now(),
        id: request.headers()[REQUEST_ID].clone(),
        method: METHODS.into_iter().find(|known| request.method() == known).unwrap_or("other"),
        uri: (request.uri().path() != route).then(|| request.uri().clone()),
        route,
        notes: Arc::default(),
        status: HUNG_UP,
    };
    let has_body = !request.body().is_end_stream();
    request.extensions_mut().insert(visit.notes.clone());
    let mut response = match check_head(&app, route, &request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    visit.status = response.status().as_u16();
    if has_body && visit.notes.body_read.get().is_none() && !response.status().is_success() {
        // The connection ends with an unread body, and a client that was not told would send its next request there.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn check_head(app: &App, route: &str, request: &Request) -> Result<(), Problem> {
    let head = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    if head.sum::<usize>() > LARGEST_HEAD {
        return Err(Problem::new(Code::HeadersTooLarge, format!("the headers are over {LARGEST_HEAD} bytes")));
    }
    if PROBES.contains(&route) { Ok(()) } else { app.access.check_origin(request.uri(), request.headers()) }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let Self { app: App { metrics, .. }, route, method, status, .. } = *self;
        let (elapsed, label) = (self.started.elapsed(), STATUSES.split(' ').find(|it| it.parse() == Ok(status)));
        let status_label = ("status", label.unwrap_or("other"));
        metrics.requests.get_or_create(&[("route", route), ("method", method), status_label]).inc();
        metrics.latency.get_or_create(&[("route", route), ("method", method)]).observe(elapsed.as_secs_f64());
        if !PROBES.contains(&route) || status != 200 {
            let token = self.notes.caller.get().map(|caller| caller.name.as_str()).filter(|name| !name.is_empty());
            let (request_id, path) = (self.id.to_str().unwrap_or_default(), self.uri.as_ref().map_or(route, Uri::path));
            let micros = elapsed.as_micros() as u64;
            tracing::info!(request_id, method, path, status, micros, token, "request");
        }
    }
}
