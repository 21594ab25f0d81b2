//! The placement step without HTTP or a store, under criterion. Placements are timed in the thread's CPU time.

pub mod fleet;

use std::{
    cell::LazyCell,
    time::{Duration, Instant},
};

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use fleet::{Fill, Setup, Times};
use plimsoll::{Allocator, ClaimRequest};

/// The mean over a whole fill, from empty to 90% of the N+1 bound: about 180,000 workloads.
fn fill(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fill to 90%");
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .warm_up_time(Duration::from_millis(1))
        .measurement_time(Duration::from_millis(1));
    group.bench_function(Setup::STANDARD.name(), |bencher| {
        bencher.iter_custom(|iterations| {
            let (mut fill, mut times) = (Fill::new(Setup::STANDARD), Times::default());
            while fill.level() < 0.9 {
                times.0.push(fill.offer().0);
            }
            times.mean() * iterations as u32
        });
    });
}

/// One placement in a fleet that releases hold at 90%.
fn churn(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("churn at 90%");
    group.sample_size(10).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    // The largest fleets reach the limit on workloads first.
    for setup in Setup::all().into_iter().filter(|setup| setup.nodes <= Setup::STANDARD.nodes) {
        let mut fill = None;
        group.bench_function(setup.name(), |bencher| {
            let fill = fill.get_or_insert_with(|| Fill::to(setup, 0.9));
            bencher.iter_custom(|iterations| (0..iterations).map(|_| fill.churn(0.9).0).sum());
        });
    }
}

fn first_report(report: &str) -> Duration {
    let (mut allocator, started) = (Allocator::new(), Instant::now());
    assert!(allocator.report(report).unwrap());
    started.elapsed()
}

/// A first report of 150,000 workloads is parsed, charged and planned. The plans are what it takes beyond the same
/// report under a policy that checks nothing.
fn cold_plans(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("cold plans");
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .warm_up_time(Duration::from_millis(1))
        .measurement_time(Duration::from_millis(1));
    let unchecked = LazyCell::new(|| Setup { domain: "none", ..Setup::STANDARD }.running_report());
    for setup in ["node", "rack", "zone"].map(|domain| Setup { domain, ..Setup::STANDARD }) {
        let report = LazyCell::new(|| setup.running_report());
        group.bench_function(format!("{}/whole report", setup.domain), |bencher| {
            bencher.iter_custom(|iterations| (0..iterations).map(|_| first_report(&report)).sum());
        });
        group.bench_function(format!("{}/plans alone", setup.domain), |bencher| {
            // Criterion takes no sample of zero, which noise could make of a difference.
            let plans =
                |_| first_report(&report).saturating_sub(first_report(&unchecked)).max(Duration::from_millis(1));
            bencher.iter_custom(|iterations| (0..iterations).map(plans).sum());
        });
    }
}

/// A claim with a repeated selector, among 100,000 servers on 5,000 nodes.
fn claims(criterion: &mut Criterion) {
    const MATCHING: u64 = 25_000;
    let report = LazyCell::new(|| Setup { nodes: 5_000, ..Setup::STANDARD }.server_report(20));
    let mut group = criterion.benchmark_group("claim");
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2));
    for strategy in ["packed", "distributed"] {
        let request = format!(r#"{{"strategy": "{strategy}", "selectors": [{{"matchLabels": {{"fleet": "f1"}}}}]}}"#);
        let request = ClaimRequest::from_json(&request).unwrap();
        let (mut allocator, mut left) = (Allocator::new(), 0);
        let mut claim = || {
            if left == 0 {
                allocator = Allocator::new();
                allocator.report(&report).unwrap();
                // The first claim builds the selector's view.
                allocator.claim(&request).unwrap();
                left = MATCHING - 1;
            }
            left -= 1;
            let started = Instant::now();
            allocator.claim(&request).unwrap();
            started.elapsed()
        };
        group.bench_function(strategy, |bencher| {
            bencher.iter_custom(|iterations| (0..iterations).map(|_| claim()).sum())
        });
    }
}

criterion_group!(benches, fill, churn, cold_plans, claims);
criterion_main!(benches);
