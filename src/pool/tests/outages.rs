//! A full cluster loses a zone as real ones do: node by node, and with the plan read back from a snapshot on the way.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    CLUSTER, Fleet,
    random::{one_in, pick},
};
use crate::{
    model::{Cover, Name, Placed, Snapshot},
    quantity::Amount,
    wire,
};

const ZONES: [&str; 3] = ["a", "b", "c"];

fn replica(rng: &mut Rng, app: &str) -> Value {
    let millicores = pick(rng, &[500, 1000, 1500, 2000, 2000, 3000, 4000]);
    let (own, mut scheduling) = (json!({"matchLabels": {"app": app}}), json!({"lifecycle": "replaced"}));
    match rng.u32(..5) {
        0 => scheduling["podAntiAffinity"] = json!([{"labelSelector": own}]),
        1 | 2 => {
            let rule = json!({"labelSelector": own, "topologyKey": "zone", "maxSkew": 1, "nodeTaintsPolicy": "Honor"});
            scheduling["topologySpreadConstraints"] = json!([rule]);
        }
        _ => {}
    }
    json!({"resources": {"cpu": format!("{millicores}m")}, "labels": {"app": app}, "owner": app, "scheduling": scheduling})
}

fn full_cluster(rng: &mut Rng) -> Fleet {
    let mut nodes = Vec::new();
    for zone in ZONES {
        for index in 0..rng.u32(2..=3) {
            let capacity = json!({"cpu": pick(rng, &[8, 8, 12, 16])});
            nodes.push(json!({"name": format!("{zone}{index}"), "capacity": capacity, "labels": {"zone": zone}}));
        }
    }
    let mut fleet = Fleet::new(json!({"failureDomain": "zone"}), nodes);
    // Nearly all of the time goes into refusals.
    let is_refused = |app: &u32| {
        let replica = replica(rng, &format!("app{app}"));
        (0..rng.u32(2..=5)).any(|_| fleet.place(&replica).is_err())
    };
    (0..).filter(is_refused).nth(2);
    fleet
}

fn read_back(snapshot: Snapshot) -> Fleet {
    let mut report = json!(wire::UsageReport::from(snapshot));
    Fleet::new(report["policy"].take(), serde_json::from_value(report["nodes"].take()).unwrap())
}

/// What would keep a displaced workload from the room that is held for it.
fn hindrance(snapshot: &Snapshot) -> Option<String> {
    let mut load = BTreeMap::<&Name, Amount>::new();
    let mut by_owner = BTreeMap::<&Name, Vec<(&Placed, &Name)>>::new();
    for placed in &snapshot.workloads {
        let destination = if placed.cover == Cover::DISPLACED { placed.failover.as_ref() } else { Some(&placed.node) };
        let Some(node) = destination else { return Some(format!("{} has no room", placed.workload.name)) };
        let sum = load.entry(node).or_default();
        *sum = *sum + placed.workload.shape.resources.amount("cpu");
        by_owner.entry(placed.workload.owner_or_name()).or_default().push((placed, node));
    }
    let overfull = snapshot.nodes.iter().find(|it| load.get(&it.name) > Some(&it.capacity.amount("cpu")));
    let breaks_rule = |replicas: &Vec<(&Placed, &Name)>| {
        let (rules, zone) = (replicas[0].0.workload.shape.scheduling(), |node: &Name| node[..1].to_owned());
        let count = |wanted: &str| replicas.iter().filter(|(_, node)| zone(node) == wanted).count();
        let lost = replicas.iter().find(|(it, _)| it.cover == Cover::DISPLACED).map(|(it, _)| zone(&it.node));
        let fewest = ZONES.into_iter().filter(|it| Some(*it) != lost.as_deref()).map(count).min().unwrap();
        replicas.iter().filter(|(it, _)| it.cover == Cover::DISPLACED).any(|(_, node)| {
            let is_crowded = replicas.iter().filter(|(_, other)| other == node).count() > 1;
            (!rules.spread.is_empty() && count(&zone(node)) > fewest + 1)
                || (!rules.anti_affinity.is_empty() && is_crowded)
        })
    };
    let broken = by_owner.iter().find(|(_, replicas)| breaks_rule(replicas));
    overfull.map(|it| format!("{} is overfull", it.name)).or(broken.map(|(it, _)| format!("{it} breaks its rule")))
}

#[test]
fn all_of_a_zones_work_keeps_its_room_however_the_loss_comes_to_light() {
    let (seeds, mut faults, mut displaced) = (super::simulation::seeds(), Vec::new(), 0);
    let (mut broken, mut unmended) = (0, 0);
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let (mut fleet, zone) = (full_cluster(rng), pick(rng, &ZONES));
        let mut lost = Vec::from_iter(fleet.snapshot().nodes.iter().map(|it| it.name.clone()));
        lost.retain(|name| name.starts_with(zone));
        rng.shuffle(&mut lost);
        for nodes in lost.chunks(rng.usize(1..=3)) {
            let nodes = Vec::from_iter(nodes.iter().map(|name| json!({"name": name, "state": "offline"})));
            fleet.report(json!({"partial": true, "nodes": nodes})).unwrap();
            if one_in(rng, 3) {
                fleet = read_back(fleet.snapshot());
            }
        }
        let end = fleet.snapshot();
        displaced += end.workloads.iter().filter(|it| it.cover == Cover::DISPLACED).count();
        faults.extend(hindrance(&end).map(|why| format!("seed {seed}: {why}")));

        // Without the plan, room is found greedily, and then a search has to make up for it.
        let mut unplanned = end;
        unplanned.workloads.iter_mut().filter(|it| it.cover == Cover::DISPLACED).for_each(|it| it.failover = None);
        let mut fleet = read_back(unplanned);
        broken += usize::from(hindrance(&fleet.snapshot()).is_some());
        fleet.pool.rearrange_displaced(&CLUSTER, 0).unwrap();
        unmended += usize::from(hindrance(&fleet.snapshot()).is_some());
    }
    assert!(faults.is_empty(), "{} of {seeds}: {faults:#?}", faults.len());
    assert!(displaced as u64 > 5 * seeds, "{displaced}");
    assert!(10 * unmended < broken, "the search left {unmended} of {broken}");
}
