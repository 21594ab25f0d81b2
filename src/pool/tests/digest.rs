//! Pins the engine's decisions, so that a change which should alter none is seen to. One that means to alter them
//! records new digests.

use fastrand::Rng;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Fleet,
    random::{self, one_in, pick},
    simulation::step,
};
use crate::pool::Error;

fn add_state(digest: &mut Sha256, fleet: &Fleet) {
    for placed in fleet.snapshot().workloads {
        digest.update(format!("{} {} {:?} {:?}\n", placed.workload.name, placed.node, placed.failover, placed.cover));
    }
}

fn add_error(digest: &mut Sha256, error: Option<Error>) {
    if let Some(Error::Refused(refusal)) = error {
        digest.update(format!("{refusal} {}\n", refusal.proven));
    }
}

fn short(digest: Sha256) -> String {
    hex::encode(&digest.finalize()[..8])
}

#[test]
fn random_commands_on_small_clusters_decide_as_recorded() {
    let mut digest = Sha256::new();
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(random::policy(&mut rng), random::nodes(&mut rng, 4 + seed as u32 % 9));
        for _ in 0..80 {
            fleet.now += 1000;
            let before = fleet.snapshot();
            add_error(&mut digest, step(&mut rng, &mut fleet, &before).err());
            add_state(&mut digest, &fleet);
        }
    }
    assert_eq!(short(digest), "19f421e32b930e91");
}

/// The sizes are those at which budgets, sampling and the indexes of wide domains change.
#[test]
fn fills_of_larger_clusters_decide_as_recorded() {
    let mut digest = Sha256::new();
    let setups =
        [(100, "node", "balanced"), (300, "rack", "distributed"), (2600, "node", "packed"), (2600, "zone", "balanced")];
    for (count, domain, strategy) in setups {
        let mut rng = Rng::with_seed(count.into());
        let mut nodes = random::nodes(&mut rng, count);
        for (node, index) in nodes.iter_mut().zip(0..) {
            (node["labels"]["rack"], node["labels"]["zone"]) =
                (json!(format!("r{}", index / 10)), json!(format!("z{}", index % 3)));
            node["baseline"]["memory"] =
                json!(node["capacity"]["memory"].as_u64().unwrap().saturating_sub(if count > 300 { 8 } else { 20 }));
        }
        let mut fleet = Fleet::new(json!({"failureDomain": domain, "strategy": strategy}), nodes);
        for _ in 0..count * if count > 300 { 1 } else { 3 } {
            let mut workload = random::workload(&mut rng);
            workload["count"] = json!(one_in(&mut rng, 20).then_some(3));
            workload["nodeAffinity"] = Value::Null;
            add_error(&mut digest, fleet.place(&workload).err());
        }
        add_state(&mut digest, &fleet);
        let lost = (0..count / 8).map(|_| format!("n{}", pick(&mut rng, &Vec::from_iter(0..count))).into());
        digest.update(format!("{:?}", fleet.what_if(lost.collect())));
    }
    assert_eq!(short(digest), "f5f621ceaffb5009");
}
