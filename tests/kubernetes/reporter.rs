//! The reporter and its manifest.

use std::{
    fs,
    process::{Child, Command},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    relay::Relay,
    rig,
    support::{self, Api, Server, eventually, kubernetes_setting as setting},
};

const PODS: &str = "/api/v1/namespaces/plimsoll/pods";
const SNAPSHOT: &str = "/v1/clusters/live/snapshot";

struct Kubernetes(Api);

impl Kubernetes {
    /// Creates all that the shipped manifest holds, and returns a token of its service account.
    fn install_manifest(&self) -> String {
        let manifest = include_str!("../../config/kubernetes/reporter.yaml");
        for mut object in serde_saphyr::from_multiple::<Value>(manifest).unwrap() {
            // The other test's controllers would run its pod, and lose it with a node.
            if object["kind"] == "Deployment" {
                object["spec"]["replicas"] = json!(0);
            }
            let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
            let root = if version == "v1" { "api" } else { "apis" };
            let scope = object["metadata"]["namespace"].as_str().map(|name| format!("namespaces/{name}/"));
            let path = format!("/{root}/{version}/{}{}s", scope.unwrap_or_default(), kind.to_lowercase());
            self.0.post(&format!("{path}?fieldValidation=Strict"), object).expect(201);
        }
        let path = "/api/v1/namespaces/plimsoll/serviceaccounts/plimsoll-reporter/token";
        self.0.post(path, json!({"spec": {}})).expect(201)["status"]["token"].as_str().unwrap().into()
    }

    fn add_node(&self, name: &str) {
        let status =
            json!({"allocatable": {"cpu": "4", "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"name": name, "labels": {"topology.kubernetes.io/zone": name}});
        self.0.post("/api/v1/nodes", json!({"metadata": metadata, "status": status})).expect(201);
    }

    fn add_pod(&self, name: &str, node: &str, cpu: &str) {
        let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}});
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name});
        self.0.post(PODS, json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": {"nodeName": node, "containers": [container]}}))
            .expect(201);
    }

    fn patch(&self, path: &str, change: Value) {
        rig::patch(&self.0, path, change).expect(200);
    }
}

/// The reporter's process, with a relay on each side of it.
struct Reporter {
    process: Child,
    dir: TempDir,
    to_kubernetes: Relay,
    to_server: Relay,
}

impl Reporter {
    fn start(server: &Server, token: &str, flags: &[&str]) -> Self {
        let (to_kubernetes, to_server) =
            (Relay::to(&setting("ADDRESS")), Relay::to(server.url.trim_start_matches("http://")));
        let cluster =
            json!({"server": format!("https://{}", to_kubernetes.address), "certificate-authority": setting("CERT")});
        let kubeconfig = json!({
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let mut command = support::plimsoll();
        command.args([
            "kube-report",
            "--kubeconfig",
            "kubeconfig",
            "--cluster",
            "live",
            "--server",
            &to_server.address,
        ]);
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.args(flags).current_dir(dir.path()).env("RUST_LOG", "plimsoll=debug");
        let process = command.stderr(fs::File::create(dir.path().join("log")).unwrap()).spawn().unwrap();
        Self { process, dir, to_kubernetes, to_server }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    fn wait_for_log(&self, text: &str) {
        eventually(text, || self.log().contains(text).then_some(()));
    }

    fn exit_code(&mut self) -> Option<i32> {
        eventually("the reporter's exit", || self.process.try_wait().unwrap()).code()
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        eprintln!("{}", self.log());
    }
}

/// Such as "a ready web | b cordoned".
fn outline(report: &Value) -> String {
    let nodes = report["nodes"].as_array().into_iter().flatten().map(|node| {
        let pods = node["workloads"].as_array().unwrap().iter().map(|pod| &pod["name"]);
        let words = [&node["name"], &node["state"]].into_iter().chain(pods);
        words.map(|word| word.as_str().unwrap().trim_start_matches("plimsoll/")).collect::<Vec<_>>().join(" ")
    });
    nodes.collect::<Vec<_>>().join(" | ")
}

#[track_caller]
fn wait_for(server: &Server, expected: &str) {
    eventually(expected, || (outline(&server.get(SNAPSHOT).body) == expected).then_some(()));
}

/// The steps share one cluster, so they are one test.
#[test]
fn the_reporter_follows_a_live_cluster() {
    let _turn = crate::take_turn();
    let (kubernetes, server) = (Kubernetes(support::kubernetes()), Server::start());
    let token = kubernetes.install_manifest();
    ["a", "b", "c"].into_iter().for_each(|name| kubernetes.add_node(name));
    kubernetes.add_pod("web", "a", "3");
    kubernetes.add_pod("unbound", "", "1");

    the_account_can_only_read(&kubernetes.0.with_token(&token));
    one_report_equals_the_conversion_of_a_dump(&kubernetes, &server, &token);
    // With no heartbeat due, whatever arrives was sent because it changed.
    let mut reporter = Reporter::start(&server, &token, &["--heartbeat", "3600"]);
    reporter.wait_for_log("reported");
    changes_are_sent_as_they_happen(&kubernetes, &server, &reporter);
    outages_on_either_side_are_outlasted(&kubernetes, &server, &reporter);
    assert!(Command::new("kill").arg(reporter.process.id().to_string()).status().unwrap().success());
    assert_eq!(reporter.exit_code(), Some(0));
    heartbeats_stop_while_kubernetes_is_out_of_sight(&server, &token);
}

fn the_account_can_only_read(account: &Api) {
    eventually("the role to be bound", || (account.get("/api/v1/pods").status == 200).then_some(()));
    account.delete("/api/v1/nodes/a").expect(403);
    account.get("/api/v1/secrets").expect(403);
}

fn one_report_equals_the_conversion_of_a_dump(kubernetes: &Kubernetes, server: &Server, token: &str) {
    assert_eq!(Reporter::start(server, "not-a-token", &["--once"]).exit_code(), Some(2));
    server.get(SNAPSHOT).expect(404);
    let mut reporter = Reporter::start(server, token, &["--once", "--failure-domain", "zone"]);
    assert_eq!(reporter.exit_code(), Some(0));
    assert!(!reporter.log().contains("cannot be read"), "the shipped role covers every kind");
    let live = server.get(SNAPSHOT).expect(200);
    assert_eq!(outline(&live), "a ready web | b ready | c ready");
    assert_eq!(live["pending"][0]["name"], "plimsoll/unbound");
    assert_eq!(live["policy"]["failureDomain"], "topology.kubernetes.io/zone");

    let dump = server.dir.path().join("dump.json");
    fs::write(
        &dump,
        ["/api/v1/nodes", "/api/v1/pods"].map(|path| kubernetes.0.get(path).expect(200).to_string()).concat(),
    )
    .unwrap();
    let converted = support::plimsoll().args(["convert", "--failure-domain", "zone"]).arg(dump).output().unwrap();
    server.post("/v1/usage-reports", serde_json::from_slice(&converted.stdout).unwrap()).expect(200);
    assert_eq!(server.get("/v1/clusters/default/snapshot").expect(200)["nodes"], live["nodes"]);
}

fn changes_are_sent_as_they_happen(kubernetes: &Kubernetes, server: &Server, reporter: &Reporter) {
    let is_redundant = || server.get("/v1/clusters/live").expect(200)["redundant"] == true;
    kubernetes.0.delete(&format!("{PODS}/unbound")).expect(200);
    kubernetes.add_pod("job", "b", "3");
    wait_for(server, "a ready web | b ready job | c ready");
    reporter.wait_for_log("nodes=1 partial=true");
    assert!(is_redundant());
    kubernetes.patch("/api/v1/nodes/c", json!({"spec": {"unschedulable": true}}));
    wait_for(server, "a ready web | b ready job | c cordoned");
    assert!(!is_redundant());
    kubernetes.patch(&format!("{PODS}/job/status"), json!({"status": {"phase": "Succeeded"}}));
    kubernetes
        .patch("/api/v1/nodes/c/status", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    wait_for(server, "a ready web | b ready | c offline");
    assert!(is_redundant());
    kubernetes.0.delete("/api/v1/nodes/c").expect(200);
    wait_for(server, "a ready web | b ready");
}

fn outages_on_either_side_are_outlasted(kubernetes: &Kubernetes, server: &Server, reporter: &Reporter) {
    reporter.to_kubernetes.cut();
    reporter.wait_for_log("reports wait until it resumes: pods");
    kubernetes.0.delete(&format!("{PODS}/web?gracePeriodSeconds=0")).expect(200);
    kubernetes.add_pod("unseen", "b", "1");
    reporter.to_kubernetes.mend();
    wait_for(server, "a ready | b ready unseen");

    reporter.to_server.cut();
    kubernetes.add_pod("late", "a", "1");
    reporter.wait_for_log("trying again");
    server.delete("/v1/clusters/live").expect(200);
    reporter.to_server.mend();
    wait_for(server, "a ready late | b ready unseen");
}

fn heartbeats_stop_while_kubernetes_is_out_of_sight(server: &Server, token: &str) {
    let reporter = Reporter::start(server, token, &["--heartbeat", "1"]);
    let wait_until_stale = |stale: bool| {
        eventually("a change of staleness", || (server.get("/v1/clusters/live").body["stale"] == stale).then_some(()));
    };
    reporter.wait_for_log("reported");
    server.delete("/v1/clusters/live").expect(200);
    wait_for(server, "a ready late | b ready unseen");
    server.call("PUT", "/v1/clusters/live/policy", json!({"staleAfterSeconds": 2})).expect(200);
    reporter.to_kubernetes.cut();
    wait_until_stale(true);
    reporter.to_kubernetes.mend();
    wait_until_stale(false);
}
