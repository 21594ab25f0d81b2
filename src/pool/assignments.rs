//! What a node must start, stop, resize or migrate. It follows from the state alone, so a reply that is lost costs
//! nothing.
//!
//! A start waits until no other live node may be running the workload. A start, a migration and a resize each wait until
//! the node has room beside all that may still be running there.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::{ClusterState, Error};
use crate::{
    engine::Change,
    model::{DeviceLoad, Devices, Name, PODS, Placed, Resources, Status, Withdrawal},
    quantity::Amount,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopReason {
    Released,
    Evicted,
    Duplicate,
}

/// Each list is in name order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignments {
    pub start: Vec<Placed>,
    pub stop: BTreeMap<Name, StopReason>,
    pub resize: BTreeMap<Name, Resources>,
    /// Each with its destination, and its devices there.
    pub migrate: BTreeMap<Name, (Name, Devices)>,
    /// The workloads that only a fresh report can settle, each with the time since when.
    pub unheard: BTreeSet<(Name, i64)>,
}

impl Assignments {
    /// Whether there is anything to do that was not in `former`.
    pub fn adds_to(&self, former: &Self) -> bool {
        let known: HashSet<_> = former.start.iter().map(|placed| &placed.workload.name).collect();
        self.start.iter().any(|placed| !known.contains(&placed.workload.name))
            || self.stop.keys().any(|name| !former.stop.contains_key(name))
            || self.resize.iter().any(|(name, size)| former.resize.get(name) != Some(size))
            || self.migrate.iter().any(|(name, to)| former.migrate.get(name) != Some(to))
            || !self.unheard.is_subset(&former.unheard)
    }
}

/// Which nodes' assignments may have changed, and when. None of it is stored.
#[derive(Clone, Default)]
pub(super) struct News {
    /// The last revision that concerned each node.
    revisions: HashMap<Name, u64>,
    /// By destination and source, how many moves are under way.
    pub moves: BTreeMap<Name, BTreeMap<Name, usize>>,
}

impl News {
    /// A migration waits for room at its destination, so its source is concerned too.
    pub fn touch(&mut self, node: &Name, revision: u64) {
        for node in self.moves.get(node).into_iter().flat_map(BTreeMap::keys).chain([node]) {
            match self.revisions.get_mut(node) {
                Some(known) => *known = revision,
                None => drop(self.revisions.insert(node.clone(), revision)),
            }
        }
    }

    pub fn forget(&mut self, node: &Name) {
        self.revisions.remove(node);
    }

    fn count(&mut self, placed: &Placed, present: bool) {
        let Some(source) = placed.source() else { return };
        let sources = self.moves.entry(placed.node.clone()).or_default();
        match (sources.entry(source.clone()).or_default(), present) {
            (count, true) => *count += 1,
            (count @ 2.., false) => *count -= 1,
            (_, false) => drop(sources.remove(source)),
        }
        if sources.is_empty() {
            self.moves.remove(&placed.node);
        }
    }
}

/// What is left on a node, in sum and on each device.
struct Room(Resources, Vec<DeviceLoad>);

impl Room {
    fn add(&mut self, size: &Resources, devices: &Devices, sign: i32) {
        self.0.add_times(size, sign.into());
        if !size.contains(PODS) {
            self.0.add_amount(&PODS.into(), Amount::from_units(sign.into()));
        }
        for load in devices.loads(size) {
            let device = self.1.iter_mut().find(|it| (&it.resource, it.device) == (&load.resource, load.device));
            device.into_iter().for_each(|left| left.share += sign * load.share);
        }
    }
}

impl ClusterState {
    /// The last revision at which the node's assignments may have changed. `None` if there is no such node.
    pub fn news_for(&self, node: &str) -> Option<u64> {
        self.news.revisions.get(node).copied()
    }

    pub(super) fn spread_news(&mut self, change: &Change, revision: u64) {
        let (before, after) = (change.before.as_ref().map(|it| &it.placed), change.after.as_ref().map(|it| &it.placed));
        after.inspect(|placed| self.news.count(placed, true));
        for placed in before.into_iter().chain(after) {
            self.news.touch(&placed.node, revision);
        }
        before.inspect(|placed| self.news.count(placed, false));
        if let Some(placed) = after.or(before).filter(|_| !self.copies.is_empty()) {
            let holders = super::withdrawals::nodes_of(&self.copies, &placed.workload.name);
            holders.for_each(|node| self.news.touch(node, revision));
        }
    }

    /// For a copy on `node` that has come or gone, which the workload's own node may be waiting for.
    pub(super) fn tell_of_copy(&mut self, node: &Name, workload: &Name, revision: u64) {
        if self.records.contains_key(node) {
            self.news.touch(node, revision);
        }
        self.engine.workload(workload).inspect(|placed| self.news.touch(&placed.node, revision));
    }

    pub fn assignments(&self, node: &Name) -> Result<Assignments, Error> {
        let (record, is_live) = (self.record(node)?, !self.is_offline(node));
        let (mut todo, mut cleared) = (Assignments::default(), BTreeMap::new());
        let mut has_room = |placed: &Placed| {
            let on_node = cleared.entry(placed.node.clone()).or_insert_with(|| self.cleared_on(&placed.node));
            on_node.contains(&placed.workload.name)
        };
        for placed in self.engine.workloads_on(node) {
            let (name, details) = (placed.workload.name.clone(), placed.workload.details());
            if details.released {
                todo.stop.insert(name, if details.evicted { StopReason::Evicted } else { StopReason::Released });
            } else if placed.workload.status == Status::Running {
                // A shrink must not wait for room that only it can make.
                let relieves = |size: &Resources| {
                    !placed.workload.shape.resources.less(size).is_zero()
                        && self.crowded_out(node).any(|it| it.workload.name == name)
                };
                let size = details.resizing_to.clone().filter(|size| is_live && (has_room(&placed) || relieves(size)));
                todo.resize.extend(size.map(|size| (name, size)));
            } else if self.awaits_namesake(&placed) {
                todo.stop.extend(self.stray(node, &name).map(|_| (name, StopReason::Released)));
            } else if self.awaits_duplicate(&placed) {
                todo.stop.insert(name, StopReason::Duplicate);
            } else if is_live && !self.may_run_anywhere(&name, node) && has_room(&placed) {
                todo.start.push(placed);
            }
        }
        todo.start.sort_by(|a, b| a.workload.name.cmp(&b.workload.name));

        let unheard = self.withdrawals.on(node).filter_map(|(name, it)| Some((name, it.at, it.unheard.as_ref()?)));
        let mut copies = BTreeMap::from_iter(record.strays.iter().map(|stray| (&stray.name, true)));
        for (name, since, copy) in unheard.filter(|_| is_live) {
            todo.unheard.insert((name.clone(), since));
            copies.entry(name).or_insert(false);
            if copy.is_evicted && self.engine.workload(name).is_none_or(|placed| placed.node != *node) {
                todo.stop.insert(name.clone(), StopReason::Evicted);
            }
        }
        for (name, is_reported) in copies {
            let Some(placed) = self.engine.workload(name).filter(|placed| !placed.workload.details().released) else {
                todo.stop.extend(
                    (is_reported && !todo.stop.contains_key(name)).then(|| (name.clone(), StopReason::Released)),
                );
                continue;
            };
            let is_warm = placed.workload.details().moving.as_ref().is_some_and(|moving| !moving.is_cold);
            // A cancelled move may have brought the only copy here. The workload's own node has to show its copy first.
            let is_in_doubt = placed.workload.status == Status::Running
                && self.withdrawals.get(node, name).is_some_and(|it| it.released_from.is_none());
            if placed.node == *node {
                todo.unheard.insert((name.clone(), 0));
            } else if is_live && is_warm && placed.source() == Some(node) {
                let is_taken = self.awaits_namesake(&placed) || self.awaits_duplicate(&placed);
                let is_open = !self.is_offline(&placed.node) && !is_taken && has_room(&placed);
                todo.migrate.extend(is_open.then(|| (name.clone(), (placed.node.clone(), placed.devices.clone()))));
            } else if is_reported && !is_in_doubt {
                todo.stop.insert(name.clone(), StopReason::Duplicate);
            }
        }
        Ok(todo)
    }

    /// Whether a kept reservation's own node may still run a released workload of the same name. Its start waits until
    /// that has gone, so whatever the node lists under the name until then is the old one.
    pub(super) fn awaits_namesake(&self, placed: &Placed) -> bool {
        let (node, workload) = (&placed.node, &placed.workload);
        let may_run = |it: &Withdrawal| it.unheard.is_some() || self.stray(node, &workload.name).is_some();
        workload.status == Status::Reserved
            && workload.details().is_kept
            && !workload.details().released
            && self.withdrawals.get(node, &workload.name).is_some_and(|it| it.released_from.is_some() && may_run(it))
    }

    /// Whether a kept workload is moving to a node that has a second copy of it. That one must go before the real one comes.
    pub(super) fn awaits_duplicate(&self, placed: &Placed) -> bool {
        let (node, workload) = (&placed.node, &placed.workload);
        let is_cold = workload.details().moving.as_ref().is_some_and(|moving| moving.is_cold);
        workload.status == Status::Reserved
            && workload.details().is_kept
            && self.stray(node, &workload.name).is_some()
            && (placed.source().is_some_and(|source| self.runs_stray(source, &workload.name))
                || (is_cold && self.may_run_on(&workload.name).any(|other| other != node)))
    }

    /// The live nodes that list a second copy of the workload, or may have started it unseen.
    fn may_run_on<'a>(&'a self, workload: &'a Name) -> impl Iterator<Item = &'a Name> {
        let nodes = super::withdrawals::nodes_of(&self.copies, workload).chain(self.withdrawals.unheard_of(workload));
        nodes.filter(|node| self.records.contains_key(*node) && !self.is_offline(node))
    }

    fn may_run_anywhere(&self, workload: &Name, home: &Name) -> bool {
        self.stray(home, workload).is_some() || self.may_run_on(workload).any(|node| node != home)
    }

    /// The workloads that have their room on a node. Moves get it in turn, since one may wait for what another frees.
    fn cleared_on(&self, node: &Name) -> HashSet<Name> {
        let (sums, devices) = self.engine.vacant_on(node);
        let mut room = Room(sums, devices);
        for (name, withdrawal) in self.withdrawals.on(node) {
            let Some(copy) = withdrawal.unheard.as_ref().filter(|_| self.stray(node, name).is_none()) else { continue };
            // What is there under its name may be smaller, or on other devices.
            let stands_for_it = |it: Placed| {
                it.node == *node
                    && it.devices == copy.devices
                    && copy.resources.less(&it.workload.shape.resources).is_zero()
            };
            if !self.engine.workload(name).is_some_and(stands_for_it) {
                room.add(&copy.resources, &copy.devices, -1);
            }
        }
        let residents = Vec::from_iter(self.engine.workloads_on(node));
        let cleared = self.share_out(node, room, residents).filter(|(_, fits)| *fits);
        cleared.map(|(placed, _)| placed.workload.name.clone()).collect()
    }

    /// The workloads that will lack room on a node even once all that is leaving it has gone.
    pub(super) fn crowded_out(&self, node: &Name) -> impl Iterator<Item = Placed> {
        let (sums, devices) = self.engine.vacant_on(node);
        let mut room = Room(sums, devices);
        let (released, residents): (Vec<_>, _) =
            self.engine.workloads_on(node).partition(|it| it.workload.details().released);
        released.iter().for_each(|it| room.add(&it.workload.shape.resources, &it.devices, 1));
        let strays = self.records.get(node).into_iter().flat_map(|record| &record.strays);
        strays.for_each(|stray| room.add(&stray.resources, &stray.devices, 1));
        self.share_out(node, room, residents).filter(|(_, fits)| !fits).map(|(placed, _)| placed)
    }

    /// Whether each of a node's workloads has its room, given what is left when all are charged.
    fn share_out(
        &self,
        node: &Name,
        mut room: Room,
        mut residents: Vec<Placed>,
    ) -> impl Iterator<Item = (Placed, bool)> {
        let turn = |it: &Placed| it.source().and(it.workload.details().moving.as_ref()).map(|moving| moving.turn);
        residents.sort_by_cached_key(|it| (turn(it).map(std::cmp::Reverse), it.workload.name.clone()));
        let lists_pods = self.engine.node(node).is_some_and(|node| node.capacity.contains(PODS));
        residents.into_iter().map(move |placed| {
            let (size, is_move) = (&placed.workload.shape.resources, turn(&placed).is_some());
            let is_soft = |name: &str| is_move && self.engine.policy().soft_on_failover.iter().any(|soft| soft == name);
            let pod = (lists_pods && !size.contains(PODS)).then_some(PODS);
            let names = size.positive().map(|(name, _)| name.as_str()).chain(pod).filter(|name| !is_soft(name));
            let is_own = |it: &&DeviceLoad| {
                !is_soft(&it.resource) && placed.devices.of(&it.resource).any(|own| own == usize::from(it.device))
            };
            let fits = names.map(|name| room.0.amount(name)).all(|left| left >= Amount::ZERO)
                && room.1.iter().filter(is_own).all(|it| it.share >= 0);
            if is_move {
                room.add(size, &placed.devices, 1);
            }
            (placed, fits)
        })
    }
}
