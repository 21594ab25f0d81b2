//! Clusters so large that nodes are sampled and a search is short.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Fleet, count, random};
use crate::verify;

const NODES: usize = 2_400;

fn nodes(per_domain: usize, capacity: impl Fn(usize) -> Value) -> Vec<Value> {
    let node = |index: usize| json!({"name": format!("n{index}"), "labels": {"rack": (index / per_domain).to_string()}, "capacity": capacity(index)});
    (0..NODES).map(node).collect()
}

#[test]
fn equal_workloads_come_within_a_hundredth_of_the_bound() {
    for strategy in ["balanced", "packed", "distributed"] {
        for per_domain in [1, 40, 800] {
            let policy = json!({"failureDomain": "rack", "strategy": strategy});
            let fleet = Fleet::new(policy, nodes(per_domain, |_| json!({"cpu": 8})));
            let forecast = fleet.forecast(json!({"workload": {"resources": {"cpu": 2}}, "includeSnapshot": true}));
            let (placed, bound) = (count(&forecast), (NODES - per_domain) * 4);
            assert!(placed <= bound && placed * 100 >= bound * 99, "{strategy}, by {per_domain}: {placed} of {bound}");
            assert_eq!(verify::audit(&forecast.snapshots[0]).broken_promises, Vec::<String>::new());
        }
    }
}

#[test]
fn a_resource_that_few_nodes_have_is_filled_to_its_bound() {
    let fleet = Fleet::new(json!({}), nodes(1, |index| json!({"cpu": 64, "gpu": if index % 20 == 0 { 4 } else { 0 }})));
    assert_eq!(count(&fleet.forecast(json!({"workload": {"resources": {"cpu": 1, "gpu": 1}}}))), (NODES / 20 - 1) * 4);
}

#[test]
fn a_workload_that_is_tied_to_a_spare_has_its_plans_moved() {
    let mut fleet = Fleet::new(json!({}), nodes(1, |_| json!({"cpu": 8})));
    let placed = fleet.place(&json!({"count": 200, "resources": {"cpu": 5}})).unwrap();
    let spare = placed.placements[0].failover.clone().unwrap();
    assert!(placed.placements.iter().filter(|it| it.failover.as_ref() == Some(&spare)).count() > 100);
    fleet.place(&json!({"nodes": [spare], "resources": {"cpu": 5}})).unwrap();
    assert!(fleet.snapshot().workloads.iter().all(|it| it.failover.as_ref().is_some_and(|node| *node != spare)));
}

#[test]
fn mixed_work_keeps_the_promise_up_to_the_last_refusal() {
    for (seed, domain) in [(0, "node"), (1, "rack")] {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(json!({"failureDomain": domain}), random::nodes(&mut rng, 3_000));
        let mut refused = 0;
        while refused < 500 {
            let mut workload = random::workload(&mut rng);
            workload["resources"]["memory"] = json!(rng.u32(6..14));
            refused += usize::from(fleet.place(&workload).is_err());
        }
        let snapshot = fleet.snapshot();
        assert!(fleet.is_redundant() && verify::audit(&snapshot).overloads.is_empty(), "{domain}");
        assert!(snapshot.workloads.len() > 2_000, "{domain}: {}", snapshot.workloads.len());
    }
}

#[test]
fn a_spare_for_thousands_takes_a_workload_that_disturbs_one_plan() {
    let mut list = nodes(1, |index| json!({"cpu": ([100, 10, 5].get(index).unwrap_or(&1))}));
    for (index, node) in list.iter_mut().enumerate().skip(2) {
        node["workloads"] = json!([{"name": format!("w{index}"), "resources": node["capacity"]}]);
    }
    let mut fleet = Fleet::new(json!({}), list);
    fleet.place(&json!({"resources": {"cpu": 97}, "recovery": "none"})).unwrap();
    assert_eq!(fleet.snapshot().workloads.iter().filter(|it| it.failover.as_deref() == Some("n1")).count(), 1);
}
