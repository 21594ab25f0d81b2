use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use serde_json::json;

use crate::{
    Desk, Run,
    support::{Server, eventually},
};

struct Session {
    desk: Desk,
    server: Server,
}

impl Session {
    fn with_report(arguments: &str) -> Self {
        let session = Self { desk: Desk::new(), server: Server::start() };
        session.run(&format!("report {arguments}")).exits(0).prints("REPORTED");
        session
    }

    fn run(&self, line: &str) -> Run {
        self.desk.run(&format!("{line} --server {}", self.server.url))
    }
}

#[test]
fn files_and_a_server_give_the_same_answers() {
    let session = Session::with_report("cluster.yaml --cluster prod/eu --pool web --failure-domain zone");
    let questions = [
        "check",
        "check --overcommit memory=2,cpu=2",
        "forecast --cpu 250m --memory 1Gi --tiered",
        "what-if --remove a1 --add like=b1",
        "replay --workloads deployment.yaml",
    ];
    for question in questions.iter().flat_map(|question| [question.to_string(), format!("{question} -o json")]) {
        let offline = session.desk.run(&format!("{question} cluster.yaml --cluster prod/eu --failure-domain zone"));
        let served = session.run(&question);
        assert_ne!(served.code, 2, "{served:?}");
        assert_eq!((served.code, served.stdout, served.stderr), (offline.code, offline.stdout, offline.stderr));
    }
    let reply = session.server.get("/v1/clusters/prod%2Feu/redundancy").expect(200);
    assert_eq!(session.run("check prod/eu -o json").exits(1).json(), reply);
    session.run("forecast --pool web --cpu 100").exits(0).prints("0 MORE FIT");
    session.run("check cluster.yaml").exits(2).says("either files or --server");
}

#[test]
fn a_repair_is_for_the_cluster_that_its_request_names() {
    let Session { desk, server } = Session::with_report("nodes.csv --cluster small");
    let request = r#"{"cluster": "small", "workloads": [{"resources": {"cpu": 1}}]}"#;
    let session = Session { desk: desk.with("request.json", request), server };
    session.run("report nodes.csv --cluster other").exits(0);
    session.run("repair").exits(2).says("several clusters");
    session.run("repair --for request.json").exits(0);
    session.run("repair --for request.json --cluster missing").exits(2).says("missing");
}

#[test]
fn workloads_are_placed_refused_and_released() {
    let session = Session::with_report("nodes.csv --cluster c --pool batch");
    let place = "place web --count 2 --cpu 2 --memory 1GiB --queue shop --idempotency-key once -o json";
    let id = session.run(place).exits(0).json()["id"].clone();
    assert_eq!(session.run(place).exits(0).json()["id"], id);
    session.run("place deployment.yaml --dry-run").exits(0).prints("WOULD FIT: 2 workloads").prints("shop/api-1 c");
    assert_eq!(session.run("place --cpu 99 -o json").exits(1).json()["code"], "refused");
    session.run("queues shop --max cpu=5").exits(0);
    session.run("queues shop --weight 2").exits(0).prints("cpu 4, memory 2 GiB cpu 5");
    session.run("place --cpu 2 --queue shop").exits(1).prints("REFUSED");
    session.run("status").exits(0).prints("c batch safe node 4 2");
    session.run("release --workload web-0").exits(0);
    session.run(&format!("release {}", id.as_str().unwrap())).exits(0).prints("RELEASED: allocation");
    session.run("release nothing").exits(2).says("no allocation or claim");
    session.run("release --workload ..").exits(2).says("cannot be written in a URL");
    assert_eq!(session.run("queues -o json").json()["items"][0]["allocated"], json!({}));
}

#[test]
fn nodes_are_evacuated_and_cordoned_and_the_policy_changes_in_part() {
    let session = Session::with_report("nodes.csv workloads.csv --cluster c");
    session.run("evacuate -l rack=r1").exits(1).prints("REFUSED");
    session.run("evacuate n2 --dry-run").exits(0).prints("WOULD FIT: 1 move");
    session.run("nodes").prints("n2 ready");
    session.run("evacuate n2").exits(0).prints("cache moves n2");
    session.run("cordon n4").exits(0);
    session.run("nodes c").prints("n2 cordoned").prints("n4 cordoned");
    session.run("uncordon n2 n4").exits(0);
    session.run("nodes --node n2").prints("n2 ready").prints("memory 64 GiB 0 24 GiB");
    session.run("policy --strategy packed --overcommit cpu=1.5").exits(0);
    session.run("report nodes.csv workloads.csv --cluster c --failure-domain rack").prints("it is not redundant");
    session.run("policy c").prints("failure domain rack").prints("strategy packed").prints("overcommit cpu=1.5");
    session.run("policy --reset").prints("failure domain node");
}

#[test]
fn a_server_is_claimed_once_until_it_is_released() {
    let session = Session::with_report("report.yaml");
    session.run("claim -l fleet!=arena").exits(1);
    let claim = session.run("claim -l fleet=other -l fleet=arena -o json").exits(0).json();
    session.run("claim").exits(1).prints("REFUSED");
    session.run(&format!("release {}", claim["id"].as_str().unwrap())).exits(0).prints("RELEASED: claim");
    session.run("claim --cluster lon-1").exits(0).prints("game-1 lon-1 n1 192.0.2.7 7104");
}

#[test]
fn find_names_the_cluster_and_node_of_a_match() {
    let session = Session::with_report("report.yaml");
    session.run("find GAME").exits(0).prints("game-1 workload lon-1 n1");
    session.run("find nothing-like-it").exits(1);
}

#[test]
fn a_stale_cluster_is_never_called_redundant() {
    let session = Session::with_report("report.yaml");
    session.run("policy --stale-after 1").exits(0);
    eventually("staleness", || session.run("status").stdout.contains("stale").then_some(()));
    session.run("check").exits(2).says("lon-1 is stale");
}

#[test]
fn a_write_is_retried_with_the_same_key_and_token() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (desk, address) = (Desk::new(), listener.local_addr().unwrap());
    let placed = json!({"id": "a1", "revision": 1, "status": "placed", "placements": [], "evicted": [], "queues": [], "warnings": []}).to_string();
    let mock = std::thread::spawn(move || {
        [("503 Busy", ""), ("201 Created", &placed)].map(|(status, body)| {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
            stream.read_exact(&mut vec![0; header("content-length: ").parse().unwrap()]).unwrap();
            let reply =
                format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.get_mut().write_all(reply.as_bytes()).unwrap();
            (header("idempotency-key: "), header("authorization: "))
        })
    });
    let mut command = desk.command("place --cpu 1 --cluster c");
    command.env("PLIMSOLL_SERVER", address.to_string()).env("PLIMSOLL_TOKEN", "letmein");
    Run::of(command, b"").exits(0).prints("allocation a1");
    let [first, second] = mock.join().unwrap();
    assert_eq!((&first, first.1.as_str()), (&second, "Bearer letmein"));
}
