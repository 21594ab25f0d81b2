//! Reads the past, and thins it.

use std::sync::Weak;

use super::{
    Error, Service, Shared,
    load::{self, Stored},
};
use crate::{
    model::{Name, Sample, Snapshot, Time},
    pool::{self, Pool, Sight},
    store::{HistoryKind, StoreError, decode_sample},
};

const THIN_AT_LEAST_EVERY_SECONDS: u32 = 600;

impl Service {
    /// At most `limit` samples from `from` on, oldest first and one for each `step`. Without `to`, the present
    /// comes last.
    pub async fn samples(
        &self,
        cluster: &Name,
        sight: &Sight,
        (from, to): (Time, Option<Time>),
        step: Time,
        limit: usize,
    ) -> Result<Vec<Sample>, Error> {
        let mut present = self
            .read_cluster(cluster.clone(), |pool, cluster, now| Ok(pool.view(Sight::ALL, now).sample_of(cluster)))
            .await?;
        let standing = self.standing(cluster.clone(), Sight::ALL.clone()).await?;
        (present.verdict, present.uncovered_count) = (Some(standing.verdict.into()), standing.uncovered_count);
        let failed = |error| self.shared.failed(error);
        let until = to.unwrap_or(present.time - 1);
        let payloads = self.shared.store.samples(cluster, from, until, step, limit).await.map_err(failed)?;
        let decoding =
            self.workers().replies.run(move || payloads.iter().map(|payload| decode_sample(payload)).collect());
        let decoded: Result<Vec<_>, _> = decoding.await?;
        let mut samples = decoded.map_err(failed)?;
        if to.is_none() && samples.len() < limit && from <= present.time {
            samples.push(present);
        }
        if sight.queues.is_none() {
            return Ok(samples);
        }
        let sight = sight.clone();
        let narrowing = self.read_cluster(cluster.clone(), move |pool, _, now| {
            let (view, mut samples) = (pool.view(&sight, now), samples.clone());
            samples.iter_mut().for_each(|sample| view.narrow(sample));
            Ok(samples)
        });
        narrowing.await
    }

    /// The cluster now, or exactly as it was at `time` while the log reaches that far back, and after that, the last
    /// snapshot that was stored before `time`.
    pub async fn snapshot(&self, cluster: &Name, sight: Sight, time: Option<Time>) -> Result<Snapshot, Error> {
        let Some(time) = time else {
            return self.read_cluster(cluster.clone(), move |pool, it, _| Ok(sight.snapshot(pool, it))).await;
        };
        let (store, failed) = (&self.shared.store, |error| self.shared.failed(error));
        let pool = self.read_cluster(cluster.clone(), |pool, _, _| Ok(pool.name().clone())).await?;
        let slot = self.workers().questions.reserve().await?;
        let logged = Stored::until(store, &pool, time).await.map_err(failed)?;
        let archived =
            if logged.is_none() { store.stored_snapshot(cluster, time).await.map_err(failed)? } else { None };
        let name = cluster.clone();
        let building = slot.run(move || {
            let mut pool = Pool::unrecorded(pool);
            if let Some(logged) = logged {
                pool = logged.build(pool.name().clone())?.0;
            } else if let Some((revision, payload)) = archived {
                load::apply(&mut pool, &payload, revision, 0)?;
            }
            Ok::<_, StoreError>(pool.cluster(&name).ok().map(|cluster| sight.snapshot(&pool, cluster)))
        });
        let missing = || pool::Error::unknown("snapshot from that time or before of cluster", cluster).into();
        building.await?.map_err(failed)?.ok_or_else(missing)
    }
}

pub(super) async fn thin_for_ever(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let (settings, now) = (shared.history, shared.clock.now());
        let ago = |seconds: u32| now - Time::from(seconds) * 1000;
        let steps = [
            (HistoryKind::Sample, settings.thinned_sample_seconds),
            (HistoryKind::Snapshot, settings.thinned_snapshot_seconds),
        ];
        for (kind, step) in steps {
            for (time, step) in [
                (ago(settings.retention_seconds), None),
                (ago(settings.thin_after_seconds), Some(Time::from(step) * 1000)),
            ] {
                if let Err(error) = shared.store.thin(kind, time, step).await {
                    shared.failed(error);
                }
            }
        }
        let seconds =
            (settings.thin_after_seconds.min(settings.retention_seconds) / 4).clamp(1, THIN_AT_LEAST_EVERY_SECONDS);
        let clock = shared.clock.clone();
        drop(shared);
        clock.sleep_until(now + Time::from(seconds) * 1000).await;
    }
}
