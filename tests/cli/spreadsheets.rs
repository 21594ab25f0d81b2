use serde_json::json;

use crate::{Desk, utf16, workload};

const CLEAN: &str = "name,cpu,memory,rack\nnœud-é,1.5,64Gi,r1\nn2,1200,128G,r2\n";

#[test]
fn the_way_a_sheet_was_saved_makes_no_difference() {
    let desk = Desk::new();
    let clean = desk.pipe(CLEAN, "convert -").exits(0).json();
    let first = json!({"name": "nœud-é", "labels": {"rack": "r1"}, "capacity": {"cpu": "1500m", "memory": "64Gi"}});
    assert_eq!((&clean["nodes"][0], &clean["nodes"][1]["capacity"]["cpu"]), (&first, &json!("1200")));
    let saved: [Vec<u8>; 12] = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        utf16(&CLEAN.replace(',', "\t")),
        CLEAN.replace('é', "e\u{301}").into(),
        CLEAN.replace(',', " , ").replace('\n', ",\n  \n").into(),
        format!("Fleet, as exported: today\n\n{CLEAN},,,\n").into(),
        format!("```csv\n{CLEAN}```\n").into(),
        "sep=;\nName; CPU; Memory; Rack\nnœud-é;1,5;64 GiB;r1\n;;;\nn2;1.200;128 GB;r2\n".into(),
        "NAME;CPU;MEMORY;RACK\nnœud-é;1,5;64gib;r1\nn2;1\u{a0}200;1,28E+11;r2".into(),
        "\"rack\", \"memory\", \"cpu\", \"name\"\nr1,64Gi,1.5,nœud-é\nr2,128G,\"1,200\",n2\n".into(),
        "Hostname,vCPUs,RAM (GiB),Rack\nnœud-é,1.5,64,r1\nn2,1200,128GB,r2\n".into(),
        "name,cpu,memory,rack\nnœud-é,1.5,64Gi,r1\nname,cpu,memory,rack\nn2,1200,128G,r2\n".into(),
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
        (b"name,cpu,memory\nn1,4\n", r#"line 2: column memory: the row "n1,4" ends before it"#),
        (b"name,cpu\n,4\n", r#"line 2: column name: the row ",4" has no name"#),
        (b"name,cpu,state\nn1,4,up\n", r#"line 2: column state: "up" is not one of: ready"#),
        (b"name,cpu\nn1,4\nn1,4\n", r#"line 3: node "n1" is listed twice"#),
        (b"name,cpu,CPU\nn1,4,8\n", r#"line 1: the columns "cpu" and "cpu" mean the same"#),
        (b"name,cpu,rack\nn1,4,\"r1\nn2,4,r2\n", "line 2: a quote in"),
        (b"name,cpu\nn\xe9,4\n", "line 2: \"n\u{fffd},4\" is not valid UTF-8"),
        (b"server,size\nn1,4\n", r#"line 1: "server,size" is not a header"#),
    ];
    for (content, message) in cases {
        Desk::new().with("sheet.csv", content).run("check sheet.csv").exits(2).says(&format!("sheet.csv, {message}"));
    }
    Desk::new().pipe(b"PK\x03\x04", "check -").exits(2).says("save the sheet as CSV");
    Desk::new().run("check workloads.csv").exits(2).says(r#"line 2: db names node "n1", which no file lists"#);
}

#[test]
fn a_guess_comes_with_a_warning() {
    let desk = Desk::new();
    let run = desk.pipe("name,cpu,memory\nn1,,64\nTotal,4,64\n", "convert -").exits(0);
    let run = run.says("memory 64 has no unit").says("line 2: column cpu: an empty cell").says("taken for a total");
    assert_eq!(run.json()["nodes"], json!([{"name": "n1", "labels": {}, "capacity": {"memory": "64"}}]));
    desk.pipe("name,cpu,Provisioned RAM\nn1,1,4Gi\n", "convert -").says("--rename-column 'provisioned ram=memory'");
    desk.run("forecast nodes.csv --memory 64 --limit 1").exits(0).says("memory 64 has no unit");
    desk.pipe("name,cpu,a.io/gpu\nn1,1,2\nn2,1,none\n", "convert -").says("column a.io/gpu is read as a label");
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
                 vm,n1,1Gi,mirrored,n3,,,,blue\nweb,n2,1Gi,,,2,web@rack,rack=r1,\nidle,,1Gi,,,,,,\n";
    let report = Desk::new().pipe(sheet, "convert - nodes.csv").exits(0).says("lack of a node: idle").json();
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
