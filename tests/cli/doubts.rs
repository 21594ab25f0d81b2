//! Tables that must never be called redundant: each is read rightly, or refused with the way to settle it.

use serde_json::json;

use crate::{Desk, Run};

/// They survive a loss only if there is a third host to take either.
const GUESTS: &str = "name,node,memory\nx,a,48GiB\ny,b,48GiB\n";
const HOSTS: &str = "name,memory\na,64GiB\nb,64GiB\nc,64GiB\n";

fn check(hosts: &str, guests: &str, flags: &str) -> Run {
    let desk = Desk::new().with("hosts.csv", hosts).with("guests.csv", guests);
    desk.run(format!("check hosts.csv guests.csv {flags}").trim_end())
}

/// With one more column, in which the spare host differs from the two that run the guests.
fn hosts_with(header: &str, busy: &str, spare: &str) -> String {
    format!("name,memory,{header}\na,64GiB,{busy}\nb,64GiB,{busy}\nc,64GiB,{spare}\n")
}

#[test]
fn a_spare_that_is_out_of_service_or_in_another_cluster_is_no_spare() {
    let columns = [
        ("Status", "Online", "Offline"),
        ("Status", "", "down"),
        ("ConnectionState", "Connected", "NotResponding"),
        ("Power State", "PoweredOn", "PoweredOff"),
        ("STATUS", "Ready", "\"Ready,SchedulingDisabled\""),
        ("In Maintenance Mode", "FALSCH", "WAHR"),
        ("Maintenance", "", "x"),
        ("Enabled", "yes", "no"),
        ("Cluster", "prod", "lab"),
        ("Cluster Name", "prod", "lab"),
    ];
    for (header, busy, spare) in columns {
        assert_eq!(
            check(&hosts_with(header, busy, spare), GUESTS, "-o json").exits(1).uncovered(),
            ["x", "y"],
            "{header}"
        );
        check(&hosts_with(header, busy, busy), GUESTS, "--strict").exits(0);
    }
}

#[test]
fn a_column_that_may_set_the_spare_apart_is_an_error_until_a_flag_says_what_it_is() {
    let columns = [
        ("Status", "Online", "Standby"),
        ("Status", "Online", ""),
        ("Zustand", "läuft", "aus"),
        ("Health", "green", "red"),
        ("Notes", "", "down since Monday"),
        ("Betrieb", "an", "Offline"),
        ("Pool", "p1", "p2"),
        ("Кластер", "p1", "p2"),
        ("Cluster", "prod", ""),
        ("ReservedMemory", "0", "32GiB"),
        ("GPU_Cards", "2", "0"),
        ("a.io/gpu", "2", "none"),
    ];
    for (header, busy, spare) in columns {
        let hosts = hosts_with(header, busy, spare);
        let run = check(&hosts, GUESTS, "").exits(2);
        assert!(run.stderr.to_lowercase().contains(&header.to_lowercase()), "{run:?}");
        check(&hosts, GUESTS, &format!("--label-column {header}")).exits(0);
    }
    check(&hosts_with("Pool", "p1", "p2"), GUESTS, "").says("--rename-column 'Pool=cluster'");
    check(&hosts_with("Pool", "p1", "p2"), GUESTS, "--rename-column Pool=cluster").exits(1);
    check(&hosts_with("Cluster,Datacenter", "prod,east", "prod,west"), GUESTS, "").exits(2).says("Datacenter");
    check(&hosts_with(",rack", ",r1", "offline,r1"), GUESTS, "").exits(2).says("column 3 has no header");
}

#[test]
fn a_column_that_only_describes_is_a_label() {
    let columns = [
        ("CPU model", "6248", "6348"),
        ("Memory usage %", "75", "2"),
        ("Pool", "p1", "p1"),
        ("Datacenter", "d1", "d2"),
    ];
    for (header, busy, spare) in columns {
        check(&hosts_with(header, busy, spare), GUESTS, "--strict").exits(0);
    }
    let stretched = "name,memory,cluster\na,64GiB,east\nb,64GiB,east\nc,128GiB,west\n";
    check(stretched, GUESTS, "--failure-domain cluster").exits(0);
}

#[test]
fn a_row_of_totals_is_never_a_host() {
    let pair = "name,memory\na,64GiB\nb,64GiB\n";
    for name in ["Total", "TOTAL:", "Grand Total", "prod Total", "Summe", "Итого", "合計", "I alt", "Yhteensä"]
    {
        check(&format!("{pair}{name},128GiB\n"), GUESTS, "").exits(1).prints("Left out as totals: line 4 of hosts.csv");
    }
    for name in ["Jumla", "isamba", "All hosts", "Σ", "2 hosts", "2"] {
        check(&format!("{pair}{name},128GiB\n"), GUESTS, "").exits(2).says("line 4").says("as large as the other rows");
        check(&pair.replace("\na,", &format!("\n{name},128GiB\na,")), GUESTS, "").exits(2).says("line 2");
    }
    for name in ["c", "esx3", "spare", "total-7"] {
        check(&format!("{pair}{name},128GiB\n"), GUESTS, "").exits(0);
    }
    check(HOSTS, &format!("{GUESTS}Total,,96GiB\n"), "").exits(0);
    assert_eq!(check(HOSTS, &format!("{GUESTS}total,c,48GiB\n"), "-o json").exits(1).uncovered(), ["total", "x", "y"]);
}

#[test]
fn a_guest_that_cannot_be_used_is_an_error() {
    let cases = [
        (format!("{GUESTS}z,,48GiB\n"), r#"line 4: column node: "z" has no node"#),
        (format!("{GUESTS}z,c,\n"), r#"line 4: column memory: the row "z, c" has no memory"#),
        (format!("{GUESTS}z,c,48\n"), r#"line 4: column memory: "48" has no unit"#),
        (format!("{GUESTS}z,d,48GiB\n"), r#"line 4: z names node "d", which no file lists"#),
        ("node,memory,recovery\na,48GiB,restart\n".into(), "line 1: this is a table of workloads"),
        ("vm,server,memory\nx,a,48GiB\n".into(), "line 1: this is a table of workloads"),
        ("name,runs on,memory\nx,a,48GiB\n".into(), "--rename-column 'runs on=node'"),
        ("name,node,memory,status\nx,a,48GiB,odd\n".into(), r#"column status: "odd" is not one of: running, stopped"#),
        ("name,node,cpu\nx,a,1\n".into(), r#""x" needs cpu, but the nodes have only memory"#),
        ("name,node,memory\nx,a,0\n".into(), "no workload needs anything"),
        ("name,node,memory\n".into(), "no workloads"),
        ("name,node,memory,status\nx,a,1GiB,stopped\n".into(), "no workloads"),
    ];
    for (guests, message) in cases {
        check(HOSTS, &guests, "").exits(2).says(message);
    }
    Desk::new().run("check nodes.csv").exits(2).says("no workloads");
    Desk::new().run("forecast nodes.csv --memory 64").exits(2).says(r#"memory: "64" has no unit; write 64GiB"#);
}

#[test]
fn memory_under_an_unknown_header_is_not_passed_over() {
    let hosts = "name,cpu,memory\na,16,64GiB\nb,16,64GiB\n";
    for (header, size) in
        [("Arbeitsspeicher", "48"), ("Size", "48 GB"), ("Provisioned RAM", "48Gi"), ("Kumbukumbu", "48")]
    {
        let guests = format!("name,node,cpu,{header}\nx,a,1,{size}\ny,b,1,{size}\n");
        check(hosts, &guests, "").exits(2).says(&format!("--rename-column '{header}=memory'"));
        check(hosts, &guests, &format!("--rename-column {}=memory --unit memory=GB", header.replace(' ', "~")))
            .exits(1);
    }
}

#[test]
fn clusters_that_only_the_guests_name_are_those_of_their_hosts() {
    let guests = |last| format!("name,node,memory,cluster\nx,a,48GiB,prod\ny,b,48GiB,prod\nz,{last},1GiB,lab\n");
    assert_eq!(check(HOSTS, &guests("c"), "-o json").exits(1).uncovered(), ["x", "y", "z"]);
    check(&format!("{HOSTS}d,1GiB\n"), &guests("d"), "").exits(2).says(r#""c" runs none, so its own is unknown"#);
    check(HOSTS, &guests("b"), "").exits(2).says(r#""z" is in cluster "lab", but its node "b" is in "prod""#);
}

#[test]
fn overcommit_never_puts_a_guest_on_a_host_with_fewer_cpus() {
    let (hosts, guests) = (|cpus| format!("name,cpu\nbig,32\ntiny,{cpus}\n"), "name,node,cpu\nwide,big,16\n");
    for flags in ["--overcommit cpu=4", "--soft-on-failover cpu"] {
        check(&hosts(15), guests, flags).exits(1).prints("16 CPUs");
        check(&hosts(16), guests, flags).exits(0);
    }
    let desk = Desk::new().with("hosts.csv", hosts(4)).with("guests.csv", guests);
    let ask = |question: &str| desk.run(&format!("{question} --overcommit cpu=4 -o json hosts.csv guests.csv"));
    assert_eq!(ask("forecast --cpu 16 --ignore-failover").json()["count"], json!(7));
    ask("what-if --remove big --add cpu=8").exits(1);
    ask("what-if --remove big --add cpu=16").exits(0);
    ask("what-if --remove big --add like=tiny,cpu=16").exits(0);
}
