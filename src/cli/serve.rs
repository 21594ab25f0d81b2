use std::{
    error::Error,
    io::Write,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use axum_server::tls_rustls::RustlsConfig;
use clap::Args;
use secrecy::{ExposeSecret, SecretString};

use super::demo;
use crate::{
    config::{Config, ConfigError},
    http::{self, App},
    service::{Clock, Service},
    store::{Access, Store},
    telemetry::{self, Metrics},
};

/// The flags that say where the data is.
#[derive(Args, Clone)]
pub struct StoreArgs {
    /// A TOML configuration file
    #[arg(long, short, env = "PLIMSOLL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// postgres://... or sqlite://PATH [default: a SQLite file in the data directory]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Where the default SQLite file is [default: ~/.local/share/plimsoll]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(Args)]
#[command(after_help = "Examples:
  plimsoll serve --demo
  plimsoll serve --config plimsoll.toml --database-url postgres://plimsoll@db/plimsoll")]
pub struct ServeArgs {
    /// The address to listen on [default: 127.0.0.1:8080]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
    /// Serve a small made-up fleet from a temporary store
    #[arg(long, conflicts_with_all = ["database_url", "data_dir"])]
    demo: bool,
    /// Listen beyond loopback even though there are no tokens
    #[arg(long)]
    allow_unauthenticated: bool,
}

impl StoreArgs {
    /// The configuration with these flags applied, and the URL of its store.
    pub fn load(self) -> Result<(Config, Option<SecretString>), ConfigError> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_string_lossy().into())));
        let mut config = Config::load(self.config.as_deref(), variables)?;
        let data_home = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let default_dir =
            data_home.or_else(|| Some(std::env::home_dir()?.join(".local/share"))).map(|home| home.join("plimsoll"));
        let file =
            self.data_dir.or(config.data_dir.take()).or(default_dir).map(|dir| sqlite_url(dir.join("plimsoll.db")));
        let url = self.database_url.map(SecretString::from).or(config.database_url.take()).or(file);
        Ok((config, url))
    }
}

pub const NO_STORE: &str = "there is no home directory to keep data in; give --database-url or --data-dir";

fn sqlite_url(file: PathBuf) -> SecretString {
    format!("sqlite://{}", file.display()).into()
}

pub fn run(args: ServeArgs) -> Result<(), Box<dyn Error>> {
    let (mut config, url) = args.store.clone().load()?;
    config.listen = args.listen.unwrap_or(config.listen);
    config.allow_unauthenticated |= args.allow_unauthenticated;
    let scratch = args.demo.then(|| tempfile::Builder::new().prefix("plimsoll-demo-").tempdir()).transpose()?;
    let url = scratch.as_ref().map(|dir| sqlite_url(dir.path().join("demo.db"))).or(url).ok_or(NO_STORE)?;
    telemetry::start_logging(&config.log)?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().on_thread_park(telemetry::flush_log).build()?;
    let served = runtime.block_on(serve(config, url, args.demo, args.store));
    // What is still running is a question whose caller has gone, or a chore that the next start makes up for.
    runtime.shutdown_background();
    telemetry::flush_log();
    served
}

async fn serve(config: Config, url: SecretString, is_demo: bool, source: StoreArgs) -> Result<(), Box<dyn Error>> {
    #[cfg(unix)]
    let (mut hang_ups, _oversized) = {
        use tokio::signal::unix::{SignalKind, signal};
        // With a handler, a write past the limit on a file's size fails instead of ending the process.
        (signal(SignalKind::hangup())?, signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?)
    };
    let mut stop = Box::pin(stop_signal()?);
    let cannot_listen = |error: std::io::Error| format!("cannot listen on {}: {error}", config.listen);
    let address = config.listen.to_socket_addrs().map_err(cannot_listen)?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or("the address to listen on does not resolve")?;
    let access = http::Access::new(&config, address)?;
    let tls = match &config.tls {
        Some(tls) => Some(RustlsConfig::from_config(http::load_tls(tls).await?)),
        None => None,
    };
    // Opening can wait for as long as another replica's migration takes.
    let (store, description) = tokio::select! {
        opened = Store::open(url.expose_secret(), Access::Serve, config.database_connections) => opened?,
        () = &mut stop => return Ok(()),
    };
    let metrics = Arc::new(Metrics::new());
    let waiting_requests = config.limits.waiting_requests;
    let service = Service::new(store.clone(), metrics.clone(), Clock::System, config.history, waiting_requests);
    if is_demo {
        demo::fill(&service).await?;
    }
    let listener = bind(address).map_err(cannot_listen)?;
    let base = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    tracing::info!(address = base, store = description, tokens = config.tokens.len(), "listening");
    if is_demo {
        // Nobody may be reading, and that is no reason to stop.
        let _ = writeln!(std::io::stdout(), "{}", demo::welcome(&base));
    }

    let app = Arc::new(App::new(service, metrics, access, config.limits, config.default_policy()?));
    let loading = app.clone();
    tokio::spawn(async move {
        loading.service.load_pools().await;
        loading.is_loaded.store(true, Ordering::Relaxed);
    });
    #[cfg(unix)]
    tokio::spawn({
        let (app, tls) = (app.clone(), tls.clone());
        async move {
            while hang_ups.recv().await.is_some() {
                match reload(source.clone(), &app, tls.as_ref()).await {
                    Ok(tokens) => tracing::info!(tokens, "reloaded"),
                    Err(error) => {
                        tracing::error!(error, "the reload failed, and what it could not read stays as it was")
                    }
                }
            }
        }
    });
    http::serve(app, listener, tls, stop).await?;
    store.close().await;
    tracing::info!("stopped");
    Ok(())
}

/// Reads the tokens again, and then the certificate, which must not hold up a revocation. Returns how many tokens.
async fn reload(source: StoreArgs, app: &App, tls: Option<&RustlsConfig>) -> Result<usize, String> {
    let (config, _) = source.load().map_err(|error| error.to_string())?;
    app.access.replace_tokens(&config.tokens);
    match (tls, &config.tls) {
        (Some(tls), Some(files)) => tls.reload_from_config(http::load_tls(files).await?),
        (None, None) => {}
        _ => return Err("turning TLS on or off needs a restart".into()),
    }
    Ok(config.tokens.len())
}

/// With a longer backlog than the standard library's, for bursts of new connections.
fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4()? } else { tokio::net::TcpSocket::new_v6()? };
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(4096)?.into_std()
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping once the requests in flight are answered");
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
