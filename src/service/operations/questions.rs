//! Long searches, which work on a copy so that the pool's other requests do not wait for them.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::{Target, context};
use crate::{
    model::{Name, Relocated},
    pool::{self, AddedNodes, EvacuationPlan, Forecast, ForecastRequest, Idempotency, Pool, Selection, Sight},
    service::{Error, Scope, Service},
};

/// A cluster that outruns this many plans for an evacuation is searched while its pool waits.
const MOST_PLANS: usize = 3;

impl Service {
    pub async fn forecast(
        &self,
        (target, request): (Target, ForecastRequest),
        sight: Sight,
    ) -> Result<Forecast, Error> {
        let (scope, shown) = (target.scope(&sight)?, sight.clone());
        let fork = move |pool: &Pool| target.check(pool).and_then(|()| pool.fork(target.cluster.as_deref(), &sight));
        self.ask(&self.workers().questions, &scope, fork, move |copy, now, interrupt| {
            copy.forecast(&request, &shown, now, |_| !interrupt.is_raised())
        })
        .await
    }

    /// Also returns the revision that the answer rests on.
    pub async fn what_if(
        &self,
        cluster: Name,
        (remove, add): (Selection, Vec<AddedNodes>),
        sight: Sight,
    ) -> Result<(u64, Relocated), Error> {
        let (scope, fork) = (Scope::Cluster(cluster.clone()), fork_of(cluster.clone()));
        self.ask(&self.workers().questions, &scope, fork, move |copy, now, interrupt| {
            Ok((copy.revision(), copy.what_if(&cluster, &remove, &add, (&sight, interrupt), now)?))
        })
        .await
    }

    /// Also returns the revision after the moves.
    pub async fn evacuate(
        &self,
        cluster: Name,
        (remove, partial): (Selection, bool),
        sight: Sight,
        idempotency: Option<Idempotency>,
    ) -> Result<(Relocated, u64), Error> {
        // The same body for another cluster is another request.
        let idempotency =
            idempotency.map(|it| Idempotency { digest: format_smolstr!("{}/{cluster}", it.digest), ..it });
        // The default plan answers a retry, and moves what the standing failover plans cover, without a search.
        let mut plan = Some(EvacuationPlan::default());
        let (request, mut plans_made) = (Arc::new((remove, sight, idempotency)), 0);
        loop {
            let shared = request.clone();
            let moving = self.write_cluster(cluster.clone(), move |pool, cluster, now| {
                let (remove, sight, idempotency) = &*shared;
                let context = context(pool, now, sight, idempotency);
                let answer = match &plan {
                    Some(plan) => pool.evacuate_as_planned(cluster, (remove, partial), plan, &context)?,
                    None => Some(pool.evacuate(cluster, remove, partial, &context)?),
                };
                Ok(answer.map(|answer| (answer, pool.revision())))
            });
            if let Some(done) = moving.await? {
                return Ok(done);
            }
            plan = if plans_made < MOST_PLANS { Some(self.plan_evacuation(&cluster, &request.0).await?) } else { None };
            plans_made += 1;
        }
    }

    async fn plan_evacuation(&self, cluster: &Name, remove: &Selection) -> Result<EvacuationPlan, Error> {
        let (scope, name, remove) = (Scope::Cluster(cluster.clone()), cluster.clone(), remove.clone());
        self.ask(&self.workers().evacuations, &scope, fork_of(cluster.clone()), move |copy, _, interrupt| {
            copy.plan_evacuation(&name, &remove, interrupt)
        })
        .await
    }
}

fn fork_of(cluster: Name) -> impl Fn(&Pool) -> Result<Pool, pool::Error> {
    move |pool| pool.fork(Some(&cluster), Sight::ALL)
}
