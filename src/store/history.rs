//! Samples of each cluster's totals, and snapshots of its state, kept ever more thinly as they age.

use sqlx::{query, query_as, query_scalar};

use super::{
    Store, StoreError,
    connection::{read, sql},
};
use crate::model::{Name, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HistoryKind {
    Sample,
    Snapshot,
}

impl HistoryKind {
    fn name(self) -> &'static str {
        match self {
            Self::Sample => "sample",
            Self::Snapshot => "snapshot",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryRow {
    pub cluster: Name,
    pub kind: HistoryKind,
    /// The start of the interval that it stands for. The first row for a slot stays.
    pub slot: Time,
    pub at: Time,
    pub revision: u64,
    pub payload: Vec<u8>,
}

impl Store {
    /// Does nothing if the cluster has been deleted meanwhile.
    pub async fn record(&self, row: &HistoryRow) -> Result<(), StoreError> {
        const TEXT: &str = "INSERT INTO history (cluster, kind, slot, at, revision, payload)
                            SELECT name, $2, $3, $4, $5, $6 FROM clusters WHERE name = $1 ON CONFLICT DO NOTHING";
        let HistoryRow { cluster, kind, slot, at, revision, payload } = row;
        self.patiently(async {
            let mut lease = self.writer().await?;
            let (cluster, revision) = (cluster.as_str(), *revision as i64);
            sql!(
                lease,
                execute,
                query(TEXT).bind(cluster).bind(kind.name()).bind(slot).bind(at).bind(revision).bind(payload.as_slice())
            )?;
            lease.give_back();
            Ok(())
        })
        .await
    }

    /// The first sample of each `step` from `from` to `to`, oldest first.
    pub async fn samples(
        &self,
        cluster: &str,
        from: Time,
        to: Time,
        step: Time,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        const TEXT: &str = "SELECT payload FROM history WHERE cluster = $1 AND kind = 'sample' AND slot IN (
                                SELECT min(slot) FROM history WHERE cluster = $1 AND kind = 'sample' AND at >= $2 AND at <= $3 GROUP BY at / $4
                            ) ORDER BY slot LIMIT $5";
        let limit = limit as i64;
        self.patiently(read!(
            self,
            fetch_all,
            query_scalar(TEXT).bind(cluster).bind(from).bind(to).bind(step.max(1)).bind(limit)
        ))
        .await
    }

    /// The revision and payload of the last snapshot that was taken no later than `time`.
    pub async fn stored_snapshot(&self, cluster: &str, time: Time) -> Result<Option<(u64, Vec<u8>)>, StoreError> {
        const TEXT: &str = "SELECT revision, payload FROM history WHERE cluster = $1 AND kind = 'snapshot' AND at <= $2 ORDER BY slot DESC LIMIT 1";
        let row = self
            .patiently(read!(self, fetch_optional, query_as::<_, (i64, Vec<u8>)>(TEXT).bind(cluster).bind(time)))
            .await?;
        Ok(row.map(|(revision, payload)| (revision as u64, payload)))
    }

    /// For each `step` before `time` in which a cluster has several samples: the cluster, and the times of the first and last.
    pub async fn crowded_steps(&self, time: Time, step: Time) -> Result<Vec<(String, Time, Time)>, StoreError> {
        const TEXT: &str = "SELECT cluster, min(at), max(at) FROM history WHERE kind = 'sample' AND at < $1
                            GROUP BY cluster, at / $2 HAVING count(*) > 1";
        self.patiently(read!(self, fetch_all, query_as(TEXT).bind(time).bind(step.max(1)))).await
    }

    /// False if the sample from that time is no longer `old`.
    pub async fn replace_sample(&self, cluster: &str, at: Time, old: &[u8], new: &[u8]) -> Result<bool, StoreError> {
        const TEXT: &str =
            "UPDATE history SET payload = $4 WHERE cluster = $1 AND kind = 'sample' AND at = $2 AND payload = $3";
        self.patiently(async {
            let mut lease = self.writer().await?;
            let changed = sql!(lease, execute, query(TEXT).bind(cluster).bind(at).bind(old).bind(new))?;
            lease.give_back();
            Ok(changed > 0)
        })
        .await
    }

    /// Of the rows from before `time`, keeps the first of each `step`, or with no step, none.
    pub async fn thin(&self, kind: HistoryKind, time: Time, step: Option<Time>) -> Result<(), StoreError> {
        const THIN: &str = "DELETE FROM history WHERE (cluster, kind, slot) IN (
                                SELECT cluster, kind, slot FROM (
                                    SELECT cluster, kind, slot, row_number() OVER (PARTITION BY cluster, at / $3 ORDER BY slot) AS place
                                    FROM history WHERE kind = $1 AND at < $2
                                ) AS aged WHERE place > 1)";
        self.patiently(async {
            let mut lease = self.writer().await?;
            match step {
                Some(step) => sql!(lease, execute, query(THIN).bind(kind.name()).bind(time).bind(step.max(1)))?,
                None => sql!(
                    lease,
                    execute,
                    query("DELETE FROM history WHERE kind = $1 AND at < $2").bind(kind.name()).bind(time)
                )?,
            };
            lease.give_back();
            Ok(())
        })
        .await
    }
}
