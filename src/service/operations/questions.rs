//! Long searches, which work on a copy so that the pool's other requests do not wait for them.

use smol_str::format_smolstr;

use super::{Target, context};
use crate::{
    model::{Name, Relocated},
    pool::{AddedNodes, Forecast, ForecastRequest, Idempotency, Pool, Selection, Sight},
    service::{Error, Scope, Service},
};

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
        let (scope, name) = (Scope::Cluster(cluster.clone()), cluster.clone());
        let fork = move |pool: &Pool| pool.fork(Some(&name), Sight::ALL);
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
        self.write_cluster(cluster, move |pool, cluster, now| {
            Ok((pool.evacuate(cluster, &remove, partial, &context(pool, now, &sight, &idempotency))?, pool.revision()))
        })
        .await
    }
}
