//! Every change goes through here, so that it can be undone or reported as a difference.

use std::{collections::btree_map::Entry, sync::Arc};

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Need, NodeId, Retry, State, WorkloadEntry, WorkloadId, edit::Standing};
use crate::model::{Cover, Devices, Name, Placed, Policy, Workload};

/// Room for a placement's steps is kept for the next. That for a report's is given back.
const MOST_KEPT_STEPS: usize = 1024;

/// What steers a decision besides the ledger. An undo restores it.
#[derive(Clone, Copy, Default)]
pub struct Dice {
    seed: u64,
    last_chosen: Option<NodeId>,
    /// How many nodes' plans have been gathered since any plan was spread.
    gathered: usize,
}

/// Each holds what was there before.
#[derive(Clone)]
pub enum Step {
    Created { grew: bool },
    Replaced(Box<WorkloadEntry>),
    Replanned(Option<NodeId>, Cover, (NodeId, Devices)),
    Node(NodeId, Box<Standing>),
    Policy(Box<Policy>),
}

#[derive(Clone, Default)]
pub struct Journal {
    /// Each after its workload, if it has one.
    steps: Vec<(Option<WorkloadId>, Step)>,
}

impl Journal {
    pub fn record(&mut self, workload: Option<WorkloadId>, step: Step) {
        self.steps.push((workload, step));
    }
}

/// A state to go back to, as long as no changes have been taken since.
#[derive(Clone, Copy)]
pub struct Mark {
    steps: usize,
    domains: usize,
    disturbances: usize,
    dice: Dice,
    retry: Retry,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charged {
    pub placed: Placed,
    /// It takes a pod slot that its resources do not name.
    pub takes_pod: bool,
}

#[derive(Clone, Debug)]
pub struct Change {
    /// Boxed, since a first report makes a change of every workload, and none has one.
    pub before: Option<Box<Charged>>,
    pub after: Option<Charged>,
}

impl State {
    pub fn roll(&mut self) -> u64 {
        let mut rng = fastrand::Rng::with_seed(self.dice.seed);
        let value = rng.u64(..);
        self.dice.seed = rng.get_seed();
        value
    }

    pub fn last_chosen(&self) -> Option<NodeId> {
        self.dice.last_chosen
    }

    pub fn set_last_chosen(&mut self, node: NodeId) {
        self.dice.last_chosen = Some(node);
    }

    pub fn gathered(&self) -> usize {
        self.dice.gathered
    }

    pub fn set_gathered(&mut self, nodes: usize) {
        self.dice.gathered = nodes;
    }

    pub fn mark(&self) -> Mark {
        let (steps, disturbances) = (self.journal.steps.len(), self.doubts.disturbances.len());
        Mark { steps, domains: self.domains.span(), disturbances, dice: self.dice, retry: self.retry }
    }

    pub fn roll_back(&mut self, mark: Mark) {
        while self.journal.steps.len() > mark.steps {
            let Some((id, step)) = self.journal.steps.pop() else { break };
            let id = id.unwrap_or_default();
            match step {
                Step::Created { grew } => {
                    self.take_out(id);
                    if grew { self.workloads.truncate(id.index()) } else { self.vacant_workloads.push(id) }
                }
                Step::Replaced(former) => {
                    self.take_out(id);
                    self.workloads[id.index()] = Some(*former);
                    self.attach(id);
                    self.enter_name(id);
                }
                Step::Replanned(failover, cover, devices) => {
                    drop(self.swap_failover(id, failover, cover, Some(devices)))
                }
                Step::Node(node, former) => {
                    self.vacant_nodes.extend(former.1.is_none().then_some(node));
                    self.swap_node(node, *former);
                }
                Step::Policy(former) => drop(self.swap_policy(*former)),
            }
        }
        self.domains.shrink_to(mark.domains);
        self.doubts.disturbances.truncate(mark.disturbances);
        (self.dice, self.retry) = (mark.dice, mark.retry);
    }

    /// Runs `work`, and then undoes all that it did.
    pub fn supposing<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (mark, doubts) = (self.mark(), std::mem::take(&mut self.doubts));
        let result = work(self);
        self.roll_back(mark);
        self.doubts = doubts;
        result
    }

    /// Undoes all that `work` did if it fails.
    pub fn or_undo<T, E>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (mark, doubts) = (self.mark(), self.doubts.clone());
        work(self).inspect_err(|_| {
            self.roll_back(mark);
            self.doubts = doubts;
        })
    }

    /// Makes what follows independent of earlier chance, until it is undone.
    pub fn reset_dice(&mut self) {
        self.dice = Dice::default();
    }

    /// How workloads differ since the last call. It makes the changes final.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let mut steps = std::mem::take(&mut self.journal.steps);
        // A workload with a new id had no earlier state. Without their further steps, a first report's are in order.
        let first_new = steps.iter().find(|(_, step)| matches!(step, Step::Created { grew: true })).and_then(|it| it.0);
        steps.retain(|(id, step)| first_new.is_none() || *id < first_new || matches!(step, Step::Created { .. }));
        // Stable, so that each workload's steps stay in the order in which they were taken.
        steps.sort_by_key(|(id, _)| *id);
        let mut workloads = Vec::with_capacity(steps.chunk_by(|a, b| a.0 == b.0).count());
        for steps in steps.chunk_by(|a, b| a.0 == b.0) {
            let Some(id) = steps[0].0 else {
                // A removed node's id is used again only now, because the changes name it.
                let removed = steps.iter().filter_map(|(_, step)| match step {
                    Step::Node(node, former) if !self.nodes[node.index()].is_live && former.1.is_some() => Some(*node),
                    _ => None,
                });
                self.vacant_nodes.extend(removed.unique());
                continue;
            };
            let now = self.workloads[id.index()].as_ref();
            let before = self.first_state(steps, now).map(|entry| self.charged(&entry));
            let after = now.map(|entry| self.charged(entry));
            if now.is_none() {
                self.vacant_workloads.push(id);
            }
            if before != after {
                workloads.push(Change { before: before.map(Box::new), after });
            }
        }
        if steps.capacity() <= MOST_KEPT_STEPS {
            steps.clear();
            self.journal.steps = steps;
        }
        join_moves(&mut workloads);
        self.doubts = Default::default();
        self.drop_idle_tallies();
        self.compact_if_cluttered();
        self.update_survey(workloads.len());
        workloads
    }

    /// The workloads that were covered at `mark` and are not now.
    pub fn uncovered_since(&self, mark: Mark) -> Vec<Name> {
        let steps = self.journal.steps[mark.steps..].iter().filter_map(|(id, step)| Some(((*id)?, step)));
        let steps = steps.unique_by(|(id, _)| *id).sorted_by_key(|(id, _)| *id);
        let was_covered = |step: &Step| matches!(step, Step::Replanned(_, Cover::Covered, _));
        let lost = steps.filter(|(id, step)| was_covered(step) && self.uncovered.contains(id));
        lost.map(|(id, _)| self.workload(id).record.name.clone()).collect()
    }

    /// Lists that grow by doubling would touch twice the memory, and fresh memory is much of a large report's time.
    pub fn expect_workloads(&mut self, new: usize) {
        self.workloads.reserve(new.saturating_sub(self.vacant_workloads.len()));
        self.journal.steps.reserve(2 * new);
    }

    /// What [`Self::create`] will return.
    pub(super) fn next_id(&self) -> WorkloadId {
        self.vacant_workloads.last().copied().unwrap_or(WorkloadId::at(self.workloads.len()))
    }

    /// Adds a workload without entering its name, which most attempts would only have to take out again.
    pub fn create(&mut self, entry: WorkloadEntry) -> WorkloadId {
        let (id, grew) = (self.next_id(), self.vacant_workloads.pop().is_none());
        if grew {
            self.workloads.push(None);
        }
        self.workloads[id.index()] = Some(entry);
        self.attach(id);
        self.journal.record(Some(id), Step::Created { grew });
        id
    }

    pub fn enter_name(&mut self, id: WorkloadId) {
        self.workload_ids.insert(self.workload(id).record.name.clone(), id);
    }

    /// Puts another record of the same name in a workload's place, or nothing.
    pub fn replace(&mut self, id: WorkloadId, entry: Option<WorkloadEntry>) {
        self.detach(id);
        let former = std::mem::replace(&mut self.workloads[id.index()], entry).expect("an id in use names a workload");
        match self.workloads[id.index()] {
            Some(_) => self.attach(id),
            None => self.forget_name(id, &former.record.name),
        }
        self.journal.record(Some(id), Step::Replaced(Box::new(former)));
    }

    /// Notes a workload's state before its node changes under it.
    pub(super) fn note(&mut self, id: WorkloadId) {
        self.journal.record(Some(id), Step::Replaced(Box::new(self.workload(id).clone())));
    }

    pub fn set_failover(&mut self, id: WorkloadId, failover: Option<NodeId>, cover: Cover) {
        if (self.workload(id).failover, self.workload(id).cover) != (failover, cover) || !self.has_failover_devices(id)
        {
            let step = self.swap_failover(id, failover, cover, None);
            self.journal.record(Some(id), step);
        }
    }

    /// Without `devices`, it chooses them.
    fn swap_failover(
        &mut self,
        id: WorkloadId,
        failover: Option<NodeId>,
        cover: Cover,
        devices: Option<(NodeId, Devices)>,
    ) -> Step {
        self.detach_failover(id);
        let entry = self.workload_mut(id);
        let step = Step::Replanned(entry.failover, entry.cover, (entry.devices_on, entry.failover_devices.clone()));
        (entry.failover, entry.cover) = (failover, cover);
        let has_devices = entry.need.primary.has_devices() || !entry.failover_devices.is_empty();
        let pick = |node| (node, self.pick_failover_devices(self.workload(id), node));
        if let Some(devices) = devices.or_else(|| failover.filter(|_| has_devices).map(pick)) {
            let entry = self.workload_mut(id);
            (entry.devices_on, entry.failover_devices) = devices;
        }
        self.attach_failover(id);
        step
    }

    fn take_out(&mut self, id: WorkloadId) {
        if self.workloads[id.index()].is_some() {
            self.detach(id);
        }
        if let Some(entry) = self.workloads[id.index()].take() {
            self.forget_name(id, &entry.record.name);
        }
    }

    /// A supposed successor has the name of the workload that it follows, and never enters it.
    fn forget_name(&mut self, id: WorkloadId, name: &Name) {
        if let Entry::Occupied(known) = self.workload_ids.entry(name.clone())
            && *known.get() == id
        {
            known.remove();
        }
    }

    fn first_state(&self, steps: &[(Option<WorkloadId>, Step)], now: Option<&WorkloadEntry>) -> Option<WorkloadEntry> {
        if let Step::Created { .. } = steps[0].1 {
            return None;
        }
        steps.iter().rev().fold(now.cloned(), |state, (_, step)| match step {
            Step::Created { .. } => None,
            Step::Node(..) | Step::Policy(_) => state,
            Step::Replaced(former) => Some(WorkloadEntry::clone(former)),
            Step::Replanned(failover, cover, (devices_on, devices)) => {
                let (failover, cover, devices_on) = (*failover, *cover, *devices_on);
                state.map(|entry| WorkloadEntry {
                    failover,
                    cover,
                    devices_on,
                    failover_devices: devices.clone(),
                    ..entry
                })
            }
        })
    }

    fn charged(&self, entry: &WorkloadEntry) -> Charged {
        Charged { placed: self.placed(entry), takes_pod: entry.takes_pod }
    }
}

/// A name that was removed and taken again has had two ids, and is one change.
fn join_moves(changes: &mut Vec<Change>) {
    if changes.iter().all(|it| it.after.is_some()) || changes.iter().all(|it| it.before.is_some()) {
        return;
    }
    let removed = changes.extract_if(.., |change| change.after.is_none()).filter_map(|change| change.before);
    let mut removed: BTreeMap<_, _> = removed.map(|it| (it.placed.workload.name.clone(), it)).collect();
    for Change { before, after } in changes.iter_mut().filter(|change| change.before.is_none()) {
        *before = after.as_ref().and_then(|after| removed.remove(&after.placed.workload.name));
    }
    changes.splice(..0, removed.into_values().map(|before| Change { before: Some(before), after: None }));
}

impl WorkloadEntry {
    pub fn new(record: Arc<Workload>, need: Arc<Need>, node: NodeId) -> Self {
        let (failover, devices, failover_devices, devices_on) = Default::default();
        let (cover, (takes_pod, home_position, failover_position)) = (Cover::Exempt, Default::default());
        Self {
            record,
            need,
            node,
            failover,
            cover,
            devices,
            failover_devices,
            devices_on,
            takes_pod,
            home_position,
            failover_position,
        }
    }

    pub fn planned_devices(&self) -> &Devices {
        static NONE: Devices = Devices::NONE;
        if self.failover == Some(self.devices_on) { &self.failover_devices } else { &NONE }
    }
}
