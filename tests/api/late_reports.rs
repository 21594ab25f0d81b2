//! Reports that say little, or say it late, about a workload `vm` that was placed on `a` in queue `shop`.

use serde_json::{Value, json};

use crate::support::{Server, node, node_with, with, work};

const VM: &str = "/v1/clusters/c/workloads/vm";

fn partial(api: &Server, entry: Value) {
    api.post("/v1/usage-reports", json!({"clusterId": "c", "partial": true, "nodes": [entry]})).expect(200);
}

fn running(name: &str) -> Value {
    node_with(name, 10, [work("vm", 6)])
}

fn empty(name: &str) -> Value {
    node(name, 10, &[])
}

fn state(name: &str, state: &str) -> Value {
    json!({"name": name, "state": state})
}

fn place_on(api: &Server, node: &str) -> String {
    let request =
        json!({"cluster": "c", "queue": "shop", "workloads": [with(work("vm", 6), json!({"nodes": [node]}))]});
    format!("/v1/allocations/{}", api.post("/v1/allocations", request).expect(201)["id"].as_str().unwrap())
}

/// Also returns the path of the allocation.
fn started() -> (Server, String) {
    let api = Server::start();
    api.report(["a", "b", "d"].map(empty));
    let allocation = place_on(&api, "a");
    partial(&api, running("a"));
    (api, allocation)
}

fn evacuate(api: &Server, node: &str) -> Value {
    api.post("/v1/clusters/c/evacuations", json!({"remove": {"nodes": [node]}, "partial": true})).expect(201)
}

#[test]
fn what_died_with_a_node_does_not_return_with_its_state() {
    let (api, allocation) = started();
    partial(&api, state("a", "offline"));
    let to = evacuate(&api, "a")["moves"][0]["to"].clone();
    partial(&api, state("a", "ready"));
    api.delete("/v1/clusters/c/nodes/a/cordon").expect(200);
    api.report(["a", "b", "d"].map(empty));
    assert_eq!(api.get(VM).expect(200)["node"], to);
    api.get(&allocation).expect(200);
}

#[test]
fn a_workload_that_has_restarted_elsewhere_is_not_started_again() {
    let stories = [[state("a", "offline"), running("b")], [running("b"), state("a", "offline")]];
    for (story, is_full) in stories.iter().flat_map(|story| [(story, false), (story, true)]) {
        let (api, _) = started();
        match is_full {
            true => drop(api.report(story.iter().cloned().chain([empty("d")]))),
            false => story.iter().for_each(|entry| partial(&api, entry.clone())),
        }
        assert_eq!(api.get(VM).expect(200)["node"], "b");
        assert_eq!(evacuate(&api, "a")["moves"], json!([]));
    }
}

#[test]
fn a_released_workload_stays_released_after_its_node_has_dropped_it_or_been_dropped() {
    let (api, allocation) = started();
    api.delete(&allocation).expect(200);
    partial(&api, empty("a"));
    partial(&api, running("a"));
    assert_eq!(api.get(VM).expect(200)["released"], true);

    let (api, allocation) = started();
    partial(&api, state("a", "offline"));
    api.delete(&allocation).expect(200);
    api.report(["b", "d"].map(empty));
    api.report([running("a"), empty("b"), empty("d")]);
    assert_eq!(api.get(VM).expect(200)["released"], true);
}

#[test]
fn a_late_report_of_a_released_workload_does_not_capture_the_next_of_its_name() {
    let (api, allocation) = started();
    api.delete(&allocation).expect(200);
    partial(&api, empty("a"));
    let next = place_on(&api, "b");
    partial(&api, running("a"));
    partial(&api, empty("a"));
    api.get(&next).expect(200);
    assert_eq!(api.get(VM).expect(200)["node"], "b");
}

#[test]
fn a_cancelled_move_that_was_under_way_keeps_its_workload() {
    let (api, allocation) = started();
    let to = evacuate(&api, "a")["moves"][0]["to"].clone();
    api.delete("/v1/clusters/c/nodes/a/cordon").expect(200);
    api.report(["a", "b", "d"].map(empty));
    api.report(["a", "b", "d"].map(|name| if name == to { running(name) } else { empty(name) }));
    let vm = api.get(VM).expect(200);
    assert_eq!((&vm["node"], &vm["queue"]), (&to, &json!("shop")));
    api.get(&allocation).expect(200);
}

#[test]
fn a_reservation_that_grows_keeps_its_room_when_it_is_reported_at_its_former_size() {
    let api = Server::start();
    api.report(["a", "b", "d"].map(empty));
    place_on(&api, "a");
    api.call("PATCH", VM, json!({"resources": {"memory": 9}})).expect(200);
    partial(&api, running("a"));
    assert_eq!(api.get(VM).expect(200)["resources"]["memory"], "9");
}

#[test]
fn a_mirror_is_not_restarted_on_a_secondary_that_may_have_no_replica() {
    let api = Server::start();
    let mirror = with(work("vm", 6), json!({"recovery": "mirrored", "failoverNode": "b"}));
    api.report([node_with("a", 10, [mirror]), empty("b"), empty("d")]);
    assert_eq!(evacuate(&api, "b")["newSecondaries"][0]["to"], "d");
    partial(&api, state("a", "offline"));
    assert_eq!(evacuate(&api, "a")["stranded"], json!(["vm"]));
    api.delete("/v1/clusters/c/nodes/b/cordon").expect(200);
    assert_eq!(evacuate(&api, "a")["moves"][0]["to"], "b");
}
