//! Keeps a [`Tally`] for each set of workloads that some rule watches, and notes which plans a change may have broken.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{
    Bindings, Loss, NodeId, State, WorkloadId, digest,
    tally::{Counts, Layout, Manner, Place, Run, Tally, Watch},
};
use crate::model::{Cover, Lifecycle, Name, NodeState, Recovery, Workload};

/// Refused requests leave their tallies behind. Up to this many are kept for the next try.
const MOST_IDLE: usize = 256;

/// The digests of the watches that pick a workload, in order.
pub type Memberships = SmallVec<[u64; 2]>;

pub type Class = (*const super::Need, u64);

/// The covered workloads that rely on a tally and may no longer be allowed. `None` is every place, or every loss.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disturbance(u64, Option<Place>, Option<Loss>);

#[derive(Clone, Default)]
pub struct Census {
    tallies: HashMap<u64, Tally>,
    /// Some of these have no users.
    idle: Vec<u64>,
    memberships: HashMap<WorkloadId, Memberships>,
    /// Tallies under the digest of one label that all of their members have, or under `None`.
    anchored: HashMap<Option<u64>, Vec<u64>>,
    /// Workloads under the digests of their labels, for the keys that some selector has named. `None` is the namespace.
    indexed_keys: HashSet<Option<Name>>,
    labelled: HashMap<u64, HashSet<WorkloadId>>,
    /// By the digest of their scope, each with how many tallies share it.
    layouts: HashMap<u64, (usize, std::sync::OnceLock<Layout>)>,
    /// Goes up with every change to a count.
    version: u64,
}

fn pairs(workload: &Workload) -> impl Iterator<Item = (Option<&Name>, &Name)> {
    let labels = workload.details().labels.iter().map(|(key, value)| (Some(key), value));
    labels.chain([(None, workload.namespace())])
}

impl Census {
    pub fn is_empty(&self) -> bool {
        self.tallies.is_empty()
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn tally(&self, digest: u64) -> &Tally {
        &self.tallies[&digest]
    }

    pub fn memberships(&self, id: WorkloadId) -> &[u64] {
        if self.is_empty() { &[] } else { self.memberships.get(&id).map_or(&[], |all| all) }
    }

    /// For a workload that need not be here.
    pub fn memberships_of(&self, workload: &Workload) -> Memberships {
        if self.is_empty() {
            return Memberships::new();
        }
        let anchors = pairs(workload).map(|pair| Some(digest(pair))).chain([None]);
        let near = anchors.filter_map(|anchor| self.anchored.get(&anchor)).flatten().copied();
        let mut found: Memberships = near.filter(|key| self.tally(*key).watch.picks(workload)).collect();
        found.sort_unstable();
        found
    }

    /// Tells apart workloads of one shape that others' rules treat differently. It is zero if no rule watches them.
    pub fn kin(&self, memberships: &[u64]) -> u64 {
        memberships.iter().filter(|key| self.tally(**key).users > 0).fold(0, |all, key| digest((all, key)))
    }

    fn candidates(&self, watch: &Watch) -> Option<Vec<WorkloadId>> {
        let lists = watch.required().map(|pair| self.labelled.get(&digest(pair)));
        let shortest = lists.min_by_key(|ids| ids.map_or(0, HashSet::len))?;
        Some(shortest.into_iter().flatten().copied().collect())
    }
}

impl State {
    pub fn census(&self) -> &Census {
        &self.census
    }

    /// Equal for workloads that no rule tells apart.
    pub fn class_of(&self, id: WorkloadId) -> Class {
        (Arc::as_ptr(&self.workload(id).need), self.census.kin(self.census.memberships(id)))
    }

    pub fn layout(&self, tally: &Tally) -> &Layout {
        self.census.layouts[&tally.watch.scope_digest()].1.get_or_init(|| Layout::of(self, &tally.watch))
    }

    /// Call it before asking about a workload that is not here.
    pub fn watch(&mut self, bindings: &Bindings) {
        if self.census.idle.len() > MOST_IDLE {
            self.drop_idle_tallies();
        }
        bindings.watches.iter().for_each(|watch| self.open_tally(watch));
    }

    /// Call it before the workload is among its node's residents.
    pub(super) fn enrol(&mut self, id: WorkloadId) {
        if self.census.is_empty() && self.workload(id).need.bindings.watches.is_empty() {
            return;
        }
        let (need, record) = (self.workload(id).need.clone(), self.workload(id).record.clone());
        for watch in &need.bindings.watches {
            self.open_tally(watch);
            self.tally_mut(watch.digest).users += 1;
        }
        let census = &mut self.census;
        for pair in pairs(&record).filter(|(key, _)| census.indexed_keys.contains(&key.cloned())) {
            census.labelled.entry(digest(pair)).or_default().insert(id);
        }
        let memberships = census.memberships_of(&record);
        census.memberships.extend((!memberships.is_empty()).then_some((id, memberships)));
    }

    pub(super) fn strike_off(&mut self, id: WorkloadId) {
        if self.census.is_empty() {
            return;
        }
        let (need, record) = (self.workload(id).need.clone(), self.workload(id).record.clone());
        for watch in &need.bindings.watches {
            self.tally_mut(watch.digest).users -= 1;
            self.census.idle.extend((self.census.tally(watch.digest).users == 0).then_some(watch.digest));
        }
        for key in pairs(&record).map(digest) {
            if self.census.labelled.get_mut(&key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.census.labelled.remove(&key);
            }
        }
        self.census.memberships.remove(&id);
    }

    /// Enters a workload, on its own node or on its failover node, in every tally that it has a part in.
    pub(super) fn count_in_census(&mut self, id: WorkloadId, failover: Option<NodeId>, sign: i32) {
        if self.census.is_empty() {
            return;
        }
        let mut keys = Memberships::from_slice(self.census.memberships(id));
        keys.extend(self.workload(id).need.bindings.watches.iter().map(|watch| watch.digest));
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().for_each(|key| self.count_in(key, id, failover, sign));
    }

    /// What a workload adds to a tally wherever it runs.
    pub fn part_in(&self, tally: &Tally, id: WorkloadId) -> Counts {
        let (need, key) = (&self.workload(id).need, tally.watch.digest);
        let is_member = self.census.memberships(id).contains(&key);
        Counts {
            members: is_member.into(),
            watchers: need.bindings.watches.iter().any(|watch| watch.digest == key).into(),
            followers: (is_member && !need.shape.scheduling().affinity.is_empty()).into(),
        }
    }

    fn count_in(&mut self, key: u64, id: WorkloadId, failover: Option<NodeId>, sign: i32) {
        let (tally, entry, home) = (self.census.tally(key), self.workload(id), self.home(id));
        let (part, manner, lifecycle) =
            (self.part_in(tally, id), tally.watch.manner, entry.need.shape.scheduling().lifecycle);
        let place = tally.watch.counted_place(&self.node(failover.unwrap_or(entry.node)).facts);
        let (own, by_node) = (self.loss_of(id), self.loss_of_node(entry.node));
        let mut losses = SmallVec::<[_; 2]>::from_slice(&[by_node, Loss::Domain(home.domain)]);
        losses.dedup();
        // A loss that is wider than its own takes it away, and does not bring it back.
        let returning = &losses[..if own == by_node { 1 } else { losses.len() }];
        let lingers = manner != Manner::Evenly && lifecycle != Some(Lifecycle::Fenced);
        let is_running = home.facts.state != NodeState::Offline && lifecycle != Some(Lifecycle::Terminating);
        let (is_protected, cover) = (entry.need.recovery() != Recovery::None, entry.cover);

        self.census.version += 1;
        let tally = self.census.tallies.get_mut(&key).expect("a workload has a part only in open tallies");
        let change = part.times(sign);
        if failover.is_none() && is_protected {
            returning.iter().for_each(|loss| tally.shift(*loss, None, |shift| shift.returning += change));
        }
        let Some(place) = place else { return };
        let mut disturb = |place, loss| {
            if part.members > 0 || manner == Manner::Apart {
                self.doubts.disturbances.push(Disturbance(key, place, loss));
            }
        };
        match (failover, cover) {
            (None, _) if !is_running && !lingers => {}
            (None, _) | (Some(_), Cover::DISPLACED) => {
                match (manner, sign > 0) {
                    _ if !tally.is_relied_on() => {}
                    (Manner::Apart | Manner::Evenly, true) | (Manner::Beside, false) => disturb(Some(place), None),
                    (Manner::Beside, true) if tally.has_lasting_member() => {}
                    (Manner::Beside, true) | (Manner::Evenly, false) => disturb(None, None),
                    (Manner::Apart, false) => {}
                }
                let is_lasting = lingers || failover.is_some();
                tally.add(place, change, is_lasting);
                for loss in losses.iter().filter(|_| !is_lasting) {
                    tally.shift(*loss, Some(place), |shift| shift.gone += change);
                }
            }
            (Some(_), Cover::Covered) => {
                for &loss in returning {
                    tally.shift(loss, Some(place), |shift| shift.arrived += change);
                    match (manner, sign > 0) {
                        (Manner::Apart | Manner::Evenly, true) => disturb(Some(place), Some(loss)),
                        (Manner::Apart, false) => {}
                        (Manner::Beside, _) | (Manner::Evenly, false) => disturb(None, Some(loss)),
                    }
                }
                if part.watchers > 0 || manner == Manner::Apart {
                    tally.set_relying((place, own, part), id, sign > 0);
                }
            }
            (Some(_), _) => {}
        }
    }

    /// The runs of workloads that the changes since the last call may have left without cover.
    pub fn take_disturbed(&mut self) -> Vec<(u64, Run)> {
        let mut all = std::mem::take(&mut self.doubts.disturbances);
        all.sort_unstable();
        all.dedup();
        let mut runs = Vec::new();
        for Disturbance(key, place, loss) in all {
            let Some(tally) = self.census.tallies.get(&key).filter(|tally| tally.users > 0) else { continue };
            runs.extend(tally.runs(place, loss).into_iter().map(|run| (key, run)));
        }
        runs.sort_unstable();
        runs.dedup();
        runs
    }

    /// Which places there are, and which a loss takes away, follows from all nodes.
    pub(super) fn forget_layouts(&mut self) {
        if self.census.layouts.values_mut().filter_map(|(_, layout)| layout.take()).count() > 0 {
            self.census.version += 1;
        }
        self.doubts.has_new_layouts |= !self.census.is_empty();
    }

    pub fn disturb_if_nodes_changed(&mut self) {
        if std::mem::take(&mut self.doubts.has_new_layouts) {
            let even = self.census.tallies.iter().filter(|(_, tally)| tally.watch.manner == Manner::Evenly);
            self.doubts.disturbances.extend(even.map(|(key, _)| Disturbance(*key, None, None)));
        }
    }

    fn tally_mut(&mut self, key: u64) -> &mut Tally {
        self.census.tallies.get_mut(&key).expect("a watch in use has its tally")
    }

    fn open_tally(&mut self, watch: &Arc<Watch>) {
        if self.census.tallies.contains_key(&watch.digest) {
            return;
        }
        let required: Vec<_> = watch.required().collect();
        // One indexed key is enough to find its members, but one that is rarely shared keeps the lists short.
        required.iter().for_each(|(key, _)| self.index_key(key.cloned()));
        let census = &mut self.census;
        let crowd = |anchor: &u64| census.anchored.get(&Some(*anchor)).map_or(0, Vec::len);
        let anchor = required.iter().map(digest).min_by_key(crowd);
        census.anchored.entry(anchor).or_default().push(watch.digest);
        census.layouts.entry(watch.scope_digest()).or_default().0 += 1;
        census.tallies.insert(watch.digest, Tally::new(watch.clone(), anchor));
        census.idle.push(watch.digest);
        for id in self.members_of(watch) {
            let memberships = self.census.memberships.entry(id).or_default();
            memberships.insert(memberships.partition_point(|key| *key < watch.digest), watch.digest);
            self.count_in(watch.digest, id, None, 1);
            if let Some(failover) = self.workload(id).failover {
                self.count_in(watch.digest, id, Some(failover), 1);
            }
        }
    }

    fn members_of(&self, watch: &Watch) -> Vec<WorkloadId> {
        let mut ids = self.census.candidates(watch).unwrap_or_else(|| self.residents().collect());
        ids.retain(|id| watch.picks(&self.workload(*id).record));
        ids
    }

    /// Leaves out workloads that are off the books for the moment.
    fn residents(&self) -> impl Iterator<Item = WorkloadId> {
        self.nodes.iter().flat_map(|node| node.residents.iter().copied())
    }

    fn index_key(&mut self, key: Option<Name>) {
        if !self.census.indexed_keys.insert(key.clone()) {
            return;
        }
        for id in Vec::from_iter(self.residents()) {
            let record = &self.workload(id).record;
            let value = key.as_ref().map_or(Some(record.namespace()), |key| record.details().labels.get(key));
            if let Some(pair) = value.map(|value| digest((key.as_ref(), value))) {
                self.census.labelled.entry(pair).or_default().insert(id);
            }
        }
    }

    pub(super) fn drop_idle_tallies(&mut self) {
        for key in std::mem::take(&mut self.census.idle) {
            let Some(tally) = self.census.tallies.get(&key).filter(|tally| tally.users == 0) else { continue };
            let (members, scope, anchor) = (self.members_of(&tally.watch), tally.watch.scope_digest(), tally.anchor);
            let census = &mut self.census;
            census.tallies.remove(&key);
            for id in members {
                census.memberships.entry(id).or_default().retain(|other| *other != key);
            }
            let neighbours = census.anchored.entry(anchor).or_default();
            neighbours.retain(|other| *other != key);
            if neighbours.is_empty() {
                census.anchored.remove(&anchor);
            }
            match census.layouts.get_mut(&scope) {
                Some((users @ 2.., _)) => *users -= 1,
                _ => drop(census.layouts.remove(&scope)),
            }
            if census.is_empty() {
                *census = Census { version: census.version, ..Census::default() };
            }
        }
    }
}
