//! A verdict that takes a search is worked out on a copy, once for each state of the cluster.

use std::sync::Arc;

use crate::{
    model::{Name, Time},
    pool::{ClusterState, Judgement, Pool, Sight},
    service::{Error, Intent, Scope, Service},
    wire::{Cluster, Owner, Page, Paging, Redundancy, Standing},
};

impl Service {
    pub async fn redundancy(
        &self,
        cluster: Name,
        (most_listed, only): (usize, Option<String>),
        sight: Sight,
    ) -> Result<Redundancy, Error> {
        let answer = move |cluster: &ClusterState, judgement, now| match &only {
            Some(workload) => Redundancy::about(cluster, judgement, (&sight, now), workload),
            None => Redundancy::of(cluster, judgement, (&sight, now), most_listed),
        };
        self.judged(cluster, answer).await
    }

    pub async fn owners(&self, cluster: Name, paging: Paging, sight: Sight) -> Result<Page<Owner>, Error> {
        self.judged(cluster, move |cluster, judgement, _| {
            let owners = cluster.owners(&judgement.within(&sight), &sight);
            paging.page(owners.into_iter().map(Owner::from), |owner| &owner.name)
        })
        .await
    }

    pub(in crate::service) async fn standing(&self, cluster: Name, sight: Sight) -> Result<Standing, Error> {
        self.judged(cluster, move |cluster, it, now| Standing::of(cluster, &it.within(&sight), &sight, now)).await
    }

    /// One that cannot be had now stays `unknown`, so that it does not take the rest of a listing with it.
    pub(super) async fn fill_verdicts(&self, clusters: Vec<&mut Cluster>, sight: &Sight) {
        for cluster in clusters.into_iter().filter(|cluster| cluster.standing.is_provisional) {
            if let Ok(standing) = self.standing(cluster.name.0.clone(), sight.clone()).await {
                cluster.standing = standing;
            }
        }
    }

    async fn judged<T: Send + 'static>(
        &self,
        name: Name,
        answer: impl Fn(&ClusterState, Arc<Judgement>, Time) -> T + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let answer = Arc::new(answer);
        let at_once = answer.clone();
        let known =
            self.read_cluster(name.clone(), move |_, it, now| Ok(it.judgement().map(|own| at_once(it, own, now))));
        if let Some(known) = known.await? {
            return Ok(known);
        }
        let (scope, forked) = (Scope::Cluster(name.clone()), name.clone());
        let fork = move |pool: &Pool| pool.fork(Some(&forked), Sight::ALL);
        self.ask((&self.workers().verdicts, Intent::Read), &scope, fork, move |mut copy, now, _| {
            let judgement = copy.judge(&name)?;
            Ok(answer(copy.cluster(&name)?, judgement, now))
        })
        .await
    }
}
