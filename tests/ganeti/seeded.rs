//! Small random clusters and requests: every template, and now and then each feature that changes an answer.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{Cluster, GIB, TEMPLATES, allocate, evacuate, instance, spec, take, with};

pub struct Dice {
    pub rng: Rng,
    templates: Vec<&'static str>,
    /// Whether tags, stopped instances, dead nodes and the like occur.
    is_rich: bool,
    pub has_forthcoming: bool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let templates = match seed % 5 {
            0 => TEMPLATES.to_vec(),
            1 => TEMPLATES[..3].to_vec(),
            single => vec![TEMPLATES[single as usize - 2]],
        };
        Self { is_rich: rng.f64() < 0.6, rng, templates, has_forthcoming: true }
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    fn rarely(&mut self, chance: f64) -> bool {
        self.is_rich && self.rng.f64() < chance
    }

    /// Each flag, with its chance.
    pub fn flags(&mut self, flags: &[(&str, f64)]) -> String {
        flags.iter().filter(|(_, chance)| self.rng.f64() < *chance).map(|(flag, _)| format!(" {flag}")).collect()
    }

    pub fn instance(&mut self) -> Value {
        let (template, disk) = (self.pick(&self.templates.clone()), self.pick(&[1, 10, 30]) * GIB);
        let mut tags = vec![format!("service:{}", self.rng.u8(..3)), format!("rack:{}", self.rng.u8(..3))];
        tags.retain(|_| self.rarely(0.25));
        let details = json!({
            "vcpus": self.rng.u8(1..5), "spindle_use": self.rng.u8(1..3), "tags": tags,
            "disk_space_total": disk + if template == "drbd" { 128 } else { 0 },
            "disks": [{"size": disk, "spindles": self.rng.u8(1..3)}],
            "nics": [{"network": self.rarely(0.1).then_some("blue")}],
            "forthcoming": self.rarely(0.05) && self.has_forthcoming,
        });
        with(instance(template, self.pick(&[512, 1024, 2048, 3072, 4096, 6000])), details)
    }

    pub fn cluster(&mut self) -> Cluster {
        let mut cluster = Cluster::empty();
        cluster.0["cluster_tags"] = json!([
            "htools:iextags:service",
            "htools:nlocation:rack",
            "htools:desiredlocation:rack",
            "htools:migration:kernel",
            "htools:allowmigration:kernel:0::kernel:1"
        ]);
        for group in 0..self.pick(&[1, 1, 2, 3]) {
            cluster = self.add_group(cluster, &format!("g{group}"));
        }
        if self.rarely(0.15) { cluster.with_exclusive_storage() } else { cluster }
    }

    fn add_group(&mut self, cluster: Cluster, name: &str) -> Cluster {
        let names: Vec<_> = (0..self.rng.usize(3..6)).map(|index| format!("{name}n{index}")).collect();
        let mut nodes: Vec<_> = names.iter().map(String::as_str).collect();
        let sizes: Vec<_> = nodes.iter().map(|node| (*node, self.pick(&[12, 16, 24]))).collect();
        let mut cluster = cluster.group(name, &sizes);
        let group = &mut cluster.0["nodegroups"][format!("uuid-{name}")];
        group["networks"] = if self.rng.f64() < 0.7 { json!(["blue"]) } else { json!([]) };
        group["ipolicy"]["vcpu-ratio"] = json!(self.pick(&[1.5, 2.0, 4.0]));
        group["ipolicy"]["spindle-ratio"] = json!(self.pick(&[4.0, 32.0]));
        if self.rarely(0.2) {
            group["alloc_policy"] = json!(self.pick(&["last_resort", "unallocable"]));
        }
        if self.rarely(0.3) {
            let larger = json!({"min": spec(2 * GIB, 1, 20 * GIB, 1), "max": spec(20 * GIB, 8, 300 * GIB, 12)});
            group["ipolicy"]["minmax"].as_array_mut().unwrap().push(larger);
        }
        let has_kernels = self.rarely(0.2);
        nodes.iter().for_each(|node| self.vary_node(&mut cluster.0["nodes"][node], has_kernels));
        for index in 0..self.rng.usize(1..=3 * nodes.len()) {
            let mut instance = self.instance();
            if self.rarely(0.15) {
                instance["admin_state"] = json!(self.pick(&["down", "offline"]));
            }
            self.rng.shuffle(&mut nodes);
            let free = cluster.0["nodes"][nodes[0]]["free_memory"].as_i64().unwrap();
            if index == 0 || free > instance["memory"].as_i64().unwrap() + 3 * GIB {
                let count = if instance["disk_template"] == "drbd" { 2 } else { 1 };
                cluster = cluster.runs(&format!("{name}i{index:02}"), &nodes[..count], instance);
            }
        }
        cluster
    }

    /// No two nodes are quite alike, so that scores seldom tie.
    fn vary_node(&mut self, node: &mut Value, has_kernels: bool) {
        let (less_memory, less_disk, host) = (self.rng.i64(0..500), self.rng.i64(0..100_000), self.pick(&[0, 512]));
        let unexplained = if self.rarely(0.3) { self.rng.i64(-300..900) } else { 0 };
        take(&mut node["total_memory"], less_memory);
        take(&mut node["free_memory"], less_memory + host + unexplained);
        take(&mut node["total_disk"], less_disk);
        take(&mut node["free_disk"], less_disk);
        let mut tags = vec![format!("rack:{}", self.rng.u8(..3))];
        tags.extend(has_kernels.then(|| format!("kernel:{}", self.rng.u8(..2))));
        let details = json!({"reserved_memory": host, "total_cpus": self.pick(&[4, 8, 12]), "tags": tags,
                             "reserved_cpus": self.rng.u8(..2), "offline": self.rarely(0.04), "drained": self.rarely(0.06)});
        *node = with(node.take(), details);
    }

    /// An evacuation may take its node out of service.
    pub fn request(&mut self, cluster: &mut Cluster) -> Value {
        let instances = cluster.0["instances"].as_object().unwrap().clone();
        let name = self.pick(&instances.keys().collect::<Vec<_>>());
        let nodes = |name: &str| instances[name]["nodes"].as_array().unwrap();
        let (primary, last) = (&nodes(name)[0], nodes(name).last().unwrap());
        let those = |is_chosen: &dyn Fn(&[Value]) -> bool| {
            instances.keys().map(String::as_str).filter(|name| is_chosen(nodes(name))).collect::<Vec<_>>()
        };
        let group = self.rarely(0.2).then_some("g0");
        match self.rng.u8(..10) {
            0..4 => with(allocate("new", self.instance()), json!({"group_name": group})),
            4 => {
                let orders = ["x", "y", "z"].map(|name| allocate(name, self.instance()));
                json!({"type": "multi-allocate", "instances": orders, "group_name": group})
            }
            5 => json!({"type": "relocate", "name": name, "required_nodes": 1, "relocate_from": [last]}),
            6 => json!({"type": "allocate-secondary", "name": name}),
            7 => json!({"type": "change-group", "instances": those(&|on| on[0] == *primary), "target_groups": []}),
            _ => {
                if self.rng.bool() {
                    cluster.0["nodes"][last.as_str().unwrap()][self.pick(&["drained", "offline"])] = json!(true);
                }
                match self.rng.u8(..3) {
                    0 => evacuate("primary-only", &those(&|on| on[0] == *last)),
                    1 => evacuate("secondary-only", &those(&|on| on.get(1) == Some(last))),
                    _ => evacuate("all", &those(&|on| on.contains(last))),
                }
            }
        }
    }
}
