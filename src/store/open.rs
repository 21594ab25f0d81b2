//! Opens a store from its URL, and brings its tables up to date.

use std::{
    fs::{self, File, TryLockError},
    path::Path,
    sync::Arc,
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection,
    migrate::{MigrateError, Migrator},
    postgres::PgPoolOptions,
    sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Backend, Store, StoreError, postgres_url, tunnel::Tunnel};

static POSTGRES_MIGRATIONS: Migrator = sqlx::migrate!("migrations/postgres");
static SQLITE_MIGRATIONS: Migrator = sqlx::migrate!("migrations/sqlite");

/// A connection that has been idle for longer may have outlived its server, so it is tested before use.
const TRUSTED_IDLE: Duration = Duration::from_millis(100);
/// After a failover, idle connections lead nowhere, and a request must get past them within its own deadline.
const IDLE_TEST_TIMEOUT: Duration = Duration::from_millis(500);

/// A frozen replica must not hold a pool's lock for long, and an acknowledged write must be on disk and on any
/// synchronous standby, whatever the server's default is or becomes. The fenced append relies on seeing the row that it
/// waited for.
const SESSION: &str = "
    SET lock_timeout = '3s';
    SET idle_in_transaction_session_timeout = '4s';
    SET statement_timeout = '300s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Creates and migrates. A SQLite file is locked against other servers.
    Serve,
    /// Changes nothing, and can run beside a server.
    Inspect,
}

impl Store {
    /// Also returns a description that is safe to log.
    pub async fn open(url: &str, access: Access, connections: u32) -> Result<(Self, String), StoreError> {
        let (backend, description) = match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => postgres(url, access, connections).await?,
            Some(("sqlite", path)) => sqlite(Path::new(path.strip_prefix("//").unwrap_or(path)), access).await?,
            _ => return Err(StoreError::Setup("the database URL must begin with postgres:// or sqlite://".into())),
        };
        Ok((Self(Arc::new(backend)), description))
    }

    /// Waits for connections in use, and lets SQLite fold its write-ahead log into the file.
    pub async fn close(&self) {
        let closing = async {
            match &*self.0 {
                Backend::Postgres { pool, .. } => pool.close().await,
                Backend::Sqlite { pool, .. } => pool.close().await,
            }
        };
        // All that was acknowledged is durable already, so a database that hangs is not worth waiting for.
        let _ = tokio::time::timeout(Duration::from_secs(3), closing).await;
    }
}

async fn postgres(url: &str, access: Access, connections: u32) -> Result<(Backend, String), StoreError> {
    let mut settings = postgres_url::read(url, |name| std::env::var(name).ok()).map_err(StoreError::Setup)?;
    let name = settings.options.get_application_name().unwrap_or("plimsoll").to_owned();
    settings.options = settings.options.application_name(&name).disable_statement_logging();
    let description = format!("Postgres at {}:{}", settings.options.get_host(), settings.options.get_port());
    let unreachable =
        |cause: &dyn std::fmt::Display| StoreError::Setup(format!("cannot connect to {description}: {cause}"));
    let connecting = tokio::time::timeout(settings.connect_timeout, async {
        let (tunnel, options) = match &settings.roots {
            Some(roots) => Tunnel::open(&settings, roots).await.map(|(tunnel, options)| (Some(tunnel), options))?,
            // Or the driver would take `system` for the name of a file.
            None => (None, settings.options.clone().ssl_root_cert_from_pem(Vec::new())),
        };
        Ok::<_, sqlx::Error>((options.connect().await?, options, tunnel))
    });
    let (mut connection, options, tunnel) =
        connecting.await.map_err(|_| unreachable(&"no answer"))?.map_err(|error| unreachable(&error))?;
    if access == Access::Serve {
        // On a connection of its own, because a failed migration keeps its advisory lock until the session ends.
        POSTGRES_MIGRATIONS.run_direct(None, &mut connection, false).await.map_err(migration_failed)?;
    }
    connection.close().await?;
    let pool = PgPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(Duration::from_secs(2))
        .test_before_acquire(false)
        .before_acquire(|connection, metadata| {
            Box::pin(async move {
                if metadata.idle_for > TRUSTED_IDLE {
                    tokio::time::timeout(IDLE_TEST_TIMEOUT, connection.ping())
                        .await
                        .map_err(std::io::Error::from)??;
                }
                Ok(true)
            })
        })
        .after_connect(|connection, _| {
            Box::pin(async move { sqlx::Executor::execute(connection, SESSION).await.map(drop) })
        })
        .connect_lazy_with(options);
    Ok((Backend::Postgres { pool, _tunnel: tunnel }, description))
}

async fn sqlite(path: &Path, access: Access) -> Result<(Backend, String), StoreError> {
    let description = format!("SQLite at {}", path.display());
    if path.file_name().is_none_or(|name| name == ":memory:" || name.to_string_lossy().contains('?')) {
        return Err(StoreError::Setup("a SQLite URL is sqlite://PATH: the path of a file, with no options".into()));
    }
    let options = SqliteConnectOptions::new().filename(path).disable_statement_logging();
    let (options, lock) = match access {
        Access::Inspect => (options.read_only(true), None),
        Access::Serve => {
            // With NORMAL, a power cut can take acknowledged commits out of the write-ahead log.
            let durable = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
            // On macOS a plain fsync stops at the drive's cache.
            let durable = durable.pragma("fullfsync", "on");
            let flat = durable.auto_vacuum(SqliteAutoVacuum::None).pragma("journal_size_limit", "8388608");
            (flat.create_if_missing(true), Some(lock(path)?))
        }
    };
    let cannot_open = |error| StoreError::Setup(format!("cannot open {description}: {error}"));
    let pool = SqlitePoolOptions::new().max_connections(8).test_before_acquire(false);
    let pool = pool.connect_with(options).await.map_err(cannot_open)?;
    if access == Access::Serve {
        SQLITE_MIGRATIONS.run(&pool).await.map_err(migration_failed)?;
    }
    Ok((Backend::Sqlite { pool, writer: Arc::default(), _lock: lock }, description))
}

/// Locks a file beside the database. Closing any handle of the database itself would drop SQLite's own locks.
fn lock(path: &Path) -> Result<File, StoreError> {
    let failed = |error: std::io::Error| StoreError::Setup(format!("cannot use {}: {error}", path.display()));
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
    let mut name = fs::canonicalize(path).unwrap_or_else(|_| path.into()).into_os_string();
    name.push(".lock");
    let file = File::options().create(true).append(true).open(name).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(failed(error)),
        Err(TryLockError::WouldBlock) => Err(StoreError::Setup(format!(
            "{} is already in use by another plimsoll process; a SQLite file serves one process, so use Postgres for replicas",
            path.display()
        ))),
    }
}

fn migration_failed(error: MigrateError) -> StoreError {
    StoreError::Setup(match error {
        MigrateError::VersionMissing(version) => {
            format!("the database has migration {version}, which needs a newer release")
        }
        error => format!("cannot migrate the database: {error}"),
    })
}
