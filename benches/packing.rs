//! Packs the Alibaba GPU trace by the method of Weng et al. (USENIX ATC 2023), beside best fit, and then fills the
//! reserve with its best-effort pods. `PLIMSOLL_TRACE` names the folder with the trace's two CSV files.

use std::{collections::BTreeMap, path::Path, time::Instant};

use fastrand::Rng;
use plimsoll::{Allocator, PlaceRequest};
use serde_json::{Value, json};

const SEEDS: u64 = 5;

/// CPU and GPU in thousandths, and memory in MiB.
type Size = [i64; 3];
const GPU: usize = 2;

#[derive(Clone, Copy)]
struct Pod {
    size: Size,
    is_best_effort: bool,
}

fn rows(file: &str) -> Vec<BTreeMap<String, String>> {
    let folder = std::env::var("PLIMSOLL_TRACE")
        .expect("PLIMSOLL_TRACE must name the folder of cluster-trace-gpu-v2023's CSV files");
    csv::Reader::from_path(Path::new(&folder).join(file)).unwrap().deserialize().map(Result::unwrap).collect()
}

fn resources([cpu, memory, gpu]: Size) -> Value {
    json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi"), "gpu": format!("{gpu}m")})
}

fn total(sizes: impl IntoIterator<Item = Size>) -> Size {
    sizes.into_iter().fold([0; 3], |sum, size| std::array::from_fn(|it| sum[it] + size[it]))
}

/// The shuffled pods, and then more of them at random, until they ask for 130% of the GPUs.
fn offers(pods: &[Pod], gpus: i64, seed: u64) -> Vec<Pod> {
    let (mut rng, mut shuffled, mut room) = (Rng::with_seed(seed), pods.to_vec(), gpus * 13 / 10);
    rng.shuffle(&mut shuffled);
    let drawn = shuffled.into_iter().chain(std::iter::repeat_with(|| pods[rng.usize(..pods.len())]));
    let within = drawn.take_while(|pod| {
        room -= pod.size[GPU];
        room >= 0
    });
    within.collect()
}

fn cluster(nodes: &[Size], policy: Value) -> Allocator {
    let node = |(size, index): (&Size, usize)| json!({"name": format!("n{index}"), "labels": {"zone": format!("z{}", index % 3)}, "capacity": resources(*size)});
    let mut fleet = Allocator::new();
    let nodes = Vec::from_iter(nodes.iter().zip(0..).map(node));
    fleet.report(&json!({"clusterId": "c", "policy": policy, "nodes": nodes}).to_string()).unwrap();
    fleet
}

/// Returns what was placed, and the mean microseconds of a placement.
fn offer(fleet: &mut Allocator, pods: &[Pod], preemptible: bool) -> (Size, f64) {
    let (mut placed, mut micros) = (Vec::new(), 0.0);
    for pod in pods {
        let request = json!({"strategy": "packed", "workloads": [{"resources": resources(pod.size), "preemptible": preemptible}]});
        let (request, started) = (PlaceRequest::from_json(&request.to_string()).unwrap(), Instant::now());
        if fleet.place(&request).is_ok() {
            micros += started.elapsed().as_secs_f64() * 1e6;
            placed.push(pod.size);
        }
    }
    assert_eq!(plimsoll::audit(&fleet.snapshot("c").unwrap()).unwrap(), [""; 0]);
    (total(placed.iter().copied()), micros / placed.len() as f64)
}

/// The node that is left with least, by CPU and GPU alike, and on it the fullest devices that fit.
fn best_fit(nodes: &[Size], pods: &[Pod]) -> i64 {
    let mut left = Vec::from_iter(nodes.iter().map(|size| (*size, vec![1000; size[GPU] as usize / 1000])));
    let placed = pods.iter().filter(|Pod { size, .. }| {
        let (share, count) = (size[GPU].min(1000), (size[GPU] as usize).div_ceil(1000));
        let fits = |(free, devices): &&mut (Size, Vec<i64>)| {
            (0..3).all(|it| size[it] <= free[it]) && devices.iter().filter(|it| **it >= share).count() >= count
        };
        let Some((free, devices)) = left.iter_mut().filter(fits).min_by_key(|(free, _)| free[0] / 16 + free[GPU])
        else {
            return false;
        };
        *free = std::array::from_fn(|it| free[it] - size[it]);
        devices.sort_unstable();
        devices.iter_mut().filter(|it| **it >= share).take(count).for_each(|device| *device -= share);
        true
    });
    placed.map(|pod| pod.size[GPU]).sum()
}

fn main() {
    let number = |row: &BTreeMap<String, String>, column: &str| row[column].parse::<i64>().unwrap();
    let size = |row: &_, gpu| [number(row, "cpu_milli"), number(row, "memory_mib"), gpu];
    let nodes = rows("openb_node_list_all_node.csv").into_iter().map(|row| size(&row, 1000 * number(&row, "gpu")));
    let nodes = Vec::from_iter(nodes.filter(|size| size[GPU] > 0));
    let pod = |row: &BTreeMap<_, _>| Pod {
        size: size(row, number(row, "num_gpu") * number(row, "gpu_milli")),
        is_best_effort: row["qos"] == "BE",
    };
    let (pods, gpus) =
        (Vec::from_iter(rows("openb_pod_list_default.csv").iter().map(pod)), total(nodes.iter().copied())[GPU]);
    let percent = |placed: i64| 100.0 * placed as f64 / gpus as f64;

    println!(
        "| Mix | Best fit | No reserve | Node N+1 | Microseconds with devices | Without |\n|---|---|---|---|---|---|"
    );
    type Repeats = fn(i64) -> usize;
    let mixes: [(&str, Repeats); 4] = [
        ("The trace", |_| 1),
        ("Ten times its multi-GPU pods", |gpu| if gpu > 1000 { 10 } else { 1 }),
        ("Twice its pods without a GPU", |gpu| if gpu == 0 { 2 } else { 1 }),
        ("No whole GPUs", |gpu| usize::from(gpu < 1000)),
    ];
    for (index, (name, repeats)) in mixes.into_iter().enumerate() {
        let mix = Vec::from_iter(pods.iter().flat_map(|pod| std::iter::repeat_n(*pod, repeats(pod.size[GPU]))));
        let (seeds, mut sums) = (if index == 0 { SEEDS } else { 2 }, [0.0; 5]);
        for seed in 0..seeds {
            let pods = offers(&mix, gpus, seed);
            let policies = [json!({"failureDomain": "none"}), json!({}), json!({"devices": []})];
            let [none, node, plain] = policies.map(|policy| offer(&mut cluster(&nodes, policy), &pods, false));
            let figures =
                [percent(best_fit(&nodes, &pods)), percent(none.0[GPU]), percent(node.0[GPU]), node.1, plain.1];
            sums = std::array::from_fn(|it| sums[it] + figures[it] / seeds as f64);
        }
        println!("| {name} | {:.2}% | {:.2}% | {:.2}% | {:.0} | {:.0} |", sums[0], sums[1], sums[2], sums[3], sums[4]);
    }

    println!("\n| Domain | GPUs held by protected pods | With best-effort pods |\n|---|---|---|");
    let (spot, firm): (Vec<Pod>, Vec<Pod>) = pods.iter().partition(|pod| pod.is_best_effort);
    for domain in ["node", "zone"] {
        let mut fleet = cluster(&nodes, json!({"failureDomain": domain}));
        let protected = offer(&mut fleet, &offers(&firm, gpus, 0), false).0[GPU];
        let preemptible = offer(&mut fleet, &offers(&spot, gpus, 0), true).0[GPU];
        let snapshot = fleet.snapshot("c").unwrap();
        assert!(Allocator::new().report(&snapshot).unwrap(), "a loss would strand protected work");
        println!("| {domain} | {:.1}% | {:.1}% |", percent(protected), percent(protected + preemptible));
    }
}
