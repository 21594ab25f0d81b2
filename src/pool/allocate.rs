//! Placements: the quota check and the engine's step as one, and the allocations that result.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use smallvec::SmallVec;
use smol_str::format_smolstr;

use super::{ClusterState, Context, Error, Pool, Sight, eviction::Claimant, size::Growth, waiting::Gathering};
use crate::{
    engine::{Effort, Member, Reason, Refusal},
    model::{
        AllocationRequest, Cover, Name, Outcome, PODS, Placed, Placement, Resources, Route, Rule, Strategy, Time,
        Workload, deadline,
    },
    quantity::Amount,
};

#[derive(Clone, Debug, Default)]
pub struct Allocated {
    pub id: Name,
    pub cluster: Name,
    /// Empty while it waits.
    pub placements: Arc<[Placement]>,
    pub evicted: Vec<Name>,
    pub warnings: Vec<String>,
}

impl Allocated {
    pub(super) fn waiting(id: Name) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn outcome(&self) -> Outcome {
        Outcome::Placed {
            cluster: self.cluster.clone(),
            placements: self.placements.clone(),
            evicted: self.evicted.clone(),
        }
    }
}

/// An allocation as it stands now.
pub struct Allocation {
    pub id: Name,
    pub cluster: Name,
    pub workloads: Vec<Placed>,
}

impl Allocation {
    pub fn check(&self, sight: &Sight) -> Result<(), Error> {
        sight.require_cluster(&self.cluster).and_then(|()| sight.require_queues(self.queues()))
    }

    pub fn queues(&self) -> impl Iterator<Item = &Name> {
        self.workloads.iter().map(|placed| &placed.workload.queue)
    }
}

#[derive(Clone)]
pub(super) struct Members {
    cluster: Name,
    /// Names stay after their workloads leave, which keeps leaving cheap in a large gang.
    pub names: SmallVec<[Name; 1]>,
    live: usize,
    /// What an eviction would take from it.
    pub preemptible: Option<Box<Resources>>,
}

impl ClusterState {
    pub(super) fn members(&self, request: &AllocationRequest, context: &Context) -> Vec<Member> {
        let total = request.size();
        let mut members = Vec::with_capacity(total);
        for template in &request.workloads {
            let mut model = template.workload.clone();
            (model.shape, model.allocation) = (self.engine.share(&model.shape), Some(context.id.clone()));
            model.expires_at = deadline(context.now, request.ttl_seconds).filter(|_| !model.details().is_kept);
            if model.shape.preemptible {
                model.edit_details(|details| details.born = context.now);
            }
            for (index, mut workload) in std::iter::repeat_n(model, template.count).enumerate() {
                workload.name = match &template.name {
                    Some(name) if template.count == 1 => name.clone(),
                    Some(name) => format_smolstr!("{name}-{index}"),
                    None if total == 1 => format_smolstr!("w{}", context.id),
                    None => format_smolstr!("w{}-{}", context.id, members.len()),
                };
                members.push(Member::new(Arc::new(workload), template.nodes.clone()));
            }
        }
        members
    }

    /// A fault, for people, if an amount is neither a share of a device nor whole ones.
    pub(super) fn check_devices<'a>(&self, size: &'a Resources) -> Result<(), (&'a Name, String)> {
        let Some(name) = self.engine.policy().broken_device(size) else { return Ok(()) };
        let amount = size.amount(name).as_f64();
        Err((name, format!("{amount} of {name} is neither a share of one device, below 1, nor a number of whole ones")))
    }
}

/// Whether the request may take room that is being gathered.
type Precedence<'a> = &'a dyn Fn(&Pool, &Gathering) -> bool;

impl Pool {
    /// Places all of the request's workloads, in one cluster, or none.
    pub fn allocate(&mut self, request: &AllocationRequest, context: &Context) -> Result<Allocated, Error> {
        let queues = request.queues();
        context.sight.require_queues(queues.iter().copied())?;
        request.workloads.iter().try_for_each(|template| context.sight.require_namespaces(&template.workload.shape))?;
        if request.ignore_failover {
            context.sight.require_all("is limited, and ignoreFailover spends everybody's cover")?;
        }
        if let Some(receipt) = self.recall(Route::Allocations, context)? {
            let waiting = Allocated::waiting(receipt.id.clone());
            let Outcome::Placed { cluster, placements, evicted } = receipt.outcome.clone() else { return Ok(waiting) };
            return Ok(Allocated { cluster, placements, evicted, ..waiting });
        }
        self.scope(request.cluster.as_deref(), &context.sight)?;
        self.queues.check_spelling(&queues, &context.sight)?;
        let mut error = match self.place(request, context, &|pool, first| pool.goes_before(request, first, context.now))
        {
            Ok(allocated) if request.dry_run => return Ok(allocated),
            Ok(allocated) => {
                self.remember(Route::Allocations, context, || allocated.outcome());
                self.commit(&allocated.cluster, context.now)?;
                return Ok(allocated);
            }
            Err(error) => error,
        };
        let is_never = match &mut error {
            Error::Refused(refusal) => {
                refusal.is_never = self.can_never_hold(request, context);
                refusal.is_never
            }
            Error::QuotaExceeded(quota) => {
                quota.is_never = self.queues.exceeds_max(&request.demand()) || self.can_never_hold(request, context);
                quota.is_never
            }
            _ => true,
        };
        if request.wait && !request.dry_run && !is_never { self.join_line(request, context) } else { Err(error) }
    }

    /// The caller commits.
    pub(super) fn place(
        &mut self,
        request: &AllocationRequest,
        context: &Context,
        goes_first: Precedence,
    ) -> Result<Allocated, Error> {
        let mut failures = Vec::new();
        for name in self.candidates(request, &context.sight)? {
            let gathering =
                self.clusters[&name].gathering.clone().filter(|it| !request.ignore_failover && !goes_first(self, it));
            match self.place_in(&name, request, gathering, context) {
                Ok(allocated) => return Ok(allocated),
                Err(error) => failures.push((context.sight.redact(&self.clusters[&name], error), name)),
            }
        }
        Err(self.sum_up(failures))
    }

    /// The clusters to try, in order: the fullest first when packing, and otherwise the emptiest.
    pub(super) fn candidates(&self, request: &AllocationRequest, sight: &Sight) -> Result<SmallVec<[Name; 1]>, Error> {
        let mut clusters = self.scope(request.cluster.as_deref(), sight)?;
        if clusters.len() > 1 {
            let total = Resources::sum(request.demand().values());
            let packs = |cluster: &&ClusterState| {
                request.strategy.unwrap_or(cluster.engine.policy().strategy) == Strategy::Packed
            };
            let sign = if clusters.iter().all(packs) { -1.0 } else { 1.0 };
            clusters.sort_by_cached_key(|cluster| (sign * cluster.engine.utilisation(&total) * 1e6) as i64);
        }
        Ok(clusters.into_iter().map(|cluster| cluster.name.clone()).collect())
    }

    /// What the request takes of its queues' quotas. The first in a queue's line gathers quota as it gathers room.
    fn quota_demand<'a>(&self, request: &'a AllocationRequest, id: &Name) -> BTreeMap<&'a Name, Resources> {
        let mut demand = request.demand();
        for (queue, own) in &mut demand {
            let first = self
                .line
                .first_in(queue)
                .filter(|(first, it)| *first != id && it.request.priority() >= request.priority());
            if let Some(mut ahead) = first.and_then(|(_, it)| it.request.demand().into_values().next()) {
                ahead.retain(|name, _| !own.amount(name).is_zero());
                if !self.queues.exceeds_max(&[(*queue, ahead.clone())].into()) {
                    own.add(&ahead);
                }
            }
        }
        demand
    }

    fn place_in(
        &mut self,
        name: &Name,
        request: &AllocationRequest,
        gathering: Option<Gathering>,
        context: &Context,
    ) -> Result<Allocated, Error> {
        let (cluster, queues) = (self.cluster(name)?, request.queues());
        if cluster.engine.node_count() == 0 {
            return Err(Error::NoNodes(format!("cluster {name:?}")));
        }
        for (index, template) in request.workloads.iter().enumerate() {
            let invalid = |(name, detail)| Error::invalid(format!("workloads[{index}].resources.{name}"), detail);
            cluster.check_devices(&template.workload.shape.resources).map_err(invalid)?;
        }
        cluster.require_fresh(context.now)?;
        cluster.check_growth(Growth {
            workloads: request.size() as isize,
            weight: request.weight() as isize,
            queues: queues.iter().filter(|queue| !cluster.workload_counts.contains_key(**queue)).count() as isize,
        })?;
        let members = cluster.members(request, context);
        if let Some(taken) = members.iter().find(|member| cluster.engine.has_workload(&member.workload.name)) {
            return Err(Error::NameTaken { cluster: name.clone(), workload: taken.workload.name.clone() });
        }
        let has_quota = queues.iter().any(|queue| self.queues.has_quota(queue));
        let mut demand = if has_quota { self.quota_demand(request, &context.id) } else { BTreeMap::new() };
        self.queues.check_quota(demand.iter().map(|(queue, demand)| (*queue, demand)))?;

        let cluster = self.clusters.get_mut(name).ok_or_else(|| Error::UnknownCluster(name.clone()))?;
        let engine = &mut cluster.engine;
        let (mark, strategy) = (engine.mark(), request.strategy.unwrap_or(engine.policy().strategy));
        let former = engine.heed(if request.dry_run { context.interrupt.clone() } else { Default::default() });
        let kept = gathering.as_ref().map_or(&[][..], |gathering| &gathering.room);
        engine.keep_room(kept, 1);
        let mut placed = match request.ignore_failover {
            true => engine.place_in_emergency(&members, strategy),
            false => engine.place(&members, strategy).map(|spots| (spots, Vec::new())),
        };
        let mut victims = Vec::new();
        if request.preempt && placed.is_err() {
            let claimant =
                Claimant { request, queues: &self.queues, allocations: &self.allocations, sight: &context.sight };
            let evicting = engine.place_by_evicting(&members, strategy, &claimant);
            (placed, victims) = match evicting {
                Ok((spots, victims)) => (Ok((spots, Vec::new())), victims),
                Err(refusal) => (Err(Refusal { proven: false, ..refusal }), victims),
            };
        }
        engine.keep_room(kept, -1);
        engine.heed(former);
        let (spots, uncovered) = placed.map_err(|refusal| Refusal { is_behind_others: !kept.is_empty(), ..refusal })?;

        // Only now is it known which of them take a pod slot.
        let mut takes_pods = false;
        for (member, spot) in members.iter().zip(&spots).filter(|_| has_quota && engine.counts_pods()) {
            let lists_pods = engine.node(&spot.node).is_some_and(|node| node.capacity.contains(PODS));
            if lists_pods && !member.workload.shape.resources.contains(PODS) {
                demand.entry(&member.workload.queue).or_default().add_amount(&PODS.into(), Amount::ONE);
                takes_pods = true;
            }
        }
        if takes_pods {
            let requests = demand.iter().map(|(queue, demand)| (*queue, demand));
            self.queues.check_quota(requests).inspect_err(|_| engine.roll_back(mark))?;
        }
        let warnings = warnings(cluster, &members, &spots, &uncovered, &context.sight);
        let mut evicted = victims.clone();
        evicted.retain(|name| {
            cluster.engine.workload(name).is_some_and(|it| !it.workload.details().released && context.sight.has(&it))
        });
        if request.dry_run {
            cluster.engine.roll_back(mark);
        } else if !victims.is_empty() {
            self.evict(name, &victims, context.now)?;
            self.cluster_mut(name)?.engine.settle(Effort::Brief);
        }
        Ok(Allocated { id: context.id.clone(), cluster: name.clone(), placements: spots.into(), evicted, warnings })
    }

    /// One answer for a request that every cluster turned down. A refusal accounts for all of the pool's nodes.
    fn sum_up(&self, mut failures: Vec<(Error, Name)>) -> Error {
        failures.sort_by_key(|(error, _)| match error {
            Error::QuotaExceeded(_) => 0,
            Error::Refused(_) => 1,
            Error::NameTaken { .. } | Error::Invalid { .. } => 2,
            Error::StaleCluster { .. } | Error::Full(_) => 3,
            _ => 4,
        });
        let mut failures = failures.into_iter();
        let mut total = match failures.next() {
            Some((Error::Refused(refusal), _)) => refusal,
            Some((error, _)) => return error,
            None => return Error::NoNodes(format!("pool {:?}", self.name)),
        };
        for (error, name) in failures {
            let all = |reason| Refusal::of_all(Name::default(), reason, self.clusters[&name].engine.node_count());
            total.merge(match error {
                Error::Refused(refusal) => *refusal,
                Error::NameTaken { .. } => all(Reason::Rule(Rule::Selector)),
                _ => all(Reason::Rule(Rule::State)),
            });
        }
        Error::Refused(total)
    }

    /// Returns the allocation as it was.
    pub fn release(&mut self, id: &str, now: Time) -> Result<Allocation, Error> {
        let allocation = self.allocation(id)?;
        self.let_go(&allocation.cluster, &allocation.workloads, false, now)?;
        self.settle_and_commit(&allocation.cluster, Effort::Brief, now)?;
        Ok(allocation)
    }

    pub fn allocation(&self, id: &str) -> Result<Allocation, Error> {
        let (id, members) = self.allocations.get_key_value(id).ok_or_else(|| Error::unknown("allocation", id))?;
        let engine = &self.cluster(&members.cluster)?.engine;
        let named = BTreeSet::from_iter(&members.names).into_iter().filter_map(|name| engine.workload(name));
        let workloads = named.filter(|placed| placed.workload.allocation.as_ref() == Some(id)).collect();
        Ok(Allocation { id: id.clone(), cluster: members.cluster.clone(), workloads })
    }

    /// In order of id, from the first after `cursor`.
    pub fn allocations_after<'a>(&'a self, cursor: Option<&str>) -> impl Iterator<Item = Allocation> + use<'a> {
        let ids =
            self.allocations.range::<str, _>((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        ids.filter_map(|(id, _)| self.allocation(id).ok())
    }

    pub(super) fn join_allocation(&mut self, id: &Name, cluster: &Name, workload: &Name) {
        let empty = || Members { cluster: cluster.clone(), names: SmallVec::new(), live: 0, preemptible: None };
        let members = self.allocations.entry(id.clone()).or_insert_with(empty);
        members.names.push(workload.clone());
        members.live += 1;
    }

    /// Returns whether that ended it.
    pub(super) fn leave_allocation(&mut self, id: &Name) -> bool {
        let Some(members) = self.allocations.get_mut(id) else { return false };
        members.live -= 1;
        members.live == 0 && self.allocations.remove(id).is_some()
    }

    /// What a copy of the pool needs to evict gangs whole.
    pub(super) fn preemptible_gangs(&self) -> BTreeMap<Name, Members> {
        let has_any = self.clusters().any(|cluster| cluster.engine.has_yielded());
        let all = self.allocations.iter().take_while(|_| has_any);
        all.filter(|(_, it)| it.preemptible.is_some() && it.live > 1).map(|(id, it)| (id.clone(), it.clone())).collect()
    }

    pub(super) fn count_preemptible(&mut self, workload: Option<&Workload>, sign: i128) {
        let Some(workload) = workload.filter(|it| it.shape.preemptible && !it.details().released) else { return };
        if let Some(members) = workload.allocation.as_ref().and_then(|id| self.allocations.get_mut(id)) {
            members.preemptible.get_or_insert_default().add_times(&workload.shape.resources, sign);
        }
    }
}

fn warnings(
    cluster: &ClusterState,
    members: &[Member],
    spots: &[Placement],
    uncovered: &[Name],
    sight: &Sight,
) -> Vec<String> {
    let engine = &cluster.engine;
    if engine.uncovered_count() == 0 {
        return Vec::new();
    }
    let mut warnings: Vec<_> = uncovered.iter().map(|name| format!("{name} has lost its failover node")).collect();
    let placed = members.iter().filter_map(|member| engine.workload(&member.workload.name));
    let exposed = placed.filter(|placed| matches!(placed.cover, Cover::Uncovered(_)));
    warnings.extend(exposed.map(|placed| format!("{} is not covered", placed.workload.name)));
    let groups = spots.iter().filter_map(|spot| Some(&engine.node(&spot.node)?.group));
    let degraded: BTreeSet<_> = groups.filter(|group| sight.queues.is_none() && engine.is_degraded(group)).collect();
    warnings.extend(degraded.into_iter().map(|group| {
        format!(
            "group {group} is degraded: some of its workloads would not survive a failure; see the cluster's redundancy"
        )
    }));
    warnings
}
