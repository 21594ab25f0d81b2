//! The failover check: it neither errs on the safe side like Ganeti's, nor on the other.

use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, GIB, allocate, instance, with},
    oracle::Oracle,
    program::Maker,
    seeded::Dice,
};

fn shared(gib: i64) -> Value {
    instance("sharedfile", gib * GIB)
}

#[test]
fn a_failover_that_needs_a_search_is_found_in_any_input_order() {
    // If c is lost, only 5+2 on a and 3+3 on b, beside the new instance, will do.
    for sizes in [[5, 3, 3, 2], [2, 3, 3, 5], [3, 2, 5, 3]] {
        let mut cluster = Cluster::of(&[("a", 7), ("b", 7), ("c", 16)]);
        for (index, gib) in sizes.into_iter().enumerate() {
            cluster = cluster.runs(&format!("i{index}"), &["c"], shared(gib));
        }
        assert_eq!(cluster.ask(&allocate("new", shared(1)), "--restrict-allocation-to=b")["result"], json!(["b"]));
        assert_eq!(cluster.ask(&allocate("new", shared(2)), "")["success"], false);
    }
}

#[test]
fn a_group_that_is_short_takes_nothing_and_blocks_no_other() {
    let short = Cluster::of(&[("a", 8), ("b", 8)]).runs("x", &["a"], shared(6)).runs("y", &["b"], shared(6));
    let request = allocate("new", shared(1));
    let refusal = short.ask(&request, "");
    assert_eq!((&refusal["success"], &refusal["result"]), (&json!(false), &json!([])));
    assert!(refusal["info"].as_str().unwrap().contains("FailN1: 2"), "{refusal}");
    assert_eq!(short.ask(&request, "--no-capacity-checks")["result"], json!(["b"]));
    assert_eq!(short.group("h", &[("c", 8), ("d", 8)]).ask(&request, "")["result"], json!(["d"]));
}

#[test]
fn an_instance_that_no_room_would_help_blocks_nothing() {
    let roomy = || Cluster::of(&[("a", 32), ("b", 32), ("c", 32)]);
    let mirrored = || roomy().runs("x", &["a", "b"], instance("drbd", GIB));
    let clusters = [
        mirrored().set("/nodes/b/offline", json!(true)),
        mirrored().set("/cluster_tags", json!(["htools:migration:kernel"])).set("/nodes/a/tags", json!(["kernel:6"])),
        roomy().runs("x", &["a"], with(instance("plain", GIB), json!({"vcpus": 12}))),
        roomy().group("lonely", &[("z", 8)]).runs("x", &["z"], instance("plain", GIB)),
    ];
    for cluster in clusters {
        assert_eq!(cluster.ask(&allocate("new", shared(1)), "")["result"], json!(["c"]), "{}", cluster.0);
    }
}

#[test]
fn strict_refuses_what_only_ganetis_rules_allow() {
    let pair = || Cluster::of(&[("a", 8), ("b", 8)]);
    let (wide, tagged) = (json!({"vcpus": 8}), json!({"tags": ["service:web"]}));
    let cases = [
        (pair().runs("x", &["a"], with(shared(1), json!({"vcpus": 9}))), with(shared(1), wide)),
        (
            pair().set("/cluster_tags", json!(["htools:iextags:service"])).runs(
                "x",
                &["a"],
                with(shared(1), tagged.clone()),
            ),
            with(shared(1), tagged),
        ),
        (pair().runs("x", &["a"], with(shared(6), json!({"admin_state": "down"}))), shared(6)),
        (pair().set("/nodes/a/drained", json!(true)), shared(1)),
        (pair().runs("x", &["a"], instance("plain", 6 * GIB)).with_exclusive_storage(), instance("plain", 6 * GIB)),
    ];
    for (cluster, new) in cases {
        let request = allocate("new", new);
        assert_eq!(cluster.ask(&request, "")["result"], json!(["b"]), "{}", cluster.0);
        assert_eq!(cluster.ask(&request, "--strict")["success"], false, "{}", cluster.0);
    }
}

#[test]
fn an_allocation_is_made_exactly_when_some_candidate_is_safe() {
    let (mut made, mut refused) = (0, 0);
    for seed in 0..300 {
        let (mut dice, is_strict) = (Dice::new(seed), seed % 2 == 0);
        let cluster = dice.cluster().set("/cluster_tags", json!([]));
        let nodes = cluster.0["nodes"].as_object().unwrap();
        // The oracle counts neither spindles nor what a dead node's instances hold.
        if nodes.values().any(|node| node["ndparams"]["exclusive_storage"] == true || node["offline"] == true) {
            continue;
        }
        let new = with(dice.instance(), json!({"memory": 8 * GIB, "forthcoming": false, "group_name": "g0"}));
        let is_mirrored = new["disk_template"] == "drbd";
        let scratch = cluster.stage(&allocate("new", new));
        let is_safe_after = |flags: &str| {
            let reply = scratch.run(Maker::Ours, &format!("hail request.json -S state {flags}")).reply();
            let dump = scratch.read("state.post-ialloc");
            (reply["success"] == true).then(|| Oracle::new(&dump, is_strict).is_safe_around("g0n0"))
        };
        match is_safe_after(if is_strict { "--strict" } else { "" }) {
            Some(is_safe) => {
                assert!(is_safe, "seed {seed} is placed unsafely");
                made += 1;
            }
            None if is_mirrored || nodes.values().any(|node| node["drained"] == true) => {}
            None => {
                for node in nodes.keys().filter(|node| node.starts_with("g0")) {
                    let forced = is_safe_after(&format!("--no-capacity-checks --restrict-allocation-to={node}"));
                    assert_ne!(forced, Some(true), "seed {seed} is refused, though {node} is safe");
                    refused += usize::from(forced.is_some());
                }
            }
        }
    }
    assert!(made > 100 && refused > 20, "{made} made, {refused} candidates refused");
}
