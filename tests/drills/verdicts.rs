//! Judges random clusters with `check`, and then fails them under a real kube-scheduler.

use std::{collections::BTreeMap, fs};

use fastrand::Rng;
use serde_json::Value;

use crate::{
    clusters,
    control_plane::ControlPlane,
    number,
    rig::{Cluster, HOSTNAME, ZONE},
    support,
};

#[derive(Default)]
struct Tally {
    clusters: usize,
    surviving: usize,
    losses: usize,
    stranding: usize,
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

#[test]
fn the_real_scheduler_bears_the_verdicts_out() {
    let cluster = Cluster::bare();
    let _scheduler = cluster.stock_scheduler();
    let (plane, dumps) = (ControlPlane::connect(), std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("drills"));
    fs::create_dir_all(&dumps).unwrap();
    let (mut tallies, mut false_alarms, mut seed) =
        (BTreeMap::<String, Tally>::new(), Vec::new(), number("FIRST_SEED", 1));
    while tallies.values().map(|tally| tally.losses as u64).sum::<u64>() < number("LOSSES", 900) {
        let rng = &mut Rng::with_seed(seed);
        let by_zone = rng.bool();
        let standing = plane.build(&clusters::random(rng, by_zone));
        let dump = dumps.join(format!("{seed}.json"));
        fs::write(&dump, plane.dump()).unwrap();
        let domain = if by_zone { ZONE } else { "node" };
        let output = support::plimsoll().args(["check", "-o", "json", "--failure-domain", domain]).arg(&dump).output();
        let output = output.unwrap();
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let uncovered = reply["uncovered"].as_array().unwrap();
        let verdict = match reply["verdict"].as_str().unwrap() {
            "at_risk" if uncovered.iter().any(|it| it["reason"] != "unknown") => "at_risk: no plan",
            "at_risk" => "at_risk: by order",
            other => other,
        };
        // A verdict by zone covers the loss of single nodes too.
        let losses = [plane.values_of(HOSTNAME), if by_zone { plane.values_of(ZONE) } else { Vec::new() }].concat();
        let stranding = Vec::from_iter(losses.iter().filter(|(key, value)| plane.strands(&standing, key, value, rng)));
        let stranding = Vec::from_iter(stranding.into_iter().map(|(_, value)| value.as_str()));
        for entry in uncovered.iter().filter(|it| it["reason"] != "unknown") {
            let node = entry["node"].as_str().unwrap_or_default();
            let loss = if by_zone { &node[..1] } else { node };
            false_alarms.extend((!stranding.contains(&loss)).then(|| format!("seed {seed}: {}", entry["workload"])));
        }
        let foreseen = reply["risks"].as_array().unwrap().iter().flat_map(|risk| strings(&risk["domains"]));
        let foreseen = std::collections::BTreeSet::from_iter(foreseen);
        println!("seed {seed} by {domain}, {} pods: {verdict} {foreseen:?}; stranded in {stranding:?}", standing.len());
        let tally = tallies.entry(verdict.into()).or_default();
        (tally.clusters, tally.surviving) = (tally.clusters + 1, tally.surviving + usize::from(stranding.is_empty()));
        (tally.losses, tally.stranding) = (tally.losses + losses.len(), tally.stranding + stranding.len());
        seed += 1;
    }
    println!("| Verdict | Clusters | That survived every loss | Losses | That stranded a pod |\n|---|---|---|---|---|");
    for (verdict, Tally { clusters, surviving, losses, stranding }) in &tallies {
        println!("| {verdict} | {clusters} | {surviving} | {losses} | {stranding} |");
    }
    let [safe, likely] = ["safe", "likely"].map(|verdict| tallies.remove(verdict).unwrap_or_default());
    let (called, missed) =
        (safe.surviving + likely.surviving, tallies.values().map(|tally| tally.surviving).sum::<usize>());
    assert_eq!(safe.stranding, 0, "the dumps are in {}", dumps.display());
    assert!(likely.stranding * 100 < likely.losses.max(1));
    assert_eq!(false_alarms, [""; 0], "said to have no plan, and not stranded");
    assert!(called >= 4 * missed && called > 0, "{missed} surviving clusters were not called safe or likely");
}
