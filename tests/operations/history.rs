//! The past, and the compaction that keeps it from piling up.

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

use crate::{
    database::Database,
    support::{Api, Server, eventually, node, sized, verified, with, work},
};

/// A time that is later than all that came before the call, and earlier than all that follows.
pub fn moment() -> String {
    let tick = || {
        let start = Utc::now().timestamp_millis();
        eventually("a tick", || Some(Utc::now()).filter(|now| now.timestamp_millis() > start))
    };
    let moment = tick();
    tick();
    moment.to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Fills and empties a cluster of the default pool, which adds more to the log than a checkpoint waits for.
pub fn churn(api: &Api) {
    api.post(
        "/v1/usage-reports",
        json!({"clusterId": "churn", "nodes": [node("n", 1 << 20, &[])], "policy": {"failureDomain": "none"}}),
    )
    .expect(200);
    let gang = json!({"cluster": "churn", "workloads": [with(sized(1), json!({"count": 5100}))]});
    let placed = api.post("/v1/allocations", gang).expect(201);
    api.delete(&format!("/v1/allocations/{}", placed["id"].as_str().unwrap())).expect(200);
}

/// Until all that the log holds now has been dropped from it.
pub fn churn_until_compacted(api: &Api, database: &Database) {
    let last = database.number("SELECT max(revision) FROM log");
    eventually("compaction", || {
        churn(api);
        (database.number("SELECT min(revision) FROM log") > last + 1).then_some(())
    });
}

fn names_at(api: &Api, time: &str) -> Vec<String> {
    verified(&api.get(&format!("/v1/clusters/c/snapshot?at={time}")).expect(200)).into_keys().collect()
}

fn items(api: &Api, query: &str) -> Vec<Value> {
    api.get(&format!("/v1/clusters/c/history?{query}")).expect(200)["items"].as_array().unwrap().clone()
}

fn the_past_is_exact_until_compaction_and_then_the_last_stored_snapshot(database: &Database) {
    let mut server = database.serve("");
    let before = moment();
    server.report([node("a", 8, &[1]), node("b", 8, &[])]);
    let reported = moment();
    server.place(work("w", 1)).expect(201);
    let placed = moment();
    server.delete("/v1/clusters/c/workloads/a0").expect(200);
    server.get(&format!("/v1/clusters/c/snapshot?at={before}")).problem(404, "not_found");
    assert_eq!(server.get("/v1/clusters/c/snapshot?at=yesterday").problem(422, "invalid")["field"], "at");
    assert_eq!(names_at(&server, &reported), ["a0"]);
    assert_eq!(names_at(&server, &placed), ["a0", "w"]);

    churn_until_compacted(&server, database);
    let state = server.get("/v1/clusters/c/snapshot").expect(200);
    server.restart();
    assert_eq!(server.get("/v1/clusters/c/snapshot").expect(200), state);
    assert_eq!(names_at(&server, &placed), ["a0"]);
    assert_eq!(names_at(&server, &moment()), ["w"]);
    assert!(database.number("SELECT count(*) FROM checkpoints") <= 2);
    database.assert_sound();
}

fn samples_are_paged_thinned_and_dropped(database: &Database) {
    let server = database.serve("history = { sample_seconds = 1 }");
    let (stored, mut size) = ("SELECT count(*) FROM history WHERE kind = 'sample'", 0);
    eventually("three samples", || {
        size += 1;
        server.report([node("a", 1 << 20, &[size]), node("b", 1 << 20, &[])]);
        (database.number(stored) >= 3).then_some(())
    });
    drop(server);
    let (server, end) = (database.serve(""), moment());
    let all = items(&server, &format!("to={end}"));
    assert_eq!(all.len() as i64, database.number(stored));
    assert_eq!(
        (&all[0]["allocated"]["memory"], &all[0]["queues"][0]["allocated"]["memory"]),
        (&json!("1"), &json!("1"))
    );
    assert!(all.is_sorted_by_key(|item| item["revision"].as_u64()));
    assert_eq!(items(&server, &format!("to={end}&from={}", all[1]["time"].as_str().unwrap())), all[1..]);
    assert_eq!(items(&server, &format!("to={end}&stepSeconds=4000000000")), all[..1]);
    assert_eq!(items(&server, "").last().unwrap()["revision"], size);
    let first = server.get(&format!("/v1/clusters/c/history?to={end}&limit=2")).expect(200);
    assert_eq!(first["items"], json!(all[..2]));
    assert_eq!(items(&server, &format!("to={end}&cursor={}", first["next"].as_str().unwrap())), all[2..]);

    drop(server);
    let server = database.serve("history = { thin_after_seconds = 1, thinned_sample_seconds = 4000000000 }");
    let thinned = eventually("thinning", || Some(items(&server, &format!("to={end}"))).filter(|left| left.len() == 1));
    let peak = all.last().unwrap();
    assert_eq!((&thinned[0]["time"], &thinned[0]["queues"]), (&all[0]["time"], &peak["queues"]));
    drop(server);
    let server = database.serve("history = { retention_seconds = 1 }");
    eventually("expiry", || (database.number("SELECT count(*) FROM history") == 0).then_some(()));
    assert_eq!(server.verified().len(), 1);
}

fn an_unchanged_report_stores_only_that_it_came(database: &Database) {
    let server = database.serve("");
    for _ in 0..2 {
        server.report((0..50).map(|index| node(&format!("n{index}-"), 99, &[1, 2, 3])));
    }
    let size = |revision| {
        database.number(&format!("SELECT CAST(length(payload) AS bigint) FROM log WHERE revision = {revision}"))
    };
    assert!(size(1) > 1000 && size(2) < 100, "{} and {} bytes", size(1), size(2));
}

on_both_stores!(
    the_past_is_exact_until_compaction_and_then_the_last_stored_snapshot,
    samples_are_paged_thinned_and_dropped,
    an_unchanged_report_stores_only_that_it_came,
);

#[test]
fn a_deleted_cluster_takes_its_history_with_it() {
    let server = Server::start();
    server.report([node("a", 8, &[1])]);
    let first_life = format!("to={}", moment());
    eventually("a sample", || items(&server, &first_life).pop());
    server.delete("/v1/clusters/c").expect(200);
    server.report([node("a", 8, &[2])]);
    assert_eq!(items(&server, &first_life), [] as [Value; 0]);
}
