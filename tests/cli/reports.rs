use serde_json::json;

use crate::Desk;

#[test]
fn a_report_reads_the_same_as_yaml_and_as_json() {
    let desk = Desk::new();
    let converted = desk.run("convert report.yaml").exits(0);
    assert_eq!(converted.json()["nodes"][0]["labels"], json!({"rack": "1", "firmware": "1.10"}));
    let as_yaml = desk.pipe(&converted.stdout, "convert - -o yaml").exits(0).stdout;
    assert_eq!(desk.pipe(as_yaml, "convert -").json(), converted.json());
    assert_eq!(desk.run("check report.yaml -o json").exits(0).json()["failureDomain"], "rack");
}

#[test]
fn a_fault_in_a_report_is_traced_to_its_line() {
    let desk = Desk::new();
    let (yaml, json) = (desk.read("report.yaml"), "{\"nodes\": [\n {\"name\": \"a\"},\n {\"name\": \"b\"}\n]}");
    let cases = [
        (yaml.replace("4Gi", "4 gigs"), "line 9"),
        (yaml.replace("name: n2", "name: n1"), "line 12: nodes[1].name: node \"n1\" is listed twice"),
        (yaml.replace("clusterId: ", "clusterId:\u{a0}"), "line 1: \"clusterId:\\u{a0}lon-1\" has a no-break space"),
        (json.replace("\"b\"", "\"b\", \"state\": \"up\""), "line 3: nodes[1].state: \"up\" is not one of"),
        (json.replace("\"b\"", "\"b\","), "a comma after the last item"),
        (r#"{"clusterId": "a", "clusterCapacity": {"cpu": 4}}"#.into(), "has no nodes"),
        (r#"{"hello": 1}"#.into(), "this is no cluster"),
        (" \n".into(), "it is empty"),
    ];
    for (content, message) in cases {
        desk.pipe(content, "check -").exits(2).says(message);
    }
    desk.pipe(yaml.replace("labels: {fleet", "stickers: {fleet"), "check -").exits(0).says("stickers was ignored");
}

#[test]
fn reports_of_several_clusters_are_never_mixed() {
    let desk = Desk::new().with("other.yaml", "clusterId: par-1\nnodes: [{name: p1}]\n");
    desk.run("convert report.yaml other.yaml").exits(2).says("lon-1, par-1");
    let picked = desk.run("convert report.yaml other.yaml --cluster par-1").exits(0).json();
    assert_eq!(picked, json!({"clusterId": "par-1", "nodes": [{"name": "p1"}]}));
    assert_eq!(desk.pipe("nodes: [{name: p1}]", "convert - --cluster par-1").exits(0).json(), picked);
}

#[test]
fn a_ganeti_dump_is_recognised() {
    let dump = |memory: u32| {
        let free = 4096 - memory;
        format!(
            "main|g1|preferred||\n\nn1|4096|0|{free}|1000|1000|4|N|g1|1||N|0|1|1.0\n\
             n2|2048|0|2048|1000|1000|4|N|g1|1||N|0|1|1.0\n\nvm|{memory}|0|1|running|Y|n1||rbd||1|-|N\n\n\n"
        )
    };
    let desk = Desk::new();
    desk.pipe(dump(1024), "check -").exits(0);
    desk.pipe(dump(3072), "check -").exits(1).prints("vm n1 no_room short of memory 1 GiB on n2");
    desk.pipe(dump(1024).replace("|Y|n1|", "|Y|n9|"), "check -").exits(2).says("line 6").says("n9");
}
