//! The synthetic fleet that all benchmarks use: five classes of node, and 72 sizes of workload of which a node
//! holds about 18.

use std::time::Duration;

use cpu_time::ThreadTime;
use fastrand::Rng;
use plimsoll::{Allocation, Allocator, PlaceRequest};
use serde_json::{Value, json};

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Cores, gibibytes of memory and gibibytes of disk.
type Size = [u64; 3];

const NODE_CLASSES: [Size; 5] = [[64, 256, 2000], [96, 384, 3000], [96, 768, 3000], [128, 512, 4000], [128, 768, 6000]];
const NODES_PER_RACK: usize = 40;
const ZONES: usize = 3;
const SERVICES: usize = 5_000;

#[derive(Clone, Copy)]
pub struct Setup {
    pub nodes: usize,
    /// `node`, `rack`, `zone` or `none`.
    pub domain: &'static str,
    pub strategy: &'static str,
    pub mix: Mix,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    Plain,
    /// One workload in ten is mirrored, one has a selector, and one has anti-affinity.
    Mixed,
    /// One in nine is spread over the zones, one has a host port, and one has a GPU or a share of one.
    Ruled,
}

impl Setup {
    pub const STANDARD: Self = Self { nodes: 10_000, domain: "node", strategy: "balanced", mix: Mix::Plain };

    pub fn name(self) -> String {
        let mix = ["", "/mixed", "/ruled"][self.mix as usize];
        format!("{}/{}/{}{mix}", self.nodes, self.domain, self.strategy)
    }

    /// Each size of fleet and kind of domain, with each strategy and with mixed workloads.
    pub fn all() -> Vec<Self> {
        let plain = ["balanced", "packed", "distributed"].map(|strategy| (strategy, Mix::Plain));
        let kinds = [&plain[..], &[("balanced", Mix::Mixed), ("balanced", Mix::Ruled)]].concat();
        let mut all = Vec::new();
        for nodes in [1_000, 10_000, 100_000] {
            for domain in ["node", "rack", "zone"] {
                all.extend(kinds.iter().map(|&(strategy, mix)| Self { nodes, domain, strategy, mix }));
            }
        }
        all
    }

    fn sizes(self) -> Vec<Size> {
        let mut rng = Rng::with_seed(1);
        (0..self.nodes).map(|_| NODE_CLASSES[rng.u32(..5) as usize]).collect()
    }

    fn domain_of(self, node: usize) -> usize {
        match self.domain {
            "rack" => node / NODES_PER_RACK,
            "zone" => node / NODES_PER_RACK % ZONES,
            _ => node,
        }
    }

    /// The usage report of cluster `c`, with each node's workloads from `workloads`.
    pub fn report(self, mut workloads: impl FnMut(usize, Size) -> Vec<Value>) -> String {
        let nodes = self.sizes().into_iter().enumerate().map(|(index, size)| {
            let rack = index / NODES_PER_RACK;
            let labels = json!({"rack": format!("r{rack}"), "zone": format!("z{}", rack % ZONES), "ssd": (index % 3 == 0).to_string()});
            let mut capacity = resources(size);
            if self.mix == Mix::Ruled {
                capacity["gpu"] = json!(size[0] / 16);
            }
            json!({"name": format!("n{index}"), "labels": labels, "capacity": capacity, "workloads": workloads(index, size)})
                .to_string()
        });
        let policy = json!({"failureDomain": self.domain, "strategy": self.strategy, "staleAfterSeconds": 0});
        format!(r#"{{"clusterId": "c", "policy": {policy}, "nodes": [{}]}}"#, nodes.collect::<Vec<_>>().join(","))
    }

    /// With 15 running workloads on each node, which take about half of it.
    pub fn running_report(self) -> String {
        let mut rng = Rng::with_seed(2);
        self.report(|node, [cores, ..]| {
            let mut size = || {
                let cpu = 1 + rng.u64(..cores / 16);
                [cpu, cpu * rng.u64(2..6), 20 * rng.u64(1..5)]
            };
            (0..15).map(|index| json!({"name": format!("w{node}-{index}"), "queue": format!("q{index}"), "resources": resources(size())})).collect()
        })
    }

    /// With `each` warm servers on each node, in four fleets.
    pub fn server_report(self, each: usize) -> String {
        self.report(|node, _| {
            let server = |index| {
                let labels = json!({"fleet": format!("f{}", index % 4)});
                json!({"name": format!("s{node}-{index}"), "recovery": "none", "resources": {"cpu": 1}, "labels": labels, "server": {"state": "Ready"}})
            };
            (0..each).map(server).collect()
        })
    }

    /// Capacity less the largest domain's.
    fn bound(self) -> Size {
        let (mut total, mut domains) = ([0; 3], vec![[0; 3]; self.nodes]);
        for (node, size) in self.sizes().into_iter().enumerate() {
            for resource in 0..3 {
                total[resource] += size[resource];
                domains[self.domain_of(node)][resource] += size[resource];
            }
        }
        let lost =
            |resource: usize| domains.iter().map(|domain| domain[resource]).max().filter(|_| self.domain != "none");
        std::array::from_fn(|resource| total[resource] - lost(resource).unwrap_or(0))
    }
}

fn resources([cpu, memory, disk]: Size) -> Value {
    json!({"cpu": cpu, "memory": format!("{memory}Gi"), "disk": format!("{disk}Gi")})
}

/// An allocator that is offered a seeded stream of single workloads.
pub struct Fill {
    pub allocator: Allocator,
    setup: Setup,
    rng: Rng,
    plain: Vec<(Size, PlaceRequest)>,
    bound: Size,
    used: Size,
    offered: Size,
    live: Vec<(Allocation, Size)>,
}

impl Fill {
    pub fn new(setup: Setup) -> Self {
        let mut allocator = Allocator::new();
        allocator.report(&setup.report(|_, _| Vec::new())).unwrap();
        let sizes = [1, 2, 3, 4, 8, 16].into_iter().flat_map(|cpu| {
            [2, 4, 6, 8].into_iter().flat_map(move |ratio| [20, 80, 200].map(|disk| [cpu, cpu * ratio, disk]))
        });
        let plain = sizes.map(|size| (size, request(size, json!({})))).collect();
        Self {
            allocator,
            setup,
            rng: Rng::with_seed(3),
            plain,
            bound: setup.bound(),
            used: [0; 3],
            offered: [0; 3],
            live: Vec::new(),
        }
    }

    pub fn to(setup: Setup, level: f64) -> Self {
        let mut fill = Self::new(setup);
        while fill.level() < level && !fill.is_over() {
            fill.offer();
        }
        fill
    }

    /// The fullest resource's use over the N+1 bound.
    pub fn level(&self) -> f64 {
        self.share_of_bound(self.used)
    }

    /// A fill ends once 115% of the bound has been offered.
    pub fn is_over(&self) -> bool {
        self.share_of_bound(self.offered) >= 1.15
    }

    pub fn workloads(&self) -> usize {
        self.live.len()
    }

    /// Returns the thread's CPU time for the placement, and whether it was accepted.
    pub fn offer(&mut self) -> (Duration, bool) {
        let kind = self.rng.u32(..72) as usize;
        let fields = self.special_fields();
        let (size, plain) = &self.plain[kind];
        let special = fields.map(|fields| request(*size, fields));
        let started = ThreadTime::now();
        let result = self.allocator.place(special.as_ref().unwrap_or(plain));
        let (elapsed, is_placed) = (started.elapsed(), result.is_ok());
        for (resource, amount) in size.iter().enumerate() {
            self.offered[resource] += amount;
            self.used[resource] += amount * u64::from(is_placed);
        }
        self.live.extend(result.ok().map(|allocation| (allocation, *size)));
        (elapsed, is_placed)
    }

    fn special_fields(&mut self) -> Option<Value> {
        let (rng, services) = (&mut self.rng, SERVICES * self.setup.nodes / 10_000);
        Some(match self.setup.mix {
            Mix::Plain => return None,
            Mix::Mixed => match rng.u32(..10) {
                0 => json!({"recovery": "mirrored"}),
                1 => json!({"nodeSelector": {"ssd": "true"}}),
                2 => json!({"antiAffinity": [{"key": format!("s{}", rng.usize(..services)), "topologyKey": "rack"}]}),
                _ => return None,
            },
            Mix::Ruled => match rng.u32(..9) {
                0 => {
                    let labels = json!({"app": format!("s{}", rng.usize(..services / 5))});
                    let selector = json!({"matchLabels": labels});
                    let spread = json!({"labelSelector": selector, "topologyKey": "zone", "maxSkew": 1, "nodeTaintsPolicy": "Honor"});
                    json!({"labels": labels, "scheduling": {"topologySpreadConstraints": [spread]}})
                }
                1 => json!({"scheduling": {"hostPorts": [{"port": 8000 + rng.u32(..100)}]}}),
                2 => json!({"resources": {"gpu": (["250m", "500m", "1"][rng.usize(..3)])}}),
                _ => return None,
            },
        })
    }

    /// Releases random workloads until the fill is below `level`, and makes one offer.
    pub fn churn(&mut self, level: f64) -> (Duration, bool) {
        while self.level() >= level {
            self.release_one();
        }
        self.offer()
    }

    pub fn release_one(&mut self) {
        let (allocation, size) = self.live.swap_remove(self.rng.usize(..self.live.len()));
        self.allocator.release(allocation.id()).unwrap();
        self.used.iter_mut().zip(size).for_each(|(used, amount)| *used -= amount);
    }

    fn share_of_bound(&self, size: Size) -> f64 {
        size.iter().zip(self.bound).map(|(amount, bound)| *amount as f64 / bound as f64).fold(0.0, f64::max)
    }
}

fn request(size: Size, mut fields: Value) -> PlaceRequest {
    for (name, amount) in resources(size).as_object().unwrap() {
        fields["resources"][name] = amount.clone();
    }
    PlaceRequest::from_json(&json!({"cluster": "c", "workloads": [fields]}).to_string()).unwrap()
}

/// Durations, for a table.
#[derive(Default)]
pub struct Times(pub Vec<Duration>);

impl Times {
    pub fn mean(&self) -> Duration {
        self.0.iter().sum::<Duration>() / self.0.len().max(1) as u32
    }

    pub fn percentile(&mut self, percent: usize) -> Duration {
        self.0.sort_unstable();
        self.0.get((self.0.len() * percent / 100).min(self.0.len().saturating_sub(1))).copied().unwrap_or_default()
    }
}

/// The words on the command line, which pick the rows to run. Cargo adds a flag of its own.
pub fn is_selected(name: &str) -> bool {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    words.is_empty() || words.iter().any(|word| format!("/{name}/").contains(&format!("/{word}/")))
}
