//! Bookkeeping: enters a workload in the ledger and in its domain's plan, and takes it out again.
//!
//! Nothing here checks anything, and the order of calls does not matter. That is what lets a log be replayed
//! and an attempt be undone.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Cluster, DomainId, NodeId, WorkloadId,
    exclusions::seats,
    ledger::Book,
    need::{Demand, Need, Part},
};
use crate::model::{Cover, NodeState};

/// What one failure domain sends to one node.
#[derive(Clone, Default)]
pub(super) struct Cell {
    load: SmallVec<[i128; 4]>,
    pub members: SmallVec<[WorkloadId; 4]>,
    /// How many of them are mirrors.
    pub mirrors: u32,
}

impl Cell {
    pub fn load(&self, column: usize) -> i128 {
        self.load.get(column).copied().unwrap_or(0)
    }

    pub fn loads(&self) -> impl Iterator<Item = (usize, i128)> + '_ {
        self.load.iter().copied().enumerate().filter(|(_, load)| *load > 0)
    }
}

impl Cluster {
    pub(super) fn attach(&mut self, id: WorkloadId) {
        let node = self.entry(id).node;
        let host = self.host_mut(node);
        host.residents.push(id);
        let (position, lists_pods) = (host.residents.len() as u32 - 1, host.lists_pods);
        let entry = self.entry_mut(id);
        entry.home_position = position;
        entry.takes_pod = lists_pods && entry.need.primary.takes_pod();
        self.book_home(id, 1);
        self.attach_target(id);
    }

    pub(super) fn detach(&mut self, id: WorkloadId) {
        self.detach_target(id);
        self.book_home(id, -1);
        let (node, position) = (self.entry(id).node, self.entry(id).home_position);
        let residents = &mut self.host_mut(node).residents;
        residents.swap_remove(position as usize);
        if let Some(&moved) = residents.get(position as usize) {
            self.entry_mut(moved).home_position = position;
        }
    }

    pub(super) fn attach_target(&mut self, id: WorkloadId) {
        self.count_gap(id, true);
        let entry = self.entry(id);
        let Some(target) = entry.target else { return };
        let (covered, domain) = (entry.cover == Cover::Covered, self.home(id).domain);
        let is_mirror = !self.is_movable(id);
        let host = self.host_mut(target);
        let length = if covered {
            let cell = host.cells.entry(domain).or_default();
            cell.mirrors += u32::from(is_mirror);
            cell.members.push(id);
            cell.members.len()
        } else {
            host.holders.push(id);
            host.holders.len()
        };
        self.entry_mut(id).target_position = length as u32 - 1;
        self.book_target(id, target, 1);
    }

    pub(super) fn detach_target(&mut self, id: WorkloadId) {
        self.count_gap(id, false);
        let entry = self.entry(id);
        let Some(target) = entry.target else { return };
        let (covered, position, domain) = (entry.cover == Cover::Covered, entry.target_position, self.home(id).domain);
        self.book_target(id, target, -1);
        let is_mirror = !self.is_movable(id);
        let host = self.host_mut(target);
        let moved = if covered {
            let Cell { members, mirrors, .. } = host.cells.get_mut(&domain).expect("a covered workload is in a cell");
            *mirrors -= u32::from(is_mirror);
            members.swap_remove(position as usize);
            let moved = members.get(position as usize).copied();
            if members.is_empty() {
                host.cells.remove(&domain);
            }
            moved
        } else {
            host.holders.swap_remove(position as usize);
            host.holders.get(position as usize).copied()
        };
        if let Some(moved) = moved {
            self.entry_mut(moved).target_position = position;
        }
    }

    /// Whether the node has room for `parts` beside what the domain already sends it.
    pub(super) fn fits_in_plan(&self, node: NodeId, domain: DomainId, demand: &Demand) -> bool {
        let host = self.host(node);
        let cell = host.cells.get(&domain);
        demand.on(host.lists_pods).iter().all(|part| {
            part.amount + cell.map_or(0, |cell| cell.load(part.column)) <= self.ledger.free_on(node, part.column)
        })
    }

    /// The first resource in which a cell holds more than its node has free, and by how much.
    pub(super) fn excess(&self, node: NodeId, cell: &Cell) -> Option<(usize, i128)> {
        let over = |(column, load): (usize, i128)| (column, load - self.ledger.free_on(node, column).max(0));
        cell.loads().map(over).find(|(_, excess)| *excess > 0)
    }

    /// The domains that send the node more than it has free, in order. `None` if there are more than `most`.
    pub(super) fn overfull_plans(&self, node: NodeId, most: usize) -> Option<Vec<DomainId>> {
        let cells = self.host(node).cells.iter();
        let mut domains: Vec<_> = cells
            .filter(|(_, cell)| self.excess(node, cell).is_some())
            .map(|(id, _)| *id)
            .take(most.saturating_add(1))
            .collect();
        (domains.len() <= most).then(|| {
            domains.sort_unstable();
            domains
        })
    }

    fn count_gap(&mut self, id: WorkloadId, present: bool) {
        let cover = self.entry(id).cover;
        let Cover::Uncovered(_) = cover else { return };
        let _ = if present { self.uncovered.insert(id) } else { self.uncovered.remove(&id) };
        if cover.degrades() {
            let group = self.home(id).node.group.clone();
            let count = self.degraded.entry(group.clone()).or_default();
            *count = if present { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.degraded.remove(&group);
            }
        }
    }

    fn book_home(&mut self, id: WorkloadId, sign: i128) {
        let (need, node) = (self.entry(id).need.clone(), self.entry(id).node);
        self.charge(node, &need.primary, Book::Workloads, sign);
        let host = &self.hosts[node as usize];
        for part in need.primary.on(host.lists_pods) {
            let column = &mut self.ledger.columns[part.column];
            column.workloads += sign * part.amount;
            if host.node.state == NodeState::Cordoned {
                column.cordoned_workloads += sign * part.amount;
            }
        }
        self.exclusions.set_occupant(&need.shape, (node, &host.node), (id, Some(host.domain)), sign > 0);
    }

    fn book_target(&mut self, id: WorkloadId, target: NodeId, sign: i128) {
        let (need, cover, domain): (Arc<Need>, _, _) =
            (self.entry(id).need.clone(), self.entry(id).cover, self.home(id).domain);
        self.charge(target, &need.replica, Book::Replicas, sign);
        if cover == Cover::Covered {
            for part in need.sent.on(self.host(target).lists_pods) {
                self.load_cell(target, domain, part, sign);
            }
            for seat in seats(&need.shape, &self.hosts[target as usize].node) {
                self.exclusions.set_arrival(seat, (domain, id), sign > 0);
            }
        } else if cover == Cover::DISPLACED {
            self.charge(target, &need.restart, Book::Kept, sign);
            let place = (target, &*self.hosts[target as usize].node);
            self.exclusions.set_occupant(&need.shape, place, (id, None), sign > 0);
        }
    }

    fn charge(&mut self, node: NodeId, demand: &Demand, book: Book, sign: i128) {
        for part in demand.on(self.host(node).lists_pods) {
            self.ledger.charge(node, part.column, book, sign * part.amount);
            self.refresh_indexes(node, part.column);
        }
    }

    fn load_cell(&mut self, node: NodeId, domain: DomainId, part: &Part, sign: i128) {
        let cells = &mut self.hosts[node as usize].cells;
        let loads = &mut cells.get_mut(&domain).expect("a covered workload is in a cell").load;
        if loads.len() <= part.column {
            loads.resize(part.column + 1, 0);
        }
        let former = loads[part.column];
        let load = former + sign * part.amount;
        loads[part.column] = load;

        // Counting ties means that the cells are searched again only when the last of the largest shrinks.
        let account = self.ledger.account(node, part.column);
        let (reserve, ties) = match (account.reserve, account.reserve_ties) {
            (reserve, _) if load > reserve => (load, 1),
            (reserve, ties) if load == reserve => (reserve, ties + 1),
            (reserve, ties) if former != reserve => (reserve, ties),
            (reserve, ties @ 2..) => (reserve, ties - 1),
            (reserve, _) if self.under_repair == Some(node) => (reserve, 0),
            _ => largest_load(cells, part.column),
        };
        self.ledger.set_reserve(node, part.column, reserve, ties);
        self.refresh_indexes(node, part.column);
    }

    /// Runs `work`, which must not read the node's reserve as more than an upper bound. Relieving a node takes its
    /// largest cells away one after the other, and a failure puts them all back, so the reserve is searched for once.
    pub(super) fn while_repairing<T>(&mut self, node: NodeId, work: impl FnOnce(&mut Self) -> T) -> T {
        self.under_repair = Some(node);
        let result = work(self);
        self.under_repair = None;
        for column in 0..self.ledger.columns.len() {
            let account = self.ledger.account(node, column);
            if account.reserve > 0 && account.reserve_ties == 0 {
                let (reserve, ties) = largest_load(&self.host(node).cells, column);
                self.ledger.set_reserve(node, column, reserve, ties);
            }
        }
        result
    }
}

/// With the number of cells that have it.
fn largest_load(cells: &foldhash::HashMap<DomainId, Cell>, column: usize) -> (i128, u32) {
    cells
        .values()
        .map(|cell| cell.load(column))
        .fold((0, 0), |(most, ties), load| if load > most { (load, 1) } else { (most, ties + u32::from(load == most)) })
}
