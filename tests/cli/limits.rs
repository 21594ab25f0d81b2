//! Small files that stand for much.

use std::process::Command;

use itertools::Itertools;
use serde_json::json;

use crate::{Desk, Run};

#[test]
fn counts_and_aliases_that_would_fill_memory_are_refused() {
    let rows = String::from_iter((0..500).map(|index| format!("w{index},a,1m,100000\n")));
    let aliases = format!("a: &a {}\nb: [{}]\nnodes: []\n", "x".repeat(100_000), ["*a"; 30_000].join(","));
    let desk = Desk::new().with("n.csv", "name,cpu\na,8\nb,8\n").with("w.csv", format!("name,node,cpu,count\n{rows}"));
    let desk = desk.with("most.csv", format!("name,node,cpu,count\n{}", rows.lines().take(14).join("\n")));
    for (files, place) in [("w.csv", "w.csv, line 17"), ("most.csv w.csv", "w.csv, line 3")] {
        // Too little for the copies of the rows that come before the limit.
        let mut capped = Command::new("prlimit");
        capped.args([&format!("--as={}", 640 << 20), env!("CARGO_BIN_EXE_plimsoll"), "check", "n.csv"]);
        capped.args(files.split(' ')).current_dir(desk.0.path());
        Run::of(capped, b"").exits(2).says(place).says("1500000 workloads");
    }
    desk.with("a.yaml", aliases).run("check a.yaml").exits(2).says("a.yaml");
}

#[test]
fn a_long_list_of_uncovered_workloads_is_cut_in_the_table_and_whole_in_json() {
    let desk = Desk::new().with("n.csv", "name,cpu\na,300\nb,1\n").with("w.csv", "name,node,cpu,count\nw,a,1,251\n");
    desk.run("check n.csv w.csv").exits(1).prints("and 50 more");
    assert_eq!(desk.run("check n.csv w.csv -o json").json()["uncovered"].as_array().unwrap().len(), 250);
}

#[test]
fn a_slip_in_a_report_is_an_error_in_any_format() {
    let yaml = "nodes:\n  - name: a\n    capacity: {cpu: 1}\n    stat: offline\n";
    let json = json!({"nodes": [{"name": "a", "stat": "offline"}]}).to_string();
    let desk = Desk::new().with("r.yaml", yaml).with("r.json", json);
    desk.run("check r.yaml").exits(2).says("line 4").says("did you mean `state`");
    desk.run("check r.json").exits(2).says("did you mean `state`");
}
