//! Starts the real binary on loopback, and talks to it as a client would.

pub mod postgres;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    process::{Child, Command, ExitStatus},
    thread::sleep,
    time::{Duration, Instant},
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
    header::HeaderMap,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The binary, with none of the caller's settings.
pub fn plimsoll() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name == "DATABASE_URL" || name.to_string_lossy().starts_with("PLIMSOLL_")) {
        command.env_remove(name);
    }
    command
}

/// Waits for a condition that is bound to come. The limit is far beyond any machine's need, and only ends a hang.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "never saw: {what}");
        sleep(Duration::from_millis(20));
    }
}

pub fn client() -> reqwest::blocking::ClientBuilder {
    #[expect(deprecated, reason = "the same provider as the binary's")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().timeout(Duration::from_secs(120)).pool_idle_timeout(Duration::from_secs(1))
}

/// A client of one server. It outlives the process, so that a test can go on calling while it kills one.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub client: Client,
    pub token: Option<String>,
}

pub struct Server {
    pub api: Api,
    pub dir: TempDir,
    args: Vec<String>,
    process: Child,
}

impl std::ops::Deref for Server {
    type Target = Api;
    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Server {
    /// On an embedded store of its own.
    pub fn start() -> Self {
        Self::configured("", &["--database-url", "sqlite://plimsoll.db"])
    }

    pub fn on(database_url: &str) -> Self {
        Self::configured("", &["--database-url", database_url])
    }

    pub fn demo() -> Self {
        Self::configured("", &["--demo"])
    }

    /// With the text of a configuration file, and flags. Relative paths are in a folder of its own.
    pub fn configured(toml: &str, flags: &[&str]) -> Self {
        let server = Self::launch(toml, flags);
        server.wait_until_ready();
        server
    }

    /// The same, without waiting for more than its address.
    pub fn launch(toml: &str, flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("plimsoll.toml"), format!("data_dir = '.'\n{toml}")).unwrap();
        let args: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        let (process, url) = spawn(dir.path(), &args, "127.0.0.1:0");
        Self { api: Api { url, client: client().build().unwrap(), token: None }, dir, args, process }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// As with `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("kill")
                .args([&format!("-{name}"), &self.process.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.process.wait().unwrap()
    }

    /// Kills it, and starts it again on the same store. It has a new address afterwards.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.api.url) = spawn(self.dir.path(), &self.args, "127.0.0.1:0");
        self.wait_until_ready();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(dir: &Path, args: &[String], listen: &str) -> (Child, String) {
    let log = File::create(dir.join("log")).unwrap();
    let mut command = plimsoll();
    command
        .args(["serve", "--config", "plimsoll.toml", "--listen", listen])
        .args(args)
        .current_dir(dir)
        .env("TMPDIR", dir);
    let mut process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let url = eventually("the server's address", || {
        let text = fs::read_to_string(dir.join("log")).unwrap();
        assert!(process.try_wait().unwrap().is_none(), "the server stopped: {text}");
        text.lines().find_map(|line| Some(serde_json::from_str::<Value>(line).ok()?["address"].as_str()?.to_owned()))
    });
    (process, url)
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string, if the reply is not JSON.
    pub body: Value,
}

impl Reply {
    pub fn of(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text()?;
        Ok(Self { status, headers, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.600}", self.body.to_string());
        self.body
    }

    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.body["code"].as_str()), (status, Some(code)), "{:.600}", self.body.to_string());
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.body
    }
}

impl Api {
    pub fn wait_until_ready(&self) {
        eventually("readiness", || Reply::of(self.request("GET", "/readyz")).ok().filter(|reply| reply.status == 200));
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request =
            self.client.request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        Reply::of(self.request(method, path).json(&body)).unwrap()
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::of(self.request("GET", path)).unwrap()
    }

    pub fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request("DELETE", path)).unwrap()
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, body)
    }

    pub fn post_once(&self, path: &str, key: &str, body: Value) -> Reply {
        Reply::of(self.request("POST", path).header("Idempotency-Key", key).json(&body)).unwrap()
    }

    /// Reports the nodes of cluster `c`.
    #[track_caller]
    pub fn report(&self, nodes: impl IntoIterator<Item = Value>) -> Value {
        self.post("/v1/usage-reports", json!({"clusterId": "c", "nodes": Vec::from_iter(nodes)})).expect(200)
    }

    #[track_caller]
    pub fn set_policy(&self, policy: Value) -> Value {
        self.call("PUT", "/v1/clusters/c/policy", policy).expect(200)
    }

    /// Asks for one workload in cluster `c`.
    pub fn place(&self, workload: Value) -> Reply {
        self.post("/v1/allocations", json!({"cluster": "c", "workloads": [workload]}))
    }

    /// The workloads of cluster `c` by name, each with its `node`, once the verifier has passed the snapshot.
    #[track_caller]
    pub fn verified(&self) -> BTreeMap<String, Value> {
        verified(&self.get("/v1/clusters/c/snapshot").expect(200))
    }
}

#[track_caller]
pub fn verified(snapshot: &Value) -> BTreeMap<String, Value> {
    assert_eq!(plimsoll::audit(&snapshot.to_string()).unwrap(), Vec::<String>::new());
    let mut workloads = BTreeMap::new();
    for node in snapshot["nodes"].as_array().unwrap() {
        for workload in node["workloads"].as_array().unwrap() {
            workloads.insert(
                workload["name"].as_str().unwrap().to_owned(),
                with(workload.clone(), json!({"node": node["name"]})),
            );
        }
    }
    workloads
}

/// An object with more fields.
pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// A workload that needs only memory.
pub fn work(name: &str, memory: u64) -> Value {
    with(sized(memory), json!({"name": name}))
}

/// The same without a name.
pub fn sized(memory: u64) -> Value {
    json!({"resources": {"memory": memory}})
}

/// A node with only memory, and workloads of these sizes, which on node `a` are named `a0`, `a1`, ...
pub fn node(name: &str, memory: u64, sizes: &[u64]) -> Value {
    node_with(name, memory, sizes.iter().enumerate().map(|(index, size)| work(&format!("{name}{index}"), *size)))
}

pub fn node_with(name: &str, memory: u64, workloads: impl IntoIterator<Item = Value>) -> Value {
    json!({"name": name, "capacity": {"memory": memory}, "workloads": Vec::from_iter(workloads)})
}

pub fn kubernetes_setting(name: &str) -> String {
    std::env::var(format!("PLIMSOLL_TEST_KUBERNETES_{name}")).expect("scripts/kubernetes.sh sets this")
}

/// The API server that `scripts/kubernetes.sh` has started.
pub fn kubernetes() -> Api {
    let certificate = reqwest::Certificate::from_pem(&std::fs::read(kubernetes_setting("CERT")).unwrap()).unwrap();
    let client = client().tls_certs_only([certificate]).build().unwrap();
    Api { url: format!("https://{}", kubernetes_setting("ADDRESS")), client, token: Some(kubernetes_setting("TOKEN")) }
}
