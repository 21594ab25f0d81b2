//! Stores that a release has written, which every later one must open and answer from in the same way.
//!
//! A release that stores something new extends [`fill`] and adds a folder, leaving the older ones as they are:
//! `PLIMSOLL_TEST_NEW_FIXTURE=tests/fixtures/stores/NAME scripts/test --test operations every_kind`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    database::Database,
    history::{churn, moment},
    support::{
        Api, Reply, eventually, node, node_with,
        postgres::{succeed, tool},
        with, work,
    },
};

/// A fixture ages, and must not be thinned away when it is opened.
const KEEP_HISTORY: &str = "history = { thin_after_seconds = 4000000000, retention_seconds = 4000000000 }";

fn report(api: &Api, report: Value) {
    api.post("/v1/usage-reports", report).expect(200);
}

fn particular_workloads() -> Vec<Value> {
    let operators = [("In", json!(["r1", "r2"])), ("NotIn", json!(["r9"])), ("Exists", json!([]))];
    let by_rack = operators.map(|(operator, values)| json!({"key": "rack", "operator": operator, "values": values}));
    let others = json!([{"key": "x", "operator": "DoesNotExist"}, {"key": "age", "operator": "Gt", "values": ["1"]},
        {"key": "age", "operator": "Lt", "values": ["9"]}]);
    let server = |state| json!({"server": {"state": state, "address": "192.0.2.1", "ports": [{"port": 7777}, 9]}});
    let picky = json!({"queue": "shop", "labels": {"app": "büro"}, "resourcesUsed": {"memory": "1500m"},
        "nodeSelector": {"tier": "x"}, "nodeAffinity": [{"matchExpressions": by_rack}, {"matchExpressions": others}],
        "tolerations": [{"key": "k", "value": "v", "effect": "NoSchedule"}, {"operator": "Exists"}],
        "antiAffinity": [{"key": "web", "topologyKey": "rack"}, {"key": "solo"}]});
    vec![
        with(work("picky", 2), picky),
        json!({"name": "mirror", "resources": {"memory": 1, "ssd": 3}, "recovery": "mirrored", "replicated": ["ssd"], "failoverNode": "b"}),
        with(work("brief", 1), json!({"recovery": "none"})),
        with(work("pinned", 1), json!({"nodeSelector": {"age": "3"}})),
        with(work("game-1", 1), server("Ready")),
        with(work("game-2", 1), server("Ready")),
        with(work("game-3", 1), json!({"server": {"state": "Shutdown", "deleting": true}})),
        work("migrating", 1),
    ]
}

/// Returns the requests whose keys are remembered for as long as what they made lives.
fn fill_main_cluster(api: &Api) -> Vec<Value> {
    let host = |name, labels, workloads: Vec<Value>| {
        json!({"name": name, "labels": with(labels, json!({"tier": "x"})), "capacity": {"memory": 99, "ssd": "8Ei", "pods": 50},
            "baseline": {"memory": "250m"}, "workloads": workloads})
    };
    let taints = ["NoSchedule", "PreferNoSchedule", "NoExecute"]
        .map(|effect| json!({"key": "k", "value": "v", "effect": effect}));
    let nodes = [
        host("a", json!({"rack": "r1", "age": "3"}), particular_workloads()),
        host("b", json!({"rack": "r2"}), vec![work("migrating", 1)]),
        host(
            "leaving",
            json!({"rack": "r3"}),
            vec![work("moved", 1), with(work("left", 1), json!({"recovery": "none"}))],
        ),
        with(node("tainted", 9, &[]), json!({"taints": taints, "state": "cordoned", "group": "edge"})),
        with(host("down", json!({"rack": "r4"}), vec![work("displaced", 1)]), json!({"state": "offline"})),
        with(node("full-1", 4, &[4]), json!({"group": "tight"})),
        with(node("full-2", 4, &[4]), json!({"group": "tight"})),
    ];
    let policy = json!({"failureDomain": "rack", "strategy": "packed", "overcommit": {"cpu": 1.5}, "softOnFailover": ["cpu"], "staleAfterSeconds": 0});
    report(api, json!({"clusterId": "c", "reportTime": "2026-01-01T00:00:00Z", "policy": policy, "nodes": nodes}));
    api.call("PUT", "/v1/pools/default/queues/all", json!({})).expect(200);
    api.call(
        "PUT",
        "/v1/pools/default/queues/shop",
        json!({"parent": "all", "weight": 2.5, "max": {"memory": 50, "gpu": 0}}),
    )
    .expect(200);
    let keyed = [
        ("/v1/allocations", json!({"cluster": "c", "workloads": [with(work("web", 1), json!({"count": 2}))]})),
        ("/v1/claims", json!({"cluster": "c", "ttlSeconds": 60})),
    ];
    keyed.iter().for_each(|(path, body)| drop(api.post_once(path, "live", body.clone()).expect(201)));
    api.call("PATCH", "/v1/clusters/c/workloads/picky", json!({"resources": {"memory": 1}})).expect(200);
    api.post_once("/v1/clusters/c/evacuations", "drain", json!({"remove": {"nodes": ["leaving"]}})).expect(201);
    keyed.into_iter().map(|(path, body)| json!({"path": path, "key": "live", "request": body})).collect()
}

/// Releases two running workloads: one stays charged, and one is dismissed with its offline node.
fn fill_releases(api: &Api) {
    let policy =
        json!({"failureDomain": "none", "strategy": "distributed", "whenDegraded": "refuse", "staleAfterSeconds": 0});
    report(
        api,
        json!({"clusterId": "releases", "policy": policy, "nodes": [node("up", 9, &[]), node("off", 9, &[]), node("spare", 1, &[])]}),
    );
    let on = |node| with(work(node, 1), json!({"nodes": [node]}));
    let placed = api
        .post_once("/v1/allocations", "released", json!({"cluster": "releases", "workloads": [on("up"), on("off")]}))
        .expect(201);
    let running = |name| node_with(name, 9, [work(name, 1)]);
    report(api, json!({"clusterId": "releases", "nodes": [running("up"), running("off")]}));
    let offline = with(running("off"), json!({"state": "offline"}));
    report(
        api,
        json!({"clusterId": "releases", "partial": true, "reportTime": "2026-01-02T00:00:00Z", "nodes": [offline]}),
    );
    api.delete(&format!("/v1/allocations/{}", placed["id"].as_str().unwrap())).expect(200);
}

/// Leaves every kind of record: most in a checkpoint, and the removals in the log after it. Returns questions.
fn fill(api: &Api, database: &Database) -> Vec<Value> {
    let mut questions = fill_main_cluster(api);
    let early = moment();
    let totals = json!({"clusterId": "totals", "pool": "batch", "policy": {"staleAfterSeconds": 0},
        "clusterCapacity": {"cpu": 10}, "clusterAvailableCapacity": {"cpu": 9},
        "queues": [{"name": "q", "resources": {"cpu": 2}, "resourcesUsed": {"cpu": 1}, "countOfPodsByPhase": {"Running": 2}}]});
    report(api, totals.clone());
    churn(api);
    eventually("a checkpoint", || (database.number("SELECT count(*) FROM checkpoints") == 1).then_some(()));
    // The next compaction would drop these, and they are most of the bytes.
    database.execute("DELETE FROM log WHERE pool = 'default' AND revision <= (SELECT revision FROM checkpoints)");
    api.delete("/v1/clusters/churn").expect(200);
    api.post_once("/v1/allocations", "forgotten", json!({"cluster": "c", "workloads": [work("past", 1)]})).expect(201);
    api.delete("/v1/clusters/c/workloads/past").expect(200);
    if std::env::var_os("PLIMSOLL_TEST_NEW_FIXTURE").is_some() {
        // The first write after ten minutes forgets the key, which is a kind of record too.
        std::thread::sleep(std::time::Duration::from_secs(605));
    }
    fill_releases(api);
    let quoted = json!({"cluster": "c", "workloads": [work("quoted", 1)]});
    api.post_once("/v1/allocations", "\"quoted\"", quoted.clone()).expect(201);
    questions.push(json!({"path": "/v1/allocations", "key": "\"quoted\"", "request": quoted}));
    api.post_once("/v1/allocations", "ended", json!({"cluster": "c", "workloads": [work("over", 1)]})).expect(201);
    api.delete("/v1/clusters/c/workloads/over").expect(200);
    api.call("PUT", "/v1/pools/batch/queues/gone", json!({})).expect(200);
    api.delete("/v1/pools/batch/queues/gone").expect(200);
    report(api, with(totals, json!({"clusterId": "emptied"})));
    report(api, json!({"clusterId": "emptied", "pool": "batch"}));
    let recorded =
        "SELECT count(*) FROM (SELECT DISTINCT cluster, kind FROM history WHERE cluster <> 'churn') AS kinds";
    eventually("history", || (database.number(recorded) == 8).then_some(()));

    let end = moment();
    let views = ["snapshot".into(), "nodes".into(), "redundancy".into(), format!("history?to={end}")];
    let clusters = ["c", "releases", "totals", "emptied"];
    let paths = clusters.iter().flat_map(|cluster| views.iter().map(move |view| format!("clusters/{cluster}/{view}")));
    let others = [
        "allocations",
        "claims",
        "pools/default/queues",
        "pools/batch/queues",
        &format!("clusters/c/snapshot?at={early}"),
    ];
    questions.extend(paths.chain(others.map(String::from)).map(|path| json!({"path": format!("/v1/{path}")})));
    questions
}

fn ask(api: &Api, question: &Value) -> Reply {
    let path = question["path"].as_str().unwrap();
    match question["key"].as_str() {
        Some(key) => api.post_once(path, key, question["request"].clone()),
        None => api.get(path),
    }
}

/// A later release may add fields, and what a queue has held grows with the clock.
fn assert_includes(found: &Value, expected: &Value, place: &str) {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .filter(|(key, _)| *key != "resourceSeconds")
            .for_each(|(key, field)| assert_includes(&found[key], field, &format!("{place}.{key}"))),
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => found
            .iter()
            .zip(expected)
            .for_each(|(found, expected)| assert_includes(found, expected, &format!("{place}[]"))),
        _ => assert_eq!(found, expected, "{place}"),
    }
}

fn assert_answers(database: &Database, questions: &[Value]) {
    database.assert_sound();
    let server = database.serve(KEEP_HISTORY);
    for question in questions {
        assert_includes(&ask(&server, question).body, &question["answer"], question["path"].as_str().unwrap());
    }
    server.place(work("new", 1)).expect(201);
    database.assert_sound();
}

fn answers_file(folder: &Path, database: &Database) -> PathBuf {
    folder.join(if database.file().is_some() { "sqlite.jsonl" } else { "postgres.jsonl" })
}

fn save(folder: &Path, database: &Database, questions: &[Value]) {
    fs::create_dir_all(folder).unwrap();
    fs::write(answers_file(folder, database), String::from_iter(questions.iter().map(|line| format!("{line}\n"))))
        .unwrap();
    if database.file().is_some() {
        return database.execute(&format!("VACUUM INTO '{}'", folder.join("sqlite.db").display()));
    }
    let dump = succeed(tool("pg_dump").args(["--inserts", "--no-owner", "--dbname", &database.url]));
    // What is left loads into any version of Postgres, without psql.
    let portable = dump
        .lines()
        .filter(|line| !line.is_empty() && !["\\", "--", "SET "].iter().any(|start| line.starts_with(start)));
    fs::write(folder.join("postgres.sql"), String::from_iter(portable.map(|line| format!("{line}\n")))).unwrap();
}

fn every_kind_of_record_reads_back_as_it_was_in_memory(database: &Database) {
    let server = database.serve(KEEP_HISTORY);
    let answered = |question: Value| {
        let reply = ask(&server, &question);
        let answer = reply.expect(if question["key"].is_null() { 200 } else { 201 });
        with(question, json!({"answer": answer}))
    };
    let questions: Vec<_> = fill(&server, database).into_iter().map(answered).collect();
    drop(server);
    if let Some(folder) = std::env::var_os("PLIMSOLL_TEST_NEW_FIXTURE") {
        save(Path::new(&folder), database, &questions);
    }
    assert_answers(database, &questions);
}

fn open_every_fixture(new_database: fn() -> Database) {
    let folders = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stores")).unwrap();
    let folders: Vec<_> = folders.map(|folder| folder.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let database = new_database();
        match database.file() {
            Some(file) => drop(fs::copy(folder.join("sqlite.db"), file).unwrap()),
            None => database.execute(&fs::read_to_string(folder.join("postgres.sql")).unwrap()),
        }
        let lines = fs::read_to_string(answers_file(&folder, &database)).unwrap();
        assert_answers(&database, &Vec::from_iter(lines.lines().map(|line| serde_json::from_str(line).unwrap())));
    }
}

on_both_stores!(every_kind_of_record_reads_back_as_it_was_in_memory);

#[test]
fn every_stored_sqlite_file_gives_its_answers() {
    open_every_fixture(Database::sqlite);
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn every_stored_postgres_dump_gives_its_answers() {
    open_every_fixture(Database::postgres);
}
