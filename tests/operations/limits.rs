//! Each limit in the manual's table refuses what is past it, and the service goes on.

use std::{io::Write, thread};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::{
    database::Database,
    socket::Socket,
    support::{Api, Reply, Server, eventually, node, sized, with, work},
};

const REPORTS: &str = "/v1/usage-reports";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn send(api: &Api, path: &str, body: impl Into<reqwest::blocking::Body>) -> Reply {
    Reply::of(api.request("POST", path).body(body)).unwrap()
}

fn report_of_length(length: usize) -> Vec<u8> {
    let mut report = br#"{"clusterId": "c"}"#.to_vec();
    report.resize(length, b' ');
    report
}

fn map(entries: usize, value: Value) -> Value {
    (0..entries).map(|index| (format!("k{index}"), value.clone())).collect()
}

fn report_with_node(fields: Value) -> Value {
    json!({"clusterId": "c", "nodes": [with(json!({"name": "a"}), fields)]})
}

#[test]
fn a_body_is_limited_however_it_is_framed_or_packed() {
    let server = Server::configured("limits = { report_bytes = 100000, request_bytes = 1000 }", &[]);
    let framings: [fn(Vec<u8>) -> reqwest::blocking::Body; 4] = [
        Into::into,
        |bytes| reqwest::blocking::Body::new(std::io::Cursor::new(bytes)),
        |bytes| gzip(&bytes).into(),
        |bytes| bytes.chunks(9000).flat_map(gzip).collect::<Vec<_>>().into(),
    ];
    for frame in framings {
        send(&server, REPORTS, frame(report_of_length(100_000))).expect(200);
        send(&server, REPORTS, frame(report_of_length(100_001))).problem(413, "too_large");
        send(&server, "/v1/allocations", frame(report_of_length(1001))).problem(413, "too_large");
    }
    send(&server, REPORTS, gzip(&report_of_length(5000))[..30].to_vec()).problem(400, "bad_request");
    assert_eq!(Socket::posting(&server, REPORTS, 1 << 50, "").status(), 413);
}

#[test]
fn a_gzip_bomb_is_refused_for_its_size_and_takes_none_of_the_memory_for_bodies() {
    let server = Server::configured(
        "limits = { report_bytes = 1000000, request_bytes = 9, buffered_bytes = 1000000, header_seconds = 120 }",
        &[],
    );
    // A probe that comes too early takes the memory first, and it is the holder that is turned away.
    let holder = eventually("memory to be held", || {
        let mut holder = Socket::posting(&server, REPORTS, 900_000, "");
        holder.0.write_all(&vec![b' '; 600_000]).ok()?;
        (0..10).any(|_| send(&server, REPORTS, gzip(&report_of_length(500_000))).status == 503).then_some(holder)
    });
    send(&server, REPORTS, gzip(&vec![b' '; 1 << 20]).repeat(20)).problem(413, "too_large");
    send(&server, REPORTS, gzip(&report_of_length(500_000))).problem(503, "overloaded");
    send(&server, REPORTS, report_of_length(1000)).expect(200);
    drop(holder);
    eventually("memory to be freed", || {
        (send(&server, REPORTS, gzip(&report_of_length(900_000))).status == 200).then_some(())
    });
}

#[test]
fn deep_nesting_is_refused_wherever_any_json_may_stand() {
    let server = Server::start();
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let places = [
        json!({"clusterId": "c", "nodeTypeUsageReports": [{"nodeType": "HERE"}]}),
        json!({"clusterId": "c", "queues": [{"countOfPodsByPhase": {"Running": "HERE"}}]}),
        report_with_node(json!({"capacity": {"cpu": "HERE"}})),
        report_with_node(json!({"workloads": [{"name": "w", "server": {"ports": ["HERE"]}}]})),
    ];
    for place in places {
        send(&server, REPORTS, place.to_string().replace("\"HERE\"", &deep)).problem(422, "invalid");
    }
    send(&server, "/v1/allocations", format!(r#"{{"x": {deep}}}"#)).problem(422, "invalid");
    send(&server, REPORTS, format!(r#"{{"clusterId": "c", "x": {deep}}}"#)).expect(200);
}

#[test]
fn a_report_at_each_limit_is_taken_and_one_past_it_is_not() {
    let server = Server::start();
    type ReportOfSize = fn(usize) -> Value;
    let cases: [(usize, ReportOfSize); 12] = [
        (253, |n| report_with_node(json!({"name": "é".repeat(n)}))),
        (1024, |n| report_with_node(json!({"labels": {"k": "é".repeat(n)}}))),
        (512, |n| report_with_node(json!({"labels": map(n, json!("v"))}))),
        (512, |n| report_with_node(json!({"taints": vec![json!({"key": "k", "effect": "NoSchedule"}); n]}))),
        (512, |n| report_with_node(json!({"workloads": [{"name": "w", "server": {"ports": vec![1; n]}}]}))),
        (128, |n| report_with_node(json!({"capacity": map(n, json!(1))}))),
        (128, |n| report_with_node(json!({"capacity": map(n - 1, json!(1)), "baseline": {"another": 1}}))),
        (
            128,
            |n| json!({"clusterId": "c", "nodeTypeUsageReports": [{"capacity": map(n - 1, json!(1))}, {"capacity": {"x": 1}}]}),
        ),
        (32, |n| json!({"clusterId": "c", "queues": [{"countOfPodsByPhase": map(n, json!(1))}]})),
        (512, |n| json!({"clusterId": "c", "nodeTypeUsageReports": [{"nodeType": {"taints": vec![1; n]}}]})),
        (512, |n| json!({"clusterId": "c", "nodeTypeUsageReports": [{"nodeType": {"labels": map(n, json!("v"))}}]})),
        (1000, |n| json!({"clusterId": "c", "policy": {"overcommit": {"cpu": n}}})),
    ];
    for (most, report) in cases {
        let revision = server.post(REPORTS, report(most)).expect(200)["revision"].clone();
        server.post(REPORTS, report(most + 1)).problem(422, "invalid");
        assert_eq!(server.get("/v1/clusters/c").expect(200)["revision"], revision);
    }
}

#[test]
fn requests_for_too_many_things_are_refused() {
    let server = Server::start();
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    let many = |count: usize| with(sized(1), json!({"count": count}));
    server.place(many(100_001)).problem(422, "invalid");
    server.post("/v1/allocations", json!({"workloads": [many(50_000), many(50_001)]})).problem(422, "invalid");
    let added = |count: usize| json!({"count": count, "capacity": {"memory": 1}});
    server.post("/v1/clusters/c/what-if", json!({"add": [added(100_000), added(1)]})).problem(422, "invalid");
    let nodes = Vec::from_iter((0..=250_000).map(|index| format!(r#"{{"name":"{index}"}}"#))).join(",");
    let refusal =
        send(&server, REPORTS, format!(r#"{{"clusterId": "c", "nodes": [{nodes}]}}"#)).problem(422, "invalid");
    assert!(refusal["detail"].as_str().unwrap().contains("250000 nodes"));

    let nest = |depth: usize| {
        server.call("PUT", &format!("/v1/pools/default/queues/q{depth}"), json!({"parent": format!("q{}", depth - 1)}))
    };
    server.call("PUT", "/v1/pools/default/queues/q1", json!({})).expect(200);
    (2..=32).for_each(|depth| drop(nest(depth).expect(200)));
    nest(33).problem(422, "invalid");
    server.place(work("w", 1)).expect(201);
}

#[test]
fn a_cluster_uses_up_its_own_limit_of_queues_and_nobody_elses() {
    let server = Server::start();
    let listed = |count: usize, fields: &str| {
        Vec::from_iter((0..count).map(|n| format!("{{{}}}", fields.replace('#', &n.to_string())))).join(",")
    };
    let workloads = listed(100_001, r##""name":"#","queue":"#""##);
    send(&server, REPORTS, format!(r#"{{"clusterId": "c", "nodes": [{{"name": "a", "workloads": [{workloads}]}}]}}"#))
        .problem(422, "invalid");
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    let workloads = listed(100_000, r##""name":"#","queue":"#","recovery":"none""##);
    let nodes = format!(r#"[{{"name": "a", "capacity": {{"memory": 9}}, "workloads": [{workloads}]}}]"#);
    send(&server, REPORTS, format!(r#"{{"clusterId": "d", "nodes": {nodes}}}"#)).expect(200);
    let place = |cluster, queue| {
        let workload = with(sized(1), json!({"queue": queue, "recovery": "none"}));
        server.post("/v1/allocations", json!({"cluster": cluster, "workloads": [workload]}))
    };
    place("d", "fresh").problem(422, "invalid");
    place("d", "7").expect(201);
    place("c", "fresh").expect(201);
    server.call("PUT", "/v1/pools/default/queues/new", json!({})).expect(200);
}

#[test]
fn a_pool_holds_a_thousand_clusters() {
    let server = Server::configured("history = { sample_seconds = 0, snapshot_seconds = 0 }", &[]);
    let report = |index: usize| server.post(REPORTS, json!({"clusterId": index.to_string()}));
    thread::scope(|scope| {
        for first in 0..20 {
            scope.spawn(move || (first..1000).step_by(20).for_each(|index| drop(report(index).expect(200))));
        }
    });
    report(1000).problem(422, "invalid");
    report(999).expect(200);
}

fn there_are_at_most_a_thousand_pools(database: &Database) {
    let server = database.serve("");
    database.execute(
        "WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 999)
         INSERT INTO pools SELECT 'p' || n, 0, 0, true FROM counter",
    );
    server.post(REPORTS, json!({"clusterId": "c", "pool": "last"})).expect(200);
    assert_eq!(
        server.post(REPORTS, json!({"clusterId": "d", "pool": "more"})).problem(422, "invalid")["field"],
        "pool"
    );
    server.call("PUT", "/v1/pools/more/queues/q", json!({})).problem(422, "invalid");
    server.delete("/v1/clusters/c").expect(200);
    server.post(REPORTS, json!({"clusterId": "d", "pool": "more"})).expect(200);
}

on_both_stores!(there_are_at_most_a_thousand_pools);

#[test]
fn requests_beyond_those_that_may_wait_are_turned_away_and_change_nothing() {
    let database = Database::sqlite();
    let server = database.serve("limits.waiting_requests = 2");
    server.report([node("a", 99, &[]), node("b", 99, &[])]);
    let blocker = database.block_writes();
    let replies: Vec<_> = thread::scope(|scope| {
        let callers: Vec<_> = (0..32).map(|_| scope.spawn(|| server.place(sized(1)))).collect();
        eventually("a refusal", || callers.iter().find(|caller| caller.is_finished()));
        blocker.close();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    assert!(replies.iter().any(|reply| reply.body["code"] == "overloaded" && reply.headers["retry-after"] == "1"));
    assert!(replies.iter().all(|reply| [201, 503].contains(&reply.status)));
    assert_eq!(server.verified().len(), replies.iter().filter(|reply| reply.status == 201).count());
}
