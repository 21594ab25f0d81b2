//! Accepts connections, with or without TLS, until it is told to stop.

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use hyper_util::rt::TokioTimer;

use super::App;

/// How long requests in flight get to finish.
const GRACE: Duration = Duration::from_secs(20);
const LARGEST_HEAD: usize = 64 * 1024;

pub async fn serve(
    app: Arc<App>,
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let handle = Handle::new();
    let patience = Duration::from_secs(app.limits.header_seconds);
    let mut server = axum_server::from_tcp(listener)?.handle(handle.clone()).first_request_timeout(patience);
    // Both timeouts are off by default. This one also ends connections that are idle between requests.
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(LARGEST_HEAD);
    server.http_builder().http2().timer(TokioTimer::new()).keep_alive_interval(patience);
    tokio::spawn(async move {
        stop.await;
        handle.graceful_shutdown(Some(GRACE));
    });
    let routes = super::router(app).into_make_service();
    match tls {
        Some(tls) => {
            server
                .acceptor(RustlsAcceptor::new(tls).handshake_timeout(patience).acceptor(NoDelayAcceptor))
                .serve(routes)
                .await
        }
        None => server.acceptor(NoDelayAcceptor).serve(routes).await,
    }
}
