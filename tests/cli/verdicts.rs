//! Each rule of kube-scheduler, in the state that a loss leaves behind. A node's zone is its first letter.

use serde_json::{Value, json};

use crate::{
    dumps::{REQUIRED, ZONE, cpu, node, pod, run},
    support::with,
};

fn check(nodes: &str, objects: &[Value], flags: &str) -> Value {
    let items = Vec::from_iter(nodes.split(' ').map(node).chain(objects.iter().cloned()));
    let run = run(&items, format!("check - -o json {flags}").trim());
    assert_eq!(run.code == 0, run.json()["redundant"], "{run:?}");
    run.json()
}

/// The verdict, and the rule that bars the first uncovered pod.
fn finding(nodes: &str, objects: &[Value], flags: &str) -> String {
    let reply = check(nodes, objects, flags);
    let words = [&reply["verdict"], &reply["uncovered"][0]["rule"]];
    Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ")
}

fn three(spec: &Value) -> Vec<Value> {
    ["a1", "b1", "c1"].iter().map(|node| pod(&format!("w-{node}"), node, spec.clone())).collect()
}

fn owned_by(kind: &str, mut pod: Value) -> Value {
    pod["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": pod["metadata"]["labels"]["app"]}]);
    pod
}

fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

fn spread(more: Value) -> Value {
    json!({"topologySpreadConstraints": [with(with(term("w", ZONE), json!({"maxSkew": 1})), more)]})
}

fn sized(cores: &str, more: Value) -> Value {
    with(json!({"containers": [cpu("main", cores)]}), more)
}

const BY_ZONE: &str = "--failure-domain zone";

#[test]
fn a_dead_zone_caps_a_spread_unless_its_taints_are_honoured() {
    for (more, expected) in [
        (json!({}), "at_risk spread"),
        (json!({"maxSkew": 2}), "safe"),
        (json!({"nodeTaintsPolicy": "Honor"}), "safe"),
        (json!({"nodeTaintsPolicy": "Honor", "minDomains": 3}), "at_risk spread"),
        (json!({"whenUnsatisfiable": "ScheduleAnyway"}), "safe"),
    ] {
        assert_eq!(finding("a1 b1 c1", &three(&spread(more.clone())), BY_ZONE), expected, "{more}");
    }
    let mut pods = three(&spread(json!({"matchLabelKeys": ["version"]})));
    pods.iter_mut()
        .zip(["1", "2", "3"])
        .for_each(|(pod, version)| pod["metadata"]["labels"]["version"] = json!(version));
    assert_eq!(finding("a1 b1 c1", &pods, BY_ZONE), "safe");
}

#[test]
fn a_dead_pod_keeps_its_zone_unless_its_successor_waits_for_it() {
    let pods = three(&json!({"affinity": {"podAntiAffinity": {REQUIRED: [term("w", ZONE)]}}}));
    assert_eq!(finding("a1 a2 b1 b2 c1 c2", &pods, ""), "at_risk anti_affinity");
    let pods = Vec::from_iter(pods.into_iter().map(|pod| owned_by("StatefulSet", pod)));
    let reply = check("a1 a2 b1 b2 c1 c2", &pods, "");
    assert!(reply["verdict"] == "safe" && reply["notes"][0].as_str().unwrap().contains("fenced"), "{reply}");
}

#[test]
fn affinity_ties_a_pod_to_its_peers_even_if_they_are_dead() {
    let beside = |key| json!({"affinity": {"podAffinity": {REQUIRED: [term("w", key)]}}});
    assert_eq!(finding("a1 a2", &[pod("w", "a1", beside("kubernetes.io/hostname"))], ""), "at_risk affinity");
    assert_eq!(finding("a1 a2", &[pod("w", "a1", beside(ZONE))], ""), "safe");
}

#[test]
fn a_pod_is_drawn_to_those_that_need_it_and_can_take_their_room() {
    let follower = sized("5", json!({"affinity": {"podAffinity": {REQUIRED: [term("w", ZONE)]}}}));
    let pods = [pod("w", "a1", sized("3", json!({}))), pod("x", "a1", follower), pod("y", "a2", json!({}))];
    let reply = check("a1 a2 b1", &pods, "");
    assert_eq!(reply["atRisk"], json!([{"domain": "a1", "workloads": ["ns/x"]}]));
}

#[test]
fn a_namespace_selector_needs_the_namespaces() {
    let term = with(term("w", "kubernetes.io/hostname"), json!({"namespaceSelector": {"matchLabels": {"team": "x"}}}));
    let pods = three(&json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}));
    let namespace = |team| vec![json!({"kind": "Namespace", "metadata": {"name": "ns", "labels": {"team": team}}})];
    assert_eq!(finding("a1 b1 c1", &pods, ""), "unknown");
    assert_eq!(finding("a1 b1 c1", &[pods.clone(), namespace("x")].concat(), ""), "at_risk anti_affinity");
    assert_eq!(finding("a1 b1 c1", &[pods, namespace("y")].concat(), ""), "safe");
}

#[test]
fn a_host_port_serves_one_pod_for_each_protocol() {
    let port = |protocol| json!({"hostNetwork": true, "containers": [{"ports": [{"containerPort": 53, "protocol": protocol}]}]});
    assert_eq!(finding("a1 b1", &[pod("x", "a1", port("TCP")), pod("y", "b1", port("TCP"))], ""), "at_risk port");
    assert_eq!(finding("a1 b1", &[pod("x", "a1", port("TCP")), pod("y", "b1", port("UDP"))], ""), "safe");
}

pub fn on_disk(name: &str, node: &str, volume: Value) -> Vec<Value> {
    let claim = format!("data-{name}");
    let pod = pod(name, node, json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}));
    let spec = json!({"volumeName": name, "accessModes": ["ReadWriteOnce"]});
    let claim = json!({"kind": "PersistentVolumeClaim", "metadata": {"namespace": "ns", "name": claim}, "spec": spec});
    let mut volume = with(json!({"kind": "PersistentVolume"}), volume);
    volume["metadata"]["name"] = json!(name);
    vec![owned_by("StatefulSet", pod), claim, volume]
}

pub fn zonal(zone: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
    json!({"spec": {"csi": {"driver": "disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}})
}

#[test]
fn a_volume_binds_by_its_affinity_its_labels_and_the_attach_limit() {
    let labelled = |zones| json!({"metadata": {"labels": {"failure-domain.beta.kubernetes.io/zone": zones}}});
    for (volume, expected) in
        [(zonal("a"), "at_risk volume"), (labelled("a"), "at_risk volume"), (labelled("a__b"), "safe")]
    {
        assert_eq!(finding("a1 a2 b1", &on_disk("d-0", "a1", volume.clone()), BY_ZONE), expected, "{volume}");
    }
    for (count, expected) in [(1, "at_risk"), (2, "safe")] {
        let drivers = json!([{"name": "disk", "allocatable": {"count": count}}]);
        let limit = json!({"kind": "CSINode", "metadata": {"name": "a2"}, "spec": {"drivers": drivers}});
        let objects = [on_disk("d-0", "a1", zonal("a")), on_disk("d-1", "a2", zonal("a")), vec![limit]].concat();
        assert_eq!(finding("a1 a2", &objects, ""), expected);
    }
}

#[test]
fn a_budget_or_an_annotation_accepts_the_loss_of_a_replica() {
    let replicas =
        [("d-0", "a1"), ("d-1", "b1"), ("d-2", "c1")].map(|(name, node)| on_disk(name, node, zonal(&node[..1])));
    let budget = |spec| {
        let spec = with(json!({"selector": {"matchLabels": {"app": "d"}}}), spec);
        [
            replicas.concat(),
            vec![json!({"kind": "PodDisruptionBudget", "metadata": {"namespace": "ns", "name": "d"}, "spec": spec})],
        ]
        .concat()
    };
    let reply = check("a1 b1 c1", &budget(json!({"maxUnavailable": 1})), BY_ZONE);
    assert_eq!(json!([reply["verdict"], reply["accepted"]]), json!(["safe", ["ns/StatefulSet/d"]]));
    assert_eq!(finding("a1 b1 c1", &budget(json!({"minAvailable": "67%"})), BY_ZONE), "at_risk volume");
    assert_eq!(finding("a1", &budget(json!({"maxUnavailable": 1}))[..3], BY_ZONE), "at_risk no_other_domain");
    let lone = [&replicas[0][..], &budget(json!({"maxUnavailable": 1}))[9..]].concat();
    assert_eq!(finding("a1 b1", &lone, BY_ZONE), "at_risk volume", "a budget that allows drains accepts no outage");

    let annotated = |key: &str, value: &str| {
        let mut objects = replicas.concat();
        objects.iter_mut().for_each(|object| object["metadata"]["annotations"] = json!({key: value}));
        objects
    };
    assert_eq!(finding("a1 b1 c1", &annotated("plimsoll.io/min-available", "2"), BY_ZONE), "safe");
    assert_eq!(finding("a1 a2 b1 b2 c1 c2", &annotated("plimsoll.io/failure-domain", "node"), BY_ZONE), "safe");
    let items = [["a1", "b1", "c1"].map(node).to_vec(), budget(json!({"minAvailable": 2}))].concat();
    run(&items, "owners - --failure-domain zone").exits(0).prints("ns/StatefulSet/d 3 2 2");
}

#[test]
fn only_a_service_that_fits_nowhere_is_an_outage() {
    let verdict = |pending: Value| finding("a1 b1", &[pod("w", "a1", json!({})), pending], "");
    assert_eq!(verdict(pod("p", "", sized("9", json!({})))), "down");
    assert_eq!(verdict(owned_by("Job", pod("p", "", sized("9", json!({}))))), "safe");
    assert_eq!(verdict(pod("p", "", sized("9", json!({"schedulingGates": [{"name": "quota"}]})))), "safe");
    assert_eq!(verdict(pod("p", "", sized("8", json!({})))), "at_risk");
}

#[test]
fn a_replacement_preempts_lower_pods_and_they_are_named() {
    let mut filler = pod("f", "b1", sized("6", json!({"priority": -10})));
    filler["metadata"]["annotations"] = json!({"plimsoll.io/recovery": "none"});
    let reply = check("a1 b1", &[pod("w", "a1", sized("6", json!({}))), filler.clone()], "");
    assert_eq!(
        json!([reply["redundant"], reply["casualties"]]),
        json!([true, [{"domain": "a1", "workloads": ["ns/f"]}]])
    );
    assert_eq!(
        finding("a1 b1", &[pod("w", "a1", sized("6", json!({"preemptionPolicy": "Never"}))), filler], ""),
        "at_risk"
    );
}

#[test]
fn a_loss_that_preemption_saves_in_some_orders_is_not_said_to_have_no_plan() {
    let mut filler = pod("f", "b1", sized("3", json!({"priority": -10})));
    filler["metadata"]["annotations"] = json!({"plimsoll.io/recovery": "none"});
    let own = [("x", "a1", "2"), ("y", "a1", "6"), ("z", "c1", "6")]
        .map(|(name, node, cores)| pod(name, node, sized(cores, json!({}))));
    let stays = owned_by("DaemonSet", pod("d", "b1", json!({"priority": 1})));
    let reply = check("a1 b1 c1", &[&own[..], &[filler, stays]].concat(), "");
    assert_eq!(
        json!([reply["verdict"], reply["uncovered"], reply["atRisk"][0]["domain"]]),
        json!(["at_risk", [], "a1"])
    );
}

#[test]
fn an_added_node_joins_a_known_zone_and_gets_the_daemons() {
    let daemon = |node| owned_by("DaemonSet", pod(&format!("d-{node}"), node, json!({})));
    let tied = sized("7", json!({"nodeSelector": {ZONE: "a"}}));
    let items = [node("a1"), node("b1"), daemon("a1"), daemon("b1"), pod("w", "a1", tied)];
    for (added, code) in [("cpu=8,zone=a", 0), ("cpu=7,zone=a", 1), ("cpu=8,zone=b", 1), ("like=a1", 0)] {
        run(&items, &format!("what-if - --remove a1 --add {added}")).exits(code);
    }
}
