//! A request for placements, which a pool stores while it waits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{Name, Resources, Strategy, Time, Weight, Workload};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllocationRequest {
    /// `None` lets the pool choose.
    pub cluster: Option<Name>,
    pub strategy: Option<Strategy>,
    pub dry_run: bool,
    pub ignore_failover: bool,
    pub preempt: bool,
    pub wait: bool,
    pub ttl_seconds: u32,
    pub workloads: Vec<Template>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub name: Option<Name>,
    pub count: usize,
    /// Each copy gets its own name, and shares the rest.
    pub workload: Workload,
    pub nodes: Option<Arc<[Name]>>,
}

/// A request that waits for room. All of its workloads are in one queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiter {
    pub request: AllocationRequest,
    pub since: Time,
    /// Those that its caller was limited to.
    pub clusters: Option<Arc<BTreeSet<Name>>>,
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

    pub fn first_queue(&self) -> &Name {
        &self.workloads[0].workload.queue
    }

    /// A gang is as important as its least important member.
    pub fn priority(&self) -> i32 {
        self.workloads.iter().map(|template| template.workload.shape.priority).min().unwrap_or(0)
    }

    pub fn demand(&self) -> BTreeMap<&Name, Resources> {
        let mut by_queue = BTreeMap::<_, Resources>::new();
        for Template { workload, count, .. } in &self.workloads {
            by_queue.entry(&workload.queue).or_default().add_times(&workload.shape.resources, *count as i128);
        }
        by_queue
    }
}
