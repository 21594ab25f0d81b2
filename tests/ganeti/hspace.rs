//! The standard and tiered runs, their gates and their output.

use crate::{
    fixture::{Cluster, GIB, instance},
    oracle::Oracle,
    program::{Keys, Maker, Scratch, number},
};

#[track_caller]
fn keys(scratch: &Scratch, flags: &str) -> Keys {
    scratch.run(Maker::Ours, &format!("hspace --machine-readable {flags}")).keys()
}

#[track_caller]
fn count(scratch: &Scratch, flags: &str) -> i64 {
    number(&keys(scratch, &format!("--standard-alloc=1g,1g,1 --tiered-alloc=1,1,1 {flags}")), "ALLOC_INSTANCES")
}

#[test]
fn a_fill_leaves_room_for_the_loss_of_one_node() {
    let fill = |flags: &str| count(&Scratch::new(), &format!("--simulate=p,4,1t,8193,16 {flags}"));
    assert_eq!(fill("--disk-template=plain"), 24);
    assert_eq!(fill("--disk-template=rbd"), 24);
    assert_eq!(fill("--disk-template=drbd"), 24);
    assert_eq!(fill("--no-capacity-checks"), 32);
    assert_eq!(fill("-l 5"), 5);
    assert_eq!(fill("--max-cpu=0.25"), 12);
    assert_eq!(fill("--disk-template=plain --min-disk=0.998"), 8);
}

#[test]
fn mirrors_are_spread_when_that_fits_more() {
    assert_eq!(count(&Scratch::new(), "--simulate=p,12,20481,10241,21 --disk-template=drbd"), 108);
}

#[test]
fn strict_counts_vcpus_offline_nodes_and_drbd_fills() {
    let (scratch, large) = (Scratch::new(), Cluster::of(&[("a", 16), ("b", 16), ("c", 16)]));
    let both = |scratch: &Scratch, flags: &str| (count(scratch, flags), count(scratch, &format!("{flags} --strict")));
    assert_eq!(both(&scratch, "--simulate=p,3,1t,256g,2"), (21, 14));
    assert_eq!(both(&scratch, "--simulate=p,3,1t,8193,16 -O node-01-002"), (16, 8));

    let scratch = large.runs("large", &["a"], instance("rbd", 12 * GIB)).dumped();
    for (flags, is_safe) in [("", false), ("--strict", true)] {
        assert!(count(&scratch, &format!("-t start.pre-ialloc --disk-template=drbd -S end {flags}")) > 0);
        assert_eq!(Oracle::new(&scratch.read("end.standard"), true).is_safe(), is_safe);
    }
}

#[test]
fn the_tiered_run_shrinks_what_blocks_most() {
    let tiers = |flags: &str| keys(&Scratch::new(), &format!("--tiered-alloc=1g,4g,2 {flags}"))["TSPEC"].clone();
    assert_eq!(tiers("--simulate=p,2,1t,10241,16 --no-capacity-checks"), "4096,1024,2,1=4 2048,1024,2,1=2");
    assert_eq!(tiers("--simulate=p,2,1t,64g,1 --no-capacity-checks"), "4096,1024,2,1=2 4096,1024,1,1=2");
    assert_eq!(tiers("--simulate=p,2,1t,10241,16"), "4096,1024,2,1=2");
    assert_eq!(tiers("--simulate=p,2,1t,10241,16 --strict"), "4096,1024,2,1=2 2048,1024,2,1=1");
}

#[test]
fn one_bad_group_stops_all_unless_groups_are_independent() {
    let healthy = || Cluster::of(&[("a", 4), ("b", 4)]).group("h", &[("y", 8), ("z", 8)]);
    for (template, nodes) in [("rbd", &["y"][..]), ("drbd", &["y", "z"])] {
        let cluster =
            healthy().runs("p", nodes, instance(template, 6 * GIB)).runs("q", &["z"], instance("rbd", 6 * GIB));
        let (scratch, flags) = (cluster.dumped(), "-t start.pre-ialloc --disk-template=rbd");
        let stopped = keys(&scratch, flags);
        assert_eq!((number(&stopped, "ALLOC_INSTANCES"), stopped["ALLOC_FAIL_REASON"].as_str()), (0, "FAILN1"));
        assert_eq!(count(&scratch, &format!("{flags} --independent-groups")), 4);
    }
}

#[test]
fn existing_errors_on_an_offline_node_can_be_accepted() {
    let scratch = Cluster::of(&[("a", 4), ("b", 4), ("c", 8)]).runs("x", &["c"], instance("rbd", 8 * GIB)).dumped();
    assert_eq!(count(&scratch, "-t start.pre-ialloc -O c"), 0);
    assert_eq!(count(&scratch, "-t start.pre-ialloc -O c --accept-existing-errors"), 4);
}

#[test]
fn a_request_as_the_source_counts_each_instance_once() {
    let scratch = Cluster::of(&[("a", 8), ("b", 8)]).runs("x", &["a"], instance("rbd", 2 * GIB)).dumped();
    let found = keys(&scratch, "-I request.json");
    assert_eq!((number(&found, "INI_INST_CNT"), number(&found, "INI_MEM_INST")), (1, 2 * GIB));
    assert_eq!(found, keys(&scratch, "-t start.pre-ialloc"));
}

#[test]
fn a_saved_state_loads_as_it_was_left_and_can_be_filled_further() {
    let scratch = Scratch::new();
    let first = keys(&scratch, "--simulate=p,3,1t,8193,16 --disk-template=drbd --standard-alloc=1g,1g,1 -l 4 -S one");
    let second = keys(&scratch, "-t one.standard --disk-template=drbd --standard-alloc=1g,1g,1 -l 4 -S two");
    for (key, value) in first.iter().filter_map(|(key, value)| Some((key.strip_prefix("FIN_")?, value))) {
        assert_eq!(&second[&format!("INI_{key}")], value, "{key}");
    }
    assert_eq!(number(&keys(&scratch, "-t two.standard -l 0"), "INI_INST_CNT"), 8);
}

#[test]
fn the_report_gives_the_counts_and_what_ended_each_run() {
    let done = Scratch::new().run(Maker::Ours, "hspace --simulate=p,2,1t,10241,16 --standard-alloc=1g,2g,1");
    let standard = done.stdout.split_once("Standard run: 5 diskless instances allocated").expect(&done.stdout).1;
    assert!(standard.contains("5 of 2048 MiB memory") && standard.contains("ended by: FailN1"), "{standard}");
}
