//! Every change to a workload goes through here, so that it can be undone or reported as a difference.

use std::sync::Arc;

use super::{Cluster, Entry, NodeId, WorkloadId, need::Need, settle::Retry};
use crate::model::{Cover, Name, Placed, Workload};

/// Room for a placement's steps is kept for the next. That for a report's is given back.
const MOST_KEPT_STEPS: usize = 1024;

/// What steers a decision besides the ledger. An undo restores it.
#[derive(Clone, Copy, Default)]
pub(super) struct Dice {
    seed: u64,
    pub last_chosen: Option<NodeId>,
}

impl Dice {
    pub fn roll(&mut self) -> u64 {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let value = rng.u64(..);
        self.seed = rng.get_seed();
        value
    }
}

#[derive(Clone)]
enum Step {
    Created { grew: bool },
    Replaced(Box<Entry>),
    Retargeted(Option<NodeId>, Cover),
}

#[derive(Clone, Default)]
pub(super) struct Journal {
    steps: Vec<(WorkloadId, Step)>,
    /// Their ids are reused only once the changes, which name them, have been taken.
    pub removed_nodes: Vec<NodeId>,
}

/// A state to go back to, as long as no node has been edited and no changes have been taken since.
#[derive(Clone, Copy)]
pub struct Mark {
    steps: usize,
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
    pub before: Option<Charged>,
    pub after: Option<Charged>,
}

impl Cluster {
    pub fn mark(&self) -> Mark {
        Mark { steps: self.journal.steps.len(), dice: self.dice, retry: self.retry }
    }

    pub fn roll_back(&mut self, mark: Mark) {
        while self.journal.steps.len() > mark.steps {
            let Some((id, step)) = self.journal.steps.pop() else { break };
            match step {
                Step::Created { grew } => {
                    self.take_out(id);
                    if grew {
                        self.entries.pop();
                    } else {
                        self.vacant_entries.push(id);
                    }
                }
                Step::Replaced(former) => {
                    self.take_out(id);
                    self.entries[id as usize] = Some(*former);
                    self.attach(id);
                    self.enter_name(id);
                }
                Step::Retargeted(target, cover) => drop(self.swap_target(id, target, cover)),
            }
        }
        (self.dice, self.retry) = (mark.dice, mark.retry);
    }

    /// How workloads differ since the last call. It makes the changes final.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let mut steps = std::mem::take(&mut self.journal.steps);
        // Stable, so that each workload's steps stay in the order in which they were taken.
        steps.sort_by_key(|(id, _)| *id);
        let mut workloads = Vec::with_capacity(steps.chunk_by(|a, b| a.0 == b.0).count());
        for steps in steps.chunk_by(|a, b| a.0 == b.0) {
            let id = steps[0].0;
            let now = self.entries[id as usize].as_ref();
            let before = self.first_state(steps, now).map(|entry| self.charged(&entry));
            let after = now.map(|entry| self.charged(entry));
            if now.is_none() {
                self.vacant_entries.push(id);
            }
            if before != after {
                workloads.push(Change { before, after });
            }
        }
        if steps.capacity() <= MOST_KEPT_STEPS {
            steps.clear();
            self.journal.steps = steps;
        }
        // A name that was removed and taken again has two ids, and must be free before it is taken.
        workloads.sort_by_key(|change| change.after.is_some());
        self.vacant_hosts.append(&mut self.journal.removed_nodes);
        self.doubts = Default::default();
        self.compact_if_cluttered();
        self.update_survey(workloads.len());
        workloads
    }

    /// The workloads that were covered at `mark` and are not now.
    pub(super) fn uncovered_since(&self, mark: Mark) -> Vec<Name> {
        let mut steps: Vec<_> = self.journal.steps[mark.steps..].iter().collect();
        steps.sort_by_key(|(id, _)| *id);
        steps.dedup_by_key(|(id, _)| *id);
        let was_covered = |step: &Step| matches!(step, Step::Retargeted(_, Cover::Covered));
        let lost = steps.into_iter().filter(|(id, step)| was_covered(step) && self.uncovered.contains(id));
        lost.map(|(id, _)| self.entry(*id).workload.name.clone()).collect()
    }

    /// What [`Self::create`] will return.
    pub(super) fn next_id(&self) -> WorkloadId {
        self.vacant_entries.last().copied().unwrap_or(self.entries.len() as WorkloadId)
    }

    /// Adds a workload without entering its name, which most attempts would only have to take out again.
    pub(super) fn create(&mut self, entry: Entry) -> WorkloadId {
        let (id, grew) = (self.next_id(), self.vacant_entries.pop().is_none());
        if grew {
            self.entries.push(None);
        }
        self.entries[id as usize] = Some(entry);
        self.attach(id);
        self.journal.steps.push((id, Step::Created { grew }));
        id
    }

    pub(super) fn enter_name(&mut self, id: WorkloadId) {
        self.workload_ids.insert(self.entry(id).workload.name.clone(), id);
    }

    /// Puts another record of the same name in a workload's place, or nothing.
    pub(super) fn replace(&mut self, id: WorkloadId, entry: Option<Entry>) {
        self.detach(id);
        let former = std::mem::replace(&mut self.entries[id as usize], entry).expect("an id in use names a workload");
        match self.entries[id as usize] {
            Some(_) => self.attach(id),
            None => drop(self.workload_ids.remove(&former.workload.name)),
        }
        self.journal.steps.push((id, Step::Replaced(Box::new(former))));
    }

    /// Notes a workload's state before its node changes under it.
    pub(super) fn note(&mut self, id: WorkloadId) {
        self.journal.steps.push((id, Step::Replaced(Box::new(self.entry(id).clone()))));
    }

    pub(super) fn retarget(&mut self, id: WorkloadId, target: Option<NodeId>, cover: Cover) {
        if (self.entry(id).target, self.entry(id).cover) != (target, cover) {
            let step = self.swap_target(id, target, cover);
            self.journal.steps.push((id, step));
        }
    }

    fn swap_target(&mut self, id: WorkloadId, target: Option<NodeId>, cover: Cover) -> Step {
        self.detach_target(id);
        let entry = self.entry_mut(id);
        let step = Step::Retargeted(entry.target, entry.cover);
        (entry.target, entry.cover) = (target, cover);
        self.attach_target(id);
        step
    }

    fn take_out(&mut self, id: WorkloadId) {
        if self.entries[id as usize].is_some() {
            self.detach(id);
        }
        if let Some(entry) = self.entries[id as usize].take() {
            self.workload_ids.remove(&entry.workload.name);
        }
    }

    fn first_state(&self, steps: &[(WorkloadId, Step)], now: Option<&Entry>) -> Option<Entry> {
        if let Step::Created { .. } = steps[0].1 {
            return None;
        }
        steps.iter().rev().fold(now.cloned(), |state, (_, step)| match step {
            Step::Created { .. } => None,
            Step::Replaced(former) => Some(Entry::clone(former)),
            Step::Retargeted(target, cover) => state.map(|entry| Entry { target: *target, cover: *cover, ..entry }),
        })
    }

    fn charged(&self, entry: &Entry) -> Charged {
        Charged { placed: self.placed(entry), takes_pod: entry.takes_pod }
    }
}

impl Entry {
    pub(super) fn new(workload: Arc<Workload>, need: Arc<Need>, node: NodeId) -> Self {
        let cover = Cover::Exempt;
        Self { workload, need, node, target: None, cover, takes_pod: false, home_position: 0, target_position: 0 }
    }
}
