//! Placements.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use smol_str::format_smolstr;
use utoipa::ToSchema;

use super::{
    Devices, Invalid, Name, Problem, Queue, Status, Strategy, Timestamp, WorkloadRequest, each, json::long_list,
    scalar::wire_enum,
};
use crate::{
    model::{self, DEFAULT, DEFAULT_TTL_SECONDS, Template, limits},
    pool::{self, Allocated},
};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllocationRequest {
    pub cluster: Option<Name>,
    /// Lets the service choose among the pool's clusters. With neither this nor `cluster`, it is `default`.
    pub pool: Option<Name>,
    pub queue: Option<Name>,
    pub strategy: Option<Strategy>,
    pub dry_run: Option<bool>,
    /// Skips the promise for an emergency. The workloads must still fit.
    pub ignore_failover: Option<bool>,
    /// After this long, a report that lacks a reserved workload drops it. The default is 600, and 0 is never.
    pub ttl_seconds: Option<u32>,
    /// For VMs: a workload that reports stop listing goes back to `reserved`, and never expires.
    pub keep_until_released: Option<bool>,
    /// Evicts preemptible workloads where nothing else fits.
    pub preempt: Option<bool>,
    /// Joins the line if it does not fit now. All of its workloads must be in one queue.
    pub wait: Option<bool>,
    #[serde(default, deserialize_with = "long_list")]
    #[schema(required, nullable = false, min_items = 1)]
    pub workloads: Option<Vec<WorkloadRequest>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub workload: Name,
    pub cluster: Name,
    pub node: Name,
    /// As planned now. Later placements may change it for a `restart` workload.
    pub failover_node: Option<Name>,
    pub devices: Option<Devices>,
    pub failover_devices: Option<Devices>,
    /// Given when an allocation is read.
    pub status: Option<Status>,
}

impl Placement {
    fn of(it: &model::Placement, cluster: &model::Name, status: Option<Status>) -> Self {
        Self {
            workload: (&it.workload).into(),
            cluster: cluster.into(),
            node: (&it.node).into(),
            failover_node: it.failover.as_ref().map(Into::into),
            devices: Devices::unless_empty(&it.devices),
            failover_devices: Devices::unless_empty(&it.failover_devices),
            status,
        }
    }
}

wire_enum!(AllocationStatus { Waiting = "waiting", Placed = "placed" });

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AllocationReply {
    /// `null` for a dry run.
    pub id: Option<Name>,
    pub revision: u64,
    pub status: AllocationStatus,
    pub placements: Vec<Placement>,
    /// The preemptible workloads that gave way.
    pub evicted: Vec<Name>,
    /// The queues charged, over the whole pool and after the placement.
    pub queues: Vec<Queue>,
    pub warnings: Vec<String>,
}

/// An allocation with those of its workloads that are left, where they are now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Allocation {
    pub id: Name,
    pub revision: u64,
    pub pool: Name,
    /// `null` while it waits for any cluster of its pool.
    pub cluster: Option<Name>,
    pub status: AllocationStatus,
    /// It was released, and lasts until reports drop its running workloads.
    pub released: bool,
    pub placements: Vec<Placement>,
    /// The rest is given while it waits. Its place in its queue's line counts from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// What it would be answered if it were first, and did not wait. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacks: Option<Problem>,
}

impl AllocationRequest {
    pub fn into_model(self) -> Result<model::AllocationRequest, Invalid> {
        let queue = self.queue.map_or(DEFAULT, Into::into);
        let mut workloads =
            each("workloads", self.workloads.unwrap_or_default(), |workload| workload.into_model(&queue))?;
        if self.keep_until_released == Some(true) {
            workloads.iter_mut().for_each(|template| template.workload.edit_details(|details| details.is_kept = true));
        }
        match workloads.iter().map(|template| template.count).sum() {
            0 => return Err(Invalid::new("workloads", "give at least one workload")),
            1..=limits::GANG_SIZE => check_names(&workloads)?,
            _ => {
                let detail = format!("a request holds at most {} workloads", limits::GANG_SIZE);
                return Err(Invalid::new("workloads", detail));
            }
        }
        let request = model::AllocationRequest {
            preempt: self.preempt.unwrap_or(false),
            wait: self.wait.unwrap_or(false),
            cluster: self.cluster.map(Into::into),
            strategy: self.strategy.map(Into::into),
            dry_run: self.dry_run.unwrap_or(false),
            ignore_failover: self.ignore_failover.unwrap_or(false),
            ttl_seconds: self.ttl_seconds.unwrap_or(DEFAULT_TTL_SECONDS),
            workloads,
        };
        if request.wait && request.queues().len() > 1 {
            return Err(Invalid::new(
                "wait",
                "an allocation waits in one queue's line, so all of its workloads must be in one",
            ));
        }
        if request.preempt && request.ignore_failover {
            return Err(Invalid::new("preempt", "it keeps the promise, so it does not go with `ignoreFailover`"));
        }
        check_weight("workloads", request.weight()).map(|()| request)
    }
}

/// A few kilobytes with a `count` can ask for gigabytes.
pub(super) fn check_weight(field: &str, weight: usize) -> Result<(), Invalid> {
    if weight > limits::REQUEST_WEIGHT {
        let (asked, most) = (weight >> 20, limits::REQUEST_WEIGHT >> 20);
        let detail = format!(
            "the copies' resources, labels and rules come to {asked} MiB, and the limit is {most}; lower `count`"
        );
        return Err(Invalid::new(field, detail));
    }
    Ok(())
}

fn check_names(workloads: &[Template]) -> Result<(), Invalid> {
    let mut seen = HashSet::default();
    for (index, Template { name, count, .. }) in workloads.iter().enumerate().filter(|_| workloads.len() > 1) {
        let Some(stem) = name else { continue };
        let mut names =
            (0..*count).map(|number| if *count == 1 { stem.clone() } else { format_smolstr!("{stem}-{number}") });
        if let Some(name) = names.find(|name| !seen.insert(name.clone())) {
            return Err(Invalid::new(format!("workloads[{index}].name"), format!("the request names {name:?} twice")));
        }
    }
    Ok(())
}

impl AllocationReply {
    /// `view` is of the pool as the request left it.
    pub fn of(allocated: Allocated, request: &model::AllocationRequest, view: pool::View) -> Self {
        Self {
            status: if allocated.placements.is_empty() { AllocationStatus::Waiting } else { AllocationStatus::Placed },
            placements: allocated.placements.iter().map(|it| Placement::of(it, &allocated.cluster, None)).collect(),
            evicted: allocated.evicted.into_iter().map(Name).collect(),
            id: (!request.dry_run).then_some(Name(allocated.id)),
            revision: view.pool.revision(),
            queues: view.charged_queues(request).into_iter().map(Into::into).collect(),
            warnings: allocated.warnings,
        }
    }
}

impl Allocation {
    pub fn of(allocation: pool::Allocation, pool: &pool::Pool) -> Self {
        let placements = allocation.workloads.iter().map(|placed| {
            Placement::of(&placed.clone().into(), &allocation.cluster, Some(placed.workload.status.into()))
        });
        let (position, queue, since, lacks) = Default::default();
        Self {
            status: AllocationStatus::Placed,
            position,
            queue,
            since,
            lacks,
            placements: placements.collect(),
            released: allocation.workloads.iter().any(|placed| placed.workload.details().released),
            id: Name(allocation.id),
            revision: pool.revision(),
            pool: pool.name().into(),
            cluster: Some(Name(allocation.cluster)),
        }
    }

    pub fn waiting(waiting: &pool::Waiting, pool: &pool::Pool) -> Self {
        let request = &waiting.waiter.request;
        Self {
            id: (&waiting.id).into(),
            revision: pool.revision(),
            pool: pool.name().into(),
            cluster: request.cluster.as_ref().map(Into::into),
            status: AllocationStatus::Waiting,
            released: false,
            placements: Vec::new(),
            position: Some(waiting.position),
            queue: Some(request.first_queue().into()),
            since: Some(Timestamp::at(waiting.waiter.since)),
            lacks: None,
        }
    }
}
