//! Most lines of most reports say nothing new. Finding those needs only a copy of the pool, however old, so the writer
//! is left to check that nothing has happened on the node since.

use std::sync::Arc;

use foldhash::HashSet;

use super::{ClusterState, Pool, merge::Merger};
use crate::model::{Details, Name, NodeRecord, Report, ReportedNode, Status, Time, Workload};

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

/// A node whose lines said nothing new at some revision.
pub struct Repeats {
    revision: u64,
    /// A pool that was loaded again, and may have another history, has none of the same records.
    record: Arc<NodeRecord>,
    /// Nor did the entry say anything new of the node itself.
    pub(super) is_same_node: bool,
    /// As [`repeats_until`] gave it.
    pub(super) until: Time,
}

impl Preview {
    pub fn of(report: &Report) -> Self {
        let (mut resources, mut measured) = (HashSet::default(), HashSet::default());
        let mut seen = HashSet::default();
        for listed in report.nodes.iter().flatten() {
            resources.extend(listed.node.capacity.positive().chain(listed.node.baseline.positive()).map(|it| it.0));
            for line in listed.workloads.iter().flatten().filter(|it| it.kinship().is_none_or(|it| seen.insert(it))) {
                measured.extend(line.resources_used.iter().flat_map(|used| used.names()));
                resources.extend(line.resources.iter().flat_map(|size| size.positive()).map(|(name, _)| name));
            }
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

    /// What was found for the node at this index, if it holds in the cluster at this revision.
    pub(super) fn repeats_of(
        &self,
        index: usize,
        (cluster, revision): (&ClusterState, u64),
        record: &Arc<NodeRecord>,
    ) -> Option<&Repeats> {
        self.repeats.get(index)?.as_ref().filter(|found| {
            let has_seen = |last_news| (last_news..=revision).contains(&found.revision);
            Arc::ptr_eq(&found.record, record) && cluster.news_for(&record.reported.name).is_some_and(has_seen)
        })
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
        let find = |listed: &ReportedNode| {
            let (until, record) = (repeats_until(cluster, listed)?, cluster.records.get(&listed.node.name)?.clone());
            Some(Repeats { revision: self.revision, is_same_node: listed.node == record.reported, record, until })
        };
        Some(at_once(&report.nodes.as_ref()?[first..]).iter().map(find).collect())
    }
}

/// If the node's lines are exactly what runs there, the time from which a report would end one of its reservations.
pub(super) fn repeats_until(cluster: &ClusterState, listed: &ReportedNode) -> Option<Time> {
    let (engine, node, lines) = (&cluster.engine, &listed.node.name, listed.workloads.as_ref()?);
    let (mut unmatched, mut until) = (lines.iter(), Time::MAX);
    for record in engine.records_on(node) {
        if record.status == Status::Reserved {
            until = until.min(lapses_at(record));
            continue;
        }
        // A node tends to list its work in the order in which it came, which saves a search by name.
        let line = unmatched.next()?;
        let is_left_alone = |record: &Workload| Merger::leaves_alone(record, line, engine.policy());
        let is_repeat = match record.name == line.name {
            true => is_left_alone(record),
            false => engine.workload(&line.name).is_some_and(|it| it.node == *node && is_left_alone(&it.workload)),
        };
        is_repeat.then_some(())?;
    }
    unmatched.next().is_none().then_some(until)
}

/// From when a report of its node that lacks a reservation ends it. A move never expires, but the first release could
/// store one of a released workload, which nobody is to start.
pub(super) fn lapses_at(reserved: &Workload) -> Time {
    match reserved.details() {
        Details { released: true, .. } => Time::MIN,
        Details { moving: Some(_), .. } => Time::MAX,
        _ => reserved.expires_at.unwrap_or(Time::MAX),
    }
}
