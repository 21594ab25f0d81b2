//! The made-up fleet of `serve --demo`. It is the same at every start, so that the examples in the docs hold.

use std::error::Error;

use serde_json::{Value, json};

use crate::{
    model::{DEFAULT, Name, Policy},
    pool::Sight,
    service::{Service, Target},
    wire::{self, QueueRequest, UsageReport},
};

/// A name, a queue, cores and gibibytes.
type Kind = (&'static str, &'static str, u32, u32);

/// The pool with GPUs, and with a cluster in each verdict but `safe`.
const LABS: &str = "labs";

const LONDON: [Kind; 7] = [
    ("storefront", "shop", 2, 4),
    ("checkout", "shop", 2, 8),
    ("catalogue", "shop", 1, 4),
    ("indexer", "search", 4, 16),
    ("query", "search", 2, 8),
    ("etl", "analytics", 4, 16),
    ("training", "analytics", 6, 32),
];

pub async fn fill(service: &Service) -> Result<(), Box<dyn Error>> {
    let queues = [
        ("retail", json!({"weight": 3, "max": {"cpu": 480, "memory": "2Ti"}})),
        ("shop", json!({"parent": "retail", "weight": 2})),
        ("search", json!({"parent": "retail", "weight": 1, "max": {"cpu": 200}})),
        ("analytics", json!({"weight": 2, "max": {"cpu": 320, "memory": "1536Gi"}})),
        ("games", json!({"weight": 1})),
    ];
    for (name, settings) in queues {
        let settings = read::<QueueRequest>(&settings)?.into_model()?;
        service.put_queue(DEFAULT, Name::new_static(name), settings).await?;
    }
    let settings =
        [("research", json!({"weight": 2, "min": {"gpu": 4}, "max": {"gpu": 10}})), ("spot", json!({"weight": 1}))];
    for (name, settings) in settings {
        let settings = read::<QueueRequest>(&settings)?.into_model()?;
        service.put_queue(Name::new_static(LABS), Name::new_static(name), settings).await?;
    }
    for report in [london(), frankfurt(), accelerators()].into_iter().chain(other_verdicts()) {
        let report = read::<UsageReport>(&report)?.into_model(&Policy::default())?;
        let preview = crate::pool::Preview::of(&report);
        service.report(report, preview, Sight::default()).await?;
    }
    let gang = json!({"name": "finetune", "count": 2, "resources": {"cpu": 8, "memory": "32Gi", "gpu": 2}});
    let request = json!({"cluster": "gpu-1", "queue": "research", "wait": true, "workloads": [gang]});
    let request = read::<wire::AllocationRequest>(&request)?;
    service.allocate((Target::new(&request.cluster, &None), request.into_model()?), Sight::default(), None).await?;
    Ok(())
}

fn read<T: serde::de::DeserializeOwned>(body: &Value) -> Result<T, wire::ReadError> {
    wire::read_strict(body.to_string().as_bytes())
}

pub fn welcome(base: &str) -> String {
    format!(
        r#"Plimsoll is serving a demo fleet, which is discarded when it stops.

  Dashboard  {base}/
  API        {base}/docs

Place a workload:

  curl {base}/v1/allocations -d '{{"cluster": "lon-1", "queue": "shop", "workloads": [{{"resources": {{"cpu": 2, "memory": "8Gi"}}}}]}}'
"#
    )
}

/// Four racks of six nodes, a little over half full.
fn london() -> Value {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut serials = [0; LONDON.len()];
    let nodes = (0..24).map(|index| {
        let (rack, cores) = (index / 6 + 1, if index % 6 < 4 { 32 } else { 48 });
        let (mut left, mut workloads) = (cores * rng.u32(35..75) / 100, Vec::new());
        while left > 0 {
            let kind = rng.u32(..LONDON.len() as u32) as usize;
            let (name, queue, cpu, gib) = LONDON[kind];
            if cpu <= left {
                left -= cpu;
                serials[kind] += 1;
                workloads.push(json!({
                    "name": format!("{name}-{}", serials[kind]),
                    "queue": queue,
                    "resources": {"cpu": cpu, "memory": format!("{gib}Gi")},
                    "resourcesUsed": {"cpu": format!("{}m", cpu * 50 * rng.u32(6..18)), "memory": format!("{}Mi", gib * 64 * rng.u32(8..15))},
                }));
            }
        }
        json!({
            "name": format!("r{rack}-n{}", index % 6 + 1),
            "labels": {"rack": format!("r{rack}")},
            "capacity": {"cpu": cores, "memory": format!("{}Gi", cores * 4)},
            "baseline": {"cpu": 1, "memory": "4Gi"},
            "workloads": workloads,
        })
    });
    json!({"clusterId": "lon-1", "policy": {"failureDomain": "rack", "staleAfterSeconds": 0}, "nodes": nodes.collect::<Vec<_>>()})
}

/// Six nodes with warm game servers and a mirrored database each.
fn frankfurt() -> Value {
    let nodes = (1..=6).map(|node| {
        let servers = (1..=4).map(|slot| {
            json!({
                "name": format!("arena-{node}{slot}"),
                "queue": "games",
                "recovery": "none",
                "labels": {"fleet": "arena"},
                "resources": {"cpu": 1, "memory": "2Gi"},
                "resourcesUsed": {"cpu": "350m", "memory": "1Gi"},
                "server": {
                    "state": if node + slot <= 4 { "Allocated" } else { "Ready" },
                    "address": format!("192.0.2.{node}"),
                    "ports": [{"name": "game", "port": 7000 + slot}],
                },
            })
        });
        let database = json!({
            "name": format!("scores-{node}"),
            "queue": "games",
            "recovery": "mirrored",
            "failoverNode": format!("n{}", node % 6 + 1),
            "resources": {"cpu": 4, "memory": "16Gi", "disk": "200Gi"},
            "resourcesUsed": {"cpu": "1500m", "memory": "12Gi", "disk": "120Gi"},
        });
        let workloads: Vec<_> = servers.chain([database]).collect();
        json!({"name": format!("n{node}"), "capacity": {"cpu": 16, "memory": "64Gi", "disk": "1Ti"}, "workloads": workloads})
    });
    json!({"clusterId": "fra-1", "policy": {"staleAfterSeconds": 0}, "nodes": nodes.collect::<Vec<_>>()})
}

/// Four nodes of four GPUs, whose reserve is partly used by preemptible work.
fn accelerators() -> Value {
    let nodes = (1..=4).map(|node| {
        let job = |name: &str, queue: &str, gpu: &str| {
            let resources = json!({"cpu": 4, "memory": "16Gi", "gpu": gpu});
            json!({"name": format!("{name}-{node}"), "owner": name, "queue": queue, "preemptible": queue == "spot", "resources": resources})
        };
        let workloads = [job("train", "research", "1"), job("serve", "research", "600m"), job("embed", "research", "700m"), job("sweep", "spot", "1")];
        json!({"name": format!("g{node}"), "capacity": {"cpu": 48, "memory": "192Gi", "gpu": 4}, "workloads": workloads})
    });
    json!({"clusterId": "gpu-1", "pool": LABS, "policy": {"staleAfterSeconds": 0}, "nodes": nodes.collect::<Vec<_>>()})
}

/// Small clusters that are down, at risk, unknown, unchecked and likely, in that order.
fn other_verdicts() -> [Value; 5] {
    let cluster = |name: &str, cores: &[&[u32]]| {
        let nodes = cores.iter().zip(1..).map(|(cores, node)| {
            let workloads = cores.iter().zip(["db", "api", "web", "cron"]).map(|(cpu, owner)| {
                json!({"name": format!("{owner}-{node}"), "owner": owner, "resources": {"cpu": cpu, "memory": format!("{}Gi", cpu * 4)}})
            });
            json!({"name": format!("n{node}"), "capacity": {"cpu": 16, "memory": "64Gi"}, "workloads": workloads.collect::<Vec<_>>()})
        });
        json!({"clusterId": name, "pool": LABS, "policy": {"staleAfterSeconds": 0}, "nodes": nodes.collect::<Vec<_>>()})
    };
    let light: [&[u32]; 4] = [&[4, 2], &[4, 2, 1], &[4, 1], &[2, 2]];
    let [mut down, mut unknown, mut unchecked] = ["dub-1", "mad-1", "dev-1"].map(|name| cluster(name, &light));
    down["nodes"][1]["state"] = "offline".into();
    unknown["nodes"][0]["workloads"][0]["unmodelled"] = json!(["a claim for a network adapter"]);
    unchecked["policy"]["failureDomain"] = "none".into();
    let mut likely = cluster("k8s-1", &[&[5_u32, 2, 2, 1][..]; 4]);
    likely["recoveryBy"] = "scheduler".into();
    [down, cluster("par-1", &[&[11], &[4, 2, 1], &[4, 2, 1], &[4, 2, 1]]), unknown, unchecked, likely]
}
