use serde_json::json;

use crate::{Desk, utf16, workload};

const CLEAN: &str = "name,cpu,memory,rack\nnœud-é,1.5,64Gi,r1\nn2,1200,128G,r2\n";

#[test]
fn the_way_a_sheet_was_saved_makes_no_difference() {
    let desk = Desk::new();
    let clean = desk.pipe(CLEAN, "convert -").exits(0).json();
    let first = json!({"name": "nœud-é", "labels": {"rack": "r1"}, "capacity": {"cpu": "1500m", "memory": "64Gi"}});
    assert_eq!((&clean["nodes"][0], &clean["nodes"][1]["capacity"]["cpu"]), (&first, &json!("1200")));
    let saved: [Vec<u8>; 15] = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        utf16(&CLEAN.replace(',', "\t")),
        CLEAN.replace('é', "e\u{301}").into(),
        CLEAN.replace(',', " , ").replace('\n', ",\n  \n").into(),
        format!("Fleet, as exported: today\n\n{CLEAN},,,\n").into(),
        format!("```csv\n{CLEAN}```\n").into(),
        "sep=;\nName; CPU; Memory; Rack\nnœud-é;1,5;64 GiB;r1\n;;;\nn2;1.200;128 G;r2\n".into(),
        "NAME;CPU;MEMORY;RACK\nnœud-é;1,5;64gib;r1\nn2;1\u{a0}200;1,28E+11;r2".into(),
        "\"rack\", \"memory\", \"cpu\", \"name\"\nr1,64Gi,1.5,nœud-é\nr2,128G,\"1,200\",n2\n".into(),
        "Hostname,vCPUs,RAM (GiB),Rack\nnœud-é,1.5,64,r1\nn2,1200,128G,r2\n".into(),
        "name,cpu,memory,rack\nnœud-é,1.5,64Gi,r1\nname,cpu,memory,rack\nn2,1200,128G,r2\n".into(),
        "+--+--+\n| name | cpu | memory | rack |\n+--+--+\n| nœud-é | 1.5 | 64Gi | r1 |\n| n2 | 1200 | 128G | r2 |\n+--+--+\n".into(),
        "┌─┬─┐\n│ name │ cpu │ memory │ rack │\n╞═╪═╡\n│ nœud-é │ 1.5 │ 64Gi │ r1 │\n├─┼─┤\n│ n2 │ 1200 │ 128G │ r2 │\n└─┴─┘".into(),
        json!([{"name": "nœud-é", "cpu": 1.5, "memory": "64Gi", "rack": "r1"},
               {"rack": "r2", "name": "n2", "cpu": "1200", "memory": 128e9}]).to_string().into(),
    ];
    for content in saved {
        let run = desk.pipe(&content, "convert -").exits(0);
        assert_eq!((run.json(), run.stderr.as_str()), (clean.clone(), ""), "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn a_fault_is_named_with_its_file_line_value_and_cause() {
    let cases: [(&[u8], &str); 12] = [
        (b"Title\n\nname,cpu\n\nn1,4\n\n\nn2,#REF!\n", r##"line 8: column cpu: "#REF!" is not an amount"##),
        (b"name,cpu\nn1,-4\n", r#"line 2: column cpu: "-4" is negative"#),
        (b"name;cpu\nn1;1,200\n", r#"line 2: column cpu: "1,200" could be a fraction or thousands"#),
        (b"name,cpu\nn1,1,5\n", r#"line 2: "5" is beyond the last column"#),
        (b"name,cpu,memory\nn1,4\n", r#"line 2: column memory: the row "n1, 4" ends before it"#),
        (b"name,cpu\n,4\n", r#"line 2: column name: the row "4" has no name"#),
        (b"name,cpu,state\nn1,4,odd\n", r#"line 2: column state: "odd" is not one of: ready"#),
        (b"name,cpu\nn1,4\nn1,4\n", r#"line 3: node "n1" is listed twice"#),
        (b"name,cpu,CPU\nn1,4,8\n", r#"line 1: the columns "cpu" and "CPU" mean the same"#),
        (b"name,cpu,rack\nn1,4,\"r1\nn2,4,r2\n", "line 2: a quote in"),
        (b"name\tcpu\nn1\t1.200\n", r#"line 2: column cpu: "1.200" could be a fraction or thousands"#),
        (b"server,size\nn1,4\n", r#"line 1: "server,size" is not a header"#),
    ];
    for (content, message) in cases {
        Desk::new().with("sheet.csv", content).run("check sheet.csv").exits(2).says(&format!("sheet.csv, {message}"));
    }
    Desk::new().pipe(b"name,cpu\nn\xe9,4\n", "check -").exits(2).says("not valid UTF-8").says("--encoding");
    Desk::new().pipe(r#"[{"ID": "1", "Name": "a"}]"#, "check -").exits(2).says("this list describes no cluster");
    Desk::new().run("check workloads.csv").exits(2).says(r#"line 2: db names node "n1", which no file lists"#);
}

#[test]
fn a_header_names_its_resource_and_unit_in_any_common_way() {
    let desk = Desk::new();
    let headers = [
        "NumCpu,MemoryGB",
        "# Cores,MemoryTotalGB",
        "Total CPU,RAM [GiB]",
        "CPU count,Memory size in GB",
        "cpu (cores),memory_gb",
        "ＣＰＵ,Memory（GB）",
        "cpu,memory\n-,cores,GB",
    ];
    for header in headers {
        let report = desk.pipe(format!("name,{header}\nn1,8,64\n"), "convert -").exits(0).json();
        assert_eq!(report["nodes"][0]["capacity"], json!({"cpu": "8", "memory": "64Gi"}), "{header}");
    }
    let renamed = desk.pipe("name,Size (GB)\nn1,64\n", "convert - --rename-column size~(gb)=memory").exits(0).json();
    assert_eq!(renamed["nodes"][0]["capacity"], json!({"memory": "64Gi"}));
}

#[test]
fn megabytes_and_gigabytes_of_memory_are_powers_of_two() {
    let desk = Desk::new().with("hosts.csv", "Name,Memory (MB)\na,65536\nb,65536\n");
    let guests = |size| format!("Name,Host,Memory\nx,a,32\ny,b,{size}\n");
    desk.pipe(guests(32), "check hosts.csv - --unit memory=GB").exits(0);
    desk.pipe(guests(33), "check hosts.csv - --unit memory=GB").exits(1);
    let count = |size| {
        desk.run(&format!("forecast hosts.csv --memory {size} --ignore-failover -o json")).json()["count"].clone()
    };
    assert_eq!([count("1GB"), count("1024MB"), count("1G")], [128, 128, 136]);
}

#[test]
fn one_cell_that_shows_the_marks_decides_for_the_rest() {
    for rows in ["a;1,048,576\nb;524,288", "a;1.048.576\nb;524.288", "a;0,5\nb;524.288"] {
        let report = Desk::new().pipe(format!("name;memory (MiB)\n{rows}\n"), "convert -").exits(0).json();
        assert_eq!(report["nodes"][1]["capacity"]["memory"], "512Gi", "{rows}");
    }
}

#[test]
fn one_file_may_hold_the_hosts_and_the_guests() {
    let markdown = "# Lab\n\nThe hosts:\n\n| **Host** | RAM |\n|:--|--:|\n| `a` | 64 GB |\n| b | 64 GB |\n\n\
                    ## Guests\n\nVM | Host | RAM\n---|---|---\nx \\| y | a | 48 GB\nz | B.example.com | 48 GB\n";
    let csv = "Hosts\nHost,RAM\na,64GB\nb,64GB\n\nGuests\nVM,Host,RAM\nx | y,a,48GB\nz,b,48GB\n";
    for content in [markdown, csv] {
        assert_eq!(Desk::new().pipe(content, "check - -o json").exits(1).uncovered(), ["x | y", "z"]);
    }
}

#[test]
fn columns_are_resources_fields_or_labels_unless_flags_say_otherwise() {
    let sheet = b"Box;CPU;Memory;a.io/gpu;a.io/row;a.io/tier;Seats;Group;State;Taints;Baseline CPU;Notes\n\
                  n\xe9;1,250;64;2;7;gold;5;g1;Cordoned;spot=yes:NoSchedule;1;old\n";
    let flags = "--rename-column box=name --unit memory=GiB --label-column a.io/row --resource-column seats \
                 --ignore-column notes --decimal comma --encoding windows-1252";
    let expected = json!({
        "name": "né", "group": "g1", "state": "cordoned", "labels": {"a.io/row": "7", "a.io/tier": "gold"},
        "taints": [{"key": "spot", "value": "yes", "effect": "NoSchedule"}], "baseline": {"cpu": "1"},
        "capacity": {"cpu": "1250m", "memory": "64Gi", "a.io/gpu": "2", "seats": "5"},
    });
    assert_eq!(Desk::new().pipe(sheet, &format!("convert - {flags}")).exits(0).json()["nodes"][0], expected);
}

#[test]
fn workloads_join_their_nodes_in_either_order() {
    let sheet = "name,node,memory,recovery,Failover Node,count,anti_affinity,node selector,team\n\
                 vm,n1,1Gi,mirrored,n3,,,,blue\nweb,n2,1Gi,,,2,web@rack,rack=r1,\n";
    let report = Desk::new().pipe(sheet, "convert - nodes.csv").exits(0).json();
    let vm = json!({"name": "vm", "failoverNode": "n3", "resources": {"memory": "1Gi"}, "recovery": "mirrored",
                    "labels": {"team": "blue"}, "nodeSelector": {}, "antiAffinity": []});
    assert_eq!(report["nodes"][0]["workloads"], json!([vm]));
    assert_eq!(workload(&report, "web-1")["antiAffinity"], json!([{"key": "web", "topologyKey": "rack"}]));
    assert_eq!(workload(&report, "web-0")["nodeSelector"], json!({"rack": "r1"}));
    assert_eq!(workload(&report, "web-0")["recovery"], "restart");
    assert_eq!(report["nodes"][3]["workloads"], json!([]));
}

#[test]
fn the_columns_of_alibabas_trace_are_understood() {
    let nodes = "sn,cpu_milli,memory_mib,gpu,model\na,8000,4096,2,T4\nb,8000,4096,2,T4\nc,8000,4096,8,V100\n";
    let pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,pod_phase\n\
                p0,500,1024,1,250,,Running\np1,500,1024,2,1000,V100|P100,Running\np2,500,512,0,0,,Failed\n";
    let run = Desk::new().with("n.csv", nodes).with("p.csv", pods).run("replay n.csv p.csv -o json").exits(0);
    let packed = &run.json()["strategies"][1];
    assert_eq!(packed["allocated"], json!({"cpu": "1", "gpu": "250m", "memory": "1536Mi"}));
    assert_eq!(packed["firstRefusal"], json!({"position": 2, "workload": "p1"}), "no second V100 node covers it");
}
