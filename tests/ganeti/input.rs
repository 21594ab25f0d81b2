//! Command lines, malformed files, and how the program is started.

use std::{fs::File, process::Command};

use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, GIB, allocate, evacuate, instance},
    program::{Done, Maker::Ours, Scratch},
};

const DUMP: &str = "\
main|u1|preferred|

a|8192|0|7168|90000|90000|4|M|u1
b|8192|0|8192|90000|90000|4|N|u1
c|?|?|?|?|?|?|Y|u1

x|1024|2048|1|running|Y|a||rbd|

";

fn cluster() -> Cluster {
    Cluster::of(&[("a", 8), ("b", 8)]).runs("x", &["a"], instance("rbd", GIB))
}

fn request() -> Value {
    allocate("new", instance("rbd", GIB))
}

fn hspace(dump: impl AsRef<[u8]>) -> Done {
    Scratch::with("dump", dump).run(Ours, "hspace -t dump --machine-readable -l 3")
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    assert_eq!(hspace(format!("\u{feff}{}", DUMP.replace('\n', "\r\n"))).keys(), hspace(DUMP).keys());
    let scratch = Scratch::with("marked", format!("\u{feff}{}\r\n", cluster().message(&request())));
    assert_eq!(scratch.run(Ours, "hail marked").reply()["result"], json!(["b"]));
}

#[test]
fn a_malformed_dump_gets_its_line_and_the_cause() {
    for (good, bad, words) in [
        ("preferred", "liked", ["line 1", "\"liked\""]),
        ("|7168|", "|lots|", ["line 3", "free memory"]),
        ("|7168|", "|1e99|", ["line 3", "whole number"]),
        ("|N|u1", "|N", ["line 4", "9 columns"]),
        ("|N|u1", "|N|u2", ["line 4", "\"u2\""]),
        ("b|8192", "a|8192", ["line 4", "twice"]),
        ("|Y|a||", "|Y|nowhere||", ["line 7", "\"nowhere\""]),
        ("|Y|a||", "|Y|a|a|", ["line 7", "both"]),
        ("x|", "\u{1b}[2J|", ["line 7", "\\u{1b}"]),
        ("rbd|\n\n", "rbd|\n", ["line 7", "ends in section 3"]),
        ("rbd|\n\n", "rbd|\n\n\n|1,1|||4|32\n", ["line 10", "standard spec"]),
    ] {
        hspace(DUMP.replace(good, bad)).assert_fails(1, &words);
    }
    hspace(b"main|u1|preferred|\n\n\xff").assert_fails(1, &["line 3", "UTF-8"]);
    hspace("").assert_fails(1, &["line 1"]);
}

#[test]
fn a_malformed_request_gets_its_key_and_the_cause() {
    let message: Value = serde_json::from_str(&cluster().message(&request())).unwrap();
    for (pointer, bad, words) in [
        ("/nodes/a/free_memory", json!(null), ["nodes.a.free_memory", "missing"]),
        ("/nodes/a/group", json!("other"), ["nodes.a.group", "\"other\""]),
        ("/instances/x/memory", json!(-1), ["instances.x.memory", "whole number"]),
        ("/instances/x/nodes", json!([]), ["instances.x.nodes", "primary"]),
        ("/enabled_hypervisors/0", json!("\u{1b}c"), ["enabled_hypervisors[0]", "\\u{1b}c"]),
        ("/request/disks/0/size", json!("1g"), ["request.disks[0].size", "\"1g\""]),
        ("/request/type", json!("grow"), ["request.type", "\"grow\""]),
        ("/request", json!(0), ["request", "object"]),
        ("/request", json!({"type": "relocate"}), ["request.name", "missing"]),
        ("/request", evacuate("all", &["ghost"]), ["request.instances", "\"ghost\""]),
        ("", json!({}), ["missing", "request"]),
        ("", json!([]), ["line 1", "object"]),
    ] {
        let broken = Cluster(message.clone()).set(pointer, bad).0.to_string();
        Scratch::with("request.json", broken).run(Ours, "hail request.json").assert_fails(1, &words);
    }
}

#[test]
fn of_two_sections_with_one_name_the_first_counts() {
    let message = cluster().message(&request());
    let repeated = format!("{},\"nodes\":{{}}}}", message.strip_suffix('}').unwrap());
    assert_eq!(Scratch::with("twice", repeated).run(Ours, "hail twice").reply()["result"], json!(["b"]));
}

#[test]
fn no_figure_however_extreme_causes_a_panic() {
    let cluster = cluster().runs("y", &["a", "b"], instance("drbd", GIB));
    let message = cluster.message(&allocate("new", instance("drbd", GIB)));
    let is_digit = |index: usize| message.as_bytes()[index].is_ascii_digit();
    for start in (1..message.len()).filter(|index| is_digit(*index) && message[..*index].ends_with(':')) {
        let end = start + message[start..].find([',', '}']).unwrap();
        for extreme in ["0", "68719476736"] {
            let scratch = Scratch::with("request.json", [&message[..start], extreme, &message[end..]].concat());
            for line in ["hail request.json --strict -p -S state", "hspace -I request.json -l 2 --tiered=2g,1g,2"] {
                let done = scratch.run(Ours, line);
                assert!(matches!(done.code, Some(0 | 1)), "{} {extreme}: {done:?}", &message[..start]);
            }
        }
    }
}

#[test]
fn an_unknown_flag_exits_with_2_and_a_bad_value_with_1() {
    let scratch = cluster().stage(&request());
    for (line, code, word) in [
        ("hail request.json --colour", 2, "--colour"),
        ("hspace --colour", 2, "--colour"),
        ("hail", 1, "request file"),
        ("hail absent.json", 1, "absent.json"),
        ("hail request.json -pcolour", 1, "\"colour\""),
        ("hail request.json --strict --no-capacity-checks", 1, "contradicts"),
        ("hspace", 1, "--simulate"),
        ("hspace -L", 1, "live cluster"),
        ("hspace -m master.example", 1, "live cluster"),
        ("hspace --simulate=p,2,1.5g,1g,4", 1, "\"1.5g\""),
        ("hspace --simulate=p,1,1t,8g,4 --disk-template=drbd", 1, "online nodes"),
        ("hspace -I request.json --standard-alloc=1g", 1, "--standard-alloc"),
        ("hspace -I request.json -O c", 1, "\"c\""),
        ("hspace -I request.json -l -2", 1, "--max-length"),
        ("hspace -I request.json -S absent/state", 1, "absent/state.tiered"),
    ] {
        scratch.run(Ours, line).assert_fails(code, &[word]);
    }
    let done = scratch.run(Ours, "hail request.json --mond");
    assert!(done.reply()["success"] == true && done.stderr.contains("monitoring"), "{done:?}");
}

#[cfg(unix)]
#[test]
fn a_link_named_hail_or_hspace_is_that_program() {
    let scratch = cluster().stage(&request());
    let linked = |name: &str| {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_plimsoll"), scratch.path(name)).unwrap();
        Command::new(scratch.path(name))
    };
    let piped = File::open(scratch.path("request.json")).unwrap();
    assert_eq!(Done::of(linked("hail").arg("-").stdin(piped)).reply()["result"], json!(["b"]));
    assert_eq!(Done::of(linked("hspace").args(["--simulate=p,2,1t,8g,4", "--machine-readable"])).keys()["OK"], "1");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let done = Done::of(Scratch::new().command(Ours, "hspace --simulate=p,2,1t,8g,4").stdout(writer));
    assert_eq!((done.code, done.stderr.as_str()), (Some(0), ""));
}
