//! Holds a cluster to its fixed limits, before anything is built.

use foldhash::HashSet;

use super::{ClusterState, Error, Preview};
use crate::model::{Name, NodeRecord, Placed, Report, Weight, limits};

/// What a write would add to a cluster. Each may be negative.
#[derive(Default)]
pub(super) struct Growth {
    pub workloads: isize,
    pub weight: isize,
    pub queues: isize,
}

fn at_most(count: usize, most: usize, what: &str) -> Result<(), Error> {
    if count > most {
        Err(Error::Full(format!("a cluster holds at most {most} {what}, and this makes {count}")))
    } else {
        Ok(())
    }
}

const WEIGHED: &str = "bytes of workloads' resources, labels and rules";

pub(super) fn check_weight(weight: usize) -> Result<(), Error> {
    at_most(weight, limits::CLUSTER_WEIGHT, WEIGHED)
}

impl ClusterState {
    /// A cluster that is past a limit already may shrink.
    pub(super) fn check_growth(&self, growth: Growth) -> Result<(), Error> {
        let limits = [
            (self.engine.workload_count(), growth.workloads, limits::WORKLOADS_PER_CLUSTER, "workloads"),
            (self.weight, growth.weight, limits::CLUSTER_WEIGHT, WEIGHED),
            (self.workload_counts.len(), growth.queues, limits::QUEUES_PER_CLUSTER, "queues"),
        ];
        let mut growing = limits.into_iter().filter(|(_, more, ..)| *more > 0);
        growing.try_for_each(|(now, more, most, what)| at_most(now + more.unsigned_abs(), most, what))
    }

    pub(super) fn growth_by(&self, puts: &[Placed], removals: &[Placed], records: &[NodeRecord]) -> Growth {
        let (mut growth, mut by_queue) = (Growth::default(), foldhash::HashMap::<Name, isize>::default());
        let mut count = |placed: &Placed, sign: isize| {
            growth.workloads += sign;
            growth.weight += sign * placed.workload.weight() as isize;
            *by_queue.entry(placed.workload.queue.clone()).or_default() += sign;
        };
        for placed in puts {
            count(placed, 1);
            self.engine.workload(&placed.workload.name).inspect(|former| count(former, -1));
        }
        removals.iter().for_each(|placed| count(placed, -1));
        for record in records {
            let former =
                self.nodes_with_strays.get(&record.reported.name).map(|node| self.records[node].strays.weight());
            growth.weight += record.strays.weight() as isize - former.unwrap_or(0) as isize;
        }
        for (queue, change) in by_queue {
            let before = self.workload_counts.get(&queue).map_or(0, |count| *count as isize);
            growth.queues += isize::from(before + change > 0) - isize::from(before > 0);
        }
        growth
    }

    /// For a cluster that is to have this many nodes, and these resources beside those in use, or in their place.
    pub(super) fn check_breadth<'a>(
        &'a self,
        nodes: usize,
        mut names: HashSet<&'a Name>,
        replace: bool,
    ) -> Result<(), Error> {
        at_most(nodes, limits::NODES_PER_CLUSTER, "nodes")?;
        at_most(names.len(), limits::RESOURCE_NAMES, "distinct resources")?;
        let most_names = names.len() + self.engine.known_resource_count();
        if most_names <= limits::RESOURCE_NAMES && nodes * most_names <= limits::ACCOUNTS_PER_CLUSTER {
            return Ok(());
        }
        names.extend(self.engine.resource_names());
        at_most(if replace { 0 } else { names.len() }, limits::RESOURCE_NAMES, "distinct resources")?;
        at_most(nodes * names.len(), limits::ACCOUNTS_PER_CLUSTER, "nodes times distinct resources")
    }

    /// Returns how many nodes it will have.
    pub(super) fn check_report(&self, report: &Report, preview: &Preview) -> Result<usize, Error> {
        let nodes = report.nodes.as_deref().unwrap_or_default();
        at_most(preview.measured.len(), limits::RESOURCE_NAMES, "distinct resources in resourcesUsed")?;
        let staying = if report.partial { self.records.len() } else { 0 };
        let added = nodes.iter().filter(|listed| !report.partial || !self.records.contains_key(&listed.node.name));
        let count = staying + added.count();
        self.check_breadth(count, preview.resources.iter().collect(), !report.partial).map(|()| count)
    }
}
