//! One node by Ganeti's accounting, which its score and its names for a misfit are defined on.

use super::{
    failure::Failure,
    inventory::{Instance, Node},
    policy::InstancePolicy,
    tags::TagRules,
};
use crate::model::{Name, SortedMap};

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub free_memory: i64,
    pub free_disk: i64,
    pub free_spindles: i64,
    pub spindle_load: i64,
    pub vcpus: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub now: Usage,
    /// With forthcoming instances, and the memory of stopped ones.
    pub committed: Usage,
    pub primaries: i64,
    pub secondaries: i64,
    /// The most memory that the loss of one DRBD peer sends here.
    pub reserve: i64,
    /// Ganeti's N+1 flag: the reserve is not free.
    pub is_flagged: bool,
}

/// Which rules a placement must meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rigour {
    AllRules,
    /// Only what is physically impossible is refused.
    HardRules,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub node: Node,
    pub figures: Figures,
    pub vcpu_ratio: f64,
    pub most_spindle_load: f64,
    pub least_free_disk: i64,
    /// The memory that the inventory leaves unexplained. Negative if the node reports more than it can have.
    pub missing_memory: i64,
    pub running_memory: i64,
    /// The memory of its secondaries by their primary, in node order.
    pub standby: Vec<(usize, i64)>,
    /// How many primaries have each exclusion tag, and how many of those are not merely forthcoming.
    pub exclusions: SortedMap<(i64, i64)>,
    /// Over its primaries: locations shared with the secondary, and desired ones unmet.
    pub location_faults: i64,
    pub locations: Vec<Name>,
    pub migration_tags: Vec<Name>,
    pub accepted_migration_tags: Vec<Name>,
}

impl Host {
    /// A host that knows of no instance yet.
    pub fn new(node: Node, policy: &InstancePolicy, tags: &TagRules) -> Self {
        let usage = Usage { vcpus: node.host_vcpus, ..Usage::default() };
        Self {
            figures: Figures { now: usage, committed: usage, ..Figures::default() },
            vcpu_ratio: policy.vcpu_ratio,
            most_spindle_load: policy.spindle_ratio * node.spindles as f64,
            least_free_disk: 0,
            missing_memory: 0,
            running_memory: 0,
            standby: Vec::new(),
            exclusions: SortedMap::new(),
            location_faults: 0,
            locations: tags.locations(&node),
            migration_tags: tags.migration_tags(&node),
            accepted_migration_tags: tags.accepted_migration_tags(&node),
            node,
        }
    }

    /// Once its instances are entered, takes what is free from the node's own report, which counts them already.
    pub fn adopt_reported_room(&mut self) {
        let (node, Figures { now, committed, reserve, is_flagged, .. }) = (&self.node, &mut self.figures);
        let recorded = node.total_memory - node.host_memory - self.running_memory;
        self.missing_memory = recorded - node.free_memory;
        committed.free_memory += node.free_memory - now.free_memory;
        committed.free_disk += node.free_disk - now.free_disk;
        committed.free_spindles += node.free_spindles - now.free_spindles;
        (now.free_memory, now.free_disk) = (recorded.min(node.free_memory), node.free_disk);
        now.free_spindles = node.free_spindles;
        *is_flagged = node.free_memory < *reserve;
    }

    /// What the node would report as free now.
    pub fn reported_free_memory(&self) -> i64 {
        self.figures.now.free_memory - self.missing_memory.min(0)
    }

    pub fn vcpu_limit(&self) -> i64 {
        (self.vcpu_ratio * self.node.cores as f64) as i64
    }

    pub fn accepts_migration_from(&self, source: &Self) -> bool {
        source.migration_tags.iter().all(|tag| self.accepted_migration_tags.contains(tag))
    }

    pub fn standby_for(&self, primary: usize) -> i64 {
        self.standby.binary_search_by_key(&primary, |(peer, _)| *peer).map_or(0, |index| self.standby[index].1)
    }

    /// The reserve once this is the secondary of `instance` on `primary`.
    pub fn reserve_with(&self, instance: &Instance, primary: usize) -> i64 {
        self.figures.reserve.max(self.standby_for(primary) + instance.standby_memory())
    }

    /// The figures with `count` more such primaries. A negative count takes them away.
    pub fn with_primaries(&self, instance: &Instance, count: i64) -> Figures {
        let mut after = self.with_disks(instance, count);
        let vcpus = if instance.may_start() { count * instance.vcpus } else { 0 };
        after.committed.free_memory -= count * instance.memory;
        after.committed.vcpus += vcpus;
        if !instance.is_forthcoming {
            after.now.free_memory -= if instance.is_running() { count * instance.memory } else { 0 };
            after.now.vcpus += vcpus;
            after.primaries += count;
            after.is_flagged = after.now.free_memory <= after.reserve;
        }
        after
    }

    fn with_secondaries(&self, instance: &Instance, count: i64, reserve: i64) -> Figures {
        let mut after = self.with_disks(instance, count);
        if !instance.is_forthcoming {
            after.secondaries += count;
            after.reserve = reserve;
            after.is_flagged = after.now.free_memory <= reserve;
        }
        after
    }

    fn with_disks(&self, instance: &Instance, count: i64) -> Figures {
        let local_count = if instance.template.is_local() { count } else { 0 };
        let charge = |usage: &mut Usage| {
            usage.free_disk -= local_count * instance.disk;
            if self.node.has_exclusive_storage {
                usage.free_spindles -= count * instance.spindles().unwrap_or(0);
            } else {
                // Shared spindles are a load, not a stock, and Ganeti shows none as free once the node changes.
                usage.free_spindles = 0;
                usage.spindle_load += local_count * instance.spindle_use;
            }
        };
        let mut after = self.figures;
        charge(&mut after.committed);
        if !instance.is_forthcoming {
            charge(&mut after.now);
        }
        after
    }

    /// Enters a primary without any check, or with a count of -1 takes it out.
    pub fn book_primary(&mut self, instance: &Instance, exclusions: &[Name], count: i64) {
        self.figures = self.with_primaries(instance, count);
        self.running_memory += if instance.is_running() { count * instance.memory } else { 0 };
        for tag in exclusions {
            let (primaries, existing) = self.exclusions.entry(tag);
            *primaries += count;
            *existing += if instance.is_forthcoming { 0 } else { count };
        }
        self.exclusions.retain(|_, (primaries, _)| *primaries > 0);
    }

    pub fn book_secondary(&mut self, instance: &Instance, primary: usize, count: i64) {
        let index = self.standby.partition_point(|(peer, _)| *peer < primary);
        if self.standby.get(index).is_none_or(|(peer, _)| *peer != primary) {
            self.standby.insert(index, (primary, 0));
        }
        self.standby[index].1 += count * instance.standby_memory();
        let reserve = self.standby.iter().map(|(_, memory)| *memory).max().unwrap_or(0);
        self.figures = self.with_secondaries(instance, count, reserve);
    }

    /// The figures with one more primary, or the first rule that it breaks.
    pub fn try_primary(&self, instance: &Instance, exclusions: &[Name], rigour: Rigour) -> Result<Figures, Failure> {
        let after = self.with_primaries(instance, 1);
        self.check_primary(instance, exclusions, &after, rigour).map(|()| after)
    }

    pub fn check_primary(
        &self,
        instance: &Instance,
        exclusions: &[Name],
        after: &Figures,
        rigour: Rigour,
    ) -> Result<(), Failure> {
        let is_short_of_cpu = |usage: &Usage| usage.vcpus as f64 / self.node.cores as f64 > self.vcpu_ratio;
        if !instance.is_forthcoming {
            Failure::Memory.when(after.now.free_memory <= 0)?;
            self.check_disks(instance, &after.now, rigour)?;
        }
        if rigour == Rigour::HardRules {
            return Ok(());
        }
        if !instance.is_forthcoming {
            Failure::Memory.when(after.is_flagged && !self.figures.is_flagged)?;
            Failure::Cpu.when(is_short_of_cpu(&after.now))?;
            Failure::Tags.when(exclusions.iter().any(|tag| self.exclusions.contains(tag)))?;
        }
        Failure::Memory.when(after.committed.free_memory <= 0)?;
        self.check_disks(instance, &after.committed, rigour)?;
        Failure::Cpu.when(is_short_of_cpu(&after.committed))
    }

    /// The figures with one more secondary, which brings the reserve to `reserve`, or the first rule that it breaks.
    pub fn try_secondary(&self, instance: &Instance, reserve: i64, rigour: Rigour) -> Result<Figures, Failure> {
        Failure::Disk.when(instance.template.node_count() < 2)?;
        let after = self.with_secondaries(instance, 1, reserve);
        if !instance.is_forthcoming {
            self.check_disks(instance, &after.now, rigour)?;
        }
        if rigour == Rigour::HardRules {
            return Ok(after);
        }
        if !instance.is_forthcoming {
            Failure::Memory.when(instance.standby_memory() >= after.now.free_memory)?;
            Failure::Memory.when(after.is_flagged && !self.figures.is_flagged)?;
        }
        self.check_disks(instance, &after.committed, rigour)?;
        Failure::Memory.when(instance.standby_memory() >= after.committed.free_memory)?;
        Ok(after)
    }

    fn check_disks(&self, instance: &Instance, after: &Usage, rigour: Rigour) -> Result<(), Failure> {
        if !instance.template.is_local() {
            return Ok(());
        }
        let is_strict = rigour == Rigour::AllRules;
        Failure::Disk.when(after.free_disk <= 0 || (is_strict && after.free_disk < self.least_free_disk))?;
        let lacks_spindles = after.free_spindles < 0 || instance.spindles().is_none();
        Failure::Spindles.when(self.node.has_exclusive_storage && lacks_spindles)?;
        Failure::Disk.when(is_strict && after.spindle_load as f64 > self.most_spindle_load)
    }
}
