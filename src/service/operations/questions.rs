//! Long searches, which work on a copy so that the pool's other requests do not wait for them.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::{Target, context};
use crate::{
    model::{Name, Relocated},
    pool::{
        self, Evacuation, EvacuationPlan, Forecast, ForecastRequest, Idempotency, MoveRequest, Pool, Selection, Sight,
        WhatIf,
    },
    service::{Error, Intent, Scope, Service},
    wire::{Problem, Remedy},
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
        self.ask((&self.workers().questions, Intent::Try), &scope, fork, move |copy, now, interrupt| {
            copy.forecast(&request, &shown, now, |_| !interrupt.is_raised())
        })
        .await
    }

    /// Also returns the revision that the answer rests on.
    pub async fn what_if(&self, cluster: Name, question: WhatIf, sight: Sight) -> Result<(u64, Relocated), Error> {
        let (scope, fork) = (Scope::Cluster(cluster.clone()), fork_of(cluster.clone()));
        self.ask((&self.workers().questions, Intent::Read), &scope, fork, move |copy, now, interrupt| {
            Ok((copy.revision(), copy.what_if(&cluster, &question, (&sight, interrupt), now)?))
        })
        .await
    }

    /// It moves everybody's work, and tells of it.
    pub async fn remedy<R: Remedy>(
        &self,
        cluster: Name,
        request: R,
        sight: Sight,
    ) -> Result<Result<R::Reply, Problem>, Error> {
        sight.require_all_queues()?;
        let (scope, fork) = (Scope::Cluster(cluster.clone()), fork_of(cluster.clone()));
        self.ask((&self.workers().questions, Intent::Read), &scope, fork, move |mut copy, now, interrupt| {
            copy.heed(interrupt);
            Ok(request.answer(copy, &cluster, now))
        })
        .await
    }

    /// Also returns the revision after the moves.
    pub async fn move_workloads(
        &self,
        cluster: Name,
        request: MoveRequest,
        sight: Sight,
        idempotency: Option<Idempotency>,
    ) -> Result<(Relocated, u64), Error> {
        let idempotency = bound_to(&cluster, idempotency).filter(|_| !request.dry_run);
        self.write_cluster(cluster, move |pool, cluster, now| {
            let context = context(pool, now, &sight, &idempotency);
            Ok((pool.move_workloads(cluster, &request, &context)?, pool.revision()))
        })
        .await
    }

    /// Also returns the revision after the moves.
    pub async fn evacuate(
        &self,
        cluster: Name,
        evacuation: Evacuation,
        sight: Sight,
        idempotency: Option<Idempotency>,
    ) -> Result<(Relocated, u64), Error> {
        let idempotency = bound_to(&cluster, idempotency);
        // The default plan answers a retry, and moves what the standing failover plans cover, without a search.
        let mut plan = Some(EvacuationPlan::default());
        let (request, mut plans_made) = (Arc::new((evacuation, sight, idempotency)), 0);
        loop {
            let shared = request.clone();
            let moving = self.write_cluster(cluster.clone(), move |pool, cluster, now| {
                let (evacuation, sight, idempotency) = &*shared;
                let context = context(pool, now, sight, idempotency);
                let answer = match &plan {
                    Some(plan) => pool.evacuate_as_planned(cluster, evacuation, plan, &context)?,
                    None => Some(pool.evacuate(cluster, evacuation, &context)?),
                };
                Ok(answer.map(|answer| (answer, pool.revision())))
            });
            if let Some(done) = moving.await? {
                return Ok(done);
            }
            plan = if plans_made < MOST_PLANS {
                Some(self.plan_evacuation(&cluster, &request.0.remove).await?)
            } else {
                None
            };
            plans_made += 1;
        }
    }

    async fn plan_evacuation(&self, cluster: &Name, remove: &Selection) -> Result<EvacuationPlan, Error> {
        let (scope, name, remove) = (Scope::Cluster(cluster.clone()), cluster.clone(), remove.clone());
        self.ask(
            (&self.workers().evacuations, Intent::Read),
            &scope,
            fork_of(cluster.clone()),
            move |copy, _, interrupt| copy.plan_evacuation(&name, &remove, interrupt),
        )
        .await
    }
}

/// The same body for another cluster is another request.
fn bound_to(cluster: &Name, idempotency: Option<Idempotency>) -> Option<Idempotency> {
    idempotency.map(|it| Idempotency { digest: format_smolstr!("{}/{cluster}", it.digest), ..it })
}

fn fork_of(cluster: Name) -> impl Fn(&Pool) -> Result<Pool, pool::Error> {
    move |pool| pool.fork(Some(&cluster), Sight::ALL)
}
