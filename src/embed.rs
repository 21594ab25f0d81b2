//! The engine without a server or a store, for benchmarks and for programs that embed it. It speaks the API's
//! JSON, so it offers nothing that the API does not already promise.

use std::sync::Arc;

use smol_str::format_smolstr;

use crate::{
    model::{Cover, DEFAULT, Gap, Name, NodeState, Placed, Policy, Recovery, Snapshot, Status},
    pool::{self, Context, Pool, Sight},
    service::Clock,
    verify,
    wire::{self, Problem, UsageReport},
};

/// One pool in memory. The `pool` that a report or request names is ignored.
///
/// ```
/// let mut fleet = plimsoll::Allocator::new();
/// fleet.report(r#"{"clusterId": "c", "nodes": [
///     {"name": "a", "capacity": {"cpu": 8}}, {"name": "b", "capacity": {"cpu": 8}}]}"#)?;
///
/// let request = plimsoll::PlaceRequest::from_json(r#"{"workloads": [{"resources": {"cpu": 6}}]}"#)?;
/// assert_eq!(fleet.place(&request)?.nodes().collect::<Vec<_>>(), [("a", Some("b"))]);
/// assert_eq!(fleet.place(&request).unwrap_err().code(), "refused");
/// # Ok::<(), plimsoll::Error>(())
/// ```
#[derive(smart_default::SmartDefault)]
pub struct Allocator(#[default(Pool::unrecorded(DEFAULT))] Pool);

/// The body of `POST /v1/allocations`, read once so that it can be placed many times.
pub struct PlaceRequest(crate::model::AllocationRequest);

/// The body of `POST /v1/claims`, likewise.
pub struct ClaimRequest(pool::ClaimRequest);

/// What a request placed.
#[derive(Debug)]
pub struct Allocation(pool::Allocated);

/// What the API would answer with a problem document.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Problem);

impl Error {
    /// The API's stable code, such as `refused` or `invalid`.
    pub fn code(&self) -> &str {
        &self.0.code
    }
}

fn error(cause: impl Into<Problem>) -> Error {
    Error(cause.into())
}

impl PlaceRequest {
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let request: wire::AllocationRequest = wire::read_strict(json.as_bytes()).map_err(error)?;
        request.into_model().map(Self).map_err(error)
    }
}

impl ClaimRequest {
    pub fn from_json(json: &str) -> Result<Self, Error> {
        wire::read_strict::<wire::ClaimRequest>(json.as_bytes()).map_err(error)?.into_model().map(Self).map_err(error)
    }
}

impl Allocation {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Each workload's node and failover node, in the order of the request.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.placements.iter().map(|placement| (placement.node.as_str(), placement.failover.as_deref()))
    }
}

impl Allocator {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes a usage report, and says whether its cluster is redundant.
    pub fn report(&mut self, json: &str) -> Result<bool, Error> {
        let (report, now) = (read_report(json)?, Clock::System.now());
        if let Some(redundant) = self.0.report(&report, Sight::ALL, now).map_err(error)?.redundant {
            return Ok(redundant);
        }
        let judgement = self.0.judge(&report.cluster).map_err(error)?;
        Ok(wire::Standing::of(self.0.cluster(&report.cluster).map_err(error)?, &judgement, Sight::ALL, now).redundant)
    }

    pub fn place(&mut self, request: &PlaceRequest) -> Result<Allocation, Error> {
        self.0.allocate(&request.0, &self.context()).map(Allocation).map_err(error)
    }

    /// Places what waits and now has room, and returns how many workloads that is.
    pub fn serve_waiting(&mut self) -> Result<u64, Error> {
        self.0.tick(Clock::System.now()).map_err(error)
    }

    pub fn release(&mut self, allocation_id: &str) -> Result<(), Error> {
        self.0.release(allocation_id, Clock::System.now()).map(drop).map_err(error)
    }

    /// Returns the server's name.
    pub fn claim(&mut self, request: &ClaimRequest) -> Result<String, Error> {
        Ok(self.0.claim(&request.0, &self.context()).map_err(error)?.claimed.server.into())
    }

    /// The cluster as a usage report.
    pub fn snapshot(&self, cluster: &str) -> Result<String, Error> {
        let snapshot = UsageReport::from(self.0.snapshot_of(self.0.cluster(cluster).map_err(error)?));
        Ok(serde_json::to_string(&snapshot).expect("replies have only string keys"))
    }

    fn context(&self) -> Context {
        Context::new(Clock::System.now(), format_smolstr!("{:010x}", self.0.revision() + 1))
    }
}

fn read_report(json: &str) -> Result<crate::model::Report, Error> {
    wire::read_report::<wire::CheckedNode>(json.as_bytes())
        .map_err(error)?
        .0
        .into_model(&Policy::default())
        .map_err(error)
}

/// Checks a snapshot with the verifier, which shares no code with the engine. Returns every way in which a node is
/// over capacity, a rule is broken, or a workload that is marked `covered` is not.
pub fn audit(snapshot_json: &str) -> Result<Vec<String>, Error> {
    let report = read_report(snapshot_json)?;
    let (mut nodes, mut workloads) = (Vec::new(), Vec::new());
    for listed in report.nodes.unwrap_or_default() {
        for line in listed.workloads.unwrap_or_default() {
            let (covered, status, failover) = (line.covered, line.status, line.failover.clone());
            let rare = line.rare.as_deref();
            let [devices, failover_devices] =
                [rare.and_then(|it| it.devices.clone()), rare.and_then(|it| it.failover_devices.clone())]
                    .map(Option::unwrap_or_default);
            let is_evicted = line.evicted;
            let mut workload = line.into_new(&DEFAULT);
            workload.edit_details(|details| details.evicted = is_evicted);
            workload.status = status.unwrap_or(Status::Running);
            let cover = match (covered, workload.shape.recovery) {
                // Room is held for one that is in doubt, and others' plans may count on its arrival.
                (_, Recovery::Restart)
                    if workload.shape.is_in_doubt()
                        && failover.is_some()
                        && listed.node.state != NodeState::Offline =>
                {
                    Cover::Covered
                }
                (Some(true), _) => Cover::Covered,
                (_, Recovery::None) => Cover::Exempt,
                _ => Cover::Uncovered(Gap::Unknown),
            };
            workloads.push(Placed {
                workload: Arc::new(workload),
                node: listed.node.name.clone(),
                failover,
                cover,
                devices,
                failover_devices,
            });
        }
        nodes.push(listed.node);
    }
    let (cluster, pool, policy) = (report.cluster, Name::default(), report.policy);
    let (revision, totals, outlook) = Default::default();
    let findings = verify::audit(&Snapshot { cluster, pool, revision, policy, totals, outlook, nodes, workloads });
    Ok([findings.broken_promises, findings.overloads].concat())
}
