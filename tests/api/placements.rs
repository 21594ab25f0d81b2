use serde_json::{Value, json};

use crate::{
    each, ledger, race, reasons, statuses,
    support::{Server, node, node_with, postgres::fresh_database, sized, with, work},
    uncovered,
};

const ALLOCATIONS: &str = "/v1/allocations";

#[test]
fn a_refusal_counts_every_node_once_and_gives_numbers() {
    let api = Server::start();
    let blue = |node: Value| with(node, json!({"labels": {"team": "blue"}}));
    let apart = json!({"antiAffinity": [{"key": "web"}], "recovery": "none"});
    api.report([
        with(node("down", 8, &[]), json!({"state": "offline"})),
        node("other", 1, &[]),
        blue(with(node("tainted", 1, &[]), json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}))),
        blue(node_with("taken", 8, [with(work("twin", 1), apart)])),
        blue(node("small", 3, &[])),
        blue(node("alone", 8, &[])),
    ]);
    let request = with(work("w", 4), json!({"nodeSelector": {"team": "blue"}, "antiAffinity": [{"key": "web"}]}));
    let expected = json!({"state": 1, "selector": 1, "taint": 1, "anti_affinity": 1, "memory": 1, "failover": 1});
    assert_eq!(reasons(api.place(request.clone())), expected);
    let refusal = api.place(request).body;
    assert_eq!((&refusal["proven"], &refusal["workload"]), (&json!(true), &json!("w")));
    assert!(
        refusal["detail"].as_str().unwrap().contains("1 lacks memory (needs 4, most free is 3 on small)"),
        "{refusal}"
    );
    assert_eq!(
        reasons(api.place(json!({"resources": {"unheard-of": 1}}))),
        json!({"state": 1, "taint": 1, "unheard-of": 4})
    );
}

#[test]
fn the_reserve_is_kept_from_all_but_an_emergency() {
    let api = Server::start();
    api.report([node("a", 8, &[8]), node("b", 8, &[])]);
    assert_eq!(reasons(api.place(with(sized(1), json!({"recovery": "none"})))), json!({"memory": 1, "failover": 1}));
    let forced = api.post(ALLOCATIONS, json!({"ignoreFailover": true, "workloads": [work("urgent", 1)]})).expect(201);
    assert!(forced["warnings"].to_string().contains("a0 has lost its failover node"), "{forced}");
    assert_eq!(uncovered(&api), json!({"a0": "no_room", "urgent": "no_room"}));
    api.post(ALLOCATIONS, json!({"ignoreFailover": true, "workloads": [sized(8)]})).problem(409, "refused");
    api.delete(&format!("{ALLOCATIONS}/{}", forced["id"].as_str().unwrap())).expect(200);
    assert_eq!(uncovered(&api), json!({}), "the room that appears goes to the uncovered at once");
}

#[test]
fn a_degraded_group_warns_or_refuses_and_leaves_the_others_alone() {
    let api = Server::start();
    let annex = |name| with(node(name, 4, &[]), json!({"group": "annex"}));
    api.report([node("a", 8, &[6]), node("b", 8, &[6]), annex("d"), annex("e")]);
    let on = |node: &str| api.place(with(sized(1), json!({"nodes": [node]})));
    assert!(on("a").expect(201)["warnings"][0].as_str().unwrap().contains("degraded"));
    api.set_policy(json!({"whenDegraded": "refuse"}));
    assert_eq!(reasons(on("a")), json!({"selector": 3, "degraded": 1}));
    assert_eq!(on("d").expect(201)["warnings"], json!([]));
}

#[test]
fn a_node_without_the_label_is_its_own_domain_with_a_warning() {
    let api = Server::start();
    let rack = |name| with(node(name, 8, &[4]), json!({"labels": {"rack": "r1"}}));
    api.report([rack("a"), rack("b"), node("loose", 4, &[])]);
    assert!(api.set_policy(json!({"failureDomain": "rack"}))["warnings"][0].as_str().unwrap().contains("loose"));
    assert_eq!(uncovered(&api).as_object().unwrap().len(), 1);
}

#[test]
fn strategies_differ_and_a_dry_run_changes_nothing() {
    let api = Server::start();
    let revision =
        api.report([node("a", 100, &[40]), node("b", 100, &[10]), node("d", 100, &[20])])["revision"].clone();
    for (strategy, expected) in [("PACKED", "a"), ("distributed", "b"), ("balanced", "b")] {
        let reply =
            api.post(ALLOCATIONS, json!({"strategy": strategy, "dryRun": true, "workloads": [sized(5)]})).expect(200);
        assert_eq!((&reply["placements"][0]["node"], &reply["revision"]), (&json!(expected), &revision));
        assert_eq!(reply["queues"][0]["allocated"], json!({"memory": "75"}));
    }
    assert_eq!(api.verified().len(), 3);
}

#[test]
fn packing_does_not_leave_gpus_without_cores() {
    let api = Server::start();
    let trainer = json!({"name": "t", "resources": {"cpu": 4, "gpu": 1}});
    api.report([
        json!({"name": "gpus", "capacity": {"cpu": 16, "gpu": 4}, "workloads": [trainer]}),
        json!({"name": "plain", "capacity": {"cpu": 32}}),
    ]);
    api.set_policy(json!({"failureDomain": "none", "strategy": "packed"}));
    assert_eq!(api.place(json!({"resources": {"cpu": 12}})).expect(201)["placements"][0]["node"], "plain");
}

#[test]
fn a_gang_is_placed_whole_or_not_at_all() {
    let api = Server::start();
    api.report(["a", "b", "d"].map(|name| node(name, 8, &[])));
    assert_eq!(api.place(with(work("w", 2), json!({"count": 9}))).problem(409, "refused")["proven"], true);
    assert!(api.verified().is_empty());
    let reply = api.place(with(work("w", 2), json!({"count": 8}))).expect(201);
    let promised: Value = reply["placements"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["workload"].as_str().unwrap(), it["failoverNode"].clone()))
        .collect();
    assert_eq!((promised.as_object().unwrap().len(), each(&api, "failoverNode")), (8, promised));
}

#[test]
fn a_pool_request_finds_room_and_its_refusal_covers_the_pool() {
    let api = Server::start();
    for (cluster, memory) in [("small", 2), ("large", 8)] {
        api.post(
            "/v1/usage-reports",
            json!({"clusterId": cluster, "nodes": [node("a", memory, &[]), node("b", memory, &[])]}),
        )
        .expect(200);
    }
    assert_eq!(
        api.post(ALLOCATIONS, json!({"workloads": [sized(8)]})).expect(201)["placements"][0]["cluster"],
        "large"
    );
    assert_eq!(reasons(api.post(ALLOCATIONS, json!({"workloads": [sized(8)]}))), json!({"memory": 3, "failover": 1}));
    api.post(ALLOCATIONS, json!({"pool": "nowhere", "workloads": [sized(1)]})).problem(404, "not_found");
}

#[test]
fn pod_slots_count_only_where_a_node_lists_them() {
    let api = Server::start();
    api.report([json!({"name": "a", "capacity": {"memory": 64, "pods": 1}})]);
    api.set_policy(json!({"failureDomain": "none"}));
    api.place(sized(1)).expect(201);
    assert_eq!(reasons(api.place(sized(1))), json!({"pods": 1}));
    api.place(json!({"resources": {"memory": 1, "pods": 0}})).expect(201);
    assert_eq!(ledger(&api, "a")["used"], json!({"memory": "2", "pods": "1"}));
}

fn races_stop_at_the_load_line_and_survive_a_kill(mut api: Server) {
    api.report((0..11).map(|index| node(&format!("n{index}"), 8, &[])));
    let body = json!({"workloads": [sized(2)]});
    let first = api.post_once(ALLOCATIONS, "k", body.clone()).expect(201);
    assert_eq!(statuses(&race(100, |_| api.place(sized(2)))), [(201, 39), (409, 61)]);
    let before = api.verified();
    api.restart();
    assert_eq!(api.verified(), before);

    let again = api.post_once(ALLOCATIONS, "k", with(body.clone(), json!({"queue": null}))).expect(201);
    assert_eq!((&again["id"], &again["placements"]), (&first["id"], &first["placements"]));
    api.post_once(ALLOCATIONS, "k", json!({"workloads": [sized(1)]})).problem(422, "idempotency_mismatch");
    api.post_once(ALLOCATIONS, "refused", body.clone()).problem(409, "refused");
    api.delete(&format!("{ALLOCATIONS}/{}", first["id"].as_str().unwrap())).expect(200);
    api.post_once(ALLOCATIONS, "k", body.clone()).problem(409, "allocation_ended");
    api.post_once(ALLOCATIONS, "refused", body).expect(201);
    assert_eq!(api.get(ALLOCATIONS).expect(200)["items"].as_array().unwrap().len(), 40);
}

#[test]
fn races_and_kills_on_sqlite() {
    races_stop_at_the_load_line_and_survive_a_kill(Server::start());
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn races_and_kills_on_postgres() {
    races_stop_at_the_load_line_and_survive_a_kill(Server::on(&fresh_database()));
}
