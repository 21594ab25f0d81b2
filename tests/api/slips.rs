//! A slip, or a report that says little, destroys nothing.

use serde_json::{Value, json};

use crate::{
    each, ledger,
    support::{Api, Reply, Server, node, node_with, sized, with, work},
};

fn update(api: &Api, nodes: Value) -> Reply {
    api.post("/v1/usage-reports", json!({"clusterId": "c", "partial": true, "nodes": nodes}))
}

#[test]
fn a_key_that_is_close_to_an_absent_one_is_refused_with_the_suggestion() {
    let api = Server::start();
    let revision = api.report([node("a", 8, &[1]), node("b", 8, &[])])["revision"].clone();
    let on_node = |fields| json!({"nodes": [node("a", 8, &[]), with(json!({"name": "b"}), fields)]});
    let on_workload = |fields| on_node(json!({"workloads": [with(work("w", 1), fields)]}));
    let cases = [
        (json!({"Partial": true, "nodes": []}), "Partial", "partial"),
        (json!({"parital": true, "partial": null, "nodes": []}), "parital", "partial"),
        (json!({"report_tme": "2026-01-01T00:00:00Z"}), "report_tme", "reportTime"),
        (json!({"policy": {"failure_domian": "rack"}}), "policy.failure_domian", "failureDomain"),
        (on_node(json!({"stat": "offline"})), "nodes[1].stat", "state"),
        (on_node(json!({"Workloads": []})), "nodes[1].Workloads", "workloads"),
        (on_node(json!({"taints": [{"key": "k", "efect": "NoSchedule"}]})), "nodes[1].taints[0].efect", "effect"),
        (on_workload(json!({"recovry": "none"})), "nodes[1].workloads[0].recovry", "recovery"),
        (on_workload(json!({"server": {"adress": "x"}})), "nodes[1].workloads[0].server.adress", "address"),
    ];
    for (fields, field, meant) in cases {
        let problem = api.post("/v1/usage-reports", with(json!({"clusterId": "c"}), fields)).problem(422, "invalid");
        assert_eq!(problem["field"], field);
        assert!(problem["detail"].as_str().unwrap().contains(&format!("`{meant}`")), "{problem}");
    }
    assert_eq!(api.get("/v1/clusters/c").expect(200)["revision"], revision);

    let harmless = with(
        on_workload(json!({"zone": "z", "names": [], "labels": {"Partial": "1"}})),
        json!({"cluster_id": "c", "clusterIds": 1}),
    );
    assert_eq!(api.post("/v1/usage-reports", harmless).expect(200)["warnings"].as_array().unwrap().len(), 3);
}

#[test]
fn a_queue_that_is_close_to_a_configured_one_does_not_escape_its_quota() {
    let api = Server::start();
    api.report([node("a", 64, &[]), node("b", 64, &[])]);
    api.call("PUT", "/v1/pools/default/queues/research", json!({"max": {"memory": 4}})).expect(200);
    let queued = |queue| with(work("w", 8), json!({"queue": queue}));
    for queue in ["Research", "reserch", "researchs1"] {
        assert!(api.place(queued(queue)).problem(422, "invalid")["detail"].as_str().unwrap().contains("\"research\""));
        api.post("/v1/forecasts", json!({"queue": queue, "workload": sized(8)})).problem(422, "invalid");
    }
    let warnings = update(&api, json!([node_with("a", 64, [queued("reseach")])])).expect(200)["warnings"].to_string();
    assert!(warnings.contains("research"), "{warnings}");
    api.call("PUT", "/v1/pools/default/queues/research2", json!({})).expect(200);
    for queue in ["research2", "marketing"] {
        api.place(with(sized(8), json!({"queue": queue}))).expect(201);
    }
}

#[test]
fn an_entry_without_a_capacity_and_a_server_keep_what_they_leave_out() {
    let api = Server::start();
    let server = json!({"state": "Starting", "address": "192.0.2.7", "ports": [7777]});
    let described = json!({"group": "amd", "labels": {"rack": "r1"}, "baseline": {"memory": 1}, "taints": [{"key": "k", "effect": "PreferNoSchedule"}]});
    let nodes = [node_with("a", 8, [with(work("game", 4), json!({"server": server}))]), node("b", 8, &[])];
    api.report(nodes.map(|node| with(node, described.clone())));
    let before = ledger(&api, "a");
    update(&api, json!([{"name": "a", "workloads": [{"name": "game", "server": {"state": "Ready"}}]}])).expect(200);
    let claim = api.post("/v1/claims", json!({})).expect(201);
    assert_eq!([&claim["address"], &claim["ports"]], [&server["address"], &server["ports"]]);

    update(&api, json!([{"name": "a", "state": "offline"}])).expect(200);
    let after = ledger(&api, "a");
    assert_eq!(
        after,
        with(before, json!({"state": "offline", "uncoveredCount": 1, "reportedAt": after["reportedAt"]}))
    );
    assert_eq!(each(&api, "failoverNode"), json!({"game": "b"}));
    update(&api, json!([node("b", 9, &[])])).expect(200);
    assert_eq!(ledger(&api, "b")["group"], "default");
}

#[test]
fn what_armada_has_less_than_nothing_of_counts_as_nothing() {
    let api = Server::start();
    let report = |field: &str, gpus: Value| {
        api.post(
            "/v1/usage-reports",
            json!({"clusterId": "c", "nodeTypeUsageReports": [{field: {"cpu": "7", "gpu": gpus}}]}),
        )
    };
    for gpus in [json!("-1"), json!(-1), json!({"string": "-500m"})] {
        report("availableCapacity", gpus.clone()).expect(200);
        assert_eq!(api.get("/v1/clusters/c").expect(200)["available"], json!({"cpu": "7"}));
        report("capacity", gpus).problem(422, "invalid");
    }
    report("availableCapacity", json!("-x")).problem(422, "invalid");
}

#[test]
fn quota_left_is_the_hard_limit_where_headroom_is_a_guide() {
    let api = Server::start();
    api.report([node("a", 10, &[]), node("b", 10, &[])]);
    api.call("PUT", "/v1/pools/default/queues/default", json!({"max": {"memory": 13}})).expect(200);
    let place = |memory| api.place(with(sized(memory), json!({"recovery": "none"})));
    let queue = place(10).expect(201)["queues"][0].clone();
    assert_eq!([&queue["headroom"], &queue["quotaLeft"]], [&json!({}), &json!({"memory": "3"})]);
    place(4).problem(409, "quota_exceeded");
    assert_eq!(place(3).expect(201)["queues"][0]["quotaLeft"], json!({"memory": "0"}));
}
