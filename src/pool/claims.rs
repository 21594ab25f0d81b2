//! Hands out warm servers. A claim is part of its server's record, so it lasts exactly as long as that does.

use std::ops::Bound;

use super::{Context, Error, Pool, Sight, servers::Filter};
use crate::model::{Claim, Claimed, Name, Outcome, Placed, Route, Selector, Strategy, Time, deadline};

#[derive(Clone, Debug)]
pub struct ClaimRequest {
    pub cluster: Option<Name>,
    pub strategy: Strategy,
    /// Zero is never.
    pub ttl_seconds: u32,
    /// Tried in order. Never empty.
    pub selectors: Vec<Selector>,
}

pub struct HeldClaim {
    pub id: Name,
    pub claimed: Claimed,
}

impl HeldClaim {
    pub fn check(&self, sight: &Sight) -> Result<(), Error> {
        sight.require_cluster(&self.claimed.cluster).and_then(|()| sight.require_queues([&self.claimed.queue]))
    }
}

pub(super) struct Location {
    pub cluster: Name,
    pub server: Name,
}

impl Pool {
    pub fn claim(&mut self, request: &ClaimRequest, context: &Context) -> Result<HeldClaim, Error> {
        if let Some(receipt) = self.recall(Route::Claims, context)?
            && let Outcome::Claimed(claimed) = &receipt.outcome
        {
            return Ok(HeldClaim { id: receipt.id.clone(), claimed: claimed.clone() });
        }
        let scope = self.scope(request.cluster.as_deref(), &context.sight)?;
        if let Some(first) = scope.first().filter(|_| scope.iter().all(|cluster| cluster.is_stale(context.now))) {
            first.require_fresh(context.now)?;
        }
        let chosen = request.selectors.iter().find_map(|selector| self.choose_server(request, selector, context));
        let Location { cluster, server } = chosen.ok_or(Error::NoneReady)?;
        let claim =
            Claim { id: context.id.clone(), expires_at: deadline(context.now, request.ttl_seconds), confirmed: false };
        let claimed = self.set_claim(&cluster, &server, Some(claim))?;
        self.remember(Route::Claims, context, || Outcome::Claimed(claimed.clone()));
        self.commit(&cluster, context.now)?;
        Ok(HeldClaim { id: context.id.clone(), claimed })
    }

    pub fn release_claim(&mut self, id: &str, now: Time) -> Result<HeldClaim, Error> {
        let held = self.held_claim(id)?;
        self.set_claim(&held.claimed.cluster, &held.claimed.server, None)?;
        self.commit(&held.claimed.cluster, now)?;
        Ok(held)
    }

    pub fn held_claim(&self, id: &str) -> Result<HeldClaim, Error> {
        let Location { cluster, server } = self.claims.get(id).ok_or_else(|| Error::unknown("claim", id))?;
        Ok(HeldClaim { id: id.into(), claimed: describe(cluster, &self.cluster(cluster)?.workload(server)?) })
    }

    /// In order of id, from the first after `cursor`.
    pub fn claims_after<'a>(&'a self, cursor: Option<&str>) -> impl Iterator<Item = HeldClaim> + use<'a> {
        let ids = self.claims.range::<str, _>((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        ids.filter_map(|(id, _)| self.held_claim(id).ok())
    }

    fn choose_server(&mut self, request: &ClaimRequest, selector: &Selector, context: &Context) -> Option<Location> {
        let Context { now, sight, .. } = context;
        let filter = Filter { selector: selector.clone(), queues: sight.queues.clone() };
        let is_asked = |name: &Name| request.cluster.as_ref().is_none_or(|it| it == name) && sight.has_cluster(name);
        let in_scope = self.clusters.values_mut().filter(|it| is_asked(&it.name) && !it.is_stale(*now));
        let offers = in_scope.filter_map(|it| {
            let ((allocated, ready, node), server) = it.servers.choose(&filter, request.strategy)?;
            let pair = if request.strategy == Strategy::Packed { (!allocated, !ready) } else { (allocated, ready) };
            Some((pair, node, server, it.name.clone()))
        });
        offers.min().map(|(_, _, server, cluster)| Location { cluster, server })
    }

    fn set_claim(&mut self, cluster: &Name, server: &str, claim: Option<Claim>) -> Result<Claimed, Error> {
        let state = self.cluster_mut(cluster)?;
        let placed = state.workload(server)?;
        let claimed = describe(cluster, &placed);
        state
            .engine
            .put_workload(Placed { workload: placed.workload.with_details(|it| it.claim = claim), ..placed })?;
        Ok(claimed)
    }
}

fn describe(cluster: &Name, placed: &Placed) -> Claimed {
    let details = placed.workload.details();
    Claimed {
        cluster: cluster.clone(),
        server: placed.workload.name.clone(),
        queue: placed.workload.queue.clone(),
        node: placed.node.clone(),
        address: details.server.as_ref().and_then(|server| server.address.clone()),
        ports: details.server.as_ref().map(|server| server.ports.clone()).unwrap_or_default(),
        labels: details.labels.clone(),
    }
}
