//! Small random clusters that use every feature of the model.

use fastrand::Rng;
use serde_json::{Value, json};

pub const QUEUES: [&str; 3] = ["shop", "search", "analytics"];

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u32(..choices.len() as u32) as usize].clone()
}

pub fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

pub fn policy(rng: &mut Rng) -> Value {
    json!({
        "failureDomain": pick(rng, &["node", "node", "node", "rack", "rack", "none"]),
        "strategy": pick(rng, &["balanced", "packed", "distributed"]),
        "overcommit": pick(rng, &[json!({}), json!({}), json!({"cpu": 1.5})]),
        "softOnFailover": pick(rng, &[json!([]), json!([]), json!([]), json!(["cpu"]), json!(["pods"])]),
        "whenDegraded": pick(rng, &["no-worse", "no-worse", "no-worse", "refuse"]),
    })
}

/// A ready node with no workloads.
pub fn node(rng: &mut Rng, name: &str) -> Value {
    json!({
        "name": name,
        "group": if one_in(rng, 8) { "annex" } else { "default" },
        "labels": {"rack": (!one_in(rng, 10)).then(|| pick(rng, &["r1", "r2", "r3"])), "ssd": pick(rng, &["yes", "no"])},
        "taints": one_in(rng, 8).then(|| json!([{"key": "special", "effect": "NoSchedule"}])),
        "capacity": {"cpu": rng.u32(8..20), "memory": rng.u32(12..32), "disk": rng.u32(10..30), "pods": one_in(rng, 3).then(|| rng.u32(3..9))},
        "baseline": {"memory": rng.u32(..2)},
        "workloads": [],
    })
}

pub fn size(rng: &mut Rng) -> Value {
    json!({"cpu": rng.u32(..5), "memory": rng.u32(1..8), "disk": rng.u32(..5), "pods": one_in(rng, 30).then(|| rng.u32(..3))})
}

/// A workload without a name.
pub fn workload(rng: &mut Rng) -> Value {
    let apart = json!([{"key": pick(rng, &["web", "db"]), "topologyKey": pick(rng, &[None, None, Some("rack")])}]);
    json!({
        "resources": size(rng),
        "queue": pick(rng, &QUEUES),
        "recovery": pick(rng, &["restart", "restart", "restart", "restart", "mirrored", "none"]),
        "nodeSelector": one_in(rng, 8).then(|| json!({"ssd": "yes"})),
        "nodeAffinity": one_in(rng, 12).then(|| json!([{"matchExpressions": [{"key": "rack", "operator": pick(rng, &["In", "NotIn"]), "values": ["r1", "r2"]}]}])),
        "tolerations": one_in(rng, 3).then(|| json!([{"key": "special", "operator": "Exists"}])),
        "antiAffinity": one_in(rng, 5).then_some(apart),
        "server": one_in(rng, 6).then(|| json!({"state": "Ready"})),
    })
}

/// This and the next three add devices, preemption, seats and failover by itself.
pub fn rich_policy(rng: &mut Rng) -> Value {
    let mut policy = policy(rng);
    policy["autoFailover"] = json!(one_in(rng, 3));
    policy["failures"] = json!(if one_in(rng, 8) { 2 } else { 1 });
    policy["devices"] = if one_in(rng, 8) { json!([]) } else { json!(["gpu"]) };
    policy
}

pub fn rich_node(rng: &mut Rng, name: &str) -> Value {
    let mut node = node(rng, name);
    (node["capacity"]["gpu"], node["baseline"]["gpu"]) = (json!(rng.u32(..4)), json!(u32::from(one_in(rng, 12))));
    node
}

pub fn rich_nodes(rng: &mut Rng, count: u32) -> Vec<Value> {
    (0..count).map(|index| rich_node(rng, &format!("n{index}"))).collect()
}

pub fn rich_workload(rng: &mut Rng) -> Value {
    let mut workload = workload(rng);
    workload["resources"]["gpu"] = json!(pick(rng, &["0", "0", "0", "200m", "300m", "500m", "700m", "1", "2"]));
    if one_in(rng, 5) {
        (workload["preemptible"], workload["recovery"], workload["priority"]) =
            (json!(true), Value::Null, json!(rng.i32(..3) % 3));
    }
    if workload["server"].is_object() {
        workload["server"]["counters"] = json!({"seats": {"count": rng.u32(..3), "capacity": 4}});
    }
    workload
}

pub fn nodes(rng: &mut Rng, count: u32) -> Vec<Value> {
    (0..count).map(|index| node(rng, &format!("n{index}"))).collect()
}
