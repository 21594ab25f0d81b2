//! Replies, and the problems that only a server has.

use axum::{
    http::{HeaderValue, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use super::App;
use crate::{
    service,
    wire::{Code, Problem},
};

pub(super) type Reply = Result<Response, Problem>;

impl From<service::Error> for Problem {
    fn from(error: service::Error) -> Self {
        match error {
            service::Error::Pool(error) => error.into(),
            service::Error::Unavailable => Self::new(Code::Unavailable, error.to_string()),
            service::Error::Overloaded => Self::new(Code::Overloaded, error.to_string()),
            service::Error::Damaged | service::Error::Outdated => Self::new(Code::Damaged, error.to_string()),
            service::Error::Internal => Self::new(Code::Internal, error.to_string()),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = render(status, "application/problem+json", &self);
        let advice = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

fn render(status: StatusCode, content_type: &'static str, value: &impl Serialize) -> Response {
    let mut body = Vec::with_capacity(1024);
    serde_json::to_writer(&mut body, value).expect("replies have only string keys");
    body.push(b'\n');
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn json(status: StatusCode, value: &impl Serialize) -> Reply {
    Ok(render(status, "application/json", value))
}

pub(super) fn ok(value: &impl Serialize) -> Reply {
    json(StatusCode::OK, value)
}

impl App {
    /// For replies that grow with the fleet, which are built and written off the async threads.
    pub(super) async fn large<T: Serialize>(
        &self,
        status: StatusCode,
        build: impl FnOnce() -> T + Send + 'static,
    ) -> Reply {
        self.service.workers().replies.run(move || json(status, &build())).await?
    }

    pub(super) async fn large_ok(&self, value: impl Serialize + Send + 'static) -> Reply {
        self.large(StatusCode::OK, || value).await
    }
}

pub(super) async fn no_such_route(uri: Uri) -> Problem {
    Problem::new(Code::NotFound, format!("there is no route {}; /docs lists them", uri.path()))
}

pub(super) async fn no_such_method(method: Method, uri: Uri) -> Problem {
    Problem::new(Code::MethodNotAllowed, format!("{} does not take {method}", uri.path()))
}
