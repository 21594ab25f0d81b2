use serde_json::{Value, json};

use crate::support::{Api, Reply, Server, node, node_with, work};

fn post_moves(api: &Api, request: Value) -> Reply {
    api.post("/v1/clusters/c/moves", request)
}

#[test]
fn a_move_starts_only_once_its_source_has_let_go() {
    let api = Server::start();
    api.report([node("a", 8, &[4]), node("b", 8, &[]), node("d", 8, &[])]);
    post_moves(&api, json!({"moves": [{"workload": "a0", "to": "b"}]})).expect(201);
    let told = |node| api.get(&format!("/v1/clusters/c/nodes/{node}/assignments")).expect(200);
    assert_eq!((&told("a")["migrate"][0]["to"], &told("b")["start"]), (&json!("b"), &json!([])));
    api.delete("/v1/clusters/c/nodes/b").problem(409, "node_in_use");

    api.report([node("a", 8, &[]), node("b", 8, &[]), node("d", 8, &[])]);
    assert_eq!((&told("a")["migrate"], &told("b")["start"][0]["name"]), (&json!([]), &json!("a0")));
    api.report([node("a", 8, &[]), node_with("b", 8, [work("a0", 4)]), node("d", 8, &[])]);
    assert_eq!((&told("b")["start"], &api.verified()["a0"]["status"]), (&json!([]), &json!("running")));
}

#[test]
fn a_repair_is_carried_out_only_on_the_state_that_it_was_planned_on() {
    let api = Server::start();
    api.report([node("a", 10, &[8]), node("b", 10, &[3]), node("d", 10, &[3])]);
    let repair = api.post("/v1/clusters/c/repairs", json!({})).expect(200);
    assert_eq!((repair["moves"].as_array().unwrap().len(), &repair["minimal"]), (1, &json!(true)));
    let revision = repair["revision"].as_u64().unwrap();
    let request = |revision| json!({"moves": repair["moves"], "ifRevision": revision});
    post_moves(&api, request(revision + 1)).problem(409, "revision_changed");
    post_moves(&api, request(revision)).expect(201);
    assert!(api.verified().values().all(|workload| workload["covered"] == true));
}
