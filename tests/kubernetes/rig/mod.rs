//! A cluster with the real controller manager and scheduler, in which the chart is installed. Only the kubelets are
//! stand-ins. The long drills share it.

mod kubelets;
mod process;
mod release;

use std::{collections::BTreeMap, fs};

pub use kubelets::{Kubelets, Pod};
pub use process::Process;
pub use release::{NAMESPACE, Release};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{self, Api, Reply, eventually, kubernetes_setting as setting, with};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

pub struct Cluster {
    pub api: Api,
    pub kubelets: Kubelets,
    dir: TempDir,
    daemons: Vec<Process>,
}

pub fn kubeconfig(token: &str) -> String {
    let cluster =
        json!({"server": format!("https://{}", setting("ADDRESS")), "certificate-authority": setting("CERT")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    config.to_string()
}

pub fn patch(api: &Api, path: &str, change: Value) -> Reply {
    let request = api.request("PATCH", path).header("content-type", "application/merge-patch+json");
    Reply::of(request.body(change.to_string())).unwrap()
}

/// A scheduler's settings without its limit on requests, and its long pauses between tries.
pub fn unhurried() -> Value {
    json!({"clientConnection": {"qps": 5000, "burst": 5000}, "podMaxBackoffSeconds": 1})
}

/// In place of the five minutes for which a pod outstays its node.
pub fn evicted_after(seconds: u32) -> Value {
    let key = "node.kubernetes.io/unreachable";
    json!([{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}])
}

/// Its pods choose the extender's scheduler, unless `spec` says otherwise.
pub fn deployment(name: &str, replicas: u32, requests: Value, spec: Value) -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"requests": requests}});
    let spec =
        with(json!({"schedulerName": "plimsoll", "tolerations": evicted_after(0), "containers": [container]}), spec);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
    json!({"metadata": {"name": name}, "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}})
}

impl Cluster {
    /// Without controllers, a scheduler or kubelets.
    pub fn bare() -> Self {
        let (api, dir) = (support::kubernetes(), tempfile::tempdir().unwrap());
        fs::write(dir.path().join("kubeconfig"), kubeconfig(&setting("TOKEN"))).unwrap();
        Self { kubelets: Kubelets::default(), api, dir, daemons: Vec::new() }
    }

    pub fn start() -> Self {
        let mut cluster = Self::bare();
        let mut command = std::process::Command::new("kube-controller-manager");
        // No kubelet sends heartbeats, so a node is down only when a test says so.
        let flags = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=5000 --kube-api-burst=5000 \
            --controllers=deployment,replicaset,statefulset,daemonset,nodelifecycle,taint-eviction-controller,persistentvolume-binder,garbagecollector,disruption \
            --node-monitor-period=100ms --node-monitor-grace-period=24h --node-startup-grace-period=24h \
            --node-eviction-rate=100 --unhealthy-zone-threshold=1 --pvclaimbinder-sync-period=1s";
        command.args(flags.split_whitespace()).current_dir(cluster.dir.path());
        cluster.daemons =
            vec![Process::start(command, cluster.dir.path().join("controllers.log")), cluster.stock_scheduler()];
        cluster.kubelets.start(&cluster.api);
        cluster
    }

    pub fn stock_scheduler(&self) -> Process {
        self.stock_scheduler_as(&setting("TOKEN"))
    }

    pub fn stock_scheduler_as(&self, token: &str) -> Process {
        let head = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"});
        let mut config = with(with(head, unhurried()), json!({"leaderElection": {"leaderElect": false}}));
        config["clientConnection"]["kubeconfig"] = json!("scheduler.kubeconfig");
        fs::write(self.dir.path().join("scheduler.kubeconfig"), kubeconfig(token)).unwrap();
        fs::write(self.dir.path().join("scheduler.json"), config.to_string()).unwrap();
        let mut command = std::process::Command::new("kube-scheduler");
        command.args(["--config=scheduler.json", "--secure-port=0"]).current_dir(self.dir.path());
        Process::start(command, self.dir.path().join("scheduler.log"))
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.api.get(path).expect(200)["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, change: Value) {
        patch(&self.api, path, change).expect(200);
    }

    /// Its zone is the first letter of its name.
    pub fn add_node(&self, name: &str, cores: u32, labels: Value) {
        self.add_node_as(name, cores, labels, json!({}));
    }

    pub fn add_node_as(&self, name: &str, cores: u32, labels: Value, spec: Value) {
        let room = json!({"cpu": cores.to_string(), "memory": format!("{}Gi", cores * 4), "pods": "110"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"name": name, "labels": with(json!({HOSTNAME: name, ZONE: &name[..1]}), labels)});
        self.api.post("/api/v1/nodes", json!({"metadata": metadata, "spec": spec, "status": status})).expect(201);
    }

    /// The controllers do the rest: they taint a node that is down, evict its pods and make successors.
    pub fn set_up(&self, node: &str, is_up: bool) {
        self.kubelets.set_up(&self.api, node, is_up);
        let condition = json!({"type": "Ready", "status": if is_up { "True" } else { "Unknown" }});
        self.patch(&format!("/api/v1/nodes/{node}/status"), json!({"status": {"conditions": [condition]}}));
    }

    pub fn cordon(&self, node: &str, is_cordoned: bool) {
        self.patch(&format!("/api/v1/nodes/{node}"), json!({"spec": {"unschedulable": is_cordoned}}));
    }

    #[track_caller]
    pub fn deploy(&self, deployment: Value) {
        self.api.post(DEPLOYMENTS, deployment).expect(201);
    }

    pub fn scale(&self, name: &str, replicas: usize) {
        self.patch(&format!("{DEPLOYMENTS}/{name}"), json!({"spec": {"replicas": replicas}}));
    }

    /// By the label `app`, the pods that run.
    pub fn running(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        self.kubelets
            .pods()
            .into_iter()
            .filter(|pod| pod.is_running)
            .for_each(|pod| *counts.entry(pod.app).or_default() += 1);
        counts
    }

    /// Until so many of its pods run, so many have been tried and have no node, and it has no others on live nodes.
    #[track_caller]
    pub fn wait_for(&self, app: &str, running: usize, unschedulable: usize) -> Vec<Pod> {
        eventually(&format!("{running} pods of {app} running, and {unschedulable} unschedulable"), || {
            let pods = Vec::from_iter(self.kubelets.pods().into_iter().filter(|pod| pod.app == app && !pod.is_lost));
            let count = |is: fn(&Pod) -> bool| pods.iter().filter(|pod| is(pod)).count();
            let counts = (count(|pod| pod.is_running), count(|pod| pod.why_pending.is_some()), pods.len());
            (counts == (running, unschedulable, running + unschedulable)).then_some(pods)
        })
    }

    /// Removes the workloads of the namespace `default`. The garbage collector would take longer.
    pub fn clear(&self) {
        let kinds = ["deployments", "statefulsets", "daemonsets", "replicasets"];
        let paths = kinds.map(|kind| format!("/apis/apps/v1/namespaces/default/{kind}"));
        eventually("an empty namespace", || {
            let all = || paths.iter().map(String::as_str).chain([PODS]);
            all().for_each(|path| _ = self.api.delete(&format!("{path}?gracePeriodSeconds=0")));
            all().all(|path| self.list(&format!("{path}?limit=1")).is_empty()).then_some(())
        });
    }

    /// Replaces the nodes, each with its cores and labels. The chart's pods start anew on them.
    pub fn rebuild(&self, nodes: &[(String, u32, Value)]) {
        self.clear();
        self.api.delete("/api/v1/nodes").expect(200);
        self.kubelets.revive_all();
        nodes.iter().for_each(|(name, cores, labels)| self.add_node(name, *cores, labels.clone()));
        self.api.delete(&format!("/api/v1/namespaces/{NAMESPACE}/pods?gracePeriodSeconds=0")).expect(200);
    }
}

pub fn equal_nodes(names: &[&str], cores: u32) -> Vec<(String, u32, Value)> {
    names.iter().map(|name| (name.to_string(), cores, json!({}))).collect()
}
