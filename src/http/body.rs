//! Receives a body within its limits: size before and after gzip, time, and the memory of all bodies together.

use std::{
    io::{self, Read},
    sync::Arc,
    time::Duration,
};

use axum::{
    body::HttpBody,
    extract::{FromRequest, Request},
    http::{HeaderMap, header},
};
use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{App, visit::Notes};
use crate::{
    pool::Idempotency,
    wire::{self, Code, Invalid, Problem},
};

/// A body up to this size is parsed where it arrives, which is quicker than handing it to another thread.
const LARGEST_INLINE: usize = 16 * 1024;
const SLOWEST_BYTES_PER_SECOND: usize = 16 * 1024;
const GROWTH: usize = 16;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Body {
    bytes: Vec<u8>,
    limit: usize,
    caller: crate::model::Name,
    key: Option<wire::Name>,
    memory: Memory,
}

/// A share of the memory for bodies. A handler keeps it for as long as it keeps what it parsed.
pub(super) struct Memory {
    pool: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
}

pub(super) struct Parsed<T> {
    pub value: T,
    pub idempotency: Option<Idempotency>,
    pub _memory: Memory,
}

impl Memory {
    /// Small bodies are free, so that large ones cannot crowd placements out.
    fn cover(&mut self, bytes: usize) -> Result<(), Problem> {
        let held = self.held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let missing = (bytes.saturating_sub(LARGEST_INLINE) / 1024).saturating_sub(held);
        if missing == 0 {
            return Ok(());
        }
        let busy = |_| Problem::new(Code::Overloaded, "too many large bodies are being handled; try again shortly");
        let more = self.pool.clone().try_acquire_many_owned(missing.try_into().unwrap_or(u32::MAX)).map_err(busy)?;
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        Ok(())
    }
}

fn too_large(limit: usize) -> Problem {
    Problem::new(Code::TooLarge, format!("the body is over the limit of {limit} bytes, which also holds after gzip"))
}

impl FromRequest<Arc<App>> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Problem> {
        Self::receive(request, app, app.limits.request_bytes).await
    }
}

impl Body {
    pub async fn receive(request: Request, app: &App, limit: usize) -> Result<Self, Problem> {
        let (head, mut stream) = request.into_parts();
        let key = check_headers(&head.headers, limit)?;
        let caller = Notes::of(&head).caller.get().map(|caller| caller.name.clone()).unwrap_or_default();
        let memory = Memory { pool: app.body_memory.clone(), held: None };
        let mut body = Self { bytes: Vec::new(), limit, caller, key, memory };
        let (started, announced) = (Instant::now(), stream.size_hint().exact().map(|length| length as usize));
        loop {
            // A body earns its time as it arrives, so one that stalls or trickles is dropped early.
            let earned = app.limits.header_seconds + (body.bytes.len() / SLOWEST_BYTES_PER_SECOND) as u64;
            let seconds = earned.min(app.limits.body_seconds);
            let late = |_| Problem::new(Code::Timeout, format!("the body did not arrive within {seconds} s"));
            let Some(frame) = timeout_at(started + Duration::from_secs(seconds), stream.frame()).await.map_err(late)?
            else {
                Notes::of(&head).body_read.get_or_init(|| ());
                return Ok(body);
            };
            let frame = frame.map_err(|_| Problem::new(Code::BadRequest, "the body ended early or is badly framed"))?;
            body.extend(frame.data_ref().map_or(&[], |data| data), announced)?;
        }
    }

    fn extend(&mut self, more: &[u8], announced: Option<usize>) -> Result<(), Problem> {
        if self.bytes.len() + more.len() > self.limit {
            return Err(too_large(self.limit));
        }
        let length = self.bytes.len() + more.len();
        self.memory.cover(length)?;
        // Doubling would copy a large body over and over. But a length that is only announced must cost little.
        if let Some(announced) = announced.filter(|_| length > self.bytes.capacity()) {
            self.bytes.reserve_exact(announced.clamp(length, GROWTH * length) - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Reads a request, in which an unknown key is an error, and converts it.
    pub async fn parse<W: DeserializeOwned, T: Send + 'static>(
        self,
        app: &App,
        convert: impl FnOnce(W) -> Result<T, Invalid> + Send + 'static,
    ) -> Result<Parsed<T>, Problem> {
        self.parse_with(app, |bytes| Ok(convert(wire::read_strict(&bytes)?)?)).await
    }

    pub async fn parse_with<T: Send + 'static>(
        mut self,
        app: &App,
        parse: impl FnOnce(Vec<u8>) -> Result<T, Problem> + Send + 'static,
    ) -> Result<Parsed<T>, Problem> {
        let is_packed = self.bytes.starts_with(&GZIP_MAGIC);
        let is_small = !is_packed && self.bytes.len() <= LARGEST_INLINE;
        let work = move || {
            if is_packed {
                self.unpack()?;
            }
            let keyed = self.key.map(|key| (key, self.bytes.clone()));
            let value = parse(self.bytes)?;
            let idempotency = keyed.map(|(key, bytes)| Idempotency {
                caller: self.caller,
                key: key.0,
                digest: digest(&bytes).into(),
            });
            Ok(Parsed { value, idempotency, _memory: self.memory })
        };
        if is_small { work() } else { app.service.workers().bodies.run(work).await? }
    }

    /// Only requests that create something have a use for a key.
    pub fn without_key(self) -> Self {
        Self { key: None, ..self }
    }

    /// Measures before it keeps anything, so that a body that expands past the limit costs no memory.
    fn unpack(&mut self) -> Result<(), Problem> {
        let packed = std::mem::take(&mut self.bytes);
        let decoder = || MultiGzDecoder::new(packed.as_slice()).take(self.limit as u64 + 1);
        let broken = |error| Problem::new(Code::BadRequest, format!("the body is not valid gzip: {error}"));
        let length = io::copy(&mut decoder(), &mut io::sink()).map_err(broken)? as usize;
        if length > self.limit {
            return Err(too_large(self.limit));
        }
        self.memory.cover(length)?;
        self.bytes.reserve_exact(length);
        decoder().read_to_end(&mut self.bytes).map(drop).map_err(broken)
    }
}

/// Returns the idempotency key.
fn check_headers(headers: &HeaderMap, limit: usize) -> Result<Option<wire::Name>, Problem> {
    let length = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if length.is_some_and(|length| length > limit as u64) {
        return Err(too_large(limit));
    }
    let is_known = |coding: &[u8]| {
        ["gzip", "x-gzip", "identity"].iter().any(|known| coding.eq_ignore_ascii_case(known.as_bytes()))
    };
    if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| !is_known(coding.as_bytes())) {
        return Err(Problem::new(Code::UnsupportedEncoding, "the only Content-Encoding that is read is gzip"));
    }
    // Latin-1 keeps distinct keys distinct, even where they are not UTF-8.
    let key = headers.get("idempotency-key").map(|key| match str::from_utf8(key.as_bytes()) {
        // The header's standard makes it a quoted string, and most clients send it bare.
        Ok(text) => serde_json::from_str::<String>(text).as_deref().unwrap_or(text).parse(),
        Err(_) => key.as_bytes().iter().copied().map(char::from).collect::<String>().parse(),
    });
    Ok(key.transpose().map_err(|fault| Invalid::new("Idempotency-Key", fault))?)
}

/// Of a body that has been read once already. A retry may be serialised afresh, so spacing, the order of keys and
/// nulls do not count. Stored receipts hold this digest, so it must never change.
fn digest(body: &[u8]) -> String {
    fn drop_nulls(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            serde_json::Value::Array(entries) => entries.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    let mut value = serde_json::from_slice(body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body)).unwrap_or_default();
    drop_nulls(&mut value);
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..16])
}
