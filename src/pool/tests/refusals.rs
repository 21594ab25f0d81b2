//! A refusal's counts come from indexes. Here they are worked out again, node by node.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use super::{CLUSTER, Fleet, random, read};
use crate::{
    engine::{Cluster, Reason, allows_node},
    model::{AntiAffinity, Name, Node, NodeState, PODS, Rule, Shape, Snapshot},
    pool::Error,
    quantity::Amount,
    wire,
};

/// With what the node has free of a resource that it lacks. `None` if the workload fits.
fn obstacle(engine: &Cluster, snapshot: &Snapshot, node: &Node, shape: &Shape) -> Option<(Reason, Amount)> {
    let place = |entry: &AntiAffinity, node: &Node| {
        entry.topology_key.as_ref().and_then(|key| node.labels.get(key).cloned()).ok_or(node.name.clone())
    };
    let is_taken = |entry: &AntiAffinity| {
        let mut rivals = snapshot.workloads.iter().filter(|it| it.workload.shape.anti_affinity.contains(entry));
        rivals.any(|it| place(entry, engine.node(&it.node).unwrap()) == place(entry, node))
    };
    let ruled_out = [
        (Rule::State, node.state != NodeState::Ready),
        (Rule::Selector, !allows_node(Rule::Selector, &shape.rules, node)),
        (Rule::Taint, !allows_node(Rule::Taint, &shape.rules, node)),
        (Rule::AntiAffinity, shape.anti_affinity.iter().any(is_taken)),
    ];
    if let Some((rule, _)) = ruled_out.into_iter().find(|(_, applies)| *applies) {
        return Some((Reason::Rule(rule), Amount::ZERO));
    }
    let (load, pods) = (engine.ledger(&node.name).unwrap(), Name::from(PODS));
    let slot = (node.capacity.contains(PODS) && !shape.resources.contains(PODS)).then_some((&pods, Amount::ONE));
    shape.resources.positive().chain(slot).find_map(|(name, needed)| {
        let free = load.limit.amount(name).less(load.used.amount(name));
        (free < needed).then(|| (Reason::Insufficient(name.clone()), free))
    })
}

#[test]
fn each_node_counts_under_the_first_thing_that_stops_it() {
    let mut seen = BTreeMap::<Reason, usize>::new();
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut nodes = random::nodes(&mut rng, 140);
        for node in &mut nodes {
            // Amounts this close share a level in the index.
            node["capacity"]["memory"] = json!(format!("{}m", 16_000 + rng.u32(..8)));
            node["capacity"]["pods"] = json!(random::one_in(&mut rng, 3).then(|| rng.u32(..3)));
            node["state"] = json!(if random::one_in(&mut rng, 20) { "cordoned" } else { "ready" });
        }
        let mut fleet = Fleet::new(json!({"failureDomain": "none"}), nodes);
        for _ in 0..400 {
            let mut workload = random::workload(&mut rng);
            workload["resources"]["memory"] = json!(format!("{}m", 1000 * rng.u32(4..17) + rng.u32(..8)));
            let Err(Error::Refused(refusal)) = fleet.place(&workload) else { continue };
            let request = read::<wire::AllocationRequest>(&json!({"workloads": [workload]})).into_model().unwrap();
            let cluster = fleet.pool.cluster(&CLUSTER).unwrap();
            let snapshot = fleet.pool.snapshot_of(cluster);
            let (mut counts, mut most_free) = (BTreeMap::<Reason, usize>::new(), BTreeMap::<Name, Amount>::new());
            for node in &snapshot.nodes {
                let stopped = obstacle(cluster.engine(), &snapshot, node, &request.workloads[0].workload.shape);
                let (reason, free) = stopped.unwrap_or((Reason::Failover, Amount::ZERO));
                if let Reason::Insufficient(resource) = &reason {
                    most_free.entry(resource.clone()).and_modify(|most| *most = free.max(*most)).or_insert(free);
                }
                *counts.entry(reason).or_default() += 1;
            }
            assert_eq!(refusal.reasons, counts, "seed {seed}: {workload}");
            let told = refusal.shortages.iter().map(|(resource, shortage)| (resource.clone(), shortage.most_free));
            assert_eq!(told.collect::<BTreeMap<_, _>>(), most_free, "seed {seed}: {workload}");
            counts.into_keys().for_each(|reason| *seen.entry(reason).or_default() += 1);
        }
    }
    let rules = [Rule::State, Rule::Selector, Rule::Taint, Rule::AntiAffinity].map(Reason::Rule);
    for reason in rules.into_iter().chain([Reason::Insufficient(PODS.into())]) {
        assert!(seen.get(&reason) > Some(&5), "{seen:?}");
    }
}
