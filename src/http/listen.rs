//! Accepts connections, with or without TLS, until it is told to stop.

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use axum_server::{
    Handle,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use hyper_util::rt::TokioTimer;

use super::{App, connection::Doorman, layers};
use crate::config::Tls;

/// How long requests in flight get to finish.
const GRACE: Duration = Duration::from_secs(20);
/// What is read before a request's head must have ended. One read can overshoot it, so its size is checked again.
pub(super) const LARGEST_HEAD: usize = 64 * 1024;

pub async fn load_tls(Tls { certificate, key }: &Tls) -> Result<Arc<rustls::ServerConfig>, String> {
    let loaded = RustlsConfig::from_pem_file(certificate, key).await.map_err(|error| {
        format!("cannot load the TLS certificate {} and key {}: {error}", certificate.display(), key.display())
    })?;
    let mut settings = rustls::ServerConfig::clone(&loaded.get_inner());
    settings.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(settings))
}

pub async fn serve(
    app: Arc<App>,
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let handle = Handle::new();
    let [patience, idle] = [app.limits.header_seconds, app.limits.idle_seconds].map(Duration::from_secs);
    // An HTTP/2 client can hold a connection, or a reply, in ways that none of these timeouts sees.
    let mut server =
        axum_server::from_tcp(listener)?.http1_only().handle(handle.clone()).first_request_timeout(patience);
    // This timeout is off by default. It runs from the end of one request to the end of the next one's headers.
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(idle).max_buf_size(LARGEST_HEAD);
    let stopping = app.clone();
    tokio::spawn(async move {
        stop.await;
        stopping.service.stop_waiting();
        handle.graceful_shutdown(Some(GRACE));
    });
    let connections = affordable_connections(app.limits.connections);
    let doorman = Doorman::new(connections, idle, tls.is_some(), app.metrics.refused_connections.clone());
    let routes = layers::router(app).into_make_service();
    let Some(tls) = tls else { return server.acceptor(doorman).serve(routes).await };
    server.acceptor(RustlsAcceptor::new(tls).handshake_timeout(patience).acceptor(doorman)).serve(routes).await
}

/// Raises the limit on open files as far as it may. Clients must never take the files that the database needs.
#[cfg(unix)]
fn affordable_connections(wanted: usize) -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const OWN_FILES: u64 = 1200;
    let (files, needed) = (getrlimit(Resource::Nofile), wanted as u64 + OWN_FILES);
    if files.current.is_some_and(|current| current < needed) {
        let current = Some(files.maximum.map_or(needed, |maximum| maximum.min(needed)));
        // A refusal shows in the limit that is read next.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..files });
    }
    let files = getrlimit(Resource::Nofile).current.unwrap_or(needed);
    let affordable = wanted.min((files - OWN_FILES.min(files / 4)).try_into().unwrap_or(wanted));
    if affordable < wanted {
        tracing::warn!(files, connections = affordable, "the limit on open files allows fewer than limits.connections");
    }
    affordable
}

#[cfg(not(unix))]
fn affordable_connections(wanted: usize) -> usize {
    wanted
}
