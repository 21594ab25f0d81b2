//! Sums over all nodes, offline ones included.

use crate::ganeti::{host::Host, ranking::cluster_score, site::Site, translate::Size};

pub struct Totals {
    pub score: f64,
    pub nodes: usize,
    pub instances: usize,
    pub cores: i64,
    pub capacity: Size,
    /// By instances, except that the vCPUs include the hosts' own.
    pub used: Size,
    /// The used vCPUs, each over its node's ratio.
    pub used_cores: f64,
    pub free_memory: i64,
    pub memory_overhead: i64,
    /// What is free above the DRBD reserve or the `--min-disk` floor: in all, and on the node that has the most.
    pub available_memory: (i64, i64),
    pub available_disk: (i64, i64),
}

impl Totals {
    pub fn of(site: &Site) -> Self {
        let sum = |figure: fn(&Host) -> i64| site.hosts.iter().map(figure).fold(0, i64::saturating_add);
        let available = |figure: fn(&Host) -> i64| {
            site.hosts
                .iter()
                .map(|host| figure(host).max(0))
                .fold((0, 0), |(sum, most), one| (sum + one, one.max(most)))
        };
        Self {
            score: cluster_score(site),
            nodes: site.hosts.len(),
            instances: site.instance_count(),
            cores: sum(|host| host.node.cores),
            capacity: Size {
                memory: sum(|host| host.node.total_memory),
                disk: sum(|host| host.node.total_disk),
                vcpus: sum(Host::vcpu_limit),
                spindles: sum(|host| host.node.spindles),
            },
            used: Size {
                memory: sum(|host| host.running_memory),
                disk: sum(|host| host.node.total_disk - host.figures.now.free_disk),
                vcpus: sum(|host| host.figures.now.vcpus),
                spindles: sum(|host| host.node.spindles - host.figures.now.free_spindles),
            },
            used_cores: site.hosts.iter().map(|host| host.figures.now.vcpus as f64 / host.vcpu_ratio).sum(),
            free_memory: sum(|host| host.figures.now.free_memory),
            memory_overhead: sum(|host| host.node.host_memory + host.missing_memory),
            available_memory: available(|host| host.figures.now.free_memory - host.figures.reserve),
            available_disk: available(|host| host.figures.now.free_disk - host.least_free_disk),
        }
    }

    /// The share of one figure's capacity that is used.
    pub fn efficiency(&self, figure: fn(&Size) -> i64) -> f64 {
        figure(&self.used) as f64 / figure(&self.capacity) as f64
    }
}
