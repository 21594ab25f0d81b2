//! The chart, installed by Helm. Its containers run as processes, with the arguments, variables, files and service
//! account that the API server has for them. Only paths, addresses and the host's name are this machine's.

use std::{fs, net::TcpListener, path::Path, process::Command, time::Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, evicted_after, kubeconfig, unhurried};
use crate::support::{self, Api, Reply, eventually, kubernetes_setting as setting, with};

pub const NAMESPACE: &str = "ops";
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/chart");

pub struct Release {
    kubernetes: Api,
    dir: TempDir,
    /// The chart's ports, each with the one that stands for it.
    ports: [(u64, u16); 3],
    /// The name of the scheduler's pod.
    host: String,
    /// Whether that is not the machine's name, which takes a UTS namespace.
    is_renamed: bool,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Below the range that the kernel hands to outgoing connections, so that it is still free after a restart.
fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(30_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

impl Release {
    pub fn install(values: Value) -> Self {
        let host = String::from_utf8(Command::new("uname").arg("-n").output().unwrap().stdout).unwrap().trim().into();
        let (kubernetes, ports) = (support::kubernetes(), [8080, 8888, 8889].map(|port| (port, free_port())));
        let release = Self { kubernetes, dir: tempfile::tempdir().unwrap(), ports, host, is_renamed: false };
        let volume = json!({
            "capacity": {"storage": "2Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": "/data"},
            "claimRef": {"namespace": NAMESPACE, "name": "plimsoll"},
        });
        release.kubernetes.post("/api/v1/persistentvolumes", json!({"metadata": {"name": "plimsoll"}, "spec": volume}));
        // Pods that break the strictest standard are then refused.
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        release.kubernetes.post("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE, "labels": labels}}));
        release.upgrade(values);
        release
    }

    /// Another pod of each Deployment, on a host of its own, with the same server.
    pub fn replica(&self, host: &str) -> Self {
        let ports = [self.ports[0], (8888, free_port()), (8889, free_port())];
        Self {
            kubernetes: self.kubernetes.clone(),
            dir: tempfile::tempdir().unwrap(),
            ports,
            host: host.into(),
            is_renamed: true,
        }
    }

    pub fn upgrade(&self, values: Value) {
        let soon = json!({"tolerations": evicted_after(0)});
        let base =
            json!({"server": soon, "extender": with(soon.clone(), json!({"scheduler": {"config": unhurried()}}))});
        let files = [("base", base.to_string()), ("own", values.to_string()), ("admin", kubeconfig(&setting("TOKEN")))];
        files.iter().for_each(|(name, text)| fs::write(self.dir.path().join(name), text).unwrap());
        let mut helm = Command::new("helm");
        helm.args([
            "upgrade",
            "--install",
            "plimsoll",
            CHART,
            "-n",
            NAMESPACE,
            "--kubeconfig=admin",
            "-f=base",
            "-f=own",
        ]);
        let output = helm
            .current_dir(self.dir.path())
            .env("HOME", self.dir.path())
            .env("NO_PROXY", "127.0.0.1")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn object(&self, kind: &str, name: &str) -> Value {
        self.kubernetes.get(&format!("/api/v1/namespaces/{NAMESPACE}/{kind}/{name}")).expect(200)
    }

    fn secret(&self, name: &str, key: &str) -> String {
        let bytes: k8s_openapi::ByteString =
            serde_json::from_value(self.object("secrets", name)["data"][key].take()).unwrap();
        String::from_utf8(bytes.0).unwrap()
    }

    pub fn token(&self, name: &str) -> String {
        self.secret("plimsoll-tokens", name)
    }

    pub fn account_token(&self, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        text(&self.kubernetes.post(&path, request).expect(201)["status"]["token"]).into()
    }

    /// With no token.
    pub fn at(&self, port: u64) -> Api {
        let (_, own) = self.ports.iter().find(|(given, _)| *given == port).unwrap();
        Api { url: format!("http://127.0.0.1:{own}"), client: support::client().build().unwrap(), token: None }
    }

    pub fn server(&self) -> Api {
        self.at(8080).with_token(&self.token("admin"))
    }

    /// One of the extender's, without its prefix.
    pub fn metric(&self, series: &str) -> f64 {
        let page = self.at(8889).get("/metrics").expect(200);
        let value = text(&page).lines().find_map(|line| line.strip_prefix(&format!("plimsoll_extender_{series} ")));
        value.unwrap_or_else(|| panic!("there is no {series}")).parse().unwrap()
    }

    pub fn decisions(&self, outcome: &str) -> f64 {
        self.metric(&format!("decisions_total{{outcome=\"{outcome}\"}}"))
    }

    /// The verdict, and who is said to choose nodes after a loss.
    pub fn standing(&self) -> [String; 2] {
        let server = self.server();
        let [cluster, snapshot] =
            ["", "/snapshot"].map(|part| server.get(&format!("/v1/clusters/kubernetes{part}")).body);
        [cluster["verdict"].as_str().unwrap_or("none"), snapshot["recoveryBy"].as_str().unwrap_or("plan")]
            .map(String::from)
    }

    #[track_caller]
    pub fn wait_until_safe(&self) {
        let (started, mut has_told) = (Instant::now(), false);
        eventually("a safe cluster that recovers by plan", || {
            if started.elapsed().as_secs() > 10 && !std::mem::replace(&mut has_told, true) {
                eprintln!("still not safe: {}", self.server().get("/v1/clusters/kubernetes/redundancy").body);
            }
            (self.standing() == ["safe", "plan"]).then_some(())
        });
    }

    /// As if the server had never heard of the cluster, and the scheduler's pod were new.
    pub fn forget_cluster(&self) {
        self.server().delete("/v1/clusters/kubernetes");
        _ = fs::remove_dir_all(self.dir.path().join("plan"));
    }

    pub fn has_plan(&self) -> bool {
        self.dir.path().join("plan/plan.json").exists()
    }

    fn localise(&self, text: &str) -> String {
        let text = text.replace("0.0.0.0:", "127.0.0.1:").replace(&format!("plimsoll.{NAMESPACE}.svc:"), "127.0.0.1:");
        self.ports
            .iter()
            .fold(text, |text, (given, own)| text.replace(&format!("127.0.0.1:{given}"), &format!("127.0.0.1:{own}")))
    }

    fn fill(&self, volume: &Value, folder: &Path, kubeconfig: &Path) {
        fs::create_dir_all(folder).unwrap();
        for item in items(&volume["secret"]["items"]) {
            let content = self.secret(text(&volume["secret"]["secretName"]), text(&item["key"]));
            fs::write(folder.join(text(&item["path"])), content).unwrap();
        }
        if let Some(name) = volume["configMap"]["name"].as_str() {
            for (file, content) in self.object("configmaps", name)["data"].as_object().unwrap() {
                // Outside a pod, a scheduler has to be told where its service account is.
                let mut config: Value = serde_saphyr::from_str(&self.localise(text(content))).unwrap();
                config["clientConnection"]["kubeconfig"] = json!(kubeconfig);
                fs::write(folder.join(file), config.to_string()).unwrap();
            }
        }
    }

    /// Starts a container, and waits for its startup and readiness probes.
    pub fn run(&self, name: &str) -> Process {
        let deployments = self.kubernetes.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments")).expect(200);
        let pods = items(&deployments["items"]).map(|deployment| &deployment["spec"]["template"]["spec"]);
        let mut containers = pods
            .flat_map(|pod| items(&pod["initContainers"]).chain(items(&pod["containers"])).map(move |it| (pod, it)));
        let (pod, container) = containers.find(|(_, container)| container["name"] == name).unwrap();
        let credentials = self.dir.path().join(format!("{name}.kubeconfig"));
        if let Some(account) = pod["serviceAccountName"].as_str() {
            fs::write(&credentials, kubeconfig(&self.account_token(account))).unwrap();
        }
        let mut words = Vec::from_iter(
            items(&container["command"]).chain(items(&container["args"])).map(|it| self.localise(text(it))),
        );
        for mount in items(&container["volumeMounts"]) {
            let folder = self.dir.path().join(text(&mount["name"]));
            self.fill(items(&pod["volumes"]).find(|it| it["name"] == mount["name"]).unwrap(), &folder, &credentials);
            if mount["mountPath"] != "/tmp" {
                words
                    .iter_mut()
                    .for_each(|word| *word = word.replace(text(&mount["mountPath"]), folder.to_str().unwrap()));
            }
        }
        let variables = Vec::from_iter(items(&container["env"]).map(|variable| {
            let source = &variable["valueFrom"];
            let value = match (variable["value"].as_str(), &source["secretKeyRef"]) {
                (Some(value), _) => self.localise(value),
                (None, _) if source["fieldRef"]["fieldPath"] == "metadata.name" => self.host.clone(),
                (None, secret) => self.secret(text(&secret["name"]), text(&secret["key"])),
            };
            words.iter_mut().for_each(|word| *word = word.replace(&format!("$({})", text(&variable["name"])), &value));
            (text(&variable["name"]), value)
        }));
        if container["command"].is_null() {
            words.insert(0, std::env::var("PLIMSOLL_DRILL_BINARY").unwrap_or(env!("CARGO_BIN_EXE_plimsoll").into()));
        } else if self.is_renamed {
            let rename =
                ["unshare", "--map-root-user", "--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#, &self.host];
            words.splice(..0, rename.map(String::from));
        }
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "RUST_LOG"));
        command.envs(variables).env("KUBECONFIG", credentials);
        let mut process = Process::start(command, self.dir.path().join(format!("{name}.log")));
        for probe in
            ["startupProbe", "readinessProbe"].map(|kind| &container[kind]["httpGet"]).iter().filter(|it| !it.is_null())
        {
            let port = items(&container["ports"]).find(|port| port["name"] == probe["port"]).unwrap();
            let api = self.at(port["containerPort"].as_u64().unwrap());
            eventually("a probe's success", || {
                assert!(!process.has_ended(), "{name} has stopped");
                Reply::of(api.request("GET", text(&probe["path"]))).ok().filter(|reply| reply.status == 200)
            });
        }
        process
    }
}
