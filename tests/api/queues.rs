use serde_json::{Value, json};

use crate::{
    race, statuses,
    support::{Api, Reply, Server, node, node_with, sized, with, work},
};

fn path(queue: &str) -> String {
    format!("/v1/pools/default/queues/{queue}")
}

fn put(api: &Api, queue: &str, settings: Value) -> Reply {
    api.call("PUT", &path(queue), settings)
}

fn in_queue(workload: Value, queue: &str) -> Value {
    with(workload, json!({"queue": queue}))
}

#[test]
fn an_ancestors_limit_binds_placements_resizes_and_forecasts() {
    let api = Server::start();
    put(&api, "org", json!({"max": {"memory": 10}})).expect(200);
    api.report([node("a", 64, &[]), node("b", 64, &[])]);
    for name in ["x", "y"] {
        put(&api, name, json!({"parent": "org", "max": {"memory": 8}})).expect(200);
    }
    let both = json!({"workloads": [in_queue(sized(6), "x"), in_queue(sized(6), "y")]});
    let refusal = api.post("/v1/allocations", both).problem(409, "quota_exceeded");
    assert_eq!([&refusal["queue"], &refusal["resource"]], ["org", "memory"]);
    api.place(in_queue(work("w", 7), "y")).expect(201);
    assert_eq!(api.get(&path("x")).expect(200)["headroom"], json!({"memory": "3"}));
    assert_eq!(api.get(&path("org")).expect(200)["allocated"], json!({"memory": "7"}));
    assert_eq!(api.call("PATCH", "/v1/clusters/c/workloads/w", sized(9)).problem(409, "quota_exceeded")["queue"], "y");
    let forecast = api.post("/v1/forecasts", json!({"queue": "x", "workload": sized(1)})).expect(200);
    assert_eq!((&forecast["count"], &forecast["reasons"][0]["queue"]), (&json!(3), &json!("org")));

    assert_eq!(put(&api, "org", json!({"max": {"memory": 1}})).expect(200)["headroom"], json!({}));
    assert_eq!(api.verified().len(), 1, "a lower limit evicts nothing");
    put(&api, "y", json!({})).expect(200);
    assert_eq!(api.get(&path("org")).expect(200)["allocated"], json!({}), "usage follows a queue to its new place");
}

#[test]
fn zero_forbids_a_resource_and_pod_slots_can_be_limited() {
    let api = Server::start();
    api.report(["a", "b"].map(|name| json!({"name": name, "capacity": {"memory": 64, "gpu": 4, "pods": 10}})));
    assert_eq!(
        put(&api, "default", json!({"max": {"gpu": 0, "pods": 2}})).expect(200)["max"],
        json!({"gpu": "0", "pods": "2"})
    );
    assert_eq!(api.place(json!({"resources": {"gpu": 1}})).problem(409, "quota_exceeded")["resource"], "gpu");
    assert_eq!(api.place(with(sized(1), json!({"count": 3}))).problem(409, "quota_exceeded")["resource"], "pods");
    api.place(with(sized(1), json!({"count": 2}))).expect(201);
}

#[test]
fn a_quota_holds_across_clusters_under_a_race_and_counts_armadas_totals() {
    let api = Server::start();
    for cluster in ["x", "y"] {
        api.post("/v1/usage-reports", json!({"clusterId": cluster, "nodes": [node("a", 64, &[]), node("b", 64, &[])]}))
            .expect(200);
    }
    api.post("/v1/usage-reports", json!({"clusterId": "z", "queues": [{"name": "q", "resources": {"memory": 5}}]}))
        .expect(200);
    put(&api, "q", json!({"max": {"memory": 25}})).expect(200);
    let replies = race(50, |turn| {
        api.post("/v1/allocations", json!({"cluster": (["x", "y"][turn % 2]), "queue": "q", "workloads": [sized(1)]}))
    });
    assert_eq!(statuses(&replies), [(201, 20), (409, 30)]);
}

#[test]
fn fair_shares_divide_a_parents_among_the_siblings_that_hold_work() {
    let api = Server::start();
    api.report([
        node_with("a", 50, [in_queue(work("w", 10), "x"), in_queue(work("v", 5), "y"), in_queue(work("u", 5), "solo")]),
        node("b", 50, &[]),
    ]);
    put(&api, "org", json!({"weight": 3})).expect(200);
    for (name, weight) in [("x", 3), ("y", 1), ("idle", 4)] {
        put(&api, name, json!({"parent": "org", "weight": weight})).expect(200);
    }
    let shares =
        ["org", "solo", "x", "y", "idle"].map(|name| api.get(&path(name)).expect(200)["fairShare"].as_f64().unwrap());
    assert_eq!(shares, [0.75, 0.25, 0.5625, 0.1875, 0.375]);
    assert_eq!(api.get(&path("org")).expect(200)["share"], 0.15);
    assert_eq!(api.get("/v1/clusters/c").expect(200)["queues"][0]["podsByPhase"], json!({"Running": 2}));
}

#[test]
fn a_tree_that_makes_no_sense_is_refused() {
    let api = Server::start();
    put(&api, "top", json!({})).expect(200);
    put(&api, "child", json!({"parent": "top"})).expect(200);
    for (queue, settings, field) in [
        ("top", json!({"parent": "child"}), "parent"),
        ("top", json!({"parent": "top"}), "parent"),
        ("new", json!({"parent": "missing"}), "parent"),
        ("new", json!({"weight": 0}), "weight"),
        ("new", json!({"weight": -1}), "weight"),
    ] {
        assert_eq!(put(&api, queue, settings).problem(422, "invalid")["field"], field);
    }
    api.delete(&path("top")).problem(409, "queue_has_children");
    api.delete(&path("child")).expect(200);
    api.delete(&path("child")).problem(404, "not_found");
    api.delete(&path("top")).expect(200);
}
