//! Whom a request may evict, by priority and by the queues' guarantees, and what eviction does.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{Error, Pool, Sight, allocate::Members, queues::QueueTree};
use crate::{
    engine::Rights,
    model::{AllocationRequest, Name, Resources, Time, Workload},
};

pub(super) struct Claimant<'a> {
    pub request: &'a AllocationRequest,
    pub queues: &'a QueueTree,
    pub allocations: &'a BTreeMap<Name, Members>,
    pub sight: &'a Sight,
}

impl Claimant<'_> {
    /// Protected work outranks all that is preemptible. Among that, a guarantee that is not met counts, and then priority.
    fn outranks(&self, victim: &Workload) -> bool {
        self.request.workloads.iter().map(|template| &template.workload).all(|own| {
            let is_shared = |queue: &Name| self.queues.lineage(&victim.queue).any(|(other, _)| other == queue);
            let mut above = self.queues.lineage(&own.queue).take_while(|(name, _)| !is_shared(name));
            let is_owed = above.any(|(_, queue)| queue.is_below_min(&Resources::new()));
            // A token that is limited to queues cannot take others' room by naming a higher priority.
            let may_outrank = self.sight.has_queue(&victim.queue) || !own.shape.preemptible;
            is_owed || (may_outrank && (!own.shape.preemptible || own.shape.priority > victim.shape.priority))
        })
    }

    /// The victim's queue, and those above it that do not get the room back.
    fn losers<'a>(&'a self, victim: &'a Workload) -> impl Iterator<Item = (&'a Name, &'a super::queues::Queue)> {
        let is_shared = |queue: &Name| self.queues.lineage(self.request.first_queue()).any(|(own, _)| own == queue);
        self.queues.lineage(&victim.queue).take_while(move |(name, _)| **name == victim.queue || !is_shared(name))
    }
}

impl Rights for Claimant<'_> {
    fn permitted(&self, evicted: &[Arc<Workload>], candidates: &[&Arc<Workload>]) -> Vec<bool> {
        let mut taken = BTreeMap::<Name, Resources>::new();
        let take = |taken: &mut BTreeMap<Name, Resources>, victim: &Workload, size: &Resources| {
            let guaranteed = self.losers(victim).filter(|(_, queue)| queue.has_min());
            guaranteed.for_each(|(name, _)| taken.entry(name.clone()).or_default().add(size));
        };
        evicted.iter().for_each(|victim| take(&mut taken, victim, &victim.shape.resources));
        let mut by_gang = BTreeMap::new();
        let permitted = candidates.iter().map(|victim| {
            let gang = victim.allocation.as_ref().and_then(|id| Some((id, self.allocations.get(id)?)));
            if let Some(known) = gang.and_then(|(id, _)| by_gang.get(id)) {
                return *known;
            }
            let size = gang.and_then(|(_, members)| members.preemptible.as_deref()).unwrap_or(&victim.shape.resources);
            let is_guaranteed = self.losers(victim).any(|(name, queue)| {
                queue.has_min() && queue.is_below_min(&Resources::sum(taken.get(name).into_iter().chain([size])))
            });
            let is_permitted = !is_guaranteed && self.outranks(victim);
            if is_permitted {
                take(&mut taken, victim, size);
            }
            by_gang.extend(gang.map(|(id, _)| (id, is_permitted)));
            is_permitted
        });
        permitted.collect()
    }

    fn gang_of(&self, workload: &Workload) -> Vec<Name> {
        let members = workload.allocation.as_ref().and_then(|id| self.allocations.get(id));
        members.map(|members| members.names.to_vec()).unwrap_or_default()
    }
}

impl Pool {
    /// Releases these workloads with the preemptible rest of their gangs, and returns their names, in order. Those
    /// that were stopping anyway are not named, but are marked like the others, since their room is handed on too.
    pub(super) fn evict(&mut self, cluster: &Name, victims: &[Name], now: Time) -> Result<Vec<Name>, Error> {
        let engine = &self.cluster(cluster)?.engine;
        let mut all = Vec::from_iter(victims.iter().filter_map(|name| engine.workload(name)));
        let gangs = all.iter().filter_map(|placed| placed.workload.allocation.clone()).unique().collect_vec();
        all.extend(gangs.iter().filter_map(|id| self.allocation(id).ok()).flat_map(|allocation| allocation.workloads));
        all.retain(|placed| placed.workload.shape.preemptible && !placed.workload.details().evicted);
        all.sort_by(|a, b| a.workload.name.cmp(&b.workload.name));
        all.dedup_by(|a, b| a.workload.name == b.workload.name);
        self.let_go(cluster, &all, true, now)?;
        Ok(all
            .iter()
            .filter(|placed| !placed.workload.details().released)
            .map(|placed| placed.workload.name.clone())
            .collect())
    }
}
