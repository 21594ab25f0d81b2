//! Clusters that are filled until they refuse.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{CLUSTER, Fleet, count, random};
use crate::{
    model::{FailureDomain, Name},
    pool::Selection,
    verify,
};

fn equal_nodes(count: usize, capacity: Value) -> Vec<Value> {
    (0..count).map(|index| json!({"name": format!("n{index}"), "capacity": capacity})).collect()
}

#[test]
fn a_full_cluster_survives_the_loss_of_each_domain_by_its_standing_plan() {
    let mut moved = 0;
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let mut policy = random::policy(&mut rng);
        policy["failureDomain"] = json!(random::pick(&mut rng, &["node", "rack"]));
        let size = rng.u32(4..14);
        let mut fleet = Fleet::new(policy, random::nodes(&mut rng, size));
        (0..size * 12).for_each(|_| drop(fleet.place(&random::workload(&mut rng))));
        let snapshot = fleet.snapshot();
        assert!(fleet.is_redundant() && verify::audit(&snapshot).overloads.is_empty(), "seed {seed}");

        let mut domains = BTreeMap::<_, Vec<Name>>::new();
        for node in &snapshot.nodes {
            let rack = node.labels.get("rack").filter(|_| snapshot.policy.failure_domain != FailureDomain::Node);
            domains.entry(rack.unwrap_or(&node.name)).or_default().push(node.name.clone());
        }
        for nodes in domains.into_values() {
            let answer = fleet.what_if(nodes.clone());
            let lost = snapshot.workloads.iter().filter(|placed| nodes.contains(&placed.node));
            let planned: Vec<_> =
                lost.filter_map(|placed| Some((&placed.workload.name, placed.failover.as_ref()?))).collect();
            assert_eq!(answer.stranded, Vec::<Name>::new(), "seed {seed}");
            assert_eq!(Vec::from_iter(answer.moves.iter().map(|it| (&it.workload, &it.to))), planned, "seed {seed}");
            moved += planned.len();

            let mut copy = Fleet { pool: fleet.pool.fork(None, super::Sight::ALL).unwrap(), now: 0 };
            let remove = Selection { nodes, ..Selection::default() };
            let done = copy
                .pool
                .evacuate(
                    &CLUSTER,
                    &crate::pool::Evacuation { remove: remove.clone(), partial: false, ..Default::default() },
                    &fleet.context(),
                )
                .unwrap();
            assert_eq!(done.moves, answer.moves, "seed {seed}");
            let overloads = verify::audit(&copy.snapshot()).overloads;
            let is_excused = |fault: &String| {
                fault.contains("anti-affinity")
                    || snapshot.policy.soft_on_failover.iter().any(|soft| fault.ends_with(soft.as_str()))
            };
            assert!(overloads.iter().all(is_excused), "seed {seed}: {overloads:?}");
        }
    }
    assert!(moved > 500, "only {moved} workloads were moved");
}

#[test]
fn a_forecast_holds_whatever_is_asked_or_refused_meanwhile() {
    // The last size is large enough for nodes to be sampled.
    for (seed, size) in (0..30).map(|seed| (seed, 5 + seed as u32)).chain([(30, 150), (31, 2600)]) {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(random::policy(&mut rng), random::nodes(&mut rng, size));
        (0..size).for_each(|_| drop(fleet.place(&random::workload(&mut rng))));
        let mut shape = random::workload(&mut rng);
        shape["resources"]["memory"] = json!(if size > 1000 { 14 } else { rng.u32(3..8) });
        let forecast = fleet.forecast(json!({"workload": shape, "includeSnapshot": true}));
        for placed in 0..count(&forecast) {
            if placed % 5 == 0 && placed < 200 {
                let _ = fleet.allocate(
                    &json!({"workloads": [random::workload(&mut rng), random::workload(&mut rng)], "dryRun": true}),
                );
                fleet
                    .allocate(&json!({"workloads": [random::workload(&mut rng), {"resources": {"memory": 99}}]}))
                    .unwrap_err();
            }
            fleet.place(&shape).unwrap_or_else(|error| panic!("seed {seed}, placement {placed}: {error}"));
        }
        fleet.place(&shape).unwrap_err();
        let places = |snapshot: &crate::model::Snapshot| {
            let mut places: Vec<_> =
                snapshot.workloads.iter().map(|placed| (placed.node.clone(), placed.failover.clone())).collect();
            places.sort();
            places
        };
        assert_eq!(places(&fleet.snapshot()), places(&forecast.snapshots[0]), "seed {seed}");
    }
}

#[test]
fn mirrored_fills_reach_their_bound() {
    // A node holds 10 by memory and 20 by disk. From 12 nodes up, the bound is 110 for every 12.
    for (nodes, bound) in [(6, 50), (12, 110), (24, 220), (48, 440), (200, 1833)] {
        let fleet = Fleet::new(json!({}), equal_nodes(nodes, json!({"memory": 10, "disk": 200})));
        let forecast = fleet.forecast(json!({"workload": {"resources": {"memory": 1, "disk": 10}, "recovery": "mirrored"}, "includeSnapshot": true}));
        let findings = verify::audit(&forecast.snapshots[0]);
        assert_eq!(count(&forecast), bound, "{nodes} nodes");
        assert!(findings.broken_promises.is_empty() && findings.overloads.is_empty(), "{findings:?}");
    }
}

#[test]
fn equal_workloads_fill_all_but_one_domain() {
    for strategy in ["balanced", "packed", "distributed"] {
        for (nodes, per_domain) in [(3, 1), (40, 1), (300, 1), (90, 30), (400, 10)] {
            let mut list = equal_nodes(nodes, json!({"cpu": 8}));
            list.iter_mut()
                .enumerate()
                .for_each(|(index, node)| node["labels"] = json!({"rack": (index / per_domain).to_string()}));
            let fleet = Fleet::new(json!({"failureDomain": "rack", "strategy": strategy}), list);
            let placed = count(&fleet.forecast(json!({"workload": {"resources": {"cpu": 2}}})));
            assert_eq!(placed, (nodes - per_domain) * 4, "{strategy}, {nodes} nodes in domains of {per_domain}");
        }
    }
}

#[test]
fn plans_are_spread_while_there_is_room_and_gathered_once_it_is_tight() {
    let mut nodes = equal_nodes(300, json!({"cpu": 20}));
    nodes.iter_mut().zip(0..).for_each(|(node, index)| node["labels"] = json!({"rack": (index / 5).to_string()}));
    let mut fleet = Fleet::new(json!({"failureDomain": "rack", "strategy": "packed"}), nodes);
    let mut spares_after = |more: usize| {
        fleet.place(&json!({"resources": {"cpu": 2}, "count": more})).unwrap();
        let plans = fleet.snapshot().workloads.into_iter().map(|placed| placed.failover.unwrap());
        std::collections::BTreeSet::from_iter(plans).len()
    };
    // A rack has 50 workloads, and a node holds 10.
    assert!(spares_after(2_100) >= 25);
    let spares = spares_after(690);
    assert!(spares <= 12, "{spares} nodes hold the reserve");
}

#[test]
fn spread_plans_do_not_scatter_the_secondaries_of_many_mirrors() {
    let mut nodes = equal_nodes(300, json!({"cpu": 20}));
    nodes.iter_mut().zip(0..).for_each(|(node, index)| node["labels"] = json!({"rack": (index / 10).to_string()}));
    let mut fleet = Fleet::new(json!({"failureDomain": "rack"}), nodes);
    for _ in 0..150 {
        fleet.place(&json!({"resources": {"cpu": 2}, "count": 9})).unwrap();
        fleet.place(&json!({"resources": {"cpu": 2}, "recovery": "mirrored"})).unwrap();
    }
    // A rack has 50 workloads, and a node holds 10. Spread, they would go to 25 nodes or more.
    let plans = fleet.snapshot().workloads.into_iter().map(|placed| placed.failover.unwrap());
    let spares = std::collections::BTreeSet::from_iter(plans).len();
    assert!(spares < 25, "{spares} nodes hold the reserve");
}

#[test]
fn amounts_beyond_64_bits_fit_exactly() {
    let mut fleet = Fleet::new(json!({}), equal_nodes(2, json!({"disk": "30Ei"})));
    fleet.place(&json!({"resources": {"disk": "34587645138205409279999m"}})).unwrap();
    fleet.place(&json!({"resources": {"disk": "2m"}})).unwrap_err();
    fleet.place(&json!({"resources": {"disk": "1m"}})).unwrap();
    assert_eq!(fleet.snapshot().workloads.len(), 2);
}

#[test]
fn resources_that_come_and_go_do_not_pile_up() {
    let mut fleet = Fleet::new(json!({}), Vec::new());
    for round in 0..8 {
        let capacity: BTreeMap<_, _> =
            (0..100).map(|index| (format!("r{round}-{index}"), 4)).chain([("cpu".into(), 4)]).collect();
        fleet.report(json!({"nodes": equal_nodes(3, json!(capacity))})).unwrap();
        fleet.place(&json!({"resources": {"cpu": 1}})).unwrap();
    }
    assert_eq!(fleet.snapshot().workloads.len(), 8);
    assert!(fleet.pool.cluster(&CLUSTER).unwrap().engine().known_resource_count() < 400);
}

#[test]
fn packed_leaves_little_of_one_resource_without_the_other() {
    let (mut rng, mut offered, mut placed) = (Rng::with_seed(1), 0, 0);
    let sizes = [[64, 256], [96, 384], [96, 768], [128, 768]].repeat(25);
    let node = |(index, [cpu, memory]): (usize, &[u32; 2])| json!({"name": format!("n{index}"), "capacity": {"cpu": cpu, "memory": memory}});
    let policy = json!({"strategy": "packed", "failureDomain": "none"});
    let mut fleet = Fleet::new(policy, sizes.iter().enumerate().map(node).collect());
    let capacity: u32 = sizes.iter().map(|[cpu, _]| cpu).sum();
    while offered < capacity {
        let cpu = random::pick(&mut rng, &[1, 2, 3, 4, 8, 16]);
        let memory = cpu * random::pick(&mut rng, &[2, 4, 6, 8]);
        offered += cpu;
        placed += cpu * u32::from(fleet.place(&json!({"resources": {"cpu": cpu, "memory": memory}})).is_ok());
    }
    assert!(placed * 100 >= capacity * 98, "{placed} of {capacity} cores");
}

#[test]
fn packed_still_ranks_where_a_resource_is_vast_beside_its_use() {
    let mut nodes = equal_nodes(3, json!({"cpu": 100, "disk": "4Ei"}));
    nodes[1]["workloads"] = json!([{"name": "tiny", "resources": {"cpu": 50, "disk": "1m"}}]);
    let mut fleet = Fleet::new(json!({"strategy": "packed"}), nodes);
    assert_eq!(fleet.place(&json!({"resources": {"cpu": 1}})).unwrap().placements[0].node, "n1");
}

#[test]
fn an_evacuation_plan_that_has_been_overtaken_changes_nothing() {
    let vm = |name| json!({"name": name, "resources": {"cpu": 6}});
    let node = |name, workloads| json!({"name": name, "capacity": {"cpu": 10}, "workloads": workloads});
    let mut fleet = Fleet::new(json!({"failureDomain": "none"}), vec![node("a", vec![vm("vm")]), node("b", vec![])]);
    let remove = Selection { nodes: vec!["a".into()], ..Selection::default() };
    let plan =
        fleet.pool.fork(None, crate::pool::Sight::ALL).unwrap().plan_evacuation(&CLUSTER, &remove, &Default::default());
    let (plan, taken) = (plan.unwrap(), fleet.place(&vm("rival")).unwrap());
    let try_plan = |fleet: &mut Fleet| {
        fleet.pool.evacuate_as_planned(
            &CLUSTER,
            &crate::pool::Evacuation { remove: remove.clone(), partial: true, ..Default::default() },
            &plan,
            &fleet.context(),
        )
    };
    let before = fleet.snapshot().workloads;
    assert_eq!((try_plan(&mut fleet).unwrap(), fleet.snapshot().workloads), (None, before));
    fleet.pool.release(&taken.id, 0).unwrap();
    assert_eq!(try_plan(&mut fleet).unwrap().unwrap().moves[0].to, "b");
}
