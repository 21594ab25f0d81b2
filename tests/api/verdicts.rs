//! The one word, wherever it is shown, and the rules about other workloads in placements.

use serde_json::{Value, json};

use crate::support::{Server, node, node_with, sized, with, work};

/// It must be the same in the cluster, its redundancy and the metrics.
#[track_caller]
fn verdict(server: &Server) -> String {
    let word = server.get("/v1/clusters/c/redundancy").expect(200)["verdict"].as_str().unwrap().to_owned();
    assert_eq!(server.get("/v1/clusters/c").expect(200)["verdict"], word);
    let metrics = server.request("GET", "/metrics").send().unwrap().text().unwrap();
    let raised = metrics.lines().filter(|line| line.starts_with("plimsoll_cluster_verdict{") && !line.contains("} 0"));
    assert_eq!(Vec::from_iter(raised.map(|line| line.contains(&format!("verdict=\"{word}\"")))), [true], "{metrics}");
    word
}

fn report(server: &Server, nodes: &[Value], more: Value) -> Value {
    server.post("/v1/usage-reports", with(json!({"clusterId": "c", "nodes": nodes}), more)).expect(200)
}

#[test]
fn what_a_report_says_beyond_its_nodes_decides_the_verdict_and_outlasts_a_restart() {
    let mut server = Server::start();
    let tight = [node("a", 8, &[2, 6]), node("b", 8, &[2]), node("c", 8, &[5])];
    let full = ["a", "b", "c"].map(|name| node_with(name, 10, [with(work(name, 6), json!({"owner": "web"}))]));
    let odd = [node_with("a", 8, [with(work("odd", 1), json!({"unmodelled": ["a dongle"]}))]), node("b", 8, &[])];
    for (nodes, more, expected) in [
        (&tight[..], json!({}), "safe"),
        (&tight, json!({"recoveryBy": "scheduler"}), "at_risk"),
        (&tight, json!({"recoveryBy": "plan", "pending": [work("late", 7)]}), "down"),
        (&full, json!({}), "at_risk"),
        (&full, json!({"owners": [{"name": "web", "minAvailable": 2}]}), "safe"),
        (&full, json!({"owners": [{"name": "web", "minAvailable": 3}]}), "at_risk"),
        (&odd, json!({}), "unknown"),
        (&[node("a", 8, &[])], json!({}), "unchecked"),
    ] {
        report(&server, nodes, more.clone());
        assert_eq!(verdict(&server), expected, "{more}");
        server.restart();
        assert_eq!(verdict(&server), expected, "{more}, after a restart");
    }
}

#[test]
fn a_placement_keeps_spread_ports_and_volumes_for_its_failover_too() {
    let mut server = Server::start();
    let zoned = |name: &str| with(node(name, 100, &[]), json!({"labels": {"zone": &name[..1]}}));
    report(&server, &["a1", "b1", "c1"].map(zoned), json!({"policy": {"failureDomain": "zone"}}));
    let replicas =
        |count: u32, app: &str, more| with(with(sized(1), json!({"count": count, "labels": {"app": app}})), more);
    let spread = |policy: &str| {
        let selector = json!({"matchLabels": {"app": "web"}});
        let rule = json!({"labelSelector": selector, "topologyKey": "zone", "maxSkew": 1, "nodeTaintsPolicy": policy});
        json!({"scheduling": {"topologySpreadConstraints": [rule]}})
    };
    let port = json!({"scheduling": {"hostPorts": [{"port": 443}]}});
    let within = |zones: &[&str]| json!({"volumes": [{"nodeAffinity": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": zones}]}]}]});
    for (refused, placed) in [
        (replicas(3, "web", spread("Ignore")), replicas(3, "web", spread("Honor"))),
        (replicas(3, "edge", port.clone()), replicas(2, "edge", port)),
        (replicas(1, "db", within(&["a"])), replicas(1, "db", within(&["a", "b"]))),
    ] {
        server.place(refused).problem(409, "refused");
        server.place(placed).expect(201);
    }
    let before = server.verified();
    server.restart();
    assert_eq!((server.verified(), verdict(&server)), (before, "safe".into()));
}
