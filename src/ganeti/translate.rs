//! Ganeti's nodes and instances in our model's terms.

use super::{
    host::Host,
    inventory::{Home, Instance, Service, Template},
    site::Site,
};
use crate::{
    model::{AntiAffinity, Labels, Name, Node, NodeState, Recovery, Resources, Rules, Shape},
    quantity::Amount,
};

pub const CPU: Name = Name::new_inline("cpu");
const MEMORY: Name = Name::new_inline("memory");
const DISK: Name = Name::new_inline("disk");
const SPINDLES: Name = Name::new_inline("spindles");

const MIB: i128 = 1 << 20;
/// The spindles of a node that shares them among its instances, and so never runs out.
const AMPLE_SPINDLES: i64 = 1_000_000;

/// Which instances, resources and nodes count when a node is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// Ganeti's: the memory of running instances, and disks. Any node with figures is a spare.
    Lenient,
    /// Ours: also vCPUs, exclusion tags, and stopped and forthcoming instances. Only online nodes are spares.
    Full,
}

/// Amounts in Ganeti's units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size {
    pub memory: i64,
    pub disk: i64,
    pub vcpus: i64,
    pub spindles: i64,
}

impl Size {
    pub fn resources(self) -> Resources {
        let mib = |amount: i64| Amount::from_milli(i128::from(amount) * MIB * 1000);
        let (vcpus, spindles) = (Amount::from_units(self.vcpus), Amount::from_units(self.spindles));
        let all = [(CPU, vcpus), (DISK, mib(self.disk)), (MEMORY, mib(self.memory)), (SPINDLES, spindles)];
        all.into_iter().filter(|(_, amount)| *amount > Amount::ZERO).collect()
    }

    fn add_storage(&mut self, other: Self) {
        self.disk += other.disk;
        self.spindles += other.spindles;
    }
}

/// An overcommit ratio, rounded down so that it never promises more than Ganeti's.
pub fn overcommit(vcpu_ratio: f64) -> Amount {
    Amount::from_milli(((vcpu_ratio * 1000.0 + 1e-6) as i128).max(1))
}

/// A label for each migration tag that the node accepts.
pub fn migration_labels(host: &Host) -> Labels {
    labels(&host.accepted_migration_tags)
}

/// Selects the nodes that accept all of these migration tags.
pub fn migration_rules(tags: &[Name]) -> Rules {
    Rules { node_selector: labels(tags), ..Rules::default() }
}

fn labels(tags: &[Name]) -> Labels {
    tags.iter().map(|tag| (tag.clone(), Name::default())).collect()
}

pub fn anti_affinity(exclusions: &[Name]) -> Vec<AntiAffinity> {
    exclusions.iter().map(|tag| AntiAffinity { key: tag.clone(), topology_key: None }).collect()
}

/// All that an instance's shape depends on. It is cheap to compare, so that equal instances can share a shape.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Footprint {
    pub size: Size,
    pub is_mirrored: bool,
    pub exclusions: Vec<Name>,
}

impl Footprint {
    pub fn shape(&self) -> Shape {
        Shape {
            resources: self.size.resources(),
            recovery: if self.is_mirrored { Recovery::Mirrored } else { Recovery::Restart },
            replicated: (self.is_mirrored && self.size.spindles > 0).then(|| vec![DISK, SPINDLES]),
            anti_affinity: anti_affinity(&self.exclusions),
            ..Shape::default()
        }
    }
}

#[derive(Clone, Copy)]
pub struct Translation {
    promise: Promise,
    /// Spindles are a resource only where some node hands them out whole.
    counts_spindles: bool,
}

impl Translation {
    pub fn new(site: &Site, promise: Promise) -> Self {
        Self { promise, counts_spindles: site.hosts.iter().any(|host| host.node.has_exclusive_storage) }
    }

    pub fn includes(self, instance: &Instance) -> bool {
        self.promise == Promise::Full || !instance.is_forthcoming
    }

    pub fn footprint(self, site: &Site, instance: &Instance, home: Home) -> Footprint {
        let is_full = self.promise == Promise::Full && instance.may_start();
        Footprint {
            size: self.size(instance),
            is_mirrored: instance.template == Template::Drbd && home.secondary.is_some(),
            exclusions: if is_full { site.tag_rules.exclusions(instance) } else { Vec::new() },
        }
    }

    fn size(self, instance: &Instance) -> Size {
        let is_full = self.promise == Promise::Full && instance.may_start();
        let is_local = instance.template.is_local();
        let spindles = || instance.spindles().unwrap_or(instance.disks.len() as i64);
        Size {
            memory: if is_full || instance.is_running() { instance.memory } else { 0 },
            disk: if is_local { instance.disk } else { 0 },
            vcpus: if is_full { instance.vcpus } else { 0 },
            spindles: if is_local && self.counts_spindles { spindles() } else { 0 },
        }
    }

    /// What `workloads` explain of each node's reported use. The rest of that use is the node's baseline.
    pub fn explained<'a>(self, site: &Site, workloads: impl Iterator<Item = (&'a Instance, Home)>) -> Vec<Size> {
        let mut explained = vec![Size::default(); site.hosts.len()];
        for (instance, home) in workloads.filter(|(instance, _)| !instance.is_forthcoming) {
            let (size, primary) = (self.size(instance), &mut explained[home.primary]);
            primary.memory += if instance.is_running() { size.memory } else { 0 };
            primary.vcpus += size.vcpus;
            primary.add_storage(size);
            if let Some(secondary) = home.secondary.filter(|_| instance.template == Template::Drbd) {
                explained[secondary].add_storage(size);
            }
        }
        explained
    }

    /// `margin` is the MiB of memory and of disk that must stay free.
    pub fn node(self, host: &Host, explained: Size, margin: i64) -> Node {
        let (node, now, is_full) = (&host.node, host.figures.now, self.promise == Promise::Full);
        let (total_spindles, usable_spindles) = match (self.counts_spindles, node.has_exclusive_storage) {
            (false, _) => (0, 0),
            (true, false) => (AMPLE_SPINDLES, AMPLE_SPINDLES),
            (true, true) => (node.spindles, now.free_spindles + explained.spindles),
        };
        let (usable_memory, usable_disk) = (now.free_memory + explained.memory, now.free_disk + explained.disk);
        // Reported free disk is trusted even where the instances' disks would not leave that much.
        let capacity = Size {
            memory: node.total_memory,
            disk: if node.total_disk > 0 { node.total_disk.max(usable_disk) } else { 0 },
            vcpus: if is_full { node.cores } else { 0 },
            spindles: total_spindles.max(usable_spindles),
        };
        let baseline = Size {
            memory: capacity.memory - usable_memory + margin,
            disk: capacity.disk - usable_disk + margin,
            vcpus: if is_full { now.vcpus - explained.vcpus } else { 0 },
            spindles: capacity.spindles - usable_spindles,
        };
        let state = match node.service {
            Service::Online => NodeState::Ready,
            Service::Drained if is_full => NodeState::Cordoned,
            Service::Offline if is_full => NodeState::Offline,
            _ if node.total_memory > 0 => NodeState::Ready,
            _ => NodeState::Cordoned,
        };
        Node { state, baseline: baseline.resources(), ..Node::new(node.name.clone(), capacity.resources()) }
    }
}
