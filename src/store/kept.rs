//! Keeps the Postgres connection that was used last. The pool would test it on its return, which doubles the round
//! trips of a busy keeper, and would hand out its connections in turn, each to a backend whose caches are cold.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use sqlx::{Connection, PgConnection, PgPool, Postgres, pool::PoolConnection};

/// A connection that has been idle for longer may have outlived its server, so it is tested before use.
const TRUSTED_IDLE: Duration = Duration::from_millis(100);
/// After a failover, idle connections lead nowhere, and a request must get past them within its own deadline.
const IDLE_TEST_TIMEOUT: Duration = Duration::from_millis(500);
/// The pool ends a connection that has grown old only as it returns, so this often one is let through.
const RETURN_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Kept(Mutex<Slot>);

#[derive(Default)]
struct Slot {
    connection: Option<(PoolConnection<Postgres>, Instant)>,
    keeping_since: Option<Instant>,
}

impl Kept {
    /// It is kept only while the pool has another to give, so that nobody waits for this one.
    pub fn offer(&self, connection: PoolConnection<Postgres>, pool: &PgPool) {
        let (now, mut slot) = (Instant::now(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if now - *slot.keeping_since.get_or_insert(now) > RETURN_EVERY {
            *slot = Slot::default();
        } else if !pool.is_closed() && (pool.num_idle() > 0 || pool.size() < pool.options().get_max_connections()) {
            slot.connection = Some((connection, now));
        }
    }

    /// With the time for which it has been idle.
    pub fn take(&self) -> Option<(PoolConnection<Postgres>, Duration)> {
        let (connection, since) = self.0.lock().unwrap_or_else(PoisonError::into_inner).connection.take()?;
        Some((connection, since.elapsed()))
    }
}

pub(super) async fn test_if_idle(connection: &mut PgConnection, idle_for: Duration) -> Result<(), sqlx::Error> {
    if idle_for > TRUSTED_IDLE {
        tokio::time::timeout(IDLE_TEST_TIMEOUT, connection.ping()).await.map_err(std::io::Error::from)??;
    }
    Ok(())
}
