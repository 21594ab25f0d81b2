//! Placements: the quota check and the engine's step as one, and the allocations that result.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use itertools::Itertools;
use smallvec::SmallVec;
use smol_str::format_smolstr;

use super::{ClusterState, Context, Error, Pool, Sight, size::Growth};
use crate::{
    engine::{Effort, Member, Reason, Refusal},
    model::{
        Cover, Name, Outcome, PODS, Placed, Placement, Resources, Route, Rule, Status, Strategy, Time, Weight,
        Workload, deadline,
    },
    quantity::Amount,
};

#[derive(Clone, Debug)]
pub struct AllocationRequest {
    /// `None` lets the pool choose.
    pub cluster: Option<Name>,
    pub strategy: Option<Strategy>,
    pub dry_run: bool,
    pub ignore_failover: bool,
    pub ttl_seconds: u32,
    pub workloads: Vec<Template>,
}

#[derive(Clone, Debug)]
pub struct Template {
    pub name: Option<Name>,
    pub count: usize,
    /// Each copy gets its own name, and shares the rest.
    pub workload: Workload,
    pub nodes: Option<Arc<[Name]>>,
}

#[derive(Clone, Debug)]
pub struct Allocated {
    pub id: Name,
    pub cluster: Name,
    pub placements: Arc<[Placement]>,
    pub warnings: Vec<String>,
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

pub(super) struct Members {
    cluster: Name,
    /// Names stay after their workloads leave, which keeps leaving cheap in a large gang.
    names: SmallVec<[Name; 1]>,
    live: usize,
}

impl AllocationRequest {
    /// How many workloads it asks for.
    pub fn size(&self) -> usize {
        self.workloads.iter().map(|template| template.count).sum()
    }

    pub fn weight(&self) -> usize {
        self.workloads.iter().map(|template| template.count * template.workload.weight()).sum()
    }

    /// The queues that it charges, in name order.
    pub fn queues(&self) -> Vec<&Name> {
        self.workloads.iter().map(|template| &template.workload.queue).sorted_unstable().dedup().collect()
    }

    pub(super) fn demand(&self) -> BTreeMap<&Name, Resources> {
        let mut by_queue = BTreeMap::<_, Resources>::new();
        for Template { workload, count, .. } in &self.workloads {
            by_queue.entry(&workload.queue).or_default().add_times(&workload.shape.resources, *count as i128);
        }
        by_queue
    }

    fn members(&self, cluster: &ClusterState, context: &Context) -> Vec<Member> {
        let total = self.size();
        let mut members = Vec::with_capacity(total);
        for template in &self.workloads {
            let shape = cluster.engine.share(&template.workload.shape);
            for index in 0..template.count {
                let name = match &template.name {
                    Some(name) if template.count == 1 => name.clone(),
                    Some(name) => format_smolstr!("{name}-{index}"),
                    None if total == 1 => format_smolstr!("w{}", context.id),
                    None => format_smolstr!("w{}-{}", context.id, members.len()),
                };
                let mut workload = template.workload.clone();
                (workload.name, workload.shape) = (name, shape.clone());
                workload.allocation = Some(context.id.clone());
                workload.expires_at = deadline(context.now, self.ttl_seconds);
                members.push(Member { workload: Arc::new(workload), nodes: template.nodes.clone() });
            }
        }
        members
    }
}

impl Pool {
    /// Places all of the request's workloads, in one cluster, or none.
    pub fn allocate(&mut self, request: &AllocationRequest, context: &Context) -> Result<Allocated, Error> {
        let queues = request.queues();
        context.sight.require_queues(queues.iter().copied())?;
        request.workloads.iter().try_for_each(|template| context.sight.require_namespaces(&template.workload.shape))?;
        if request.ignore_failover {
            context.sight.require_all("is limited, and ignoreFailover spends everybody's cover")?;
        }
        if let Some(receipt) = self.recall(Route::Allocations, context)?
            && let Outcome::Placed { cluster, placements } = receipt.outcome.clone()
        {
            return Ok(Allocated { id: receipt.id.clone(), cluster, placements, warnings: Vec::new() });
        }
        let (candidates, mut failures) = (self.candidates(request, &context.sight)?, Vec::new());
        self.queues.check_spelling(&queues, &context.sight)?;
        for name in candidates {
            match self.place_in(&name, request, &queues, context) {
                Ok(allocated) if request.dry_run => return Ok(allocated),
                Ok(allocated) => {
                    let placed = || Outcome::Placed { cluster: name.clone(), placements: allocated.placements.clone() };
                    self.remember(Route::Allocations, context, placed);
                    self.commit(&name, context.now)?;
                    return Ok(allocated);
                }
                Err(error) => failures.push((context.sight.redact(&self.clusters[&name], error), name)),
            }
        }
        Err(self.sum_up(failures))
    }

    /// The clusters to try, in order: the fullest first when packing, and otherwise the emptiest.
    fn candidates(&self, request: &AllocationRequest, sight: &Sight) -> Result<SmallVec<[Name; 1]>, Error> {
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

    fn place_in(
        &mut self,
        name: &Name,
        request: &AllocationRequest,
        queues: &[&Name],
        context: &Context,
    ) -> Result<Allocated, Error> {
        let cluster = self.clusters.get_mut(name).ok_or_else(|| Error::UnknownCluster(name.clone()))?;
        if cluster.engine.node_count() == 0 {
            return Err(Error::NoNodes(format!("cluster {name:?}")));
        }
        cluster.require_fresh(context.now)?;
        cluster.check_growth(Growth {
            workloads: request.size() as isize,
            weight: request.weight() as isize,
            queues: queues.iter().filter(|queue| !cluster.workload_counts.contains_key(**queue)).count() as isize,
        })?;
        let members = request.members(cluster, context);
        if let Some(taken) = members.iter().find(|member| cluster.engine.has_workload(&member.workload.name)) {
            return Err(Error::NameTaken { cluster: name.clone(), workload: taken.workload.name.clone() });
        }
        let has_quota = queues.iter().any(|queue| self.queues.has_quota(queue));
        let mut demand = if has_quota { request.demand() } else { BTreeMap::new() };
        self.queues.check_quota(demand.iter().map(|(queue, demand)| (*queue, demand)))?;

        let engine = &mut cluster.engine;
        let (mark, strategy) = (engine.mark(), request.strategy.unwrap_or(engine.policy().strategy));
        let interrupt = if request.dry_run { context.interrupt.clone() } else { Default::default() };
        let former = engine.heed(interrupt);
        let placed = match request.ignore_failover {
            true => engine.place_in_emergency(&members, strategy),
            false => engine.place(&members, strategy).map(|spots| (spots, Vec::new())),
        };
        engine.heed(former);
        let (spots, uncovered) = placed?;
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
        if request.dry_run {
            cluster.engine.roll_back(mark);
        }
        Ok(Allocated { id: context.id.clone(), cluster: name.clone(), placements: spots.into(), warnings })
    }

    /// One answer for a request that every cluster turned down. A refusal accounts for all of the pool's nodes.
    fn sum_up(&self, mut failures: Vec<(Error, Name)>) -> Error {
        failures.sort_by_key(|(error, _)| match error {
            Error::QuotaExceeded(_) => 0,
            Error::Refused(_) => 1,
            Error::NameTaken { .. } => 2,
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

    /// Frees reserved workloads at once. A running one stays charged until a report drops it, unless its node is
    /// offline. Returns the allocation as it was.
    pub fn release(&mut self, id: &str, now: Time) -> Result<Allocation, Error> {
        let allocation = self.allocation(id)?;
        let name = &allocation.cluster;
        for placed in &allocation.workloads {
            let Placed { workload, node, .. } = placed;
            let state = self.cluster(name)?;
            let source = workload.details().moving.as_ref().and_then(|moving| moving.from.as_ref());
            let running = match workload.status {
                Status::Running => Some(placed.clone()).filter(|_| !state.is_offline(node)),
                Status::Reserved if source.is_some_and(|source| state.runs_stray(source, &workload.name)) => {
                    Some(self.move_back(name, placed, now)?)
                }
                Status::Reserved => None,
            };
            let engine = &mut self.cluster_mut(name)?.engine;
            let Some(running) = running else {
                engine.remove_workload(&workload.name);
                self.withdraw(name, (node, &workload.name), Some(&workload.queue), now)?;
                // It may have been started at the source of its move, unreported.
                if let Some(source) = source.filter(|source| self.clusters[name].records.contains_key(*source)) {
                    self.withdraw(name, (source, &workload.name), Some(&workload.queue), now)?;
                }
                continue;
            };
            engine
                .put_workload(Placed { workload: running.workload.with_details(|it| it.released = true), ..running })?;
        }
        self.drop_returned_strays(name, &allocation.workloads)?;
        self.withdraw_copies(name, &allocation.workloads, now)?;
        self.cluster_mut(name)?.engine.settle(Effort::Brief);
        self.commit(name, now)?;
        Ok(allocation)
    }

    pub fn allocation(&self, id: &str) -> Result<Allocation, Error> {
        let (id, members) = self.allocations.get_key_value(id).ok_or_else(|| Error::unknown("allocation", id))?;
        let engine = &self.cluster(&members.cluster)?.engine;
        let named = members.names.iter().sorted_unstable().dedup().filter_map(|name| engine.workload(name));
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
        let empty = || Members { cluster: cluster.clone(), names: SmallVec::new(), live: 0 };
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
