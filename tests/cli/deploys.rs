//! `check --apply`, on three nodes of 8 cpu that each run a pod of the Deployment `w`.

use serde_json::{Value, json};

use crate::{
    Desk, Run,
    dumps::{cpu, node, pod},
    support::with,
    verdicts::{on_disk, zonal},
};

fn desk(more: Vec<Value>) -> Desk {
    let own = ["a1", "b1", "c1"].into_iter().flat_map(|name| [node(name), pod(&format!("w-{name}"), name, json!({}))]);
    Desk::new().with("dump.json", json!({"kind": "List", "items": Vec::from_iter(own.chain(more))}).to_string())
}

fn manifest(kind: &str, name: &str, cores: &str, spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [cpu("main", cores)]}});
    json!({"kind": kind, "metadata": {"name": name}, "spec": with(json!({"template": template}), spec)})
}

fn apply(desk: &Desk, objects: &[Value]) -> Run {
    let yaml =
        objects.iter().map(|object| format!("---\n# Source: chart\n{}", serde_saphyr::to_string(object).unwrap()));
    desk.pipe(yaml.collect::<String>(), "check dump.json --apply - -n ns")
}

#[test]
fn an_object_replaces_its_owners_pods_or_is_added() {
    let (desk, deployment) = (desk(Vec::new()), |name, cores, spec| [manifest("Deployment", name, cores, spec)]);
    apply(&desk, &deployment("w", "1", json!({}))).exits(0).prints("No pod changes");
    apply(&desk, &deployment("w", "1", json!({"replicas": 5}))).exits(0).prints("from 3 pods to 5, of which 2 are new");
    apply(&desk, &deployment("w", "8", json!({"replicas": 2}))).exits(0).prints("from 3 pods to 2, of which 2 are new");
    apply(&desk, &deployment("w", "5", json!({}))).exits(1).prints("(at_risk)").prints("the verdict is safe");
    apply(&desk, &deployment("x", "8", json!({}))).exits(1).prints("(down)").prints("ns/Deployment/x is new");
}

#[test]
fn pods_without_cover_must_still_fit() {
    let desk = desk(Vec::new());
    apply(&desk, &[manifest("DaemonSet", "d", "1", json!({}))]).exits(0).prints("is new, with 3 pods");
    apply(&desk, &[manifest("DaemonSet", "d", "7500m", json!({}))]).exits(1).prints("DOES NOT FIT");
    let bare = |cores| json!({"kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [cpu("main", cores)]}});
    apply(&desk, &[bare("7")]).exits(0);
    apply(&desk, &[bare("8")]).exits(1).prints("ns/p fits on no node");
    apply(&desk, &[manifest("Job", "j", "7", json!({"parallelism": 50, "completions": 1}))]).exits(0);
}

#[test]
fn manifests_refer_to_the_clusters_objects_and_to_each_other() {
    let desk = desk(on_disk("d-0", "a1", zonal("a")));
    let stateful = |replicas| {
        let claims = json!([{"metadata": {"name": "data"}}]);
        manifest("StatefulSet", "d", "2", json!({"replicas": replicas, "volumeClaimTemplates": claims}))
    };
    apply(&desk, &[stateful(1)]).exits(1).prints("out of reach of its volume");
    apply(&desk, &[stateful(2)]).exits(1).prints("ns/data-d-1");

    let mut sandboxed = manifest("Deployment", "s", "1", json!({}));
    sandboxed["spec"]["template"]["spec"]["runtimeClassName"] = json!("kata");
    let class = json!({"kind": "RuntimeClass", "metadata": {"name": "kata"}, "overhead": {"podFixed": {"cpu": "7"}}});
    apply(&desk, &[stateful(0), sandboxed.clone()]).exits(1).prints("runtime class kata");
    apply(&desk, &[sandboxed, class]).exits(1).prints("(down)").prints("each with cpu 8");
}

#[test]
fn what_is_no_manifest_does_not_pass_the_gate() {
    let desk = desk(Vec::new());
    desk.pipe("", "check dump.json --apply -").exits(2).says("empty");
    desk.pipe("# nothing was rendered\n---\n", "check dump.json --apply -").exits(2).says("no Kubernetes object");
    desk.pipe("replicas: 3\n", "check dump.json --apply -").exits(2).says("no `kind`");
    desk.pipe("", "check - --apply -").exits(2).says("not both");
    apply(&desk, &[manifest("Deployment", "x", "1", json!({"replicas": 2_000_000}))]).exits(2).says("more than");
}
