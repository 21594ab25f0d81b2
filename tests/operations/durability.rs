//! A 2xx is as durable as the manual says, whatever happens to the database's settings, its standby or its disk, and
//! whatever a later release has stored.

use std::process::Command;

use serde_json::json;

use crate::{
    database::Database,
    support::{
        Reply, Server, eventually, node,
        postgres::{Instance, succeed},
        sized, work,
    },
};

fn configure(postgres: &Instance, setting: &str, value: &str) {
    let database = Database::at(&postgres.url);
    database.execute(&format!("ALTER SYSTEM SET {setting} = '{value}'"));
    database.execute("SELECT pg_reload_conf()");
    let query = format!("SELECT count(*) WHERE current_setting('{setting}') = '{value}'");
    eventually("the setting", || (database.number(&query) == 1).then_some(()));
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_write_waits_for_the_standby_whatever_the_default_becomes_and_so_does_its_retry() {
    let postgres = Instance::create();
    let server = Database::at(&postgres.url).serve("history = { sample_seconds = 0, snapshot_seconds = 0 }");
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    configure(&postgres, "synchronous_commit", "off");
    configure(&postgres, "synchronous_standby_names", "away");
    // The checkpointer is the one to tell sessions that there is a standby to wait for.
    Database::at(&postgres.url).execute("CHECKPOINT");
    let place = || server.post_once("/v1/allocations", "k", json!({"workloads": [work("w", 1)]}));
    place().problem(503, "unavailable");

    // This makes the waiting commit visible, though no standby has it.
    postgres.crash();
    postgres.start("");
    eventually("the commit", || (server.get("/v1/clusters/c/workloads/w").status == 200).then_some(()));
    place().problem(503, "unavailable");
    configure(&postgres, "synchronous_standby_names", "");
    eventually("the retry", || Some(place()).filter(|reply| reply.status != 503)).expect(201);
    assert_eq!(server.verified().len(), 1);
}

#[test]
fn a_limit_on_file_size_is_503_and_writes_go_on_once_it_is_lifted() {
    let server = Server::configured("log.level = 'info,plimsoll::http=off,plimsoll::service=off'", &[]);
    server.report([node("a", 1000, &[]), node("b", 1000, &[])]);
    let limit = |bytes| {
        succeed(Command::new("prlimit").args([&format!("--pid={}", server.id()), &format!("--fsize={bytes}:")]))
    };
    limit("300000");
    let replies: Vec<Reply> = (0..100).map(|_| server.place(sized(1))).collect();
    let placed = replies.iter().filter(|reply| reply.status == 201).count();
    assert!(placed < 100 && replies.iter().all(|reply| [201, 503].contains(&reply.status)));
    limit("unlimited");
    server.place(sized(1)).expect(201);
    assert_eq!(server.verified().len(), placed + 1);
}

fn a_record_from_a_later_release_is_refused_and_never_written_over(database: &Database) {
    let mut server = database.serve("");
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    let mut record = [&[1, 0], &br#"[{"queue":["q",{"parent":null,"weight":1.0,"max":[],"later":1}]}]"#[..]].concat();
    let mut checksum = flate2::Crc::new();
    checksum.update(&record);
    record.extend(checksum.sum().to_le_bytes());
    let payload = format!(r"{}{}'", if database.file().is_some() { "x'" } else { r"'\x" }, hex::encode(record));
    database.execute(&format!(
        "INSERT INTO log SELECT name, revision + 1, 7, revision, stamp, 0, {payload} FROM pools;
         UPDATE pools SET revision = revision + 1, stamp = 7"
    ));
    for _ in 0..2 {
        let refusal = server.place(sized(1)).problem(500, "damaged");
        assert!(refusal["detail"].as_str().unwrap().contains("newer release"), "{refusal}");
        server.delete("/v1/clusters/c").problem(500, "damaged");
        assert!(server.log().contains("unknown field `later`"));
        server.restart();
    }
    assert!(matches!(database.verify(), (1, text) if text.contains("newer release") && text.contains("later")));
    assert_eq!(database.number("SELECT max(revision) + (SELECT count(*) FROM checkpoints) FROM log"), 2);
}

on_both_stores!(a_record_from_a_later_release_is_refused_and_never_written_over);
