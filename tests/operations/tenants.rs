//! Tokens that are limited to clusters or queues. All that is not theirs has `secret` in its name, and its amounts
//! are multiples of 7,919, by which they are found.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    access::{ROUTES, guarded},
    history::moment,
    support::{Api, Reply, eventually, node, node_with, sized, with, work},
};

const THEIRS: u64 = 7_919;

fn queued(queue: &str, workload: Value) -> Value {
    with(workload, json!({"queue": queue}))
}

fn place(api: &Api, key: &str, request: Value) -> Reply {
    api.post_once("/v1/allocations", key, with(json!({"cluster": "c", "queue": "shop"}), request))
}

/// Returns the ids of an allocation and a claim that are not the tenant's.
fn plant(admin: &Api, hides_queues: bool) -> [String; 2] {
    let theirs = |name, times| {
        let fields = json!({"labels": {"secret-key": "secret-value"}, "server": {"state": "Ready", "address": "secret-address"}});
        queued("secret-queue", with(work(name, THEIRS * times), fields))
    };
    let queue =
        |name: &str, settings| admin.call("PUT", &format!("/v1/pools/default/queues/{name}"), settings).expect(200);
    queue("secret-idle", json!({"max": {"memory": THEIRS}}));
    if hides_queues {
        queue("secret-parent", json!({"max": {"memory": 20 * THEIRS}}));
        queue("shop", json!({"parent": "secret-parent"}));
        queue("secret-child", json!({"parent": "shop"}));
        let (mine, child) = (queued("shop", work("mine", 5)), queued("secret-child", work("secret-small", THEIRS)));
        admin.report([
            node_with("a", 100_000, [theirs("secret-vm", 9)]),
            node_with("b", 100_000, [mine, child]),
            node("d", 100_000, &[]),
        ]);
        admin.post("/v1/clusters/c/evacuations", json!({"remove": {"nodes": ["a"]}})).expect(201);
    } else {
        queue("shop", json!({"max": {"memory": 150_000}}));
        admin.report([node_with("a", 100_000, [queued("shop", work("mine", 5))]), node("b", 100_000, &[])]);
        for (cluster, pool) in [("secret-cluster", "default"), ("secret-far", "secret-pool")] {
            let workloads = [theirs("secret-vm", 9), queued("shop", work("secret-shared", THEIRS))];
            let nodes = [node_with("secret-node", 90 * THEIRS, workloads), node("secret-spare", 90 * THEIRS, &[])];
            admin.post("/v1/usage-reports", json!({"clusterId": cluster, "pool": pool, "nodes": nodes})).expect(200);
        }
    }
    let cluster = if hides_queues { "c" } else { "secret-cluster" };
    let job = with(theirs("secret-job", 1), json!({"recovery": "none"}));
    let allocation = admin.post("/v1/allocations", json!({"cluster": cluster, "workloads": [job]})).expect(201);
    if hides_queues {
        let entry = json!({"name": allocation["placements"][0]["node"], "workloads": null});
        admin.post("/v1/usage-reports", json!({"clusterId": "c", "partial": true, "nodes": [entry]})).expect(200);
        let game = node_with("e", 8_000, [with(theirs("secret-game", 1), json!({"nodeSelector": {"no": "where"}}))]);
        admin.post("/v1/usage-reports", json!({"clusterId": "c", "partial": true, "nodes": [game]})).expect(200);
    }
    let claim = admin.post("/v1/claims", json!({"cluster": cluster})).expect(201);
    eventually("a sample", || admin.get("/v1/clusters/c/history").expect(200)["items"].get(1).cloned());
    [allocation, claim].map(|made| made["id"].as_str().unwrap().to_owned())
}

fn bodies(method: &str, route: &str) -> Vec<Value> {
    let places = [
        json!({"pool": "default"}),
        json!({"cluster": "c"}),
        json!({"cluster": "secret-cluster"}),
        json!({"pool": "secret-pool"}),
    ];
    let everywhere = |requests: Vec<Value>| {
        places.iter().flat_map(|place| requests.iter().map(|request| with(place.clone(), request.clone()))).collect()
    };
    let unprotected = |memory| with(sized(memory), json!({"recovery": "none"}));
    match (method, route.rsplit('/').next().unwrap()) {
        ("POST", "allocations") => {
            let workloads =
                [sized(1), sized(95_000), unprotected(60_000), unprotected(500_000), queued("sekret-idle", sized(1))];
            let request =
                |workload: &Value, dry: bool| json!({"queue": "shop", "dryRun": dry, "workloads": [workload]});
            everywhere(
                workloads.iter().flat_map(|workload| [request(workload, true), request(workload, false)]).collect(),
            )
        }
        ("POST", "forecasts") => {
            everywhere(vec![json!({"queue": "shop", "workload": sized(20_000), "includeSnapshot": true})])
        }
        ("POST", "claims") => everywhere(vec![json!({})]),
        ("POST", "what-if") => vec![json!({"remove": {"nodes": ["a", "b"]}}), json!({"remove": {"nodes": ["d", "e"]}})],
        ("POST", "evacuations") => vec![json!({"remove": {"nodes": ["a", "b"]}})],
        ("POST", "usage-reports") => {
            let entry = json!({"name": "f", "workloads": [queued("sekret-idle", work("f0", 0))]});
            ["c", "secret-cluster"].map(|it| json!({"clusterId": it, "partial": true, "nodes": [entry]})).into()
        }
        ("PATCH", _) => [95_000, 500_000].map(sized).into(),
        _ => vec![json!({})],
    }
}

fn paths(route: &str, ids: &[String], now: &str) -> Vec<String> {
    let choices = [
        ("{cluster}", vec!["secret-cluster", "c"]),
        ("{pool}", vec!["default", "secret-pool"]),
        ("{queue}", vec!["shop", "secret-queue", "secret-idle"]),
        ("{node}", vec!["a", "b", "d", "e"]),
        ("{name}", vec!["secret-vm", "mine"]),
        ("{id}", ids.iter().map(String::as_str).collect()),
    ];
    let queries = match route.rsplit('/').next().unwrap() {
        "snapshot" => vec![format!("at={now}")],
        "search" => vec!["text=e".into()],
        "redundancy" => vec!["workload=secret-game".into()],
        "trend" => {
            ["", "&queue=secret-queue", "&cluster=secret-cluster"].map(|it| format!("resource=memory{it}")).into()
        }
        _ => Vec::new(),
    };
    let start =
        Vec::from_iter([route.to_owned()].into_iter().chain(queries.iter().map(|query| format!("{route}?{query}"))));
    let fill = |paths: Vec<String>, (blank, names): &(&str, Vec<&str>)| {
        let filled: BTreeSet<_> =
            paths.iter().flat_map(|path| names.iter().map(|name| path.replace(blank, name))).collect();
        filled.into_iter().rev().collect()
    };
    choices.iter().fold(start, fill)
}

/// What a reply gives away. A name that the caller has typed in full tells it nothing.
fn leaks(reply: &Value, asked: &str) -> Vec<String> {
    let text = reply.as_str().map_or_else(|| reply.to_string(), str::to_owned).replace("\\\"", " ");
    let words =
        text.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '.').map(|word| word.trim_end_matches(".0"));
    let is_typed = |word: &str| asked.split(['/', '"', '=', ' ']).any(|typed| typed == word);
    // Sums with the tenant's own few bytes give them away too.
    let is_amount = |word: &str| {
        word.parse::<u64>().is_ok_and(|amount| (THEIRS..10_000_000).contains(&amount) && amount % THEIRS < 20)
    };
    words.filter(|word| (word.contains("secret") && !is_typed(word)) || is_amount(word)).map(str::to_owned).collect()
}

#[test]
fn no_route_tells_a_limited_token_anything_outside_its_limit_in_any_role() {
    for (limit, role) in ["--cluster c", "--queue shop"]
        .into_iter()
        .flat_map(|limit| ["executor", "controller", "viewer", "admin"].map(|role| (limit, role)))
    {
        let (_server, [admin, tenant]) = guarded("", ["--role admin", &format!("--role {role} {limit}")]);
        let (ids, now) = (plant(&admin, limit.contains("queue")), moment());
        let theirs = || {
            [
                admin.get(&format!("/v1/allocations/{}", ids[0])).status,
                admin.get(&format!("/v1/claims/{}", ids[1])).status,
            ]
        };
        assert!(!leaks(&admin.get("/v1/capacity").body, "").is_empty());
        let (mut routes, mut answered) = (ROUTES.map(|(route, _)| route.split_once(' ').unwrap()), 0);
        // What removes things goes last, and the removal of the cluster last of all.
        routes.sort_by_key(|(method, path)| (*method != "GET", *method == "DELETE", std::cmp::Reverse(path.len())));
        for (method, route) in routes {
            for (path, body) in paths(route, &ids, &now)
                .iter()
                .flat_map(|path| bodies(method, route).into_iter().map(move |body| (path, body)))
            {
                let reply = tenant.call(method, path, body.clone());
                let found = leaks(&reply.body, &format!("{path}/{body}"));
                assert!(
                    reply.status < 500 && found.is_empty(),
                    "{role} {limit}: {method} {path} {body}: {found:?} in {}",
                    reply.body
                );
                let lists_nothing = path.contains("?workload=") && reply.body["uncovered"] == json!([]);
                assert!(
                    reply.status >= 400 || !path.contains("secret") || lists_nothing,
                    "{role} {limit}: {method} {path}"
                );
                answered += usize::from(reply.status < 300);
            }
        }
        assert!(answered > if role == "executor" { 1 } else { 6 }, "{role} {limit}: {answered}");
        assert_eq!(theirs(), [200, 200], "{role} {limit}");
    }
}

#[test]
fn a_tenants_viewer_sees_its_own_share_of_each_total() {
    let (_server, [admin, viewer]) = guarded("", ["--role admin", "--role viewer --queue shop"]);
    plant(&admin, true);
    let cluster = viewer.get("/v1/clusters/c").expect(200);
    assert_eq!(
        [&cluster["allocated"]["memory"], &cluster["workloadCount"], &cluster["redundant"]],
        [&json!("5"), &json!(1), &json!(true)]
    );
    let history = viewer.get("/v1/clusters/c/history").expect(200);
    assert!(history["items"].as_array().unwrap().iter().all(|point| point["queues"][0]["allocated"]["memory"] == "5"));
    assert_eq!(Vec::from_iter(viewer.verified().into_keys()), ["mine"]);
}

#[test]
fn an_executor_that_is_limited_to_queues_reports_only_a_cluster_that_is_all_its_own() {
    let (_server, [admin, agent]) = guarded("", ["--role admin", "--role executor --queue shop"]);
    let report = |workload| {
        agent.post(
            "/v1/usage-reports",
            json!({"clusterId": "c", "nodes": [node_with("a", 9, [workload]), node("b", 9, &[])]}),
        )
    };
    report(queued("shop", work("mine", 1))).expect(200);
    report(work("mine", 2)).expect(200);
    report(work("stowaway", 1)).problem(403, "forbidden");
    admin.place(work("theirs", 1)).expect(201);
    report(work("mine", 1)).problem(403, "forbidden");
}

#[test]
fn a_key_belongs_to_its_caller_and_one_from_before_there_were_tokens_to_its_request() {
    let (mut server, [admin, shop, bank]) =
        guarded("", ["--role admin", "--role controller --queue shop", "--role controller --cluster c"]);
    admin.report([node("a", 9, &[]), node("b", 9, &[])]);
    let request = json!({"workloads": [sized(1)]});
    let id = |api: &Api, key| place(api, key, request.clone()).expect(201)["id"].clone();
    let first = [id(&shop, "deploy"), id(&bank, "deploy")];
    assert_ne!(first[0], first[1]);
    for limited in [&shop, &bank] {
        place(limited, "other", with(request.clone(), json!({"ignoreFailover": true}))).problem(403, "forbidden");
    }

    let file = server.dir.path().join("plimsoll.toml");
    let tokens = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, "data_dir = '.'").unwrap();
    server.restart();
    let early = id(&server, "early");
    std::fs::write(&file, tokens).unwrap();
    server.restart();
    let [shop, bank] = [shop, bank].map(|api| server.with_token(&api.token.unwrap()));
    assert_eq!([id(&shop, "deploy"), id(&bank, "\"deploy\"")], first);
    assert_eq!(id(&shop, "early"), early);
    place(&bank, "early", json!({"workloads": [sized(2)]})).expect(201);
}

#[test]
fn sighup_revokes_a_token_and_no_file_opens_the_server_to_all() {
    let (server, [admin, viewer]) = guarded("", ["--role admin", "--role viewer"]);
    let file = server.dir.path().join("plimsoll.toml");
    let tokens = std::fs::read_to_string(&file).unwrap();
    let statuses_after = |text: &str| {
        let reloads = server.log().matches("reload").count();
        std::fs::write(&file, text).unwrap();
        server.signal("HUP");
        eventually("a reload", || (server.log().matches("reload").count() > reloads).then_some(()));
        [&admin, &viewer, &server.api].map(|api| api.get("/v1/pools").status)
    };
    assert_eq!(statuses_after(tokens.rsplit_once("[[tokens]]").unwrap().0), [200, 401, 401]);
    assert_eq!(statuses_after("[[tokens"), [200, 401, 401]);
    assert_eq!(statuses_after(""), [401, 401, 401]);
    assert_eq!(statuses_after(&tokens), [200, 200, 401]);
}
