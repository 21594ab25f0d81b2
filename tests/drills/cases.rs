//! What the extender promises beyond admission and recovery, one small cluster at a time.

use serde_json::{Value, json};

use crate::{
    rig::{Cluster, DEPLOYMENTS, HOSTNAME, NAMESPACE, PODS, Process, Release, deployment, equal_nodes, evicted_after},
    support::{eventually, with},
};

const APPS: &str = "/apis/apps/v1/namespaces/default";

/// Three nodes, each with room for three pods of one core beside the chart's own. So six such pods are covered.
struct Case<'a> {
    cluster: &'a Cluster,
    release: &'a Release,
    server: Process,
    extender: Process,
    scheduler: Process,
}

impl<'a> Case<'a> {
    fn start(cluster: &'a Cluster, release: &'a Release, extender: Value) -> Self {
        Self::with_server(cluster, release, extender, json!({}))
    }

    fn with_server(cluster: &'a Cluster, release: &'a Release, extender: Value, server: Value) -> Self {
        release.upgrade(json!({"server": server, "extender": with(json!({"enabled": true}), extender)}));
        cluster.rebuild(&equal_nodes(&["a", "b", "c"], 4));
        cluster.wait_for("scheduler", 2, 0);
        cluster.wait_for("server", server["replicas"].as_u64().unwrap_or(1) as usize, 0);
        let server = release.run("server");
        release.forget_cluster();
        Self { cluster, release, server, extender: release.run("extender"), scheduler: release.run("scheduler") }
    }

    /// Six pods of `web` run, and the one of `late` is refused.
    fn fill(&self) {
        self.cluster.deploy(one_core("web", 6, json!({})));
        self.cluster.wait_for("web", 6, 0);
        self.cluster.deploy(one_core("late", 1, json!({})));
        self.cluster.wait_for("late", 0, 1);
        self.release.wait_until_safe();
    }

    fn pods_on(&self, node: &str) -> Vec<String> {
        let pods = self.cluster.kubelets.pods().into_iter();
        pods.filter(|pod| pod.node.as_deref() == Some(node)).map(|pod| pod.path).collect()
    }

    fn wait_for_metric(&self, series: &str, value: f64) {
        eventually(series, || (self.release.metric(series) == value).then_some(()));
    }
}

impl Drop for Case<'_> {
    /// It gives up its lease.
    fn drop(&mut self) {
        if !self.scheduler.has_ended() {
            self.scheduler.stop();
        }
    }
}

fn one_core(name: &str, replicas: u32, spec: Value) -> Value {
    deployment(name, replicas, json!({"cpu": "1"}), spec)
}

fn roll(cluster: &Cluster, name: &str, cpu: &str) {
    let container = json!({"name": "main", "image": cpu, "resources": {"requests": {"cpu": cpu}}});
    cluster
        .patch(&format!("{DEPLOYMENTS}/{name}"), json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
}

fn wait_for_image(cluster: &Cluster, app: &str, image: &str, count: usize) {
    eventually("the end of the rollout", || {
        let pods = Vec::from_iter(cluster.kubelets.pods().into_iter().filter(|pod| pod.app == app));
        (pods.len() == count && pods.iter().all(|pod| pod.image == image && pod.is_running)).then_some(())
    });
}

#[test]
fn the_extender_makes_nothing_worse() {
    let (cluster, release) = (Cluster::start(), Release::install(json!({})));
    let class = json!({"metadata": {"name": "urgent"}, "value": 1000});
    cluster.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", class).expect(201);
    let wanted = std::env::var("PLIMSOLL_DRILL_CASE").unwrap_or_default();
    macro_rules! cases {
        ($($case:ident),* $(,)?) => {$(
            if wanted.split(',').any(|part| stringify!($case).contains(part)) {
                $case(&cluster, &release);
                println!("{} holds", stringify!($case));
            }
        )*};
    }
    cases!(
        an_audit_refuses_nothing,
        a_refused_pod_is_woken_when_room_appears,
        a_quota_refuses_in_words,
        system_pods_pass_and_a_hung_server_holds_up_nothing,
        a_drain_uses_the_reserve,
        a_deleted_nodes_pods_follow_the_plan,
        a_stateful_set_rolls_and_fails_over,
        a_rollout_may_not_grow_into_the_reserve,
        an_eviction_that_helps_goes_ahead,
        a_pinned_pod_needs_its_owners_word,
        other_schedulers_pods_get_no_promise,
        no_new_margin_is_kept_in_mid_recovery,
        a_scheduler_that_does_not_call_gets_no_promise,
        a_standby_takes_over_without_the_server,
        the_reserve_is_exported,
        the_server_runs_on_postgres,
    );
}

fn an_audit_refuses_nothing(cluster: &Cluster, release: &Release) {
    let _case = Case::start(cluster, release, json!({"audit": true}));
    cluster.deploy(one_core("web", 0, json!({})));
    for replicas in 1..=8 {
        cluster.scale("web", replicas);
        cluster.wait_for("web", replicas, 0);
    }
    assert_eq!(["passed", "would_refuse", "refused", "admitted"].map(|it| release.decisions(it)), [6.0, 2.0, 0.0, 0.0]);
    eventually("the true verdict", || (release.standing() == ["at_risk", "scheduler"]).then_some(()));
}

/// The room appears when the vacancy lapses, which is no event in Kubernetes.
fn a_refused_pod_is_woken_when_room_appears(cluster: &Cluster, release: &Release) {
    let case = Case::start(cluster, release, json!({}));
    case.fill();
    cluster.scale("web", 5);
    let late = cluster.wait_for("late", 1, 0).remove(0);
    assert!(cluster.api.get(&late.path).expect(200)["metadata"]["annotations"]["plimsoll.io/woken"].is_string());
    release.wait_until_safe();
}

fn a_quota_refuses_in_words(cluster: &Cluster, release: &Release) {
    let _case = Case::start(cluster, release, json!({}));
    release.server().call("PUT", "/v1/pools/default/queues/default", json!({"max": {"cpu": 2}})).expect(200);
    cluster.deploy(one_core("web", 3, json!({})));
    let why = cluster.wait_for("web", 2, 1).into_iter().find_map(|pod| pod.why_pending).unwrap();
    assert!(why.contains("Plimsoll refuses it") && why.contains("queue"), "{why}");
    release.server().delete("/v1/pools/default/queues/default").expect(200);
    cluster.wait_for("web", 3, 0);
}

fn system_pods_pass_and_a_hung_server_holds_up_nothing(cluster: &Cluster, release: &Release) {
    let case = Case::start(cluster, release, json!({}));
    case.fill();
    case.server.signal("STOP");
    let spec = deployment("agent", 0, json!({"cpu": "10m"}), json!({}))["spec"].take();
    let spec = json!({"selector": spec["selector"], "template": spec["template"]});
    cluster.api.post(&format!("{APPS}/daemonsets"), json!({"metadata": {"name": "agent"}, "spec": spec})).expect(201);
    cluster.wait_for("agent", 3, 0);
    cluster.deploy(deployment("small", 20, json!({"cpu": "10m"}), json!({})));
    cluster.wait_for("small", 20, 0);
    cluster.wait_for("late", 0, 1);
    let slow = release.metric("filter_duration_seconds_count")
        - release.metric("filter_duration_seconds_bucket{le=\"0.512\"}");
    assert!(slow <= 1.0, "{slow} calls waited for the server");
    let system = "/apis/apps/v1/namespaces/kube-system/deployments";
    cluster.api.post(system, one_core("dns", 1, json!({}))).expect(201);
    cluster.wait_for("dns", 1, 0);
    assert_eq!(release.decisions("exempt"), 4.0);
    cluster.api.delete(&format!("{system}/dns")).expect(200);
    cluster.wait_for("dns", 0, 0);
    case.server.signal("CONT");
    case.wait_for_metric("server_up", 1.0);
    eventually("a ledger with each pod once", || {
        let workloads = release.server().get("/v1/clusters/kubernetes/workloads").expect(200)["items"].take();
        let statuses = Vec::from_iter(workloads.as_array().unwrap().iter().map(|it| &it["status"]));
        (statuses.len() == 3 + 6 + 3 + 20 && statuses.iter().all(|status| *status == "running")).then_some(())
    });
}

fn a_drain_uses_the_reserve(cluster: &Cluster, release: &Release) {
    let case = Case::start(cluster, release, json!({}));
    case.fill();
    let taint = json!({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]});
    for (node, closing) in [("a", json!({"unschedulable": true})), ("b", taint)] {
        cluster.patch(&format!("/api/v1/nodes/{node}"), json!({"spec": closing}));
        let steered = release.decisions("steered");
        for pod in case.pods_on(node) {
            let name = pod.rsplit('/').next();
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            eventually("an eviction", || {
                (cluster.api.post(&format!("{pod}/eviction"), eviction.clone()).status != 429).then_some(())
            });
        }
        eventually("an empty node", || case.pods_on(node).is_empty().then_some(()));
        cluster.wait_for("web", 6, 0);
        cluster.wait_for("late", 0, 1);
        assert!(release.decisions("steered") >= steered + 2.0);
        cluster.patch(&format!("/api/v1/nodes/{node}"), json!({"spec": {"unschedulable": false, "taints": []}}));
        release.wait_until_safe();
    }
}

fn a_deleted_nodes_pods_follow_the_plan(cluster: &Cluster, release: &Release) {
    let case = Case::start(cluster, release, json!({}));
    case.fill();
    cluster.api.delete("/api/v1/nodes/a").expect(200);
    eventually("word of the loss", || (release.standing()[0] == "down").then_some(()));
    // As the garbage collector of pods does after a minute.
    case.pods_on("a").iter().for_each(|pod| _ = cluster.api.delete(&format!("{pod}?gracePeriodSeconds=0")).expect(200));
    eventually("successors", || (release.decisions("steered") > 0.0 && case.pods_on("a").is_empty()).then_some(()));
    cluster.wait_for("web", 6, 0);
    cluster.wait_for("late", 0, 1);
    eventually("the node's removal", || {
        (release.server().get("/v1/clusters/kubernetes/nodes/a").status == 404).then_some(())
    });
}

fn a_stateful_set_rolls_and_fails_over(cluster: &Cluster, release: &Release) {
    let case = Case::start(cluster, release, json!({}));
    cluster.api.post(&format!("{APPS}/statefulsets"), one_core("db", 6, json!({}))).expect(201);
    cluster.wait_for("db", 6, 0);
    cluster.deploy(one_core("late", 1, json!({})));
    cluster.wait_for("late", 0, 1);
    let container = json!({"name": "main", "image": "next", "resources": {"requests": {"cpu": "1"}}});
    cluster.patch(
        &format!("{APPS}/statefulsets/db"),
        json!({"spec": {"template": {"spec": {"containers": [container]}}}}),
    );
    wait_for_image(cluster, "db", "next", 6);
    release.wait_until_safe();
    cluster.set_up("a", false);
    eventually("word of the loss", || (release.standing()[0] == "down").then_some(()));
    // The node is fenced.
    case.pods_on("a").iter().for_each(|pod| _ = cluster.api.delete(&format!("{pod}?gracePeriodSeconds=0")));
    eventually("successors", || (release.decisions("steered") > 0.0 && cluster.running()["db"] == 6).then_some(()));
    cluster.wait_for("late", 0, 1);
}

/// With the default strategy, which stops some pods first and adds others.
fn a_rollout_may_not_grow_into_the_reserve(cluster: &Cluster, release: &Release) {
    let case = Case::start(cluster, release, json!({}));
    case.fill();
    roll(cluster, "web", "1001m");
    wait_for_image(cluster, "web", "1001m", 6);
    release.wait_until_safe();
    cluster.patch(
        &format!("{DEPLOYMENTS}/web"),
        json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}}}),
    );
    roll(cluster, "web", "1850m");
    let why = cluster.wait_for("web", 6, 1).into_iter().find_map(|pod| pod.why_pending).unwrap();
    assert!(why.contains("Plimsoll keeps this room for failover"), "{why}");
    release.wait_until_safe();
}

fn an_eviction_that_helps_goes_ahead(cluster: &Cluster, release: &Release) {
    let _case = Case::start(cluster, release, json!({}));
    let on_a = json!({"nodeSelector": {HOSTNAME: "a"}});
    let mut filler = deployment("filler", 1, json!({"cpu": "3"}), on_a);
    filler["spec"]["template"]["metadata"]["annotations"] = json!({"plimsoll.io/recovery": "none"});
    cluster.deploy(filler);
    cluster.wait_for("filler", 1, 0);
    cluster.deploy(deployment("web", 1, json!({"cpu": "3"}), json!({"priorityClassName": "urgent"})));
    cluster.wait_for("web", 1, 0);
    // The empty node is the reserve of `web`. Only with the filler's node too is there cover for both.
    cluster.deploy(deployment("urgent", 1, json!({"cpu": "3500m"}), json!({"priorityClassName": "urgent"})));
    cluster.wait_for("urgent", 1, 0);
    cluster.wait_for("web", 1, 0);
    cluster.wait_for("filler", 0, 1);
    release.wait_until_safe();
}

fn a_pinned_pod_needs_its_owners_word(cluster: &Cluster, release: &Release) {
    let _case = Case::start(cluster, release, json!({}));
    let term = json!({"labelSelector": {"matchLabels": {"app": "quorum"}}, "topologyKey": HOSTNAME});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    cluster.deploy(one_core("quorum", 3, apart));
    cluster.wait_for("quorum", 2, 1);
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "quorum"}}});
    cluster.api.post(budgets, json!({"metadata": {"name": "quorum"}, "spec": spec})).expect(201);
    cluster.wait_for("quorum", 3, 0);
    release.wait_until_safe();
    cluster.api.delete(budgets).expect(200);
}

/// Until a snapshot has the pod of `other` on a ready node, and every ready node's margin is as wanted.
fn wait_for_margin(release: &Release, what: &str, is_wanted: impl Fn(u32) -> bool) {
    eventually(what, || {
        let nodes = release.server().get("/v1/clusters/kubernetes/snapshot").expect(200)["nodes"].take();
        let mut ready = nodes.as_array().unwrap().iter().filter(|node| node["state"] == "ready");
        let millicores = |node: &Value| node["baseline"]["cpu"].as_str()?.strip_suffix('m')?.parse::<u32>().ok();
        let has_landed = ready.clone().any(|node| node["workloads"].to_string().contains("default/other-"));
        (has_landed && ready.all(|node| is_wanted(millicores(node).unwrap_or(0)))).then_some(())
    });
}

/// A margin for the pod that has landed would take room that is promised to those that are still to come.
fn no_new_margin_is_kept_in_mid_recovery(cluster: &Cluster, release: &Release) {
    let case = Case::start(cluster, release, json!({}));
    cluster.deploy(one_core("web", 3, json!({"tolerations": evicted_after(600)})));
    let web = cluster.wait_for("web", 3, 0);
    cluster.deploy(deployment("other", 1, json!({"cpu": "500m"}), json!({"schedulerName": "default-scheduler"})));
    let lost = cluster.wait_for("other", 1, 0).remove(0).node.unwrap();
    assert!(web.iter().any(|pod| pod.node.as_ref() == Some(&lost)), "the scheduler spreads an owner's pods");
    wait_for_margin(release, "a margin on every node", |millicores| millicores >= 500);
    cluster.set_up(&lost, false);
    wait_for_margin(release, "a margin without the pod that has landed", |millicores| millicores < 500);
    for pod in case.pods_on(&lost) {
        cluster.api.delete(&format!("{pod}?gracePeriodSeconds=0"));
    }
    cluster.wait_for("web", 3, 0);
    wait_for_margin(release, "a margin for the next loss", |millicores| millicores >= 500);
}

fn other_schedulers_pods_get_no_promise(cluster: &Cluster, release: &Release) {
    let _case = Case::start(cluster, release, json!({}));
    cluster.deploy(one_core("web", 2, json!({})));
    release.wait_until_safe();
    cluster.deploy(deployment("other", 1, json!({"cpu": "500m"}), json!({"schedulerName": "default-scheduler"})));
    wait_for_margin(release, "a margin on every node", |millicores| millicores >= 500);
    release.wait_until_safe();
    cluster.scale("other", 7);
    eventually("the scheduler's verdict", || (release.standing()[1] == "scheduler").then_some(()));
}

fn a_scheduler_that_does_not_call_gets_no_promise(cluster: &Cluster, release: &Release) {
    let mut case = Case::start(cluster, release, json!({}));
    case.fill();
    let late = cluster.wait_for("late", 0, 1).remove(0);
    cluster.scale("late", 0);
    cluster.wait_for(&late.app, 0, 0);
    case.scheduler.kill();
    eventually("the lease's end", || (release.standing()[1] == "scheduler").then_some(()));
    release.upgrade(json!({"extender": {"enabled": true, "scheduler": {"config": {"extenders": []}}}}));
    case.scheduler = release.run("scheduler");
    cluster.scale("late", 1);
    cluster.wait_for("late", 1, 0);
    case.wait_for_metric("bypasses_total", 1.0);
    eventually("the true verdict", || (release.standing() == ["at_risk", "scheduler"]).then_some(()));
}

fn a_standby_takes_over_without_the_server(cluster: &Cluster, release: &Release) {
    let mut case = Case::start(cluster, release, json!({}));
    case.fill();
    let other = release.replica("other-host");
    let (_extender, mut scheduler) = (other.run("extender"), other.run("scheduler"));
    eventually("the standby's plan", || other.has_plan().then_some(()));
    assert_eq!((release.metric("leader"), other.metric("leader")), (1.0, 0.0));
    [&mut case.scheduler, &mut case.extender, &mut case.server].into_iter().for_each(Process::kill);
    cluster.set_up("a", false);
    eventually("successors", || (other.decisions("steered") > 0.0).then_some(()));
    cluster.wait_for("web", 6, 0);
    cluster.wait_for("late", 0, 1);
    scheduler.stop();
}

/// No autoscaler runs, so the definition is only as much of one as it takes to store the object.
fn the_reserve_is_exported(cluster: &Cluster, release: &Release) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "autoscaling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "CapacityBuffer", "plural": "capacitybuffers"},
        "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
    });
    let definition = json!({"metadata": {"name": "capacitybuffers.autoscaling.x-k8s.io"}, "spec": spec});
    cluster.api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).expect(201);
    let case = Case::start(cluster, release, json!({"capacityBuffer": {"enabled": true}}));
    case.fill();
    let buffer = format!("/apis/autoscaling.x-k8s.io/v1beta1/namespaces/{NAMESPACE}/capacitybuffers/plimsoll-reserve");
    // A node's two pods and the chart's own, and then one refused pod, times 3/2.
    eventually("five chunks", || (cluster.api.get(&buffer).body["spec"]["replicas"] == 5).then_some(()));
    let template =
        cluster.api.get(&format!("/api/v1/namespaces/{NAMESPACE}/podtemplates/plimsoll-reserve")).expect(200);
    assert_eq!(template["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"], "1");
    cluster.add_node("d", 4, json!({}));
    cluster.wait_for("late", 1, 0);
    eventually("fewer chunks", || (cluster.api.get(&buffer).body["spec"]["replicas"].as_u64() < Some(5)).then_some(()));
    release.upgrade(json!({"extender": {"enabled": true}}));
    eventually("the buffer's removal", || (cluster.api.get(&buffer).status == 404).then_some(()));
}

fn the_server_runs_on_postgres(cluster: &Cluster, release: &Release) {
    let url = std::env::var("PLIMSOLL_TEST_POSTGRES_URL").expect("scripts/drills sets this");
    let secret = json!({"metadata": {"name": "database"}, "stringData": {"url": url}});
    cluster.api.post(&format!("/api/v1/namespaces/{NAMESPACE}/secrets"), secret).expect(201);
    let server = json!({"replicas": 2, "postgres": {"secret": "database"}, "tolerations": evicted_after(0)});
    let case = Case::with_server(cluster, release, json!({}), server);
    case.fill();
    assert!(case.server.log().to_lowercase().contains("postgres"), "{}", case.server.log());
    assert_eq!(cluster.list(PODS).len(), 7);
}
