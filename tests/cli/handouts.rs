//! What `check` writes for others to open: a page, and a sheet.

use crate::{
    Desk,
    exports::{VHOST, VINFO},
};

fn records(text: &str) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.into_records().map(|record| record.unwrap().iter().map(Into::into).collect()).collect()
}

#[test]
fn the_report_is_one_page_with_the_verdict_the_losses_and_the_fix() {
    let hostile = "<img src=x onerror=alert(1)>";
    let desk = Desk::new().with("vHost.csv", VHOST).with("vInfo.csv", VINFO.replace("app,", &format!("{hostile},")));
    desk.run("check vHost.csv vInfo.csv --report out.html").exits(1).prints("1 of 2 clusters");
    let page = desk.read("out.html");
    for text in
        ["1 of 2 clusters", "load line", "esx1", "&lt;img src=x onerror=alert(1)&gt;", "memory 16 GiB", "4 vCPUs"]
    {
        assert!(page.contains(text), "{text:?} is not in:\n{page}");
    }
    assert!(!["<img", "<script", "<link", "url(", "http:", "https:"].iter().any(|text| page.contains(text)), "{page}");
}

#[test]
fn a_report_never_replaces_an_input() {
    let desk = Desk::new();
    let before = desk.read("nodes.csv");
    desk.run("check --report nodes.csv nodes.csv workloads.csv").exits(2).says(".html");
    assert_eq!(desk.read("nodes.csv"), before);
    desk.run("check nodes.csv workloads.csv --report missing/out.html").exits(2).says("missing/out.html");
}

#[test]
fn csv_has_a_row_for_each_cluster_or_uncovered_workload_and_no_formula() {
    let desk = Desk::new().with("vHost.csv", VHOST);
    for (name, shown) in [("=1+1", "'=1+1"), ("@SUM(1)", "'@SUM(1)"), ("-2+3", "'-2+3"), ("a;+1", "a;'+1"), ("é", "é")]
    {
        let run = desk.pipe(VINFO.replace("app,", &format!("{name},")), "check vHost.csv - -o csv").exits(1);
        assert_eq!(run.stdout.starts_with('\u{feff}'), !name.is_ascii());
        let rows = records(&run.stdout);
        assert_eq!(rows[0][..4], ["cluster", "verdict", "workload", "node"]);
        assert!(rows.iter().any(|row| row[..4] == ["prod", "at_risk", shown, "esx2"]), "{rows:?}");
        assert_eq!((rows.len(), &rows[3][..3]), (4, &["lab", "safe", ""].map(String::from)[..]));
    }
    let moves = desk.run("what-if nodes.csv workloads.csv --remove n2 -o csv").exits(0);
    assert_eq!(records(&moves.stdout)[1][..3], ["cache", "moves", "n2"]);
}
