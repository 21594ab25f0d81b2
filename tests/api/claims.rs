use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    race, statuses,
    support::{Server, eventually, node_with, with, work},
};

const CLAIMS: &str = "/v1/claims";

fn server(name: &str, state: &str) -> Value {
    with(
        work(name, 1),
        json!({"recovery": "none", "server": {"state": state, "address": "192.0.2.7", "ports": [{"name": "game", "port": 7104}]}}),
    )
}

#[test]
fn a_burst_hands_each_server_out_once() {
    let api = Server::start();
    api.report((0..5).map(|node| {
        node_with(&format!("n{node}"), 99, (0..20).map(|slot| server(&format!("s{node}-{slot}"), "Ready")))
    }));
    let replies = race(103, |_| api.post(CLAIMS, json!({})));
    assert_eq!(statuses(&replies), [(201, 100), (409, 3)]);
    assert_eq!(replies.iter().filter_map(|reply| reply.body["server"].as_str()).collect::<BTreeSet<_>>().len(), 100);
    assert_eq!(api.get("/v1/clusters/c").expect(200)["allocated"], json!({"memory": "100"}));
}

#[test]
fn a_claim_outlasts_late_reports_and_restarts_until_its_server_is_ready_again() {
    let mut api = Server::start();
    api.report([node_with("a", 9, [server("s", "Ready")])]);
    let first = api.post_once(CLAIMS, "k", json!({})).expect(201);
    assert_eq!((&first["address"], &first["ports"]), (&json!("192.0.2.7"), &json!([{"name": "game", "port": 7104}])));
    api.report([node_with("a", 9, [server("s", "Ready")])]);
    api.restart();
    api.post(CLAIMS, json!({})).problem(409, "none_ready");
    assert_eq!(api.post_once(CLAIMS, "k", json!({})).expect(201)["id"], first["id"]);

    api.report([node_with("a", 9, [server("s", "Allocated")])]);
    api.report([node_with("a", 9, [server("s", "Ready")])]);
    api.post_once(CLAIMS, "k", json!({})).problem(409, "allocation_ended");
    let second = format!("{CLAIMS}/{}", api.post(CLAIMS, json!({})).expect(201)["id"].as_str().unwrap());
    api.delete(&second).expect(200);
    api.delete(&second).problem(404, "not_found");
    api.post(CLAIMS, json!({"ttlSeconds": 1})).expect(201);
    eventually("the claim's expiry", || {
        api.report([node_with("a", 9, [server("s", "Ready")])]);
        (api.post(CLAIMS, json!({})).status == 201).then_some(())
    });
}

#[test]
fn the_first_selector_with_a_server_wins_across_the_pool() {
    let api = Server::start();
    for (cluster, fleet) in [("x", "old"), ("y", "new")] {
        let labelled = with(server(fleet, "Ready"), json!({"labels": {"fleet": fleet}}));
        api.post("/v1/usage-reports", json!({"clusterId": cluster, "nodes": [node_with("a", 9, [labelled])]}))
            .expect(200);
    }
    let request = json!({"selectors": [{"matchLabels": {"fleet": "new"}}, {"matchExpressions": [{"key": "fleet", "operator": "Exists"}]}]});
    assert_eq!([(); 2].map(|()| api.post(CLAIMS, request.clone()).expect(201)["server"].clone()), ["new", "old"]);
}

#[test]
fn a_placed_server_can_be_claimed_only_once_it_runs() {
    let api = Server::start();
    api.report([node_with("a", 9, [])]);
    api.place(server("s", "Ready")).expect(201);
    api.post(CLAIMS, json!({})).problem(409, "none_ready");
    api.report([node_with("a", 9, [json!({"name": "s"})])]);
    assert_eq!(api.post(CLAIMS, json!({})).expect(201)["server"], "s");
}
