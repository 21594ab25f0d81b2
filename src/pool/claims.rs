//! Hands out warm servers. A claim is part of its server's record, so it lasts exactly as long as that does.

use std::ops::Bound;

use super::{Context, Error, Pool, Sight, Wanted, servers::Filter, size::Growth};
use crate::model::{Claim, Claimed, Name, Outcome, Placed, Route, Selector, Strategy, Time, deadline};
use crate::model::{Details, Server, SortedMap, Weight};

#[derive(Clone, Debug)]
pub struct ClaimRequest {
    pub cluster: Option<Name>,
    pub strategy: Strategy,
    /// Zero is never.
    pub ttl_seconds: u32,
    /// Tried in order. Never empty.
    pub selectors: Vec<(Selector, Wanted)>,
    /// Seats, by counter.
    pub take: SortedMap<u32>,
    pub metadata: SortedMap<Name>,
}

/// Claims whose seats reports have counted are kept, so that they can be read and released, up to this many to a server.
const MOST_COUNTED: usize = 64;

/// What is left of a server's claims once a report has shown it like this.
pub(super) fn claims_after_report(old: &Details, server: &Server, gives_state: bool, now: Time) -> Vec<Claim> {
    let mut claims = old.claims.clone();
    for (name, counter) in server.counters.iter() {
        let former = old.server.as_ref().and_then(|server| server.counters.get(name)).map_or(0, |it| it.count);
        let mut rise = counter.count.saturating_sub(former);
        for claim in claims.iter_mut().filter(|claim| claim.unreported.contains(name)) {
            let seats = claim.unreported.entry(name);
            let counted = rise.min(*seats);
            (*seats, rise) = (*seats - counted, rise - counted);
        }
    }
    claims.retain(|claim| {
        let is_due = claim.expires_at.is_some_and(|end| now >= end);
        let is_freed = gives_state && server.is_ready() && (is_due || claim.confirmed);
        !(is_freed || (is_due && claim.holds_seats()))
    });
    claims.iter_mut().for_each(|claim| claim.confirmed |= gives_state && server.is_allocated());
    let is_counted = |claim: &Claim| claim.confirmed && !claim.holds_seats();
    let mut surplus = claims.iter().filter(|claim| is_counted(claim)).count().saturating_sub(MOST_COUNTED);
    claims.retain(|claim| !is_counted(claim) || surplus.checked_sub(1).inspect(|rest| surplus = *rest).is_none());
    claims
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

#[derive(Clone)]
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
        let claim = Claim {
            id: context.id.clone(),
            expires_at: deadline(context.now, request.ttl_seconds),
            confirmed: false,
            unreported: request.take.clone(),
            metadata: request.metadata.clone(),
        };
        self.cluster(&cluster)?.check_growth(Growth { weight: claim.weight() as isize, ..Growth::default() })?;
        let claimed = self.edit_claims(&cluster, &server, |claims| claims.push(claim))?;
        self.remember(Route::Claims, context, || Outcome::Claimed(claimed.clone()));
        self.commit(&cluster, context.now)?;
        Ok(HeldClaim { id: context.id.clone(), claimed })
    }

    pub fn release_claim(&mut self, id: &str, now: Time) -> Result<HeldClaim, Error> {
        let held = self.held_claim(id)?;
        self.edit_claims(&held.claimed.cluster, &held.claimed.server, |claims| claims.retain(|claim| claim.id != id))?;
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

    fn choose_server(
        &mut self,
        request: &ClaimRequest,
        (selector, wanted): &(Selector, Wanted),
        context: &Context,
    ) -> Option<Location> {
        let Context { now, sight, .. } = context;
        let filter = Filter {
            selector: selector.clone(),
            queues: sight.queues.clone(),
            wanted: *wanted,
            counter: request.take.names().next().cloned(),
        };
        let is_asked = |name: &Name| request.cluster.as_ref().is_none_or(|it| it == name) && sight.has_cluster(name);
        let in_scope = self.clusters.values_mut().filter(|it| is_asked(&it.name) && !it.is_stale(*now));
        let offers = in_scope.filter_map(|it| {
            let ((allocated, ready, node), server) = it.servers.choose(&filter, &request.take, request.strategy)?;
            let pair = if request.strategy == Strategy::Packed { (!allocated, !ready) } else { (allocated, ready) };
            Some((pair, node, server, it.name.clone()))
        });
        offers.min().map(|(_, _, server, cluster)| Location { cluster, server })
    }

    fn edit_claims(
        &mut self,
        cluster: &Name,
        server: &str,
        edit: impl FnOnce(&mut Vec<Claim>),
    ) -> Result<Claimed, Error> {
        let state = self.cluster_mut(cluster)?;
        let placed = state.workload(server)?;
        let claimed = describe(cluster, &placed);
        state
            .engine
            .put_workload(Placed { workload: placed.workload.with_details(|it| edit(&mut it.claims)), ..placed })?;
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
