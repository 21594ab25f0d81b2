//! What a report's nodes change in a cluster, worked out without changing anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use super::{
    ClusterState, Error, Sight,
    merge::{BadSecondary, Merger, take_over},
    repeats::{Preview, Repeats, lapses_at, repeats_until},
    size::check_weight,
};
use crate::model::{
    Name, Node, NodeRecord, NodeState, Placed, Recovery, Report, ReportedNode, ReportedWorkload, Status, Stray, Time,
    Weight, Workload,
};

/// A `reportTime` that is further behind is taken for a clock that is wrong, and not for a report that is late.
const MOST_LATE_MS: Time = 10 * 60 * 1000;

#[derive(Default)]
pub(super) struct Difference<'a> {
    pub records: Vec<NodeRecord>,
    pub puts: Vec<Placed>,
    pub removals: Vec<Placed>,
    /// The node and the workload of each withdrawal that ends.
    pub settled: Vec<(Name, Name)>,
    /// Nodes that were to run a workload which has since been seen where it belongs, so any copy is a leftover.
    pub outrun: Vec<(Name, Arc<Workload>)>,
    pub hints: Vec<(&'a Name, &'a Name)>,
    pub omitted: Vec<Name>,
    /// The nodes with withdrawals that have listed afresh all that they run, and when.
    pub heard: Vec<Name>,
    pub taken_at: Time,
    /// Kept workloads that another node runs, as they were on the node that may have been told to start them.
    pub adopted: Vec<Placed>,
    pub warnings: Vec<String>,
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
    taken_at: Time,
    now: Time,
    /// `None` for a state that was set through the API.
    sender: Option<&'a Sight>,
    /// Workloads that their own node no longer lists.
    missing: HashMap<Name, Placed>,
    /// Workloads that a line has claimed, where another line might too.
    claimed: HashSet<&'a str>,
    placeholders: BTreeSet<Name>,
    /// Nodes that this report says are offline, without a list of their workloads.
    fallen: BTreeSet<&'a Name>,
    /// Of the second copies read so far.
    stray_weight: usize,
    preview: &'a Preview,
    revision: u64,
    /// The nodes of workloads that were once sent elsewhere, where even a repeat may settle something. `None` if it is
    /// quicker to read every line than to find them.
    unsettled: Option<HashSet<Name>>,
}

pub(super) fn compare<'a>(
    (cluster, revision): (&'a ClusterState, u64),
    (report, preview): (&'a Report, &'a Preview),
    sender: Option<&'a Sight>,
    now: Time,
    is_new: bool,
) -> Result<Difference<'a>, Error> {
    let mut difference = Difference::default();
    let Some(nodes) = &report.nodes else { return Ok(difference) };
    let taken_at =
        report.time.map(|time| time / 1000).filter(|time| (now - MOST_LATE_MS..now).contains(time)).unwrap_or(now);
    let redirected = Some(cluster.withdrawals.redirected()).filter(|all| all.len() <= 8 * nodes.len());
    let mut comparison = Comparison {
        preview,
        revision,
        unsettled: redirected.map(|all| all.filter_map(|name| Some(cluster.engine.workload(name)?.node)).collect()),
        cluster,
        report,
        listed: nodes.iter().map(|listed| (listed.node.name.as_str(), listed)).collect(),
        merger: Merger::new(&cluster.engine, taken_at, is_new),
        now,
        sender,
        taken_at,
        missing: HashMap::default(),
        claimed: HashSet::default(),
        placeholders: BTreeSet::new(),
        fallen: BTreeSet::new(),
        stray_weight: 0,
    };
    let lines = nodes.iter().take_while(|_| is_new).filter_map(|listed| listed.workloads.as_ref());
    let mut elsewhere = Vec::with_capacity(lines.map(Vec::len).sum());
    difference.taken_at = taken_at;
    difference.records.reserve(nodes.len());
    for (index, listed) in nodes.iter().enumerate() {
        comparison.read_node(index, listed, &mut elsewhere, &mut difference)?;
    }
    if !report.partial {
        difference.omitted =
            cluster.records.keys().filter(|name| !comparison.listed.contains_key(name.as_str())).cloned().collect();
        let orphans = difference.omitted.iter().flat_map(|node| cluster.engine.workloads_on(node));
        comparison.missing.extend(orphans.map(|placed| (placed.workload.name.clone(), placed)));
    }
    comparison.claimed.reserve(elsewhere.len());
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
        let (former, withdrawals) = (self.cluster.records.get(node), &self.cluster.withdrawals);
        // A time in whole seconds may have been cut short.
        let latest = self.taken_at + if self.taken_at % 1000 == 0 { 999 } else { 0 };
        if let Some(former) = former.filter(|it| self.sender.is_some() && it.fenced_at.is_some_and(|at| latest < at)) {
            difference.warnings.push(format!("{node} was marked offline after this report was taken, and stays so"));
            difference.records.push(NodeRecord::clone(former));
            return Ok(());
        }
        let is_repeat = self.report.partial
            && self.report.time.is_some()
            && former.is_some_and(|it| it.report_time == self.report.time);
        let previewed = former.and_then(|it| self.preview.repeats_of(node_index, (self.cluster, self.revision), it));
        // The very same node is compared at no cost.
        let known = former.filter(|_| previewed.is_some_and(|it| it.is_same_node)).map(|it| it.reported.clone());
        let mut record = NodeRecord::new(known.unwrap_or_else(|| listed.over(former.map(|former| &*former.reported))));
        let is_offline = record.reported.state == NodeState::Offline;
        if let Some(former) = former {
            (record.cordoned, record.report_time) = (former.cordoned, former.report_time);
            (record.received_at, record.fenced_at) = (former.received_at, former.fenced_at.filter(|_| is_offline));
            record.is_silent = former.is_silent && self.sender.is_none() && !is_offline;
            if listed.workloads.is_none() {
                // What died with the node does not return with it.
                let is_left = |stray: &&Stray| is_offline || !is_dead_source(former, stray);
                record.strays = former.strays.iter().filter(is_left).cloned().collect();
            }
        }
        record.report_time = self.report.time.filter(|_| self.report.partial).or(record.report_time);

        match self.sender {
            Some(_) => record.received_at = if self.report.partial { self.now } else { 0 },
            None => record.fenced_at = is_offline.then_some(self.now),
        }
        difference.heard.extend(
            (listed.workloads.is_some() && !is_offline && !is_repeat && withdrawals.on(node).next().is_some())
                .then(|| node.clone()),
        );
        if is_offline {
            self.fallen.extend(listed.workloads.is_none().then_some(node));
            let released = engine.workloads_on(node).filter(|placed| placed.workload.details().released);
            self.missing.extend(released.map(|placed| (placed.workload.name.clone(), placed)));
        } else if listed.workloads.is_some() || listed.left_out.is_none() {
            let settled = withdrawals.settled_by(node, self.taken_at);
            difference.settled.extend(settled.map(|workload| (node.clone(), workload.clone())));
        }
        if !is_offline && former.is_some() && self.only_repeats(listed, previewed) {
            difference.records.push(record);
            return Ok(());
        }
        let mut found = 0;
        for (index, workload) in listed.workloads.iter().flatten().enumerate() {
            let (name, line) = (&workload.name, Line { node_index, index, node, workload });
            let withdrawal = withdrawals.get(node, name);
            let Some(placed) = engine.workload(name).filter(|placed| placed.node == *node) else {
                // What a dead node was last seen to run may be listed for as long as it is dead.
                elsewhere
                    .extend((!is_offline || withdrawal.is_none_or(|it| it.released_from.is_none())).then_some(line));
                continue;
            };
            found += 1;
            if self.cluster.awaits_namesake(&placed) || self.cluster.awaits_duplicate(&placed) {
                let resources = workload.resources.as_ref().unwrap_or(&placed.workload.shape.resources).clone();
                let devices = workload.rare.as_ref().and_then(|rare| rare.devices.clone()).unwrap_or_default();
                record.strays.push(Stray { name: name.clone(), resources, devices, ..Stray::default() });
                continue;
            }
            let is_reserved = placed.workload.status == Status::Reserved;
            let is_of_an_earlier_stay = is_reserved && withdrawal.is_some_and(|it| self.taken_at < it.at);
            // The node may have acted on a resize since it first sent this.
            let is_outdated = is_repeat && !is_reserved && placed.workload.details().resizing_to.is_some();
            if is_of_an_earlier_stay || is_outdated || (is_offline && placed.workload.details().released) {
                // The line settles nothing, but the copy that the node was known to have is still there.
                record.strays.extend(self.cluster.stray(node, name).filter(|_| is_of_an_earlier_stay).cloned());
                continue;
            }
            if is_reserved {
                self.claimed.insert(name);
            }
            let is_answered = |other: &&Name| withdrawals.get(other, name).is_some_and(|it| it.at <= self.taken_at);
            let outrun = withdrawals.former_destinations(name).filter(is_answered);
            difference.outrun.extend(outrun.map(|other| (other.clone(), placed.workload.clone())));
            difference.settled.extend(withdrawal.map(|_| (node.clone(), name.clone())));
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

    /// Whether reading the node's lines one by one would come to nothing.
    fn only_repeats(&self, listed: &ReportedNode, previewed: Option<&Repeats>) -> bool {
        let (cluster, node) = (self.cluster, &listed.node.name);
        let is_back = |name: &Name| cluster.engine.workload(name).is_some_and(|placed| placed.node == *node);
        let until = || previewed.map(|it| it.until).or_else(|| repeats_until(cluster, listed));
        self.unsettled.as_ref().is_some_and(|nodes| !nodes.contains(node))
            && !cluster.withdrawals.on(node).any(|(name, _)| is_back(name))
            && until().is_some_and(|until| self.taken_at < until)
    }

    /// A line for a new workload, for one that has moved, or for a second copy.
    fn read_unexpected(&mut self, line: Line<'a>, difference: &mut Difference<'a>) -> Result<(), Error> {
        let name = &line.workload.name;
        let former = self.cluster.engine.workload(name);
        let source = former.as_ref().and_then(|placed| placed.workload.details().moving.as_ref()?.from.as_ref());
        let (record, stray) = (&difference.records[line.node_index], self.cluster.stray(line.node, name));
        let withdrawal = self.cluster.withdrawals.get(line.node, name);
        let released_from = withdrawal.and_then(|withdrawal| withdrawal.released_from.as_ref()).or_else(|| {
            self.cluster.withdrawals.released_after(&line.workload.name, self.taken_at).filter(|_| former.is_none())
        });
        let was_sent_on = record.cordoned || stray.is_some() || withdrawal.is_some();
        // While this node was offline, the workload's own node may have been told to start it.
        let is_overtaken = |it: &Placed| {
            it.workload.details().is_kept
                && it.workload.status == Status::Reserved
                && self.cluster.is_offline(line.node)
                && !self.cluster.is_offline(&it.node)
        };
        // A copy that the workload has left behind: at the source of its move, or from before its name was used again.
        let is_left_behind = source == Some(line.node)
            || former.as_ref().is_some_and(is_overtaken)
            || (former.is_some() && released_from.is_some())
            || (former.is_some() && stray.is_some_and(|stray| stray.takeover.is_none()));
        let is_source = is_left_behind || (source.is_some() && was_sent_on);
        let has_left = former.as_ref().is_none_or(|placed| {
            let home = self.listed.get(placed.node.as_str());
            let is_untracked = home.is_some_and(|home| home.workloads.is_none() && home.left_out.is_none());
            let is_down =
                home.map_or_else(|| self.cluster.is_offline(&placed.node), |_| self.fallen.contains(&placed.node));
            let has_failed_over = is_down && self.may_take_over(record, name);
            placed.workload.status == Status::Reserved
                || is_untracked
                || has_failed_over
                || self.missing.contains_key(name)
        });
        // A token for one node cannot take over another's work by listing it.
        let may_claim = former.is_none() || self.sender.is_none_or(|sight| sight.nodes.is_none());
        if has_left && !is_source && may_claim && self.claimed.insert(name) {
            self.missing.remove(name);
            let is_owed = |it: &Placed| it.workload.details().is_kept && it.workload.status == Status::Reserved;
            difference.adopted.extend(former.clone().filter(is_owed));
            self.take(former.as_ref(), line, difference)?;
            if let Some((queue, placed)) = released_from.zip(difference.puts.last_mut()) {
                let mut workload = Workload::clone(&placed.workload);
                workload.queue = line.workload.queue.as_ref().unwrap_or(queue).clone();
                placed.workload = workload.with_details(|details| details.released = true);
            }
            return Ok(());
        }
        let known = former.as_ref().map(|placed| &placed.workload.shape.resources);
        let resources = line.workload.resources.as_ref().or(known).cloned().unwrap_or_default();
        let is_new = !is_left_behind && stray.is_none_or(|stray| stray.takeover.is_some());
        let merged = is_new.then(|| self.merger.merge(former.as_ref(), line.workload, line.node, |_| false).ok());
        let takeover = merged.flatten().map(|Placed { workload, node, failover, devices, .. }| {
            let secondary = failover.filter(|_| workload.shape.recovery == Recovery::Mirrored);
            Placed { devices, ..Placed::unplanned(workload, node, secondary) }
        });
        let given = line.workload.rare.as_ref().and_then(|rare| rare.devices.as_ref());
        let unheard = withdrawal.and_then(|withdrawal| Some(&withdrawal.unheard.as_ref()?.devices));
        let devices = given.or(stray.map(|stray| &stray.devices)).or(unheard).cloned().unwrap_or_default();
        let is_leaving = stray.is_some_and(|stray| stray.is_leaving) && record.reported.state != NodeState::Offline;
        let stray = Stray { name: name.clone(), resources, takeover, devices, is_leaving };
        // A line of a few bytes makes a whole copy, so this cannot wait for the end.
        self.stray_weight += stray.weight();
        check_weight(self.stray_weight)?;
        difference.records[line.node_index].strays.push(stray);
        if !is_source {
            difference
                .warnings
                .push(format!("{name} is listed on more than one node; its copy on {} counts as baseline", line.node));
        }
        Ok(())
    }

    /// Whether a copy on this node is a restart after its own node died. What a move left behind is not: its node will
    /// drop it, and the workload would be lost.
    fn may_take_over(&self, record: &NodeRecord, workload: &Name) -> bool {
        let node = &record.reported.name;
        record.reported.state != NodeState::Offline
            && !record.cordoned
            && self.cluster.withdrawals.get(node, workload).is_none()
            && self.cluster.stray(node, workload).is_none_or(|stray| stray.takeover.is_some())
    }

    fn take(&mut self, former: Option<&Placed>, line: Line<'a>, difference: &mut Difference<'a>) -> Result<(), Error> {
        let invalid = |detail: String| {
            Error::invalid(format!("nodes[{}].workloads[{}].failoverNode", line.node_index, line.index), detail)
        };
        let is_node = |node: &Name| self.listed.contains_key(node.as_str()) || self.cluster.records.contains_key(node);
        let merged = self.merger.merge(former, line.workload, line.node, is_node);
        let placed = merged.map_err(|BadSecondary(why)| invalid(why.into()))?;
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
        let given =
            line.workload.rare.as_ref().and_then(|rare| rare.devices.as_ref()).filter(|given| !given.is_empty());
        let is_amiss = |given: &crate::model::Devices| {
            let listed = self.listed[line.node.as_str()];
            let exists =
                |(name, number): &(Name, u16)| i128::from(*number) < listed.node.capacity.amount(name).milli() / 1000;
            listed.left_out.is_none() && !given.all().iter().all(exists)
        };
        if given.is_some_and(is_amiss) {
            difference.warnings.push(format!(
                "{} is on a device that {} does not have, so another is taken",
                line.workload.name, line.node
            ));
        }
        if former != Some(&placed) {
            difference.puts.push(placed);
        }
        Ok(())
    }

    fn drop_missing(mut self, difference: &mut Difference<'a>) {
        let is_needed = !self.missing.is_empty() || !self.fallen.is_empty();
        let mut survivors = if is_needed { self.repeated_strays() } else { HashMap::default() };
        for placed in self.fallen.iter().flat_map(|node| self.cluster.engine.workloads_on(node)) {
            let name = &placed.workload.name;
            let is_restarted = survivors.get(name).is_some_and(|(node, _)| {
                !self.fallen.contains(node) && self.may_take_over(&self.cluster.records[*node], name)
            });
            if is_restarted && placed.workload.status == Status::Running && !self.claimed.contains(name.as_str()) {
                self.missing.insert(name.clone(), placed);
            }
        }
        let missing = BTreeMap::from_iter(std::mem::take(&mut self.missing));
        let mut promoted = BTreeMap::<&Name, HashSet<Name>>::new();
        let settled: HashSet<_> = difference.settled.iter().map(|(node, workload)| (node, workload)).collect();
        for (name, placed) in missing {
            let is_open = |node: &&Name| **node != placed.node && !settled.contains(&(*node, &name));
            let unheard: Vec<_> = self.cluster.withdrawals.former_destinations(&name).filter(is_open).collect();
            // A kept one can be started again, so it does not settle for a copy that is dead or may be a second one.
            let will_do = |(node, _): &(&Name, _)| {
                let is_rival = |other: &Name| other != *node && !self.cluster.is_offline(other);
                !placed.workload.details().is_kept
                    || !(self.cluster.is_offline(node)
                        || self.cluster.withdrawals.unheard_of(&name).any(|it| *it != placed.node && is_rival(it)))
            };
            if placed.workload.status == Status::Reserved {
                difference.removals.extend(self.is_over(&placed.workload, &placed.node).then_some(placed));
            } else if let Some((node, stray)) = survivors.remove(&name).filter(will_do) {
                let is_node = |other: &Name| self.cluster.records.contains_key(other);
                difference.puts.push(take_over(&placed, stray, node, is_node));
                promoted.entry(node).or_default().insert(name.clone());
            } else if placed.workload.details().released || (unheard.is_empty() && !placed.workload.details().is_kept) {
                difference.removals.push(placed);
            } else if placed.workload.details().is_kept || unheard.iter().all(|node| self.cluster.is_offline(node)) {
                // It is owed a start. So is one that a cancelled move may have taken to a node that then died.
                let mut workload = Workload::clone(&placed.workload);
                (workload.status, workload.expires_at) = (Status::Reserved, None);
                difference.puts.push(Placed { workload: Arc::new(workload), ..placed });
            }
            // Otherwise it stays until the destination of its cancelled move has said whether it got there.
        }
        for record in &mut difference.records {
            if let Some(names) = promoted.remove(&record.reported.name) {
                record.strays.retain(|stray| !names.contains(&stray.name));
            }
        }
        for (node, names) in promoted {
            let mut record = NodeRecord::clone(&self.cluster.records[node]);
            record.strays.retain(|stray| !names.contains(&stray.name));
            difference.records.push(record);
        }
        let offline = |name| Node { state: NodeState::Offline, ..Node::new(name, Default::default()) };
        difference.records.extend(self.placeholders.into_iter().map(|name| NodeRecord::new(Arc::new(offline(name)))));
    }

    /// Whether a reservation that its node does not list has ended.
    fn is_over(&self, workload: &Workload, node: &str) -> bool {
        self.taken_at >= lapses_at(workload) && (workload.details().released || self.listed.contains_key(node))
    }

    /// The copies on nodes whose workloads this report does not give, which count as listed again.
    fn repeated_strays(&self) -> HashMap<&'a Name, (&'a Name, &'a Stray)> {
        let cluster = self.cluster;
        let left_out = cluster.nodes_with_strays.iter().filter(|node| {
            self.listed.get(node.as_str()).map_or(self.report.partial, |listed| listed.workloads.is_none())
        });
        let strays = left_out.rev().flat_map(|node| {
            let record = &cluster.records[node];
            let is_released = move |stray: &Stray| {
                cluster.withdrawals.get(node, &stray.name).is_some_and(|it| it.released_from.is_some())
            };
            let live = record.strays.iter().filter(move |stray| !is_dead_source(record, stray) && !is_released(stray));
            live.map(move |stray| (&stray.name, (node, stray)))
        });
        strays.collect()
    }
}

/// Whether it is what an evacuation left on a node that is down.
fn is_dead_source(record: &NodeRecord, stray: &Stray) -> bool {
    record.reported.state == NodeState::Offline && stray.takeover.is_none()
}
