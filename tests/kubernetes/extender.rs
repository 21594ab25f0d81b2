//! The chart and the extender under the real scheduler and controllers. `scripts/drills` has the slower cases.

use serde_json::{Value, json};

use crate::{
    rig::{Cluster, DEPLOYMENTS, NAMESPACE, PODS, Release, deployment, equal_nodes},
    support::eventually,
};

/// Beside the chart's own pods, each of the three nodes holds three of these pods, so six are covered.
fn one_core(name: &str, replicas: u32, spec: Value) -> Value {
    deployment(name, replicas, json!({"cpu": "1"}), spec)
}

/// The steps share one cluster, so they are one test.
#[test]
fn the_chart_keeps_a_reserve_and_steers_recovery_into_it() {
    let _turn = crate::take_turn();
    let cluster = Cluster::start();
    equal_nodes(&["a", "b", "c"], 4)
        .into_iter()
        .for_each(|(name, cores, labels)| cluster.add_node(&name, cores, labels));
    let release = Release::install(json!({}));
    let (token, mut server) = (release.token("admin"), release.run("server"));
    the_default_install_only_watches(&release);

    release.upgrade(json!({"extender": {"enabled": true}}));
    assert_eq!(release.token("admin"), token, "an upgrade keeps the tokens");
    assert!(server.stop());
    let mut server = release.run("server");
    let (mut extender, _scheduler) = (release.run("extender"), release.run("scheduler"));
    cluster.wait_for("scheduler", 2, 0);
    assert_eq!(release.standing()[1], "scheduler", "nothing has called it yet");

    pods_in_flight_do_not_share_the_last_room(&cluster, &release);
    a_refused_pod_evicts_nobody_in_vain(&cluster, &release);
    a_rolling_update_of_a_full_cluster_finishes(&cluster, &release);
    the_rules_and_the_dashboard_name_the_extenders_metrics(&release);

    server.kill();
    cluster.set_up("a", false);
    eventually("the lost pods' successors", || (release.decisions("steered") > 0.0).then_some(()));
    cluster.wait_for("web", 6, 0);
    cluster.wait_for("late", 0, 1);
    assert_eq!(release.metric("bypasses_total"), 0.0);

    server.restart();
    eventually("the server's return", || (release.metric("server_up") == 1.0).then_some(()));
    release.server().wait_until_ready();
    eventually("word of the loss", || (release.standing() == ["at_risk", "plan"]).then_some(()));
    assert!(extender.stop());
    assert_eq!(release.standing()[1], "scheduler", "an extender that stops takes its word back");
}

fn the_default_install_only_watches(release: &Release) {
    let _reporter = release.run("reporter");
    eventually("a report", || (release.standing()[1] == "scheduler").then_some(()));
    release.at(8080).get("/v1/clusters").expect(401);
    release.at(8080).with_token(&release.token("agent")).get("/v1/clusters").expect(403);
    release.at(8080).with_token(&release.token("metrics")).get("/metrics").expect(200);
    let account = crate::support::kubernetes().with_token(&release.account_token("plimsoll-agent"));
    account.get(&format!("/api/v1/namespaces/{NAMESPACE}/secrets")).expect(403);
    account.delete(PODS).expect(403);
}

fn pods_in_flight_do_not_share_the_last_room(cluster: &Cluster, release: &Release) {
    cluster.deploy(one_core("web", 9, json!({})));
    let pods = cluster.wait_for("web", 6, 3);
    let why = pods.iter().find_map(|pod| pod.why_pending.as_ref()).unwrap();
    assert!(why.contains("Plimsoll keeps this room for failover") && why.contains("without a failover node"), "{why}");
    eventually("the refusal's event", || {
        let events = cluster.list("/api/v1/namespaces/default/events?fieldSelector=reason=FailedScheduling");
        events.iter().any(|event| event["message"].as_str().unwrap().contains("Plimsoll keeps")).then_some(())
    });
    release.wait_until_safe();
    cluster.scale("web", 6);
    cluster.deploy(one_core("late", 1, json!({})));
    cluster.wait_for("web", 6, 0);
    cluster.wait_for("late", 0, 1);
}

/// Three cores would fit after an eviction on any node, and would then have no failover node.
fn a_refused_pod_evicts_nobody_in_vain(cluster: &Cluster, release: &Release) {
    let uids = || Vec::from_iter(cluster.wait_for("web", 6, 0).into_iter().map(|pod| pod.uid));
    let before = uids();
    let class = json!({"metadata": {"name": "urgent"}, "value": 1000});
    cluster.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", class).expect(201);
    cluster.deploy(deployment("big", 1, json!({"cpu": "3"}), json!({"priorityClassName": "urgent"})));
    cluster.wait_for("big", 0, 1);
    assert!(release.metric("vetoes_total") > 0.0);
    assert_eq!(uids(), before);
    cluster.scale("big", 0);
    cluster.wait_for("big", 0, 0);
}

fn a_rolling_update_of_a_full_cluster_finishes(cluster: &Cluster, release: &Release) {
    let container = json!({"name": "main", "image": "next", "resources": {"requests": {"cpu": "1"}}});
    let strategy = json!({"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}});
    let change = json!({"spec": {"strategy": strategy, "template": {"spec": {"containers": [container]}}}});
    cluster.patch(&format!("{DEPLOYMENTS}/web"), change);
    eventually("the end of the rollout", || {
        let web = Vec::from_iter(cluster.kubelets.pods().into_iter().filter(|pod| pod.app == "web"));
        (web.len() == 6 && web.iter().all(|pod| pod.image == "next" && pod.is_running)).then_some(())
    });
    assert!(release.decisions("lent") > 0.0);
    cluster.wait_for("late", 0, 1);
    release.wait_until_safe();
}

fn the_rules_and_the_dashboard_name_the_extenders_metrics(release: &Release) {
    let page = release.at(8889).get("/metrics").expect(200);
    let texts =
        [include_str!("../../chart/files/extender-alerts.yml"), include_str!("../../chart/files/dashboard.json")];
    let words = texts.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let names = Vec::from_iter(words.filter(|word| word.starts_with("plimsoll_extender_")));
    assert!(names.len() > 5);
    for name in names {
        assert!(page.as_str().unwrap().lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name}");
    }
}
