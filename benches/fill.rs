//! Fills each setup to the end and then churns it, and prints what a mean hides: the tail, and how full it got.
//! Times are the thread's CPU time in microseconds. The verifier checks each final state. The largest fleets stop
//! early, unchecked.

pub mod fleet;

use std::time::Duration;

use fleet::{Fill, Setup, Times, is_selected};
use plimsoll::{Allocator, PlaceRequest};
use serde_json::json;

const CHURN_OFFERS: usize = 6_000;
/// Little more, and 100,000 nodes would run more workloads than a cluster may have.
const FULLEST_WHEN_HUGE: f64 = 0.7;

fn micros(time: Duration) -> String {
    format!("{:.0}", time.as_secs_f64() * 1e6)
}

/// Each node holds 10 by memory and 20 by disk, so the bound is 110 for every 12 nodes.
fn mirrored_fill(nodes: usize) {
    let list: Vec<_> =
        (0..nodes).map(|index| json!({"name": format!("n{index}"), "capacity": {"memory": 10, "disk": 200}})).collect();
    let mut allocator = Allocator::new();
    allocator.report(&json!({"clusterId": "c", "nodes": list}).to_string()).unwrap();
    let request =
        PlaceRequest::from_json(r#"{"workloads": [{"resources": {"memory": 1, "disk": 10}, "recovery": "mirrored"}]}"#)
            .unwrap();
    let count = std::iter::from_fn(|| allocator.place(&request).ok()).count();
    assert_eq!(plimsoll::audit(&allocator.snapshot("c").unwrap()).unwrap(), Vec::<String>::new());
    println!("Mirrors on {nodes} equal nodes: {count}, of a bound of {}", nodes * 110 / 12);
}

/// A release and a placement in turn.
fn steady_churn(domain: &'static str) {
    let [small, large] = [10_000, 100_000].map(|nodes| {
        let mut fill = Fill::to(Setup { nodes, domain, ..Setup::STANDARD }, FULLEST_WHEN_HUGE);
        let (times, placed): (_, Vec<_>) = (0..10 * CHURN_OFFERS).map(|_| fill.churn(FULLEST_WHEN_HUGE)).unzip();
        assert!(!placed.contains(&false), "a refusal would be timed as a placement");
        Times(times).mean()
    });
    println!("Churn at 70% by {domain}: {} at 10,000 nodes, {} at 100,000", micros(small), micros(large));
}

fn main() {
    if is_selected("churn") {
        ["node", "rack", "zone"].into_iter().for_each(steady_churn);
    }
    if is_selected("mirrors") {
        [200, 1_000].into_iter().for_each(mirrored_fill);
    }
    println!(
        "| Nodes, domain, strategy | To 90%: mean / p99 | To full: p99 / max | End fill | Workloads | Churn when full: placed / refused / its p99 |"
    );
    println!("|---|---|---|---|---|---|");
    for setup in Setup::all().into_iter().filter(|setup| is_selected(&setup.name())) {
        let (mut fill, name) = (Fill::new(setup), setup.name().replace('/', ", "));
        let is_huge = setup.nodes > Setup::STANDARD.nodes;
        let (mut early, mut all) = (Times::default(), Times::default());
        while !(fill.is_over() || is_huge && fill.level() >= FULLEST_WHEN_HUGE) {
            let is_early = fill.level() < 0.9;
            let (time, _) = fill.offer();
            early.0.extend(is_early.then_some(time));
            all.0.push(time);
        }
        let (level, workloads) = (fill.level(), fill.workloads());
        if is_huge {
            println!("| {name} | {} / {} | | | {workloads} | |", micros(early.mean()), micros(early.percentile(99)));
            continue;
        }

        // One release for every two offers keeps it full, and about half of the offers are refused.
        let (mut placed, mut refused) = (Times::default(), Times::default());
        for turn in 0..CHURN_OFFERS {
            if turn % 2 == 0 {
                fill.release_one();
            }
            let (time, is_placed) = fill.offer();
            if is_placed { placed.0.push(time) } else { refused.0.push(time) }
        }
        assert_eq!(plimsoll::audit(&fill.allocator.snapshot("c").unwrap()).unwrap(), Vec::<String>::new());
        let [mean, p99, full_p99, max, placed, refused, refused_p99] = [
            early.mean(),
            early.percentile(99),
            all.percentile(99),
            all.percentile(100),
            placed.mean(),
            refused.mean(),
            refused.percentile(99),
        ]
        .map(micros);
        println!(
            "| {name} | {mean} / {p99} | {full_p99} / {max} | {:.1}% | {workloads} | {placed} / {refused} / {refused_p99} |",
            level * 100.0
        );
    }
}
