use std::io::Write;

use serde_json::json;

use crate::support::{Reply, Server, node, sized, with, work};

#[test]
fn a_bad_value_names_its_field_and_changes_nothing() {
    let api = Server::start();
    let revision = api.report([node("a", 8, &[]), node("b", 8, &[])])["revision"].clone();
    let report = |node| ("/v1/usage-reports", json!({"clusterId": "c", "nodes": [{"name": "a"}, node]}));
    let place = |workload| ("/v1/allocations", json!({"workloads": [work("first", 1), workload]}));
    let cases = [
        (report(json!({"name": "b", "capacity": {"cpu": "-1"}})), "nodes[1].capacity.cpu"),
        (report(json!({"name": "b", "capacity": {"cpu": true}})), "nodes[1].capacity.cpu"),
        (report(json!({"name": "b", "state": "asleep"})), "nodes[1].state"),
        (report(json!({"name": "a"})), "nodes[1].name"),
        (report(json!({"name": "b\u{1b}"})), "nodes[1].name"),
        (report(json!({"capacity": {}})), "nodes[1].name"),
        (report(json!({"name": "b", "workloads": [work("w", 1), work("w", 2)]})), "nodes[1].workloads[1].name"),
        (place(work("first", 1)), "workloads[1].name"),
        (place(with(work(&"n".repeat(252), 1), json!({"count": 2}))), "workloads[1].name"),
        (place(with(sized(1), json!({"count": 0}))), "workloads[1].count"),
        (place(with(sized(1), json!({"count": 100_000}))), "workloads"),
        (place(with(sized(1), json!({"nodeselector": {}}))), "workloads[1].nodeselector"),
        (
            place(json!({"nodeAffinity": [{"matchExpressions": [{"key": "k", "operator": "Gt", "values": ["x"]}]}]})),
            "workloads[1].nodeAffinity[0].matchExpressions[0].values",
        ),
        (("/v1/allocations?dryRun=true", json!({"workloads": [sized(1)]})), "dryRun"),
        (("/v1/allocations", json!({"workloads": [sized(1)], "dry_run": true})), "dry_run"),
    ];
    for ((path, body), field) in cases {
        assert_eq!(api.post(path, body).problem(422, "invalid")["field"], field);
    }
    let raw = |body: &'static [u8]| Reply::of(api.request("POST", "/v1/usage-reports").body(body)).unwrap();
    raw(br#"{"clusterId": 7, "nodes": ["#).problem(400, "bad_json");
    raw(b"\xFF\xFE{\0}\0").problem(400, "bad_json");
    raw(b"[]").problem(422, "invalid");
    raw(br#"{"clusterId": "c", "clusterCapacity": {"cpu": 1e999}}"#).problem(422, "invalid");
    assert_eq!(api.get("/v1/clusters/c").expect(200)["revision"], revision);
}

#[test]
fn a_report_is_read_however_it_was_saved_and_unknown_keys_only_warn() {
    let api = Server::start();
    let text = "\u{feff}{\"clusterId\": \"zürich\",\r\n \"nodes\": [{\"name\": \"a\", \"state\": \"READY\", \"labels\": null, \"colour\": 1,
        \"capacity\": {\"cpu\": 0.1, \"gpu\": null}}, {\"name\": \"b\", \"colour\": 2}]}";
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    let request =
        api.request("POST", "/v1/usage-reports").header("Content-Encoding", "gzip").body(packer.finish().unwrap());
    assert_eq!(Reply::of(request).unwrap().expect(200)["warnings"], json!(["unknown key nodes[0].colour was ignored"]));
    assert_eq!(api.get("/v1/clusters/z%C3%BCrich").expect(200)["capacity"], json!({"cpu": "100m"}));
}

#[test]
fn the_api_documents_itself_without_the_internet() {
    let api = Server::start();
    let document = api.get("/openapi.json").expect(200);
    let text = document.to_string();
    for reference in text.split("#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(document["components"]["schemas"][reference].is_object(), "{reference} is not defined");
    }
    assert!(document["paths"]["/v1/allocations"]["post"]["responses"]["201"].is_object());
    assert!(!api.get("/docs").expect(200).as_str().unwrap().contains("https://"));
    assert!(api.get("/docs/swagger-initializer.js").expect(200).as_str().unwrap().contains("/openapi.json"));
    api.get("/v1/nothing").problem(404, "not_found");
    api.call("PUT", "/v1/capacity", json!({})).problem(405, "method_not_allowed");
}
