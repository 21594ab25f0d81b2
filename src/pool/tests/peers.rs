//! Random commands on clusters whose workloads have rules about each other.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    CLUSTER, Fleet,
    random::{one_in, pick},
};
use crate::{
    model::{Cover, Verdict},
    verify, wire,
};

const APPS: [&str; 4] = ["web", "db", "cache", "queue"];

fn node(rng: &mut Rng, index: usize) -> Value {
    let mut labels = json!({"zone": pick(rng, &["a", "b", "c"]), "rack": pick(rng, &["r1", "r2", "r3", "r4"])});
    if one_in(rng, 10) {
        labels = json!({});
    }
    let taints = if one_in(rng, 10) { json!([{"key": "k", "effect": "NoSchedule"}]) } else { json!([]) };
    json!({"name": format!("n{index}"), "capacity": {"cpu": pick(rng, &[6, 10, 16])}, "labels": labels, "taints": taints})
}

fn workload(rng: &mut Rng) -> Value {
    let app = pick(rng, &APPS);
    let term = |rng: &mut Rng| {
        let app = if rng.bool() { app } else { pick(rng, &APPS) };
        json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": pick(rng, &[None, Some("zone"), Some("rack")])})
    };
    let mut scheduling = json!({"lifecycle": pick(rng, &["replaced", "fenced"])});
    let priority = pick(rng, &[0, 0, 10]);
    for rule in ["podAntiAffinity", "podAffinity"] {
        if one_in(rng, 6) {
            scheduling[rule] = json!([term(rng)]);
        }
    }
    if one_in(rng, 3) {
        let mut spread = term(rng);
        (spread["maxSkew"], spread["minDomains"]) = (json!(rng.u32(1..3)), json!(pick(rng, &[1, 1, 2, 3])));
        spread["nodeTaintsPolicy"] = json!(pick(rng, &["Honor", "Honor", "Ignore"]));
        scheduling["topologySpreadConstraints"] = json!([spread]);
    }
    if one_in(rng, 8) {
        scheduling["hostPorts"] = json!([{"port": rng.u16(80..82)}]);
    }
    let mut workload = json!({"resources": {"cpu": rng.u32(1..4)}, "labels": {"app": app}, "owner": app, "scheduling": scheduling, "priority": priority});
    if one_in(rng, 8) {
        let zone = json!({"key": "zone", "operator": "In", "values": [pick(rng, &["a", "b"])]});
        workload["volumes"] = json!([{"nodeAffinity": [{"matchExpressions": [zone]}]}]);
    }
    workload["failureDomain"] = json!(pick(rng, &["node", "policy", "policy", "policy"]));
    workload["recovery"] = json!(if one_in(rng, 8) { "none" } else { "restart" });
    workload
}

/// Returns how many of its workloads had cover at the end.
fn run(seed: u64) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let (count, kinds) = (rng.usize(4..10), Vec::from_iter((0..6).map(|_| workload(rng))));
    let nodes = Vec::from_iter((0..count).map(|index| node(rng, index)));
    let mut fleet = Fleet::new(json!({"failureDomain": pick(rng, &["node", "zone", "rack"])}), nodes);
    let mut allocations = Vec::new();
    for step in 0..40 {
        let (before, index) = (fleet.snapshot(), rng.usize(..count));
        let name = format!("n{index}");
        match rng.u32(..12) {
            0 => {
                let mut listed = node(rng, index);
                let mut own = pick(rng, &kinds);
                own["name"] = json!(format!("reported-{step}"));
                listed["workloads"] = json!([own]);
                fleet.report(json!({"partial": true, "nodes": [listed]})).unwrap();
            }
            1 => {
                let state = pick(rng, &["ready", "ready", "cordoned", "offline"]);
                fleet.report(json!({"partial": true, "nodes": [{"name": name, "state": state}]})).unwrap();
            }
            2 => _ = fleet.what_if(vec![name.into()]),
            3 | 4 if !allocations.is_empty() => {
                let id: crate::model::Name = allocations.swap_remove(rng.usize(..allocations.len()));
                _ = fleet.pool.release(&id, fleet.now);
            }
            _ => {
                let (id, mut request) = (fleet.context().id, pick(rng, &kinds));
                request["count"] = json!(rng.u32(1..4));
                let is_placed = fleet.place(&request).is_ok();
                let after = fleet.snapshot();
                let uncovered = |all: &crate::model::Snapshot| {
                    all.workloads.iter().filter(|it| matches!(it.cover, Cover::Uncovered(_))).count()
                };
                assert!(
                    uncovered(&after) <= uncovered(&before),
                    "seed {seed}, step {step}: a placement took cover away"
                );
                assert!(
                    verify::audit(&after).overloads.len() <= verify::audit(&before).overloads.len(),
                    "seed {seed}, step {step}"
                );
                allocations.extend(is_placed.then_some(id));
            }
        }
    }
    let end = fleet.snapshot();
    fleet.report(json!({"partial": true, "nodes": [], "recoveryBy": "scheduler"})).unwrap();
    let judgement = fleet.pool.judge(&CLUSTER).unwrap();
    let verdict = fleet.pool.cluster(&CLUSTER).unwrap().verdict(&judgement, 1, fleet.now);
    assert_eq!(verdict == Verdict::Down, end.workloads.iter().any(|it| it.cover == Cover::DISPLACED), "seed {seed}");
    let shown = |snapshot: crate::model::Snapshot| json!(wire::UsageReport::from(snapshot).nodes);
    assert_eq!(shown(fleet.snapshot()), shown(end.clone()), "seed {seed}: judging changed the cluster");
    end.workloads.iter().filter(|it| it.is_covered()).count()
}

#[test]
fn cover_holds_under_spread_affinity_ports_and_volumes() {
    let seeds = std::env::var("PLIMSOLL_TEST_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let covered: usize = (0..seeds).map(run).sum();
    assert!(covered as u64 > 5 * seeds, "{covered}");
}
