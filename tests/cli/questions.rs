use serde_json::json;

use crate::Desk;

const EQUAL_NODES: &str = "name,cpu,memory,rack\na,8,32Gi,r1\nb,8,32Gi,r1\nc,8,32Gi,r2\nd,8,32Gi,r2\n";

#[test]
fn check_gives_the_verdict_the_tightest_resource_and_the_shortfall() {
    let desk = Desk::new();
    desk.run("check cluster.yaml --failure-domain topology.kubernetes.io/zone")
        .exits(1)
        .prints("NOT REDUNDANT (at_risk): A loss (eu-1a) would leave shop/StatefulSet/db with no node")
        .prints("The tightest resource is memory, at 84% of the load line")
        .prints("shop/db-0 a1 no_room short of cpu 0.2, memory 4 GiB on b1");
    desk.run("check cluster.yaml --failure-domain zone --overcommit cpu=2 --soft-on-failover memory").exits(0);
    desk.run("check cluster.yaml --failure-domain hall").exits(1).prints("No node has the label hall");
    desk.run("check missing.json").exits(2).says("missing.json: cannot be read");
    let offline = desk.read("nodes.csv").replace("rack", "rack,state").replace("r2", "r2,offline");
    desk.pipe(offline, "check - workloads.csv").exits(1).prints("web n3 displaced its node is offline");
}

#[test]
fn a_forecast_counts_with_and_without_failover_room() {
    let desk = Desk::new().with("equal.csv", EQUAL_NODES);
    let count = |flags: &str| desk.run(&format!("forecast equal.csv -o json {flags}")).exits(0).json()["count"].clone();
    assert_eq!(count("--cpu 2 --memory 8GiB"), 12);
    assert_eq!(count("--resource cpu=2,memory=8Gi --failure-domain rack"), 8);
    assert_eq!(count("--cpu 2 --ignore-failover"), 16);
    assert_eq!(count("--cpu 2 --node-selector rack=r1"), 4);
    assert_eq!(count("--cpu 2 --anti-affinity web"), 3);
    desk.run("forecast equal.csv --cpu 2 --limit 5").prints("AT LEAST 5 MORE FIT");
    desk.run("forecast equal.csv").exits(2).says("--cpu");
}

#[test]
fn a_forecast_takes_tiers_and_manifests() {
    let desk = Desk::new().with("equal.csv", EQUAL_NODES);
    let tiers = |flags: &str| desk.run(&format!("forecast equal.csv -o json {flags}")).exits(0).json()["tiers"].clone();
    let shrinking = json!([{"resources": {"cpu": "6"}, "count": 4}, {"resources": {"cpu": "2"}, "count": 4}]);
    assert_eq!(tiers("--cpu 6 --min cpu=1 --step cpu=1 --ignore-failover"), shrinking);
    assert_eq!(tiers("--cpu 6 --tiered --ignore-failover")[1], json!({"resources": {"cpu": "1500m"}, "count": 4}));
    assert_eq!(tiers("-f deployment.yaml"), json!([{"resources": {"cpu": "500m", "memory": "1Gi"}, "count": 48}]));
    assert_eq!(tiers("-f deployment.yaml --cpu 4")[0]["count"], 6);
    assert_eq!(tiers("deployment.yaml")[0]["count"], 48);
}

#[test]
fn what_if_removes_and_adds_nodes() {
    let desk = Desk::new();
    let ask = |flags: &str| desk.run(&format!("what-if nodes.csv workloads.csv {flags}"));
    ask("--remove n4").exits(0).prints("build ends with its node");
    assert_eq!(ask("--remove-label rack=r1 -o json").exits(1).json()["stranded"], json!(["db"]));
    ask("--remove rack=r1 --add count=2,cpu=16,memory=64GiB,rack=r4").exits(0).prints("db moves n1 added-");
    ask("--remove n1,n2 --add like=n3,name=spare").exits(0).prints("db moves n1 spare");
    ask("--remove n9").exits(2).says("no node \"n9\"");
    ask("--remove rack=r1,rack=r2").exits(2).says("both r1 and r2");
}

#[test]
fn replay_compares_the_strategies() {
    let desk = Desk::new().with("equal.csv", EQUAL_NODES).with("jobs.csv", "name,cpu,count\nsmall,2,4\nlarge,8,4\n");
    let comparison = desk.run("replay equal.csv --workloads jobs.csv --failure-domain none -o json").exits(0).json();
    let admitted = |index: usize| {
        json!([comparison["strategies"][index]["strategy"], comparison["strategies"][index]["admitted"]])
    };
    assert_eq!((admitted(1), admitted(2)), (json!(["packed", 7]), json!(["distributed", 4])));
    desk.run("replay equal.csv deployment.yaml --strategy packed").exits(0).prints("packed 2 0 - yes");
    desk.pipe("- resources: {cpu: 9}\n", "replay equal.csv -").exits(0).prints("balanced 0 1 #1");
}
