//! Tokens, roles, and what guards a server that has none.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    database::outcome,
    support::{Api, Reply, Server, node, node_with, plimsoll, with, work},
};

const PUBLIC: &str = "anyone";

/// Who may call each route, besides an admin. It is written from the manual, not from the code.
pub const ROUTES: [(&str, &str); 53] = [
    ("GET /v1/search", "viewer"),
    ("GET /v1/pools/{pool}/trend", "viewer"),
    ("GET /v1/clusters/{cluster}/nodes/{node}/assignments", "controller executor viewer"),
    ("PUT /v1/clusters/{cluster}/nodes/{node}/state", "executor"),
    ("DELETE /v1/clusters/{cluster}/nodes/{node}", ""),
    ("POST /v1/clusters/{cluster}/moves", "controller viewer"),
    ("POST /v1/clusters/{cluster}/repairs", "viewer"),
    ("POST /v1/clusters/{cluster}/rebalances", "viewer"),
    ("POST /v1/clusters/{cluster}/consolidations", "viewer"),
    ("POST /v1/clusters/{cluster}/waves", "viewer"),
    ("GET /v1/clusters/{cluster}/tolerance", "viewer"),
    ("GET /v1/clusters/{cluster}/servers", "controller viewer"),
    ("GET /v1/pools/{pool}/usage", "viewer"),
    ("GET /healthz", PUBLIC),
    ("GET /readyz", PUBLIC),
    ("GET /metrics", "viewer"),
    ("POST /v1/usage-reports", "executor"),
    ("POST /v1/allocations", "controller"),
    ("GET /v1/allocations", "controller viewer"),
    ("GET /v1/allocations/{id}", "controller viewer"),
    ("DELETE /v1/allocations/{id}", "controller"),
    ("POST /v1/claims", "controller"),
    ("GET /v1/claims", "controller viewer"),
    ("GET /v1/claims/{id}", "controller viewer"),
    ("DELETE /v1/claims/{id}", "controller"),
    ("POST /v1/forecasts", "viewer"),
    ("GET /v1/capacity", "viewer"),
    ("GET /v1/pools", "viewer"),
    ("GET /v1/pools/{pool}", "viewer"),
    ("GET /v1/pools/{pool}/queues", "viewer"),
    ("GET /v1/pools/{pool}/queues/{queue}", "viewer"),
    ("PUT /v1/pools/{pool}/queues/{queue}", ""),
    ("DELETE /v1/pools/{pool}/queues/{queue}", ""),
    ("GET /v1/clusters", "viewer"),
    ("GET /v1/clusters/{cluster}", "viewer"),
    ("DELETE /v1/clusters/{cluster}", ""),
    ("GET /v1/clusters/{cluster}/policy", "viewer"),
    ("PUT /v1/clusters/{cluster}/policy", ""),
    ("GET /v1/clusters/{cluster}/redundancy", "viewer"),
    ("GET /v1/clusters/{cluster}/owners", "viewer"),
    ("GET /v1/clusters/{cluster}/snapshot", "viewer"),
    ("GET /v1/clusters/{cluster}/history", "viewer"),
    ("POST /v1/clusters/{cluster}/what-if", "viewer"),
    ("POST /v1/clusters/{cluster}/evacuations", ""),
    ("GET /v1/clusters/{cluster}/nodes", "viewer"),
    ("GET /v1/clusters/{cluster}/nodes/{node}", "viewer"),
    ("DELETE /v1/clusters/{cluster}/nodes/{node}/workloads", ""),
    ("PUT /v1/clusters/{cluster}/nodes/{node}/cordon", ""),
    ("DELETE /v1/clusters/{cluster}/nodes/{node}/cordon", ""),
    ("GET /v1/clusters/{cluster}/workloads", "viewer"),
    ("GET /v1/clusters/{cluster}/workloads/{name}", "controller viewer"),
    ("PATCH /v1/clusters/{cluster}/workloads/{name}", "controller"),
    ("DELETE /v1/clusters/{cluster}/workloads/{name}", ""),
];

/// A server with a token for each set of flags to `plimsoll token`, and a client for each.
pub fn guarded<const N: usize>(toml: &str, flags: [&str; N]) -> (Server, [Api; N]) {
    let mut toml = toml.to_owned();
    let tokens = flags.map(|flags| {
        let output = plimsoll()
            .args(["token", "--name", flags.trim_start_matches("--role ")])
            .args(flags.split(' '))
            .output()
            .unwrap();
        toml += &String::from_utf8(output.stdout).unwrap();
        String::from_utf8(output.stderr).unwrap().lines().last().unwrap().to_owned()
    });
    assert!(tokens.iter().all(|token| token.len() > 64 && !toml.contains(token)));
    let server = Server::configured(&toml, &[]);
    let apis = tokens.map(|token| server.with_token(&token));
    (server, apis)
}

fn with_header(api: &Api, name: &str, value: &str) -> Reply {
    Reply::of(api.request("POST", "/v1/usage-reports").header(name, value).body(r#"{"clusterId": "c"}"#)).unwrap()
}

#[test]
fn every_documented_route_admits_exactly_its_roles() {
    let (server, apis) = guarded("", ["--role executor", "--role controller", "--role viewer", "--role admin"]);
    let document = server.get("/openapi.json").expect(200);
    let documented = document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(BTreeSet::from_iter(documented), BTreeSet::from(ROUTES.map(|(route, _)| route.to_owned())));

    for (route, allowed) in ROUTES {
        let (method, path) =
            route.split_once(' ').map(|(method, path)| (method, path.replace(['{', '}'], ""))).unwrap();
        let body = if path == "/v1/allocations" { json!({"workloads": [work("w", 1)]}) } else { json!({}) };
        for method in [method].into_iter().chain((method == "GET").then_some("HEAD")) {
            let status = |api: &Api| api.call(method, &path, body.clone()).status;
            for stranger in [&server.api, &server.with_token("plimsoll_guess")] {
                assert_eq!(status(stranger), if allowed == PUBLIC { 200 } else { 401 }, "{method} {path}");
            }
            for (role, api) in ["executor", "controller", "viewer", "admin"].iter().zip(&apis) {
                let may = allowed == PUBLIC || *role == "admin" || allowed.contains(role);
                let expected: &[u16] = if may { &[200, 404, 422] } else { &[403] };
                assert!(expected.contains(&status(api)), "{role}: {method} {path}");
            }
        }
    }
}

#[test]
fn a_token_reaches_only_its_own_clusters_and_queues() {
    let flags = ["--role executor --cluster c", "--role controller --queue mine", "--role controller", "--role viewer"];
    let (_server, [executor, limited, unlimited, viewer]) = guarded("", flags);
    let server = with(work("game", 1), json!({"queue": "theirs", "server": {"state": "Ready"}}));
    executor.report([node_with("a", 9, [server]), node("b", 9, &[])]);
    executor.post("/v1/usage-reports", json!({"clusterId": "d"})).problem(403, "forbidden");

    let request = |queue, workload: Value| json!({"queue": queue, "workloads": [workload]});
    limited.post("/v1/allocations", request("mine", work("own", 1))).expect(201);
    limited.post("/v1/allocations", request("theirs", work("w", 1))).problem(403, "forbidden");
    limited
        .post("/v1/allocations", request("mine", with(work("w", 1), json!({"queue": "theirs"}))))
        .problem(403, "forbidden");
    limited.place(work("w", 1)).problem(403, "forbidden");
    limited.post("/v1/claims", json!({})).problem(409, "none_ready");

    let allocation = unlimited.post("/v1/allocations", request("theirs", work("foreign", 1))).expect(201);
    let claim = unlimited.post_once("/v1/claims", "key", json!({})).expect(201);
    limited.post_once("/v1/claims", "key", json!({})).problem(409, "none_ready");
    for (kind, made, own) in [("allocations", allocation, 1), ("claims", claim, 0)] {
        let path = format!("/v1/{kind}/{}", made["id"].as_str().unwrap());
        limited.get(&path).problem(403, "forbidden");
        limited.delete(&path).problem(403, "forbidden");
        let listed = |api: &Api| api.get(&format!("/v1/{kind}")).expect(200)["items"].as_array().unwrap().len();
        assert_eq!((listed(&limited), listed(&viewer)), (own, own + 1));
    }
    limited.get("/v1/clusters/c/workloads/foreign").problem(403, "forbidden");
    limited
        .call("PATCH", "/v1/clusters/c/workloads/foreign", json!({"resources": {"memory": 2}}))
        .problem(403, "forbidden");
    viewer.post("/v1/allocations", with(request("theirs", work("w", 1)), json!({"dryRun": true}))).expect(200);
    assert_eq!(Vec::from_iter(viewer.verified().into_keys()), ["foreign", "game", "own"]);
}

#[test]
fn no_token_reaches_the_log_or_a_reply_however_it_is_sent() {
    let (server, [admin]) = guarded("log.level = 'trace'\n", ["--role admin"]);
    let token = admin.token.clone().unwrap();
    let replies = [
        with_header(&server, "Authorization", &format!("bearer {token}")).expect(200),
        with_header(&server, "Authorization", &format!("Bearer {token}x")).problem(401, "unauthorized"),
        with_header(&server, "Authorization", &format!("Basic {token}")).problem(401, "unauthorized"),
        server.get(&format!("/v1/pools?access_token={token}")).problem(401, "unauthorized"),
        admin.get(&format!("/v1/pools?access_token={token}")).problem(422, "invalid"),
    ];
    assert_eq!(server.get("/v1/pools").headers["www-authenticate"], "Bearer");
    assert!(server.log().contains(r#""token":"admin""#));
    assert!(!server.log().contains(&token) && !json!(replies).to_string().contains(&token));
}

#[test]
fn without_tokens_no_web_page_can_drive_the_service() {
    let server = Server::configured("allowed_hosts = ['plimsoll.test']", &[]);
    for origin in ["https://evil.test", "null", "http://127.0.0.1:1", &format!("{}.evil.test", server.url)] {
        with_header(&server, "Origin", origin).problem(403, "foreign_origin");
    }
    for host in ["evil.test", "localhost.evil.test", "plimsoll.plimsoll.svc", "127.0.0.1.evil.test:8080", "192.0.2.1"] {
        with_header(&server, "Host", host).problem(403, "foreign_host");
    }
    assert_eq!(server.get("/v1/clusters").expect(200)["items"], json!([]));
    with_header(&server, "Origin", &server.url).expect(200);
    for host in ["localhost:9000", "[::1]:8080", "Plimsoll.test:8080"] {
        with_header(&server, "Host", host).expect(200);
    }
}

#[test]
fn without_tokens_it_refuses_to_listen_beyond_loopback() {
    let dir = tempfile::tempdir().unwrap();
    let (status, text) =
        outcome(plimsoll().args(["serve", "--listen", "0.0.0.0:0", "--data-dir"]).arg(dir.path()).output().unwrap());
    assert!(status == 2 && text.contains("--allow-unauthenticated"), "{text}");
}
