//! The six request types and the shapes of their results.

use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, GIB, allocate, evacuate, instance, spec, with},
    program::Maker,
};

fn four() -> Cluster {
    Cluster::of(&[("a", 16), ("b", 16), ("c", 16), ("d", 16)])
}

fn mirrored() -> Cluster {
    four().runs("x", &["a", "b"], instance("drbd", GIB))
}

fn migrate(name: &str) -> Value {
    json!({"OP_ID": "OP_INSTANCE_MIGRATE", "instance_name": name, "allow_runtime_changes": false,
           "ignore_ipolicy": false, "cleanup": false, "allow_failover": true, "ignore_hvversions": true})
}

fn replace(node: &str) -> Value {
    json!({"OP_ID": "OP_INSTANCE_REPLACE_DISKS", "instance_name": "x", "early_release": false,
           "ignore_ipolicy": false, "mode": "replace_new_secondary", "disks": [], "remote_node": node})
}

fn info(reply: &Value) -> &str {
    reply["info"].as_str().unwrap()
}

#[test]
fn ties_go_to_the_last_nodes_of_the_input() {
    let request = allocate("new", instance("drbd", GIB));
    assert_eq!(four().ask(&request, "")["result"], json!(["d", "c"]));
    let listed = with(request, json!({"restrict-to-nodes": ["a", "b"]}));
    assert_eq!(four().ask(&listed, "")["result"], json!(["b", "a"]));
    assert_eq!(four().ask(&listed, "--restrict=b,c")["result"], json!(["c", "b"]));
}

#[test]
fn a_refusal_names_the_failure_counts() {
    let cluster = Cluster::of(&[("a", 2), ("b", 2), ("c", 8)]).set("/nodes/c/total_cpus", json!(1));
    let request = allocate("new", with(instance("rbd", 4 * GIB), json!({"vcpus": 5})));
    let reply = cluster.ask(&request, "");
    assert!(info(&reply).starts_with("Request failed: ") && info(&reply).contains("FailMem: 2, FailCPU: 1"), "{reply}");
    assert_eq!(cluster.ask(&request, "--ignore-soft-errors --no-capacity-checks")["result"], json!(["c"]));
}

#[test]
fn a_group_needs_the_network_and_is_preferred_by_its_policy() {
    let cluster = four().group("h", &[("y", 16), ("z", 16)]).set("/nodegroups/uuid-h/networks", json!(["blue"]));
    let cluster = cluster.set("/nodegroups/uuid-h/alloc_policy", json!("last_resort"));
    let request = allocate("new", instance("rbd", GIB));
    assert_eq!(cluster.ask(&request, "")["result"], json!(["d"]));
    assert_eq!(cluster.ask(&with(request, json!({"nics": [{"network": "blue"}]})), "")["result"], json!(["z"]));
}

#[test]
fn a_kvm_host_is_taken_to_use_four_gib() {
    let cluster = Cluster::of(&[("a", 8), ("b", 8)]).set("/enabled_hypervisors", json!(["kvm"]));
    let request = allocate("new", instance("rbd", 5 * GIB));
    assert_eq!(cluster.ask(&request, "")["success"], false);
    assert_eq!(cluster.ask(&request, "--static-kvm-node-memory=0")["success"], true);
}

#[test]
fn exclusive_storage_keeps_whole_nodes_free_for_large_instances() {
    let sizes = [spec(GIB, 1, 10 * GIB, 1), spec(GIB, 1, 295 * GIB, 1)].map(|size| json!({"min": size, "max": size}));
    let cluster = four().runs("x", &["b"], instance("plain", GIB)).with_exclusive_storage();
    let cluster = cluster.set("/nodegroups/uuid-g/ipolicy/minmax", json!(sizes));
    assert_eq!(cluster.ask(&allocate("new", instance("plain", GIB)), "")["result"], json!(["b"]));
}

#[test]
fn a_batch_is_all_or_nothing_unless_it_names_a_group() {
    let order = |name, gib| allocate(name, instance("rbd", gib * GIB));
    let request = json!({"type": "multi-allocate", "instances": [order("p", 1), order("q", 17), order("r", 1)]});
    assert_eq!(four().ask(&request, "")["result"], json!([]));
    let result = &four().ask(&with(request, json!({"group_name": "g"})), "")["result"];
    assert_eq!((&result[0], &result[1][0][0]), (&json!([["p", ["d"]], ["r", ["c"]]]), &json!("q")));
}

#[test]
fn each_instance_of_a_batch_gets_its_own_group_and_its_own_room() {
    let cluster = Cluster::of(&[("a", 8), ("b", 8)]).group("h", &[("y", 64), ("z", 64)]).with_exclusive_storage();
    let order = |name| with(allocate(name, instance("plain", 6 * GIB)), json!({"group_name": "g"}));
    let reply = cluster.ask(&json!({"type": "multi-allocate", "instances": [order("p"), order("q")]}), "");
    assert_eq!(reply["result"], json!([[["p", ["b"]], ["q", ["a"]]], []]));
}

#[test]
fn a_relocation_must_name_the_node_that_is_left() {
    let request = |from: &str| json!({"type": "relocate", "name": "x", "required_nodes": 1, "relocate_from": [from]});
    assert_eq!(mirrored().ask(&request("b"), "")["result"], json!(["d"]));
    assert_eq!(mirrored().ask(&request("a"), "")["success"], false);
    assert_eq!(four().runs("x", &["d"], instance("rbd", GIB)).ask(&request("d"), "")["result"], json!(["c"]));
}

#[test]
fn a_new_secondary_is_a_bare_name_and_never_drained() {
    let cluster = four().runs("x", &["a"], instance("plain", GIB)).set("/nodes/d/drained", json!(true));
    assert_eq!(cluster.ask(&json!({"type": "allocate-secondary", "name": "x"}), "")["result"], "c");
}

#[test]
fn each_evacuation_mode_has_its_jobs() {
    let offline = mirrored().set("/nodes/a/offline", json!(true));
    for (cluster, mode, nodes, job) in [
        (mirrored(), "primary-only", ["b", "a"], vec![migrate("x")]),
        (mirrored(), "secondary-only", ["a", "d"], vec![replace("d")]),
        (mirrored(), "all", ["d", "c"], vec![replace("d"), migrate("x"), replace("c")]),
        (offline, "all", ["d", "c"], vec![migrate("x"), replace("d"), migrate("x"), replace("c")]),
    ] {
        assert_eq!(cluster.ask(&evacuate(mode, &["x"]), "")["result"], json!([[["x", "g", nodes]], [], [job]]));
    }
}

#[test]
fn what_cannot_move_is_listed_and_the_rest_moves() {
    let forthcoming = with(instance("rbd", GIB), json!({"forthcoming": true}));
    let cluster = four().runs("local", &["a"], instance("plain", GIB)).runs("soon", &["a"], forthcoming);
    let result = &cluster.ask(&evacuate("all", &["local", "soon"]), "")["result"];
    let failover = json!({"OP_ID": "OP_INSTANCE_FAILOVER", "instance_name": "soon", "shutdown_timeout": 120,
                          "ignore_consistency": false, "target_node": "d", "ignore_ipolicy": false, "cleanup": false});
    assert_eq!((&result[1][0][0], &result[2]), (&json!("local"), &json!([[failover]])));
}

#[test]
fn an_evacuation_that_only_just_fits_strands_nothing_and_warns() {
    let names = ["i0", "i1", "i2", "i3", "i4", "i5", "i6"];
    let mut cluster = Cluster::of(&[("a", 64), ("b", 13), ("c", 14), ("d", 15)]);
    for (name, gib) in names.into_iter().zip([4, 4, 5, 6, 7, 7, 9]) {
        cluster = cluster.runs(name, &["a"], instance("rbd", gib * GIB));
    }
    let reply = cluster.ask(&evacuate("all", &names), "");
    let moved: Vec<_> = reply["result"][0].as_array().unwrap().iter().map(|entry| &entry[0]).collect();
    assert_eq!(moved, names, "{reply}");
    assert!(info(&reply).contains("group g will be short of failover room"), "{reply}");
}

#[test]
fn migration_tags_bind_a_move() {
    let cluster = four().runs("x", &["a"], instance("rbd", GIB)).set("/nodes/a/tags", json!(["kernel:5"]));
    let cluster = cluster.set("/nodes/b/tags", json!(["kernel:6"]));
    let ask =
        |tags: Value| cluster.clone().set("/cluster_tags", tags).ask(&evacuate("all", &["x"]), "--ignore-soft-errors");
    let refusal = ask(json!(["htools:migration:kernel"]));
    assert!(refusal["result"][1][0][1].as_str().unwrap().contains("FailMig: 3"), "{refusal}");
    let allowed = ask(json!(["htools:migration:kernel", "htools:allowmigration:kernel:5::kernel:6"]));
    assert_eq!(allowed["result"][2], json!([[with(migrate("x"), json!({"target_node": "b"}))]]));
}

#[test]
fn a_group_change_goes_to_a_named_group_by_name_or_uuid() {
    let cluster = mirrored().group("h", &[("p", 8), ("q", 8)]).group("i", &[("y", 8), ("z", 8)]);
    let ask = |groups: &[&str]| {
        cluster.ask(&json!({"type": "change-group", "instances": ["x"], "target_groups": groups}), "")["result"][0]
            .take()
    };
    assert_eq!(ask(&[]), json!([["x", "i", ["z", "y"]]]));
    assert_eq!((ask(&["h"]), ask(&["uuid-h"])), (json!([["x", "h", ["q", "p"]]]), json!([["x", "h", ["q", "p"]]])));
    assert_eq!(ask(&["g"]), json!([]));
}

#[test]
fn the_states_before_and_after_are_printed_and_saved() {
    let scratch = four().stage(&allocate("new", instance("plain", GIB)));
    let done = scratch.run(Maker::Ours, "hail request.json -pname,pcnt -S state");
    assert!(done.stderr.contains(" d       0\n") && done.stderr.contains(" d       1\n"), "{done:?}");
    assert!(!scratch.read("state.pre-ialloc").contains("new|"));
    assert!(scratch.read("state.post-ialloc").contains("\nnew|1024|10240|1|running|Y|d||plain||1|1|N\n"));
    assert_eq!(scratch.run(Maker::Ours, "hail request.json -t state.post-ialloc").reply()["result"], json!(["c"]));
    let simulated = scratch.run(Maker::Ours, "hail --simu p,3,1t,8g,4 request.json");
    assert_eq!(simulated.reply()["result"], json!(["node-01-003"]));
}
