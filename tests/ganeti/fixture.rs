//! Builds IAllocator requests whose nodes' free figures agree with their instances.

use serde_json::{Value, json};

use crate::program::{Maker, Scratch};

pub const GIB: i64 = 1024;
pub const TEMPLATES: [&str; 9] =
    ["drbd", "plain", "sharedfile", "rbd", "ext", "diskless", "file", "blockdev", "gluster"];

/// Objects are written in key order, so that is the order of the input.
#[derive(Clone)]
pub struct Cluster(pub Value);

pub fn spec(memory: i64, vcpus: i64, disk: i64, most_of_the_rest: i64) -> Value {
    json!({"memory-size": memory, "cpu-count": vcpus, "disk-size": disk, "disk-count": most_of_the_rest,
           "nic-count": most_of_the_rest, "spindle-use": most_of_the_rest})
}

pub fn instance(template: &str, memory: i64) -> Value {
    json!({"disk_template": template, "memory": memory, "vcpus": 1, "disk_space_total": 10 * GIB,
           "disks": [{"size": 10 * GIB, "spindles": 1}], "spindle_use": 1, "tags": [], "nics": []})
}

pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn allocate(name: &str, instance: Value) -> Value {
    let nodes = if instance["disk_template"] == "drbd" { 2 } else { 1 };
    with(instance, json!({"type": "allocate", "name": name, "required_nodes": nodes}))
}

pub fn evacuate(mode: &str, instances: &[&str]) -> Value {
    json!({"type": "node-evacuate", "evac_mode": mode, "instances": instances})
}

pub fn take(figure: &mut Value, amount: i64) {
    *figure = json!(figure.as_i64().unwrap() - amount);
}

impl Cluster {
    pub fn empty() -> Self {
        Self(json!({"version": 2, "cluster_tags": [], "enabled_hypervisors": ["xen-pvm"],
                    "nodegroups": {}, "nodes": {}, "instances": {}}))
    }

    /// One group, `g`, of nodes with this many GiB.
    pub fn of(nodes: &[(&str, i64)]) -> Self {
        Self::empty().group("g", nodes)
    }

    /// Each node has one MiB more than whole GiB, because Ganeti refuses an exact fit.
    pub fn group(mut self, name: &str, nodes: &[(&str, i64)]) -> Self {
        let policy = json!({"minmax": [{"min": spec(128, 1, 128, 0), "max": spec(16 * GIB, 8, 200 * GIB, 12)}],
                            "std": spec(GIB, 1, GIB, 1), "disk-templates": TEMPLATES,
                            "vcpu-ratio": 4.0, "spindle-ratio": 32.0});
        self.0["nodegroups"][format!("uuid-{name}")] =
            json!({"name": name, "alloc_policy": "preferred", "networks": [], "tags": [], "ipolicy": policy});
        for (node, gib) in nodes {
            self.0["nodes"][node] = json!({
                "group": format!("uuid-{name}"), "offline": false, "drained": false, "tags": [],
                "ndparams": {"exclusive_storage": false, "spindle_count": 2},
                "total_memory": gib * GIB + 1, "reserved_memory": 0, "free_memory": gib * GIB + 1,
                "total_disk": 300 * GIB, "free_disk": 300 * GIB, "total_cpus": 4, "reserved_cpus": 0,
                "total_spindles": 12, "free_spindles": 12});
        }
        self
    }

    pub fn runs(mut self, name: &str, nodes: &[&str], instance: Value) -> Self {
        let exists = instance["forthcoming"] != true;
        if exists && instance.get("admin_state").is_none_or(|state| state == "up") {
            take(&mut self.0["nodes"][nodes[0]]["free_memory"], instance["memory"].as_i64().unwrap());
        }
        let is_local = instance["disk_template"] == "drbd" || instance["disk_template"] == "plain";
        for node in nodes.iter().filter(|_| exists && is_local) {
            take(&mut self.0["nodes"][node]["free_disk"], instance["disk_space_total"].as_i64().unwrap());
            take(&mut self.0["nodes"][node]["free_spindles"], instance["disks"][0]["spindles"].as_i64().unwrap());
        }
        self.0["instances"][name] = with(instance, json!({"nodes": nodes}));
        self
    }

    pub fn set(mut self, pointer: &str, value: Value) -> Self {
        *self.0.pointer_mut(pointer).unwrap() = value;
        self
    }

    pub fn with_exclusive_storage(mut self) -> Self {
        for node in self.0["nodes"].as_object_mut().unwrap().values_mut() {
            node["ndparams"]["exclusive_storage"] = json!(true);
        }
        self
    }

    pub fn message(&self, request: &Value) -> String {
        with(self.0.clone(), json!({"request": request})).to_string()
    }

    /// A scratch folder with the request in `request.json`.
    pub fn stage(&self, request: &Value) -> Scratch {
        Scratch::with("request.json", self.message(request))
    }

    #[track_caller]
    pub fn ask(&self, request: &Value, flags: &str) -> Value {
        self.stage(request).run(Maker::Ours, &format!("hail request.json {flags}")).reply()
    }

    /// A scratch folder with the cluster in `request.json` and in the dump `start.pre-ialloc`.
    pub fn dumped(&self) -> Scratch {
        let scratch = self.stage(&evacuate("all", &[]));
        scratch.run(Maker::Ours, "hail request.json -S start").reply();
        scratch
    }
}
