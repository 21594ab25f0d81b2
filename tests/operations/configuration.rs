//! Where settings come from, and what is said of bad ones.

use std::fs;

use serde_json::json;

use crate::{
    database::{Database, outcome},
    support::{Server, node, plimsoll},
};

/// What `serve` says as it refuses to start. If it takes the settings, it fails at the address.
fn complaint(toml: &str, variables: &[(&str, &str)], flags: &[&str]) -> String {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file.toml"), toml).unwrap();
    let mut command = plimsoll();
    command.args(["serve", "--config", "file.toml", "--data-dir", "."]).args(flags).current_dir(dir.path());
    let (status, text) =
        outcome(command.env("PLIMSOLL_LISTEN", "no-port").envs(variables.iter().copied()).output().unwrap());
    assert_eq!(status, 2, "{text}");
    text
}

#[test]
fn the_sample_file_serves_with_the_default_policy() {
    let policies = [include_str!("../../config/plimsoll.toml"), ""].map(|toml| {
        let server = Server::configured(toml, &[]);
        server.report([node("a", 1, &[])]);
        server.get("/v1/clusters/c/policy").expect(200)
    });
    assert_eq!(policies[0], policies[1]);
}

#[test]
fn the_configured_policy_fills_in_what_a_cluster_leaves_out() {
    let server = Server::configured("[policy]\nfailure_domain = 'rack'\novercommit = { 'example.com/GPU' = 2 }", &[]);
    server.report([node("a", 1, &[])]);
    let policy = server.set_policy(json!({"strategy": "packed"}));
    assert_eq!((&policy["failureDomain"], &policy["overcommit"]), (&json!("rack"), &json!({"example.com/GPU": 2})));
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    assert!(complaint("listen = 'file'", &[("PLIMSOLL_LISTEN", "")], &[]).contains("cannot listen on file"));
    assert!(
        complaint("listen = 'file'", &[("PLIMSOLL_LISTEN", "variable")], &[]).contains("cannot listen on variable")
    );
    assert!(complaint("listen = 'file'", &[], &["--listen", "flag"]).contains("cannot listen on flag"));
    let others =
        [("PLIMSOLL_PORT", "tcp://192.0.2.1:80"), ("PLIMSOLL_SERVICE_HOST", "192.0.2.1"), ("PLIMSOLL_TOKEN", "t")];
    assert!(complaint("", &others, &[]).contains("cannot listen on no-port"));
}

#[test]
fn a_bad_setting_is_named() {
    let token = |more: &str| format!("[[tokens]]\nname = 'ops'\nsha256 = '{}'\n{more}\n", "0".repeat(64));
    let files = [
        ("lisen = 'x'".into(), "lisen"),
        ("[limits]\nreport_byte = 1".into(), "report_byte"),
        ("[limits]\nwaiting_requests = 0".into(), "limits.waiting_requests"),
        ("[history]\nsample_seconds = -1".into(), "sample_seconds"),
        ("[policy]\nstrategy = 'tight'".into(), "strategy"),
        ("[log]\nlevel = 'loud'".into(), "log.level"),
        (token("roles = ['root']"), "root"),
        (token("roles = ['executor']\ncluster = ['c']"), "cluster"),
        (token("roles = ['admin']") + &token("roles = ['viewer']"), "the same sha256"),
    ];
    for (toml, culprit) in files {
        let text = complaint(&toml, &[], &[]);
        assert!(text.contains("bad configuration") && text.contains(culprit), "{toml}: {text}");
    }
    assert!(complaint("", &[("PLIMSOLL_LIMITS__BODY_SECONDS", "0")], &[]).contains("limits.body_seconds"));
    assert!(complaint("", &[("PLIMSOLL_DATABSE_URL", "x")], &[]).contains("from PLIMSOLL_DATABSE_URL"));
}

#[test]
fn no_complaint_repeats_a_secret() {
    let files = [
        "database_url = \"postgres://u:hunter2@127.0.0.1/db",
        "database_url = postgres://u:hunter2@127.0.0.1/db",
        "database_connections = 'postgres://u:hunter2@127.0.0.1/db'",
        "tokens = ['hunter2']",
        "tokens = 'hunter2'",
        "[[tokens]]\nname = 'n'\nroles = ['admin']\nsha256 = 'hunter2'",
    ];
    let mut texts = Vec::from(files.map(|toml| complaint(toml, &[], &[])));
    texts.push(complaint("", &[("PLIMSOLL_TOKENS", "hunter2")], &[]));
    for url in [
        "mysql://u:hunter2@127.0.0.1/db",
        "postgres://u:hunter2@127.0.0.1:x/db",
        "postgres://localhost:1/hunter2@127.0.0.1/db",
    ] {
        let text = complaint("", &[("DATABASE_URL", url)], &["--listen", "127.0.0.1:0"]);
        assert!(text.contains("URL"), "{text}");
        texts.push(text);
    }
    texts.iter().for_each(|text| assert!(!text.contains("hunter2") && !text.contains("cannot listen"), "{text}"));
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn the_databases_password_stays_out_of_the_log_when_it_fails() {
    let database = Database::postgres();
    let url = database.url.replace('@', ":hunter2@") + "?password=hunter2";
    let server = Database::at(&url).serve("log.level = 'trace'");
    database.execute("DROP TABLE pools");
    let reply = server.get("/v1/pools").problem(503, "unavailable");
    let refusal = complaint("", &[("DATABASE_URL", &url.replace("/test_", "/absent_"))], &["--listen", "127.0.0.1:0"]);
    assert!(server.log().contains("the store failed") && refusal.contains("cannot connect"));
    assert!(!format!("{reply} {refusal} {}", server.log()).contains("hunter2"));
}
