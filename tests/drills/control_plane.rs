//! A real API server and scheduler. This stands in for the kubelets and the controllers.

use std::{
    collections::BTreeSet,
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    rig::{self, HOSTNAME, PODS},
    support::{self, Api},
};

const NODES: &str = "/api/v1/nodes";
const COLLECTIONS: [(&str, &str); 5] = [
    ("Pod", PODS),
    ("PersistentVolumeClaim", "/api/v1/namespaces/default/persistentvolumeclaims"),
    ("PersistentVolume", "/api/v1/persistentvolumes"),
    ("CSINode", "/apis/storage.k8s.io/v1/csinodes"),
    ("Node", NODES),
];
/// The scheduler watches each kind by itself, so it needs a moment to see one change before the next.
const CACHE_DELAY: Duration = Duration::from_millis(150);
/// Over twice the longest back-off that the scheduler is given.
const LAST_CHANCE: Duration = Duration::from_millis(2300);

pub struct ControlPlane(Api);

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

fn is_stopping(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

impl ControlPlane {
    pub fn connect() -> Self {
        let plane = Self(support::kubernetes());
        for (name, value) in [("high", 1000), ("filler", -10)] {
            let class = json!({"metadata": {"name": name}, "value": value});
            plane.0.post("/apis/scheduling.k8s.io/v1/priorityclasses", class).expect(201);
        }
        plane
    }

    fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.0.get(path).expect(200)["items"].take()).unwrap()
    }

    fn patch(&self, path: &str, change: Value) {
        rig::patch(&self.0, path, change).expect(200);
    }

    fn remove(&self, pod: &Value) {
        self.0.delete(&format!("{PODS}/{}?gracePeriodSeconds=0", name(pod)));
    }

    fn create_like(&self, pod: &Value, name: &str, node: Option<&str>) {
        let (old, mut spec) = (&pod["metadata"], pod["spec"].clone());
        spec["nodeName"] = json!(node);
        // The API server has merged these keys into the selector, and would do so again.
        for spread in spec["topologySpreadConstraints"].as_array_mut().into_iter().flatten() {
            spread["labelSelector"]["matchExpressions"].take();
        }
        let metadata = json!({"name": name, "labels": old["labels"], "annotations": old["annotations"], "ownerReferences": old["ownerReferences"]});
        self.0.post(PODS, json!({"metadata": metadata, "spec": spec})).expect(201);
    }

    pub fn dump(&self) -> String {
        COLLECTIONS.map(|(_, path)| self.0.get(path).expect(200).to_string()).concat()
    }

    pub fn values_of(&self, label: &'static str) -> Vec<(&'static str, String)> {
        let values =
            self.list(NODES).into_iter().map(|node| node["metadata"]["labels"][label].as_str().unwrap().into());
        BTreeSet::<String>::from_iter(values).into_iter().map(|value| (label, value)).collect()
    }

    /// Replaces the cluster, and lets the scheduler place the pods. Returns those that it placed; the rest are removed.
    pub fn build(&self, objects: &[Value]) -> Vec<Value> {
        COLLECTIONS.iter().for_each(|(_, path)| _ = self.0.delete(&format!("{path}?gracePeriodSeconds=0")).expect(200));
        let (pods, others): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object["kind"] == "Pod");
        for object in others {
            self.0
                .post(COLLECTIONS.iter().find(|(kind, _)| object["kind"] == *kind).unwrap().1, object.clone())
                .expect(201);
        }
        sleep(CACHE_DELAY);
        pods.into_iter().for_each(|pod| _ = self.0.post(PODS, pod.clone()).expect(201));
        self.settle(&BTreeSet::new(), false).iter().for_each(|pod| self.remove(pod));
        self.list(PODS)
    }

    /// Waits until nothing moves, and returns the pods that are pending. It ends the victims of preemption.
    fn settle(&self, dead: &BTreeSet<String>, replaces_victims: bool) -> Vec<Value> {
        let (started, mut changed, mut last) = (Instant::now(), Instant::now(), Value::Null);
        loop {
            assert!(started.elapsed().as_secs() < 120, "the scheduler does not come to rest");
            let pods = self.list(PODS);
            let victims =
                pods.iter().filter(|pod| is_stopping(pod) && node_of(pod).is_none_or(|node| !dead.contains(node)));
            let victims = Vec::from_iter(victims);
            for victim in &victims {
                self.remove(victim);
                if replaces_victims {
                    self.create_like(victim, &format!("{}-p", name(victim)), None);
                }
            }
            let state = Value::from_iter(
                pods.iter().map(|pod| json!([name(pod), node_of(pod), pod["status"]["nominatedNodeName"]])),
            );
            let pending = Vec::from_iter(pods.iter().filter(|pod| node_of(pod).is_none()).cloned());
            let is_untried = pending.iter().any(|pod| pod["status"]["conditions"].is_null());
            if !victims.is_empty() || is_untried || state != last {
                (changed, last) = (Instant::now(), state);
            }
            if victims.is_empty() && (pending.is_empty() || changed.elapsed() > LAST_CHANCE) {
                return pending;
            }
            sleep(Duration::from_millis(100));
        }
    }

    /// Fails the nodes with a label, and then puts the cluster back. The dead nodes keep their objects and their
    /// terminating pods. Only a StatefulSet's pods go, as they do once their node is fenced.
    pub fn strands(&self, standing: &[Value], key: &str, value: &str, rng: &mut Rng) -> bool {
        let nodes =
            Vec::from_iter(self.list(NODES).into_iter().filter(|node| node["metadata"]["labels"][key] == value));
        let dead = BTreeSet::from_iter(
            nodes.iter().map(|node| node["metadata"]["labels"][HOSTNAME].as_str().unwrap().to_owned()),
        );
        let set_taints = |node: &Value, more: &[Value]| {
            let taints = [node["spec"]["taints"].as_array().map_or(&[][..], |own| own), more].concat();
            self.patch(&format!("{NODES}/{}", name(node)), json!({"spec": {"taints": taints}}));
        };
        let unreachable =
            ["NoSchedule", "NoExecute"].map(|it| json!({"key": "node.kubernetes.io/unreachable", "effect": it}));
        nodes.iter().for_each(|node| set_taints(node, &unreachable));
        let mut lost =
            Vec::from_iter(standing.iter().filter(|pod| node_of(pod).is_some_and(|node| dead.contains(node))));
        for pod in &lost {
            match pod["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet" {
                true => self.remove(pod),
                false => _ = self.0.delete(&format!("{PODS}/{}", name(pod))).expect(200),
            }
        }
        sleep(CACHE_DELAY);
        rng.shuffle(&mut lost);
        lost.iter().for_each(|pod| self.create_like(pod, &format!("{}-s", name(pod)), None));
        let pending = self.settle(&dead, true);

        let originals = BTreeSet::from_iter(standing.iter().map(name));
        let (kept, others): (Vec<_>, Vec<_>) =
            self.list(PODS).into_iter().partition(|pod| originals.contains(name(pod)) && !is_stopping(pod));
        let (waiting, placed): (Vec<_>, Vec<_>) = others.iter().partition(|pod| node_of(pod).is_none());
        waiting.into_iter().chain(placed).for_each(|pod| self.remove(pod));
        nodes.iter().for_each(|node| set_taints(node, &[]));
        let missing = standing.iter().filter(|pod| kept.iter().all(|other| name(other) != name(pod)));
        missing.for_each(|pod| self.create_like(pod, name(pod), node_of(pod)));
        pending.iter().any(|pod| pod["metadata"]["annotations"]["plimsoll.io/recovery"] != "none")
    }
}
