//! One connection of either backend, and deadlines for what is done on it.

use std::time::Duration;

use sqlx::{Postgres, Sqlite, pool::PoolConnection};
use tokio::{sync::OwnedMutexGuard, time};

use super::{Backend, Store, StoreError};

/// A request must hear within five seconds that the database is away.
const PROMPT: Duration = Duration::from_millis(3500);
const PING: Duration = Duration::from_millis(2500);
const PING_EVERY: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(300);
const BYTES_PER_SECOND: usize = 1 << 20;

pub(super) enum Raw {
    Postgres(PoolConnection<Postgres>),
    Sqlite(PoolConnection<Sqlite>),
}

/// Unless it is given back, the connection is closed: after an error or a timeout it may be inside a transaction,
/// or lead nowhere.
pub(super) struct Lease {
    raw: Option<Raw>,
    _writer: Option<OwnedMutexGuard<()>>,
}

impl Lease {
    pub fn raw(&mut self) -> &mut Raw {
        self.raw.as_mut().expect("a lease holds its connection until it ends")
    }

    pub fn give_back(mut self) {
        self.raw = None;
    }

    pub async fn begin(&mut self) -> Result<(), StoreError> {
        match self.raw() {
            Raw::Postgres(connection) => {
                sqlx::raw_sql("BEGIN ISOLATION LEVEL READ COMMITTED").execute(&mut **connection).await?;
            }
            Raw::Sqlite(connection) => {
                sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut **connection).await?;
            }
        }
        Ok(())
    }

    /// Postgres counts the time in which a statement arrives as idle, and ends a transaction that idles.
    pub async fn expect_upload(&mut self, bytes: usize) -> Result<(), StoreError> {
        if let (Raw::Postgres(connection), true) = (self.raw(), bytes >= BYTES_PER_SECOND) {
            sqlx::raw_sql("SET LOCAL idle_in_transaction_session_timeout = '300s'").execute(&mut **connection).await?;
        }
        Ok(())
    }

    pub async fn end(mut self, commit: bool) -> Result<(), StoreError> {
        sql!(self, execute, sqlx::query(if commit { "COMMIT" } else { "ROLLBACK" }))?;
        self.give_back();
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match self.raw.take() {
            Some(Raw::Postgres(connection)) => drop(connection.detach()),
            Some(Raw::Sqlite(connection)) => drop(connection.detach()),
            None => {}
        }
    }
}

/// Runs a query whose text suits both backends. `execute` gives the number of rows changed.
macro_rules! sql {
    ($lease:expr, execute, $query:expr) => {
        match $lease.raw() {
            $crate::store::connection::Raw::Postgres(it) => {
                $query.execute(&mut **it).await.map(|done| done.rows_affected())
            }
            $crate::store::connection::Raw::Sqlite(it) => {
                $query.execute(&mut **it).await.map(|done| done.rows_affected())
            }
        }
    };
    ($lease:expr, $fetch:ident, $query:expr) => {
        match $lease.raw() {
            $crate::store::connection::Raw::Postgres(it) => $query.$fetch(&mut **it).await,
            $crate::store::connection::Raw::Sqlite(it) => $query.$fetch(&mut **it).await,
        }
    };
}
pub(super) use sql;

/// Runs one query that only reads, on a connection of its own.
macro_rules! read {
    ($store:expr, $fetch:ident, $query:expr) => {
        async {
            let mut lease = $store.reader().await?;
            let rows = $crate::store::connection::sql!(lease, $fetch, $query)?;
            lease.give_back();
            Ok::<_, $crate::store::StoreError>(rows)
        }
    };
}
pub(super) use read;

impl Store {
    pub async fn ping(&self) -> Result<(), StoreError> {
        let answer = read!(self, fetch_optional, sqlx::query_scalar::<_, i64>("SELECT revision FROM pools LIMIT 1"));
        time::timeout(PING, answer).await.map_err(|_| StoreError::Timeout)?.map(drop)
    }

    pub(super) async fn reader(&self) -> Result<Lease, StoreError> {
        let raw = match &*self.0 {
            Backend::Postgres { pool, .. } => Raw::Postgres(pool.acquire().await?),
            Backend::Sqlite { pool, .. } => Raw::Sqlite(pool.acquire().await?),
        };
        Ok(Lease { raw: Some(raw), _writer: None })
    }

    pub(super) async fn writer(&self) -> Result<Lease, StoreError> {
        let turn = match &*self.0 {
            Backend::Postgres { .. } => None,
            Backend::Sqlite { writer, .. } => Some(writer.clone().lock_owned().await),
        };
        let mut lease = self.reader().await?;
        lease._writer = turn;
        Ok(lease)
    }

    /// For work that moves about `bytes` of data.
    pub(super) async fn promptly<T>(
        &self,
        bytes: usize,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        match (&*self.0, bytes / BYTES_PER_SECOND) {
            // A file does not go away, but its one writer may be busy with another pool's checkpoint.
            (Backend::Sqlite { .. }, _) => self.patiently(work).await,
            (_, 0) => time::timeout(PROMPT, work).await.map_err(|_| StoreError::Timeout)?,
            (_, seconds) => self.watched(PROMPT + Duration::from_secs(seconds as u64), work).await,
        }
    }

    /// For work of any size. It is given up as soon as the database stops answering.
    pub(super) async fn patiently<T>(
        &self,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.watched(LONGEST, work).await
    }

    pub(super) async fn watched<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let watch = async {
            loop {
                time::sleep(PING_EVERY).await;
                if let Err(error) = self.ping().await {
                    break error;
                }
            }
        };
        tokio::select! {
            biased;
            result = time::timeout(limit, work) => result.map_err(|_| StoreError::Timeout)?,
            error = watch => Err(error),
        }
    }
}
