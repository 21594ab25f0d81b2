//! Stopping, logging, and callers who do not wait.

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::{
    database::Database,
    socket::Socket,
    support::{Reply, Server, eventually, node, sized, with},
};

fn log_line(server: &Server, key: &str, value: &str) -> Value {
    let find = |log: String| log.lines().filter_map(|line| line.parse::<Value>().ok()).find(|line| line[key] == value);
    eventually("a line in the log", || find(server.log()))
}

#[test]
fn sigterm_lets_a_request_in_flight_finish() {
    let mut server = Server::configured("limits.header_seconds = 120", &[]);
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    let body = json!({"workloads": [sized(1)]}).to_string();
    let mut socket = Socket::posting(&server, "/v1/allocations", body.len(), "Expect: 100-continue\r\n");
    assert_eq!(socket.status(), 100);
    server.signal("TERM");
    log_line(&server, "message", "stopping once the requests in flight are answered");
    socket.send(&body);
    assert_eq!(socket.status(), 201);
    assert!(server.terminate().success());
    server.restart();
    assert_eq!(server.verified().len(), 1);
}

#[test]
fn a_request_id_links_the_reply_to_its_line_in_the_log() {
    let server = Server::start();
    let id_for = |given: &str| {
        let reply = Reply::of(server.request("GET", "/v1/clusters/none").header("X-Request-Id", given)).unwrap();
        reply.headers["x-request-id"].to_str().unwrap().to_owned()
    };
    assert_eq!(id_for("trace-1"), "trace-1");
    let made = id_for("not \"tame\"");
    assert!(made.chars().all(|digit| digit.is_ascii_hexdigit()) && made != id_for(""));
    for id in ["trace-1", &made] {
        let line = log_line(&server, "request_id", id);
        assert_eq!(
            [&line["method"], &line["path"], &line["status"]],
            [&json!("GET"), &json!("/v1/clusters/none"), &json!(404)]
        );
    }
}

#[test]
fn placements_and_claims_are_logged_and_packed_like_any_request() {
    let server = Server::start();
    server.report([node("a", 1000, &[]), node("b", 1000, &[])]);
    let gang = json!({"workloads": [with(sized(1), json!({"count": 400}))]});
    let send = |path: &str, id: &str, body: &Value| {
        let request = server.request("POST", path).header("X-Request-Id", id).header("Accept-Encoding", "gzip");
        let reply = request.json(body).send().unwrap();
        let line = log_line(&server, "request_id", id);
        assert_eq!([&line["path"], &line["status"]], [&json!(path), &json!(reply.status().as_u16())]);
        assert!(line["level"] == "INFO" && line["micros"].is_u64(), "{line}");
        chrono::DateTime::parse_from_rfc3339(line["timestamp"].as_str().unwrap()).unwrap();
        assert_eq!([&reply.headers()["x-request-id"], &reply.headers()["x-content-type-options"]], [id, "nosniff"]);
        reply
    };
    let placed: Value = serde_json::from_reader(GzDecoder::new(send("/v1/allocations", "gang", &gang))).unwrap();
    assert_eq!(placed["placements"].as_array().unwrap().len(), 400);
    assert_eq!(send("/v1/claims", "claim", &json!({})).json::<Value>().unwrap()["status"], 409);
}

#[test]
fn no_choice_of_encodings_hides_what_a_write_did() {
    let server = Server::start();
    server.report([node("a", 9000, &[]), node("b", 9000, &[])]);
    let gang = json!({"workloads": [with(sized(1), json!({"count": 400}))]});
    let plain = ["br, identity;q=0", "*;q=0", "gzip;q=0, *", "gzip;q=x"].map(|offer| (offer, false));
    for (offer, is_packed) in plain.into_iter().chain(["br, GZIP ; q=0.5, identity;q=0", "*"].map(|it| (it, true))) {
        let reply =
            server.request("POST", "/v1/allocations").header("Accept-Encoding", offer).json(&gang).send().unwrap();
        assert_eq!(
            (reply.status().as_u16(), reply.headers().contains_key("content-encoding")),
            (201, is_packed),
            "{offer}"
        );
    }
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_caller_who_hangs_up_during_the_commit_finds_its_placement_by_its_key() {
    let database = Database::postgres();
    let server = database.serve("");
    server.report([node("a", 8, &[]), node("b", 8, &[])]);
    let (request, blocker) = (json!({"workloads": [sized(1)]}), database.block_writes());
    let mut socket = Socket::posting(
        &server,
        "/v1/allocations",
        request.to_string().len(),
        "Idempotency-Key: k\r\nX-Request-Id: gone\r\n",
    );
    socket.send(&request.to_string());
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    eventually("the commit", || (database.number(waiting) > 0).then_some(()));
    drop(socket);
    assert_eq!(log_line(&server, "request_id", "gone")["status"], 499);
    blocker.close();
    let placed = eventually("the retry", || {
        Some(server.post_once("/v1/allocations", "k", request.clone())).filter(|reply| reply.status != 503)
    });
    assert_eq!(
        json!(Vec::from_iter(server.verified().into_keys())),
        json!([placed.expect(201)["placements"][0]["workload"]])
    );
    database.assert_sound();
}
