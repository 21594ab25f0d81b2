//! The engine's answers on small, tight clusters, against brute force.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Fleet,
    random::{one_in, pick},
};
use crate::{model::Resources, pool::Error};

type Size = [i64; 2];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Item {
    size: Size,
    needs_ssd: bool,
    is_tolerant: bool,
    /// An anti-affinity key, and whether it holds over a rack instead of a node.
    apart: Option<(u8, bool)>,
}

#[derive(Clone, PartialEq)]
struct Bin {
    free: Size,
    rack: usize,
    has_ssd: bool,
    is_tainted: bool,
    items: Vec<Item>,
}

/// Racks are the failure domains.
#[derive(Clone)]
struct Oracle(Vec<Bin>);

impl Oracle {
    fn of(fleet: &Fleet) -> Self {
        let size = |resources: &Resources| ["cpu", "memory"].map(|name| resources.amount(name).as_f64() as i64);
        let snapshot = fleet.snapshot();
        let bins = snapshot.nodes.iter().map(|node| Bin {
            free: size(&node.capacity),
            rack: node.labels.get("rack").unwrap().parse().unwrap(),
            has_ssd: node.labels.contains("ssd"),
            is_tainted: !node.taints.is_empty(),
            items: Vec::new(),
        });
        let mut oracle = Self(bins.collect());
        for placed in &snapshot.workloads {
            let shape = &placed.workload.shape;
            let item = Item {
                size: size(&shape.resources),
                needs_ssd: !shape.rules.node_selector.is_empty(),
                is_tolerant: !shape.rules.tolerations.is_empty(),
                apart: shape.anti_affinity.first().map(|it| (it.key.parse().unwrap(), it.topology_key.is_some())),
            };
            oracle.put(placed.node[1..].parse().unwrap(), item);
        }
        oracle
    }

    fn put(&mut self, bin: usize, item: Item) {
        let Bin { free, items, .. } = &mut self.0[bin];
        *free = [free[0] - item.size[0], free[1] - item.size[1]];
        items.push(item);
    }

    fn take_last(&mut self, bin: usize) {
        let Bin { free, items, .. } = &mut self.0[bin];
        let size = items.pop().unwrap().size;
        *free = [free[0] + size[0], free[1] + size[1]];
    }

    fn accepts(&self, index: usize, item: Item) -> bool {
        let bin = &self.0[index];
        let clashes = |(_, by_rack): (u8, bool)| {
            let near =
                self.0.iter().enumerate().filter(|(other, it)| *other == index || (by_rack && it.rack == bin.rack));
            near.flat_map(|(_, bin)| &bin.items).any(|other| other.apart == item.apart)
        };
        (0..2).all(|resource| item.size[resource] <= bin.free[resource])
            && (bin.has_ssd || !item.needs_ssd)
            && (!bin.is_tainted || item.is_tolerant)
            && !item.apart.is_some_and(clashes)
    }

    /// Whether all but `skips` of the items go into the bins.
    fn packs(&mut self, items: &[Item], skips: usize) -> bool {
        let Some((&item, rest)) = items.split_first() else { return true };
        let has_total =
            (0..2).all(|r| items.iter().map(|it| it.size[r]).sum::<i64>() <= self.0.iter().map(|it| it.free[r]).sum());
        let is_placed = (has_total || skips > 0)
            && (0..self.0.len()).any(|bin| {
                self.accepts(bin, item) && {
                    self.put(bin, item);
                    let packed = self.packs(rest, skips);
                    self.take_last(bin);
                    packed
                }
            });
        is_placed || (skips > 0 && self.packs(rest, skips - 1))
    }

    /// The fewest workloads that the loss of these nodes strands.
    fn stranded(&self, is_lost: impl Fn(usize) -> bool, most: usize) -> Option<usize> {
        let (lost, survivors): (Vec<_>, Vec<_>) =
            self.0.iter().cloned().enumerate().partition(|(node, _)| is_lost(*node));
        let mut items: Vec<_> = lost.into_iter().flat_map(|(_, bin)| bin.items).collect();
        items.sort_by_key(|item| -(item.size[0] + item.size[1]));
        let mut survivors = Self(survivors.into_iter().map(|(_, bin)| bin).collect());
        (0..=most).find(|skips| survivors.packs(&items, *skips))
    }

    fn admits(&self, gang: &[Item]) -> bool {
        let Some((&item, rest)) = gang.split_first() else {
            return self.0.iter().all(|lost| self.stranded(|node| self.0[node].rack == lost.rack, 0).is_some());
        };
        (0..self.0.len()).filter(|node| self.accepts(*node, item)).any(|node| {
            let mut next = self.clone();
            next.put(node, item);
            next.admits(rest)
        })
    }
}

fn random_item(rng: &mut Rng, has_rules: bool) -> Item {
    let size = [rng.i64(1..10), rng.i64(1..10)];
    if !has_rules {
        return Item { size, ..Item::default() };
    }
    let apart = one_in(rng, 3).then(|| (rng.u8(..2), one_in(rng, 3)));
    Item { size, needs_ssd: one_in(rng, 4), is_tolerant: rng.bool(), apart }
}

fn workload(Item { size: [cpu, memory], needs_ssd, is_tolerant, apart }: Item) -> Value {
    json!({
        "resources": {"cpu": cpu, "memory": memory},
        "nodeSelector": needs_ssd.then(|| json!({"ssd": "yes"})),
        "tolerations": is_tolerant.then(|| json!([{"key": "special", "operator": "Exists"}])),
        "antiAffinity": apart.map(|(key, by_rack)| json!([{"key": key.to_string(), "topologyKey": by_rack.then_some("rack")}])),
    })
}

/// Four to seven nodes, loaded at random until requests start to be refused.
fn tight_cluster(rng: &mut Rng, has_rules: bool) -> (Fleet, usize) {
    let (count, per_rack) = (rng.u32(4..8), pick(rng, &[1, 1, 1, 2]));
    let nodes = (0..count).map(|index| {
        let (has_ssd, is_tainted) = (has_rules && !one_in(rng, 3), has_rules && one_in(rng, 5));
        json!({
            "name": format!("n{index}"),
            "labels": {"rack": (index / per_rack).to_string(), "ssd": has_ssd.then_some("yes")},
            "taints": is_tainted.then(|| json!([{"key": "special", "effect": "NoSchedule"}])),
            "capacity": {"cpu": rng.u32(20..36), "memory": rng.u32(20..36)},
        })
    });
    let mut fleet = Fleet::new(json!({"failureDomain": "rack"}), nodes.collect());
    let mut refusals = 0;
    while refusals < if has_rules { 8 } else { 4 } {
        let mut request = workload(random_item(rng, has_rules));
        request["nodes"] = json!([format!("n{}", rng.u32(..count))]);
        refusals += usize::from(fleet.place(&request).is_err());
    }
    (fleet, count as usize)
}

/// The number of feasible requests, and of those that were refused.
fn compare_with_oracle(clusters: u64, gang_size: usize, has_rules: bool) -> (usize, usize) {
    let (mut feasible, mut missed, mut infeasible) = (0, 0, 0);
    for seed in 0..clusters {
        let mut rng = Rng::with_seed(seed);
        let (mut fleet, nodes) = tight_cluster(&mut rng, has_rules);
        for _ in 0..12 {
            let gang: Vec<_> = (0..gang_size).map(|_| random_item(&mut rng, has_rules)).collect();
            let is_feasible = Oracle::of(&fleet).admits(&gang);
            match fleet.allocate(&json!({"workloads": gang.iter().copied().map(workload).collect::<Vec<_>>()})) {
                Ok(_) => assert!(is_feasible, "seed {seed}: {gang:?} was placed and cannot be"),
                Err(Error::Refused(refusal)) => {
                    assert!(!(is_feasible && refusal.proven), "seed {seed}: a false proof against {gang:?}");
                    assert_eq!(refusal.reasons.values().sum::<usize>(), nodes);
                    missed += usize::from(is_feasible);
                }
                Err(error) => panic!("{error}"),
            }
            feasible += usize::from(is_feasible);
            infeasible += usize::from(!is_feasible);
        }
    }
    assert!(infeasible > feasible / 2, "the clusters are not tight: {feasible} feasible, {infeasible} not");
    println!("{missed} of {feasible} feasible requests refused; {infeasible} infeasible");
    (feasible, missed)
}

#[test]
fn at_most_one_feasible_request_in_a_thousand_is_refused() {
    let (feasible, missed) = compare_with_oracle(600, 1, false);
    assert!(feasible >= 2000 && missed * 1000 <= feasible, "{missed} of {feasible}");
}

#[test]
fn gangs_are_rearranged_until_they_fit_and_proofs_are_true() {
    let (feasible, missed) = compare_with_oracle(120, 2, false);
    assert!(feasible >= 150 && missed * 100 <= feasible, "{missed} of {feasible}");
}

#[test]
fn selectors_taints_and_anti_affinity_give_no_false_answer_or_proof() {
    for (clusters, gang_size) in [(300, 1), (100, 2)] {
        let (feasible, missed) = compare_with_oracle(clusters, gang_size, true);
        assert!(feasible >= 150 && missed * 100 <= feasible, "{missed} of {feasible}");
    }
}

#[test]
fn a_what_if_moves_as_many_workloads_as_can_be_moved() {
    let mut short = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (fleet, nodes) = tight_cluster(&mut rng, seed >= 150);
        let lost = [0, nodes - 1];
        let answer = fleet.what_if(lost.iter().map(|node| format!("n{node}").into()).collect());
        let fewest = Oracle::of(&fleet).stranded(|node| lost.contains(&node), usize::MAX);
        assert_eq!(Some(answer.stranded.len()), fewest, "seed {seed}");
        assert!(answer.proven, "seed {seed}");
        short += usize::from(!answer.stranded.is_empty());
    }
    assert!(short > 30, "only {short} losses were too large");
}
