//! The server's last plan, in a pool of the extender's own. It takes every report too, so it can say where a
//! successor goes, judge what is only supposed, and stand in for a server that is away.

use std::{fs, io, path::Path};

use smol_str::format_smolstr;

use super::books::owner;
use crate::{
    model::{self, Cover, FailureDomain, Gap, Name, Recovery, Status, Time},
    pool::{ClusterState, Context, Pool, Sight},
    wire::{self, AllocationRequest, Problem, UsageReport, Workload, WorkloadRequest},
};

/// No time passes, so the copy never goes stale.
const NOW: Time = 0;
/// The next report confirms a reservation, so this only ends those that the extender never heard of.
const RESERVATION_SECONDS: u32 = 30;

pub struct Plan {
    pool: Pool,
    cluster: Name,
}

/// For one workload, on one of `nodes` if they are given.
pub fn request(cluster: &Name, workload: &Workload, nodes: Option<&[Name]>) -> AllocationRequest {
    let nodes = nodes.map(|nodes| nodes.iter().map(Into::into).collect());
    AllocationRequest {
        cluster: Some(cluster.into()),
        ttl_seconds: Some(RESERVATION_SECONDS),
        workloads: Some(vec![WorkloadRequest { nodes, ..WorkloadRequest::like(workload.clone(), 1) }]),
        ..AllocationRequest::default()
    }
}

impl Plan {
    pub fn blank(cluster: &wire::Name) -> Self {
        Self { pool: Pool::unrecorded(model::DEFAULT), cluster: cluster.0.clone() }
    }

    pub fn of(snapshot: UsageReport) -> Result<Self, Problem> {
        let mut plan = Self::blank(&snapshot.cluster_id);
        plan.take(snapshot).map(|()| plan)
    }

    /// `None` unless the file holds a snapshot of this cluster.
    pub fn load(file: &Path, cluster: &wire::Name) -> Option<Self> {
        let snapshot: UsageReport = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
        Self::of(snapshot).ok().filter(|plan| plan.cluster == cluster.0)
    }

    pub fn save(snapshot: &UsageReport, file: &Path) -> io::Result<()> {
        let draft = file.with_added_extension("new");
        fs::write(&draft, serde_json::to_vec(snapshot)?)?;
        fs::rename(draft, file)
    }

    pub fn take(&mut self, report: UsageReport) -> Result<(), Problem> {
        let report = UsageReport { report_time: None, pool: None, ..report }.into_model(&model::Policy::default())?;
        self.pool.report(&report, Sight::ALL, NOW)?;
        Ok(())
    }

    fn state(&self) -> Option<&ClusterState> {
        self.pool.cluster(&self.cluster).ok()
    }

    pub fn is_blank(&self) -> bool {
        self.state().is_none()
    }

    pub fn has(&self, workload: &str) -> bool {
        self.state().is_some_and(|state| state.engine().has_workload(workload))
    }

    pub fn failover_of(&self, workload: &str) -> Option<Name> {
        self.state()?.workload(workload).ok()?.failover
    }

    /// Looks for room for the lost pods that have none, by sending the others elsewhere.
    pub fn rearrange(&mut self) {
        if self.state().is_some_and(|state| state.engine().displaced().any(|placed| placed.failover.is_none())) {
            _ = self.pool.rearrange_displaced(&self.cluster, NOW);
        }
    }

    /// The protected workloads that reports have shown.
    pub fn protected(&self) -> impl Iterator<Item = model::Placed> {
        let all = self.state().into_iter().flat_map(|state| state.engine().workloads());
        all.filter(|it| it.workload.shape.recovery == Recovery::Restart && it.workload.status == Status::Running)
    }

    /// The name of the failure domain of a node.
    pub fn domain_of<'a>(&self, node: &'a wire::Node) -> &'a Name {
        let value = match self.state().map(|state| &state.engine().policy().failure_domain) {
            Some(FailureDomain::Label(label)) => node.labels.as_ref().and_then(|labels| labels.0.get(label)),
            _ => None,
        };
        value.unwrap_or(&node.name.0)
    }

    /// A copy in which these workloads have gone.
    pub fn without<'a>(&self, gone: impl IntoIterator<Item = &'a Name>) -> Self {
        let pool = self.pool.fork(Some(&self.cluster), Sight::ALL).unwrap_or_else(|_| Pool::unrecorded(model::DEFAULT));
        let mut copy = Self { pool, cluster: self.cluster.clone() };
        gone.into_iter().for_each(|name| _ = copy.pool.forget_workload(&self.cluster, name, NOW));
        copy
    }

    fn allocate(&mut self, request: AllocationRequest) -> Result<Name, Problem> {
        let context = Context::new(NOW, format_smolstr!("supposed-{}", self.pool.revision()));
        Ok(self.pool.allocate(&request.into_model()?, &context)?.placements[0].node.clone())
    }

    /// Where it would be covered, and cost nobody their cover.
    pub fn find_node(&mut self, workload: &Workload, nodes: Option<&[Name]>) -> Result<Name, Problem> {
        self.allocate(AllocationRequest { dry_run: Some(true), ..request(&self.cluster, workload, nodes) })
    }

    /// Whether so many copies would all be covered.
    pub fn check_copies(&mut self, workload: &Workload, count: usize) -> Result<(), Problem> {
        let workloads = Some(vec![WorkloadRequest::like(workload.clone(), count as u64)]);
        self.allocate(AllocationRequest { dry_run: Some(true), workloads, ..request(&self.cluster, workload, None) })
            .map(drop)
    }

    /// Puts it where it fits: beside the reserve if it can, and never in the room held for a displaced workload.
    pub fn force(&mut self, workload: &Workload, nodes: Option<&[Name]>) -> Result<Name, Problem> {
        self.allocate(AllocationRequest { ignore_failover: Some(true), ..request(&self.cluster, workload, nodes) })
    }

    /// Where it would cost no cover but what its own rules deny to its owner's replicas, however much room there is.
    pub fn find_node_if_pinned(&self, workload: &Workload, nodes: Option<&[Name]>) -> Option<Name> {
        let mut after = self.without([]);
        let node = after.force(workload, nodes).ok()?;
        let was_uncovered = |name: &str| self.state()?.workload(name).ok().filter(|it| it.cover != Cover::Covered);
        let uncovered = after.state()?.engine().uncovered().into_iter();
        let mut lost = uncovered.filter(|(placed, _)| was_uncovered(&placed.workload.name).is_none());
        let is_excused = |(placed, gap): (model::Placed, Gap)| {
            gap == Gap::NoEligibleNode && placed.workload.owner_or_name() == owner(workload)
        };
        lost.all(is_excused).then_some(node)
    }

    /// Forces it in, and tells whether its own rules leave it no failover node however much room there is.
    pub fn proves_pinned(&mut self, workload: &Workload) -> bool {
        let placed = self.force(workload, None).ok().and_then(|_| self.state()?.workload(&workload.name).ok());
        placed.is_some_and(|placed| placed.cover == Cover::Uncovered(Gap::NoEligibleNode))
    }
}
