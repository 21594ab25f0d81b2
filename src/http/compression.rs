//! Packs large replies with gzip for callers who take it.

use axum::http::{HeaderMap, HeaderValue, Request, header::ACCEPT_ENCODING};
use tower::util::MapRequest;
use tower_http::{
    CompressionLevel,
    compression::{Compression, predicate::SizeAbove},
};

const SMALLEST_COMPRESSED: u64 = 16 * 1024;

type Compressing<S, B> = MapRequest<Compression<S, SizeAbove>, fn(Request<B>) -> Request<B>>;

pub(super) fn compressing<S, B>(service: S) -> Compressing<S, B> {
    let compression = Compression::new(service).quality(CompressionLevel::Fastest);
    MapRequest::new(compression.compress_when(SizeAbove::new(SMALLEST_COMPRESSED)), settle_encoding)
}

/// Leaves gzip or nothing to negotiate. A caller who ruled out both would get a 406 for a write that has committed.
fn settle_encoding<B>(mut request: Request<B>) -> Request<B> {
    let headers = request.headers_mut();
    if takes_gzip(headers) {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    } else {
        headers.remove(ACCEPT_ENCODING);
    }
    request
}

fn takes_gzip(headers: &HeaderMap) -> bool {
    let weight_of = |wanted: &str| {
        let lines = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|line| line.to_str().ok());
        lines.flat_map(|line| line.split(',')).find_map(|offer| {
            let (coding, weight) = offer.split_once(';').unwrap_or((offer, "q=1"));
            let weight = || weight.trim().trim_start_matches(['q', 'Q', '=']).parse().unwrap_or(0.0_f32);
            coding.trim().eq_ignore_ascii_case(wanted).then(weight)
        })
    };
    ["gzip", "x-gzip", "*"].into_iter().find_map(weight_of).is_some_and(|weight| weight > 0.0)
}
