//! Bookkeeping: enters a workload in the ledger and in its domain's plan, and takes it out again.
//!
//! Nothing here checks anything, and the order of calls does not matter. That is what lets a log be replayed
//! and an attempt be undone.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{
    Assumptions, DomainId, NodeId, State, View, WorkloadId,
    devices::Shelf,
    inflows::Inflow,
    ledger::{Book, approximate},
    need::{Demand, Need, Part},
    peaks::Peaks,
};
use crate::model::{Cover, Devices, Name, NodeState, Recovery, Resources};

impl State {
    pub(super) fn attach(&mut self, id: WorkloadId) {
        self.enrol(id);
        let node = self.workload(id).node;
        let other = self.node_mut(node);
        other.residents.push(id);
        let (position, lists_pods) = (other.residents.len() as u32 - 1, other.lists_pods);
        let entry = self.workload_mut(id);
        entry.home_position = position;
        entry.takes_pod = lists_pods && entry.need.primary.takes_pod();
        self.book_home(id, 1);
        self.attach_failover(id);
    }

    pub(super) fn detach(&mut self, id: WorkloadId) {
        self.detach_failover(id);
        self.book_home(id, -1);
        self.strike_off(id);
        let (node, position) = (self.workload(id).node, self.workload(id).home_position);
        let residents = &mut self.node_mut(node).residents;
        residents.swap_remove(position as usize);
        if let Some(&moved) = residents.get(position as usize) {
            self.workload_mut(moved).home_position = position;
        }
    }

    pub(super) fn attach_failover(&mut self, id: WorkloadId) {
        self.count_gap(id, true);
        let entry = self.workload(id);
        let Some(failover) = entry.failover else { return };
        let (covered, domain) = (entry.cover == Cover::Covered, self.home(id).domain);
        let is_mirror = !self.is_movable(id);
        let other = self.node_mut(failover);
        let length = if covered {
            let inflow = other.inflows.open(domain);
            inflow.mirrors += u32::from(is_mirror);
            inflow.members.push(id);
            inflow.members.len()
        } else {
            other.uncovered.push(id);
            other.uncovered.len()
        };
        self.workload_mut(id).failover_position = length as u32 - 1;
        self.book_failover(id, failover, 1);
    }

    pub(super) fn detach_failover(&mut self, id: WorkloadId) {
        self.count_gap(id, false);
        let entry = self.workload(id);
        let Some(failover) = entry.failover else { return };
        let (covered, position, domain) =
            (entry.cover == Cover::Covered, entry.failover_position, self.home(id).domain);
        self.book_failover(id, failover, -1);
        let is_mirror = !self.is_movable(id);
        let other = self.node_mut(failover);
        let moved = if covered {
            let Inflow { members, mirrors, .. } =
                other.inflows.get_mut(&domain).expect("a covered workload is in an inflow");
            *mirrors -= u32::from(is_mirror);
            members.swap_remove(position as usize);
            let moved = members.get(position as usize).copied();
            if members.is_empty() {
                other.inflows.close(domain);
            }
            moved
        } else {
            other.uncovered.swap_remove(position as usize);
            other.uncovered.get(position as usize).copied()
        };
        if let Some(moved) = moved {
            self.workload_mut(moved).failover_position = position;
        }
    }

    /// Whether the node has room for the workload beside what its plan already sends there.
    pub fn fits_in_plan(&self, id: WorkloadId, node: NodeId) -> bool {
        let (other, home) = (self.node(node), self.narrow_home(id));
        let inflow = other.inflows.get(&self.home(id).domain);
        self.workload(id).need.sent.on(other.lists_pods).iter().all(|part| {
            let beside = inflow.map_or(0, |inflow| inflow.load_beside(part.column, home));
            part.amount + beside <= self.ledger.free_on(node, part.column)
        }) && other.devices_fit(&self.workload(id).need.sent, View::InPlan(self.home(id).domain))
    }

    /// The first resource in which an inflow holds more than its node has free, and by how much.
    pub fn excess(&self, node: NodeId, inflow: &Inflow) -> Option<(usize, i128)> {
        let over = |(column, load): (usize, i128)| (column, load - self.ledger.free_on(node, column).max(0));
        inflow.loads().map(over).find(|(_, excess)| *excess > 0)
    }

    /// The domains that send the node more than it has free. `None` if there are more than `most`. The largest plan comes
    /// first: if any cannot be repaired it is likely that one, and the work on the others would be wasted.
    pub fn overfull_plans(&self, node: NodeId, most: usize) -> Option<Vec<DomainId>> {
        let overfull = self.node(node).inflows.iter().filter_map(|(domain, inflow)| {
            let on_device = || self.node(node).device_excess(inflow).map(|(column, ..)| column);
            let column =
                &self.ledger.columns[self.excess(node, inflow).map(|(column, _)| column).or_else(on_device)?];
            let size = approximate(column.sent_by(*domain)) * column.share_per_milli[node.index()];
            Some((Reverse(size.to_bits()), *domain))
        });
        let domains = overfull.take(most.saturating_add(1)).sorted_unstable().map(|(_, domain)| domain);
        (domains.len() <= most).then(|| domains.collect())
    }

    fn count_gap(&mut self, id: WorkloadId, present: bool) {
        let (cover, is_in_doubt) = (self.workload(id).cover, self.workload(id).need.shape.is_in_doubt());
        let set = match cover {
            Cover::Uncovered(_) => &mut self.uncovered,
            Cover::Covered if is_in_doubt => &mut self.in_doubt,
            Cover::Covered | Cover::Exempt => return,
        };
        let _ = if present { set.insert(id) } else { set.remove(&id) };
        if cover.degrades() && (!is_in_doubt || cover == Cover::DISPLACED) {
            let group = self.home(id).facts.group.clone();
            count(&mut self.degraded, group, present);
        }
    }

    fn book_home(&mut self, id: WorkloadId, sign: i128) {
        let (need, node) = (self.workload(id).need.clone(), self.workload(id).node);
        let (book, shelf) = match need.shape.preemptible {
            true => (Book::Yielding, Shelf::Preemptible),
            false => (Book::Workloads, Shelf::Firm),
        };
        self.charge(node, &need.primary, book, sign);
        if need.primary.has_devices() || !self.workload(id).devices.is_empty() {
            let devices = self.workload(id).devices.clone();
            self.book_devices(node, &need.primary, &devices, shelf, sign as i32);
            self.note_devices((id, false), node, &devices, sign);
        }
        let other = &self.nodes[node.index()];
        for part in need.primary.on(other.lists_pods) {
            let column = &mut self.ledger.columns[part.column];
            column.workloads += sign * part.amount;
            if other.facts.state == NodeState::Cordoned {
                column.cordoned_workloads += sign * part.amount;
            }
        }
        self.seats.set_occupant(&need, (node, &other.facts), (Some(other.domain), id), sign > 0);
        if need.bindings.assumptions != Assumptions::ALL {
            count(&mut self.cautious, need.bindings.assumptions, sign > 0);
        }
        if need.recovery() != Recovery::None {
            self.count_tolerance(&need, sign > 0);
        }
        self.count_in_census(id, None, sign as i32);
    }

    fn book_failover(&mut self, id: WorkloadId, failover: NodeId, sign: i128) {
        let (need, cover, domain): (Arc<Need>, _, _) =
            (self.workload(id).need.clone(), self.workload(id).cover, self.home(id).domain);
        self.charge(failover, &need.replica, Book::Replicas, sign);
        self.count_in_census(id, Some(failover), sign as i32);
        if need.primary.has_devices() || !self.workload(id).failover_devices.is_empty() {
            let devices = self.workload(id).planned_devices().clone();
            self.book_devices(failover, &need.replica, &devices, Shelf::Firm, sign as i32);
            match cover {
                Cover::Covered => self.book_devices(failover, &need.sent, &devices, Shelf::Plan(domain), sign as i32),
                Cover::DISPLACED => self.book_devices(failover, &need.restart, &devices, Shelf::Firm, sign as i32),
                _ => {}
            }
            self.note_devices((id, true), failover, &devices, sign);
        }
        if cover == Cover::Covered {
            self.domains.count_planned(domain, sign as isize);
            if need.recovery() == Recovery::Mirrored {
                let _ = if sign > 0 { self.covered_mirrors.insert(id) } else { self.covered_mirrors.remove(&id) };
            }
            self.rescore(self.workload(id).node);
            let home = self.narrow_home(id);
            for part in need.sent.on(self.node(failover).lists_pods) {
                self.load_inflow(failover, (domain, home), part, sign);
            }
            self.seats.set_arrival(&need, &self.nodes[failover.index()].facts, (domain, id), sign > 0);
        } else if cover == Cover::DISPLACED {
            self.charge(failover, &need.restart, Book::Displaced, sign);
            self.seats.set_occupant(&need, (failover, &self.nodes[failover.index()].facts), (None, id), sign > 0);
        }
    }

    fn note_devices(&mut self, key: (WorkloadId, bool), node: NodeId, devices: &Devices, sign: i128) {
        if sign < 0 {
            self.without_devices.remove(&key);
        } else if !self.are_its_devices(node, &self.workload(key.0).need.primary, devices) {
            self.without_devices.insert(key);
        }
    }

    /// Keeps room from placements and their plans, or with a sign of -1 lets it go again. It is not journalled, and
    /// nothing may be settled meanwhile.
    pub fn keep_room(&mut self, room: &[(Name, Resources)], sign: i128) {
        for (node, amounts) in room {
            for (name, amount) in amounts.positive() {
                if let Some((node, column)) = self.find_node(node).zip(self.ledger.column(name)) {
                    self.ledger.charge(node, column, Book::Displaced, sign * amount.milli());
                    self.refresh_indexes(node, column);
                    self.rescore(node);
                }
            }
        }
    }

    fn charge(&mut self, node: NodeId, demand: &Demand, book: Book, sign: i128) {
        for part in demand.on(self.node(node).lists_pods) {
            self.rescore(node);
            self.ledger.charge(node, part.column, book, sign * part.amount);
            self.refresh_indexes(node, part.column);
        }
    }

    fn load_inflow(&mut self, node: NodeId, (domain, home): (DomainId, Option<NodeId>), part: &Part, sign: i128) {
        let inflows = &mut self.nodes[node.index()].inflows;
        let inflow = inflows.get_mut(&domain).expect("a covered workload is in an inflow");
        let change = home.map_or(sign * part.amount, |home| inflow.add_narrow(part.column, home, sign * part.amount));
        if change == 0 {
            return;
        }
        let former = inflow.load(part.column);
        let load = former + change;
        inflow.set_load(part.column, load);
        self.ledger.columns[part.column].send(domain, change);

        let mut peaks = self.ledger.columns[part.column].peaks[node.index()];
        peaks.replace(former, load);
        if peaks.is_lost() && self.under_repair != Some(node) {
            peaks = Peaks::of(inflows.values().map(|inflow| inflow.load(part.column)));
        }
        self.ledger.set_reserve(node, part.column, peaks);
        self.refresh_indexes(node, part.column);
    }

    /// Runs `work`, which must not read the node's reserve as more than an upper bound. Relieving a node takes its
    /// largest inflows away one after the other, and a failure puts them all back, so the reserve is searched for once.
    pub fn while_repairing<T>(&mut self, node: NodeId, work: impl FnOnce(&mut Self) -> T) -> T {
        self.under_repair = Some(node);
        let result = work(self);
        self.under_repair = None;
        for column in 0..self.ledger.columns.len() {
            if self.ledger.columns[column].peaks[node.index()].is_lost() {
                let peaks = Peaks::of(self.node(node).inflows.values().map(|inflow| inflow.load(column)));
                self.ledger.set_reserve(node, column, peaks);
            }
        }
        result
    }
}

fn count<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K, present: bool) {
    match (counts.get_mut(&key), present) {
        (Some(count), true) => *count += 1,
        (None, true) => drop(counts.insert(key, 1)),
        (Some(count @ 2..), false) => *count -= 1,
        (_, false) => drop(counts.remove(&key)),
    }
}
