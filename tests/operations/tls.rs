//! TLS for clients, and to Postgres, with certificates that each test makes.

use std::{fs, path::Path, process::Command};

use crate::{
    database::{Database, outcome},
    socket::Socket,
    support::{
        Reply, Server, client, node, plimsoll,
        postgres::{Instance, succeed},
    },
};

/// Leaves `NAME.crt` and `NAME.key` for 127.0.0.1, and the `NAME-ca.crt` that signed them.
fn make_certificate(dir: &Path, name: &str) {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let authority = format!("{new} -subj /CN={name}-ca -keyout {name}-ca.key -out {name}-ca.crt");
    let leaf = format!(
        "{new} -subj /CN={name} -keyout {name}.key -out {name}.crt -CA {name}-ca.crt -CAkey {name}-ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    );
    for arguments in [authority, leaf] {
        succeed(Command::new("openssl").args(arguments.split(' ')).current_dir(dir));
    }
}

#[test]
#[ignore = "needs openssl: run scripts/test"]
fn it_serves_https_and_drops_a_handshake_that_stalls() {
    let dir = tempfile::tempdir().unwrap();
    make_certificate(dir.path(), "server");
    let toml = format!(
        "limits.header_seconds = 3\ntls = {{ certificate = '{0}/server.crt', key = '{0}/server.key' }}",
        dir.path().display()
    );
    let mut server = Server::launch(&toml, &[]);
    let stalled = Socket::open(&server, "");
    let authority = reqwest::Certificate::from_pem(&fs::read(dir.path().join("server-ca.crt")).unwrap()).unwrap();
    server.api.client = client().tls_certs_only([authority]).build().unwrap();
    assert!(server.url.starts_with("https://"));
    server.wait_until_ready();
    server.report([node("a", 8, &[1])]);
    assert_eq!(server.verified().len(), 1);
    assert!(Reply::of(server.client.get(server.url.replace("https", "http") + "/healthz")).is_err());
    assert_eq!(stalled.rest(), "");

    make_certificate(dir.path(), "server");
    let renewed = reqwest::Certificate::from_pem(&fs::read(dir.path().join("server-ca.crt")).unwrap()).unwrap();
    server.api.client = client().tls_certs_only([renewed]).build().unwrap();
    assert!(Reply::of(server.request("GET", "/healthz")).is_err());
    server.signal("HUP");
    server.wait_until_ready();
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn it_verifies_the_certificate_of_postgres() {
    let postgres = Instance::create();
    let dir = postgres.dir.path();
    ["server", "stranger"].iter().for_each(|name| make_certificate(dir, name));
    succeed(Command::new("chown").args(["--reference", "data", "server.key"]).current_dir(dir));
    let refusal = |url: &str| {
        outcome(plimsoll().args(["serve", "--listen", "127.0.0.1:0", "--database-url", url]).output().unwrap())
    };
    let (status, text) = refusal(&format!("{}?sslmode=require", postgres.url));
    assert!(status == 2 && text.contains("TLS"), "{text}");

    postgres.crash();
    postgres.start("-c ssl=on -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key");
    let trusting = |name| format!("{}?sslmode=verify-full&sslrootcert={}/{name}-ca.crt", postgres.url, dir.display());
    let (status, text) = refusal(&trusting("stranger"));
    assert!(status == 2 && text.contains("certificate"), "{text}");
    let server = Server::on(&trusting("server"));
    server.report([node("a", 8, &[1])]);
    let sessions =
        "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'plimsoll' AND";
    let count = |condition| Database::at(&postgres.url).number(&format!("{sessions} {condition}"));
    assert!(count("ssl") > 0 && count("NOT ssl") == 0);

    // As with libpq, a file of authorities is checked even under `require`, and takes the place of the system's.
    let requiring = trusting("stranger").replace("verify-full", "require");
    let mut command = plimsoll();
    command.env("SSL_CERT_FILE", dir.join("server-ca.crt")).args(["verify", "--database-url", &requiring]);
    assert!(matches!(outcome(command.output().unwrap()), (2, text) if text.contains("certificate")));
}

#[test]
#[ignore = "needs Postgres: run scripts/test"]
fn a_self_signed_postgres_is_trusted_as_its_own_authority_and_its_name_is_checked() {
    let postgres = Instance::create();
    let dir = postgres.dir.path();
    ["server", "stranger"].iter().for_each(|name| make_certificate(dir, name));
    succeed(Command::new("chown").args(["--reference", "data", "server-ca.key"]).current_dir(dir));
    postgres.crash();
    postgres.start("-c ssl=on -c ssl_cert_file=../server-ca.crt -c ssl_key_file=../server-ca.key");
    let url = |mode, name| format!("{}?sslmode={mode}&sslrootcert={}/{name}-ca.crt", postgres.url, dir.display());
    Server::on(&url("verify-ca", "server")).report([node("a", 8, &[1])]);
    for refused in [url("verify-ca", "stranger"), url("verify-full", "server")] {
        assert!(matches!(Database::at(&refused).verify(), (2, text) if text.contains("certificate")));
    }
}
