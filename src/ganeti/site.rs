//! A Ganeti cluster being worked on: its hosts' figures, kept in step with where its instances are.

use std::sync::Arc;

use super::{
    host::Host,
    inventory::{Group, Home, Instance, Inventory},
    policy::InstancePolicy,
    tags::TagRules,
};
use crate::model::Name;

/// Less than this is the noise of a live hypervisor or volume group.
const NOTABLE_MEMORY: i64 = 512;
const NOTABLE_DISK: i64 = 1024;

#[derive(Clone)]
pub struct Site {
    pub groups: Vec<Group>,
    pub hosts: Vec<Host>,
    /// An instance has no home only while it is being moved.
    instances: Vec<(Arc<Instance>, Option<Home>)>,
    pub tags: Vec<Name>,
    pub tag_rules: TagRules,
    pub policy: InstancePolicy,
}

impl Site {
    pub fn new(inventory: Inventory) -> Self {
        let Inventory { groups, nodes, instances, tags, policy } = inventory;
        let tag_rules = TagRules::new(&tags);
        let hosts = nodes.into_iter().map(|node| {
            let policy = &groups[node.group].policy;
            Host::new(node, policy, &tag_rules)
        });
        let hosts = hosts.collect();
        let mut site = Self { groups, hosts, instances: Vec::with_capacity(instances.len()), tags, tag_rules, policy };
        for (instance, home) in instances {
            site.add(instance, home);
        }
        site.hosts.iter_mut().for_each(Host::adopt_reported_room);
        site
    }

    pub fn instance(&self, id: usize) -> &Arc<Instance> {
        &self.instances[id].0
    }

    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    pub fn home(&self, id: usize) -> Home {
        self.instances[id].1.expect("an instance is put back before it is looked at")
    }

    pub fn residents(&self) -> impl Iterator<Item = (&Instance, Home)> {
        self.instances.iter().filter_map(|(instance, home)| Some((&**instance, (*home)?)))
    }

    pub fn instance_ids(&self) -> foldhash::HashMap<&str, usize> {
        self.instances.iter().enumerate().map(|(id, (instance, _))| (instance.name.as_str(), id)).collect()
    }

    pub fn name(&self, node: usize) -> &Name {
        &self.hosts[node].node.name
    }

    pub fn group_of(&self, node: usize) -> usize {
        self.hosts[node].node.group
    }

    pub fn members(&self, group: usize) -> impl Iterator<Item = usize> {
        (0..self.hosts.len()).filter(move |node| self.group_of(*node) == group)
    }

    pub fn online_members(&self, group: usize) -> impl Iterator<Item = usize> {
        self.members(group).filter(|node| self.hosts[*node].node.is_online())
    }

    pub fn add(&mut self, instance: Instance, home: Home) {
        self.book(&instance, home, 1);
        self.instances.push((Arc::new(instance), Some(home)));
    }

    fn lift(&mut self, id: usize) {
        if let Some(home) = self.instances[id].1.take() {
            self.book(&self.instance(id).clone(), home, -1);
        }
    }

    /// Moves an instance, which may have changed, without any check.
    pub fn put(&mut self, id: usize, instance: Arc<Instance>, home: Home) {
        self.lift(id);
        self.book(&instance, home, 1);
        self.instances[id] = (instance, Some(home));
    }

    /// Runs `work` on the site without one instance, and leaves no trace. Booking the instance back would leave
    /// one, because any change to a node works its N+1 flag out afresh.
    pub fn without<T>(&mut self, id: usize, work: impl FnOnce(&Self) -> T) -> T {
        let home = self.home(id);
        let before: Vec<_> = home.nodes().map(|node| (node, self.hosts[node].clone())).collect();
        self.lift(id);
        let result = work(self);
        self.instances[id].1 = Some(home);
        before.into_iter().for_each(|(node, host)| self.hosts[node] = host);
        result
    }

    fn book(&mut self, instance: &Instance, home: Home, count: i64) {
        let desired = self.tag_rules.desired_locations(instance);
        let faults = self.unmet_locations(&desired, home.primary)
            + home.secondary.map_or(0, |secondary| self.shared_locations(home.primary, secondary));
        let primary = &mut self.hosts[home.primary];
        primary.book_primary(instance, &self.tag_rules.exclusions(instance), count);
        primary.location_faults += if instance.is_forthcoming { 0 } else { count * faults };
        if let Some(secondary) = home.secondary {
            self.hosts[secondary].book_secondary(instance, home.primary, count);
        }
    }

    pub fn unmet_locations(&self, desired: &[Name], node: usize) -> i64 {
        desired.iter().filter(|tag| !self.hosts[node].locations.contains(tag)).count() as i64
    }

    pub fn shared_locations(&self, one: usize, other: usize) -> i64 {
        self.hosts[one].locations.iter().filter(|tag| self.hosts[other].locations.contains(tag)).count() as i64
    }

    /// One line for each live node that has much less free than its instances explain.
    pub fn inconsistencies(&self) -> Vec<String> {
        let mut unexplained_disk: Vec<_> =
            self.hosts.iter().map(|host| host.node.total_disk - host.figures.now.free_disk).collect();
        let stored = self.residents().filter(|(instance, _)| instance.template.is_local() && !instance.is_forthcoming);
        for (instance, home) in stored {
            home.nodes().for_each(|node| unexplained_disk[node] -= instance.disk);
        }
        let odd = self.hosts.iter().zip(unexplained_disk).filter(|(host, disk)| {
            host.node.is_online() && (host.missing_memory > NOTABLE_MEMORY || *disk > NOTABLE_DISK)
        });
        odd.map(|(host, disk)| {
            let (name, memory, disk) = (&host.node.name, host.missing_memory.max(0), disk.max(0));
            format!("node {name} uses {memory} MiB of memory and {disk} MiB of disk that no instance accounts for")
        })
        .collect()
    }
}
