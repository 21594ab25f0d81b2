//! A pool's lock. In Postgres it is an advisory lock, which queues replicas fairly where a row lock does not. It
//! only saves them from deciding in vain: what keeps the log whole is that an append names its base.

use std::time::Duration;

use sha2::{Digest, Sha256};
use sqlx::{AssertSqlSafe, query, query_scalar, raw_sql};

use super::{
    Store, StoreError,
    connection::{Lease, Raw, sql},
};

/// Long enough for another replica to take in the largest report.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Well within the time after which Postgres ends an idle transaction.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
const LOCK_NOT_AVAILABLE: &str = "55P03";

/// Makes other replicas wait. It ends with an append or a release, or within seconds if its replica freezes.
pub struct Turn {
    pub(super) lease: Lease,
}

/// Replicas of different releases must agree on it.
pub(super) fn lock_key(pool: &str) -> i64 {
    let digest = Sha256::digest(pool);
    i64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

impl Store {
    /// Waits for as long as the database answers and the replicas ahead are at work.
    pub async fn take_turn(&self, pool: &str) -> Result<Turn, StoreError> {
        self.watched(LONGEST_WAIT, async {
            loop {
                if let Some(turn) = self.promptly(0, self.queue_for_turn(pool)).await? {
                    return Ok(turn);
                }
            }
        })
        .await
    }

    /// `None` if the lock's timeout came first. Waiting in such rounds tells a busy pool from a dead connection.
    async fn queue_for_turn(&self, pool: &str) -> Result<Option<Turn>, StoreError> {
        let mut lease = self.writer().await?;
        if let Raw::Postgres(connection) = lease.raw() {
            let locking = format!(
                "BEGIN; SET LOCAL lock_timeout = '2s'; SELECT pg_advisory_xact_lock('{}'::bigint)",
                lock_key(pool)
            );
            match raw_sql(AssertSqlSafe(locking)).execute(&mut **connection).await {
                Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(LOCK_NOT_AVAILABLE) => {
                    return lease.end(false).await.map(|()| None);
                }
                locked => locked?,
            };
        } else {
            lease.begin().await?;
        }
        Ok(Some(Turn { lease }))
    }

    /// Keeps the turn, if there is one, for as long as `work` takes.
    pub async fn holding<T>(&self, turn: Option<&mut Turn>, work: impl Future<Output = T>) -> T {
        let Some(turn) = turn else { return work.await };
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(result) = tokio::time::timeout(HEARTBEAT_EVERY, &mut work).await {
                return result;
            }
            let heartbeat = async { Ok(sql!(turn.lease, execute, query("SELECT 1"))?) };
            if self.promptly(0, heartbeat).await.is_err() {
                // The turn is lost, which the append or release will report.
                return work.await;
            }
        }
    }

    pub async fn release(&self, turn: Turn) -> Result<(), StoreError> {
        self.promptly(0, turn.lease.end(false)).await
    }
}

impl Lease {
    /// For a transaction that has taken no turn. False if it is another's.
    pub(super) async fn try_lock(&mut self, pool: &str) -> Result<bool, StoreError> {
        let Raw::Postgres(connection) = self.raw() else { return Ok(true) };
        let attempt = query_scalar("SELECT pg_try_advisory_xact_lock($1)").bind(lock_key(pool));
        Ok(attempt.fetch_one(&mut **connection).await?)
    }
}
