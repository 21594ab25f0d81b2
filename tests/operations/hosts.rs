//! What hosts' agents and waiting callers rely on across restarts and replicas.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    access::guarded,
    database::Database,
    support::{Api, eventually, node, with, work},
};

on_both_stores!(the_line_and_the_bill_outlast_a_crash, downtime_makes_no_node_silent);

fn assignments(api: &Api, node: &str, query: &str) -> Value {
    api.get(&format!("/v1/clusters/c/nodes/{node}/assignments{query}")).expect(200)
}

fn wait_for(api: &Api, workload: Value) -> String {
    let reply = api.post("/v1/allocations", json!({"queue": "shop", "wait": true, "workloads": [workload]}));
    format!("/v1/allocations/{}", reply.expect(202)["id"].as_str().unwrap())
}

fn the_line_and_the_bill_outlast_a_crash(database: &Database) {
    let mut server = database.serve("");
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    let held = server.place(with(work("held", 8), json!({"queue": "shop"}))).expect(201);
    let (early, urgent) = (wait_for(&server, work("early", 8)), with(work("urgent", 8), json!({"priority": 1})));
    let urgent = wait_for(&server, urgent);
    let bill = |api: &Api| {
        let total = api.get("/v1/pools/default/queues/shop").expect(200)["resourceSeconds"]["memory"].clone();
        total
            .as_str()
            .map(|text| text.strip_suffix('m').map_or(format!("{text}000"), String::from).parse::<u64>().unwrap())
    };
    let before = eventually("a bill", || bill(&server));

    server.kill();
    server.restart();
    assert!(bill(&server).unwrap() > before);
    assert_eq!(server.get(&early).expect(200)["position"], 2);
    server.delete(&format!("/v1/allocations/{}", held["id"].as_str().unwrap())).expect(200);
    assert_eq!(server.get(&urgent).expect(200)["status"], "placed");
    assert_eq!(server.get(&early).expect(200)["position"], 1);
    assert_eq!(Vec::from_iter(server.verified().into_keys()), ["urgent"]);
}

fn downtime_makes_no_node_silent(database: &Database) {
    let mut server = database.serve("");
    server.report([node("a", 8, &[1]), node("b", 8, &[])]);
    server.set_policy(json!({"nodeStaleAfterSeconds": 6}));
    let is_silent = |api: &Api| api.get("/v1/clusters/c/nodes/a").expect(200)["silent"] == true;
    server.kill();
    thread::sleep(Duration::from_secs(7));
    server.restart();
    assert!(!is_silent(&server));
    eventually("silence", || is_silent(&server).then_some(()));
    assert_eq!(server.verified()["a0"]["node"], "a");
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_death_wakes_the_agent_that_must_act_on_another_replica() {
    let database = Database::postgres();
    let (writer, reader) = (database.serve(""), database.serve(""));
    writer.report([node("a", 8, &[4]), node("b", 8, &[]), node("small", 1, &[])]);
    let revision = writer.set_policy(json!({"autoFailover": true}))["revision"].clone();
    let wait = |node, seconds| assignments(&reader.api, node, &format!("?after={revision}&waitSeconds={seconds}"));
    let (heir, bystander) = thread::scope(|scope| {
        let waiters = (scope.spawn(|| wait("b", 25)), scope.spawn(|| wait("small", 2)));
        thread::sleep(Duration::from_millis(300));
        writer.call("PUT", "/v1/clusters/c/nodes/a/state", json!({"state": "offline"})).expect(200);
        (waiters.0.join().unwrap(), waiters.1.join().unwrap())
    });
    assert_eq!((&heir["start"][0]["name"], &bystander["start"]), (&json!("a0"), &json!([])));
}

#[test]
fn a_nodes_token_speaks_for_that_node_alone() {
    let (_server, [admin, agent]) = guarded("", ["--role admin", "--role executor --cluster c --node a"]);
    admin.report([node("a", 8, &[1]), node("b", 8, &[1])]);
    let report = |partial, name| {
        agent.post("/v1/usage-reports", json!({"clusterId": "c", "partial": partial, "nodes": [node(name, 8, &[])]}))
    };
    report(false, "a").problem(403, "forbidden");
    report(true, "b").problem(403, "forbidden");
    agent.get("/v1/clusters/c/nodes/b/assignments").problem(403, "forbidden");
    agent.call("PUT", "/v1/clusters/c/nodes/b/state", json!({"state": "offline"})).problem(403, "forbidden");
    report(true, "a").expect(200);
    assert_eq!(assignments(&agent, "a", "")["start"], json!([]));
    assert_eq!(Vec::from_iter(admin.verified().into_keys()), ["b0"]);
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn waiting_work_is_placed_once_while_two_replicas_free_room() {
    let database = Database::postgres();
    let replicas = [database.serve(""), database.serve("")];
    replicas[0].report([node("a", 8, &[]), node("b", 8, &[])]);
    let held = Vec::from_iter((0..8).map(|index| replicas[0].place(work(&format!("held{index}"), 1)).expect(201)));
    let waiting = Vec::from_iter((0..12).map(|index| wait_for(&replicas[index % 2], work(&format!("w{index:02}"), 1))));
    thread::scope(|scope| {
        for (allocation, replica) in held.iter().zip(replicas.iter().cycle()) {
            let (api, path) = (&replica.api, format!("/v1/allocations/{}", allocation["id"].as_str().unwrap()));
            scope.spawn(move || api.delete(&path).expect(200));
        }
    });
    for replica in &replicas {
        let first_eight = Vec::from_iter((0..8).map(|index| format!("w{index:02}")));
        assert_eq!(Vec::from_iter(replica.verified().into_keys()), first_eight);
        assert_eq!(replica.get("/v1/pools/default/queues/shop").expect(200)["allocated"]["memory"], "8");
        assert_eq!(replica.get(&waiting[8]).expect(200)["position"], 1);
    }
    database.assert_sound();
}
