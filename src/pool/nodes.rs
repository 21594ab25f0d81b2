//! A node's life beside its reports: a state that is set, cordons, silence, and retirement.

use std::sync::Arc;

use super::{ClusterState, Error, Pool, Preview, report::Reported};
use crate::{
    engine::Effort,
    model::{LeftOut, Move, Name, Node, NodeRecord, NodeState, Placed, Recovery, Report, ReportedNode, Status, Time},
};

impl ClusterState {
    /// When a report last listed the node.
    pub fn node_reported_at(&self, record: &NodeRecord) -> Time {
        // A node that a report omits keeps the time at which it was last listed.
        let was_omitted = record.reported.state == NodeState::Offline && record.received_at > 0;
        if was_omitted { record.received_at } else { record.received_at.max(self.pulse.full_received_at) }
    }

    pub fn is_silent(&self, record: &NodeRecord) -> bool {
        record.is_silent
            || (record.reported.state != NodeState::Offline
                && Some(self.node_reported_at(record)) <= self.overdue_until)
    }

    /// In name order.
    pub fn silent_nodes(&self) -> Vec<&Name> {
        match self.overdue_until {
            None => self.silent.iter().collect(),
            Some(_) => self.records.iter().filter(|(_, record)| self.is_silent(record)).map(|(name, _)| name).collect(),
        }
    }

    /// The nodes whose mark of silence is out of date. It notes when to look again. A stale cluster takes nothing anyway,
    /// so there they only show as silent, and its plans stay for whoever recovers by them.
    fn review_silence(&mut self, up_since: Time, now: Time) -> Vec<Name> {
        if now < self.next_silence {
            return Vec::new();
        }
        let (limit, is_stale) = (self.engine.policy().longest_silence(), self.is_stale(now));
        let (mut next, mut changed) = (limit.map_or(Time::MAX, |limit| now + limit), Vec::new());
        for (name, record) in self.records.iter().filter(|(_, it)| it.reported.state != NodeState::Offline) {
            let since = self.node_reported_at(record).max(if record.is_silent { 0 } else { up_since });
            let due = limit.map_or(Time::MAX, |limit| since + limit);
            next = if due > now { next.min(due) } else { next };
            changed.extend((record.is_silent != (due <= now) && (record.is_silent || !is_stale)).then(|| name.clone()));
        }
        self.next_silence = next;
        self.overdue_until = limit.map(|limit| now - limit).filter(|until| is_stale && *until >= up_since);
        changed
    }

    fn holds_work(&self, node: &str) -> bool {
        let is_mirror = |placed: &Placed| placed.workload.shape.recovery == Recovery::Mirrored;
        self.engine.workloads_on(node).len() > 0 || self.engine.workloads_relying_on(node).iter().any(is_mirror)
    }
}

impl Pool {
    /// As a report's entry with only a state would, except that nothing has been heard from the node.
    pub fn set_node_state(
        &mut self,
        cluster: &Name,
        node: &str,
        state: NodeState,
        now: Time,
    ) -> Result<Reported, Error> {
        let known = self.cluster(cluster)?;
        let name = known.record(node)?.reported.name.clone();
        let left_out = Some(LeftOut { labels: true, taints: true, group: true, state: false, baseline: true });
        let node = Arc::new(Node { state, ..Node::new(name, Default::default()) });
        let (time, totals, recovery_by, pending, min_available) = Default::default();
        let report = Report {
            cluster: cluster.clone(),
            pool: self.name.clone(),
            partial: true,
            nodes: Some(vec![ReportedNode { node, workloads: None, left_out }]),
            policy: known.engine.policy().clone(),
            time,
            totals,
            recovery_by,
            pending,
            min_available,
        };
        self.take_in((&report, &Preview::of(&report)), None, now)
    }

    pub fn cordon(&mut self, cluster: &Name, node: &str, now: Time) -> Result<u64, Error> {
        self.edit_node(cluster, node, |record| record.cordoned = true)?;
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// Also cancels the moves off this node that no report has confirmed, as far as that is safe. A workload that
    /// the node is no longer known to run may be starting at its destination, so its move goes on.
    pub fn uncordon(&mut self, cluster: &Name, node: &str, now: Time) -> Result<u64, Error> {
        let state = self.cluster(cluster)?;
        let (record, node) = (state.record(node)?, Name::from(node));
        let is_cancelled = |Placed { workload, .. }: &Placed| match &workload.details().moving {
            // Its copy here has been told to stop, or died with the node.
            Some(Move { is_cold: true, .. }) => false,
            // It was never sent off that node.
            Some(Move { is_return: true, .. }) => false,
            Some(Move { from: Some(from), former_status, .. }) => {
                let never_ran = *former_status == Status::Reserved && !state.is_offline(from);
                *from == node && (never_ran || state.runs_stray(from, &workload.name))
            }
            Some(Move { former_secondary, .. }) => former_secondary.as_ref() == Some(&node),
            None => false,
        };
        let mut vacant = state.engine.vacant_on(&node).0;
        // A kept one waits for room, so it goes on if it has grown meanwhile or its room here has been given away.
        let fits = |placed @ Placed { workload, .. }: &Placed| {
            let held = state.stray(&node, &workload.name).map(|stray| stray.resources.clone()).unwrap_or_default();
            let needed = workload.shape.resources.less(&held);
            let fits = needed.positive().all(|(name, amount)| amount <= vacant.amount(name));
            let comes_back = placed.source().is_some() && (fits || !workload.details().is_kept);
            vacant.add_times(&needed, -i128::from(comes_back));
            comes_back || placed.source().is_none()
        };
        let moved =
            Vec::from_iter(state.engine.workloads().filter(|it| record.cordoned && is_cancelled(it)).filter(fits));
        for placed in &moved {
            let back = self.move_back(cluster, placed, false, now)?;
            self.cluster_mut(cluster)?.engine.put_workload(back)?;
        }
        self.drop_returned_strays(cluster, &moved)?;
        self.edit_node(cluster, &node, |record| record.cordoned = false)?;
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// A copy that a live node may still run keeps it too, or the workload would be started a second time.
    pub fn retire_node(&mut self, cluster: &Name, node: &Name, now: Time) -> Result<u64, Error> {
        let state = self.cluster(cluster)?;
        let strays = state.record(node)?.strays.iter().map(|stray| &stray.name);
        let unheard = state.withdrawals.on(node).filter(|(_, it)| it.unheard.is_some()).map(|(name, _)| name);
        let holds_copy = strays.chain(unheard).any(|name| state.engine.has_workload(name)) && !state.is_offline(node);
        if state.holds_work(node) || holds_copy {
            return Err(Error::NodeInUse(node.clone()));
        }
        self.drop_node(cluster, node, now)?;
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// For a node that a report omits. It stays, as offline, while a reservation or a mirror needs it to be there.
    pub(super) fn drop_node(&mut self, cluster: &Name, node: &Name, now: Time) -> Result<(), Error> {
        let state = self.cluster(cluster)?;
        if state.holds_work(node) {
            let received_at = state.node_reported_at(state.record(node)?).min(now);
            return self.edit_node(cluster, node, |record| {
                Arc::make_mut(&mut record.reported).state = NodeState::Offline;
                (record.is_silent, record.received_at) = (false, received_at);
                record.strays.clear();
            });
        }
        self.remove_node(cluster, node)?;
        // It may return with what was released. Those withdrawals stay, as ones that newer ones may push out.
        let withdrawn = self.cluster(cluster)?.withdrawals.on(node);
        let withdrawn = Vec::from_iter(withdrawn.map(|(name, it)| (name.clone(), it.released_from.clone())));
        withdrawn.iter().try_for_each(|(workload, queue)| match queue {
            Some(queue) => self.withdraw(cluster, (node, workload), Some(queue), None, now),
            None => self.set_withdrawal(cluster, (node, workload), None),
        })
    }

    /// For a copy that only follows the log: whether [`Self::tick`] would mark a node. It says so once.
    pub fn finds_new_silence(&mut self, now: Time) -> bool {
        let Some(up_since) = self.up_since else { return false };
        self.clusters.values_mut().map(|cluster| cluster.review_silence(up_since, now).len()).sum::<usize>() > 0
    }

    /// Marks the nodes that have gone unlisted for too long, and returns whether any changed.
    pub(super) fn mark_silent(&mut self, cluster: &Name, now: Time) -> Result<bool, Error> {
        let Some(up_since) = self.up_since else { return Ok(false) };
        let state = self.cluster_mut(cluster)?;
        let (changed, next) = (state.review_silence(up_since, now), state.next_silence);
        self.next_chore = self.next_chore.min(next);
        changed
            .iter()
            .try_for_each(|node| self.edit_node(cluster, node, |record| record.is_silent = !record.is_silent))?;
        Ok(!changed.is_empty())
    }
}
