//! The only code that changes a pool's records. It keeps the derived indexes in step, and notes each effect with
//! its inverse.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{ClusterState, Error, Pool};
use crate::{
    engine::{Change, Charged},
    model::{
        Effect, Name, NodeRecord, NodeState, Outlook, PODS, Placed, Policy, Pulse, QueueUsage, ReportedTotals, Status,
        Time, Weight,
    },
    quantity::Amount,
};

/// The effects of the commands since it was last taken.
#[derive(Clone, Default)]
pub struct Batch {
    pub effects: Vec<Effect>,
    /// To be applied last to first.
    inverses: Vec<Effect>,
    /// The cluster that it has created last. Removing that undoes all that follows in it.
    created: Option<Name>,
    /// A retry was given the answer of an earlier write.
    pub repeats_an_answer: bool,
    /// Of its last command.
    pub(super) at: Time,
}

impl Pool {
    pub fn take_batch(&mut self) -> Batch {
        std::mem::take(&mut self.batch)
    }

    /// Goes back to `revision`, the state before the last batch that was taken.
    pub fn undo(&mut self, batch: Batch, revision: u64) -> Result<(), Error> {
        self.clusters.values_mut().for_each(|cluster| cluster.next_silence = 0);
        self.replay(batch.inverses.into_iter().rev(), revision, batch.at)
    }

    /// Applies stored effects, deciding nothing. After an error the pool must be discarded.
    pub fn replay(&mut self, effects: impl IntoIterator<Item = Effect>, revision: u64, at: Time) -> Result<(), Error> {
        let recording = std::mem::replace(&mut self.recording, false);
        // News is dated with the revision that is being made.
        (self.revision, self.next_chore) = (revision.saturating_sub(1), 0);
        let mut touched = BTreeSet::new();
        for effect in effects {
            self.apply(effect, at, &mut touched)?;
        }
        self.collect_replayed(&mut touched)?;
        self.meters.enter(at);
        (self.recording, self.revision) = (recording, revision);
        Ok(())
    }

    fn collect_replayed(&mut self, touched: &mut BTreeSet<Name>) -> Result<(), Error> {
        for name in std::mem::take(touched) {
            let cluster = self.cluster_mut(&name)?;
            cluster.engine.set_retry_pending(cluster.pulse.retry_pending);
            self.collect(&name, None)?;
        }
        Ok(())
    }

    /// The effects that build this state from nothing. They can be read after the pool has moved on.
    pub fn dump(&self) -> impl Iterator<Item = Effect> + Send + use<> {
        let first = Vec::from_iter(self.queues.dump().chain(self.receipts.dump()));
        let clusters = Vec::from_iter(self.clusters.values().map(ClusterState::dump));
        let last = Vec::from_iter(self.line.dump().chain(self.meters.dump()));
        first.into_iter().chain(clusters.into_iter().flatten()).chain(last)
    }

    /// About how many effects [`Self::dump`] gives.
    pub fn record_count(&self) -> usize {
        let in_clusters =
            self.clusters().map(|it| it.engine.node_count() + it.engine.workload_count() + it.withdrawals.len());
        self.queues.len()
            + self.receipts.len()
            + self.line.waiters.len()
            + self.meters.len()
            + in_clusters.sum::<usize>()
    }

    fn apply(&mut self, effect: Effect, at: Time, touched: &mut BTreeSet<Name>) -> Result<(), Error> {
        let name = match effect {
            Effect::Queue { name, settings } => {
                self.configure(&name, settings);
                return Ok(());
            }
            Effect::Waiter { id, waiter } => {
                self.set_waiter(&id, waiter);
                return Ok(());
            }
            Effect::Meter { queue, meter } => {
                self.collect_replayed(touched)?;
                self.meters.restore(queue, *meter, at);
                return Ok(());
            }
            Effect::Receipt { key, receipt } => {
                self.set_receipt(key, receipt);
                return Ok(());
            }
            Effect::Cluster { cluster, policy: None } => {
                touched.remove(&cluster);
                return self.remove_cluster(&cluster, None);
            }
            Effect::Cluster { cluster, policy: Some(policy) } => {
                self.set_cluster(&cluster, policy);
                cluster
            }
            Effect::Pulse { cluster, pulse } => self.set_pulse(&cluster, pulse).map(|()| cluster)?,
            Effect::Totals { cluster, totals } => self.set_totals(&cluster, totals).map(|()| cluster)?,
            Effect::Outlook { cluster, outlook } => self.set_outlook(&cluster, outlook).map(|()| cluster)?,
            Effect::Node { cluster, record: Some(record), .. } => self.put_node(&cluster, record).map(|()| cluster)?,
            Effect::Node { cluster, name, record: None } => self.remove_node(&cluster, &name).map(|()| cluster)?,
            Effect::Withdrawal { cluster, node, workload, withdrawal } => {
                self.set_withdrawal(&cluster, (&node, &workload), withdrawal).map(|()| cluster)?
            }
            Effect::Workload { cluster, name, placed } => {
                let engine = &mut self.cluster_mut(&cluster)?.engine;
                match placed {
                    Some(placed) => engine.put_workload(placed)?,
                    None => engine.remove_workload(&name),
                }
                cluster
            }
        };
        touched.insert(name);
        Ok(())
    }

    pub(super) fn record(&mut self, effect: Effect, inverse: Effect) {
        if self.recording {
            if self.batch.created.is_none() || effect.cluster() != self.batch.created.as_ref() {
                self.batch.inverses.push(inverse);
            }
            self.batch.effects.push(effect);
        }
    }

    pub(super) fn set_cluster(&mut self, name: &Name, policy: Arc<Policy>) {
        let former = self.clusters.get(name).map(|cluster| Arc::new(cluster.engine.policy().clone()));
        match self.clusters.get_mut(name) {
            Some(cluster) => {
                cluster.engine.set_policy(Policy::clone(&policy));
                (cluster.empty, cluster.next_silence) = (None, 0);
                cluster.forget_judgement();
            }
            None => drop(self.clusters.insert(name.clone(), ClusterState::new(name.clone(), Policy::clone(&policy)))),
        }
        self.next_chore = 0;
        self.line.stir();
        let effect = |policy| Effect::Cluster { cluster: name.clone(), policy };
        let is_new = former.is_none();
        self.record(effect(Some(policy)), effect(former));
        if is_new && self.recording {
            self.batch.created = Some(name.clone());
        }
    }

    /// `now` is given when deciding, and ends the receipts of what the cluster held.
    pub(super) fn remove_cluster(&mut self, name: &Name, now: Option<Time>) -> Result<(), Error> {
        self.collect(name, now)?;
        let cluster = self.clusters.remove(name).ok_or_else(|| Error::UnknownCluster(name.clone()))?;
        for (queue, usage) in cluster.queue_usage() {
            self.charge_queue(&queue, &usage, -1);
        }
        self.line.stir();
        for placed in cluster.engine.workloads() {
            self.index_ownership(name, Some(&placed.workload), None, now);
        }
        if self.recording {
            self.batch.effects.push(Effect::Cluster { cluster: name.clone(), policy: None });
            self.batch.inverses.extend(cluster.dump().rev());
            self.batch.created = None;
        }
        Ok(())
    }

    pub(super) fn set_pulse(&mut self, name: &Name, pulse: Pulse) -> Result<(), Error> {
        let cluster = self.cluster_mut(name)?;
        let former = std::mem::replace(&mut cluster.pulse, pulse);
        if former.retry_pending != pulse.retry_pending {
            cluster.forget_judgement();
        }
        let limit = Time::from(cluster.engine.policy().stale_after_seconds) * 1000;
        if limit > 0 && pulse.received_at - former.received_at >= limit {
            (cluster.next_silence, cluster.overdue_until, self.next_chore) = (0, None, 0);
            self.line.stir();
        }
        let effect = |pulse| Effect::Pulse { cluster: name.clone(), pulse };
        self.record(effect(pulse), effect(former));
        Ok(())
    }

    pub(super) fn set_totals(&mut self, name: &Name, totals: Option<Arc<ReportedTotals>>) -> Result<(), Error> {
        let cluster = self.cluster_mut(name)?;
        if cluster.totals == totals {
            return Ok(());
        }
        let before = cluster.queue_usage();
        let former = std::mem::replace(&mut cluster.totals, totals.clone());
        let after = cluster.queue_usage();
        cluster.allocated = Default::default();
        after.values().for_each(|usage| cluster.allocated.add(&usage.allocated()));
        after.iter().for_each(|(queue, usage)| self.charge_queue(queue, usage, 1));
        before.iter().for_each(|(queue, usage)| self.charge_queue(queue, usage, -1));
        self.line.stir();
        let effect = |totals| Effect::Totals { cluster: name.clone(), totals };
        self.record(effect(totals), effect(former));
        Ok(())
    }

    pub(super) fn set_outlook(&mut self, name: &Name, outlook: Arc<Outlook>) -> Result<(), Error> {
        let cluster = self.cluster_mut(name)?;
        if cluster.outlook != outlook {
            cluster.forget_judgement();
            let former = std::mem::replace(&mut cluster.outlook, outlook.clone());
            let effect = |outlook| Effect::Outlook { cluster: name.clone(), outlook };
            self.record(effect(outlook), effect(former));
        }
        Ok(())
    }

    pub(super) fn put_node(&mut self, cluster_name: &Name, mut record: Arc<NodeRecord>) -> Result<(), Error> {
        if !record.strays.is_sorted_by_key(|stray| &stray.name) {
            Arc::make_mut(&mut record).strays.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let (revision, name) = (self.revision + 1, record.reported.name.clone());
        let cluster = self.clusters.get_mut(cluster_name).ok_or_else(|| Error::UnknownCluster(cluster_name.clone()))?;
        if cluster.records.get(&name) == Some(&record) {
            return Ok(());
        }
        let node = record.effective();
        let is_news = cluster.engine.node(&name) != Some(&node);
        let changes_state = cluster.engine.node(&name).is_some_and(|known| known.state != node.state);
        let silence_changes =
            if record.is_silent { cluster.silent.insert(name.clone()) } else { cluster.silent.remove(&name) };
        if is_news || silence_changes {
            cluster.forget_judgement();
            cluster.update_empty(&record);
            cluster.news.touch(&name, revision);
            self.line.stir();
        }
        // A node that is put back in service may have gone unlisted for long.
        if let Some(limit) = cluster.engine.policy().longest_silence().filter(|_| changes_state && !record.is_silent) {
            cluster.next_silence = cluster.next_silence.min(cluster.node_reported_at(&record) + limit);
        }
        cluster.servers.set_node_ready(&name, node.state == NodeState::Ready);
        cluster.engine.put_node(node);
        if record.strays.is_empty() {
            cluster.nodes_with_strays.remove(&name);
        } else {
            cluster.nodes_with_strays.insert(name.clone());
        }
        let former = cluster.records.insert(name.clone(), record.clone());
        let former_strays = former.as_ref().map_or(&[][..], |former| &former.strays);
        if changes_state || former_strays != record.strays {
            former_strays.iter().for_each(|stray| _ = cluster.copies.remove(&(stray.name.clone(), name.clone())));
            cluster.copies.extend(record.strays.iter().map(|stray| (stray.name.clone(), name.clone())));
            let unheard = cluster.withdrawals.on(&name).filter(|(_, it)| it.unheard.is_some()).map(|(name, _)| name);
            let strays = former_strays.iter().chain(&record.strays).map(|stray| &stray.name);
            Vec::from_iter(strays.chain(unheard).cloned())
                .iter()
                .for_each(|it| cluster.tell_of_copy(&name, it, revision));
        }
        cluster.weight += record.strays.weight();
        cluster.weight -= former.as_ref().map_or(0, |former| former.strays.weight());
        let effect = |record| Effect::Node { cluster: cluster_name.clone(), name: name.clone(), record };
        self.record(effect(Some(record)), effect(former));
        Ok(())
    }

    pub(super) fn edit_node(
        &mut self,
        cluster: &Name,
        node: &str,
        edit: impl FnOnce(&mut NodeRecord),
    ) -> Result<(), Error> {
        let mut record = NodeRecord::clone(self.cluster(cluster)?.record(node)?);
        edit(&mut record);
        self.put_node(cluster, Arc::new(record))
    }

    pub(super) fn remove_node(&mut self, cluster: &Name, name: &Name) -> Result<(), Error> {
        let revision = self.revision + 1;
        self.line.stir();
        let cluster = self.cluster_mut(cluster)?;
        for stray in cluster.records.get(name).map(|record| record.strays.clone()).unwrap_or_default() {
            cluster.tell_of_copy(name, &stray.name, revision);
            cluster.copies.remove(&(stray.name, name.clone()));
        }
        cluster.silent.remove(name);
        cluster.empty = None;
        cluster.engine.remove_node(name);
        cluster.nodes_with_strays.remove(name);
        cluster.servers.set_node_ready(name, true);
        cluster.weight -= cluster.records.get(name).map_or(0, |record| record.strays.weight());
        cluster.removed.extend(cluster.records.remove(name));
        Ok(())
    }

    /// Takes what the engine has done to a cluster's workloads into the indexes and the batch.
    pub(super) fn collect(&mut self, name: &Name, now: Option<Time>) -> Result<(), Error> {
        let cluster = self.clusters.get_mut(name).ok_or_else(|| Error::UnknownCluster(name.clone()))?;
        let changes = cluster.engine.take_changes();
        let removed = std::mem::take(&mut cluster.removed);
        if !changes.is_empty() || !removed.is_empty() {
            cluster.forget_judgement();
        }
        let pulse = Pulse { retry_pending: cluster.engine.is_retry_pending(), ..cluster.pulse };
        let mut differences = BTreeMap::<Name, QueueUsage>::new();
        for change in changes.iter().filter(|change| !is_only_a_new_plan(change)) {
            change.before.iter().for_each(|before| count(&mut differences, before, -1));
            change.after.iter().for_each(|after| count(&mut differences, after, 1));
            cluster.servers.update(change);
            cluster.count_size(change);
            cluster.spread_news(change, self.revision + 1);
            if may_free_room(change) {
                self.line.stir();
            }
        }
        removed
            .iter()
            .filter(|it| !cluster.records.contains_key(&it.reported.name))
            .for_each(|it| cluster.news.forget(&it.reported.name));
        if now.is_some() && pulse != cluster.pulse {
            self.set_pulse(name, pulse)?;
        }
        self.charge_queues(name, differences)?;
        if self.recording {
            self.batch.effects.reserve(changes.len());
            self.batch.inverses.reserve(if self.batch.created.as_ref() == Some(name) { 0 } else { changes.len() });
        }
        for Change { before, after } in changes {
            let (before, after) = (before.map(|charged| charged.placed), after.map(|charged| charged.placed));
            let Some(workload) = after.as_ref().or(before.as_ref()).map(|placed| placed.workload.name.clone()) else {
                continue;
            };
            let [former, present] = [&before, &after].map(|placed| placed.as_ref().map(|it| &*it.workload));
            self.index_ownership(name, former, present, now);
            let is_sent = |after: &&Placed| {
                after.workload.status == Status::Reserved
                    && before.as_ref().is_none_or(|before| before.node != after.node)
            };
            if let Some((sent, now)) = after.as_ref().filter(is_sent).zip(now) {
                self.note_arrival(name, sent, now)?;
            }
            let effect = |placed| Effect::Workload { cluster: name.clone(), name: workload.clone(), placed };
            self.record(effect(after), effect(before));
        }
        for former in removed {
            let node = former.reported.name.clone();
            let effect = |record| Effect::Node { cluster: name.clone(), name: node.clone(), record };
            self.record(effect(None), effect(Some(former)));
        }
        Ok(())
    }

    fn charge_queues(&mut self, name: &Name, differences: BTreeMap<Name, QueueUsage>) -> Result<(), Error> {
        for (queue, mut difference) in differences {
            let cluster = self.cluster_mut(name)?;
            let usage = cluster.usage.entry(queue.clone()).or_default();
            usage.add_times(&difference, 1);
            if usage.is_empty() {
                cluster.usage.remove(&queue);
            }
            if cluster.queues_are_reported() {
                difference = QueueUsage { reserved: difference.reserved, ..QueueUsage::default() };
            }
            cluster.allocated.add(&difference.running);
            cluster.allocated.add(&difference.reserved);
            self.charge_queue(&queue, &difference, 1);
        }
        Ok(())
    }
}

fn may_free_room(change: &Change) -> bool {
    let claim = |it: &Charged| {
        (it.placed.workload.shape.clone(), it.placed.node.clone(), it.placed.workload.details().released)
    };
    change
        .before
        .as_deref()
        .is_some_and(|before| change.after.as_ref().is_none_or(|after| claim(before) != claim(after)))
}

fn is_only_a_new_plan(change: &Change) -> bool {
    change.before.as_ref().zip(change.after.as_ref()).is_some_and(|(before, after)| {
        Arc::ptr_eq(&before.placed.workload, &after.placed.workload)
            && (&before.placed.node, before.takes_pod) == (&after.placed.node, after.takes_pod)
    })
}

fn count(by_queue: &mut BTreeMap<Name, QueueUsage>, charged: &Charged, sign: i64) {
    const RUNNING: Name = Name::new_inline("Running");
    const POD: Name = Name::new_inline(PODS);
    let workload = &charged.placed.workload;
    let usage = by_queue.entry(workload.queue.clone()).or_default();
    usage.used.add_times(&workload.details().resources_used, sign.into());
    if workload.details().released {
        usage.released.add_times(&workload.shape.resources, sign.into());
    }
    // A queue's workload that is being moved is still one that reports count, so it is no reservation.
    let moving = workload.details().moving.as_ref().filter(|_| workload.status == Status::Reserved);
    let status = moving.map_or(workload.status, |it| it.former_status);
    let resources = match status {
        Status::Reserved => &mut usage.reserved,
        Status::Running => {
            *usage.pods_by_phase.entry(&RUNNING) += sign;
            &mut usage.running
        }
    };
    resources.add_times(&workload.shape.resources, sign.into());
    if charged.takes_pod {
        resources.add_amount(&POD, Amount::from_units(sign));
    }
}

impl ClusterState {
    fn count_size(&mut self, change: &Change) {
        if let Some(after) = change.after.as_ref().map(|charged| &charged.placed.workload) {
            self.weight += after.weight();
            *self.workload_counts.entry(after.queue.clone()).or_default() += 1;
        }
        if let Some(before) = change.before.as_ref().map(|charged| &charged.placed.workload) {
            self.weight -= before.weight();
            match self.workload_counts.get_mut(&before.queue) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.workload_counts.remove(&before.queue)),
            }
        }
    }

    /// The effects that build this cluster from nothing.
    pub fn dump(&self) -> impl DoubleEndedIterator<Item = Effect> + Send + use<> {
        let cluster = || self.name.clone();
        let mut effects = Vec::with_capacity(4 + self.engine.node_count());
        effects.push(Effect::Cluster { cluster: cluster(), policy: Some(Arc::new(self.engine.policy().clone())) });
        effects.push(Effect::Pulse { cluster: cluster(), pulse: self.pulse });
        effects.push(Effect::Totals { cluster: cluster(), totals: self.totals.clone() });
        let outlook = || Effect::Outlook { cluster: cluster(), outlook: self.outlook.clone() };
        effects.extend((*self.outlook != Default::default()).then(outlook));
        effects.extend(self.engine.nodes().map(|node| Effect::Node {
            cluster: cluster(),
            name: node.name.clone(),
            record: self.records.get(&node.name).cloned(),
        }));
        let name = cluster();
        let workloads = self.engine.frozen_workloads().map(move |placed| Effect::Workload {
            cluster: name.clone(),
            name: placed.workload.name.clone(),
            placed: Some(placed),
        });
        effects.into_iter().chain(workloads).chain(Vec::from_iter(self.withdrawals.dump(&self.name)))
    }
}
