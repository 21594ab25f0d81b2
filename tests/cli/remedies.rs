use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    process::{Command, Stdio},
};

use serde_json::json;

use crate::Desk;

#[test]
fn each_remedy_answers_from_files() {
    let desk = Desk::new();
    let ask = |command: &str| desk.run(&format!("{command} nodes.csv workloads.csv"));
    ask("check --failure-domain rack").exits(1).prints("Fix: 2 moves");
    let repair = ask("repair --failure-domain rack -o json").exits(0).json();
    assert_eq!((&repair["redundantAfter"], &repair["minimal"]), (&json!(true), &json!(true)));
    ask("repair --failure-domain rack --max-moves 0").exits(1);
    ask("rebalance").exits(0).prints("CAN BE EVENED");
    assert_eq!(ask("consolidate -o json").exits(0).json()["nodes"], json!(["n4"]));
    ask("waves").exits(1).prints("n2: without it, db would have no failover node");
    ask("tolerance").exits(0).prints("N+1");
}

#[test]
fn a_repair_of_a_dump_says_that_the_scheduler_may_choose_otherwise() {
    Desk::new().run("repair cluster.yaml --failure-domain zone").exits(1).says("unless Plimsoll's extender runs");
}

#[test]
fn a_repair_adds_nodes_until_the_schedulers_order_strands_nothing() {
    let repair = Desk::new().run("repair cluster.yaml --failure-domain zone --add like=b1 -o json").exits(0).json();
    assert_eq!((&repair["redundantAfter"], &repair["add"][0]["count"]), (&json!(true), &json!(1)));
    assert_eq!(repair["moves"], json!([]));
}

#[test]
fn advice_fits_the_cause() {
    let desk = Desk::new();
    desk.run("check nodes.csv workloads.csv --failure-domain rack").exits(1).prints("free that much on n3");
    let several = desk.run("check nodes.csv workloads.csv --failures 2").exits(1);
    several.prints("if n1 and n2 are lost together: what survives has no room");
}

#[test]
fn the_example_clouds_work_comes_back_when_a_host_is_killed() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut cloud = Command::new("timeout")
        .args(["120", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cloud")])
        .envs([("PLIMSOLL", env!("CARGO_BIN_EXE_plimsoll")), ("PORT", &port.to_string()), ("no_proxy", "127.0.0.1")])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(cloud.stdout.take().unwrap()).lines().map(Result::unwrap);
    let start = |line: &str| {
        let (host, rest) = line.split_once(": started ")?;
        Some((rest.split(' ').next()?.to_owned(), host.to_owned()))
    };
    let (mut started, mut commands) = (Vec::new(), Vec::new());
    while started.len() < 10 || commands.len() < 2 {
        let line = lines.next().expect("the example has ended");
        started.extend(start(&line));
        commands.extend((line.contains("kill -KILL") || line.contains(" mark ")).then_some(line));
    }
    assert!(Command::new("bash").args(["-ec", &commands.join("\n")]).status().unwrap().success());

    let mut lost = Vec::from_iter(started.into_iter().filter(|(_, host)| host == "host1").map(|(name, _)| name));
    let mut back =
        Vec::from_iter(lines.by_ref().filter_map(|line| start(&line)).take(lost.len()).map(|(name, _)| name));
    Command::new("kill").arg(cloud.id().to_string()).status().unwrap();
    cloud.wait().unwrap();
    lost.sort();
    back.sort();
    assert_eq!((back.len(), &back), (2, &lost));
}
