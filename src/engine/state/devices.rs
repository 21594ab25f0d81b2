//! What each device of a node holds and has promised, and the choice among them. The ledger has the sums, and a fit
//! needs both.

use std::cmp::Reverse;

use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use super::{Demand, DomainId, NodeEntry, NodeId, Part, State, WorkloadEntry, WorkloadId, inflows::Inflow};
use crate::{
    engine::budget::Stuck,
    model::{Cover, DeviceLoad, Devices, Name, Node, WHOLE_DEVICE, limits},
};

/// An arrangement of more shares than this is not searched for, nor for longer.
const MOST_ARRANGED: usize = 64;
const ARRANGING_STEPS: u32 = 4_000;

/// A number for each device of one resource.
pub type PerDevice = SmallVec<[i32; 8]>;

#[derive(Clone, Copy, Default)]
pub struct Device {
    /// These two follow from the node's description.
    baseline: i32,
    leaving: i32,
    firm: i32,
    preemptible: i32,
}

impl Device {
    pub fn held(&self) -> i32 {
        self.baseline + self.leaving + self.firm + self.preemptible
    }

    pub fn vacant(&self) -> i32 {
        WHOLE_DEVICE - self.held()
    }

    /// What a plan may count on.
    pub fn free(&self) -> i32 {
        WHOLE_DEVICE - self.baseline - self.firm
    }

    pub fn leaving(&self) -> i32 {
        self.leaving
    }
}

/// A node's devices of one resource.
#[derive(Clone)]
pub struct Bank {
    pub column: usize,
    pub devices: SmallVec<[Device; 8]>,
}

#[derive(Clone, Copy)]
pub enum View {
    /// What nothing holds.
    Vacant,
    /// With what gives way.
    Free,
    /// The same, less what one domain's loss sends.
    InPlan(DomainId),
    /// The same, less the most that any loss sends.
    BesideReserve,
}

/// Where on a node a workload's devices are entered.
#[derive(Clone, Copy)]
pub(super) enum Shelf {
    Firm,
    Preemptible,
    Plan(DomainId),
}

impl Part {
    /// How many devices it takes.
    pub fn units(&self) -> usize {
        usize::try_from((self.amount - 1) / i128::from(WHOLE_DEVICE) + 1).unwrap_or(usize::MAX)
    }

    /// How much of each.
    pub fn share(&self) -> i32 {
        self.amount.min(WHOLE_DEVICE.into()) as i32
    }

    pub fn fits_on(&self, left: impl Iterator<Item = i32>) -> bool {
        left.filter(|left| *left >= self.share()).nth(self.units() - 1).is_some()
    }
}

impl NodeEntry {
    pub fn bank(&self, column: usize) -> Option<&Bank> {
        self.banks.iter().find(|bank| bank.column == column)
    }

    /// The parts that take devices here.
    pub fn banked<'a>(&'a self, demand: &'a Demand) -> impl Iterator<Item = (&'a Part, &'a Bank)> {
        demand.on_devices().filter_map(|part| Some((part, self.bank(part.column)?)))
    }

    pub fn left(&self, bank: &Bank, view: View) -> PerDevice {
        let mut left: PerDevice = match view {
            View::Vacant => return bank.devices.iter().map(Device::vacant).collect(),
            _ => bank.devices.iter().map(Device::free).collect(),
        };
        let mut set_aside = |inflow: &Inflow| {
            for &(_, device, load) in inflow.devices().iter().filter(|(column, ..)| *column == bank.column) {
                left[device] = left[device].min(bank.devices[device].free() - load);
            }
        };
        match view {
            View::InPlan(domain) => self.inflows.get(&domain).into_iter().for_each(set_aside),
            View::BesideReserve => self.inflows.values().for_each(&mut set_aside),
            View::Vacant | View::Free => {}
        }
        left
    }

    pub fn devices_fit(&self, demand: &Demand, view: View) -> bool {
        !demand.has_devices() || self.banked(demand).all(|(part, bank)| part.fits_on(self.left(bank, view).into_iter()))
    }

    /// The first device to which an inflow sends more than it has free: its column, its number, and by how much.
    pub fn device_excess(&self, inflow: &Inflow) -> Option<(usize, usize, i32)> {
        let over = inflow.devices().iter().filter_map(|&(column, device, load)| {
            Some((column, device, load - self.bank(column)?.devices[device].free().max(0)))
        });
        over.filter(|(.., excess)| *excess > 0).min()
    }
}

/// Puts `shares`, largest first, on devices with this much `left`, and returns each one's device.
fn arrange(left: &mut [i32], shares: &[i32]) -> Result<PerDevice, Stuck> {
    fn descend(left: &mut [i32], shares: &[i32], chosen: &mut PerDevice, steps: &mut u32) -> Result<(), Stuck> {
        let (Some(&share), Some(smallest)) = (shares.get(chosen.len()), shares.last()) else { return Ok(()) };
        *steps = steps.checked_sub(1).ok_or(Stuck::GaveUp)?;
        if left.iter().filter(|left| *left >= smallest).sum::<i32>() < shares[chosen.len()..].iter().sum() {
            return Err(Stuck::Proved);
        }
        let open = (0..left.len()).filter(|device| left[*device] >= share).sorted_by_key(|device| left[*device]);
        for device in open.dedup_by(|a, b| left[*a] == left[*b]).collect_vec() {
            left[device] -= share;
            chosen.push(device as i32);
            match descend(left, shares, chosen, steps) {
                Err(Stuck::Proved) => left[device] += share,
                settled => return settled,
            }
            chosen.pop();
        }
        Err(Stuck::Proved)
    }
    let (mut chosen, mut steps) = (PerDevice::new(), if shares.len() > MOST_ARRANGED { 0 } else { ARRANGING_STEPS });
    descend(left, shares, &mut chosen, &mut steps).map(|()| chosen)
}

impl State {
    /// How many devices a node has, for each column that it has as devices.
    pub(super) fn device_counts(&self, node: &Node) -> SmallVec<[(usize, usize); 1]> {
        let counted = node.capacity.positive().filter(|(name, _)| self.policy.is_device(name));
        let counts = counted.filter_map(|(name, amount)| {
            let count = usize::try_from(amount.milli() / i128::from(WHOLE_DEVICE)).ok()?;
            self.ledger.column(name).zip((count <= limits::DEVICES_PER_NODE).then_some(count))
        });
        counts.collect()
    }

    /// Where the number of devices changes, nothing may be entered on them.
    pub(super) fn enter_banks(&mut self, id: NodeId) {
        let facts = self.node(id).facts.clone();
        let banks = self.device_counts(&facts).into_iter().map(|(column, count)| {
            let known = self.node(id).bank(column).filter(|bank| bank.devices.len() == count);
            let mut devices = known.map_or_else(|| smallvec![Device::default(); count], |bank| bank.devices.clone());
            let name = &self.ledger.columns[column].name;
            let on = |loads: &[DeviceLoad], number: usize| -> i32 {
                let own = loads.iter().filter(|it| it.resource == *name && usize::from(it.device) == number);
                own.map(|load| load.share).sum()
            };
            let known: i32 = (0..count).map(|number| on(&facts.on_devices, number)).sum();
            let mut rest = facts.baseline.amount(name).milli() - i128::from(known);
            for (number, device) in devices.iter_mut().enumerate().rev() {
                device.baseline = on(&facts.on_devices, number) + if rest > 0 { WHOLE_DEVICE } else { 0 };
                device.leaving = on(&facts.leaving_devices, number);
                rest -= i128::from(WHOLE_DEVICE);
            }
            Bank { column, devices }
        });
        self.nodes[id.index()].banks = banks.collect();
    }

    pub(super) fn book_devices(&mut self, node: NodeId, demand: &Demand, devices: &Devices, shelf: Shelf, sign: i32) {
        for part in demand.on_devices() {
            let NodeEntry { banks, inflows, .. } = &mut self.nodes[node.index()];
            let Some(bank) = banks.iter_mut().find(|bank| bank.column == part.column) else { continue };
            let (count, change) = (bank.devices.len(), sign * part.share());
            for number in devices.of(&self.ledger.columns[part.column].name).filter(|number| *number < count) {
                match shelf {
                    Shelf::Firm => bank.devices[number].firm += change,
                    Shelf::Preemptible => bank.devices[number].preemptible += change,
                    Shelf::Plan(domain) => {
                        let loads = inflows.get_mut(&domain).expect("a covered workload is in an inflow").devices_mut();
                        match loads.iter_mut().find(|it| (it.0, it.1) == (part.column, number)) {
                            Some((.., load)) => *load += change,
                            None => loads.push((part.column, number, change)),
                        }
                        loads.retain(|(.., load)| *load != 0);
                    }
                }
            }
        }
    }

    /// Whether these are as many devices as the demand takes there, or all that the node has.
    pub fn are_its_devices(&self, node: NodeId, demand: &Demand, devices: &Devices) -> bool {
        if !demand.has_devices() {
            return devices.is_empty();
        }
        let wanted = self.node(node).banked(demand).map(|(part, bank)| {
            let (count, given) = (bank.devices.len(), devices.of(self.column_name(part.column)));
            (part.units().min(count), given.filter(|number| *number < count).count())
        });
        let (total, all_match) = wanted.fold((0, true), |(sum, all), (it, given)| (sum + it, all && it == given));
        all_match && total == devices.all().len()
    }

    /// What is free, without the devices that something has a share of.
    pub fn free_in_whole_devices(&self, node: NodeId, column: usize) -> i128 {
        let untouched = |bank: &Bank| bank.devices.iter().filter(|device| device.free() == WHOLE_DEVICE).count();
        let whole = self.node(node).bank(column).map(|bank| untouched(bank) as i128 * i128::from(WHOLE_DEVICE));
        self.ledger.free_on(node, column).min(whole.unwrap_or(i128::MAX))
    }

    fn column_name(&self, column: usize) -> &Name {
        &self.ledger.columns[column].name
    }

    /// For each part, the devices that sort first.
    fn pick<K: Ord>(&self, node: NodeId, demand: &Demand, keys: impl Fn(&Part, &Bank) -> Vec<K>) -> Devices {
        let picked = self.node(node).banked(demand).flat_map(|(part, bank)| {
            let best = keys(part, bank).into_iter().zip(0..).k_smallest(part.units().min(bank.devices.len()));
            best.map(|(_, number)| (self.column_name(part.column).clone(), number))
        });
        picked.collect()
    }

    /// The devices for something that is to run on the node, with all of `kept` that it can use. They need not fit.
    pub fn pick_devices(&self, node: NodeId, demand: &Demand, kept: &Devices) -> Devices {
        if !demand.has_devices() {
            return Devices::NONE;
        }
        self.pick(node, demand, |part, bank| {
            let beside = self.node(node).left(bank, View::BesideReserve);
            let keys = bank.devices.iter().zip(beside).enumerate().map(|(number, (device, beside))| {
                let is_new = !kept.of(self.column_name(part.column)).contains(&number);
                let short = [device.free(), device.vacant()].map(|left| (part.share() - left).max(0));
                (is_new, short, beside < part.share(), self.sliver_growth(part, device.vacant()))
            });
            keys.collect()
        })
    }

    /// The other devices that the first share of a demand could take, one of each kind, in place of that in `picked`.
    pub fn other_picks(&self, node: NodeId, demand: &Demand, picked: &Devices) -> Vec<Devices> {
        let other = self.node(node);
        let Some((part, bank)) = other.banked(demand).find(|(part, _)| part.share() < WHOLE_DEVICE) else {
            return Vec::new();
        };
        let name = self.column_name(part.column);
        let open = (0..bank.devices.len()).filter(|number| bank.devices[*number].vacant() >= part.share());
        let kinds = picked.of(name).chain(open).unique_by(|number| bank.devices[*number].free()).skip(1);
        let rest = || picked.all().iter().filter(|(resource, _)| resource != name).cloned();
        kinds.map(|number| rest().chain([(name.clone(), number as u16)]).collect()).collect()
    }

    /// For a workload that is off its failover node's books. Those that it last had there stay if they fit, so a plan
    /// that is withdrawn and followed again fits as it did. Plans fill from the last device, and work from the first.
    pub(super) fn pick_failover_devices(&self, entry: &WorkloadEntry, node: NodeId) -> Devices {
        let domain = self.node(entry.node).domain;
        let is_held = entry.cover == Cover::DISPLACED;
        self.pick(node, &entry.need.primary, |part, bank| {
            let left = self.node(node).left(bank, if is_held { View::BesideReserve } else { View::InPlan(domain) });
            let former = entry.failover_devices.of(self.column_name(part.column)).filter(|_| entry.devices_on == node);
            let keys = bank.devices.iter().zip(left).enumerate().map(|(number, (device, left))| {
                let short = [device.free(), left].map(|left| (part.share() - left).max(0));
                (short, !former.clone().contains(&number), device.vacant() < part.share(), left, Reverse(number))
            });
            keys.collect()
        })
    }

    /// Arranges afresh all that one domain sends to the node's devices, if that does not fit as it stands.
    pub fn rearrange_plan(&mut self, node: NodeId, domain: DomainId) -> Result<(), Stuck> {
        loop {
            let other = self.node(node);
            let Some(inflow) = other.inflows.get(&domain) else { return Ok(()) };
            let Some((column, ..)) = other.device_excess(inflow) else { return Ok(()) };
            let mut left = other.left(other.bank(column).ok_or(Stuck::Proved)?, View::Free);
            let part = |id: &WorkloadId| self.workload(*id).need.sent.on_devices().find(|it| it.column == column);
            let parts = inflow.members.iter().filter_map(|id| Some((*id, *part(id)?)));
            let parts = parts.sorted_by_key(|(id, part)| (Reverse(part.amount), *id)).collect_vec();
            let shares =
                parts.iter().flat_map(|(_, it)| std::iter::repeat_n(it.share(), it.units().min(left.len() + 1)));
            let shares = shares.collect_vec();
            let (mut chosen, name) = (arrange(&mut left, &shares)?.into_iter(), self.column_name(column).clone());
            for (id, part) in parts {
                let mut entry = self.workload(id).clone();
                let rest = entry.failover_devices.all().iter().filter(|(resource, _)| *resource != name).cloned();
                let own = chosen.by_ref().take(part.units()).map(|number| (name.clone(), number as u16));
                entry.failover_devices = rest.chain(own).collect();
                self.replace(id, Some(entry));
            }
        }
    }

    /// Whether some workloads have yet to be given devices, as after an edit.
    pub fn lacks_devices(&self) -> bool {
        !self.without_devices.is_empty()
    }

    pub fn has_failover_devices(&self, id: WorkloadId) -> bool {
        !self.without_devices.contains(&(id, true))
    }

    /// Gives devices to the workloads that lack them, a node at a time, so that they fit if any arrangement does.
    pub fn hand_out_devices(&mut self) {
        let lacking = Vec::from_iter(self.without_devices.iter().copied());
        lacking.iter().for_each(|(id, _)| self.doubt_workload(*id));
        let own =
            lacking.into_iter().filter(|(_, on_failover)| !on_failover).map(|(id, _)| (self.workload(id).node, id));
        for (node, on_node) in &own.sorted_unstable().collect_vec().into_iter().chunk_by(|(node, _)| *node) {
            let largest = |id: &WorkloadId| self.workload(*id).need.primary.on_devices().map(Part::share).max();
            let ids = on_node.map(|(_, id)| id).sorted_by_key(|id| Reverse(largest(id))).collect_vec();
            let start = self.mark();
            for &id in &ids {
                let entry = self.workload(id);
                self.set_devices(id, self.pick_devices(node, &entry.need.primary, &entry.devices));
            }
            let is_overfull = |bank: &&Bank| bank.devices.iter().any(|device| device.vacant() < 0);
            let Some(column) = self.node(node).banks.iter().find(is_overfull).map(|bank| bank.column) else { continue };
            self.roll_back(start);
            let arranged = self.arrange_newcomers(node, column, &ids);
            for (index, &id) in ids.iter().enumerate() {
                let entry = self.workload(id);
                let kept = arranged.get(index).filter(|it| !it.is_empty()).unwrap_or(&entry.devices);
                self.set_devices(id, self.pick_devices(node, &entry.need.primary, kept));
            }
        }
    }

    /// For each of `ids`, its devices of one resource, if it had none. Empty if they cannot all fit.
    fn arrange_newcomers(&self, node: NodeId, column: usize, ids: &[WorkloadId]) -> Vec<Devices> {
        let Some(bank) = self.node(node).bank(column) else { return Vec::new() };
        let shares = ids.iter().enumerate().flat_map(|(index, id)| {
            let entry = self.workload(*id);
            let parts = entry.need.primary.on_devices().filter(|it| it.column == column && entry.devices.is_empty());
            parts.flat_map(move |it| {
                std::iter::repeat_n((Reverse(it.share()), index), it.units().min(bank.devices.len()))
            })
        });
        let (shares, owners): (Vec<_>, Vec<_>) = shares.sorted().map(|(share, index)| (share.0, index)).unzip();
        let Ok(chosen) = arrange(&mut self.node(node).left(bank, View::Vacant), &shares) else { return Vec::new() };
        let own = |index| owners.iter().zip(&chosen).filter(move |(owner, _)| **owner == index);
        (0..ids.len())
            .map(|index| own(index).map(|it| (self.column_name(column).clone(), *it.1 as u16)).collect())
            .collect()
    }

    fn set_devices(&mut self, id: WorkloadId, devices: Devices) {
        self.replace(id, Some(WorkloadEntry { devices, ..self.workload(id).clone() }));
    }
}
