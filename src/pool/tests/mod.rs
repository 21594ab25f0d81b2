//! Seeded property tests of the pool and its engine. The verifier checks every state that they reach.

mod agents;
mod claims;
mod devices;
mod digest;
mod exactness;
mod executors;
mod fills;
mod large;
mod outages;
mod peers;
mod races;
mod random;
mod refusals;
mod remedies;
mod repeats;
mod reserve;
mod simulation;

use serde_json::{Value, json};
use smol_str::format_smolstr;

use super::{Allocated, Context, Error, Forecast, Pool, Selection, Sight};
use crate::{
    model::{DEFAULT, Name, Policy, Relocated, Snapshot, Time},
    verify, wire,
};

const CLUSTER: Name = Name::new_inline("c");

fn read<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    wire::read_strict(value.to_string().as_bytes()).unwrap_or_else(|error| panic!("{error}: {value}"))
}

/// A pool with one cluster, driven in the API's JSON.
struct Fleet {
    pool: Pool,
    now: Time,
}

impl Fleet {
    fn new(policy: Value, nodes: Vec<Value>) -> Self {
        let mut fleet = Self { pool: Pool::new(DEFAULT), now: 0 };
        fleet.report(json!({"policy": policy, "nodes": nodes})).unwrap();
        fleet
    }

    fn report(&mut self, mut report: Value) -> Result<(), Error> {
        report["clusterId"] = json!(CLUSTER);
        let defaults = Policy { stale_after_seconds: 0, ..Policy::default() };
        let report = read::<wire::UsageReport>(&report).into_model(&defaults).unwrap();
        self.pool.report(&report, Sight::ALL, self.now).map(drop)
    }

    fn context(&self) -> Context {
        Context::new(self.now, format_smolstr!("{:06}", self.pool.revision()))
    }

    fn allocate(&mut self, request: &Value) -> Result<Allocated, Error> {
        self.pool.allocate(&read::<wire::AllocationRequest>(request).into_model().unwrap(), &self.context())
    }

    fn place(&mut self, workload: &Value) -> Result<Allocated, Error> {
        self.allocate(&json!({"workloads": [workload]}))
    }

    fn forecast(&self, request: Value) -> Forecast {
        let request = read::<wire::ForecastRequest>(&request).into_model().unwrap();
        self.pool.fork(None, Sight::ALL).unwrap().forecast(&request, Sight::ALL, self.now, |_| true).unwrap()
    }

    fn what_if(&self, nodes: Vec<Name>) -> Relocated {
        let (copy, remove) = (self.pool.fork(None, Sight::ALL).unwrap(), Selection { nodes, ..Selection::default() });
        copy.what_if(
            &CLUSTER,
            &crate::pool::WhatIf { remove, ..Default::default() },
            (Sight::ALL, &Default::default()),
            self.now,
        )
        .unwrap()
    }

    fn is_redundant(&self) -> bool {
        self.pool.cluster(&CLUSTER).unwrap().engine().uncovered_count() == 0
    }

    /// In name order, and verified.
    #[track_caller]
    fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.pool.snapshot_of(self.pool.cluster(&CLUSTER).unwrap());
        snapshot.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        snapshot.workloads.sort_by(|a, b| a.workload.name.cmp(&b.workload.name));
        let faults = verify::audit(&snapshot).broken_promises;
        assert!(faults.is_empty(), "{faults:?} in {}", json!(wire::UsageReport::from(snapshot.clone())));
        snapshot
    }
}

fn count(forecast: &Forecast) -> usize {
    forecast.tiers.iter().map(|(_, count)| count).sum()
}
