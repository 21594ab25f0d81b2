//! What each node has and has promised, by resource, with the indexes and running sums that follow from it.

use super::{
    DomainId, NodeId,
    need::Part,
    peaks::Peaks,
    room::{RoomIndex, level},
};
use crate::model::Name;

pub const POD_COLUMN: usize = 0;

/// Utilisation is kept in whole steps, so that running sums are exact and an undo restores them bit for bit.
pub const SHARE_STEPS: f32 = (1 << 20) as f32;

pub fn approximate(milli: i128) -> f32 {
    i64::try_from(milli).map_or_else(|_| beyond_64_bits(milli), |small| small as f32)
}

#[cold]
#[inline(never)]
fn beyond_64_bits(milli: i128) -> f32 {
    milli as f32
}

#[derive(Clone, Copy, Default)]
pub struct Account {
    /// The limit less the baseline and all that does not give way. Reports can make it negative.
    pub free: i128,
    /// The most that any one failure domain sends here.
    pub reserve: i128,
    /// Capacity times overcommit.
    pub limit: i128,
    pub workloads: i128,
    pub replicas: i128,
    /// Room kept for displaced workloads.
    pub displaced: i128,
    /// What is held by preemptible workloads, and by copies that are leaving. Plans count it as free.
    pub yielding: i128,
    pub leaving: i128,
}

#[derive(Clone, Copy)]
pub enum Book {
    Workloads,
    Replicas,
    Displaced,
    Yielding,
}

#[derive(Clone, Default)]
pub struct Column {
    pub name: Name,
    pub accounts: Vec<Account>,
    /// Each account's `free` again, close together for passes over many nodes.
    pub free: Vec<i128>,
    pub(super) peaks: Vec<Peaks>,
    /// By domain, what its plan sends to all nodes together.
    sent: Vec<i128>,
    /// Utilisation, and the inverse of the limit. Both are zero unless the node is ready and has the resource.
    pub share: Vec<f32>,
    pub share_per_milli: Vec<f32>,
    /// Over those nodes: their number, their limits, and the sums of their shares and squared shares, in steps.
    pub ready_nodes: u32,
    pub ready_limit: i128,
    pub share_sum: i64,
    pub share_squares: i128,
    /// What workloads hold on all nodes, and on cordoned ones.
    pub workloads: i128,
    pub cordoned_workloads: i128,
}

impl Column {
    pub fn sent_by(&self, domain: DomainId) -> i128 {
        self.sent.get(domain.index()).copied().unwrap_or(0)
    }

    pub(super) fn send(&mut self, domain: DomainId, amount: i128) {
        if self.sent.len() <= domain.index() {
            self.sent.resize(domain.index() + 1, 0);
        }
        self.sent[domain.index()] += amount;
    }

    /// The mean utilisation of the ready nodes that have it.
    pub fn mean_share(&self) -> f64 {
        self.share_sum as f64 / (f64::from(SHARE_STEPS) * f64::from(self.ready_nodes.max(1)))
    }
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub columns: Vec<Column>,
    /// Room for a plan.
    pub free: RoomIndex,
    /// The same less what gives way. It is kept from when something first does.
    vacant: Option<RoomIndex>,
    /// Room beside the reserve, which needs no repair.
    pub slack: RoomIndex,
    /// Room if nothing ran.
    pub sizes: RoomIndex,
    /// Each node's goes up whenever what it holds changes.
    pub versions: Vec<u32>,
    /// Nodes that do not list `pods`.
    podless: Vec<bool>,
}

impl Ledger {
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn open_column(&mut self, name: Name) {
        self.columns.push(Column { name, ..Column::default() });
        self.grow(self.podless.len());
    }

    pub fn grow(&mut self, nodes: usize) {
        self.podless.resize(nodes, true);
        for column in &mut self.columns {
            column.accounts.resize(nodes, Account::default());
            column.peaks.resize(nodes, Peaks::default());
            column.free.resize(nodes, 0);
            column.share.resize(nodes, 0.0);
            column.share_per_milli.resize(nodes, 0.0);
        }
        self.free.grow(self.columns.len(), nodes);
        self.vacant.iter_mut().for_each(|vacant| vacant.grow(self.columns.len(), nodes));
        self.slack.grow(self.columns.len(), nodes);
        self.sizes.grow(self.columns.len(), nodes);
        self.versions.resize(nodes, 1);
    }

    pub fn account(&self, node: NodeId, column: usize) -> &Account {
        &self.columns[column].accounts[node.index()]
    }

    pub fn free_on(&self, node: NodeId, column: usize) -> i128 {
        self.columns[column].free[node.index()]
    }

    /// Room for a placement, if the plans that rely on the node can be repaired.
    pub fn vacant(&self) -> &RoomIndex {
        self.vacant.as_ref().unwrap_or(&self.free)
    }

    /// Whether anything has ever given way here.
    pub fn has_yielded(&self) -> bool {
        self.vacant.is_some()
    }

    pub fn vacant_on(&self, node: NodeId, column: usize) -> i128 {
        self.free_on(node, column) - if self.vacant.is_some() { self.account(node, column).yielding } else { 0 }
    }

    pub fn fits(&self, node: NodeId, parts: &[Part]) -> bool {
        parts.iter().all(|part| part.amount <= self.free_on(node, part.column))
    }

    pub fn fits_beside_reserve(&self, node: NodeId, parts: &[Part]) -> bool {
        parts.iter().all(|part| {
            let account = self.account(node, part.column);
            part.amount <= account.free - account.reserve
        })
    }

    /// Whether some plan sends the node more than it has left.
    pub fn is_overpromised(&self, node: NodeId) -> bool {
        self.columns.iter().map(|column| &column.accounts[node.index()]).any(|it| it.reserve > it.free.max(0))
    }

    pub fn lists_pods(&self, node: NodeId) -> bool {
        !self.podless[node.index()]
    }

    pub fn set_lists_pods(&mut self, node: NodeId, lists_pods: bool) {
        self.podless[node.index()] = !lists_pods;
    }

    pub fn set_limit(&mut self, node: NodeId, index: usize, [limit, baseline, leaving]: [i128; 3], ready: bool) {
        let column = &mut self.columns[index];
        let account = &mut column.accounts[node.index()];
        let per_milli = &mut column.share_per_milli[node.index()];
        if *per_milli > 0.0 {
            column.ready_nodes -= 1;
            column.ready_limit -= account.limit;
        }
        *per_milli = if ready && limit > 0 { approximate(limit).recip() } else { 0.0 };
        if *per_milli > 0.0 {
            column.ready_nodes += 1;
            column.ready_limit += limit;
        }
        account.yielding += leaving - account.leaving;
        (account.limit, account.leaving) = (limit, leaving);
        account.free = limit - baseline - account.workloads - account.replicas - account.displaced;
        self.sizes.set(index, node, level(limit));
        self.refresh(node, index);
    }

    pub fn charge(&mut self, node: NodeId, index: usize, book: Book, amount: i128) {
        let account = &mut self.columns[index].accounts[node.index()];
        account.free -= if matches!(book, Book::Yielding) { 0 } else { amount };
        *match book {
            Book::Yielding => &mut account.yielding,
            Book::Workloads => &mut account.workloads,
            Book::Replicas => &mut account.replicas,
            Book::Displaced => &mut account.displaced,
        } += amount;
        self.refresh(node, index);
    }

    pub fn set_reserve(&mut self, node: NodeId, index: usize, peaks: Peaks) {
        self.columns[index].peaks[node.index()] = peaks;
        let (account, reserve) = (&mut self.columns[index].accounts[node.index()], peaks.highest());
        if std::mem::replace(&mut account.reserve, reserve) != reserve {
            self.slack.set(index, node, self.level_beside(node, index, reserve));
        }
    }

    /// The level of what is free once `taken` is set aside.
    pub fn level_beside(&self, node: NodeId, column: usize, taken: i128) -> i16 {
        if column == POD_COLUMN && self.podless[node.index()] {
            return i16::MAX;
        }
        level(self.free_on(node, column) - taken)
    }

    fn refresh(&mut self, node: NodeId, index: usize) {
        self.versions[node.index()] = self.versions[node.index()].wrapping_add(1).max(1);
        let column = &mut self.columns[index];
        let Account { limit, free, reserve, yielding, .. } = column.accounts[node.index()];
        column.free[node.index()] = free;
        let share = approximate(limit - free + yielding) * column.share_per_milli[node.index()];
        let steps = (share.min(4.0) * SHARE_STEPS) as i64;
        let former = (column.share[node.index()] * SHARE_STEPS) as i64;
        column.share[node.index()] = steps as f32 / SHARE_STEPS;
        column.share_sum += steps - former;
        column.share_squares += i128::from(steps * steps - former * former);
        self.free.set(index, node, self.level_beside(node, index, 0));
        if yielding != 0 || self.vacant.is_some() {
            let level = self.level_beside(node, index, yielding);
            self.vacant.get_or_insert_with(|| self.free.clone()).set(index, node, level);
        }
        self.slack.set(index, node, self.level_beside(node, index, reserve));
    }
}
