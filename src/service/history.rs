//! Reads the past, and thins it.

use std::sync::Weak;

use super::{
    Error, Scope, Service, Shared,
    load::{self, Stored},
};
use crate::{
    model::{Name, Sample, Snapshot, Time},
    pool::{self, Pool, Sight},
    store::{HistoryKind, StoreError, decode_effects, decode_sample, encode_sample},
    wire::{Readings, Trend, TrendParams},
};

const THIN_AT_LEAST_EVERY_SECONDS: u32 = 600;

const SAMPLES_AT_ONCE: usize = 500;
const QUEUES_IN_A_TREND: usize = 5;

impl Service {
    pub async fn trend(&self, pool: Name, asked: TrendParams, sight: Sight) -> Result<Trend, Error> {
        let (own, resource, span) =
            (sight.clone(), asked.resource.0.clone(), Time::from(asked.seconds.unwrap_or(3600)) * 1000);
        let survey = move |pool: &Pool, now| {
            let view = pool.existing(&own)?.view(&own, now);
            let clusters = match &asked.cluster {
                Some(name) => vec![own.require_cluster(name).and_then(|()| pool.cluster(name))?],
                None => view.clusters().collect(),
            };
            let mut queues = match &asked.queue {
                Some(queue) => vec![view.queue_summary(&queue.0)?],
                None => view.queue_summaries().into_iter().filter(|it| it.settings.parent.is_none()).collect(),
            };
            queues.sort_by_cached_key(|it| std::cmp::Reverse(it.usage.allocated().amount(&asked.resource)));
            let queues = Vec::from_iter(queues.into_iter().take(QUEUES_IN_A_TREND).map(|it| it.name));
            let clusters = clusters
                .iter()
                .map(|it| (it.name().clone(), (it.engine().policy().stale_after_seconds, it.is_stale(now))));
            Ok((clusters.unzip::<_, _, Vec<_>, Vec<_>>(), queues, now))
        };
        let ((clusters, staleness), queues, now) = self.read(&Scope::Pool(pool), survey).await?;
        let (settings, mut readings) = (self.shared.history, Readings::new(resource, queues));
        let millis = |seconds: u32| Time::from(seconds) * 1000;
        for (index, (cluster, (patience, is_stale))) in clusters.iter().zip(staleness).enumerate() {
            // A sample stands for the reports after it that were not sampled, or were thinned away.
            let lasts = |time: Time| {
                let is_thinned = time < now - millis(settings.thin_after_seconds);
                millis(patience)
                    + millis(if is_thinned { settings.thinned_sample_seconds } else { settings.sample_seconds })
            };
            let mut from = if patience > 0 { now - span - lasts(0) } else { 0 };
            loop {
                let mut samples = self.samples(cluster, &sight, (from, None), 0, SAMPLES_AT_ONCE).await?;
                let next = samples.last().filter(|it| it.time < now).map(|it| it.time + 1);
                samples.retain(|it| it.time < now || !is_stale);
                for mut sample in samples {
                    sample.time = sample.time.min(now);
                    readings.add(index, &sample, (patience > 0).then(|| sample.time + lasts(sample.time)));
                }
                let Some(next) = next else { break };
                from = next;
            }
        }
        self.workers().replies.run(move || readings.into_trend(&clusters, (now - span, now))).await
    }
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
                load::apply(&mut pool, decode_effects(&payload)?, revision, 0)?;
            }
            Ok::<_, StoreError>(pool.cluster(&name).ok().map(|cluster| sight.snapshot(&pool, cluster)))
        });
        let missing = || pool::Error::unknown("snapshot from that time or before of cluster", cluster).into();
        building.await?.map_err(failed)?.ok_or_else(missing)
    }
}

/// Gives the samples that thinning will keep the peaks of those that it will drop. False if another replica is at it.
async fn keep_peaks(shared: &Shared, time: Time, step: Time) -> Result<bool, Error> {
    let (store, failed) = (&shared.store, |error| shared.failed(error));
    for (cluster, first, last) in store.crowded_steps(time, step).await.map_err(failed)? {
        let payloads = store.samples(&cluster, first, last, 0, i32::MAX as usize).await.map_err(failed)?;
        let merging = shared.workers.chores.run(move || {
            // One that is damaged has no peak to keep, and must not stop thinning for ever.
            let mut samples = payloads.iter().filter_map(|payload| decode_sample(payload).ok());
            let mut peaks = samples.next().filter(|it| it.time == first)?;
            samples.for_each(|sample| peaks.keep_peaks(sample));
            Some((payloads[0].clone(), encode_sample(&peaks)))
        });
        if let Some((old, new)) = merging.await?
            && !store.replace_sample(&cluster, first, &old, &new).await.map_err(failed)?
        {
            return Ok(false);
        }
    }
    Ok(true)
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
                if let Some(step) = step.filter(|_| kind == HistoryKind::Sample)
                    && !keep_peaks(&shared, time, step).await.unwrap_or(false)
                {
                    continue;
                }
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
