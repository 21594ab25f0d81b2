//! The shortcut for lines that say nothing new, against reading each line.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    CLUSTER, Fleet,
    random::{self, one_in, pick},
    read,
    simulation::{next_report, seeds, step},
};
use crate::{
    model::{Policy, Report},
    pool::{Pool, Preview, Sight},
    wire,
};

/// An empty list of devices changes nothing for a workload that has none, except that its line is never taken for a repeat.
fn as_model(report: &Value, is_read_line_by_line: impl Fn(&str) -> bool) -> Report {
    let mut report = report.clone();
    let lists = report["nodes"].as_array_mut().unwrap().iter_mut().filter_map(|node| node["workloads"].as_array_mut());
    for line in lists.flatten() {
        if line["recovery"] != "mirrored" {
            line["failoverNode"] = Value::Null;
        }
        if is_read_line_by_line(line["name"].as_str().unwrap()) && line["devices"].is_null() {
            line["devices"] = json!({});
        }
    }
    report["clusterId"] = json!(CLUSTER);
    read::<wire::UsageReport>(&report).into_model(&Policy::default()).unwrap()
}

fn outcome(pool: &Pool, report: &Report, preview: &Preview, now: i64) -> String {
    let mut pool = pool.clone();
    let reply = pool.report_previewed((report, preview), Sight::ALL, now).map(|it| (it.redundant, it.warnings));
    format!("{reply:?} {:?}", pool.take_batch().effects)
}

#[test]
fn lines_that_share_their_descriptions_do_what_they_would_apart() {
    let mut rng = Rng::with_seed(1);
    let line = |rng: &mut Rng, name: String| {
        let recovery = pick(rng, &["restart", "restart", "none", "mirrored"]);
        let hint = (recovery == "mirrored" || rng.bool()).then(|| pick(rng, &["spare1", "spare2"]));
        let labels = json!({"app": pick(rng, &["a", "b"])});
        json!({"name": name, "resources": {"cpu": rng.u32(1..3)}, "labels": labels, "recovery": recovery, "failoverNode": hint})
    };
    let mut pool = Pool::new("default".into());
    // The second report changes some of the workloads, and adds others.
    for lines in [20, 30] {
        let nodes = (0..20).map(|node| {
            let workloads = Vec::from_iter((0..lines).map(|index| line(&mut rng, format!("w{node}-{index}"))));
            json!({"name": format!("n{node}"), "capacity": {"cpu": 100}, "workloads": workloads})
        });
        let spares = ["spare1", "spare2"].map(|name| json!({"name": name, "capacity": {"cpu": 100}}));
        let body = json!({"clusterId": CLUSTER, "nodes": Vec::from_iter(nodes.chain(spares))}).to_string();
        let shared = wire::read_report::<wire::CheckedNode>(body.as_bytes()).unwrap().0.into_model(&Policy::default());
        let apart = wire::read_report::<wire::Node>(body.as_bytes()).unwrap().0.into_model(&Policy::default());
        let [shared, apart] = [shared, apart].map(Result::unwrap);
        let kin = |report: &Report| {
            let lines = report.nodes.iter().flatten().flat_map(|listed| listed.workloads.iter().flatten());
            lines.filter_map(|line| line.kinship()).count()
        };
        assert!(kin(&shared) > 100 && kin(&apart) == 0);
        assert_eq!(outcome(&pool, &shared, &Preview::of(&shared), 0), outcome(&pool, &apart, &Preview::of(&apart), 0));
        pool.report(&shared, Sight::ALL, 0).unwrap();
    }
}

#[test]
fn a_preview_on_a_copy_of_any_age_changes_nothing_in_what_a_report_does() {
    let mut repeats = 0;
    for seed in 0..seeds() {
        let mut rng = Rng::with_seed(seed);
        let nodes = (0..6).map(|index| random::node(&mut rng, &format!("n{index}"))).collect();
        let mut fleet = Fleet::new(random::policy(&mut rng), nodes);
        let mut past = Vec::new();
        for _ in 0..60 {
            let before = fleet.snapshot();
            past.push((fleet.pool.follower(), before.clone()));
            fleet.now += pick(&mut rng, &[0, 1000, 30_000]);
            let _ = step(&mut rng, &mut fleet, &before);
            fleet.pool.take_batch();

            let (copy, seen) = &past[past.len() - 1 - rng.u32(..4.min(past.len() as u32)) as usize];
            let mut sent = next_report(&mut rng, seen);
            if one_in(&mut rng, 2) {
                sent = json!({"nodes": json!(wire::UsageReport::from(seen.clone()))["nodes"]});
            }
            let engine = fleet.pool.cluster(&CLUSTER).unwrap().engine();
            let has_no_devices = |name: &str| engine.workload(name).is_none_or(|placed| placed.devices.is_empty());
            let (quick, slow) = (as_model(&sent, |_| false), as_model(&sent, has_no_devices));
            let (mut preview, found) = (Preview::of(&quick), copy.find_repeats(&quick, 0).unwrap());
            let lines = quick.nodes.iter().flatten().map(|listed| listed.workloads.as_ref().map_or(0, Vec::len));
            repeats += lines.zip(&found).filter(|(_, found)| found.is_some()).map(|(lines, _)| lines).sum::<usize>();
            preview.add(found);
            let expected = outcome(&fleet.pool, &slow, &Preview::of(&slow), fleet.now);
            assert_eq!(outcome(&fleet.pool, &quick, &preview, fleet.now), expected, "seed {seed}: {sent}");
        }
    }
    assert!(repeats > 500, "only {repeats} lines took the shortcut");
}
