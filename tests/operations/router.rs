//! What holds for every request, whichever route takes it.

use serde_json::{Value, json};

use crate::{access::guarded, database::Database, support::Server};

fn log_lines(server: &Server) -> Vec<Value> {
    server.log().lines().filter_map(|line| line.parse().ok()).collect()
}

#[test]
fn pages_need_no_token_and_every_reply_has_the_common_headers() {
    let (server, _) = guarded("", ["--role admin"]);
    let public = ["/", "/dashboard/main.js", "/docs", "/docs/", "/docs/swagger-ui.css", "/openapi.json", "/healthz"];
    let others = [("GET", "/metrics", 401), ("GET", "/nowhere", 404), ("PUT", "/v1/claims", 405)];
    for (method, path, status) in public.map(|path| ("GET", path, 200)).into_iter().chain(others) {
        let reply = server.request(method, path).header("X-Request-Id", "mine").send().unwrap();
        let headers = reply.headers();
        assert_eq!(reply.status(), status, "{path}");
        assert_eq!([&headers["x-request-id"], &headers["x-content-type-options"]], ["mine", "nosniff"], "{path}");
        assert!(headers.contains_key("content-length"), "{path}");
    }
}

#[test]
fn the_document_names_each_role_of_a_route() {
    let (server, _) = guarded("", ["--role admin"]);
    let paths = &server.get("/openapi.json").expect(200)["paths"];
    assert_eq!(paths["/v1/claims"]["post"]["security"], json!([{"token": ["controller"]}]));
    assert_eq!(paths["/v1/claims"]["get"]["security"], json!([{"token": ["controller"]}, {"token": ["viewer"]}]));
    assert_eq!(paths["/healthz"]["get"]["security"], Value::Null);
}

#[test]
fn a_kill_loses_no_line_of_an_answered_request() {
    let mut server = Server::start();
    for _ in 0..1000 {
        server.get("/nowhere").problem(404, "not_found");
    }
    server.kill();
    assert_eq!(log_lines(&server).iter().filter(|line| line["path"] == "/nowhere").count(), 1000);
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn an_error_that_is_logged_during_a_request_names_it() {
    let database = Database::postgres();
    let server = database.serve("");
    database.execute("ALTER TABLE clusters RENAME TO elsewhere");
    let reply = server.request("GET", "/v1/clusters/c").header("X-Request-Id", "unlucky").send().unwrap();
    assert_eq!(reply.status(), 503);
    let failure = log_lines(&server).into_iter().find(|line| line["message"] == "the store failed").unwrap();
    assert_eq!(failure["span"]["id"], "unlucky");
}
