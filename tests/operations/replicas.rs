//! Several processes on one store.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    database::{Database, outcome},
    history::churn_until_compacted,
    support::{Server, eventually, node, plimsoll, sized, work},
};

fn pair(database: &Database) -> [Server; 2] {
    [database.serve(""), database.serve("")]
}

fn report_in(pool: &str, cluster: &str) -> Value {
    json!({"clusterId": cluster, "pool": pool, "nodes": [node("a", 99, &[]), node("b", 99, &[])]})
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn replicas_that_start_together_migrate_once() {
    let database = Database::postgres();
    let replicas: Vec<_> = thread::scope(|scope| {
        let starting: Vec<_> = (0..5).map(|_| scope.spawn(|| database.serve(""))).collect();
        starting.into_iter().map(|replica| replica.join().unwrap()).collect()
    });
    replicas[0].report([node("a", 8, &[1]), node("b", 8, &[])]);
    replicas.iter().for_each(|replica| assert_eq!(replica.verified().len(), 1));
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn each_kind_of_answer_rests_on_the_other_replicas_last_write() {
    let [first, second] = pair(&Database::postgres());
    second.get("/v1/clusters/c").problem(404, "not_found");
    first.report([node("a", 8, &[]), node("b", 8, &[])]);
    let request = json!({"cluster": "c", "workloads": [sized(8)]});
    let placed = second.post_once("/v1/allocations", "key", request.clone()).expect(201);
    assert_eq!(first.post_once("/v1/allocations", "key", request).expect(201)["id"], placed["id"]);
    first.place(sized(8)).problem(409, "refused");

    second.delete(&format!("/v1/allocations/{}", placed["id"].as_str().unwrap())).expect(200);
    first.place(work("next", 8)).expect(201);
    assert_eq!(second.post("/v1/forecasts", json!({"cluster": "c", "workload": sized(8)})).expect(200)["count"], 0);

    first.delete("/v1/clusters/c").expect(200);
    first.post("/v1/usage-reports", report_in("other", "c")).expect(200);
    assert_eq!(second.get("/v1/clusters/c").expect(200)["pool"], "other");
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn racing_replicas_stop_at_the_load_line_and_honour_each_key_once() {
    let database = Database::postgres();
    let replicas = pair(&database);
    replicas[0].report((0..11).map(|index| node(&format!("n{index}"), 8, &[])));
    let ids: Vec<Vec<Value>> = thread::scope(|scope| {
        let callers = (0..12).map(|caller| {
            let replica = &replicas[caller % 2].api;
            // Callers come in pairs, which send the same keys to different replicas.
            let keys = (0..10).map(move |index| format!("{}-{index}", caller / 2));
            let request = json!({"cluster": "c", "workloads": [sized(2)]});
            let place = move |key: String| replica.post_once("/v1/allocations", &key, request.clone());
            scope.spawn(|| keys.map(place).map(|reply| reply.body["id"].clone()).collect())
        });
        Vec::from_iter(callers).into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    ids.chunks(2).for_each(|twins| assert_eq!(twins[0], twins[1]));
    assert_eq!(ids.iter().step_by(2).flatten().filter(|id| id.is_string()).count(), 40);
    assert_eq!(replicas[1].verified().len(), 40);
    database.assert_sound();
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn two_pools_that_race_for_a_cluster_leave_it_in_one() {
    let replicas = pair(&Database::postgres());
    for round in 0..10 {
        let cluster = format!("c{round}");
        let mut statuses = thread::scope(|scope| {
            let post = |(replica, pool): (&Server, &str)| replica.post("/v1/usage-reports", report_in(pool, &cluster));
            let racers = [(&replicas[0], "left"), (&replicas[1], "right")];
            racers.map(|racer| scope.spawn(move || post(racer).status)).map(|racer| racer.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 409]);
    }
    assert_eq!(replicas[0].get("/v1/clusters").expect(200)["items"].as_array().unwrap().len(), 10);
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_large_report_is_not_starved_by_a_stream_of_placements() {
    let [busy, other] = pair(&Database::postgres());
    busy.report([node("a", 1 << 40, &[]), node("b", 1 << 40, &[])]);
    let (is_done, placed) = (AtomicBool::new(false), AtomicUsize::new(0));
    let reply = thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    busy.place(sized(1)).expect(201);
                    placed.fetch_add(1, SeqCst);
                }
            });
        }
        eventually("placements", || (placed.load(SeqCst) > 20).then_some(()));
        let nodes: Vec<_> = (0..300).map(|index| node(&format!("n{index}-"), 99, &[1; 10])).collect();
        let reply = other.post("/v1/usage-reports", json!({"clusterId": "large", "nodes": nodes}));
        is_done.store(true, SeqCst);
        reply
    });
    reply.expect(200);
    assert_eq!(other.verified().len(), placed.into_inner());
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_write_waits_for_its_pools_turn_and_other_pools_do_not() {
    let database = Database::postgres();
    let server = database.serve("");
    server.post("/v1/usage-reports", report_in("held", "c")).expect(200);
    server.post("/v1/usage-reports", report_in("free", "d")).expect(200);
    // Replicas of different releases share a database during an upgrade, so this key can never change.
    let key = i64::from_be_bytes(Sha256::digest("held")[..8].try_into().unwrap());
    let mut holder = database.session();
    holder.execute(&format!("SELECT pg_advisory_lock({key})"));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| server.place(work("late", 1)));
        let rounds = "SELECT coalesce(max(extract(epoch FROM query_start) * 1000), 0)::bigint FROM pg_stat_activity
                      WHERE datname = current_database() AND wait_event = 'advisory'";
        let first = eventually("a wait for the lock", || Some(database.number(rounds)).filter(|start| *start > 0));
        server.post("/v1/allocations", json!({"cluster": "d", "workloads": [sized(1)]})).expect(201);
        eventually("a second round of waiting", || (database.number(rounds) > first).then_some(()));
        holder.close();
        waiting.join().unwrap().expect(201);
    });
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_replica_that_compaction_has_left_behind_reloads() {
    let database = Database::postgres();
    let [busy, idle] = pair(&database);
    idle.report([node("a", 8, &[1]), node("b", 8, &[])]);
    busy.place(work("early", 1)).expect(201);
    churn_until_compacted(&busy, &database);
    idle.place(work("late", 1)).expect(201);
    assert_eq!(Vec::from_iter(idle.verified().into_keys()), ["a0", "early", "late"]);
    assert_eq!(idle.verified(), busy.verified());
}

#[test]
fn a_second_process_on_one_sqlite_file_is_refused_by_any_of_its_names() {
    let database = Database::sqlite();
    let mut server = database.serve("");
    let link = server.dir.path().join("link.db");
    std::os::unix::fs::symlink(database.file().unwrap(), &link).unwrap();
    for url in [database.url.clone(), format!("sqlite://{}", link.display())] {
        let second = plimsoll().args(["serve", "--listen", "127.0.0.1:0", "--database-url", &url]).output();
        let (status, text) = outcome(second.unwrap());
        assert!(status == 2 && text.contains("already in use by another plimsoll process"), "{text}");
    }
    server.report([node("a", 8, &[1])]);
    server.kill();
    assert_eq!(database.serve("").verified().len(), 1);
}
