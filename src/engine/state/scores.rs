//! The arithmetic that certifies several losses at once, kept up to date node by node.
//!
//! Workloads are recovered class by class in a fixed order. One is stranded only if those before it block every node
//! where it fits. In any unit, blocking a node has a cost and each workload a weight, so it is safe while the survivors'
//! costs exceed the lost weights. A domain's score is what its loss takes from that margin: its costs and its weights.
//! The classes follow from the state alone, so an answer does not depend on what was asked before.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Need, NodeId, NodeSet, POD_COLUMN, Part, SeatKind, State, approximate};
use crate::model::{Cover, Name, WHOLE_DEVICE};

/// Classes times nodes.
const MOST_CELLS: usize = 4_000_000;
/// The finest unit is this part of a mean node.
const FINE_STEPS: i128 = 256;
pub const UNITS: usize = 3;

/// The order of recovery: those with few nodes to choose from, and then the largest. Sizes go by steps of a half or a
/// third, and all of one rank are one class.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_free: bool,
    size: Reverse<u32>,
    steps: SmallVec<[(usize, i16); 4]>,
    rules: (u64, bool),
    /// Its workloads name `pods`, and so need them even on a node that lists none.
    names_pods: bool,
}

/// Each a column and an amount.
type Size = SmallVec<[(usize, u64); 4]>;
/// A need, and the group in which it is counted.
type Kind = (usize, Name);

#[derive(Clone, PartialEq)]
struct Class {
    group: Name,
    rank: Rank,
    /// Of its members, in each resource.
    largest: Size,
    least: Size,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    cost: u32,
    weight: u32,
    holds_member: bool,
}

#[derive(Clone, Default)]
pub struct Scores {
    changed: Vec<NodeId>,
    /// What was counted on each node.
    counted: Vec<Vec<Kind>>,
    /// Each with how many there are, its class and its size.
    kinds: foldhash::HashMap<Kind, (Arc<Need>, usize, usize, Size)>,
    classes: Vec<Class>,
    eligible: Vec<Arc<NodeSet>>,
    /// By class and unit, made when they are first needed: the unit, and a cell for each node.
    tables: BTreeMap<(usize, usize), (Size, Vec<Cell>)>,
}

/// One class in one unit. It survives the loss of any domains whose scores add up to less than `margin`.
pub struct Contest {
    pub margin: i64,
    /// By domain: its score, and whether it holds a member of the class.
    pub scores: Vec<(i64, bool)>,
}

fn size(parts: &[Part]) -> Size {
    let whole = |part: &Part| if part.is_device { part.amount.max(WHOLE_DEVICE.into()) } else { part.amount };
    parts.iter().map(|part| (part.column, u64::try_from(whole(part)).unwrap_or(u64::MAX))).collect()
}

fn amount(size: &Size, column: usize) -> u64 {
    size.iter().find(|(other, _)| *other == column).map_or(0, |(_, amount)| *amount)
}

fn weight(size: &Size, unit: &Size) -> u64 {
    unit.iter().map(|(column, unit)| amount(size, *column).div_ceil(*unit)).max().unwrap_or(0)
}

impl State {
    pub(super) fn rescore(&mut self, node: NodeId) {
        if let Some(scores) = self.scores.as_mut().filter(|scores| scores.changed.last() != Some(&node)) {
            scores.changed.push(node);
            if scores.changed.len() > 4 * self.nodes.len() + 1024 {
                self.scores = None;
            }
        }
    }

    pub fn rank_of(&self, need: &Need) -> Rank {
        let (parts, rules) = (self.sought(&need.sent), need.bindings.failover.rules());
        let steps: SmallVec<[_; 4]> = parts.iter().map(|part| (part.column, part.level >> 7)).collect();
        let share = |(column, step): &(usize, i16)| {
            (f32::from(*step) / 2.0).exp2() / approximate(self.ledger.columns[*column].ready_limit).max(1.0)
        };
        let has_seats = !need.bindings.seats.is_empty();
        let is_selective =
            !rules.node_selector.is_empty() || !rules.node_affinity.is_empty() || !rules.volumes.is_empty();
        let size = Reverse(steps.iter().map(share).sum::<f32>().to_bits());
        let (rules, names_pods) = ((need.bindings.failover.digest(), has_seats), !need.sent.takes_pod());
        Rank { is_free: !has_seats && !is_selective, size, steps, rules, names_pods }
    }

    /// Lends out the scores of the covered workloads. Whatever `work` changes, it must undo.
    pub fn with_scores<T>(
        &mut self,
        eligible: impl Fn(&mut Self, &Need, &Name) -> Arc<NodeSet>,
        work: impl FnOnce(&mut Self, &mut Scores) -> T,
    ) -> T {
        let all = || Scores { changed: self.nodes().map(|(id, _)| id).collect(), ..Scores::default() };
        let mut scores = if self.scores.is_none() { Box::new(all()) } else { self.scores.take().unwrap_or_default() };
        scores.refresh(self, eligible);
        let result = work(self, &mut scores);
        self.scores = Some(scores);
        result
    }
}

impl Scores {
    fn refresh(&mut self, state: &mut State, eligible: impl Fn(&mut State, &Need, &Name) -> Arc<NodeSet>) {
        let changed = std::mem::take(&mut self.changed).into_iter().sorted_unstable().dedup().collect_vec();
        self.counted.resize(state.node_span(), Vec::new());
        let (mut has_new_kinds, mut dropped) = (false, Vec::new());
        for node in &changed {
            let other = state.node(*node);
            let entries = other.residents.iter().map(|id| state.workload(*id));
            let now = entries.filter(|it| it.cover == Cover::Covered && !it.need.shape.node_only).map(|entry| {
                let kind = (Arc::as_ptr(&entry.need) as usize, other.facts.group.clone());
                let known = self.kinds.entry(kind.clone()).or_insert_with(|| {
                    has_new_kinds = true;
                    (entry.need.clone(), 0, 0, size(state.sought(&entry.need.sent)))
                });
                known.1 += 1;
                kind
            });
            dropped.extend(std::mem::replace(&mut self.counted[node.index()], now.collect()));
        }
        for kind in dropped {
            match self.kinds.get_mut(&kind) {
                Some((_, count @ 2.., ..)) => *count -= 1,
                _ => has_new_kinds |= self.kinds.remove(&kind).is_some(),
            }
        }
        if has_new_kinds {
            self.classify(state, eligible);
        }
        let mut tables = std::mem::take(&mut self.tables);
        for ((class, _), (unit, cells)) in &mut tables {
            changed.iter().for_each(|node| cells[node.index()] = self.cell(state, *class, unit, *node));
        }
        self.tables = tables;
    }

    fn classify(&mut self, state: &mut State, eligible: impl Fn(&mut State, &Need, &Name) -> Arc<NodeSet>) {
        let mut by_rank = BTreeMap::<(Name, Rank), Vec<_>>::new();
        for ((_, group), kind) in &mut self.kinds {
            by_rank.entry((group.clone(), state.rank_of(&kind.0))).or_default().push(kind);
        }
        let (mut classes, mut sets) = (Vec::new(), Vec::new());
        for ((group, rank), mut kinds) in by_rank {
            let amounts = |column| kinds.iter().map(move |kind| amount(&kind.3, column));
            let largest = rank.steps.iter().map(|(it, _)| (*it, amounts(*it).max().unwrap_or(1))).collect();
            let least = rank.steps.iter().map(|(it, _)| (*it, amounts(*it).min().unwrap_or(1))).collect();
            sets.push(eligible(state, &kinds[0].0, &group));
            kinds.iter_mut().for_each(|kind| kind.2 = classes.len());
            classes.push(Class { group, rank, largest, least });
        }
        if classes != self.classes {
            self.tables.clear();
        }
        (self.classes, self.eligible) = (classes, sets);
    }

    fn cell(&self, state: &State, class: usize, unit: &Size, node: NodeId) -> Cell {
        let (own, mut cell) = (&self.classes[class], Cell::default());
        if self.eligible[class].contains(node) {
            let needs_pods = own.rank.names_pods || state.node(node).lists_pods;
            let asked = unit.iter().filter(|(column, _)| *column != POD_COLUMN || needs_pods);
            let slots = asked.map(|(column, unit)| {
                let free = u64::try_from(state.free_in_whole_devices(node, *column).max(0)).unwrap_or(u64::MAX - 1);
                free.checked_sub(amount(&own.largest, *column)).map_or(0, |left| left / unit + 1)
            });
            cell.cost = slots.min().unwrap_or(u64::MAX).min(u64::from(u32::MAX >> 2)) as u32;
        }
        for (_, _, other, size) in self.counted[node.index()].iter().map(|kind| &self.kinds[kind]) {
            if *other <= class && self.classes[*other].group == own.group {
                cell.weight = cell.weight.saturating_add(weight(size, unit).try_into().unwrap_or(u32::MAX));
                cell.holds_member |= *other == class;
            }
        }
        cell
    }

    /// Those of one group, or of all. `None` if there are too many to keep tables for.
    pub fn classes(&self, state: &State, group: Option<&Name>) -> Option<Vec<usize>> {
        let asked = self.classes.iter().positions(|class| group.is_none_or(|group| class.group == *group));
        (self.classes.len() * state.node_span() <= MOST_CELLS).then(|| asked.collect())
    }

    /// In each unit in turn: the class itself, the largest of those before it, and a small part of a node.
    pub fn contests<'a>(&'a mut self, state: &'a State, class: usize) -> impl Iterator<Item = Contest> + 'a {
        (0..UNITS).map(move |unit| self.contest(state, class, unit))
    }

    fn contest(&mut self, state: &State, class: usize, number: usize) -> Contest {
        if !self.tables.contains_key(&(class, number)) {
            let unit = self.unit(state, class, number);
            let cells = (0..state.node_span()).map(|node| self.cell(state, class, &unit, NodeId::at(node))).collect();
            self.tables.insert((class, number), (unit, cells));
        }
        let ((unit, cells), own) = (&self.tables[&(class, number)], &self.classes[class]);
        let margin = weight(&own.least, unit).min(u32::MAX.into()) as i64;
        let mut contest = Contest { margin, scores: vec![(0, false); state.domains().span()] };
        for (id, node) in state.nodes() {
            let (cell, score) = (cells[id.index()], &mut contest.scores[node.domain.index()]);
            contest.margin += i64::from(cell.cost);
            *score = (score.0 + i64::from(cell.cost) + i64::from(cell.weight), score.1 || cell.holds_member);
        }
        if own.rank.rules.1 {
            contest.margin -= self.cost_of_seats(state, class, cells);
        }
        contest
    }

    fn unit(&self, state: &State, class: usize, number: usize) -> Size {
        let own = &self.classes[class];
        let earlier = || self.classes[..=class].iter().filter(|other| other.group == own.group);
        let units = own.largest.iter().map(|&(column, largest)| {
            let totals = &state.ledger.columns[column];
            let fine = totals.ready_limit / i128::from(totals.ready_nodes.max(1)) / FINE_STEPS;
            let unit = match number {
                0 => largest,
                1 => earlier().map(|other| amount(&other.largest, column)).max().unwrap_or(largest),
                _ => u64::try_from(fine).unwrap_or(u64::MAX),
            };
            (column, unit.max(1))
        });
        units.collect()
    }

    /// Each other workload with the same seat bars one place, wherever it ends up, and it may be the costliest.
    fn cost_of_seats(&self, state: &State, class: usize, cells: &[Cell]) -> i64 {
        let mut by_label = BTreeMap::<&Option<Name>, (usize, &SeatKind)>::new();
        for (need, ..) in self.kinds.values().filter(|kind| kind.2 == class) {
            for kind in &need.bindings.seats {
                let alike = need.bindings.seats.iter().filter(|other| other.label == kind.label);
                let rivals = alike.map(|it| state.occupant_count(it).saturating_sub(1)).sum();
                let most = by_label.entry(&kind.label).or_insert((0, kind));
                most.0 = most.0.max(rivals);
            }
        }
        let barred = by_label.into_values().map(|(rivals, kind)| {
            let costs = state.nodes().map(|(id, node)| (kind.on(&node.facts), i64::from(cells[id.index()].cost)));
            costs.into_grouping_map().sum().into_values().k_largest(rivals).sum::<i64>()
        });
        barred.sum()
    }
}
