//! Clients that are slow, silent or too many.

use std::io::Write;

use crate::{
    metrics_page::MetricsPage,
    socket::Socket,
    support::{Reply, Server, eventually},
};

const PROBE: &str = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";

#[test]
fn slow_headers_and_bodies_are_dropped() {
    let server = Server::configured("limits = { header_seconds = 2, idle_seconds = 86400, body_seconds = 86400 }", &[]);
    let silent = [Socket::open(&server, ""), Socket::open(&server, "GET /healthz HTTP/1.1\r\nHo")];
    let mut stalled = Socket::posting(&server, "/v1/usage-reports", 100, "");
    let mut trickling = Socket::posting(&server, "/v1/usage-reports", 1 << 20, "");
    eventually("the trickle to be cut", || trickling.0.write_all(b" ").err());
    assert_eq!(stalled.status(), 408);
    assert_eq!(silent.map(Socket::rest), ["", ""]);
}

#[test]
fn a_connection_that_idles_or_leaves_its_replies_unread_is_dropped() {
    let server = Server::configured("limits = { header_seconds = 86400, idle_seconds = 2 }", &[]);
    let idle = Socket::open(&server, PROBE);
    // Far more than the kernel's buffers hold.
    let mut deaf = Socket::open(&server, &PROBE.replace("/healthz", "/docs/swagger-ui-bundle.js").repeat(100));
    eventually("the deaf client to be cut", || deaf.0.write_all(b"\r\n").err());
    assert!(idle.rest().starts_with("HTTP/1.1 200"));
}

#[test]
fn a_client_that_sends_all_before_it_reads_still_hears_why_it_was_refused() {
    let server = Server::configured("limits.request_bytes = 1000", &[]);
    // On a busy machine the sender can pause for longer than the server lingers.
    let status = (0..5).find_map(|_| {
        let mut socket = Socket::posting(&server, "/v1/allocations", 32 << 20, "");
        socket.0.write_all(&vec![0; 32 << 20]).ok().map(|()| socket.status())
    });
    assert_eq!(status, Some(413));
}

#[test]
fn a_refusal_says_that_it_ends_the_connection_only_if_it_leaves_the_body_unread() {
    let server = Server::configured("limits.request_bytes = 1000", &[]);
    let early = Socket::posting(&server, "/v1/allocations", 1001, "").rest();
    assert!(early.starts_with("HTTP/1.1 413") && early.contains("connection: close"), "{early}");
    for late in [server.post("/v1/allocations", serde_json::json!({})), server.get("/v1/clusters/none")] {
        assert!(late.status >= 400 && !late.headers.contains_key("connection"));
    }
}

#[test]
fn huge_headers_are_refused() {
    let server = Server::start();
    for length in [66_000, 100_000, 200_000] {
        assert_eq!(Socket::open(&server, &PROBE.replace("localhost", &"a".repeat(length))).status(), 431);
    }
}

#[test]
fn connections_over_the_limit_are_told_so_until_one_closes() {
    let server = Server::launch("limits.connections = 3", &[]);
    let mut held = [(); 3].map(|()| Socket::open(&server, PROBE));
    assert_eq!(held.each_mut().map(Socket::status), [200; 3]);
    let refusal = Socket::open(&server, PROBE).rest();
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains(r#""code":"overloaded""#), "{refusal}");
    drop(held);
    eventually("a place", || Reply::of(server.request("GET", "/healthz")).ok().filter(|reply| reply.status == 200));
    assert!(MetricsPage::of(&server).value("refused_connections_total") >= Some(1.0));
}
