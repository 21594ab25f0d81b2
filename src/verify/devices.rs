//! No device holds more than its whole, now or after a loss, and everything is on as many devices as it takes.

use std::collections::BTreeMap;

use super::{Audit, Place, Seen, is_replica};
use crate::model::{Cover, Devices, Node, NodeState, Shape, limits};

/// A node, a resource and a number.
type Device<'a> = (&'a str, &'a str, usize);

impl Audit<'_> {
    /// `None` where the resource is a plain number.
    pub(super) fn device_count(&self, node: &Node, resource: &str) -> Option<usize> {
        let policy = &self.snapshot.policy;
        let is_named = policy.devices.iter().any(|pattern| match pattern.find('*') {
            Some(star) => {
                resource.len() + 1 >= pattern.len()
                    && resource.starts_with(&pattern[..star])
                    && resource.ends_with(&pattern[star + 1..])
            }
            None => pattern == resource,
        });
        let capacity = node.capacity.amount(resource).milli();
        let is_counted = is_named && resource != "pods" && !policy.overcommit.contains(resource) && capacity > 0;
        usize::try_from(capacity / 1000).ok().filter(|count| is_counted && *count <= limits::DEVICES_PER_NODE)
    }
}

pub(super) fn check<'a>(audit: &mut Audit<'a>, all: &[Seen<'a>]) {
    let (mut firm, mut yielding) = (BTreeMap::<Device, i128>::new(), BTreeMap::<Device, i128>::new());
    for node in &audit.snapshot.nodes {
        for (loads, book) in [(&node.on_devices, &mut firm), (&node.leaving_devices, &mut yielding)] {
            loads.iter().for_each(|it| {
                *book.entry((&node.name, &it.resource, it.device.into())).or_default() += i128::from(it.share)
            });
        }
        for (resource, amount) in node.baseline.iter() {
            let count = audit.device_count(node, resource).unwrap_or(0);
            let known = node.on_devices.iter().filter(|it| it.resource == *resource && usize::from(it.device) < count);
            let rest = amount.milli() - known.map(|it| i128::from(it.share)).sum::<i128>();
            let taken = (0..count).rev().take_while(|number| ((count - 1 - number) as i128) * 1000 < rest);
            taken.for_each(|number| *firm.entry((&node.name, resource, number)).or_default() += 1000);
        }
    }
    let mut sent = BTreeMap::<(Place, Device), i128>::new();
    for seen in all {
        let (placed, shape) = (seen.placed, seen.shape());
        let own = loads(audit, seen, seen.home, &placed.devices);
        own.into_iter().filter(|_| !placed.workload.details().evicted).for_each(|(device, load)| {
            *if shape.preemptible { &mut yielding } else { &mut firm }.entry(device).or_default() += load
        });
        for (device, load) in
            seen.failover.map(|node| loads(audit, seen, node, &placed.failover_devices)).unwrap_or_default()
        {
            let is_soft = audit.snapshot.policy.soft_on_failover.iter().any(|soft| soft == device.1);
            if seen.home.state == NodeState::Offline || is_replica(shape, device.1) {
                *firm.entry(device).or_default() += load;
            } else if placed.cover == Cover::Covered && !is_soft {
                seen.returns_from().for_each(|loss| *sent.entry((loss, device)).or_default() += load);
            }
        }
    }
    for (((_, loss), device @ (node, resource, number)), load) in sent {
        if firm.get(&device).unwrap_or(&0) + load > 1000 {
            audit.findings.broken_promises.push(format!("losing {loss} overfills {resource} {number} of {node}"));
        }
    }
    yielding.into_iter().for_each(|(device, load)| *firm.entry(device).or_default() += load);
    let overfull = firm.into_iter().filter(|(_, load)| *load > 1000);
    audit
        .findings
        .overloads
        .extend(overfull.map(|((node, resource, number), _)| format!("{resource} {number} of {node} is overfull")));
}

fn loads<'a>(audit: &mut Audit<'a>, seen: &Seen<'a>, node: &'a Node, devices: &Devices) -> Vec<(Device<'a>, i128)> {
    let (shape, mut loads): (&'a Shape, _) = (seen.shape(), Vec::new());
    for (resource, amount) in shape.resources.positive() {
        let Some(count) = audit.device_count(node, resource) else { continue };
        let own = Vec::from_iter(devices.of(resource).filter(|number| *number < count));
        let (wanted, name) = ((amount.milli() + 999) / 1000, &seen.placed.workload.name);
        let is_promised = seen.placed.cover == Cover::Covered && node.name != seen.home.name;
        let is_soft = audit.snapshot.policy.soft_on_failover.contains(resource);
        if own.len() as i128 != if is_promised && !is_soft { wanted } else { wanted.min(count as i128) } {
            audit.findings.broken_promises.push(format!("{name} has the wrong {resource} devices on {}", node.name));
        }
        loads.extend(
            own.into_iter().map(|number| ((node.name.as_str(), resource.as_str(), number), amount.milli().min(1000))),
        );
    }
    loads
}
