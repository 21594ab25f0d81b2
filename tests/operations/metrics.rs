//! What Prometheus is told.

use serde_json::json;

use crate::{
    metrics_page::MetricsPage,
    support::{Server, node, sized, with, work},
};

fn busy_server() -> Server {
    let server = Server::start();
    server.report([node("a", 8, &[2]), node("b", 8, &[]), with(node("alone", 4, &[1]), json!({"group": "edge"}))]);
    server.call("PUT", "/v1/pools/default/queues/shop", json!({"max": {"memory": 3}})).expect(200);
    let gang = json!({"queue": "shop", "workloads": [with(sized(1), json!({"count": 2}))]});
    for _ in 0..2 {
        server.post_once("/v1/allocations", "key", gang.clone()).expect(201);
    }
    server.post("/v1/allocations", gang).problem(409, "quota_exceeded");
    server.place(work("huge", 9)).problem(409, "refused");
    server.post("/v1/allocations", json!({"dryRun": true, "workloads": [sized(1)]})).expect(200);
    server
}

#[test]
fn the_numbers_are_those_of_what_happened() {
    let page = MetricsPage::of(&busy_server());
    let expected = [
        (r#"http_requests_total{route="/v1/allocations",method="POST",status="201"}"#, 2),
        (r#"http_request_duration_seconds_count{route="/v1/allocations",method="POST"}"#, 5),
        ("placements_total", 2),
        (r#"refusals_total{code="refused",reason="insufficient"}"#, 1),
        (r#"refusals_total{code="quota_exceeded",reason="quota_exceeded"}"#, 1),
        ("batch_size_count", 3),
        ("commit_duration_seconds_count", 3),
        ("store_errors_total", 0),
        (r#"cluster_uncovered_workloads{pool="default",cluster="c"}"#, 1),
        (r#"cluster_capacity{pool="default",cluster="c",resource="memory"}"#, 20),
        (r#"cluster_allocated{pool="default",cluster="c",resource="memory"}"#, 5),
        (r#"cluster_load_line{pool="default",cluster="c",resource="memory"}"#, 8),
        (r#"queue_allocated{pool="default",queue="shop",resource="memory"}"#, 2),
        (r#"queue_used{pool="default",queue="shop",resource="memory"}"#, 0),
        (r#"queue_headroom{pool="default",queue="shop",resource="memory"}"#, 1),
    ];
    for (series, value) in expected {
        assert_eq!(page.value(series), Some(value.into()), "{series}");
    }
    assert!(page.value(r#"cluster_report_age_seconds{pool="default",cluster="c"}"#).is_some());
    assert!(page.0.ends_with("\n# EOF\n") && page.0.matches("# EOF").count() == 1);
}

#[test]
fn names_stay_text_and_callers_cannot_add_series_without_end() {
    let server = Server::start();
    let queues: Vec<_> = (0..201).map(|index| json!({"name": format!("q{index}"), "resources": {"r0": 1}})).collect();
    let capacity: serde_json::Value = (0..100).map(|index| (format!("r{index}"), 1)).collect();
    server
        .post("/v1/usage-reports", json!({"clusterId": r#"é"} 1 \n"#, "clusterCapacity": capacity, "queues": queues}))
        .expect(200);
    for index in 0..5 {
        server.get(&format!("/made-up-{index}")).expect(404);
        server.get(&format!("/v1/clusters/made-up-{index}")).expect(404);
        server.call(&format!("MADE-UP-{index}"), "/v1/pools", json!({})).expect(405);
    }
    let page = MetricsPage::of(&server);
    assert_eq!(page.value(r#"cluster_nodes{pool="default",cluster="é\"} 1 \\n"}"#), Some(0.0));
    assert!(!page.0.to_lowercase().contains("made-up"));
    assert_eq!(page.0.lines().filter(|line| line.starts_with("plimsoll_queue_allocated{")).count(), 20_000);
    assert_eq!(page.value("dropped_series"), Some(300.0));
}

#[test]
fn the_alert_rules_name_only_metrics_that_exist() {
    let page = MetricsPage::of(&busy_server());
    let texts = [include_str!("../../chart/files/alerts.yml"), include_str!("../../chart/files/dashboard.json")];
    let words = texts.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    // The extender's are checked beside a real scheduler.
    let words = words.filter(|word| !word.starts_with("plimsoll_extender_"));
    let names: Vec<_> = words.filter(|word| word.starts_with("plimsoll_")).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(page.0.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name}");
    }
}
