//! Allocations and claims.

use itertools::Itertools;

use super::{Pages, Target, context};
use crate::{
    model::{AllocationRequest, Name},
    pool::{self, ClaimRequest, Context, Idempotency, Interrupt, Pool, Sight},
    service::{Error, Intent, Presence, Service},
    wire::{self, Allocation, AllocationReply, Claim, Code, OwnerFilter, Page, Paging},
};

impl Service {
    pub async fn allocate(
        &self,
        (target, request): (Target, AllocationRequest),
        sight: Sight,
        idempotency: Option<Idempotency>,
    ) -> Result<AllocationReply, Error> {
        let (scope, is_dry_run, interrupt) = (target.scope(&sight)?, request.dry_run, Interrupt::new());
        let _presence = Presence(interrupt.clone());
        let placing = self.write(&scope, move |pool, now| {
            target.check(pool)?;
            let (revision, context) = (pool.revision(), context(pool, now, &sight, &idempotency));
            let allocated = pool.allocate(&request, &Context { interrupt: interrupt.clone(), ..context })?;
            Ok((AllocationReply::of(allocated, &request, pool.view(&sight, now)), pool.revision() > revision))
        });
        let (reply, is_new) = placing.await.map_err(|error| if is_dry_run { error } else { self.counted(error) })?;
        self.shared.metrics.placements.inc_by(if is_new { reply.placements.len() as u64 } else { 0 });
        Ok(reply)
    }

    pub async fn allocations(
        &self,
        (filter, only): (OwnerFilter, wire::StatusFilter),
        page: Paging,
        sight: Sight,
    ) -> Pages<Allocation> {
        self.pages(filter, sight, move |pool, filter, sight| {
            let all = pool
                .allocations_after(page.after())
                .take_while(|_| only.status != Some(wire::AllocationStatus::Waiting));
            let shown = all.filter(|it| filter.admits(Some(&it.cluster), it.queues()) && it.check(sight).is_ok());
            let waiting =
                pool.all_waiting().take_while(|_| only.status != Some(wire::AllocationStatus::Placed)).filter(|it| {
                    let request = &it.waiter.request;
                    Some(it.id.as_str()) > page.after()
                        && filter.admits(request.cluster.as_ref(), [request.first_queue()])
                        && it.check(sight).is_ok()
                });
            let waiting =
                waiting.k_smallest_by(page.limit + 1, |a, b| a.id.cmp(&b.id)).map(|it| Allocation::waiting(&it, pool));
            let both =
                shown.map(|allocation| Allocation::of(allocation, pool)).merge_by(waiting, |a, b| a.id.0 <= b.id.0);
            page.page(both, |allocation| &allocation.id)
        })
        .await
    }

    pub async fn allocation(&self, id: Name, sight: Sight) -> Result<Allocation, Error> {
        let show = |intent: Intent| {
            let (sight, tries) = (sight.clone(), intent == Intent::Try);
            self.with_owner("allocation", id.clone(), intent, move |pool, id, now| {
                if let Some(waiting) = pool.waiting(id) {
                    waiting.check(&sight)?;
                    let lacks = tries.then(|| pool.lack_of(&waiting, &sight, now)).flatten().map(Into::into);
                    return Ok(Allocation { lacks, ..Allocation::waiting(&waiting, pool) });
                }
                let allocation = pool.allocation(id)?;
                allocation.check(&sight).map(|()| Allocation::of(allocation, pool))
            })
        };
        match show(Intent::Read).await? {
            // What it lacks is the answer to a dry run.
            Allocation { status: wire::AllocationStatus::Waiting, .. } => show(Intent::Try).await,
            placed => Ok(placed),
        }
    }

    pub async fn release_allocation(&self, id: Name, sight: Sight) -> Result<Allocation, Error> {
        self.with_owner("allocation", id, Intent::Write, move |pool, id, now| {
            if let Some(waiting) = pool.waiting(id) {
                waiting.check(&sight)?;
                pool.withdraw_waiter(id, now);
                return Ok(Allocation { released: true, ..Allocation::waiting(&waiting, pool) });
            }
            if sight.is_limited() {
                pool.allocation(id)?.check(&sight)?;
            }
            Ok(Allocation { released: true, ..Allocation::of(pool.release(id, now)?, pool) })
        })
        .await
    }

    pub async fn claim(
        &self,
        (target, request): (Target, ClaimRequest),
        sight: Sight,
        idempotency: Option<Idempotency>,
    ) -> Result<Claim, Error> {
        let scope = target.scope(&sight)?;
        let claiming = self.write(&scope, move |pool, now| {
            target.check(pool)?;
            let revision = pool.revision();
            let held = pool.claim(&request, &context(pool, now, &sight, &idempotency))?;
            Ok((Claim::of(held, pool.revision()), pool.revision() > revision))
        });
        let (claim, is_new) = claiming.await.map_err(|error| self.counted(error))?;
        self.shared.metrics.claims.inc_by(is_new.into());
        Ok(claim)
    }

    pub async fn claims(&self, filter: OwnerFilter, page: Paging, sight: Sight) -> Pages<Claim> {
        self.pages(filter, sight, move |pool, filter, sight| {
            let all = pool.claims_after(page.after());
            let shown = all
                .filter(|it| filter.admits(Some(&it.claimed.cluster), [&it.claimed.queue]) && it.check(sight).is_ok());
            page.page(shown.map(|held| Claim::of(held, pool.revision())), |claim| &claim.id)
        })
        .await
    }

    pub async fn held_claim(&self, id: Name, sight: Sight) -> Result<Claim, Error> {
        self.with_owner("claim", id, Intent::Read, move |pool, id, _| {
            let held = pool.held_claim(id)?;
            held.check(&sight).map(|()| Claim::of(held, pool.revision()))
        })
        .await
    }

    pub async fn release_claim(&self, id: Name, sight: Sight) -> Result<Claim, Error> {
        self.with_owner("claim", id, Intent::Write, move |pool, id, now| {
            pool.held_claim(id)?.check(&sight)?;
            Ok(Claim::of(pool.release_claim(id, now)?, pool.revision()))
        })
        .await
    }

    /// Pools that the filter rules out are not asked, so they can neither delay nor fail the list.
    async fn pages<T: Send + 'static>(
        &self,
        filter: OwnerFilter,
        sight: Sight,
        page: impl Fn(&Pool, &OwnerFilter, &Sight) -> Page<T> + Send + Sync + 'static,
    ) -> Pages<T> {
        let mut only = filter.pool.clone().map(Name::from);
        if let Some(cluster) = &filter.cluster {
            sight.require_cluster(cluster)?;
            only = self.pool_of(cluster).await?.filter(|pool| only.as_ref().is_none_or(|only| only == pool));
            if only.is_none() {
                return Ok(Vec::new());
            }
        }
        self.read_all(only.as_ref(), move |pool, _| page(pool, &filter, &sight)).await
    }

    /// Counts a placement or claim that was turned down, and hands the error on.
    fn counted(&self, error: Error) -> Error {
        if let Error::Pool(error) = &error
            && Code::of(error).status() == 409
        {
            let code = Code::of(error).as_str();
            let commonest = match error {
                pool::Error::Refused(refusal) => refusal.reasons.iter().max_by_key(|(_, nodes)| **nodes),
                _ => None,
            };
            let reason = commonest.map_or(code, |(reason, _)| wire::reason_name(reason));
            self.shared.metrics.refusals.get_or_create(&[("code", code), ("reason", reason)]).inc();
        }
        error
    }
}
