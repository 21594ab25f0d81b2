use serde_json::{Value, json};

use crate::{
    each, ledger,
    support::{Api, Server, node, node_with, sized, verified, with, work},
    uncovered,
};

const FORECASTS: &str = "/v1/forecasts";
const WHAT_IF: &str = "/v1/clusters/c/what-if";
const EVACUATIONS: &str = "/v1/clusters/c/evacuations";

fn tiers(api: &Api, request: Value) -> Value {
    let forecast = api.post(FORECASTS, with(request, json!({"includeSnapshot": true}))).expect(200);
    verified(&forecast["snapshot"]);
    forecast["tiers"].clone()
}

#[test]
fn a_forecast_says_how_many_what_ended_it_and_what_is_left() {
    let api = Server::start();
    api.report(["a", "b", "d"].map(|name| node(name, 8, &[])));
    let ask = |more: Value| api.post(FORECASTS, with(json!({"workload": sized(2)}), more)).expect(200);
    let forecast = ask(json!({}));
    assert_eq!((&forecast["count"], &forecast["complete"]), (&json!(8), &json!(true)));
    assert_eq!(
        [
            &forecast["before"]["free"]["memory"],
            &forecast["after"]["free"]["memory"],
            &forecast["after"]["allocated"]["memory"]
        ],
        ["24", "8", "16"]
    );
    assert!(forecast["reasons"].to_string().contains("failover"));
    assert_eq!(ask(json!({"ignoreFailover": true}))["count"], 12);
    assert_eq!([&ask(json!({"limit": 3}))["count"], &ask(json!({"limit": 3}))["complete"]], [&json!(3), &json!(false)]);
    assert!(api.verified().is_empty());
}

#[test]
fn tiers_shrink_what_blocks_by_the_fewest_steps() {
    let api = Server::start();
    api.report(["a", "b"].map(|name| json!({"name": name, "capacity": {"cpu": 64, "memory": 11}})));
    let tiered = json!({"min": {"cpu": 1, "memory": 1}, "step": {"cpu": 1, "memory": 1}});
    let tier =
        |cpu: &str, memory: &str, count: u32| json!({"resources": {"cpu": cpu, "memory": memory}, "count": count});
    let request = json!({"workload": {"resources": {"cpu": 4, "memory": 4}}, "tiered": tiered});
    assert_eq!(tiers(&api, request.clone()), json!([tier("4", "4", 2), tier("4", "3", 1)]));
    api.report(["a", "b"].map(|name| json!({"name": name, "capacity": {"cpu": 10, "memory": 11}})));
    assert_eq!(
        tiers(&api, request),
        json!([tier("4", "4", 2), tier("2", "3", 1)]),
        "both shrink when neither alone will do"
    );
}

#[test]
fn senseless_questions_name_their_field() {
    let api = Server::start();
    api.report([node("a", 8, &[]), node("b", 8, &[])]);
    let cases = [
        (FORECASTS, json!({"workload": {"resources": {"cpu": 0}}}), "workload.resources"),
        (FORECASTS, json!({"workload": sized(2), "tiered": {"min": {"memory": 3}}}), "tiered.min.memory"),
        (FORECASTS, json!({"workload": sized(2), "tiered": {"step": {"memory": 0}}}), "tiered.step.memory"),
        (WHAT_IF, json!({"remove": {"nodes": ["a", "z"]}}), "remove.nodes[1]"),
        (WHAT_IF, json!({"add": [{"count": 0, "capacity": {}}]}), "add[0].count"),
        (EVACUATIONS, json!({"remove": {"labels": {"rack": "r9"}}}), "remove.labels"),
        (EVACUATIONS, json!({"remove": {"labels": {}}}), "remove"),
    ];
    for (path, body, field) in cases {
        assert_eq!(api.post(path, body).problem(422, "invalid")["field"], field);
    }
}

#[test]
fn a_loss_strands_only_what_it_must_and_added_nodes_help() {
    let api = Server::start();
    let workloads = [work("big", 8), work("x", 4), work("y", 4), with(work("agent", 1), json!({"recovery": "none"}))];
    api.report([with(node_with("a", 24, workloads), json!({"labels": {"rack": "r1"}})), node("b", 8, &[])]);
    let remove = json!({"remove": {"labels": {"rack": "r1"}}});
    let answer = api.post(WHAT_IF, remove.clone()).expect(200);
    assert_eq!(
        [&answer["fits"], &answer["proven"], &answer["stranded"], &answer["lost"]],
        [&json!(false), &json!(true), &json!(["big"]), &json!(["agent"])]
    );
    let helped =
        api.post(WHAT_IF, with(remove.clone(), json!({"add": [{"count": 3, "capacity": {"memory": 8}}]}))).expect(200);
    assert_eq!([&helped["fits"], &helped["redundantAfter"]], [true, true]);

    api.post(EVACUATIONS, remove.clone()).problem(409, "refused");
    assert_eq!(ledger(&api, "a")["state"], "ready");
    assert_eq!(api.post(EVACUATIONS, with(remove, json!({"partial": true}))).expect(201)["moves"], answer["moves"]);
    assert_eq!(each(&api, "node"), json!({"agent": "a", "big": "a", "x": "b", "y": "b"}));
}

#[test]
fn a_move_outlasts_reports_and_restarts_until_it_is_confirmed_or_cancelled() {
    let mut api = Server::start();
    let before = [node("a", 8, &[4, 2]), node("b", 8, &[])];
    api.report(before.clone());
    let remove = json!({"remove": {"nodes": ["a"]}});
    let first = api.post_once(EVACUATIONS, "k", remove.clone()).expect(201);
    api.report(before);
    api.restart();
    assert_eq!(api.post_once(EVACUATIONS, "k", remove).expect(201)["moves"], first["moves"]);
    assert_eq!(each(&api, "movingFrom"), json!({"a0": "a", "a1": "a"}));
    assert_eq!([&ledger(&api, "a")["state"], &ledger(&api, "a")["baseline"]["memory"]], ["cordoned", "6"]);

    api.report([node_with("a", 8, [work("a1", 2)]), node_with("b", 8, [work("a0", 4)])]);
    api.delete("/v1/clusters/c/nodes/a/cordon").expect(200);
    assert_eq!(
        (each(&api, "node"), each(&api, "status")),
        (json!({"a0": "b", "a1": "a"}), json!({"a0": "running", "a1": "running"}))
    );
    assert_eq!((ledger(&api, "a")["used"].clone(), uncovered(&api)), (json!({"memory": "2"}), json!({})));
}

#[test]
fn a_move_goes_on_if_its_source_is_dead_or_has_come_back_empty() {
    for state in ["offline", "ready"] {
        let api = Server::start();
        api.report([with(node("a", 8, &[4]), json!({"state": "offline"})), node("b", 8, &[])]);
        api.post(EVACUATIONS, json!({"remove": {"nodes": ["a"]}})).expect(201);
        let after =
            [with(node("a", 8, if state == "ready" { &[] } else { &[4] }), json!({"state": state})), node("b", 8, &[])];
        api.report(after.clone());
        api.delete("/v1/clusters/c/nodes/a/cordon").expect(200);
        api.report(after);
        assert_eq!((each(&api, "node"), each(&api, "status")), (json!({"a0": "b"}), json!({"a0": "reserved"})));
    }
}

#[test]
fn a_mirror_that_loses_either_node_gets_a_new_secondary() {
    for (lost, home) in [("a", "b"), ("b", "a")] {
        let api = Server::start();
        let mirror = with(work("m", 4), json!({"recovery": "mirrored", "failoverNode": "b"}));
        let nodes = [node_with("a", 8, [mirror]), node("b", 8, &[]), node("d", 8, &[])];
        api.report(nodes.clone());
        let answer = api.post(EVACUATIONS, json!({"remove": {"nodes": [lost]}})).expect(201);
        assert_eq!(
            (&answer["newSecondaries"], &answer["redundantAfter"]),
            (&json!([{"workload": "m", "from": lost, "to": "d"}]), &json!(true))
        );
        api.report(nodes);
        assert_eq!([&api.verified()["m"]["node"], &api.verified()["m"]["failoverNode"]], [home, "d"]);
        api.delete(&format!("/v1/clusters/c/nodes/{lost}/cordon")).expect(200);
        assert_eq!([&api.verified()["m"]["node"], &api.verified()["m"]["failoverNode"]], ["a", "b"]);
    }
}

#[test]
fn a_running_workload_is_charged_its_larger_size_until_a_report_shows_the_new_one() {
    let api = Server::start();
    let report = |size| api.report([node("a", 16, &[size]), node("b", 8, &[])]);
    let resize = |size| api.call("PATCH", "/v1/clusters/c/workloads/a0", sized(size));
    let charged = || ledger(&api, "a")["used"]["memory"].clone();
    report(4);
    resize(9).problem(409, "refused");
    resize(8).expect(200);
    report(4);
    assert_eq!(charged(), "8");
    report(8);
    assert_eq!(resize(2).expect(200)["resizingTo"], json!({"memory": "2"}));
    assert_eq!(charged(), "8");
    report(2);
    assert_eq!((charged(), each(&api, "resizingTo")), (json!("2"), json!({"a0": null})));
}

#[test]
fn a_move_is_charged_once_and_ends_with_a_released_workload() {
    let api = Server::start();
    let report = |workloads: &[Value], held: u32| {
        let nodes = [node_with("a", 8, workloads.to_vec()), node("b", 8, &[])];
        let queues = json!([{"name": "default", "resources": {"memory": held}}]);
        api.post("/v1/usage-reports", json!({"clusterId": "c", "queues": queues, "nodes": nodes})).expect(200);
    };
    report(&[], 0);
    let id = api.place(with(work("w", 4), json!({"nodes": ["a"]}))).expect(201)["id"].clone();
    report(&[work("w", 4)], 4);
    api.post(EVACUATIONS, json!({"remove": {"nodes": ["a"]}})).expect(201);
    let charged = |node| {
        report(&[work("w", 4)], 4);
        assert_eq!(each(&api, "node"), json!({"w": node}));
        assert_eq!(api.get("/v1/clusters/c").expect(200)["allocated"], json!({"memory": "4"}));
    };
    charged("b");
    api.delete(&format!("/v1/allocations/{}", id.as_str().unwrap())).expect(200);
    charged("a");
    assert_eq!(api.post(EVACUATIONS, json!({"remove": {"nodes": ["a"]}})).expect(201)["moves"], json!([]));
    assert_eq!(each(&api, "released"), json!({"w": true}));
    report(&[], 0);
    assert!(api.verified().is_empty());
}

#[test]
fn a_mirrors_late_reports_stay_acceptable_and_never_make_it_its_own_secondary() {
    let api = Server::start();
    let mirror = |secondary: Value| [with(work("m", 4), json!({"recovery": "mirrored", "failoverNode": secondary}))];
    api.report([node_with("a", 8, mirror(json!("b"))), node("b", 8, &[]), node("d", 8, &[]), node("e", 1, &[])]);
    api.post(EVACUATIONS, json!({"remove": {"nodes": ["a"]}})).expect(201);
    for _ in 0..2 {
        api.report([node_with("b", 8, mirror(json!("a"))), node("d", 8, &[])]);
    }
    api.report([node_with("b", 8, mirror(json!("d"))), node("d", 8, &[]), node("e", 8, &[])]);
    api.post(EVACUATIONS, json!({"remove": {"nodes": ["d"]}})).expect(201);
    api.report([node("b", 8, &[]), node_with("d", 8, mirror(Value::Null)), node("e", 8, &[])]);
    api.delete("/v1/clusters/c/nodes/d/cordon").expect(200);
    assert_eq!([&api.verified()["m"]["node"], &api.verified()["m"]["failoverNode"]], ["d", "e"]);
}
