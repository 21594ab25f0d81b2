//! Random clusters with every rule that is modelled. A node's zone is its first letter.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    rig::{HOSTNAME, ZONE},
    support::with,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// In the order in which to create them. The pods have no nodes yet.
pub fn random(rng: &mut Rng, by_zone: bool) -> Vec<Value> {
    let (mut objects, mut cores, per_zone) = (Vec::new(), 0, if by_zone { 1..=3 } else { 2..=3 });
    for zone in ["a", "b", "c"] {
        for index in 1..=rng.u32(per_zone.clone()) {
            let size = pick(rng, &[4, 8, 8, 12]);
            cores += size;
            objects.extend(node(rng, &format!("{zone}{index}"), size));
        }
    }
    let is_careful = rng.u32(..3) > 0;
    let mut wanted_millicores = cores * rng.u32(if by_zone { 150..550 } else { 250..800 });
    for app in 0..12 {
        let (replicas, millicores) =
            (rng.u32(1..=if is_careful { 3 } else { 5 }), pick(rng, &[250, 500, 1000, 1000, 1500, 2000, 3000]));
        let Some(left) = wanted_millicores.checked_sub(replicas * millicores) else { continue };
        wanted_millicores = left;
        objects.extend(owner(rng, app, (replicas, millicores), by_zone, is_careful));
    }
    objects
}

fn node(rng: &mut Rng, name: &str, cores: u32) -> [Value; 2] {
    let room = json!({"cpu": cores.to_string(), "memory": format!("{}Gi", cores * 2), "pods": "110"});
    let labels = json!({HOSTNAME: name, ZONE: &name[..1], "disk": pick(rng, &["ssd", "ssd", "ssd", "hdd"])});
    let taints = if rng.u32(..12) == 0 { json!([{"key": "dedicated", "effect": "NoSchedule"}]) } else { json!([]) };
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    let driver = json!({"name": "disk.test", "nodeID": name, "allocatable": {"count": rng.u32(2..=4)}});
    [
        json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": status}),
        json!({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}}),
    ]
}

/// A careful owner avoids the settings that strand pods however much room there is, so that room and order decide.
fn owner(rng: &mut Rng, app: u32, (replicas, millicores): (u32, u32), by_zone: bool, is_careful: bool) -> Vec<Value> {
    let name = format!("app{app}");
    let term = |app: u32, key: &str| json!({"labelSelector": {"matchLabels": {"app": format!("app{app}")}}, "topologyKey": key});
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{}Mi", millicores * rng.u32(1..=3))});
    let mut spec = json!({"containers": [{"name": "main", "image": "none", "resources": {"requests": requests}}]});
    let (mut kind, mut has_disks) = ("ReplicaSet", false);
    for _ in 0..pick(rng, &[0, 1, 1, 2]) {
        let (is_rash, other) = (!is_careful && rng.u32(..3) == 0, rng.u32(..=app));
        let (apart, beside) = if is_rash { (ZONE, HOSTNAME) } else { (HOSTNAME, ZONE) };
        match rng.u32(..11) {
            0..=2 => {
                let rule = json!({
                    "maxSkew": pick(rng, &[1, 1, 2]),
                    "whenUnsatisfiable": "DoNotSchedule",
                    "nodeTaintsPolicy": if is_rash { "Ignore" } else { "Honor" },
                    "minDomains": rng.u32(1..=if is_careful { 2 } else { 3 }),
                    "matchLabelKeys": ["version"],
                });
                spec["topologySpreadConstraints"] = json!([with(term(app, pick(rng, &[ZONE, ZONE, HOSTNAME])), rule)]);
            }
            3 => spec["affinity"]["podAntiAffinity"] = json!({REQUIRED: [term(pick(rng, &[app, app, other]), apart)]}),
            4 if is_careful && by_zone => {}
            4 => spec["affinity"]["podAffinity"] = json!({REQUIRED: [term(other, beside)]}),
            5 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": rng.u32(8080..8083)}]),
            6 => (kind, has_disks) = ("StatefulSet", true),
            7 => spec["nodeSelector"] = json!({"disk": "ssd"}),
            8 => spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]),
            _ => spec["priorityClassName"] = json!(pick(rng, &["high", "high", "filler"])),
        }
    }
    let recovery = if spec["priorityClassName"] == "filler" { "none" } else { "restart" };
    let zonal_disks = !(is_careful && by_zone) && rng.bool();
    let mut objects = Vec::new();
    for index in 0..replicas {
        let (pod, mut spec) = (format!("{name}-{index}"), spec.clone());
        if has_disks {
            let zone = pick(rng, &["a", "b", "c"]);
            objects.extend(disk(&pod, if zonal_disks { std::slice::from_ref(&zone) } else { &["a", "b", "c"] }));
            spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": pod}}]);
        }
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
        let metadata = json!({
            "name": pod,
            "labels": {"app": name, "version": "1"},
            "annotations": {"plimsoll.io/recovery": recovery},
            "ownerReferences": [owner],
        });
        objects.push(json!({"kind": "Pod", "metadata": metadata, "spec": spec}));
    }
    objects
}

fn disk(name: &str, zones: &[&str]) -> [Value; 2] {
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}]);
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let volume = json!({
        "capacity": size,
        "accessModes": modes,
        "csi": {"driver": "disk.test", "volumeHandle": name},
        "claimRef": {"namespace": "default", "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    });
    let bound = json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    [
        json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}),
        json!({"kind": "PersistentVolumeClaim", "metadata": bound, "spec": claim}),
    ]
}
