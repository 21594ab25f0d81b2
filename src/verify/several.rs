//! Where the policy asks for several losses at once, tries every set of domains of a small cluster. No plan is stored
//! for those, so it searches, and finds fault only with a set that has no packing at all by amounts and nodes' descriptions.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Audit, Seen, Tally, demand};
use crate::model::{Cover, FailureDomain, NodeState, Recovery};

const MOST_STEPS: u32 = 200_000;
const MOST_LOST: usize = 256;

pub(super) fn check<'a>(audit: &mut Audit<'a>, all: &[Seen<'a>]) {
    let (policy, nodes) = (&audit.snapshot.policy, &audit.snapshot.nodes);
    if policy.failures < 2 || policy.failure_domain == FailureDomain::None {
        return;
    }
    let alive = nodes.iter().filter(|node| node.state != NodeState::Offline);
    let domains = alive.map(|node| audit.domain(node)).sorted_unstable().dedup().collect_vec();
    let mut steps = MOST_STEPS;
    for lost in domains.iter().copied().combinations(domains.len().min(policy.failures as usize)) {
        let is_owed = |it: &&Seen| {
            it.placed.cover == Cover::Covered && !it.shape().node_only && !it.placed.workload.details().released
        };
        let work = all.iter().filter(|it| lost.contains(&it.domain)).filter(is_owed).collect_vec();
        steps = steps.saturating_sub(1 + (all.len() + nodes.len()) as u32 / 8);
        if steps == 0 || work.len() > MOST_LOST {
            return;
        }
        let survivors = nodes.iter().filter(|node| !lost.contains(&audit.domain(node)));
        let mut used: BTreeMap<_, _> =
            survivors.map(|node| (node.name.as_str(), audit.used[node.name.as_str()].clone())).collect();
        if !packs(audit, &work, &mut used, &mut steps) {
            let names = lost.iter().map(|(_, name)| name).join(" and ");
            audit.findings.overloads.push(format!("there is no room to lose {names} at once"));
            return;
        }
    }
}

/// Also true once the steps have run out.
fn packs<'a>(audit: &Audit<'a>, work: &[&Seen<'a>], used: &mut BTreeMap<&'a str, Tally<'a>>, steps: &mut u32) -> bool {
    let Some((seen, rest)) = work.split_first().filter(|_| *steps > 0) else { return true };
    Vec::from_iter(used.keys().copied()).into_iter().any(|name| {
        *steps = steps.saturating_sub(1);
        let (node, before) = (audit.nodes[name], used[name].clone());
        let is_hard = |resource: &str| !audit.snapshot.policy.soft_on_failover.iter().any(|soft| soft == resource);
        let needs = || {
            demand(seen.shape(), node)
                .filter(|(resource, _)| is_hard(resource) && !super::is_replica(seen.shape(), resource))
        };
        let is_open = audit.allows(seen.shape(), Some(seen.home), node)
            && (seen.shape().recovery != Recovery::Mirrored || seen.failover.is_some_and(|it| it.name == name))
            && needs()
                .all(|(resource, amount)| before.get(resource).unwrap_or(&0) + amount <= audit.limit(name, resource));
        is_open && {
            super::add(used.entry(name).or_default(), needs());
            let packs = packs(audit, rest, used, steps);
            used.insert(name, before);
            packs
        }
    })
}
