//! Stands in for all kubelets: on a node that is up, a bound pod becomes ready and a stopping one goes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufRead, BufReader},
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::Api;

#[derive(Clone, Debug)]
pub struct Pod {
    pub path: String,
    pub uid: String,
    /// Its label `app`, or its component in the chart.
    pub app: String,
    pub image: String,
    pub node: Option<String>,
    pub is_running: bool,
    pub is_stopping: bool,
    /// Its node is down.
    pub is_lost: bool,
    /// What the scheduler said when it found no node.
    pub why_pending: Option<String>,
}

#[derive(Default)]
struct State {
    pods: BTreeMap<String, Pod>,
    down: BTreeSet<String>,
}

#[derive(Default)]
pub struct Kubelets(Arc<Mutex<State>>);

impl Pod {
    fn of(pod: &Value) -> Self {
        let (metadata, text) = (&pod["metadata"], |value: &Value| value.as_str().map(String::from));
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| text(&metadata[key]).unwrap());
        let is_stopping = !metadata["deletionTimestamp"].is_null();
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        Self {
            path: format!("/api/v1/namespaces/{namespace}/pods/{name}"),
            uid,
            app: text(&metadata["labels"]["app"])
                .or(text(&metadata["labels"]["app.kubernetes.io/component"]))
                .unwrap_or(name),
            image: text(&pod["spec"]["containers"][0]["image"]).unwrap(),
            node: text(&pod["spec"]["nodeName"]),
            is_running: pod["status"]["phase"] == "Running" && !is_stopping,
            is_stopping,
            is_lost: false,
            why_pending: conditions.find(|it| it["reason"] == "Unschedulable").and_then(|it| text(&it["message"])),
        }
    }

    /// The pod may have gone meanwhile, so the replies do not matter.
    fn tend(&self, api: &Api) {
        if self.is_stopping {
            api.call("DELETE", &self.path, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}}));
        } else if !self.is_running {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            super::patch(
                api,
                &format!("{}/status", self.path),
                json!({"metadata": {"uid": self.uid}, "status": status}),
            );
        }
    }
}

impl Kubelets {
    /// They work until they are dropped.
    pub fn start(&self, api: &Api) {
        let (api, state) = (api.clone(), Arc::downgrade(&self.0));
        std::thread::spawn(move || {
            let request = api.request("GET", "/api/v1/pods?watch=true&timeoutSeconds=86400");
            let stream = request.timeout(Duration::from_secs(86_400)).send().unwrap();
            for line in BufReader::new(stream).lines().map_while(Result::ok) {
                let (event, Some(state)) = (serde_json::from_str::<Value>(&line).unwrap(), state.upgrade()) else {
                    return;
                };
                let (pod, mut state) = (Pod::of(&event["object"]), state.lock().unwrap());
                if event["type"] == "DELETED" {
                    state.pods.remove(&pod.uid);
                    continue;
                }
                let is_tended = pod.node.as_ref().is_some_and(|node| !state.down.contains(node));
                state.pods.insert(pod.uid.clone(), pod.clone());
                drop(state);
                if is_tended {
                    pod.tend(&api);
                }
            }
        });
    }

    pub fn pods(&self) -> Vec<Pod> {
        let state = self.0.lock().unwrap();
        let pods = state.pods.values().map(|pod| {
            let is_lost = pod.node.as_ref().is_some_and(|node| state.down.contains(node));
            Pod { is_lost, is_running: pod.is_running && !is_lost, ..pod.clone() }
        });
        pods.collect()
    }

    pub(super) fn set_up(&self, api: &Api, node: &str, is_up: bool) {
        if !is_up {
            self.0.lock().unwrap().down.insert(node.into());
            return;
        }
        self.0.lock().unwrap().down.remove(node);
        self.pods().iter().filter(|pod| pod.node.as_deref() == Some(node)).for_each(|pod| pod.tend(api));
    }

    pub(super) fn revive_all(&self) {
        self.0.lock().unwrap().down.clear();
    }
}
