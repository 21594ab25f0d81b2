//! Pools and their queues.

use crate::{
    model::{Name, QueueSettings},
    pool::{QueueSummary, Sight},
    service::{Error, Scope, Service},
    wire::{Found, Pool, Queue, SearchParams, WithRevision},
};

impl Service {
    /// A pool that fails to load has logged why, and is tried again at its next request.
    pub async fn load_pools(&self) {
        let _ = self.read_each(None, |_, _| ()).await;
    }

    /// Each pool's summary or failure. One that has no cluster in sight gives `None`.
    pub async fn survey_pools(&self, sight: Sight) -> Result<Vec<(Name, Result<Option<Pool>, Error>)>, Error> {
        let own = sight.clone();
        let reading =
            self.read_each(None, move |pool, now| pool.exists_in(&own).then(|| Pool::of(&pool.view(&own, now))));
        let mut answers = reading.await?;
        let pools = answers.iter_mut().filter_map(|(_, answer)| answer.as_mut().ok()?.as_mut());
        self.fill_verdicts(pools.flat_map(|pool| &mut pool.clusters).collect(), &sight).await;
        Ok(answers)
    }

    pub async fn pools(&self, sight: Sight) -> Result<Vec<Pool>, Error> {
        self.survey_pools(sight).await?.into_iter().filter_map(|(_, answer)| answer.transpose()).collect()
    }

    pub async fn search(&self, asked: SearchParams, sight: Sight) -> Result<Found, Error> {
        let own = asked.clone();
        Ok(asked.best_of(self.read_all(None, move |pool, now| own.find_in(&pool.view(&sight, now))).await?))
    }

    pub async fn pool(&self, name: Name, sight: Sight) -> Result<Pool, Error> {
        let (scope, own) = (Scope::Pool(name), sight.clone());
        let mut pool = self.read(&scope, move |pool, now| Ok(Pool::of(&pool.existing(&own)?.view(&own, now)))).await?;
        self.fill_verdicts(pool.clusters.iter_mut().collect(), &sight).await;
        Ok(pool)
    }

    pub async fn queues(&self, pool: Name, sight: Sight) -> Result<Vec<QueueSummary>, Error> {
        let scope = Scope::Pool(pool);
        self.read(&scope, move |pool, now| Ok(pool.existing(&sight)?.view(&sight, now).queue_summaries())).await
    }

    pub async fn queue(&self, pool: Name, name: Name, sight: Sight) -> Result<QueueSummary, Error> {
        let scope = Scope::Pool(pool);
        self.read(&scope, move |pool, now| pool.existing(&sight)?.view(&sight, now).queue_summary(&name)).await
    }

    pub async fn usage(
        &self,
        name: Name,
        period: (Option<crate::model::Time>, Option<crate::model::Time>),
        sight: Sight,
    ) -> Result<crate::pool::Statement, Error> {
        self.read(&Scope::Pool(name), move |pool, now| pool.existing(&sight)?.statement(period, &sight, now)).await
    }

    pub async fn put_queue(&self, pool: Name, name: Name, to: QueueSettings) -> Result<WithRevision<Queue>, Error> {
        self.create(&pool, None, move |pool, now| {
            let revision = pool.put_queue(&name, &to, now)?;
            Ok(WithRevision { value: Queue::from(pool.view(Sight::ALL, now).queue_summary(&name)?), revision })
        })
        .await
    }

    pub async fn delete_queue(&self, pool: Name, name: Name) -> Result<u64, Error> {
        self.write(&Scope::Pool(pool), move |pool, now| pool.delete_queue(&name, now)).await
    }
}
