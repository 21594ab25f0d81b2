//! The workloads that one rule watches, counted by place: now, and after each possible loss.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{AddAssign, Bound, Sub},
    sync::Arc,
};

use foldhash::HashMap;

use super::{Loss, State, WorkloadId, digest};
use crate::model::{ANY_NAMESPACE, Name, Node, NodeState, Operator, Rule, Selector, Workload};

/// The digest of a label's value, or of a node's name.
pub type Place = u64;

/// Which changes to the counts can take a workload's cover away.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Manner {
    /// A member or a watcher that comes to a place.
    Apart,
    /// A member that leaves a place.
    Beside,
    /// Any change. Only these count no dead or stopping workloads.
    Evenly,
}

/// What a rule wants counted. Workloads that have the rule are its watchers, and those that it picks its members.
pub struct Watch {
    pub rule: Rule,
    pub manner: Manner,
    /// A member passes each selector, and is in one of the sorted namespaces beside it.
    pub selectors: Vec<(Selector, Vec<Name>)>,
    /// `None` makes each node a place.
    pub label: Option<Name>,
    pub scope: Option<Scope>,
    /// Of all of the above, and of whatever else makes two watchers differ.
    pub digest: u64,
}

/// The nodes that take part in an even count, and how even it must be.
pub struct Scope {
    pub has: Box<dyn Fn(&Node) -> bool + Send + Sync>,
    pub keeps_dead_nodes: bool,
    /// Of those two.
    pub digest: u64,
    pub max_skew: i32,
    pub fewest_places: usize,
}

impl Watch {
    pub fn picks(&self, workload: &Workload) -> bool {
        self.selectors.iter().all(|(selector, namespaces)| {
            let has = |name: &str| namespaces.binary_search_by(|it| it.as_str().cmp(name)).is_ok();
            (has(workload.namespace()) || has(ANY_NAMESPACE)) && selector.matches(&workload.details().labels)
        })
    }

    /// Labels that every member has. The key `None` is the namespace.
    pub(super) fn required(&self) -> impl Iterator<Item = (Option<&Name>, &Name)> {
        self.selectors.iter().flat_map(|(selector, namespaces)| {
            let single = selector.expressions.iter().filter(|it| it.operator == Operator::In && it.values.len() == 1);
            let labels = selector.labels.iter().chain(single.map(|it| (&it.key, &it.values[0])));
            let namespace = namespaces.first().filter(|only| namespaces.len() == 1 && *only != ANY_NAMESPACE);
            labels.map(|(key, value)| (Some(key), value)).chain(namespace.map(|namespace| (None, namespace)))
        })
    }

    /// `None` if the node lacks the label.
    pub fn place(&self, node: &Node) -> Option<Place> {
        self.label.as_ref().map_or(Some(&node.name), |label| node.labels.get(label)).map(digest)
    }

    pub fn counted_place(&self, node: &Node) -> Option<Place> {
        self.place(node).filter(|_| self.scope.as_ref().is_none_or(|scope| (scope.has)(node)))
    }

    pub(super) fn scope_digest(&self) -> u64 {
        digest((&self.label, self.scope.as_ref().map(|scope| scope.digest)))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counts {
    pub members: i32,
    pub watchers: i32,
    /// Members that must themselves run beside another workload.
    pub followers: i32,
}

impl Counts {
    pub(super) fn times(self, sign: i32) -> Self {
        Self { members: self.members * sign, watchers: self.watchers * sign, followers: self.followers * sign }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.members += other.members;
        self.watchers += other.watchers;
        self.followers += other.followers;
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(mut self, other: Self) -> Self {
        self += other.times(-1);
        self
    }
}

/// What a loss changes in one place, or in all together.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Shift {
    pub gone: Counts,
    /// As its plan stands.
    pub arrived: Counts,
    /// Those that its plan is to hold. They have no place.
    pub returning: Counts,
}

/// Covered workloads with the same place after the same loss, and the same part in a tally. It says the same to all.
pub type Run = (Place, Loss, Counts);

#[derive(Clone)]
pub struct Tally {
    pub watch: Arc<Watch>,
    pub(super) anchor: Option<u64>,
    /// Its watchers, wherever they are.
    pub users: usize,
    now: HashMap<Place, Counts>,
    total: Counts,
    /// Members that no loss takes off the books.
    lasting: i32,
    /// The places that have members, fewest first. Only for [`Manner::Evenly`].
    by_members: BTreeSet<(i32, Place)>,
    /// The place `None` holds the sums.
    shifts: BTreeMap<(Loss, Option<Place>), Shift>,
    relying: BTreeSet<(Run, WorkloadId)>,
}

impl Tally {
    pub(super) fn new(watch: Arc<Watch>, anchor: Option<u64>) -> Self {
        let (users, now, total, lasting, by_members, shifts, relying) = Default::default();
        Self { watch, anchor, users, now, total, lasting, by_members, shifts, relying }
    }

    /// In one place, or in all.
    pub fn now(&self, place: Option<Place>) -> Counts {
        place.map_or(self.total, |place| self.now.get(&place).copied().unwrap_or_default())
    }

    pub fn shift_in(&self, loss: Loss, place: Option<Place>) -> Shift {
        self.shifts.get(&(loss, place)).copied().unwrap_or_default()
    }

    pub fn shifted_places(&self, loss: Loss) -> impl Iterator<Item = Place> {
        self.shifts.range((loss, Some(Place::MIN))..=(loss, Some(Place::MAX))).filter_map(|((_, place), _)| *place)
    }

    /// In no order.
    pub fn occupied(&self) -> impl ExactSizeIterator<Item = Place> {
        self.now.keys().copied()
    }

    pub fn emptiest_first(&self) -> impl ExactSizeIterator<Item = (i32, Place)> {
        self.by_members.iter().copied()
    }

    pub fn first_of(&self, run: Run) -> Option<WorkloadId> {
        self.relying.range((run, WorkloadId(0))..=(run, WorkloadId(u32::MAX))).next().map(|(_, id)| *id)
    }

    pub(super) fn is_relied_on(&self) -> bool {
        !self.relying.is_empty()
    }

    pub(super) fn has_lasting_member(&self) -> bool {
        self.lasting > 0
    }

    pub(super) fn add(&mut self, place: Place, change: Counts, is_lasting: bool) {
        let counts = self.now.entry(place).or_default();
        let before = counts.members;
        *counts += change;
        self.total += change;
        self.lasting += change.members * i32::from(is_lasting);
        if self.watch.manner == Manner::Evenly {
            self.by_members.remove(&(before, place));
            self.by_members.extend((counts.members > 0).then_some((counts.members, place)));
        }
        if *counts == Counts::default() {
            self.now.remove(&place);
        }
    }

    pub(super) fn shift(&mut self, loss: Loss, place: Option<Place>, edit: impl Fn(&mut Shift)) {
        for key in [(loss, None)].into_iter().chain(place.map(|place| (loss, Some(place)))) {
            let shift = self.shifts.entry(key).or_default();
            edit(shift);
            if *shift == Shift::default() {
                self.shifts.remove(&key);
            }
        }
    }

    pub(super) fn set_relying(&mut self, run: Run, id: WorkloadId, present: bool) {
        let _ = if present { self.relying.insert((run, id)) } else { self.relying.remove(&(run, id)) };
    }

    /// `None` is every place, or every loss.
    pub(super) fn runs(&self, place: Option<Place>, loss: Option<Loss>) -> Vec<Run> {
        if let (None, Some(loss)) = (place, loss) {
            return self.shifted_places(loss).flat_map(|place| self.runs(Some(place), Some(loss))).collect();
        }
        let first = (place.unwrap_or(Place::MIN), loss.unwrap_or(Loss::FIRST), Counts::default());
        let after = |from: Bound<(Run, WorkloadId)>| self.relying.range((from, Bound::Unbounded)).next().map(|it| it.0);
        let runs = std::iter::successors(after(Bound::Included((first, WorkloadId(0)))), |run| {
            after(Bound::Excluded((*run, WorkloadId(u32::MAX))))
        });
        runs.take_while(|run| place.is_none_or(|it| it == run.0) && loss.is_none_or(|it| it == run.1)).collect()
    }
}

/// The places that take part in a count, whether or not they have members.
#[derive(Clone, Default)]
pub struct Layout {
    /// Each that has a node alive, with the losses that would take all of those.
    alive: HashMap<Place, [Option<Loss>; 2]>,
    dead: usize,
    /// How many places each loss takes.
    taken: HashMap<Loss, usize>,
}

impl Layout {
    pub(super) fn of(state: &State, watch: &Watch) -> Self {
        let (mut layout, mut dead) = (Self::default(), BTreeSet::new());
        for (id, node) in state.nodes() {
            let Some(place) = watch.counted_place(&node.facts) else { continue };
            if node.facts.state == NodeState::Offline {
                dead.insert(place);
                continue;
            }
            let own = [Some(Loss::Domain(node.domain)), Some(Loss::Node(id))];
            let fatal = layout.alive.entry(place).or_insert(own);
            fatal.iter_mut().zip(own).for_each(|(fatal, own)| *fatal = fatal.filter(|_| *fatal == own));
        }
        layout.dead = dead.iter().filter(|place| !layout.alive.contains_key(place)).count();
        layout.alive.values().flatten().flatten().for_each(|loss| *layout.taken.entry(*loss).or_default() += 1);
        layout
    }

    /// How many places have a node alive after the loss, and how many have none.
    pub fn after(&self, loss: Option<Loss>) -> (usize, usize) {
        let taken = loss.and_then(|loss| self.taken.get(&loss)).copied().unwrap_or(0);
        (self.alive.len() - taken, self.dead + taken)
    }

    /// In no order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.alive.keys().copied()
    }

    pub fn outlives(&self, place: Place, loss: Option<Loss>) -> bool {
        self.alive.get(&place).is_some_and(|fatal| loss.is_none() || !fatal.contains(&loss))
    }
}
