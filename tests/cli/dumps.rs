use serde_json::{Value, json};

use crate::{Desk, Run, support::with, utf16, workload};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn node(name: &str) -> Value {
    let labels = json!({"kubernetes.io/hostname": name, ZONE: &name[..1]});
    json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": {"allocatable": {"cpu": "8", "memory": "8Gi"}}})
}

pub fn cpu(name: &str, amount: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": amount}}})
}

/// Of the Deployment that is named by its first letter.
pub fn pod(name: &str, node: &str, spec: Value) -> Value {
    let spec = with(json!({"nodeName": node, "containers": [cpu("main", "1")]}), spec);
    let labels = json!({"app": &name[..1], "pod-template-hash": "h1"});
    let owners = json!([{"kind": "ReplicaSet", "name": format!("{}-h1", &name[..1])}]);
    json!({"kind": "Pod", "metadata": {"namespace": "ns", "name": name, "labels": labels, "ownerReferences": owners}, "spec": spec})
}

fn avoiding(app: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"});
    json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})
}

pub fn run(items: &[Value], line: &str) -> Run {
    Desk::new().pipe(json!({"kind": "List", "items": items}).to_string(), line)
}

#[test]
fn a_pods_request_is_what_the_scheduler_counts() {
    let sidecar = with(cpu("sidecar", "500m"), json!({"restartPolicy": "Always"}));
    let resizing = |reason: &str| {
        json!({"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "2"}}],
               "conditions": [{"type": "PodResizePending", "reason": reason}]})
    };
    let cases = [
        (json!({"containers": [cpu("a", "1"), cpu("b", "250m")]}), json!(null), "1250m"),
        (json!({"initContainers": [cpu("init", "3")]}), json!(null), "3"),
        (json!({"initContainers": [sidecar]}), json!(null), "1500m"),
        (json!({"initContainers": [sidecar, cpu("init", "3")]}), json!(null), "3500m"),
        (json!({"initContainers": [cpu("init", "3"), sidecar]}), json!(null), "3"),
        (json!({"resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "100m"}}), json!(null), "4100m"),
        (json!({"containers": [{"resources": {"limits": {"cpu": 2}}}]}), json!(null), "2"),
        (json!({"containers": [{"resources": {"requests": {"cpu": 2}, "limits": {"cpu": "1e30"}}}]}), json!(null), "2"),
        (json!({"resources": {"requests": {"cpu": "1"}}}), json!({"allocatedResources": {"cpu": "6"}}), "6"),
        (json!({}), resizing("Deferred"), "2"),
        (json!({"containers": [cpu("main", "5")]}), resizing("Deferred"), "5"),
        (json!({"containers": [cpu("main", "5")]}), resizing("Infeasible"), "2"),
    ];
    for (spec, status, expected) in cases {
        let pod = with(pod("p", "n1", spec), json!({"status": status}));
        let report = run(&[node("n1"), pod.clone()], "convert -").exits(0).json();
        assert_eq!(workload(&report, "ns/p")["resources"], json!({"cpu": expected}), "{pod}");
    }
}

#[test]
fn states_owners_and_annotations_carry_over() {
    let meta = |name: &str, more: Value| {
        with(pod(name, "n1", json!({})), json!({"metadata": with(json!({"name": name}), more)}))
    };
    let items = [
        with(node("n1"), json!({"spec": {"unschedulable": true}})),
        with(
            node("n2"),
            json!({"status": {"capacity": {"cpu": 1}, "conditions": [{"type": "Ready", "status": "Unknown"}]}}),
        ),
        meta("daemon", json!({"ownerReferences": [{"kind": "DaemonSet"}]})),
        meta("static", json!({"annotations": {"kubernetes.io/config.mirror": "x"}})),
        meta("batch", json!({"annotations": {"plimsoll.io/recovery": "None", "plimsoll.io/queue": "ml"}})),
        meta("typo", json!({"ownerReferences": [{"kind": "Job"}], "annotations": {"plimsoll.io/recovery": "never"}})),
        with(pod("done", "n1", json!({})), json!({"status": {"phase": "Succeeded"}})),
        pod("unbound", "", json!({})),
        pod("orphan", "gone", json!({})),
    ];
    let report = run(&items, "convert -").exits(0).says("recovery is ignored").json();
    let pending = report["pending"].as_array().unwrap().iter().map(|each| json!([each["name"], each["unmodelled"]]));
    assert_eq!(
        pending.collect::<Value>(),
        json!([["ns/orphan", ["its node gone is not in the input"]], ["ns/unbound", []]])
    );
    assert_eq!((&report["nodes"][0]["state"], &report["nodes"][1]["state"]), (&json!("cordoned"), &json!("offline")));
    let listed = report["nodes"][0]["workloads"].as_array().unwrap().iter();
    let expected = json!([
        ["default/batch", "ml", "none"],
        ["default/daemon", "default", "none"],
        ["default/static", "default", "none"],
        ["default/typo", "default", "restart"],
    ]);
    assert_eq!(listed.map(|each| json!([each["name"], each["queue"], each["recovery"]])).collect::<Value>(), expected);
}

#[test]
fn taints_selectors_and_node_affinity_bind_the_failover() {
    let spare = with(node("n2"), json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}));
    let named = |names: Value| {
        let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": names}]}]);
        json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}})
    };
    let tolerant = |more| with(json!({"tolerations": [{"operator": "Exists"}]}), more);
    let cases = [
        (json!({}), 1),
        (tolerant(json!({})), 0),
        (tolerant(json!({"nodeSelector": {"disk": "ssd"}})), 1),
        (tolerant(named(json!(["n1"]))), 1),
        (tolerant(named(json!(["n1", "n2"]))), 0),
    ];
    for (spec, code) in cases {
        run(&[node("n1"), spare.clone(), pod("p", "n1", spec)], "check -").exits(code);
    }
}

#[test]
fn anti_affinity_keeps_apart_exactly_the_pods_that_kubernetes_would() {
    let check = |pods: &[Value]| run(&[&[node("n1"), node("n2")], pods].concat(), "check -");
    check(&[pod("a1", "n1", avoiding("a")), pod("a2", "n2", avoiding("a"))])
        .exits(1)
        .prints("barred by pod anti-affinity");
    check(&[pod("a1", "n1", avoiding("b")), pod("b1", "n2", json!({}))])
        .exits(1)
        .prints("ns/Deployment/a, ns/Deployment/b");
    // The pods that have the rule may share a node, and so may those that it selects.
    let (a1, a2) = (pod("a1", "n1", avoiding("b")), pod("a2", "n2", avoiding("b")));
    check(&[a1.clone(), a2.clone(), node("n3"), node("n4"), pod("b1", "n3", json!({})), pod("b2", "n4", json!({}))])
        .exits(0);
    let mut foreign = pod("b1", "n2", json!({}));
    foreign["metadata"]["namespace"] = json!("other");
    check(&[a1, a2, foreign]).exits(0);
}

#[test]
fn a_rule_that_is_not_modelled_is_named_even_after_a_conversion() {
    let cases = [
        (json!({"resourceClaims": [{"name": "gpu"}]}), "resourceClaims"),
        (
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
            "ns/data is not in the input",
        ),
        (json!({"volumes": [{"name": "data", "gcePersistentDisk": {}}]}), "gcePersistentDisk"),
        (json!({"priorityClassName": "gold"}), "priority class gold"),
        (json!({"topologySpreadConstraints": vec![json!({"maxSkew": 1}); 17]}), "more than 16"),
    ];
    for (spec, rule) in cases {
        let items = [node("n1"), node("n2"), pod("p", "n1", spec)];
        run(&items, "check -").exits(1).prints("NOT KNOWN (unknown)").prints(rule).prints("ns/p");
        let converted = run(&items, "convert -").says(rule).stdout;
        let verdict = Desk::new().pipe(converted, "check - -o json").exits(1).json();
        assert!(verdict["verdict"] == "unknown" && verdict["summary"].as_str().unwrap().contains(rule), "{verdict}");
    }
    let soft =
        json!({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}], "volumes": [{"emptyDir": {}}]});
    run(&[node("n1"), node("n2"), pod("p", "n1", soft)], "check - --strict").exits(0);
}

#[test]
fn every_way_to_print_the_objects_gives_the_same_report() {
    let (desk, node, pod) = (Desk::new(), node("n1"), pod("p", "n1", json!({})));
    let expected = run(&[node.clone(), pod.clone()], "convert -").exits(0).json();
    let list_of =
        |kind: &str, object: &Value| json!({"kind": kind, "items": [with(object.clone(), json!({"kind": null}))]});
    let yaml = |object: &Value| serde_saphyr::to_string(object).unwrap();
    let forms: [Vec<u8>; 5] = [
        format!("{}\n{}", list_of("PodList", &pod), list_of("NodeList", &node)).into(),
        format!("{node:#}{pod:#}").into(),
        json!([node, pod]).to_string().into(),
        format!("# saved\n---\n{}---\n---\n{}", yaml(&node), yaml(&pod)).into(),
        utf16(&yaml(&json!({"kind": "List", "items": [node, pod]})).replace('\n', "\r\n")),
    ];
    for form in forms {
        assert_eq!(desk.pipe(&form, "convert -").exits(0).json(), expected, "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn a_dump_that_is_wrong_or_incomplete_does_not_pass_in_silence() {
    let (desk, pod) = (Desk::new(), pod("p", "n1", json!({})));
    let yaml = desk.read("cluster.yaml");
    let line = yaml.lines().position(|line| line.contains("20Gi")).unwrap() + 1;
    let message = format!("line {line}: items[4].spec.containers[0].resources.requests.memory: the amount \"20Gx\"");
    desk.pipe(yaml.replace("20Gi", "20Gx"), "check -").exits(2).says(&message);
    desk.pipe(format!("{:#}", node("n1")).replace("\"8\"", "\"-8\""), "check -").exits(2).says("line 12: status");
    desk.pipe(r#"{"kind": "List", "items": [{"kind": "No"#, "check -").exits(2).says("cut off");
    desk.pipe(r#"{"kind": "NodeList", "metadata": {"continue": "x"}}"#, "check -").exits(2).says("one page");
    desk.pipe("NAME   STATUS\nn1     Ready\n", "check -").exits(2).says("-o json");
    desk.run("check deployment.yaml").exits(2).says("there is no Node");
    run(std::slice::from_ref(&pod), "check -").exits(2).says("pods but no nodes");
    run(&[node("n1")], "check -").says("there are no workloads");
    run(&[node("n1"), with(pod, json!({"kind": "pod"}))], "check -").says(r#"kind "pod" are left out"#);
}

#[test]
fn text_that_kubernetes_leaves_unquoted_stays_text() {
    let yaml = "kind: Node\nmetadata: {name: n1, labels: {commit: 12e4567, key: 0x112233445566778899aabbcc}}\n";
    let labels = &Desk::new().pipe(yaml, "convert -").exits(0).json()["nodes"][0]["labels"];
    assert_eq!((labels["commit"].is_string(), &labels["key"]), (true, &json!("0x112233445566778899aabbcc")));
}
