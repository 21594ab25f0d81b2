//! Placements.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use smol_str::format_smolstr;
use utoipa::ToSchema;

use super::{Invalid, Name, Queue, Status, Strategy, WorkloadRequest, each, json::long_list};
use crate::{
    model::{DEFAULT, DEFAULT_TTL_SECONDS, limits},
    pool::{self, Allocated, Template},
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
    /// Given when an allocation is read.
    pub status: Option<Status>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AllocationReply {
    /// `null` for a dry run.
    pub id: Option<Name>,
    pub revision: u64,
    pub placements: Vec<Placement>,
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
    pub cluster: Name,
    /// It was released, and lasts until reports drop its running workloads.
    pub released: bool,
    pub placements: Vec<Placement>,
}

impl AllocationRequest {
    pub fn into_model(self) -> Result<pool::AllocationRequest, Invalid> {
        let queue = self.queue.map_or(DEFAULT, Into::into);
        let workloads = each("workloads", self.workloads.unwrap_or_default(), |workload| workload.into_model(&queue))?;
        match workloads.iter().map(|template| template.count).sum() {
            0 => return Err(Invalid::new("workloads", "give at least one workload")),
            1..=limits::GANG_SIZE => check_names(&workloads)?,
            _ => {
                let detail = format!("a request holds at most {} workloads", limits::GANG_SIZE);
                return Err(Invalid::new("workloads", detail));
            }
        }
        let request = pool::AllocationRequest {
            cluster: self.cluster.map(Into::into),
            strategy: self.strategy.map(Into::into),
            dry_run: self.dry_run.unwrap_or(false),
            ignore_failover: self.ignore_failover.unwrap_or(false),
            ttl_seconds: self.ttl_seconds.unwrap_or(DEFAULT_TTL_SECONDS),
            workloads,
        };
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
    pub fn of(allocated: Allocated, request: &pool::AllocationRequest, view: pool::View) -> Self {
        let placements = allocated.placements.iter().map(|placement| Placement {
            workload: (&placement.workload).into(),
            cluster: (&allocated.cluster).into(),
            node: (&placement.node).into(),
            failover_node: placement.failover.as_ref().map(Into::into),
            status: None,
        });
        Self {
            placements: placements.collect(),
            id: (!request.dry_run).then_some(Name(allocated.id)),
            revision: view.pool.revision(),
            queues: view.charged_queues(request).into_iter().map(Into::into).collect(),
            warnings: allocated.warnings,
        }
    }
}

impl Allocation {
    pub fn of(allocation: pool::Allocation, pool: &pool::Pool) -> Self {
        let placements = allocation.workloads.iter().map(|placed| Placement {
            workload: (&placed.workload.name).into(),
            cluster: (&allocation.cluster).into(),
            node: (&placed.node).into(),
            failover_node: placed.failover.as_ref().map(Into::into),
            status: Some(placed.workload.status.into()),
        });
        Self {
            placements: placements.collect(),
            released: allocation.workloads.iter().any(|placed| placed.workload.details().released),
            id: Name(allocation.id),
            revision: pool.revision(),
            pool: pool.name().into(),
            cluster: Name(allocation.cluster),
        }
    }
}
