//! The release binary over HTTP on loopback, with every answer durable. It uses the Postgres that `scripts/bench`
//! starts, or without one the embedded store.

pub mod fleet;
#[path = "../tests/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use fleet::{Setup, Times};
use serde_json::{Value, json};
use support::{Reply, Server, postgres};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

const CONNECTIONS: usize = 64;
const ALLOCATIONS: &str = "/v1/allocations";

fn serve() -> Server {
    match std::env::var_os("PLIMSOLL_TEST_POSTGRES_URL") {
        Some(_) => Server::on(&postgres::fresh_database()),
        None => Server::start(),
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let result = work();
    (started.elapsed().as_secs_f64(), result)
}

/// Returns the seconds that it took.
fn report(server: &Server, body: &str) -> f64 {
    let request = server.request("POST", "/v1/usage-reports").body(body.to_owned());
    timed(|| Reply::of(request).unwrap().expect(200)).0
}

/// Just enough of HTTP/1.1, because a full client would take a large part of the processors that it is measuring.
async fn repeat(address: String, request: Vec<u8>, count: usize) -> Vec<Duration> {
    let mut stream = BufReader::new(TcpStream::connect(address).await.unwrap());
    let (mut times, mut line, mut body) = (Vec::new(), String::new(), Vec::new());
    for _ in 0..count {
        let started = Instant::now();
        stream.write_all(&request).await.unwrap();
        line.clear();
        stream.read_line(&mut line).await.unwrap();
        assert!(line.starts_with("HTTP/1.1 201"), "{line}");
        while line != "\r\n" {
            line.clear();
            stream.read_line(&mut line).await.unwrap();
            if let Some(length) = line.strip_prefix("content-length:") {
                body.resize(length.trim().parse().unwrap(), 0);
            }
        }
        stream.read_exact(&mut body).await.unwrap();
        times.push(started.elapsed());
    }
    times
}

struct Load {
    path: &'static str,
    body: Value,
    connections: usize,
    requests: usize,
}

impl Load {
    fn placements(count: usize, connections: usize, requests: usize) -> Self {
        let workload = json!({"count": count, "resources": {"cpu": "100m", "memory": "256Mi"}});
        Self {
            path: ALLOCATIONS,
            body: json!({"cluster": "c", "queue": "q0", "workloads": [workload]}),
            connections,
            requests,
        }
    }

    fn run(&self, label: &str, server: &Server) {
        let (address, body) = (server.url.trim_start_matches("http://"), self.body.to_string());
        let request =
            format!("POST {} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}\r\n\r\n{body}", self.path, body.len());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let each = self.requests / self.connections;
        let (seconds, times) = timed(|| {
            let clients = (0..self.connections).map(|_| repeat(address.into(), request.clone().into(), each));
            runtime.block_on(async { clients.collect::<tokio::task::JoinSet<_>>().join_all().await })
        });
        let mut times = Times(times.concat());
        let rate = (times.0.len() * self.body["workloads"][0]["count"].as_u64().unwrap_or(1) as usize) as f64 / seconds;
        let [median, p99] = [50, 99].map(|percent| times.percentile(percent).as_secs_f64() * 1e3);
        println!("| {label} | {rate:.0}/s; p50 {median:.1} ms, p99 {p99:.1} ms |");
    }
}

fn main() {
    println!("| Measure | Result |\n|---|---|");
    let (mut server, fleet) = (serve(), Setup::STANDARD.running_report());
    println!("| First report: 10,000 nodes, 150,000 workloads | {:.2} s |", report(&server, &fleet));
    println!("| The same report again | {:.2} s |", report(&server, &fleet));
    println!("| Restart after `kill -9`, to ready | {:.2} s |", timed(|| server.restart()).0);

    let shape = json!({"resources": {"cpu": 4, "memory": "16Gi"}});
    let forecast = || {
        timed(|| server.post("/v1/forecasts", json!({"cluster": "c", "workload": shape})).expect(200)["count"].clone())
    };
    let (seconds, count) = forecast();
    println!("| A forecast that fills it with {count} more | {seconds:.2} s |");
    std::thread::scope(|scope| {
        let asking = scope.spawn(forecast);
        Load::placements(1, 8, 2_000).run("Single placements during that forecast, 8 connections", &server);
        if asking.is_finished() {
            println!("| (the forecast ended before they did) | |");
        }
    });
    Load::placements(1, 1, 2_000).run("Single placements, 1 connection", &server);
    Load::placements(1, CONNECTIONS, 100_000).run("Single placements, 64 connections", &server);
    Load::placements(100, 8, 2_000).run("Placements in gangs of 100, 8 connections", &server);
    server.restart();
    assert_eq!(server.verified().len(), 150_000 + 4_000 + 100_000 / CONNECTIONS * CONNECTIONS + 200_000);
    drop(server);

    let server = serve();
    report(&server, &Setup { nodes: 5_000, ..Setup::STANDARD }.server_report(20));
    let claims = Load { path: "/v1/claims", body: json!({"cluster": "c"}), connections: CONNECTIONS, requests: 96_000 };
    claims.run("Claims among 100,000 servers, 64 connections", &server);
}
