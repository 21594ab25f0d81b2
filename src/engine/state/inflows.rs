//! What the failure domains' plans send to one node.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{DomainId, NodeId, WorkloadId};

/// In no order. They lie close together, because a spare has thousands, and half of a table's places may be empty.
#[derive(Clone, Default)]
pub struct Inflows {
    all: Vec<Inflow>,
    positions: foldhash::HashMap<DomainId, u32>,
}

impl Inflows {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, domain: &DomainId) -> Option<&Inflow> {
        self.positions.get(domain).map(|position| &self.all[*position as usize])
    }

    pub fn values(&self) -> impl Iterator<Item = &Inflow> {
        self.all.iter()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&DomainId, &Inflow)> + Clone {
        self.all.iter().map(|inflow| (&inflow.domain, inflow))
    }

    pub(super) fn get_mut(&mut self, domain: &DomainId) -> Option<&mut Inflow> {
        self.positions.get(domain).map(|position| &mut self.all[*position as usize])
    }

    pub(super) fn open(&mut self, domain: DomainId) -> &mut Inflow {
        let position = *self.positions.entry(domain).or_insert_with(|| {
            self.all.push(Inflow { domain, ..Inflow::default() });
            self.all.len() as u32 - 1
        });
        &mut self.all[position as usize]
    }

    pub(super) fn close(&mut self, domain: DomainId) {
        let Some(position) = self.positions.remove(&domain) else { return };
        self.all.swap_remove(position as usize);
        if let Some(moved) = self.all.get(position as usize) {
            self.positions.entry(moved.domain).and_modify(|known| *known = position);
        }
    }
}

/// What one failure domain sends to one node.
#[derive(Clone, Default)]
pub struct Inflow {
    domain: DomainId,
    load: SmallVec<[i128; 4]>,
    rare: Option<Box<RareLoads>>,
    pub members: SmallVec<[WorkloadId; 4]>,
    /// How many of them are mirrors.
    pub mirrors: u32,
}

/// Kept apart, because inflows are a third of a large cluster's memory.
#[derive(Clone, Default)]
struct RareLoads {
    /// By column and home, what comes only if that one node is lost. The largest of each column is part of the load.
    narrow: BTreeMap<(usize, NodeId), i128>,
    devices: Vec<DeviceInflow>,
}

/// A column, a device and its load.
type DeviceInflow = (usize, usize, i32);

impl Inflow {
    pub(super) fn devices(&self) -> &[DeviceInflow] {
        self.rare.as_ref().map_or(&[], |rare| &rare.devices)
    }

    pub(super) fn devices_mut(&mut self) -> &mut Vec<DeviceInflow> {
        &mut self.rare.get_or_insert_default().devices
    }

    pub fn load(&self, column: usize) -> i128 {
        self.load.get(column).copied().unwrap_or(0)
    }

    pub(super) fn set_load(&mut self, column: usize, load: i128) {
        if self.load.len() <= column {
            self.load.resize(column + 1, 0);
        }
        self.load[column] = load;
    }

    /// What a workload would come on top of. `home` is its node, if it comes only with the loss of that.
    pub fn load_beside(&self, column: usize, home: Option<NodeId>) -> i128 {
        let own = |home| self.rare.as_ref().and_then(|rare| rare.narrow.get(&(column, home))).copied().unwrap_or(0);
        self.load(column) - home.map_or(0, |home| self.peak(column) - own(home))
    }

    fn peak(&self, column: usize) -> i128 {
        let narrow = self.rare.iter().flat_map(|rare| rare.narrow.range((column, NodeId(0))..(column + 1, NodeId(0))));
        narrow.map(|(_, load)| *load).max().unwrap_or(0)
    }

    /// Returns by how much the load changes.
    pub(super) fn add_narrow(&mut self, column: usize, home: NodeId, amount: i128) -> i128 {
        let before = self.peak(column);
        let narrow = &mut self.rare.get_or_insert_default().narrow;
        *narrow.entry((column, home)).or_default() += amount;
        narrow.retain(|_, load| *load != 0);
        self.peak(column) - before
    }

    pub fn loads(&self) -> impl Iterator<Item = (usize, i128)> + '_ {
        self.load.iter().copied().enumerate().filter(|(_, load)| *load > 0)
    }
}
