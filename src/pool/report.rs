//! Takes in a usage report, so that each workload is charged once, by name. All is worked out and checked before
//! anything changes.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{
    ClusterState, Error, Pool,
    merge::{BadSecondary, Merger, take_over},
};
use crate::{
    engine::Effort,
    model::{
        Name, Node, NodeRecord, NodeState, Placed, Pulse, Recovery, Report, ReportedNode, ReportedWorkload, Status,
        Stray, Time, limits,
    },
};

const MOST_AHEAD_MS: Time = 5 * 60 * 1000;
const MOST_WARNINGS: usize = 100;

pub struct Reported {
    pub redundant: bool,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Difference<'a> {
    records: Vec<NodeRecord>,
    puts: Vec<Placed>,
    removals: Vec<Name>,
    hints: Vec<(&'a Name, &'a Name)>,
    omitted: Vec<Name>,
    warnings: Vec<String>,
}

/// A line of the report, with its place in it.
#[derive(Clone, Copy)]
struct Line<'a> {
    node_index: usize,
    index: usize,
    node: &'a Name,
    workload: &'a ReportedWorkload,
}

struct Comparison<'a> {
    cluster: &'a ClusterState,
    report: &'a Report,
    listed: HashMap<&'a str, &'a ReportedNode>,
    merger: Merger<'a>,
    now: Time,
    /// Workloads that their own node no longer lists.
    missing: HashMap<Name, Placed>,
    /// Workloads that a line has claimed, where another line might too.
    settled: HashSet<&'a str>,
    placeholders: HashSet<Name>,
}

impl Pool {
    pub fn report(&mut self, report: &Report, now: Time) -> Result<Reported, Error> {
        let name = &report.cluster;
        let blank = (!self.clusters.contains_key(name)).then(|| ClusterState::new(name.clone(), report.policy.clone()));
        let cluster = blank.as_ref().unwrap_or_else(|| &self.clusters[name]);
        if blank.is_some() && self.clusters.len() >= limits::CLUSTERS_PER_POOL {
            return Err(Error::invalid(
                "clusterId",
                format!("a pool holds at most {} clusters", limits::CLUSTERS_PER_POOL),
            ));
        }
        check_time(cluster, report, now)?;
        check_size(cluster, report)?;
        let Difference { records, puts, removals, hints, omitted, mut warnings } =
            compare(cluster, report, now, blank.is_some())?;
        let hints: Vec<_> = hints.into_iter().map(|(workload, node)| (workload.clone(), node.clone())).collect();
        let is_full = report.nodes.is_some() && !report.partial;
        let pulse = Pulse {
            received_at: now,
            report_time: report.time.max(cluster.pulse.report_time),
            full_report_time: report.time.filter(|_| is_full).or(cluster.pulse.full_report_time),
            ..cluster.pulse
        };

        if blank.is_some() {
            self.set_cluster(name, Arc::new(report.policy.clone()));
        }
        self.set_pulse(name, pulse)?;
        if report.totals.is_some() || !report.partial {
            self.set_totals(name, report.totals.clone())?;
        }
        records.into_iter().try_for_each(|record| self.put_node(name, Arc::new(record)))?;
        let engine = &mut self.cluster_mut(name)?.engine;
        removals.iter().for_each(|workload| engine.remove_workload(workload));
        puts.into_iter().try_for_each(|placed| engine.put_workload(placed))?;
        omitted.iter().try_for_each(|node| self.retire(name, node))?;
        let engine = &mut self.cluster_mut(name)?.engine;
        hints.iter().for_each(|(workload, node)| engine.suggest_failover(workload, node));
        engine.settle(Effort::Thorough);

        if warnings.len() > MOST_WARNINGS {
            let more = warnings.len() - MOST_WARNINGS;
            warnings.splice(MOST_WARNINGS.., [format!("and {more} more warnings")]);
        }
        let cluster = self.cluster(name)?;
        warnings.extend(if report.partial { None } else { cluster.label_warning() });
        let redundant = cluster.engine.uncovered_count() == 0;
        self.commit(name, now)?;
        Ok(Reported { redundant, warnings })
    }

    /// Drops a node that a report omits, unless a reservation or a mirror still needs it to be there.
    fn retire(&mut self, cluster: &Name, node: &Name) -> Result<(), Error> {
        let engine = &self.cluster(cluster)?.engine;
        let is_mirror = |placed: &Placed| placed.workload.shape.recovery == Recovery::Mirrored;
        if engine.workloads_on(node).len() == 0 && !engine.workloads_relying_on(node).iter().any(is_mirror) {
            return self.remove_node(cluster, node);
        }
        self.edit_node(cluster, node, |record| {
            Arc::make_mut(&mut record.reported).state = NodeState::Offline;
            record.strays.clear();
        })
    }
}

fn check_time(cluster: &ClusterState, report: &Report, now: Time) -> Result<(), Error> {
    let Some(time) = report.time else { return Ok(()) };
    if time / 1000 > now + MOST_AHEAD_MS {
        let detail =
            format!("reportTime is {} s ahead of the service's clock; the limit is 300", (time / 1000 - now) / 1000);
        return Err(Error::invalid("reportTime", detail));
    }
    let subject = match report.nodes.as_ref().filter(|_| report.partial) {
        None => (Some(time) < cluster.pulse.report_time).then(|| format!("cluster {:?}", cluster.name)),
        Some(nodes) => nodes.iter().map(|listed| &listed.node.name).find_map(|node| {
            let own = cluster.records.get(node).and_then(|record| record.report_time);
            (Some(time) < own.max(cluster.pulse.full_report_time)).then(|| format!("node {node:?}"))
        }),
    };
    subject.map_or(Ok(()), |subject| Err(Error::StaleReport { subject }))
}

fn check_size(cluster: &ClusterState, report: &Report) -> Result<(), Error> {
    let nodes = report.nodes.as_deref().unwrap_or_default();
    let mut names = HashSet::default();
    for listed in nodes {
        let sizes = listed.workloads.iter().flatten().filter_map(|line| line.resources.as_ref());
        names.extend(
            sizes
                .chain([&listed.node.capacity, &listed.node.baseline])
                .flat_map(|size| size.positive())
                .map(|(name, _)| name),
        );
    }
    if report.partial && names.len() + cluster.engine.known_resource_count() > limits::RESOURCE_NAMES {
        names.extend(cluster.engine.resource_names());
    }
    if names.len() > limits::RESOURCE_NAMES {
        let detail = format!(
            "the cluster would have {} distinct resources; the limit is {}",
            names.len(),
            limits::RESOURCE_NAMES
        );
        return Err(Error::invalid("nodes", detail));
    }
    let lines = nodes.iter().flat_map(|listed| listed.workloads.iter().flatten());
    if lines.filter_map(|line| line.queue.as_ref()).collect::<HashSet<_>>().len() > limits::QUEUES_PER_POOL {
        return Err(Error::invalid("nodes", format!("a pool holds at most {} queues", limits::QUEUES_PER_POOL)));
    }
    let staying = if report.partial { cluster.records.len() } else { 0 };
    let added = nodes.iter().filter(|listed| !report.partial || !cluster.records.contains_key(&listed.node.name));
    if staying + added.count() > limits::NODES_PER_CLUSTER {
        return Err(Error::invalid("nodes", format!("a cluster holds at most {} nodes", limits::NODES_PER_CLUSTER)));
    }
    Ok(())
}

fn compare<'a>(
    cluster: &'a ClusterState,
    report: &'a Report,
    now: Time,
    is_new: bool,
) -> Result<Difference<'a>, Error> {
    let mut difference = Difference::default();
    let Some(nodes) = &report.nodes else { return Ok(difference) };
    let mut comparison = Comparison {
        cluster,
        report,
        listed: nodes.iter().map(|listed| (listed.node.name.as_str(), listed)).collect(),
        merger: Merger::new(&cluster.engine, now, is_new),
        now,
        missing: HashMap::default(),
        settled: HashSet::default(),
        placeholders: HashSet::default(),
    };
    let mut elsewhere = Vec::new();
    for (index, listed) in nodes.iter().enumerate() {
        comparison.read_node(index, listed, &mut elsewhere, &mut difference)?;
    }
    if !report.partial {
        difference.omitted =
            cluster.records.keys().filter(|name| !comparison.listed.contains_key(name.as_str())).cloned().collect();
        let orphans = difference.omitted.iter().flat_map(|node| cluster.engine.workloads_on(node));
        comparison.missing.extend(orphans.map(|placed| (placed.workload.name.clone(), placed)));
    }
    comparison.settled.reserve(elsewhere.len());
    difference.puts.reserve(elsewhere.len());
    for line in elsewhere {
        comparison.read_unexpected(line, &mut difference)?;
    }
    comparison.drop_missing(&mut difference);
    Ok(difference)
}

impl<'a> Comparison<'a> {
    /// Takes the lines that are where they were expected, and sets the others aside.
    fn read_node(
        &mut self,
        node_index: usize,
        listed: &'a ReportedNode,
        elsewhere: &mut Vec<Line<'a>>,
        difference: &mut Difference<'a>,
    ) -> Result<(), Error> {
        let (node, engine) = (&listed.node.name, &self.cluster.engine);
        let is_offline = listed.node.state == NodeState::Offline;
        let former = self.cluster.records.get(node);
        let mut record = NodeRecord::new(listed.node.clone());
        if let Some(former) = former {
            (record.cordoned, record.report_time) = (former.cordoned, former.report_time);
            if listed.workloads.is_none() {
                record.strays = former.strays.clone();
            }
        }
        record.report_time = self.report.time.filter(|_| self.report.partial).or(record.report_time);

        let mut dismissed = HashSet::default();
        if is_offline {
            let released = engine.workloads_on(node).filter(|placed| placed.workload.details().released);
            dismissed.extend(former.iter().flat_map(|former| &former.dismissed).cloned());
            for placed in released {
                dismissed.insert(placed.workload.name.clone());
                self.missing.insert(placed.workload.name.clone(), placed);
            }
        }
        let mut found = 0;
        for (index, workload) in listed.workloads.iter().flatten().enumerate() {
            if is_offline && dismissed.contains(&workload.name) {
                record.dismissed.push(workload.name.clone());
                continue;
            }
            let line = Line { node_index, index, node, workload };
            let Some(placed) = engine.workload(&workload.name).filter(|placed| placed.node == *node) else {
                elsewhere.push(line);
                continue;
            };
            found += 1;
            if placed.workload.status == Status::Reserved {
                self.settled.insert(&workload.name);
            }
            self.take(Some(&placed), line, difference)?;
        }
        if let Some(lines) = listed.workloads.as_ref().filter(|_| found < engine.workloads_on(node).len()) {
            let names: HashSet<_> = lines.iter().map(|line| &line.name).collect();
            let absent = engine.workloads_on(node).filter(|placed| !names.contains(&placed.workload.name));
            self.missing.extend(absent.map(|placed| (placed.workload.name.clone(), placed)));
        }
        difference.records.push(record);
        Ok(())
    }

    /// A line for a new workload, for one that has moved, or for a second copy.
    fn read_unexpected(&mut self, line: Line<'a>, difference: &mut Difference<'a>) -> Result<(), Error> {
        let name = &line.workload.name;
        let former = self.cluster.engine.workload(name);
        let source = former.as_ref().and_then(|placed| placed.workload.details().moving.as_ref()?.from.as_ref());
        let is_source = source.is_some_and(|from| from == line.node || difference.records[line.node_index].cordoned);
        let has_left = former.as_ref().is_none_or(|placed| {
            let is_untracked = self.listed.get(placed.node.as_str()).is_some_and(|home| home.workloads.is_none());
            placed.workload.status == Status::Reserved || is_untracked || self.missing.contains_key(name)
        });
        if has_left && !is_source && self.settled.insert(name) {
            self.missing.remove(name);
            return self.take(former.as_ref(), line, difference);
        }
        let known = former.as_ref().map(|placed| &placed.workload.shape.resources);
        let resources = line.workload.resources.as_ref().or(known).cloned().unwrap_or_default();
        let merged = self.merger.merge(former.as_ref(), line.workload, line.node, |_| false).ok();
        let takeover = merged.filter(|_| !is_source).map(|Placed { workload, node, failover, .. }| {
            let secondary = failover.filter(|_| workload.shape.recovery == Recovery::Mirrored);
            Placed::unplanned(workload, node, secondary)
        });
        difference.records[line.node_index].strays.push(Stray { name: name.clone(), resources, takeover });
        if !is_source {
            difference
                .warnings
                .push(format!("{name} is listed on more than one node; its copy on {} counts as baseline", line.node));
        }
        Ok(())
    }

    fn take(&mut self, former: Option<&Placed>, line: Line<'a>, difference: &mut Difference<'a>) -> Result<(), Error> {
        let invalid = |detail: String| {
            Error::invalid(format!("nodes[{}].workloads[{}].failoverNode", line.node_index, line.index), detail)
        };
        let is_node = |node: &Name| self.listed.contains_key(node.as_str()) || self.cluster.records.contains_key(node);
        let placed = self
            .merger
            .merge(former, line.workload, line.node, is_node)
            .map_err(|BadSecondary(why)| invalid(why.into()))?;
        match (placed.workload.shape.recovery, &line.workload.failover) {
            (Recovery::Restart, Some(hint)) if placed.failover.as_ref() != Some(hint) => {
                difference.hints.push((&line.workload.name, hint));
            }
            (Recovery::Mirrored, Some(node)) if !is_node(node) && placed.failover.as_ref() == Some(node) => {
                if !self.report.partial {
                    return Err(invalid(format!("the secondary {node:?} is not a node of this cluster")));
                }
                // Executors that report one node each must be able to start in any order.
                if self.placeholders.insert(node.clone()) {
                    difference.warnings.push(format!("secondary {node} has not been reported, and counts as offline"));
                }
            }
            _ => {}
        }
        if former != Some(&placed) {
            difference.puts.push(placed);
        }
        Ok(())
    }

    fn drop_missing(mut self, difference: &mut Difference<'a>) {
        let mut missing: Vec<_> = std::mem::take(&mut self.missing).into_iter().collect();
        missing.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut survivors = if missing.is_empty() { HashMap::default() } else { self.repeated_strays() };
        let mut promoted = HashMap::<&Name, HashSet<Name>>::default();
        for (name, placed) in missing {
            if placed.workload.status == Status::Reserved {
                difference.removals.extend(self.is_over(&placed).then_some(name));
            } else if let Some((node, stray)) = survivors.remove(&name) {
                let is_node = |other: &Name| self.cluster.records.contains_key(other);
                difference.puts.push(take_over(&placed, stray, node, is_node));
                promoted.entry(node).or_default().insert(name);
            } else {
                difference.removals.push(name);
            }
        }
        for (node, names) in promoted {
            let listed = difference.records.iter().position(|record| record.reported.name == *node);
            let mut record = listed
                .map_or_else(|| NodeRecord::clone(&self.cluster.records[node]), |at| difference.records.remove(at));
            record.strays.retain(|stray| !names.contains(&stray.name));
            difference.records.push(record);
        }
        let mut placeholders: Vec<_> = self.placeholders.into_iter().collect();
        placeholders.sort_unstable();
        let offline = |name| Node { state: NodeState::Offline, ..Node::new(name, Default::default()) };
        difference.records.extend(placeholders.into_iter().map(|name| NodeRecord::new(Arc::new(offline(name)))));
    }

    /// Whether a reservation that its node does not list has ended. A move never expires, but there is nothing
    /// left to move once a released workload has gone from its source.
    fn is_over(&self, placed: &Placed) -> bool {
        let (workload, details) = (&placed.workload, placed.workload.details());
        let Some(moving) = &details.moving else {
            let is_due = workload.expires_at.is_some_and(|end| self.now >= end);
            return is_due && self.listed.contains_key(placed.node.as_str());
        };
        let lacks_it = |lines: &Vec<ReportedWorkload>| lines.iter().all(|line| line.name != workload.name);
        details.released
            && match moving.from.as_ref().and_then(|from| self.listed.get(from.as_str())) {
                Some(source) => {
                    source.node.state == NodeState::Offline || source.workloads.as_ref().is_some_and(lacks_it)
                }
                None => !self.report.partial,
            }
    }

    /// The copies on nodes whose workloads this report does not give, which count as listed again.
    fn repeated_strays(&self) -> HashMap<&'a Name, (&'a Name, &'a Stray)> {
        let cluster = self.cluster;
        let left_out = cluster.nodes_with_strays.iter().filter(|node| {
            self.listed.get(node.as_str()).map_or(self.report.partial, |listed| listed.workloads.is_none())
        });
        let strays = left_out
            .rev()
            .flat_map(|node| cluster.records[node].strays.iter().map(move |stray| (&stray.name, (node, stray))));
        strays.collect()
    }
}
