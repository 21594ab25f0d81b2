//! After each fault, every acknowledged write is there once, nothing else is, and the verifier passes.

use std::{
    collections::BTreeMap,
    sync::{Mutex, RwLock},
    thread,
};

use serde_json::{Value, json};

use crate::{
    database::Database,
    metrics_page::MetricsPage,
    proxy::{Fault, Proxy},
    support::{Api, Reply, Server, eventually, node, postgres::Instance, sized, work},
};

/// So that the only commits are those of requests.
const NO_HISTORY: &str = "history = { sample_seconds = 0, snapshot_seconds = 0 }";
/// Enough for a batch to be decided while the one before it is being committed.
const CALLERS: u64 = 32;

/// Unnamed, so that a placement that was doubled would show as two workloads.
fn place_once(api: &Api, key: &str) -> reqwest::Result<Reply> {
    let request = api.request("POST", "/v1/allocations").header("Idempotency-Key", key);
    Reply::of(request.json(&json!({"cluster": "c", "workloads": [sized(1)]})))
}

/// What a client does: it tries again until the answer is not in doubt.
fn insist(mut call: impl FnMut() -> reqwest::Result<Reply>) -> Reply {
    eventually("an answer", || call().ok().filter(|reply| reply.status != 503))
}

fn names(api: &Api) -> Vec<String> {
    insist(|| Reply::of(api.request("GET", "/v1/clusters/c"))).expect(200);
    api.verified().into_keys().collect()
}

fn assert_unavailable(reply: Reply) {
    assert_eq!(reply.headers["retry-after"], "1");
    reply.problem(503, "unavailable");
}

/// Places and releases through all replicas while `disturb` strikes `rounds` times, and then checks the books.
fn survive(database: &Database, replicas: usize, rounds: usize, disturb: impl Fn(usize, &mut [Server])) {
    let mut servers: Vec<_> = (0..replicas).map(|_| database.serve("")).collect();
    servers[0].report((0..12).map(|index| node(&format!("n{index}"), 100_000, &[])));
    let addresses = |servers: &[Server]| Vec::from_iter(servers.iter().map(|server| server.api.clone()));
    let (apis, promised) = (RwLock::new(addresses(&servers)), Mutex::new(BTreeMap::<String, Value>::new()));
    thread::scope(|scope| {
        let mut stops = Vec::new();
        for caller in 0..CALLERS {
            let (apis, promised, (stop, stopped)) = (&apis, &promised, std::sync::mpsc::channel::<()>());
            stops.push(stop);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(caller);
                let mut any = || apis.read().unwrap()[random.usize(..replicas)].clone();
                for index in (0..).take_while(|_| stopped.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty)) {
                    let placed = insist(|| place_once(&any(), &format!("{caller}-{index}"))).expect(201);
                    if index % 3 == 2 {
                        let path = format!("/v1/allocations/{}", placed["id"].as_str().unwrap());
                        // A release that is repeated finds its allocation gone.
                        assert!([200, 404].contains(&insist(|| Reply::of(any().request("DELETE", &path))).status));
                        continue;
                    }
                    let Value::String(name) = placed["placements"][0]["workload"].clone() else { panic!("{placed}") };
                    assert_eq!(promised.lock().unwrap().insert(name, placed["placements"][0]["node"].clone()), None);
                }
            });
        }
        for round in 0..=rounds {
            let target = promised.lock().unwrap().len() + 40;
            eventually("progress", || (promised.lock().unwrap().len() >= target).then_some(()));
            if round < rounds {
                disturb(round, &mut servers);
                *apis.write().unwrap() = addresses(&servers);
            }
        }
    });
    let promised = promised.into_inner().unwrap();
    for server in &servers {
        names(server);
        let held = server.verified().into_iter().map(|(name, workload)| (name, workload["node"].clone()));
        assert_eq!(BTreeMap::from_iter(held), promised);
    }
    database.assert_sound();
}

#[test]
fn kills_under_load_lose_and_double_nothing_on_sqlite() {
    survive(&Database::sqlite(), 1, 4, |_, servers| servers[0].restart());
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn kills_and_database_crashes_under_load_lose_and_double_nothing() {
    let postgres = Instance::create();
    // The server's default would lose the last commits in a crash, so the service must override it.
    Database::at(&postgres.url).execute("ALTER ROLE postgres SET synchronous_commit = off");
    survive(&Database::at(&postgres.url), 3, 6, |round, servers| match round % 3 {
        2 => {
            postgres.crash();
            postgres.start("");
        }
        _ => servers[round / 2].restart(),
    });
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_commit_whose_reply_is_lost_is_found_by_its_retry() {
    let database = Database::postgres();
    let proxy = Proxy::to(&database.url);
    let server = Database::at(&proxy.url).serve(NO_HISTORY);
    proxy.arm(Fault::LoseCommitReply);
    assert_unavailable(
        server.post("/v1/usage-reports", json!({"clusterId": "c", "nodes": [node("a", 9, &[]), node("b", 9, &[])]})),
    );
    server.get("/v1/clusters/c").expect(200);

    // A new process appends in one statement, and after a failure it takes turns, in a transaction.
    let server = Database::at(&proxy.url).serve(NO_HISTORY);
    for count in 1..=3 {
        proxy.arm(Fault::LoseCommitReply);
        assert_unavailable(place_once(&server, &count.to_string()).unwrap());
        assert!(proxy.has_fired());
        assert_eq!(database.number("SELECT revision FROM pools"), 1 + count);
        let placed = place_once(&server, &count.to_string()).unwrap().expect(201);
        let held = names(&server);
        assert_eq!(
            (held.len() as i64, held.last().map(String::as_str)),
            (count, placed["placements"][0]["workload"].as_str())
        );
    }
    database.assert_sound();
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_database_that_hangs_gives_503_on_every_path_and_is_picked_up_again() {
    let database = Database::postgres();
    let proxy = Proxy::to(&database.url);
    let server = Database::at(&proxy.url).serve("");
    server.report([node("a", 9, &[]), node("b", 9, &[])]);
    place_once(&server, "before").unwrap().expect(201);
    proxy.set_hung(true);
    thread::scope(|scope| {
        let paths = ["/readyz", "/v1/clusters/c", "/v1/clusters/new", "/v1/pools", "/v1/clusters/c/history"];
        for path in paths {
            scope.spawn(|| assert_unavailable(server.get(path)));
        }
        scope.spawn(|| assert_unavailable(place_once(&server, "during").unwrap()));
        scope.spawn(|| assert_unavailable(server.post("/v1/usage-reports", json!({"clusterId": "d", "pool": "new"}))));
        assert_eq!(MetricsPage::of(&server).value("database_up"), Some(0.0));
        server.get("/healthz").expect(200);
    });
    proxy.set_hung(false);
    server.wait_until_ready();
    insist(|| place_once(&server, "during")).expect(201);
    assert_eq!(names(&server).len(), 2);
    database.assert_sound();
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_replica_that_is_cut_off_in_its_turn_does_not_keep_the_pool() {
    let database = Database::postgres();
    let proxy = Proxy::to(&database.url);
    let (cut_off, other) = (Database::at(&proxy.url).serve(""), database.serve(""));
    cut_off.report([node("a", 9, &[]), node("b", 9, &[])]);
    other.place(work("first", 1)).expect(201);
    proxy.arm(Fault::HangWithLock);
    thread::scope(|scope| {
        scope.spawn(|| assert_unavailable(cut_off.place(work("never", 1))));
        eventually("the lock", || proxy.has_fired().then_some(()));
        other.place(work("second", 1)).expect(201);
    });
    proxy.set_hung(false);
    assert_eq!(names(&cut_off), ["first", "second"]);
}

fn a_write_that_the_database_fails_leaves_no_trace(database: &Database) {
    let server = database.serve("");
    server.report([node("a", 8, &[2]), node("b", 8, &[])]);
    let before = server.get("/v1/clusters/c/snapshot").expect(200);
    let (fail, mend) = match database.file() {
        Some(_) => (
            "CREATE TRIGGER broken BEFORE INSERT ON log BEGIN SELECT raise(ABORT, 'disk full'); END",
            "DROP TRIGGER broken",
        ),
        None => {
            ("ALTER TABLE log ADD CONSTRAINT broken CHECK (false) NOT VALID", "ALTER TABLE log DROP CONSTRAINT broken")
        }
    };
    database.execute(fail);
    assert_unavailable(place_once(&server, "key").unwrap());
    assert_unavailable(server.post("/v1/usage-reports", json!({"clusterId": "c", "nodes": [node("z", 1, &[1])]})));
    assert_unavailable(server.post("/v1/usage-reports", json!({"clusterId": "d"})));
    assert_unavailable(server.post("/v1/clusters/c/evacuations", json!({"remove": {"nodes": ["a"]}})));
    assert_unavailable(server.delete("/v1/clusters/c"));
    assert_eq!(server.get("/v1/clusters/c/snapshot").expect(200), before);
    server.get("/v1/clusters/d").problem(404, "not_found");

    database.execute(mend);
    server.post_once("/v1/allocations", "key", json!({"workloads": [work("w", 6)]})).expect(201);
    assert_eq!(names(&server), ["a0", "w"]);
    database.assert_sound();
}

fn a_damaged_pool_is_named_by_verify_and_costs_the_others_nothing(database: &Database) {
    let mut server = database.serve("");
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    for _ in 0..3 {
        server.post("/v1/usage-reports", json!({"clusterId": "d", "pool": "broken"})).expect(200);
    }
    database.execute("DELETE FROM log WHERE pool = 'broken' AND revision = 2");
    let (status, text) = database.verify();
    assert!(status == 1 && text.contains("pool broken: FAULT") && text.contains("cluster c: 2 nodes"), "{text}");

    server.restart();
    server.get("/v1/clusters/d").problem(500, "damaged");
    server.get("/v1/capacity").problem(500, "damaged");
    server.place(work("w", 1)).expect(201);
    for filter in ["pool=default", "cluster=c"] {
        assert_eq!(server.get(&format!("/v1/allocations?{filter}")).expect(200)["items"].as_array().unwrap().len(), 1);
    }
    let page = MetricsPage::of(&server);
    let series = ["database_up", r#"pool_up{pool="default"}"#, r#"pool_up{pool="broken"}"#];
    assert_eq!(series.map(|series| page.value(series)), [Some(1.0), Some(1.0), Some(0.0)]);
}

on_both_stores!(
    a_write_that_the_database_fails_leaves_no_trace,
    a_damaged_pool_is_named_by_verify_and_costs_the_others_nothing
);

#[test]
fn verify_finds_damage_that_still_reads_as_data() {
    let damages = [
        "UPDATE log SET payload = CAST(replace(payload, '8000', '9000') AS BLOB)",
        "UPDATE pools SET revision = revision + 1",
        "UPDATE pools SET (revision, stamp) = (SELECT revision, stamp FROM log WHERE revision = 1)",
        "UPDATE clusters SET pool = 'another'",
    ];
    for damage in damages {
        let database = Database::sqlite();
        let server = database.serve("");
        server.report([node("a", 8, &[]), node("b", 8, &[])]);
        server.place(work("w", 1)).expect(201);
        drop(server);
        database.assert_sound();
        database.execute(damage);
        let (status, text) = database.verify();
        assert!(status == 1 && text.contains("FAULT"), "{damage}: {text}");
    }
}

#[test]
fn verify_does_not_create_the_store_that_it_cannot_find() {
    let database = Database::sqlite();
    assert_eq!(database.verify().0, 2);
    assert!(!database.file().unwrap().exists());
}
