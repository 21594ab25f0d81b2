//! What RVTools, Proxmox VE, OpenStack and kube-capacity write, with made-up rows.

use serde_json::{Value, json};

use crate::{Desk, workload};

pub const VHOST: &str = "\
Host,Datacenter,Cluster,Config status,in Maintenance Mode,HT Active,# CPU,# Cores,# Memory,# vCPUs,vRAM
esx1,dc,prod,green,False,True,2,16,65536,4,40960
esx2,dc,prod,yellow,False,True,2,16,65536,4,40960
esx3,dc,prod,green,True,True,2,16,65536,0,0
esx4,dc,lab,green,False,True,2,16,65536,2,4096
esx5,dc,lab,green,False,True,2,16,65536,0,0
";
pub const VINFO: &str = "\
VM,Powerstate,Template,CPUs,Memory,Active Memory,Cluster rule(s),Cluster rule name(s),Datacenter,Cluster,Host,VM ID
db,poweredOn,False,4,40960,900,,,dc,prod,esx1,vm-1
app,poweredOn,False,4,40960,900,,,dc,prod,esx2,vm-2
old,poweredOff,False,4,61440,0,,,dc,prod,esx1,vm-3
gold,poweredOff,True,4,61440,0,,,dc,prod,esx2,vm-4
toy,poweredOn,False,2,4096,100,,,dc,lab,esx4,vm-5
";

fn rvtools(hosts: &str, guests: &str) -> Desk {
    Desk::new().with("vHost.csv", hosts).with("vInfo.csv", guests)
}

fn uncovered(hosts: &str, guests: &str) -> Vec<String> {
    rvtools(hosts, guests).run("check vHost.csv vInfo.csv -o json").uncovered()
}

#[test]
fn each_cluster_of_an_export_is_judged_apart() {
    let desk = rvtools(VHOST, VINFO);
    let run = desk.run("check vInfo.csv vHost.csv").exits(1).prints("1 of 2 clusters");
    run.prints("up to 4 vCPUs for each core; --overcommit cpu=N")
        .prints("No room is kept for 1 stopped guest and 1 template.");
    let reply = desk.run("check vHost.csv vInfo.csv -o json").exits(1).json();
    let verdicts =
        Vec::from_iter(reply["clusters"].as_array().unwrap().iter().map(|each| json!([each["name"], each["verdict"]])));
    assert_eq!(json!([reply["verdict"], verdicts]), json!(["at_risk", [["prod", "at_risk"], ["lab", "safe"]]]));
    desk.run("check vHost.csv vInfo.csv --cluster lab --strict --overcommit cpu=2").exits(0).prints("up to 2 vCPUs");
    desk.run("check vHost.csv vInfo.csv --cluster lap").exits(2).says("no cluster lap, only lab, prod");
    let report = desk.run("convert vHost.csv vInfo.csv").exits(0).says("are groups of one").json();
    assert_eq!((&report["nodes"][0]["group"], &report["nodes"][4]["group"]), (&json!("lab"), &json!("prod")));
    assert_eq!(workload(&report, "db")["resources"], json!({"cpu": "4", "memory": "40Gi"}));
}

#[test]
fn a_vsphere_host_is_a_spare_only_if_ha_could_use_it() {
    let spare = |row: &str| uncovered(&VHOST.replace("esx3,dc,prod,green,True", row), VINFO);
    assert_eq!(spare("esx3,dc,prod,red,False"), [""; 0]);
    for row in
        ["esx3,dc,prod,green,True", "esx3,dc,prod,gray,False", "esx3,dc,,green,False", "esx3,dc2,prod,green,False"]
    {
        assert_eq!(spare(row), ["app", "db"], "{row}");
    }
    let unnamed = VHOST.replace("Cluster", "Folder");
    rvtools(&unnamed, VINFO).run("check vHost.csv vInfo.csv").exits(2).says("runs none, so its own is unknown");
    let cut_off =
        "VM,Powerstate,Template,Connection state,CPUs,Memory,Host\ntoy,poweredOn,False,disconnected,2,4096,esx4\n";
    rvtools(VHOST, cut_off).run("check vHost.csv vInfo.csv").exits(1).prints("toy");
}

#[test]
fn vsphere_guests_keep_their_width_their_rules_and_their_namesakes() {
    let lab = |guests: &str| uncovered(VHOST, &format!("{}\n{guests}", VINFO.lines().next().unwrap()));
    assert_eq!(lab("wide,poweredOn,False,32,4096,0,,,dc,lab,esx4,vm-1"), [""; 0], "16 cores have 32 threads");
    assert_eq!(lab("wide,poweredOn,False,33,4096,0,,,dc,lab,esx4,vm-1"), ["wide"]);
    let pair = |rule| {
        format!(
            "dns,poweredOn,False,1,512,0,{rule},r,dc,lab,esx4,vm-1\ndns,poweredOn,False,1,512,0,{rule},r,dc,lab,esx5,vm-2"
        )
    };
    assert_eq!(lab(&pair("Anti Affinity")), ["dns (vm-1)", "dns (vm-2)"]);
    assert_eq!(lab(&pair("Affinity")), [""; 0]);
}

#[test]
fn rvtools_tabs_read_alike_in_any_locale_and_version() {
    let german = |text: &str| {
        text.replace(',', ";").replace("65536", "65.536").replace("40960", "40.960").replace("False", "FALSCH")
    };
    assert_eq!(uncovered(&german(VHOST), &german(VINFO)), ["app", "db"]);
    let hosts =
        "vHostName,vHostCluster,vHostNumCpuCores,vHostMemorySize\nesx1,prod,16,\"65,536\"\nesx2,prod,16,\"65,536\"\n";
    let guests = "vInfoVMName,vInfoPowerstate,vInfoTemplate,vInfoCPUs,vInfoMemory,vInfoHost\n\
                  db,poweredOn,False,4,40960,esx1\napp,poweredOn,False,4,40960,esx2\n";
    assert_eq!(uncovered(hosts, guests), ["app", "db"]);
    let in_gigabytes = rvtools(hosts, &guests.replace("40960", "40"));
    in_gigabytes.run("check vHost.csv vInfo.csv").exits(2).says(r#""40" has no unit"#);
    in_gigabytes.run("check vHost.csv vInfo.csv --unit memory=GB").exits(1);
    let alone = rvtools(VHOST, "").run("forecast vHost.csv --cluster prod --memory 24GB --ignore-failover -o json");
    assert_eq!(alone.exits(0).json()["count"], 2, "without vInfo, what vHost says is in use counts");
}

fn proxmox(spare: Value) -> Value {
    let node = |name| json!({"id": format!("node/{name}"), "type": "node", "node": name, "status": "online", "maxcpu": 16, "cpu": 0.125, "maxmem": 64_u64 << 30, "mem": 1 << 30});
    let guest = |kind, vmid, name, node, status, template| {
        json!({"id": format!("{kind}/{vmid}"), "type": kind, "vmid": vmid, "name": name, "node": node, "status": status,
               "template": template, "maxcpu": 2, "cpu": 0.5, "maxmem": 40_u64 << 30, "mem": 1 << 30, "maxdisk": 1_u64 << 40})
    };
    let mut third = node("p3");
    third.as_object_mut().unwrap().extend(spare.as_object().unwrap().clone());
    json!([
        guest("qemu", 100, "app", "p1", "running", 0), guest("lxc", 101, "db", "p2", "paused", 0),
        guest("qemu", 102, "old", "p3", "stopped", 0), guest("qemu", 103, "gold", "p3", "stopped", 1),
        node("p1"), node("p2"), third,
        {"id": "storage/p1/local", "type": "storage", "node": "p1", "status": "available", "maxdisk": 1},
        {"id": "/pool/web", "type": "pool", "pool": "web", "maxcpu": 4, "maxmem": 80_u64 << 30},
    ])
}

#[test]
fn proxmox_resources_are_read_from_pvesh_and_from_the_api() {
    let desk = Desk::new();
    desk.pipe(proxmox(json!({})).to_string(), "check - --strict")
        .exits(0)
        .prints("3 nodes, 2 workloads")
        .prints("Proxmox VE");
    for spare in [json!({"hastate": "maintenance"}), json!({"status": "offline", "maxcpu": null, "maxmem": null})] {
        let list = proxmox(spare);
        for content in
            [list.to_string(), format!("{:#}", json!({"data": list})), serde_saphyr::to_string(&list).unwrap()]
        {
            assert_eq!(desk.pipe(content, "check - -o json").exits(1).uncovered(), ["app", "db"]);
        }
    }
    let drawn = "┌─┬─┐\n│ id │ type │ cpu │ maxcpu │ maxmem │ name │ node │ status │ vmid │\n╞═╪═╡\n\
                 │ node/p1 │ node │ 1.50% │ 8 │ 62.48 GiB │ │ p1 │ online │ │\n├─┼─┤\n\
                 │ qemu/100 │ qemu │ 0.00% │ 2 │ 512.00 MiB │ app │ p1 │ running │ 100 │\n└─┴─┘\n";
    let report = desk.pipe(drawn, "convert -").exits(0).json();
    assert_eq!(workload(&report, "app")["resources"], json!({"cpu": "2", "memory": "512Mi"}));
    desk.pipe(proxmox(json!({"maxmem": null})).to_string(), "check -").exits(2).says("entry 7: column maxmem");
}

#[test]
fn two_proxmox_exports_are_two_clusters() {
    let desk = Desk::new()
        .with("a.json", proxmox(json!({"status": "offline"})).to_string())
        .with("b.json", proxmox(json!({})).to_string());
    desk.run("check a.json b.json").exits(1).prints("1 of 2 clusters");
    desk.run("check a.json b.json --cluster b.json").exits(0);
    desk.run("convert a.json b.json").exits(2).says("pick one with --cluster");
}

const HYPERVISORS: &str = r#""ID","Hypervisor Hostname","Hypervisor Type","Host IP","State","vCPUs Used","vCPUs","Memory MB Used","Memory MB"
1,"cmp1.example.com","QEMU","192.0.2.1","up",8,32,33280,65536
2,"cmp2.example.com","QEMU","192.0.2.2","up",8,32,33280,65536
3,"cmp3.example.com","QEMU","192.0.2.3","down",0,32,512,65536
"#;

#[test]
fn openstack_servers_are_sized_by_their_flavors_and_must_account_for_their_hosts() {
    let server = |name, status, host: Value| json!({"ID": format!("id-{name}"), "Name": name, "Status": status, "Networks": {"net": []}, "Flavor": "large", "Host": host});
    let servers = [
        server("a", "ACTIVE", json!("cmp1")),
        server("b", "SHUTOFF", json!("cmp2")),
        server("c", "SHELVED_OFFLOADED", json!(null)),
        server("d", "ERROR", json!(null)),
    ];
    let desk = Desk::new().with("h.csv", HYPERVISORS).with("s.json", json!(servers).to_string());
    let desk = desk.with("f.csv", "ID,Name,RAM,Disk,Ephemeral,VCPUs,Is Public\n1,large,32768,80,0,8,True\n");
    assert_eq!(desk.run("forecast h.csv --cpu 8 --ignore-failover -o json").exits(0).says("cpu=4").json()["count"], 6);
    desk.run("check h.csv").exits(2).says("no workloads");
    desk.run("check h.csv s.json").exits(2).says("openstack flavor list --all");
    // Two of 32 GiB would fit, but for the 512 MiB that each host keeps.
    assert_eq!(desk.run("check h.csv s.json f.csv -o json").exits(1).uncovered(), ["a", "b"]);
    desk.pipe(HYPERVISORS.replace("down", "up"), "check - s.json f.csv").exits(0);
    let sized = "ID,Name,Status,Flavor,Host,VCPUs,RAM\n1,a,ACTIVE,large,cmp1,8,32768\n";
    desk.pipe(sized, "check h.csv -").exits(2).says(r#"column vCPUs Used: "cmp2.example.com" has cpu 8 in use"#);
    assert_eq!(desk.pipe(sized, "check h.csv - --ignore-column vcpus~used -o json").exits(1).uncovered(), ["a"]);
    let without_sizes = "ID,Hypervisor Hostname,Hypervisor Type,Host IP,State\n1,cmp1,QEMU,192.0.2.1,up\n";
    desk.pipe(without_sizes, "check -").exits(2).says("--os-compute-api-version 2.87");
}

#[test]
fn kube_capacity_rows_of_totals_and_containers_are_no_pods() {
    let sheet = |milli: u32| {
        let mut text =
            "\"NODE\",\"NAMESPACE\",\"POD\",\"CONTAINER\",CPU CAPACITY (milli),CPU REQUESTS,CPU REQUESTS %%,\
                        MEMORY CAPACITY (Mi),MEMORY REQUESTS\n*,*,*,*,8000,0,0,16384,128\n"
                .to_owned();
        for node in ["a", "b"] {
            for names in ["*,*,*".into(), format!("shop,web-{node},*"), format!("shop,web-{node},main")] {
                text += &format!("{node},{names},4000,{milli},0,8192,64\n");
            }
        }
        text
    };
    let desk = Desk::new();
    desk.pipe(sheet(2000), "check -").exits(0).prints("2 nodes, 2 workloads").prints("DaemonSets");
    assert_eq!(desk.pipe(sheet(2001), "check - -o json").exits(1).uncovered(), ["shop/web-a", "shop/web-b"]);
    desk.pipe(sheet(1).replace("NAMESPACE", "OTHER"), "check -").exits(2).says("export all namespaces");
}
