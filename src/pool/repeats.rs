//! Most lines of most reports say nothing new. Finding those needs only a copy of the pool, however old, so the writer
//! is left to check that it still has the very same records.

use std::sync::Arc;

use foldhash::HashSet;

use super::{ClusterState, Pool, merge::Merger};
use crate::model::{Name, Report, ReportedNode, Status, Workload};

/// So many lines are looked at in one go, which takes a millisecond or two.
const LINES_AT_ONCE: usize = 8192;

/// What has been worked out about a report ahead of its turn.
#[derive(Default)]
pub struct Preview {
    pub(super) resources: HashSet<Name>,
    pub(super) measured: HashSet<Name>,
    /// For each of the report's first nodes.
    repeats: Vec<Option<Repeats>>,
}

/// The records that a node's lines leave as they are, one for each line, in order of their addresses.
pub struct Repeats(Vec<Arc<Workload>>);

impl Preview {
    pub fn of(report: &Report) -> Self {
        let (mut resources, mut measured) = (HashSet::default(), HashSet::default());
        for listed in report.nodes.iter().flatten() {
            let used = listed.workloads.iter().flatten().filter_map(|line| line.resources_used.as_ref());
            measured.extend(used.flat_map(|used| used.names()));
            let sizes = listed.workloads.iter().flatten().filter_map(|line| line.resources.as_ref());
            let sizes = sizes.chain([&listed.node.capacity, &listed.node.baseline]);
            resources.extend(sizes.flat_map(|size| size.positive()).map(|(name, _)| name));
        }
        let owned = |names: HashSet<&Name>| names.into_iter().cloned().collect();
        Self { resources: owned(resources), measured: owned(measured), repeats: Vec::new() }
    }

    /// The first node that has not been looked at, if enough is left for that to pay.
    pub fn next_node(&self, report: &Report) -> Option<usize> {
        let left = report.nodes.as_deref()?.get(self.repeats.len()..)?;
        (at_once(left).len() < left.len()).then_some(self.repeats.len())
    }

    pub fn add(&mut self, repeats: Vec<Option<Repeats>>) {
        self.repeats.extend(repeats);
    }

    pub(super) fn repeats_of(&self, node: usize) -> Option<&Repeats> {
        self.repeats.get(node)?.as_ref()
    }
}

fn at_once(nodes: &[ReportedNode]) -> &[ReportedNode] {
    let mut lines = 0;
    let has_room = |listed: &&ReportedNode| {
        let had_room = lines < LINES_AT_ONCE;
        lines += 1 + listed.workloads.as_ref().map_or(0, Vec::len);
        had_room
    };
    &nodes[..nodes.iter().take_while(has_room).count()]
}

impl Pool {
    /// For some of a report's nodes, from the `first`. `None` if the cluster is new.
    pub fn find_repeats(&self, report: &Report, first: usize) -> Option<Vec<Option<Repeats>>> {
        let cluster = self.clusters.get(&report.cluster)?;
        Some(at_once(&report.nodes.as_ref()?[first..]).iter().map(|listed| Repeats::of(cluster, listed)).collect())
    }
}

impl Repeats {
    /// `None` unless every line is a repeat.
    pub(super) fn of(cluster: &ClusterState, listed: &ReportedNode) -> Option<Self> {
        let (engine, lines) = (&cluster.engine, listed.workloads.as_ref()?);
        let (mut residents, mut records) = (engine.records_on(&listed.node.name), Vec::with_capacity(lines.len()));
        for line in lines {
            // A node tends to list its work in the order in which it came, which saves a search by name.
            let next = residents.next().filter(|record| record.name == line.name).cloned();
            let record = next.or_else(|| Some(engine.workload(&line.name)?.workload))?;
            Merger::leaves_alone(&record, line, engine.policy()).then(|| records.push(record))?;
        }
        records.sort_unstable_by_key(Arc::as_ptr);
        Some(Self(records))
    }

    /// Whether the node has all of these records, and beside them only reservations that still stand.
    pub(super) fn are_all_on(&self, cluster: &ClusterState, node: &Name, stands: impl Fn(&Workload) -> bool) -> bool {
        let mut found = 0;
        let is_accounted_for = cluster.engine.records_on(node).all(|record| {
            let is_listed = self.0.binary_search_by_key(&Arc::as_ptr(record), Arc::as_ptr).is_ok();
            found += usize::from(is_listed);
            is_listed || (record.status == Status::Reserved && stands(record))
        });
        is_accounted_for && found == self.0.len()
    }
}
