//! A Ganeti cluster as a usage report, for the commands that know nothing of Ganeti.

use std::sync::Arc;

use super::{
    host::Host,
    site::Site,
    translate::{CPU, Promise, Translation, overcommit},
};
use crate::{
    model::{self, Name, Placed, Status, limits},
    quantity::Amount,
    wire::{self, UsageReport},
};

/// The report, and what its reader should know about it.
pub fn usage_report(site: &Site) -> (UsageReport, Vec<String>) {
    let translation = Translation::new(site, Promise::Full);
    let mut workloads = vec![Vec::new(); site.hosts.len()];
    for (instance, home) in site.residents() {
        let footprint = translation.footprint(site, instance, home);
        let secondary = home.secondary.filter(|_| footprint.is_mirrored).map(|node| site.name(node).clone());
        let workload = model::Workload::new(instance.name.clone(), Arc::new(footprint.shape()), Status::Running);
        let placed = Placed::unplanned(Arc::new(workload), site.name(home.primary).clone(), secondary);
        workloads[home.primary].push(wire::Workload { node: None, covered: None, ..(&placed).into() });
    }

    // A cluster has one ratio, so the cores of a group with another are scaled to give the same vCPUs.
    let first_ratio = site.hosts.first().map_or(Amount::ONE, |host| overcommit(host.vcpu_ratio));
    let ratio = first_ratio.min(Amount::from_units(limits::OVERCOMMIT_RATIO));
    let cores = |host: &Host| i128::from(host.node.cores) * overcommit(host.vcpu_ratio).milli() * 1000;
    let mut warnings = site.inconsistencies();
    for group in site.groups.iter().filter(|group| overcommit(group.policy.vcpu_ratio) != ratio) {
        let (name, own) = (&group.name, group.policy.vcpu_ratio);
        warnings.push(format!("group {name} has a vCPU ratio of {own}; its cpu capacity is scaled to suit {ratio}"));
    }

    let explained = translation.explained(site, site.residents());
    let nodes = site.hosts.iter().zip(explained).zip(workloads).map(|((host, explained), workloads)| {
        let mut node = translation.node(host, explained, 0);
        node.capacity.insert(CPU, Amount::from_milli((cores(host) + ratio.milli() - 1) / ratio.milli()));
        wire::Node {
            name: wire::Name(node.name),
            group: Some(wire::Name(group_name(site, host.node.group))),
            labels: Some(wire::Labels(location_labels(host))).filter(|labels| !labels.0.is_empty()),
            state: Some(node.state.into()),
            capacity: Some(wire::Resources(node.capacity)),
            baseline: Some(wire::Resources(node.baseline)),
            workloads: Some(workloads),
            ..wire::Node::default()
        }
    });
    let overcommit = Some(wire::Resources([(CPU, ratio)].into_iter().collect()));
    let report = UsageReport {
        cluster_id: wire::Name("ganeti".into()),
        policy: Some(wire::Policy { overcommit, ..wire::Policy::default() }),
        nodes: Some(nodes.collect()),
        ..UsageReport::default()
    };
    (report, warnings)
}

/// Two groups of one name must stay two failover boundaries.
fn group_name(site: &Site, group: usize) -> Name {
    let group = &site.groups[group];
    let is_unique = site.groups.iter().filter(|other| other.is_called(&group.name)).count() == 1;
    if is_unique { group.name.clone() } else { group.uuid.clone() }
}

/// The location `rack:r1` becomes the label `rack`, so that it can be named as the failure domain.
fn location_labels(host: &Host) -> model::Labels {
    host.locations.iter().filter_map(|tag| tag.split_once(':')).map(|(key, value)| (key, value.into())).collect()
}
