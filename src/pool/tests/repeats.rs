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

/// An empty list of devices changes nothing in a line that has none, except that it is never taken for a repeat.
fn as_model(report: &Value, is_read_line_by_line: bool) -> Report {
    let mut report = report.clone();
    let lists = report["nodes"].as_array_mut().unwrap().iter_mut().filter_map(|node| node["workloads"].as_array_mut());
    for line in lists.flatten() {
        if line["recovery"] != "mirrored" {
            line["failoverNode"] = Value::Null;
        }
        if is_read_line_by_line && line["devices"].is_null() {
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
            let (quick, slow) = (as_model(&sent, false), as_model(&sent, true));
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
