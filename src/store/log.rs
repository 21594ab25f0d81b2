//! Each pool's log and checkpoints. An append names the head that it extends, and fails if that has moved.

use sqlx::{query, query_as, query_scalar};

use super::{
    Store, StoreError, Turn,
    connection::{Lease, Raw, read, sql},
    turn::lock_key,
};
use crate::model::{Name, Time, limits};

/// A point in a pool's history. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub revision: u64,
    /// Random, so that two histories of equal length differ.
    pub stamp: i64,
}

impl From<(i64, i64)> for Head {
    fn from((revision, stamp): (i64, i64)) -> Self {
        Self { revision: revision as u64, stamp }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub base: Head,
    pub head: Head,
    pub at: Time,
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub head: Head,
    pub at: Time,
    pub payload: Vec<u8>,
}

pub struct Append {
    pub entry: Entry,
    /// The clusters that join the pool (true) or leave it, in order.
    pub clusters: Vec<(Name, bool)>,
    /// Given if the entry starts or ends the pool's use.
    pub in_use: Option<bool>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Appended {
    Done,
    /// The pool is no longer at the entry's base, or it is another replica's turn.
    Stale,
    ClusterTaken {
        cluster: Name,
        pool: Name,
    },
    TooManyPools,
}

/// Binds an entry as $1 to $7.
macro_rules! with_entry {
    ($text:expr, $pool:expr, $entry:expr) => {
        query($text)
            .bind($pool)
            .bind($entry.head.revision as i64)
            .bind($entry.head.stamp)
            .bind($entry.base.revision as i64)
            .bind($entry.base.stamp)
            .bind($entry.at)
            .bind($entry.payload.as_slice())
    };
}

impl Store {
    /// In name order.
    pub async fn pools(&self) -> Result<Vec<Name>, StoreError> {
        let names =
            read!(self, fetch_all, query_scalar::<_, String>("SELECT name FROM pools WHERE in_use ORDER BY name"));
        Ok(self.promptly(0, names).await?.into_iter().map(Into::into).collect())
    }

    /// It rises with every append to any pool.
    pub async fn sum_of_revisions(&self) -> Result<i64, StoreError> {
        const TEXT: &str = "SELECT CAST(coalesce(sum(revision), 0) AS bigint) FROM pools";
        self.promptly(0, read!(self, fetch_one, query_scalar(TEXT))).await
    }

    pub async fn pool_of(&self, cluster: &str) -> Result<Option<Name>, StoreError> {
        const TEXT: &str = "SELECT pool FROM clusters WHERE name = $1";
        let pool = read!(self, fetch_optional, query_scalar::<_, String>(TEXT).bind(cluster));
        Ok(self.promptly(0, pool).await?.map(Into::into))
    }

    pub async fn head(&self, pool: &str) -> Result<Head, StoreError> {
        const TEXT: &str = "SELECT revision, stamp FROM pools WHERE name = $1";
        let row = self.promptly(0, read!(self, fetch_optional, query_as::<_, (i64, i64)>(TEXT).bind(pool))).await?;
        Ok(row.map(Head::from).unwrap_or_default())
    }

    /// The entries after `revision`, in order. Compaction may have removed the first of them.
    pub async fn entries(&self, pool: &str, revision: u64) -> Result<Vec<Entry>, StoreError> {
        Ok(self.news(pool, revision, None).await?.1)
    }

    /// The same after the pool's head, in one round trip, since other replicas wait for as long as a turn lasts.
    pub async fn news(
        &self,
        pool: &str,
        revision: u64,
        turn: Option<&mut Turn>,
    ) -> Result<(Head, Vec<Entry>), StoreError> {
        const TEXT: &str = "SELECT base_revision, base_stamp, revision, stamp, at, payload FROM log
                            WHERE pool = $1 AND revision > $2
                            UNION ALL SELECT 0, 0, revision, stamp, 0, NULL FROM pools WHERE name = $1";
        type Row = (i64, i64, i64, i64, Time, Option<Vec<u8>>);
        let rows = self.patiently(async {
            match turn {
                Some(turn) => {
                    Ok(sql!(turn.lease, fetch_all, query_as::<_, Row>(TEXT).bind(pool).bind(revision as i64))?)
                }
                None => read!(self, fetch_all, query_as::<_, Row>(TEXT).bind(pool).bind(revision as i64)).await,
            }
        });
        let (mut latest, mut entries) = (Head::default(), Vec::new());
        for (base_revision, base_stamp, revision, stamp, at, payload) in rows.await? {
            let (base, head) = ((base_revision, base_stamp).into(), (revision, stamp).into());
            match payload {
                Some(payload) => entries.push(Entry { base, head, at, payload }),
                None => latest = head,
            }
        }
        entries.sort_unstable_by_key(|entry| entry.head.revision);
        Ok((latest, entries))
    }

    /// After an error it is not known whether the entry was stored.
    pub async fn append(&self, pool: &str, append: &Append, turn: Option<Turn>) -> Result<Appended, StoreError> {
        let bytes = append.entry.payload.len();
        self.promptly(bytes, async {
            let mut lease = match turn {
                Some(turn) => turn.lease,
                None => {
                    let mut lease = self.writer().await?;
                    if let Some(outcome) = append_in_one_statement(&mut lease, pool, append).await? {
                        lease.give_back();
                        return Ok(outcome);
                    }
                    lease.begin().await?;
                    if !lease.try_lock(pool).await? {
                        return lease.end(false).await.map(|()| Appended::Stale);
                    }
                    lease
                }
            };
            lease.expect_upload(bytes).await?;
            let outcome = match append_in_one_statement(&mut lease, pool, append).await? {
                Some(outcome) => outcome,
                None => append_in_transaction(&mut lease, pool, append).await?,
            };
            lease.end(outcome == Appended::Done).await?;
            Ok(outcome)
        })
        .await
    }

    /// Returns once all that the pool's log shows is as durable as an acknowledged append. A commit that waited in vain
    /// for a standby becomes visible when its session ends, and only a later commit that writes waits for it again.
    pub async fn confirm(&self, pool: &str) -> Result<(), StoreError> {
        self.promptly(0, async {
            let mut lease = self.writer().await?;
            sql!(lease, execute, query("UPDATE pools SET stamp = stamp WHERE name = $1").bind(pool))?;
            lease.give_back();
            Ok(())
        })
        .await
    }

    /// The newest that was taken no later than `time`.
    pub async fn checkpoint(&self, pool: &str, time: Time) -> Result<Option<Checkpoint>, StoreError> {
        const TEXT: &str = "SELECT revision, stamp, at, payload FROM checkpoints WHERE pool = $1 AND at <= $2 ORDER BY revision DESC LIMIT 1";
        let row = read!(self, fetch_optional, query_as::<_, (i64, i64, Time, Vec<u8>)>(TEXT).bind(pool).bind(time));
        Ok(self.patiently(row).await?.map(|(revision, stamp, at, payload)| Checkpoint {
            head: (revision, stamp).into(),
            at,
            payload,
        }))
    }

    pub async fn checkpoint_revision(&self, pool: &str) -> Result<u64, StoreError> {
        const TEXT: &str = "SELECT max(revision) FROM checkpoints WHERE pool = $1";
        let revision =
            self.promptly(0, read!(self, fetch_one, query_scalar::<_, Option<i64>>(TEXT).bind(pool))).await?;
        Ok(revision.unwrap_or(0) as u64)
    }

    /// Stores a checkpoint, if its head is in the log, and drops all that is older than the one before it. What
    /// lies between the two lets a lagging replica catch up without a reload.
    pub async fn compact(&self, pool: &str, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        const SAVE: &str = "INSERT INTO checkpoints (pool, revision, stamp, at, payload)
                            SELECT pool, revision, stamp, $4, $5 FROM log WHERE pool = $1 AND revision = $2 AND stamp = $3
                            ON CONFLICT DO NOTHING";
        const PREVIOUS: &str = "SELECT max(revision) FROM checkpoints WHERE pool = $1 AND revision < $2";
        let Checkpoint { head, at, payload } = checkpoint;
        let revision = head.revision as i64;
        self.patiently(async {
            let mut lease = self.writer().await?;
            lease.begin().await?;
            lease.expect_upload(payload.len()).await?;
            let saved = sql!(
                lease,
                execute,
                query(SAVE).bind(pool).bind(revision).bind(head.stamp).bind(at).bind(payload.as_slice())
            )?;
            let previous = sql!(lease, fetch_one, query_scalar::<_, Option<i64>>(PREVIOUS).bind(pool).bind(revision))?;
            if let Some(previous) = previous.filter(|_| saved == 1) {
                const DROP_ENTRIES: &str = "DELETE FROM log WHERE pool = $1 AND revision <= $2";
                const DROP_CHECKPOINTS: &str = "DELETE FROM checkpoints WHERE pool = $1 AND revision < $2";
                for text in [DROP_ENTRIES, DROP_CHECKPOINTS] {
                    sql!(lease, execute, query(text).bind(pool).bind(previous))?;
                }
            }
            lease.end(true).await
        })
        .await
    }
}

/// The usual append, in one round trip. `None` if this one needs more.
async fn append_in_one_statement(
    lease: &mut Lease,
    pool: &str,
    append: &Append,
) -> Result<Option<Appended>, StoreError> {
    const TEXT: &str = "
        WITH head AS (
            UPDATE pools SET revision = $2, stamp = $3
            WHERE name = $1 AND revision = $4 AND stamp = $5 AND pg_try_advisory_xact_lock($8) RETURNING name
        )
        INSERT INTO log (pool, revision, stamp, base_revision, base_stamp, at, payload)
        SELECT name, $2, $3, $4, $5, $6, $7 FROM head";
    let is_plain = append.clusters.is_empty() && append.in_use.is_none() && append.entry.base.revision > 0;
    let (Raw::Postgres(connection), true) = (lease.raw(), is_plain) else { return Ok(None) };
    let done = with_entry!(TEXT, pool, append.entry).bind(lock_key(pool)).execute(&mut **connection).await?;
    Ok(Some(if done.rows_affected() == 1 { Appended::Done } else { Appended::Stale }))
}

async fn append_in_transaction(lease: &mut Lease, pool: &str, append: &Append) -> Result<Appended, StoreError> {
    const CREATE: &str =
        "INSERT INTO pools (name, revision, stamp, in_use) VALUES ($1, 0, 0, false) ON CONFLICT DO NOTHING";
    const ADVANCE: &str = "UPDATE pools SET revision = $2, stamp = $3, in_use = coalesce($6, in_use) WHERE name = $1 AND revision = $4 AND stamp = $5";
    const INSERT: &str = "INSERT INTO log (pool, revision, stamp, base_revision, base_stamp, at, payload) VALUES ($1, $2, $3, $4, $5, $6, $7)";
    const JOIN: &str = "INSERT INTO clusters (name, pool) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET pool = clusters.pool RETURNING pool";
    let Entry { base, head, .. } = append.entry;
    if base.revision == 0 {
        sql!(lease, execute, query(CREATE).bind(pool))?;
    }
    let (revision, base_revision) = (head.revision as i64, base.revision as i64);
    let advanced = sql!(
        lease,
        execute,
        query(ADVANCE)
            .bind(pool)
            .bind(revision)
            .bind(head.stamp)
            .bind(base_revision)
            .bind(base.stamp)
            .bind(append.in_use)
    )?;
    if advanced == 0 {
        return Ok(Appended::Stale);
    }
    if append.in_use == Some(true)
        && sql!(lease, fetch_one, query_scalar::<_, i64>("SELECT count(*) FROM pools WHERE in_use"))?
            > limits::POOLS as i64
    {
        return Ok(Appended::TooManyPools);
    }
    for (cluster, joins) in &append.clusters {
        if !joins {
            sql!(lease, execute, query("DELETE FROM clusters WHERE name = $1").bind(cluster.as_str()))?;
            sql!(lease, execute, query("DELETE FROM history WHERE cluster = $1").bind(cluster.as_str()))?;
            continue;
        }
        let owner = sql!(lease, fetch_one, query_scalar::<_, String>(JOIN).bind(cluster.as_str()).bind(pool))?;
        if owner != pool {
            return Ok(Appended::ClusterTaken { cluster: cluster.clone(), pool: owner.into() });
        }
    }
    sql!(lease, execute, with_entry!(INSERT, pool, append.entry))?;
    Ok(Appended::Done)
}
