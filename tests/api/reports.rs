use serde_json::{Value, json};

use crate::{
    each, ledger,
    support::{Server, eventually, node, node_with, sized, with, work},
    uncovered,
};

const REPORTS: &str = "/v1/usage-reports";

fn partial(nodes: &[Value]) -> Value {
    json!({"clusterId": "c", "partial": true, "nodes": nodes})
}

#[test]
fn node_types_are_added_up_and_override_the_legacy_fields() {
    let api = Server::start();
    let queue = |cpu: &str, pods: Value| json!({"name": "q", "resources": {"cpu": cpu}, "resources_used": {"cpu": "1n"}, "count_of_pods_by_phase": {"Running": pods}});
    let report = json!({
        "cluster_id": "c", "pool": "", "report_time": "0001-01-01T00:00:00Z", "cluster_capacity": {"cpu": 999},
        "node_type_usage_reports": [
            {"capacity": {"cpu": 10}, "available_capacity": {"cpu": "7500m"}, "cordoned_usage": {"cpu": 1}, "queues": [queue("2", json!(1))]},
            {"capacity": {"cpu": {"string": "6"}}, "available_capacity": null, "totalNodes": 1, "queues": [queue("500m", json!("2"))]},
        ],
    });
    let reply = api.post(REPORTS, report).expect(200);
    assert_eq!((&reply["pool"], &reply["warnings"]), (&json!("default"), &json!([])));
    let cluster = api.get("/v1/clusters/c").expect(200);
    assert_eq!(
        [&cluster["capacity"]["cpu"], &cluster["available"]["cpu"], &cluster["allocated"]["cpu"]],
        ["16", "8500m", "2500m"]
    );
    assert_eq!(
        (&cluster["queues"][0]["used"], &cluster["queues"][0]["podsByPhase"]),
        (&json!({"cpu": "2m"}), &json!({"Running": 3}))
    );
    api.place(sized(1)).problem(409, "no_nodes");

    api.post(REPORTS, json!({"clusterId": "d", "pool": "other", "clusterCapacity": {"cpu": 4, "disk": "30Ei"}}))
        .expect(200);
    assert_eq!(api.get("/v1/capacity").expect(200)["capacity"], json!({"cpu": "20", "disk": "30Ei"}));
}

#[test]
fn totals_from_nodes_follow_state_groups_and_overcommit() {
    let api = Server::start();
    api.report([
        with(node("a", 8, &[5]), json!({"state": "cordoned"})),
        with(node("b", 8, &[]), json!({"baseline": {"memory": 1}})),
        node("d", 10, &[]),
        with(node("e", 4, &[]), json!({"group": "annex"})),
        with(node("f", 50, &[]), json!({"state": "offline"})),
    ]);
    let totals = || {
        ["capacity", "available", "loadLine"].map(|key| api.get("/v1/clusters/c").expect(200)[key]["memory"].clone())
    };
    assert_eq!(totals(), ["80", "26", "12"]);
    api.set_policy(json!({"overcommit": {"memory": 2}}));
    assert_eq!(totals(), ["80", "26", "20"]);
    api.set_policy(json!({"failureDomain": "none"}));
    assert_eq!(totals(), ["80", "26", "26"]);
}

#[test]
fn a_cluster_keeps_its_pool_until_it_is_deleted() {
    let api = Server::start();
    api.report([node("a", 8, &[])]);
    let elsewhere = json!({"clusterId": "c", "pool": "other", "nodes": [node("z", 8, &[])]});
    api.post(REPORTS, elsewhere.clone()).problem(409, "pool_mismatch");
    api.get("/v1/pools/other").problem(404, "not_found");
    api.delete("/v1/clusters/c").expect(200);
    api.get("/v1/clusters/c").problem(404, "not_found");
    api.post(REPORTS, elsewhere).expect(200);
    assert_eq!(ledger(&api, "z")["name"], "z");
    assert_eq!(api.get("/v1/pools").expect(200)["items"].as_array().unwrap().len(), 1);
}

#[test]
fn report_times_are_compared_per_node_when_partial() {
    let api = Server::start();
    let at = |minute: u32, report: Value| {
        api.post(REPORTS, with(report, json!({"reportTime": format!("2024-03-02T09:{minute:02}:00Z")})))
    };
    let full = json!({"clusterId": "c", "nodes": [node("a", 8, &[]), node("b", 8, &[])]});
    at(10, full.clone()).expect(200);
    at(30, partial(&[node("a", 8, &[])])).expect(200);
    at(20, partial(&[node("b", 8, &[])])).expect(200);
    at(20, partial(&[node("a", 8, &[])])).problem(409, "stale_report");
    at(25, full.clone()).problem(409, "stale_report");
    let future = api.post(REPORTS, with(full, json!({"reportTime": "2999-01-01T00:00:00Z"}))).problem(422, "invalid");
    assert_eq!(future["field"], "reportTime");
}

#[test]
fn a_workload_is_charged_once_from_reservation_to_exit() {
    let api = Server::start();
    let queue = || {
        ["allocated", "reserved"].map(|key| api.get("/v1/pools/default/queues/q").expect(200)[key]["memory"].clone())
    };
    api.report([node("a", 8, &[]), node("b", 8, &[])]);
    let id = api.place(with(work("ns/w", 4), json!({"queue": "q", "nodes": ["a"], "labels": {"x": "y"}}))).expect(201)
        ["id"]
        .clone();
    api.report([node("a", 8, &[]), node("b", 8, &[])]);
    assert_eq!(queue(), ["4", "4"]);

    api.report([node("a", 8, &[]), node_with("b", 8, [work("ns/w", 5)])]);
    let seen = api.get("/v1/clusters/c/workloads/ns%2Fw").expect(200);
    assert_eq!(
        [&seen["node"], &seen["failoverNode"], &seen["status"], &seen["labels"]["x"]],
        ["b", "a", "running", "y"]
    );
    let allocation = format!("/v1/allocations/{}", id.as_str().unwrap());
    api.delete(&allocation).expect(200);
    assert_eq!(queue(), [json!("5"), Value::Null]);
    api.place(work("ns/w", 1)).problem(409, "name_taken");

    api.report([node("a", 8, &[]), json!({"name": "b", "capacity": {"memory": 8}})]);
    assert_eq!(each(&api, "status"), json!({"ns/w": "running"}), "a node that does not track workloads drops none");
    api.report([node("a", 8, &[]), node("b", 8, &[])]);
    assert_eq!(queue(), [Value::Null, Value::Null]);
    api.get(&allocation).problem(404, "not_found");
}

#[test]
fn only_a_report_that_lists_its_node_expires_a_reservation() {
    let api = Server::start();
    api.report([node("a", 8, &[]), node("b", 8, &[])]);
    for (name, on) in [("first", "a"), ("second", "b")] {
        api.post(
            "/v1/allocations",
            json!({"ttlSeconds": 1, "workloads": [with(work(name, 2), json!({"nodes": [on]}))]}),
        )
        .expect(201);
    }
    eventually("the later reservation's end", || {
        api.post(REPORTS, partial(&[node("b", 8, &[])])).expect(200);
        (!api.verified().contains_key("second")).then_some(())
    });
    api.report([node("b", 8, &[])]);
    assert_eq!(
        (ledger(&api, "a")["state"].clone(), uncovered(&api)),
        (json!("offline"), json!({"first": "displaced"}))
    );
    api.report([node("a", 8, &[]), node("b", 8, &[])]);
    assert!(api.verified().is_empty());
}

#[test]
fn a_migrating_workload_is_where_it_was_expected_until_that_copy_goes() {
    let api = Server::start();
    let with_vm = |name| node_with(name, 8, [work("vm", 3)]);
    api.report([node("a", 8, &[]), with_vm("b"), node("d", 8, &[])]);
    assert!(api.post(REPORTS, partial(&[with_vm("a")])).expect(200)["warnings"][0].as_str().unwrap().contains("vm"));
    assert_eq!(
        (each(&api, "node"), ledger(&api, "a")["baseline"].clone()),
        (json!({"vm": "b"}), json!({"memory": "3"}))
    );
    api.post(REPORTS, partial(&[node("b", 8, &[])])).expect(200);
    assert_eq!((each(&api, "node"), ledger(&api, "a")["used"].clone()), (json!({"vm": "a"}), json!({"memory": "3"})));
}

#[test]
fn a_released_workload_on_a_dead_node_gives_its_room_back_for_good() {
    let api = Server::start();
    api.report([node("a", 8, &[]), node("b", 8, &[])]);
    let id = api.place(with(work("w", 6), json!({"nodes": ["a"]}))).expect(201)["id"].clone();
    let dead = [with(node_with("a", 8, [work("w", 6)]), json!({"state": "offline"})), node("b", 8, &[])];
    api.report(dead.clone());
    assert_eq!(ledger(&api, "b")["failoverReserve"], json!({"memory": "6"}));
    api.delete(&format!("/v1/allocations/{}", id.as_str().unwrap())).expect(200);
    assert_eq!(api.report(dead)["redundant"], true);
    api.place(with(sized(8), json!({"recovery": "none"}))).expect(201);
}

#[test]
fn two_dead_nodes_are_not_promised_the_same_room() {
    let api = Server::start();
    let dead = |name| with(node(name, 8, &[6]), json!({"state": "offline"}));
    api.report([node("a", 8, &[6]), node("b", 8, &[6]), node("d", 8, &[])]);
    api.report([dead("a"), dead("b"), node("d", 8, &[])]);
    assert_eq!(each(&api, "failoverNode"), json!({"a0": "d", "b0": null}));
    api.report([dead("a"), dead("b"), node("d", 8, &[]), node("e", 8, &[])]);
    assert_eq!(each(&api, "failoverNode"), json!({"a0": "d", "b0": "e"}));
}

#[test]
fn a_mirror_needs_its_secondary_and_keeps_it_in_the_cluster() {
    let api = Server::start();
    let mirror = json!({"name": "m", "recovery": "mirrored", "resources": {"memory": 2}, "replicated": ["memory"]});
    let on_a = |workload: Value| json!({"clusterId": "c", "nodes": [node_with("a", 8, [workload]), node("b", 8, &[])]});
    for secondary in [Value::Null, json!("a"), json!("nowhere")] {
        let problem =
            api.post(REPORTS, on_a(with(mirror.clone(), json!({"failoverNode": secondary})))).problem(422, "invalid");
        assert_eq!(problem["field"], "nodes[0].workloads[0].failoverNode");
    }
    api.post(REPORTS, on_a(with(mirror.clone(), json!({"failoverNode": "b"})))).expect(200);
    assert_eq!(ledger(&api, "b")["used"], json!({"memory": "2"}));
    api.report([node_with("a", 8, [mirror])]);
    assert_eq!(
        (ledger(&api, "b")["state"].clone(), uncovered(&api)),
        (json!("offline"), json!({"m": "no_eligible_node"}))
    );
}

#[test]
fn a_hint_is_kept_if_it_holds() {
    let api = Server::start();
    for (hint, expected) in [("d", "d"), ("b", "b"), ("small", "b"), ("nowhere", "b")] {
        let hinted = with(work("w", 4), json!({"failoverNode": hint}));
        api.report([node_with("a", 8, [hinted]), node("b", 8, &[]), node("d", 8, &[]), node("small", 2, &[])]);
        assert_eq!(each(&api, "failoverNode"), json!({"w": expected}));
    }
}

#[test]
fn a_stale_cluster_takes_nothing_and_leaves_the_totals_but_not_the_queues() {
    let api = Server::start();
    api.report([node("a", 8, &[2]), node("b", 8, &[])]);
    api.set_policy(json!({"staleAfterSeconds": 1}));
    eventually("staleness", || (api.get("/v1/clusters/c").expect(200)["stale"] == true).then_some(()));
    api.place(sized(1)).problem(409, "stale_cluster");
    api.post("/v1/claims", json!({})).problem(409, "stale_cluster");
    let pool = api.get("/v1/pools/default").expect(200);
    assert_eq!((&pool["capacity"], &pool["queues"][0]["allocated"]), (&json!({}), &json!({"memory": "2"})));
}

#[test]
fn lists_page_in_name_order() {
    let api = Server::start();
    api.report(["ü", "b c", "a/x", "d", "a"].map(|name| node(name, 8, &[])));
    let (mut names, mut query) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/v1/clusters/c/nodes?limit=2{query}")).expect(200);
        names.extend(page["items"].as_array().unwrap().iter().map(|item| item["name"].clone()));
        let Some(cursor) = page["next"].as_str() else { break };
        query = format!("&cursor={cursor}");
    }
    assert_eq!(names, ["a", "a/x", "b c", "d", "ü"]);
}

#[test]
fn a_copy_that_takes_over_is_what_its_own_line_said() {
    let mut api = Server::start();
    let game = |state: &str, address: &str| {
        with(work("g", 1), json!({"recovery": "none", "server": {"state": state, "address": address}}))
    };
    let pinned = with(work("w", 1), json!({"recovery": "restart", "nodeSelector": {"only": "here"}}));
    api.report([
        node_with("a", 8, [game("Ready", "old"), with(work("w", 1), json!({"recovery": "none"}))]),
        node("b", 8, &[]),
    ]);
    api.post(REPORTS, partial(&[node_with("b", 8, [game("Allocated", "new"), pinned])])).expect(200);
    api.restart();
    api.report([node("a", 8, &[]), json!({"name": "b", "capacity": {"memory": 9}})]);
    api.post("/v1/claims", json!({})).problem(409, "none_ready");
    assert_eq!(
        (uncovered(&api), &api.verified()["g"]["server"]["address"]),
        (json!({"w": "no_eligible_node"}), &json!("new"))
    );
    assert_eq!(ledger(&api, "b")["free"], json!({"memory": "7"}));
}

#[test]
fn cover_that_is_withdrawn_makes_room_for_the_uncovered() {
    let api = Server::start();
    let on_a = || node_with("a", 10, [work("big", 4), work("small", 1)]);
    api.report([on_a(), node("b", 4, &[])]);
    assert_eq!(uncovered(&api), json!({"small": "no_room"}));
    api.report([on_a(), node_with("b", 4, [with(work("agent", 2), json!({"recovery": "none"}))])]);
    assert_eq!(uncovered(&api), json!({"big": "no_room"}));
}

#[test]
fn a_snapshot_keeps_the_same_workloads_covered_when_not_all_can_be() {
    let (api, other) = (Server::start(), Server::start());
    let mirror = with(work("m", 4), json!({"recovery": "mirrored", "failoverNode": "b"}));
    api.report([node_with("a", 10, [work("r", 4)]), node("b", 4, &[])]);
    api.report([node_with("a", 10, [work("r", 4), mirror]), node("b", 4, &[])]);
    other.post(REPORTS, api.get("/v1/clusters/c/snapshot").expect(200)).expect(200);
    assert_eq!([uncovered(&api), uncovered(&other)], [json!({"m": "no_room"}), json!({"m": "no_room"})]);
}
