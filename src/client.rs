//! A blocking client of the HTTP API, which retries what is safe to retry.

use std::{io::Write, path::Path, thread, time::Duration};

use flate2::{Compression, write::GzEncoder};
use reqwest::{
    Certificate, Method, StatusCode, Url, blocking,
    header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::wire::{Page, Problem};

const ATTEMPTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const COMPRESS_ABOVE_BYTES: usize = 256 << 10;
const PAGE_SIZE: &str = "10000";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Setup(String),
    #[error("no answer from {server}: {cause}")]
    Unreachable { server: Url, cause: String },
    #[error("{url} answered {status}, but not as a Plimsoll server does: {cause}")]
    Foreign { url: Url, status: StatusCode, cause: String },
    #[error(transparent)]
    Problem(#[from] Problem),
}

pub struct Client {
    http: blocking::Client,
    server: Url,
}

/// A request, which can be sent more than once.
struct Call {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Client {
    /// A `server` without a scheme is plain HTTP. `ca_cert` is a PEM file, trusted in place of the system's roots.
    pub fn new(server: &str, token: Option<&str>, ca_cert: Option<&Path>, timeout: Duration) -> Result<Self, Error> {
        let address = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let url = Url::parse(&address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| Error::Setup(format!("{server:?} is not a URL such as http://127.0.0.1:8080")))?;
        if url.password().is_some() || !url.username().is_empty() {
            return Err(Error::Setup("the server's URL may not hold credentials; use PLIMSOLL_TOKEN".into()));
        }
        let mut headers = HeaderMap::new();
        if let Some(token) = token.map(str::trim).filter(|token| !token.is_empty()) {
            let mut value = header_value("the token", &format!("Bearer {token}"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let mut builder = blocking::Client::builder()
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(timeout);
        // Plain HTTP must work on a system that has no root certificates.
        if ca_cert.is_some() || url.scheme() == "http" {
            builder = builder.tls_certs_only(ca_cert.map(read_certificates).transpose()?.unwrap_or_default());
        }
        let http =
            builder.build().map_err(|error| Error::Setup(format!("cannot set up TLS: {}", root_cause(&error))))?;
        Ok(Self { http, server: url })
    }

    /// `path` is the segments after `/v1`, not yet encoded.
    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Error> {
        self.send(&self.call(Method::GET, path)?)
    }

    /// Parameters without a value are left out.
    pub fn query<T: DeserializeOwned>(&self, path: &[&str], parameters: &[(&str, Option<String>)]) -> Result<T, Error> {
        let mut call = self.call(Method::GET, path)?;
        call.url
            .query_pairs_mut()
            .extend_pairs(parameters.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))));
        self.send(&call)
    }

    /// All pages of a list.
    pub fn list<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Vec<T>, Error> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let mut call = self.call(Method::GET, path)?;
            let after = cursor.as_deref().map(|cursor| ("cursor", cursor));
            call.url.query_pairs_mut().append_pair("limit", PAGE_SIZE).extend_pairs(after);
            let page: Page<T> = self.send(&call)?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    /// For questions and reports, which do no harm if they are repeated.
    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        self.send(&self.call(Method::POST, path)?.with_body(body)?)
    }

    /// For writes that must happen once. Without a `key`, one is made for this call's own retries.
    pub fn create<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
        key: Option<&str>,
    ) -> Result<T, Error> {
        let mut call = self.call(Method::POST, path)?.with_body(body)?;
        let key = key.map_or_else(random_key, |key| Ok(key.to_owned()))?;
        call.headers.insert("idempotency-key", header_value("the idempotency key", &key)?);
        self.send(&call).map_err(|error| match error {
            Error::Unreachable { server, cause } => {
                Error::Unreachable { server, cause: format!("{cause}; to retry safely, add --idempotency-key {key}") }
            }
            other => other,
        })
    }

    pub fn put<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, Error> {
        self.send(&self.call(Method::PUT, path)?.with_body(body)?)
    }

    /// A `PUT` or `DELETE` that has no body.
    pub fn change<T: DeserializeOwned>(&self, method: Method, path: &[&str]) -> Result<T, Error> {
        self.send(&self.call(method, path)?)
    }

    fn call(&self, method: Method, path: &[&str]) -> Result<Call, Error> {
        // URLs drop such segments, and the request would go to another route.
        if let Some(name) = path.iter().find(|segment| ["", ".", ".."].contains(segment)) {
            return Err(Error::Setup(format!("the name {name:?} cannot be written in a URL")));
        }
        let mut url = self.server.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        Ok(Call { method, url, headers: HeaderMap::new(), body: Vec::new() })
    }

    fn send<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        let mut attempt = 1;
        loop {
            let request = self.http.request(call.method.clone(), call.url.clone());
            let outcome = request.headers(call.headers.clone()).body(call.body.clone()).send().and_then(|response| {
                let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                Ok((response.status(), asked.map(Duration::from_secs), response.bytes()?))
            });
            let is_last = attempt == ATTEMPTS;
            let asked_pause = match outcome {
                Ok((status, pause, _)) if !is_last && matches!(status.as_u16(), 429 | 502..=504) => pause,
                Ok((status, _, body)) => return read_reply(&call.url, status, &body),
                Err(error) if is_last || error.is_timeout() => {
                    return Err(Error::Unreachable { server: self.server.clone(), cause: root_cause(&error) });
                }
                Err(_) => None,
            };
            thread::sleep(asked_pause.unwrap_or(FIRST_PAUSE * attempt).min(LONGEST_PAUSE));
            attempt += 1;
        }
    }
}

impl Call {
    fn with_body(mut self, body: &impl Serialize) -> Result<Self, Error> {
        let unwritable = |error: std::io::Error| Error::Setup(format!("cannot write the request: {error}"));
        self.body = serde_json::to_vec(body).map_err(|error| unwritable(error.into()))?;
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.body.len() > COMPRESS_ABOVE_BYTES {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            self.body = encoder.write_all(&self.body).and_then(|()| encoder.finish()).map_err(unwritable)?;
            self.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(self)
    }
}

fn read_reply<T: DeserializeOwned>(url: &Url, status: StatusCode, body: &[u8]) -> Result<T, Error> {
    let foreign = |cause| Error::Foreign { url: url.clone(), status, cause };
    if status.is_success() {
        return serde_json::from_slice(body).map_err(|error| foreign(error.to_string()));
    }
    let excerpt = |_| foreign(format!("{:?}", String::from_utf8_lossy(&body[..body.len().min(200)])));
    Err(serde_json::from_slice(body).map_or_else(excerpt, Error::Problem))
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>, Error> {
    let fault = |cause: String| Error::Setup(format!("{}: {cause}", path.display()));
    let pem = std::fs::read(path).map_err(|error| fault(error.to_string()))?;
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| fault("there is no PEM certificate in it".into()))
}

fn header_value(what: &str, text: &str) -> Result<HeaderValue, Error> {
    text.parse().map_err(|_| Error::Setup(format!("{what} holds a character that HTTP headers cannot carry")))
}

fn random_key() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::Setup(format!("cannot make an idempotency key: {error}")))?;
    Ok(hex::encode(bytes))
}

/// The outer errors of an HTTP stack only say that a request failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
