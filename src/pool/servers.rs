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
    model::{Name, Operator, Placed, Selector, Status, Strategy, Weight, Workload},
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
}

/// A node's Allocated and Ready servers, and its name. The order of the fields is the order of choice.
pub(super) type Standing = (usize, usize, Name);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Counted {
    Ready,
    Allocated,
}

struct View {
    filter: Filter,
    nodes: HashMap<Name, (usize, BTreeSet<Name>)>,
    /// The ready nodes that have a Ready server.
    standings: BTreeSet<Standing>,
}

#[derive(Default)]
pub(super) struct Servers {
    counted: BTreeMap<Name, (Arc<Workload>, Name, Counted)>,
    /// How many of them have each label, by its digest. Most selectors that match nothing need no pass over them.
    label_counts: HashMap<u64, usize>,
    unready_nodes: HashSet<Name>,
    /// The most recently used is last.
    views: Vec<View>,
}

fn counted_as(workload: &Workload) -> Option<Counted> {
    let details = workload.details();
    let server = details.server.as_ref().filter(|server| !server.deleting && workload.status == Status::Running)?;
    if details.claim.is_some() || server.is_allocated() {
        return Some(Counted::Allocated);
    }
    (server.is_ready() && !details.released).then_some(Counted::Ready)
}

impl Servers {
    pub fn update(&mut self, change: &Change) {
        for (charged, present) in [(&change.before, false), (&change.after, true)] {
            let Some(Placed { workload, node, .. }) = charged.as_ref().map(|charged| &charged.placed) else { continue };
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

    /// The node that the strategy prefers, and its first Ready server.
    pub fn choose(&mut self, filter: &Filter, strategy: Strategy) -> Option<(Standing, Name)> {
        if self.counted.is_empty() || !self.may_match(&filter.selector) {
            return None;
        }
        let view = match self.views.iter().rposition(|view| view.filter == *filter) {
            Some(position) => self.views.remove(position),
            None => self.build(filter),
        };
        let chosen = view.choose(strategy);
        if filter.selector.weight() <= HEAVIEST_KEPT {
            self.views.drain(..self.views.len().saturating_sub(MOST_VIEWS - 1));
            self.views.push(view);
        }
        chosen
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
        let mut view = View { filter: filter.clone(), nodes: HashMap::default(), standings: BTreeSet::new() };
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

    fn count(&mut self, workload: &Workload, node: &Name, counted: Counted, present: bool, is_listed: bool) {
        let Filter { selector, queues } = &self.filter;
        if !selector.matches(&workload.details().labels)
            || queues.as_ref().is_some_and(|queues| !queues.contains(&workload.queue))
        {
            return;
        }
        if is_listed {
            self.set_listed(node, false);
        }
        let (allocated, ready) = self.nodes.entry(node.clone()).or_default();
        match (counted, present) {
            (Counted::Allocated, true) => *allocated += 1,
            (Counted::Allocated, false) => *allocated -= 1,
            (Counted::Ready, true) => drop(ready.insert(workload.name.clone())),
            (Counted::Ready, false) => drop(ready.remove(&workload.name)),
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
