//! The index from which warm servers are claimed. Each selector in use has a standing view, which follows every
//! change, so that a claim costs a few tree look-ups.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use crate::{
    engine::Change,
    model::{Name, Operator, Placed, Selector, SortedMap, Status, Strategy, Weight, Workload, limits},
};

/// Every view adds to the cost of a server's change, so the least recently used are dropped.
const MOST_VIEWS: usize = 64;
/// The view of a selector that weighs more serves one claim.
const HEAVIEST_KEPT: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Filter {
    pub selector: Selector,
    /// `None` is any queue.
    pub queues: Option<Arc<BTreeSet<Name>>>,
    pub wanted: Wanted,
    /// The one by whose free seats servers are ordered.
    pub counter: Option<Name>,
}

impl Filter {
    /// A whole Ready server is chosen by its node. Any other is chosen by its seats.
    fn is_by_node(&self) -> bool {
        self.wanted == Wanted::Ready && self.counter.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub struct ServerCounts {
    pub by_state: BTreeMap<Name, usize>,
    /// Each with its count and its capacity.
    pub counters: BTreeMap<Name, (u64, u64)>,
}

impl super::ClusterState {
    /// A Ready server that has been claimed counts as Allocated.
    pub fn count_servers(&self, selector: &Selector, sight: &super::Sight) -> ServerCounts {
        let mut counts = ServerCounts::default();
        for placed in self.engine.workloads().filter(|placed| sight.has(placed)) {
            let details = placed.workload.details();
            let Some(server) = details.server.as_ref().filter(|_| selector.matches(&details.labels)) else { continue };
            let state = match counted_as(&placed.workload) {
                Some(Wanted::Ready) => "Ready".into(),
                Some(Wanted::Allocated) => "Allocated".into(),
                None if server.deleting || details.released => "Deleting".into(),
                None if placed.workload.status == Status::Reserved || server.state.is_empty() => "Pending".into(),
                None => server.state.clone(),
            };
            *counts.by_state.entry(state).or_default() += 1;
            for (name, counter) in server.counters.names().filter_map(|name| Some((name, details.counter(name)?))) {
                let (count, capacity) = counts.counters.entry(name.clone()).or_default();
                (*count, *capacity) = (*count + u64::from(counter.count), *capacity + u64::from(counter.capacity));
            }
        }
        counts
    }
}

fn free_seats(workload: &Workload, counter: &str) -> u32 {
    workload.details().counter(counter).map_or(0, |counter| counter.capacity.saturating_sub(counter.count))
}

/// A node's Allocated and Ready servers, and its name. The order of the fields is the order of choice.
pub(super) type Standing = (usize, usize, Name);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Ready,
    Allocated,
}

#[derive(Clone)]
struct View {
    filter: Filter,
    nodes: HashMap<Name, (usize, BTreeSet<Name>)>,
    /// The ready nodes that have a Ready server.
    standings: BTreeSet<Standing>,
    /// Or else the servers in the wanted state, after their free seats.
    by_seats: BTreeSet<(u32, Name)>,
}

#[derive(Clone, Default)]
pub(super) struct Servers {
    counted: BTreeMap<Name, (Arc<Workload>, Name, Wanted)>,
    /// How many of them have each label, by its digest. Most selectors that match nothing need no pass over them.
    label_counts: HashMap<u64, usize>,
    unready_nodes: HashSet<Name>,
    /// The most recently used is last.
    views: Vec<View>,
}

fn counted_as(workload: &Workload) -> Option<Wanted> {
    let details = workload.details();
    let server = details.server.as_ref().filter(|server| !server.deleting && workload.status == Status::Running)?;
    if !details.claims.is_empty() || server.is_allocated() {
        return Some(Wanted::Allocated);
    }
    (server.is_ready() && !details.released).then_some(Wanted::Ready)
}

impl Servers {
    pub fn update(&mut self, change: &Change) {
        for (charged, present) in [(change.before.as_deref(), false), (change.after.as_ref(), true)] {
            let Some(Placed { workload, node, .. }) = charged.map(|charged| &charged.placed) else { continue };
            let Some(counted) = counted_as(workload) else { continue };
            if present {
                self.counted.insert(workload.name.clone(), (workload.clone(), node.clone(), counted));
            } else {
                self.counted.remove(&workload.name);
            }
            for (key, value) in workload.details().labels.iter() {
                let digest = self.digest(key, value);
                match (self.label_counts.entry(digest).or_default(), present) {
                    (count, true) => *count += 1,
                    (count @ 2.., false) => *count -= 1,
                    (_, false) => drop(self.label_counts.remove(&digest)),
                }
            }
            let is_ready = !self.unready_nodes.contains(node);
            self.views.iter_mut().for_each(|view| view.count(workload, node, counted, present, is_ready));
        }
    }

    pub fn set_node_ready(&mut self, node: &Name, is_ready: bool) {
        let changed = if is_ready { self.unready_nodes.remove(node) } else { self.unready_nodes.insert(node.clone()) };
        if changed {
            self.views.iter_mut().for_each(|view| view.set_listed(node, is_ready));
        }
    }

    /// The node that the strategy prefers and its first Ready server, or the fullest or emptiest server with those seats.
    pub fn choose(&mut self, filter: &Filter, take: &SortedMap<u32>, strategy: Strategy) -> Option<(Standing, Name)> {
        if self.counted.is_empty() || !self.may_match(&filter.selector) {
            return None;
        }
        let view = match self.views.iter().rposition(|view| view.filter == *filter) {
            Some(position) => self.views.remove(position),
            None => self.build(filter),
        };
        let chosen =
            if filter.is_by_node() { view.choose(strategy) } else { self.choose_by_seats(&view, take, strategy) };
        if filter.selector.weight() <= HEAVIEST_KEPT {
            self.views.drain(..self.views.len().saturating_sub(MOST_VIEWS - 1));
            self.views.push(view);
        }
        chosen
    }

    fn choose_by_seats(&self, view: &View, take: &SortedMap<u32>, strategy: Strategy) -> Option<(Standing, Name)> {
        let least = take.iter().next().map_or(0, |(_, seats)| *seats);
        let mut open = view.by_seats.range((least, Name::default())..).filter_map(|(free, name)| {
            let (workload, node, _) = &self.counted[name];
            let has_seats = take.iter().all(|(counter, seats)| free_seats(workload, counter) >= *seats);
            let is_open =
                !self.unready_nodes.contains(node) && workload.details().claims.len() < limits::CLAIMS_PER_SERVER;
            (has_seats && is_open).then(|| (((u32::MAX - free) as usize, 0, node.clone()), name.clone()))
        });
        if strategy == Strategy::Packed { open.next() } else { open.next_back() }
    }

    fn digest(&self, key: &Name, value: &Name) -> u64 {
        self.label_counts.hasher().hash_one((key, value))
    }

    fn may_match(&self, selector: &Selector) -> bool {
        let is_held = |key, value| self.label_counts.contains_key(&self.digest(key, value));
        let mut listings = selector.expressions.iter().filter(|expression| expression.operator == Operator::In);
        selector.labels.iter().all(|(key, value)| is_held(key, value))
            && listings.all(|listing| listing.values.iter().any(|value| is_held(&listing.key, value)))
    }

    fn build(&self, filter: &Filter) -> View {
        let mut view = View {
            filter: filter.clone(),
            nodes: HashMap::default(),
            standings: BTreeSet::new(),
            by_seats: BTreeSet::new(),
        };
        for (workload, node, counted) in self.counted.values() {
            view.count(workload, node, *counted, true, false);
        }
        let ready: Vec<_> = view.nodes.keys().filter(|node| !self.unready_nodes.contains(*node)).cloned().collect();
        ready.iter().for_each(|node| view.set_listed(node, true));
        view
    }
}

impl View {
    fn choose(&self, strategy: Strategy) -> Option<(Standing, Name)> {
        let standing = if strategy == Strategy::Packed {
            let (allocated, ready, _) = self.standings.last()?;
            self.standings.range((*allocated, *ready, Name::default())..).next()?
        } else {
            self.standings.first()?
        };
        Some((standing.clone(), self.nodes.get(&standing.2)?.1.first()?.clone()))
    }

    fn count(&mut self, workload: &Workload, node: &Name, counted: Wanted, present: bool, is_listed: bool) {
        let Filter { selector, queues, wanted, counter } = &self.filter;
        if !selector.matches(&workload.details().labels)
            || queues.as_ref().is_some_and(|queues| !queues.contains(&workload.queue))
        {
            return;
        }
        if !self.filter.is_by_node() {
            let key = (counter.as_ref().map_or(0, |counter| free_seats(workload, counter)), workload.name.clone());
            let is_offered = present && counted == *wanted && !workload.details().released;
            let _ = if is_offered { self.by_seats.insert(key) } else { self.by_seats.remove(&key) };
            return;
        }
        if is_listed {
            self.set_listed(node, false);
        }
        let (allocated, ready) = self.nodes.entry(node.clone()).or_default();
        match (counted, present) {
            (Wanted::Allocated, true) => *allocated += 1,
            (Wanted::Allocated, false) => *allocated -= 1,
            (Wanted::Ready, true) => drop(ready.insert(workload.name.clone())),
            (Wanted::Ready, false) => drop(ready.remove(&workload.name)),
        }
        if *allocated == 0 && ready.is_empty() {
            self.nodes.remove(node);
        } else if is_listed {
            self.set_listed(node, true);
        }
    }

    fn set_listed(&mut self, node: &Name, listed: bool) {
        let Some((allocated, ready)) = self.nodes.get(node).filter(|(_, ready)| !ready.is_empty()) else { return };
        let standing = (*allocated, ready.len(), node.clone());
        let _ = if listed { self.standings.insert(standing) } else { self.standings.remove(&standing) };
    }
}
