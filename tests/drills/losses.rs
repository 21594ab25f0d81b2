//! Fills random clusters with Deployments until the extender refuses, and fails a node or a zone. Then it puts the same
//! pods on the same nodes, and has the stock scheduler recover from the same loss.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    clusters::pick,
    number,
    rig::{Cluster, HOSTNAME, Pod, Process, Release, ZONE, deployment, evicted_after},
    support::eventually,
};

/// Pods outstay their node by up to this many seconds, so that a recovery has a middle.
const LAST_EVICTION: u32 = 2;
/// Over twice the longest pause that the schedulers are given.
const LAST_CHANCE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    None,
    /// Killed after the first successor, for good.
    Server,
    /// The same, and then the extender, which returns after two seconds to find no server.
    ServerAndExtender,
}

#[derive(Default)]
struct Tally {
    losses: usize,
    lost_pods: usize,
    /// Losses and pods, with the extender and without.
    stranded: [[usize; 2]; 2],
}

type Counts = BTreeMap<String, usize>;

fn nodes(rng: &mut Rng) -> Vec<(String, u32, Value)> {
    let mut nodes = Vec::new();
    for zone in ["a", "b", "c"] {
        for index in 1..=rng.u32(2..=3) {
            let disk = if index == 1 { "ssd" } else { pick(rng, &["ssd", "hdd"]) };
            nodes.push((format!("{zone}{index}"), pick(rng, &[8, 8, 12, 16]), json!({"disk": disk})));
        }
    }
    nodes
}

/// Together they ask for more than any cluster can cover. Their rules strand nothing while there is room.
fn deployments(rng: &mut Rng, cores: u32) -> Vec<Value> {
    let (mut all, mut millicores_left) = (Vec::new(), i64::from(cores) * 1000);
    while millicores_left > 0 {
        let (name, replicas) = (format!("app{}", all.len()), rng.u32(2..=5));
        let millicores = pick(rng, &[500, 1000, 1500, 2000, 2000, 3000, 4000]);
        let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{}Mi", millicores * rng.u32(2..=5))});
        let own = json!({"matchLabels": {"app": name}});
        let mut spec = json!({"tolerations": evicted_after(rng.u32(..=LAST_EVICTION))});
        match rng.u32(..8) {
            0 => spec["nodeSelector"] = json!({"disk": "ssd"}),
            1 => {
                let term = json!({"labelSelector": own, "topologyKey": HOSTNAME});
                spec["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            }
            2 => {
                let rule = json!({"labelSelector": own, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"});
                spec["topologySpreadConstraints"] = json!([rule]);
            }
            _ => {}
        }
        millicores_left -= i64::from(replicas * millicores);
        all.push(deployment(&name, replicas, requests, spec));
    }
    all
}

/// Until every pod runs or has been tried, and none has moved for `rest`.
fn settle(cluster: &Cluster, pods: usize, rest: Duration) -> Vec<Pod> {
    let (mut last, mut since) = (Counts::new(), Instant::now());
    eventually("the scheduler's rest", || {
        let (all, running) = (cluster.kubelets.pods(), cluster.running());
        let is_tried = all.len() >= pods && all.iter().all(|pod| pod.is_running || pod.why_pending.is_some());
        if !is_tried || running != last {
            (last, since) = (running, Instant::now());
        }
        (is_tried && since.elapsed() >= rest).then_some(all)
    })
}

fn shortfall(cluster: &Cluster, before: &Counts) -> usize {
    let now = cluster.running();
    before.iter().map(|(app, count)| count.saturating_sub(*now.get(app).unwrap_or(&0))).sum()
}

/// How many pods stay away, once all are evicted and nothing has come back for `patience`. Replicas are alike, so this
/// counts each owner's running pods.
fn recover(cluster: &Cluster, before: &Counts, patience: Duration) -> usize {
    let (mut last, mut since) = (usize::MAX, Instant::now());
    eventually("the end of the recovery", || {
        let (short, pods) = (shortfall(cluster, before), cluster.kubelets.pods());
        let tried = pods.iter().filter(|pod| pod.is_running || pod.why_pending.is_some()).count();
        let is_busy = |pod: &Pod| !pod.is_stopping && !pod.is_running && pod.why_pending.is_none();
        if short != last || tried < before.values().sum() || pods.iter().any(is_busy) {
            (last, since) = (short, Instant::now());
        }
        (short == 0 || since.elapsed() > patience).then_some(short)
    })
}

/// Binds each owner's pods by hand, while all nodes are cordoned.
fn restore(cluster: &Cluster, nodes: &[(String, u32, Value)], deployments: &[Value], layout: &[Pod]) {
    let old = BTreeSet::from_iter(cluster.kubelets.pods().into_iter().map(|pod| pod.uid));
    cluster.rebuild(&[]);
    nodes.iter().for_each(|(name, cores, labels)| {
        cluster.add_node_as(name, *cores, labels.clone(), json!({"unschedulable": true}))
    });
    for deployment in deployments {
        let mut stock = deployment.clone();
        stock["spec"]["replicas"] =
            json!(layout.iter().filter(|pod| deployment["metadata"]["name"] == pod.app).count());
        stock["spec"]["template"]["spec"]["schedulerName"] = json!("default-scheduler");
        cluster.deploy(stock);
    }
    let mut fresh = eventually("the new pods", || {
        Some(cluster.kubelets.pods())
            .filter(|pods| pods.len() == layout.len() && pods.iter().all(|pod| !old.contains(&pod.uid)))
    });
    for place in layout {
        let pod = fresh.swap_remove(fresh.iter().position(|pod| pod.app == place.app).unwrap());
        let binding = json!({"metadata": {"name": pod.path.rsplit('/').next()}, "target": {"name": place.node}});
        cluster.api.post(&format!("{}/binding", pod.path), binding).expect(201);
    }
    nodes.iter().for_each(|(name, ..)| cluster.cordon(name, false));
    eventually("the same cluster", || (cluster.running().values().sum::<usize>() == layout.len()).then_some(()));
}

fn load(release: &Release) -> f64 {
    let cluster = release.server().get("/v1/clusters/kubernetes").expect(200);
    let cores = |field: &str| {
        let text = cluster[field]["cpu"].as_str().unwrap();
        text.strip_suffix('m').map_or_else(|| text.parse().unwrap(), |millis| millis.parse::<f64>().unwrap() / 1000.0)
    };
    cores("allocated") / cores("loadLine")
}

fn strike(fault: Fault, release: &Release, server: &mut Process, extender: &mut Process) {
    if fault != Fault::None {
        eventually("the first successor", || (release.decisions("steered") > 0.0).then_some(()));
        server.kill();
    }
    if fault == Fault::ServerAndExtender {
        sleep(Duration::from_millis(700));
        extender.kill();
        sleep(Duration::from_secs(2));
        extender.restart();
    }
}

#[test]
fn nothing_is_stranded_in_a_cluster_that_the_extender_has_filled() {
    let ignorable = number("IGNORABLE", 0) == 1;
    let values =
        |domain| json!({"cluster": {"failureDomain": domain}, "extender": {"enabled": true, "ignorable": ignorable}});
    let (cluster, release) = (Cluster::start(), Release::install(values("node")));
    let (mut tallies, mut loads) = (BTreeMap::<(&str, Fault), Tally>::new(), Vec::new());
    let (mut server, first, mut domain) = (release.run("server"), number("FIRST_SEED", 1), "node");
    for seed in first..first + number("LOSSES", 120) {
        let (rng, fault) = (
            &mut Rng::with_seed(seed),
            [Fault::None, Fault::Server, Fault::None, Fault::ServerAndExtender][seed as usize % 4],
        );
        let wanted = ["node", "zone"][seed as usize / 20 % 2];
        if std::mem::replace(&mut domain, wanted) != wanted {
            release.upgrade(values(domain));
        }
        let nodes = nodes(rng);
        let deployments = deployments(rng, nodes.iter().map(|(_, cores, _)| cores).sum());
        cluster.rebuild(&nodes);
        eventually("the chart's pods", || {
            let pods = cluster.kubelets.pods();
            (pods.len() == 3 && pods.iter().all(|pod| pod.is_running)).then_some(())
        });
        release.forget_cluster();
        let (mut extender, mut scheduler) = (release.run("extender"), release.run("scheduler"));
        deployments.iter().for_each(|deployment| cluster.deploy(deployment.clone()));
        let asked = deployments.iter().map(|it| it["spec"]["replicas"].as_u64().unwrap() as usize).sum::<usize>();
        let pods = settle(&cluster, asked + 3, Duration::from_millis(1500));
        let refused =
            pods.iter().filter(|pod| pod.why_pending.as_ref().is_some_and(|why| why.contains("Plimsoll"))).count();
        assert!(refused > 0, "seed {seed} is not full");
        // A pod that the scheduler finds no node for is down, and no refusal of the extender's.
        let (layout, before) = (Vec::from_iter(pods.iter().filter(|pod| pod.is_running).cloned()), cluster.running());
        let unfit = pods.iter().filter(|pod| pod.why_pending.as_ref().is_some_and(|why| !why.contains("Plimsoll")));
        BTreeSet::from_iter(unfit.map(|pod| &pod.app))
            .into_iter()
            .for_each(|app| cluster.scale(app, *before.get(app).unwrap_or(&0)));
        release.wait_until_safe();
        loads.push(load(&release));

        let victim = layout.iter().filter(|pod| pod.app.starts_with("app")).filter_map(|pod| pod.node.as_ref());
        let victim = rng.choice(Vec::from_iter(victim)).unwrap();
        let loss = if domain == "zone" { &victim[..1] } else { victim };
        // A zone's nodes are seldom seen to go at once. After the longest pause, the first one's pods are coming back.
        let pause = Duration::from_millis(pick(rng, &[0, 300, 1500]));
        let fail = || {
            for (index, (name, ..)) in nodes.iter().filter(|(name, ..)| name.starts_with(loss)).enumerate() {
                sleep(if index == 0 { Duration::ZERO } else { pause });
                cluster.set_up(name, false);
            }
        };
        let lost = layout.iter().filter(|pod| pod.node.as_ref().unwrap().starts_with(loss)).count();
        let plan = release.server().get("/v1/clusters/kubernetes/snapshot").expect(200);
        fail();
        strike(fault, &release, &mut server, &mut extender);
        let steered = recover(&cluster, &before, if ignorable { LAST_CHANCE * 2 } else { LAST_CHANCE * 6 });
        if steered > 0 && !ignorable {
            let pending = cluster.kubelets.pods().into_iter().filter(|pod| pod.node.is_none());
            pending.for_each(|pod| eprintln!("{}: {}", pod.path, pod.why_pending.unwrap_or_default()));
            eprintln!("{}\nbefore: {before:?}\nafter: {:?}\nthe plan: {plan}", extender.log(), cluster.running());
        }
        scheduler.stop();
        extender.kill();
        if fault != Fault::None {
            server.restart();
        }

        restore(&cluster, &nodes, &deployments, &layout);
        fail();
        let stock = recover(&cluster, &before, LAST_CHANCE);
        let (pods, load) = (layout.len(), loads.last().unwrap() * 100.0);
        println!(
            "seed {seed}, {pods} pods and {refused} refused at {load:.0}% of the load line, {loss} lost with {lost} and pauses of {pause:?}, killed: {fault:?}; stranded {steered}, and by the stock scheduler {stock}"
        );
        let tally = tallies.entry((domain, fault)).or_default();
        (tally.losses, tally.lost_pods) = (tally.losses + 1, tally.lost_pods + lost);
        for ([losses, pods], stranded) in tally.stranded.iter_mut().zip([steered, stock]) {
            (*losses, *pods) = (*losses + usize::from(stranded > 0), *pods + stranded);
        }
    }
    println!(
        "| Loss | Killed | Losses | Pods lost | Stranded with the extender | By the stock scheduler |\n|---|---|---|---|---|---|"
    );
    for ((domain, fault), Tally { losses, lost_pods, stranded }) in &tallies {
        let [steered, stock] = stranded.map(|[losses, pods]| format!("{pods} pods in {losses} losses"));
        println!("| {domain} | {fault:?} | {losses} | {lost_pods} | {steered} | {stock} |");
    }
    loads.sort_by(f64::total_cmp);
    println!(
        "CPU as a share of the load line: {:.2} to {:.2}, median {:.2}",
        loads[0],
        loads[loads.len() - 1],
        loads[loads.len() / 2]
    );
    let promised = tallies.iter().filter(|((_, fault), _)| !(ignorable && *fault == Fault::ServerAndExtender));
    assert_eq!(promised.map(|(_, tally)| tally.stranded[0][1]).sum::<usize>(), 0);
}
