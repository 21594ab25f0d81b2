//! Devices, against a search of every arrangement.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{CLUSTER, Fleet, random::pick, read, simulation::seeds};
use crate::{
    model::{DEFAULT, Effect},
    pool::{Error, Pool, Sight},
    wire,
};

fn packs(shares: &[u32], left: &mut [u32]) -> bool {
    let Some((share, rest)) = shares.split_first() else { return true };
    (0..left.len()).any(|device| {
        left[device] >= *share && {
            left[device] -= share;
            let packs = packs(rest, left);
            left[device] += share;
            packs
        }
    })
}

fn host(name: &str, gpus: u32, shares: &[u32]) -> Value {
    let lines = shares
        .iter()
        .zip(0..)
        .map(|(share, index)| json!({"name": format!("{name}{index}"), "resources": {"gpu": format!("{share}m")}}));
    json!({"name": name, "capacity": {"gpu": gpus, "cpu": 8}, "workloads": Vec::from_iter(lines)})
}

fn ledger(fleet: &Fleet, node: &str) -> wire::NodeLedger {
    wire::NodeLedger::of(fleet.pool.cluster(&CLUSTER).unwrap(), node, Sight::ALL).unwrap()
}

#[test]
fn reported_shares_are_arranged_and_covered_whenever_they_can_be() {
    let mut outcomes = [0; 2];
    for seed in 0..10 * seeds() {
        let mut rng = Rng::with_seed(seed);
        let shares = Vec::from_iter((0..rng.u32(3..8)).map(|_| pick(&mut rng, &[200, 300, 300, 400, 500, 700, 1000])));
        let fits = packs(&shares, &mut [1000; 3]);
        let alone = Fleet::new(json!({"failureDomain": "none"}), vec![host("a", 3, &shares)]);
        assert_eq!(ledger(&alone, "a").overcommitted, !fits, "{shares:?}");
        let fleet = Fleet::new(json!({}), vec![host("a", 8, &shares), host("b", 2, &[]), host("c", 1, &[])]);
        assert_eq!(fleet.is_redundant(), fits, "{shares:?}");
        assert_eq!(fleet.what_if(vec!["a".into()]).stranded.is_empty(), fits, "{shares:?}");
        fleet.snapshot();
        outcomes[usize::from(fits)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 20), "{outcomes:?}");
}

#[test]
fn a_share_grows_only_on_its_own_device() {
    let mut fleet = Fleet::new(json!({"failureDomain": "none"}), vec![host("a", 2, &[500, 400])]);
    let mut resize = |amount: &str| {
        fleet.pool.resize(&CLUSTER, "a1", &read::<wire::Resources>(&json!({"gpu": amount})).0, Sight::ALL, 0)
    };
    assert!(resize("600m").unwrap_err().to_string().contains("no device there fits"));
    assert!(matches!(resize("1500m"), Err(Error::Invalid { .. })));
    resize("500m").unwrap();
    assert_eq!(json!(ledger(&fleet, "a").devices), json!({"gpu": ["1", "0"]}));
}

#[test]
fn packed_sees_what_has_changed_on_a_node_since_it_last_ranked_that_shape() {
    let mut fleet = Fleet::new(
        json!({"failureDomain": "none", "strategy": "packed"}),
        vec![host("a", 2, &[]), host("b", 2, &[]), host("c", 9, &[1000; 9])],
    );
    let share = |amount: &str| json!({"resources": {"gpu": amount}});
    let node_for_share = |fleet: &mut Fleet| {
        fleet.allocate(&json!({"dryRun": true, "workloads": [share("400m")]})).unwrap().placements[0].node.clone()
    };
    assert_eq!(node_for_share(&mut fleet), "a");
    let taken = fleet.place(&json!({"resources": {"gpu": "600m"}, "nodes": ["b"]})).unwrap();
    assert_eq!(node_for_share(&mut fleet), "b");
    fleet.pool.release(&taken.id, 0).unwrap();
    assert_eq!(node_for_share(&mut fleet), "a");
}

#[test]
fn a_baseline_takes_the_last_devices_and_a_broken_amount_is_rounded_up() {
    let mut node = host("a", 4, &[1500]);
    node["baseline"] = json!({"gpu": "100m"});
    let fleet = Fleet::new(json!({"failureDomain": "none"}), vec![node]);
    assert_eq!(json!(ledger(&fleet, "a").devices), json!({"gpu": ["1", "1", "0", "1"]}));
}

#[test]
fn workloads_that_were_stored_without_devices_get_them() {
    let nodes = vec![host("a", 2, &[600, 600, 600]), host("b", 2, &[300]), host("c", 2, &[])];
    let fleet = Fleet::new(json!({"devices": []}), nodes);
    let stored = fleet.pool.dump().map(|effect| match effect {
        Effect::Cluster { cluster, .. } => Effect::Cluster { cluster, policy: Some(Default::default()) },
        other => other,
    });
    let mut opened = Fleet { pool: Pool::new(DEFAULT), now: 0 };
    opened.pool.replay(stored, 1, 0).unwrap();
    opened.pool.tick(0).unwrap();
    assert!(opened.snapshot().workloads.iter().all(|placed| placed.devices.all().len() == 1));
    assert_eq!(["a", "b"].map(|node| ledger(&opened, node).overcommitted), [true, false]);
}

#[test]
fn stranded_devices_are_put_down_to_slivers_or_to_what_ran_out() {
    let line = |name: &str, cpu: u32| json!([{"name": name, "resources": {"gpu": "700m", "cpu": cpu}}]);
    let nodes = [("a", 2), ("b", 8)]
        .map(|(name, cpu)| json!({"name": name, "capacity": {"gpu": 2, "cpu": 8}, "workloads": line(name, cpu)}));
    let fleet = Fleet::new(json!({"failureDomain": "none"}), nodes.into());
    let pool = json!(wire::Pool::of(&fleet.pool.view(Sight::ALL, 0)));
    assert_eq!(pool["stranded"], json!({"gpu": {"total": "1600m", "slivers": "600m", "outOf": {"cpu": "1"}}}));
}
