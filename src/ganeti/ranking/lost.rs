//! The ranking for exclusive storage: how many instances of each allowed size a placement crowds out.

use std::{cmp::Reverse, fmt};

use smallvec::SmallVec;

use super::Ranking;
use crate::ganeti::{
    host::{Figures, Host, Rigour},
    inventory::{Disk, Instance, Template},
    policy::Spec,
    site::Site,
};

/// A probe that needs nothing fits without end.
const MOST_PROBES: i64 = 1 << 24;

/// Lower is better. Fields compare from the top, so their order is the policy.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    /// For each probe, the largest first.
    allocations: SmallVec<[i64; 4]>,
    disk_left: i64,
}

impl fmt::Display for Loss {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let counts: Vec<_> = self.allocations.iter().map(i64::to_string).collect();
        write!(out, "([{}],{})", counts.join(","), self.disk_left)
    }
}

pub struct LostAllocations<'a> {
    site: &'a Site,
    /// By group, the least instance of each size that its policy allows.
    probes: Vec<Vec<Instance>>,
}

impl<'a> LostAllocations<'a> {
    pub fn new(site: &'a Site) -> Self {
        let probe = |spec: Spec| {
            Instance::new(Template::Plain, spec.memory, Disk { size: spec.disk, spindles: Some(0) }, spec.vcpus)
        };
        let probes = site.groups.iter().map(|group| {
            let mut probes: Vec<_> = group.policy.bounds.iter().map(|bounds| probe(bounds.min)).collect();
            probes.sort_by_key(|probe| Reverse(probe.disk));
            probes
        });
        Self { site, probes: probes.collect() }
    }
}

fn how_many_fit(host: &Host, probe: &Instance) -> i64 {
    let (mut fit, mut too_many) = (0, MOST_PROBES);
    while too_many - fit > 1 {
        let count = i64::midpoint(fit, too_many);
        match host.check_primary(probe, &[], &host.with_primaries(probe, count), Rigour::AllRules) {
            Ok(()) => fit = count,
            Err(_) => too_many = count,
        }
    }
    fit
}

impl Ranking for LostAllocations<'_> {
    type Part = Loss;
    type Rank = Loss;

    fn primary(&self, node: usize, after: &Figures) -> Loss {
        let host = &self.site.hosts[node];
        let changed = Host { figures: *after, ..host.clone() };
        let lost = |probe| how_many_fit(host, probe) - how_many_fit(&changed, probe);
        Loss { allocations: self.probes[host.node.group].iter().map(lost).collect(), disk_left: after.now.free_disk }
    }

    fn secondary(&self, node: usize, after: &Figures) -> Loss {
        self.primary(node, after)
    }

    fn rank(&self, (_, first): (usize, &Loss), secondary: Option<(usize, &Loss)>) -> Loss {
        let mut total = first.clone();
        if let Some((_, second)) = secondary {
            total.allocations.iter_mut().zip(&second.allocations).for_each(|(sum, lost)| *sum += lost);
            total.disk_left += second.disk_left;
        }
        total
    }
}
