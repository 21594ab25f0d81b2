//! The index of servers, against a plain scan.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Fleet,
    random::{one_in, pick},
    read,
};
use crate::{
    model::{Name, NodeState, Snapshot, Strategy},
    pool::{ClaimRequest, Error},
    wire,
};

fn scan(snapshot: &Snapshot, request: &ClaimRequest) -> Option<Name> {
    request.selectors.iter().find_map(|selector| {
        let mut by_node = BTreeMap::<&Name, (i64, Vec<&Name>)>::new();
        for placed in &snapshot.workloads {
            let details = placed.workload.details();
            let server = details.server.as_ref().unwrap();
            if selector.0.matches(&details.labels) && !server.deleting {
                let (allocated, ready) = by_node.entry(&placed.node).or_default();
                if !details.claims.is_empty() || server.state == "Allocated" {
                    *allocated += 1;
                } else if server.state == "Ready" {
                    ready.push(&placed.workload.name);
                }
            }
        }
        let sign = if request.strategy == Strategy::Packed { -1 } else { 1 };
        let ready_nodes = snapshot.nodes.iter().filter(|node| node.state == NodeState::Ready);
        let offers = ready_nodes.filter_map(|node| by_node.get(&node.name)).filter(|(_, ready)| !ready.is_empty());
        offers
            .min_by_key(|(allocated, ready)| (sign * allocated, sign * ready.len() as i64))
            .map(|(_, ready)| ready[0].clone())
    })
}

fn node(rng: &mut Rng, index: u32) -> Value {
    let state = pick(rng, &["ready", "ready", "ready", "cordoned", "offline"]);
    let servers = (0..rng.u32(..8)).map(|slot| {
        let server = json!({"state": pick(rng, &["Ready", "Ready", "Ready", "Allocated", "Starting"]), "deleting": one_in(rng, 10)});
        json!({"name": format!("s{index}-{slot}"), "recovery": "none", "labels": {"fleet": pick(rng, &["a", "b", "c"])}, "server": server})
    });
    json!({"name": format!("n{index}"), "state": state, "workloads": servers.collect::<Vec<_>>()})
}

#[test]
fn the_index_chooses_what_a_scan_would() {
    let mut handed_out = 0;
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(json!({}), (0..8).map(|index| node(&mut rng, index)).collect());
        for _ in 0..250 {
            // Selectors that are never seen again push the others' views out.
            let rare = json!({"matchExpressions": [{"key": "fleet", "operator": "NotIn", "values": ["a", rng.u32(..).to_string()]}]});
            let selectors =
                [json!({}), json!({"matchLabels": {"fleet": "a"}}), json!({"matchLabels": {"fleet": "b"}}), rare];
            let request = json!({"strategy": pick(&mut rng, &["packed", "distributed"]), "selectors": [pick(&mut rng, &selectors), pick(&mut rng, &selectors)]});
            let request = read::<wire::ClaimRequest>(&request).into_model().unwrap();
            let expected = scan(&fleet.snapshot(), &request);
            match fleet.pool.claim(&request, &fleet.context()) {
                Ok(held) => {
                    assert_eq!(Some(held.claimed.server), expected, "seed {seed}");
                    handed_out += 1;
                    if one_in(&mut rng, 3) {
                        fleet.pool.release_claim(&held.id, 0).unwrap();
                    }
                }
                Err(error) => assert!(matches!(error, Error::NoneReady) && expected.is_none(), "seed {seed}: {error}"),
            }
            let index = rng.u32(..16);
            if index < 8 {
                fleet.report(json!({"partial": true, "nodes": [node(&mut rng, index)]})).unwrap();
            }
        }
    }
    assert!(handed_out > 1000, "only {handed_out} claims succeeded");
}
