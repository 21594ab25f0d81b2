//! Random commands in random order, with every invariant checked after each.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    CLUSTER, Fleet,
    random::{self, one_in, pick},
    read,
};
use crate::{
    model::{Cover, DEFAULT, Gap, Name, NodeState, PODS, Policy, QueueSettings, Recovery, Resources, Snapshot},
    pool::{Context, Error, Idempotency, Pool, Selection, Sight},
    quantity::Amount,
    store::{decode_effects, encode_effects},
    verify, wire,
};

/// Everything that a pool stores or derives, in a form that does not depend on the order of its inner lists.
fn state(pool: &Pool) -> Vec<String> {
    let mut lines: Vec<_> = pool
        .dump()
        .filter(|it| !matches!(it, crate::model::Effect::Meter { .. }))
        .map(|effect| format!("{effect:?}"))
        .collect();
    lines.sort();
    // Late enough for every meter to show what it has counted.
    lines.push(json!(wire::Pool::of(&pool.view(Sight::ALL, 1_000_000))).to_string());
    for cluster in pool.clusters() {
        let ledgers = cluster.engine().nodes_after(None).map(|it| wire::NodeLedger::of(cluster, &it.name, Sight::ALL));
        lines.extend(ledgers.map(|ledger| json!(ledger.unwrap()).to_string()));
        lines.extend(cluster.engine().nodes_after(None).map(|node| format!("{:?}", cluster.assignments(&node.name))));
    }
    lines.extend(pool.allocations_after(None).map(|it| json!(wire::Allocation::of(it, pool)).to_string()));
    lines.extend(pool.claims_after(None).map(|held| format!("{} {:?}", held.id, held.claimed)));
    lines
}

/// What an executor might send next: mostly what the service believes, with nodes and workloads that come and go.
pub(super) fn next_report(rng: &mut Rng, snapshot: &Snapshot) -> Value {
    let mut nodes = json!(wire::UsageReport::from(snapshot.clone()))["nodes"].as_array().unwrap().clone();
    if nodes.len() < 3 || one_in(rng, 8) {
        let name = format!("n{}", rng.u32(100..));
        nodes.push(random::rich_node(rng, &name));
    }
    let names: Vec<_> = nodes.iter().map(|node| node["name"].clone()).collect();
    let mut wandering = Vec::<Value>::new();
    for node in &mut nodes {
        let mut workloads = node["workloads"].as_array().unwrap().clone();
        match rng.u32(..30) {
            0 | 1 => node["state"] = json!(pick(rng, &["offline", "offline", "cordoned"])),
            2..=11 => node["state"] = json!("ready"),
            12 => *node = random::rich_node(rng, node["name"].as_str().unwrap()),
            13 => node["capacity"]["memory"] = json!(rng.u32(4..32)),
            _ => {}
        }
        wandering.extend(workloads.iter().filter(|_| one_in(rng, 25)).cloned());
        workloads.retain(|_| !one_in(rng, 10));
        if one_in(rng, 8) {
            let mut fresh = random::rich_workload(rng);
            fresh["name"] = json!(format!("r{}", rng.u32(..)));
            workloads.push(fresh);
        }
        workloads.extend(wandering.pop().filter(|other| workloads.iter().all(|own| own["name"] != other["name"])));
        for workload in &mut workloads {
            let needs_secondary = workload["recovery"] == "mirrored"
                && (workload["failoverNode"].is_null() || workload["failoverNode"] == node["name"]);
            if needs_secondary || one_in(rng, 12) {
                workload["failoverNode"] =
                    pick(rng, &names.iter().filter(|name| **name != node["name"]).cloned().collect::<Vec<_>>());
            }
            if one_in(rng, 20) {
                workload["resources"] = random::size(rng);
            }
        }
        node["workloads"] = json!((!one_in(rng, 15)).then_some(workloads));
    }
    let partial = one_in(rng, 3);
    nodes.retain(|_| !one_in(rng, if partial { 2 } else { 25 }));
    json!({"partial": partial, "nodes": nodes})
}

/// Runs one command, and says whether it is one that must keep the promise.
pub(super) fn step(rng: &mut Rng, fleet: &mut Fleet, before: &Snapshot) -> Result<bool, Error> {
    let node = before.nodes.get(rng.u32(..8) as usize).map_or("n0".into(), |node| node.name.clone());
    let chosen = before.workloads.get(rng.u32(..16) as usize).map(|placed| placed.workload.clone());
    let name = chosen.as_ref().map_or("missing".into(), |workload| workload.name.clone());
    let idempotency = one_in(rng, 2).then(|| Idempotency {
        caller: pick(rng, &["", "ci"]).into(),
        key: format!("k{}", fleet.pool.revision()).into(),
        digest: "d".into(),
    });
    let (context, now) = (Context { idempotency, ..fleet.context() }, fleet.now);
    let pool = &mut fleet.pool;
    match rng.u32(..50) {
        40..=43 => {
            let to = rng.bool().then_some(&node);
            let others =
                before.workloads.iter().filter(|_| one_in(rng, 10)).map(|it| json!({"workload": it.workload.name}));
            let moves = Vec::from_iter([json!({"workload": name, "to": to})].into_iter().chain(others));
            let request =
                read::<wire::MovesRequest>(&json!({"moves": moves, "dryRun": one_in(rng, 6)})).into_model().unwrap();
            pool.move_workloads(&CLUSTER, &request, &context)?;
            // Until a source has let go, its room is held twice.
            check_cover_kept(before, &fleet.snapshot());
        }
        44 => drop(pool.set_node_state(&CLUSTER, &node, pick(rng, &[NodeState::Offline, NodeState::Ready]), now)?),
        45 => drop(pool.retire_node(&CLUSTER, &node, now)?),
        46..=48 => return pool.tick(now).map(|_| false),
        49 => {
            let request =
                json!({"take": {"seats": 1}, "selectors": [{"state": "Allocated"}, {}], "metadata": {"by": [1]}});
            pool.claim(&read::<wire::ClaimRequest>(&request).into_model().unwrap(), &context)?;
        }
        0..=17 => {
            let mut workloads: Vec<_> = (0..pick(rng, &[1, 1, 1, 2])).map(|_| random::rich_workload(rng)).collect();
            workloads[0]["count"] = json!(pick(rng, &[1, 1, 1, 3]));
            let ignores = one_in(rng, 10);
            let request = json!({"workloads": workloads, "dryRun": one_in(rng, 8), "ignoreFailover": ignores, "ttlSeconds": 20,
                "preempt": !ignores && one_in(rng, 3), "wait": workloads.len() == 1 && one_in(rng, 8), "keepUntilReleased": one_in(rng, 4)});
            return pool
                .allocate(&read::<wire::AllocationRequest>(&request).into_model().unwrap(), &context)
                .map(|_| !ignores);
        }
        18..=19 => {
            return pool
                .resize(&CLUSTER, &name, &read::<wire::Resources>(&random::size(rng)).0, Sight::ALL, now)
                .map(|_| true);
        }
        20..=26 => fleet.report(next_report(rng, before))?,
        27..=29 => {
            drop(pool.release(&chosen.and_then(|workload| workload.allocation.clone()).unwrap_or_default(), now)?)
        }
        30 => {
            let policy = read::<wire::Policy>(&random::rich_policy(rng)).into_model(&before.policy).unwrap();
            pool.set_policy(&CLUSTER, &policy, now)?;
        }
        31 => {
            let remove = Selection { nodes: vec![node], ..Selection::default() };
            let request = crate::pool::Evacuation {
                remove,
                partial: rng.bool(),
                moves_unprotected: rng.bool(),
                ..Default::default()
            };
            pool.evacuate(&CLUSTER, &request, &context)?;
        }
        32 => drop(pool.cordon(&CLUSTER, &node, now)?),
        33..=35 => drop(pool.uncordon(&CLUSTER, &node, now)?),
        36 => drop(pool.forget_workload(&CLUSTER, &name, now)?),
        37 => drop(pool.clear_node(&CLUSTER, &node, now)?),
        38 => drop(pool.claim(&wire::ClaimRequest::default().into_model().unwrap(), &context)?),
        _ => {
            let [queue, parent] = [(); 2].map(|()| Name::from(pick(rng, &random::QUEUES)));
            let max = Resources::from_iter([("memory", Amount::from_units(rng.i64(20..90)))]);
            pool.put_queue(
                &queue,
                &QueueSettings {
                    parent: rng.bool().then_some(parent),
                    weight: 2.0,
                    max,
                    min: Resources::from_iter([("memory", Amount::from_units(6))]),
                    max_waiting: 3,
                },
                now,
            )?;
        }
    }
    Ok(false)
}

fn check_cover_kept(before: &Snapshot, after: &Snapshot) {
    let former: BTreeMap<_, _> = before.workloads.iter().map(|placed| (&placed.workload.name, placed)).collect();
    for placed in &after.workloads {
        let may_be_uncovered = former.get(&placed.workload.name).is_some_and(|former| former.cover != Cover::Covered);
        assert!(may_be_uncovered || !matches!(placed.cover, Cover::Uncovered(_)), "{placed:?} is not covered");
    }
}

fn check_promise_kept(before: &Snapshot, after: &Snapshot) {
    check_cover_kept(before, after);
    let known = verify::audit(before).overloads;
    let added: Vec<_> = verify::audit(after)
        .overloads
        .into_iter()
        .filter(|overload| !known.contains(overload))
        // Only the first set of domains that fails is named.
        .filter(|overload| !overload.contains("at once") || !known.iter().any(|known| known.contains("at once")))
        .collect();
    // Room that is kept for a displaced workload may oversubscribe a soft resource.
    assert!(added.is_empty() || !before.policy.soft_on_failover.is_empty(), "{added:?}");
}

fn check_books(fleet: &Fleet, snapshot: &Snapshot) {
    let mut total = Resources::new();
    for placed in &snapshot.workloads {
        let (node, shape) =
            (snapshot.nodes.iter().find(|node| node.name == placed.node).unwrap(), &placed.workload.shape);
        total.add(&shape.resources);
        if node.capacity.contains(PODS) && !shape.resources.contains(PODS) {
            total.add_amount(&PODS.into(), Amount::ONE);
        }
        let is_displaced = node.state == NodeState::Offline && shape.recovery != Recovery::None;
        assert_eq!(placed.cover == Cover::Uncovered(Gap::Displaced), is_displaced, "{placed:?}");
    }
    let mut in_queues = Resources::new();
    let summaries = fleet.pool.view(Sight::ALL, 0).queue_summaries();
    let roots = summaries.iter().filter(|queue| queue.settings.parent.is_none());
    roots.for_each(|queue| in_queues.add(&queue.usage.allocated()));
    assert_eq!(in_queues, total);
    assert_eq!(fleet.pool.view(Sight::ALL, 0).load().allocated.clone().without_zeros(), total);
}

#[test]
fn any_sequence_of_commands_keeps_the_books_the_log_and_the_promise() {
    let (mut accepted, mut turned_down) = (0, 0);
    for seed in 0..seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(random::rich_policy(&mut rng), random::rich_nodes(&mut rng, 6));
        let mut replica = Pool::new(DEFAULT);
        replica.replay(fleet.pool.take_batch().effects, 1, 0).unwrap();
        let (mut before, mut state_before) = (fleet.snapshot(), state(&fleet.pool));
        for turn in 0..80 {
            println!("seed {seed}, turn {turn}");
            fleet.now += 1000;
            let result = step(&mut rng, &mut fleet, &before);
            let (after, state_after, batch) = (fleet.snapshot(), state(&fleet.pool), fleet.pool.take_batch());
            assert!(!matches!(result, Err(Error::Inconsistent(_))), "{result:?}");
            check_books(&fleet, &after);
            if after.revision == before.revision {
                assert_eq!((&state_after, batch.effects.len()), (&state_before, 0), "{result:?}");
                turned_down += 1;
                continue;
            }
            accepted += 1;
            if result.unwrap() {
                check_promise_kept(&before, &after);
            }
            if one_in(&mut rng, 6) {
                fleet.pool.undo(batch, before.revision).unwrap();
                assert_eq!(state(&fleet.pool), state_before);
                continue;
            }
            replica
                .replay(decode_effects(&encode_effects(&batch.effects)).unwrap(), after.revision, fleet.now)
                .unwrap();
            assert_eq!(state(&replica), state_after);
            (before, state_before) = (after, state_after);
        }
        let mut restored = Pool::new(DEFAULT);
        restored
            .replay(decode_effects(&encode_effects(fleet.pool.dump())).unwrap(), before.revision, fleet.now)
            .unwrap();
        assert_eq!(state(&restored), state_before);
        fleet.pool.delete_cluster(&CLUSTER, fleet.now).unwrap();
        let batch = fleet.pool.take_batch();
        fleet.pool.undo(batch, before.revision).unwrap();
        assert_eq!(state(&fleet.pool), state_before);
    }
    assert!(
        accepted > turned_down / 2 && turned_down > accepted / 10,
        "{accepted} accepted, {turned_down} turned down"
    );
}

pub(super) fn seeds() -> u64 {
    std::env::var("PLIMSOLL_TEST_SEEDS").map_or(40, |seeds| seeds.parse().unwrap())
}

#[test]
fn a_batch_that_creates_a_cluster_is_undone_whole() {
    for seed in 0..seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(random::rich_policy(&mut rng), random::rich_nodes(&mut rng, 6));
        for _ in 0..30 {
            let before = fleet.snapshot();
            let _ = step(&mut rng, &mut fleet, &before);
        }
        let batch = fleet.pool.take_batch();
        fleet.pool.undo(batch, 0).unwrap();
        assert_eq!(state(&fleet.pool), state(&Pool::new(DEFAULT)), "seed {seed}");
    }
}

#[test]
fn a_snapshot_gives_an_empty_pool_the_same_plans() {
    for seed in 0..seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(random::rich_policy(&mut rng), random::rich_nodes(&mut rng, 6));
        (0..60).for_each(|_| drop(fleet.place(&random::rich_workload(&mut rng))));
        let original = fleet.snapshot();
        let mut copy = Fleet { pool: Pool::new(DEFAULT), now: 0 };
        let report = wire::UsageReport::from(original.clone()).into_model(&Policy::default()).unwrap();
        copy.pool.report(&report, Sight::ALL, 0).unwrap();
        let plans = |snapshot: Snapshot| {
            Vec::from_iter(
                snapshot.workloads.into_iter().map(|it| (it.node, it.failover, it.cover, it.workload.status)),
            )
        };
        assert_eq!(plans(copy.snapshot()), plans(original), "seed {seed}");
    }
}
