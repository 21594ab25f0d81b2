//! How fast the scheduler binds a backlog of pods to 1,000 nodes: as it comes, and as the chart runs it.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    number,
    rig::{Cluster, PODS, Release},
    support::eventually,
};

const NODES: usize = 1_000;

fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for lane in 0..8 {
            let work = &work;
            scope.spawn(move || (lane..count).step_by(8).for_each(work));
        }
    });
}

/// Returns a sample of their names.
fn submit(cluster: &Cluster, pods: usize, scheduler: &str) -> Vec<String> {
    while !cluster.list(&format!("{PODS}?limit=1")).is_empty() {
        cluster.api.delete(&format!("{PODS}?gracePeriodSeconds=0&limit=1000"));
    }
    let replicas = number("REPLICAS", 20) as usize;
    in_parallel(pods, |index| {
        let (app, size) = (format!("app{}", index / replicas), index / replicas % 8 + 1);
        let requests = json!({"cpu": format!("{}m", size * 250), "memory": format!("{}Mi", size * 700)});
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
        let metadata = json!({"name": format!("{app}-{index}"), "labels": {"app": app}, "ownerReferences": [owner]});
        let container = json!({"name": "main", "image": "none", "resources": {"requests": requests}});
        let spec = json!({"schedulerName": scheduler, "containers": [container]});
        cluster.api.post(PODS, json!({"metadata": metadata, "spec": spec})).expect(201);
    });
    (0..pods).step_by(50).map(|index| format!("app{}-{index}", index / replicas)).collect()
}

/// From the first binding to the last. A list with a selector reads every pod, which would take much of the machine, so in
/// between it follows a few of them.
fn pods_per_second(cluster: &Cluster, pods: usize, names: &[String]) -> f64 {
    let any = |field: &str| !cluster.list(&format!("{PODS}?limit=1&fieldSelector=spec.nodeName{field}")).is_empty();
    eventually("the first binding", || any("!=").then_some(()));
    let started = Instant::now();
    let wait_while = |is_pending: &dyn Fn() -> bool| {
        while is_pending() {
            assert!(started.elapsed().as_secs() < 600, "some pods get no node");
            sleep(Duration::from_millis(50));
        }
    };
    for name in names {
        wait_while(&|| cluster.api.get(&format!("{PODS}/{name}")).expect(200)["spec"]["nodeName"].is_null());
    }
    wait_while(&|| any("="));
    pods as f64 / started.elapsed().as_secs_f64()
}

#[test]
fn the_scheduler_keeps_most_of_its_rate() {
    let (cluster, pods) = (Cluster::bare(), number("PODS", 3_000) as usize);
    let rounds = number("ROUNDS", 3) as usize;
    in_parallel(NODES, |index| cluster.add_node(&format!("{}{index}", ["a", "b", "c"][index % 3]), 32, json!({})));
    let (release, mut shares) = (Release::install(json!({"extender": {"enabled": true}})), Vec::new());
    for domain in ["node", "zone"] {
        let scheduler = json!({"config": {"percentageOfNodesToScore": number("PERCENT", 100)}});
        let extender = json!({"enabled": true, "scheduler": scheduler});
        release.upgrade(json!({"cluster": {"failureDomain": domain}, "extender": extender}));
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            let names = submit(&cluster, pods, "default-scheduler");
            // An administrator's requests skip the API server's authorisation and flow control, which no real scheduler's do.
            let stock = cluster.stock_scheduler_as(&release.account_token("plimsoll-agent"));
            rates[0].push(pods_per_second(&cluster, pods, &names));
            drop(stock);

            submit(&cluster, pods, "plimsoll");
            let _server = release.run("server");
            release.forget_cluster();
            let (_extender, mut scheduler) = (release.run("extender"), release.run("scheduler"));
            rates[1].push(pods_per_second(&cluster, pods, &names));
            release.wait_until_safe();
            assert_eq!((release.decisions("admitted"), release.metric("bypasses_total")), (pods as f64, 0.0));
            let mean = release.metric("filter_duration_seconds_sum") / release.metric("filter_duration_seconds_count");
            println!("by {domain}: {rates:.0?} pods a second, {:.2} ms a call", mean * 1000.0);
            scheduler.stop();
        }
        // A shared machine's speed drifts, so each run is compared with the one next to it.
        let pairs = rates[1].iter().zip(&rates[0]).map(|(extended, stock)| extended / stock).collect();
        let median = |mut all: Vec<f64>| *all.select_nth_unstable_by(rounds / 2, f64::total_cmp).1;
        let (share, [stock, extended]) = (median(pairs), rates.map(median));
        println!("| {domain} | {stock:.0} | {extended:.0} | {:.0}% |", share * 100.0);
        shares.push(share);
    }
    assert!(shares.iter().all(|share| *share >= 0.7), "{shares:?}");
}
