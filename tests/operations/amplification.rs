//! Small requests that ask for much, on a server whose memory is capped: each is refused, cut short or cheap.

use std::{io::Write, process::Command};

use serde_json::{Value, json};

use crate::{
    socket::Socket,
    support::{Reply, Server, eventually, node, postgres::succeed, sized, with},
};

fn capped() -> Server {
    let server = Server::configured("history = { sample_seconds = 0, snapshot_seconds = 0 }", &[]);
    succeed(Command::new("prlimit").args([&format!("--pid={}", server.id()), &format!("--as={}", 4_u64 << 30)]));
    server
}

fn map(entries: usize, value: Value) -> Value {
    (0..entries).map(|index| (format!("k{index}"), value.clone())).collect()
}

fn nodes(count: usize, memory: u64) -> impl Iterator<Item = Value> {
    (0..count).map(move |index| node(&format!("n{index}"), memory, &[]))
}

fn proc_field(server: &Server, file: &str, find: impl Fn(&str) -> Option<u64>) -> u64 {
    find(&std::fs::read_to_string(format!("/proc/{}/{file}", server.id())).unwrap()).unwrap()
}

fn peak_mib(server: &Server) -> u64 {
    proc_field(server, "status", |text| text.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()) / 1024
}

#[test]
fn a_count_is_bounded_by_what_its_copies_weigh() {
    let server = capped();
    server.report(nodes(4, 1 << 30));
    let labels = json!({"labels": map(512, json!("v".repeat(1000)))});
    let values = Vec::from_iter((0..20_000).map(|value| value.to_string()));
    let rule = json!({"nodeAffinity": [{"matchExpressions": [{"key": "k", "operator": "NotIn", "values": values}]}]});
    for heavy in [&labels, &rule] {
        let workload = with(sized(1), heavy.clone());
        let refusal = server.place(with(workload.clone(), json!({"count": 100_000}))).problem(422, "invalid");
        assert!(refusal["detail"].as_str().unwrap().contains("`count`"));
        let forecast = server.post("/v1/forecasts", json!({"workload": workload})).expect(200);
        assert!(forecast["complete"] == false && forecast["count"].as_u64() > Some(400));
    }
    let what_if = |added| server.post("/v1/clusters/c/what-if", json!({"add": added})).problem(422, "invalid");
    what_if(json!([with(labels, json!({"count": 100_000, "capacity": {"memory": 1}}))]));
    what_if(json!([{"count": 90_000, "capacity": {"memory": 1}}, {"capacity": map(100, json!(1))}]));
    let wide = json!({"name": "wide", "capacity": map(127, json!(1))});
    let narrow = (0..40_000).map(|index| json!({"name": index.to_string()}));
    server
        .post("/v1/usage-reports", json!({"clusterId": "d", "nodes": Vec::from_iter(narrow.chain([wide]))}))
        .problem(422, "invalid");
    assert!(peak_mib(&server) < 300);
}

#[test]
fn a_report_of_too_many_workloads_is_refused_as_it_is_read() {
    let server = capped();
    let one = format!(r#"{{"name":"a","workloads":[{}]}}"#, [r#"{"name":"w"}"#; 400_000].join(","));
    let body = format!(r#"{{"clusterId":"c","nodes":[{}]}}"#, [one.as_str(); 4].join(","));
    let refusal = Reply::of(server.request("POST", "/v1/usage-reports").body(body)).unwrap().problem(422, "invalid");
    assert!(refusal["detail"].as_str().unwrap().contains("1500000 workloads"), "{refusal}");
}

#[test]
fn refusals_keep_a_bounded_amount_of_memory() {
    let server = capped();
    let game = with(sized(1), json!({"name": "game", "labels": {"k": "v"}, "server": {"state": "Starting"}}));
    server.report([with(node("a", 8, &[]), json!({"workloads": [game]}))]);
    let mut early = 0;
    for round in 0..120 {
        let values = Vec::from_iter((0..1000).map(|index| format!("{round:01000}{index}")));
        let expressions = json!([{"matchExpressions": [{"key": "k", "operator": "In", "values": values}]}]);
        server.place(with(sized(1), json!({"nodeAffinity": expressions}))).problem(409, "refused");
        early = if round == 40 { peak_mib(&server) } else { early };
    }
    assert!(peak_mib(&server) < early + 40, "{early} MiB, and then {}", peak_mib(&server));
}

#[test]
fn a_pools_summary_grows_with_its_clusters_however_many_resources_they_name() {
    let server = capped();
    let length_with = |clusters: std::ops::Range<usize>| {
        for index in clusters {
            let own = Value::from_iter((0..100).map(|k| (format!("x{index}-{k}"), json!(1))));
            let workloads = [with(sized(1), json!({"name": "w", "queue": format!("q{index}")}))];
            let nodes =
                ["a", "b"].map(|name| json!({"name": name, "capacity": with(own.clone(), json!({"memory": 9}))}));
            let nodes = [with(nodes[0].clone(), json!({"workloads": workloads})), nodes[1].clone()];
            server.post("/v1/usage-reports", json!({"clusterId": index.to_string(), "nodes": nodes})).expect(200);
        }
        server.get("/v1/pools/default").expect(200).to_string().len()
    };
    let (few, many) = (length_with(0..5), length_with(5..50));
    assert!(many < 13 * few, "{few} and {many} bytes");
    assert_eq!(server.get("/v1/pools/default/queues/idle").expect(200)["headroom"]["memory"], "400");
}

#[test]
fn a_summary_does_not_name_every_resource_for_every_queue() {
    let server = capped();
    let capacity = Value::from_iter((0..127).map(|index| (format!("{index:0>243}"), json!(1))));
    let capacity = with(capacity, json!({"memory": 9000}));
    let workloads =
        Vec::from_iter((0..3000).map(|n| with(sized(1), json!({"name": format!("w{n}"), "queue": format!("q{n}")}))));
    let nodes = [
        json!({"name": "a", "capacity": capacity, "workloads": workloads}),
        json!({"name": "b", "capacity": capacity}),
    ];
    server.post("/v1/usage-reports", json!({"clusterId": "c", "nodes": nodes})).expect(200);
    let queues = server.get("/v1/pools/default").expect(200)["queues"].clone();
    assert!(queues.to_string().len() < 3000 * 1000);
    assert_eq!(queues[0]["headroom"]["memory"], "6000");
    assert_eq!(server.get("/v1/pools/default/queues/q0").expect(200)["headroom"].as_object().unwrap().len(), 128);
}

#[test]
fn second_copies_and_escapes_count_towards_a_clusters_weight() {
    let server = capped();
    let vm = with(sized(1), json!({"name": "vm", "labels": map(500, json!("\u{1}".repeat(1000)))}));
    let report = |nodes: Vec<Value>| {
        server.post("/v1/usage-reports", json!({"clusterId": "c", "partial": true, "nodes": nodes}))
    };
    report(vec![json!({"name": "home", "capacity": {"memory": 9}, "workloads": [vm]})]).expect(200);
    let copies = nodes(200, 9).map(|node| with(node, json!({"workloads": [{"name": "vm"}]})));
    assert!(report(copies.collect()).expect(422)["detail"].to_string().contains("labels and rules"));
}

#[test]
fn a_dry_run_whose_caller_hangs_up_leaves_no_trace_and_frees_its_pool() {
    let server = capped();
    server.report(nodes(2000, 1000));
    let ticks =
        || proc_field(&server, "stat", |text| text.rsplit(')').next()?.split_whitespace().nth(11)?.parse().ok());
    let cost = |count: usize, hangs_up: bool| {
        let body = json!({"dryRun": true, "workloads": [with(sized(1), json!({"count": count}))]}).to_string();
        let (before, mut socket) = (ticks(), Socket::posting(&server, "/v1/allocations", body.len(), ""));
        socket.0.write_all(body.as_bytes()).unwrap();
        if hangs_up {
            eventually("work", || (ticks() > before + 5).then_some(()));
            drop(socket);
        } else {
            assert_eq!(socket.status(), 200);
        }
        assert_eq!(server.get("/v1/clusters/c").expect(200)["workloadCount"], 0);
        ticks() - before
    };
    // Counted in the server's own work, which does not depend on how busy the machine is.
    let (tenth, abandoned) = (cost(10_000, false), cost(100_000, true));
    assert!(abandoned < 3 * tenth + 20, "{abandoned} against {tenth} for a tenth of the work");
}
