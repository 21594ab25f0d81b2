//! The OpenAPI document says what the server does.

use serde_json::json;

use crate::support::{Server, node};

#[test]
fn the_document_has_the_spellings_and_strictness_of_the_server() {
    let server = Server::start();
    server.report([node("a", 8, &[1])]);
    let document = server.get("/openapi.json").expect(200);
    let (schemas, snapshot) = (&document["components"]["schemas"], server.get("/v1/clusters/c/snapshot").expect(200));
    let shown = [
        ("NodeState", "/nodes/0/state"),
        ("Recovery", "/nodes/0/workloads/0/recovery"),
        ("Status", "/nodes/0/workloads/0/status"),
        ("Strategy", "/policy/strategy"),
        ("WhenDegraded", "/policy/whenDegraded"),
    ];
    for (schema, place) in shown {
        assert!(schemas[schema]["enum"].as_array().unwrap().contains(snapshot.pointer(place).unwrap()), "{schema}");
    }
    for (schema, is_strict) in [("AllocationRequest", true), ("Removal", true), ("UsageReport", false)] {
        assert_eq!(schemas[schema]["additionalProperties"] == false, is_strict, "{schema}");
    }
    let operation = &document["paths"]["/v1/clusters/{cluster}"]["get"];
    assert_eq!(operation["security"], json!([{"token": ["viewer"]}, {}]));
    assert_eq!(operation["parameters"][0]["schema"]["$ref"], "#/components/schemas/Name");
    server.get("/v1/clusters/c/history?cursor=").expect(200);
}
