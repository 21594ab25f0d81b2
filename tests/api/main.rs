//! The API's behaviour, through the real binary on the embedded store.

mod claims;
mod input;
mod late_reports;
mod manual;
mod moves;
mod placements;
mod questions;
mod queues;
mod reports;
mod slips;
#[path = "../support/mod.rs"]
pub mod support;
mod verdicts;

use std::collections::BTreeMap;

use serde_json::Value;
use support::{Api, Reply};

/// The reason of each uncovered workload of cluster `c`.
fn uncovered(api: &Api) -> Value {
    let verdict = api.get("/v1/clusters/c/redundancy").expect(200);
    let entries = verdict["uncovered"].as_array().unwrap();
    assert_eq!(verdict["redundant"], entries.is_empty());
    entries.iter().map(|entry| (entry["workload"].as_str().unwrap(), entry["reason"].clone())).collect()
}

/// One field of each workload of cluster `c`, by name.
fn each(api: &Api, field: &str) -> Value {
    api.verified().into_iter().map(|(name, workload)| (name, workload[field].clone())).collect()
}

fn ledger(api: &Api, node: &str) -> Value {
    api.get(&format!("/v1/clusters/c/nodes/{node}")).expect(200)
}

/// A refusal's counts of nodes, by reason or for a shortage by resource.
#[track_caller]
fn reasons(reply: Reply) -> Value {
    let refusal = reply.problem(409, "refused");
    let key = |entry: &Value| entry["resource"].as_str().or(entry["reason"].as_str()).unwrap().to_owned();
    refusal["reasons"].as_array().unwrap().iter().map(|entry| (key(entry), entry["nodes"].clone())).collect()
}

/// Makes `count` calls from 16 threads at once.
fn race(count: usize, call: impl Fn(usize) -> Reply + Sync) -> Vec<Reply> {
    std::thread::scope(|scope| {
        let call = &call;
        let threads: Vec<_> = (0..16)
            .map(|first| scope.spawn(move || (first..count).step_by(16).map(call).collect::<Vec<_>>()))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn statuses(replies: &[Reply]) -> Vec<(u16, usize)> {
    let mut counts = BTreeMap::new();
    replies.iter().for_each(|reply| *counts.entry(reply.status).or_default() += 1);
    counts.into_iter().collect()
}
