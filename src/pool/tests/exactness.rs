//! The engine's answers on small, tight clusters, against brute force.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Fleet, random::pick};
use crate::{model::Recovery, pool::Error};

type Size = [i64; 2];

#[derive(Clone)]
struct Oracle {
    free: Vec<Size>,
    domains: Vec<usize>,
    /// The protected workloads of each node.
    residents: Vec<Vec<Size>>,
}

fn fits(size: Size, room: Size) -> bool {
    size[0] <= room[0] && size[1] <= room[1]
}

fn charge(room: &mut Size, size: Size, sign: i64) {
    *room = [room[0] - sign * size[0], room[1] - sign * size[1]];
}

/// Whether all but `skips` of the items go into the bins.
fn packs(items: &[Size], bins: &mut [Size], skips: usize) -> bool {
    let Some((&item, rest)) = items.split_first() else { return true };
    let has_total =
        (0..2).all(|r| items.iter().map(|item| item[r]).sum::<i64>() <= bins.iter().map(|bin| bin[r]).sum());
    let is_placed = (has_total || skips > 0)
        && (0..bins.len()).any(|bin| {
            fits(item, bins[bin]) && !bins[..bin].contains(&bins[bin]) && {
                charge(&mut bins[bin], item, 1);
                let packed = packs(rest, bins, skips);
                charge(&mut bins[bin], item, -1);
                packed
            }
        });
    is_placed || (skips > 0 && packs(rest, bins, skips - 1))
}

impl Oracle {
    fn of(fleet: &Fleet, domains: &[usize]) -> Self {
        let snapshot = fleet.snapshot();
        let size =
            |resources: &crate::model::Resources| ["cpu", "memory"].map(|name| resources.amount(name).as_f64() as i64);
        let mut oracle = Self {
            free: snapshot.nodes.iter().map(|node| size(&node.capacity)).collect(),
            domains: domains.into(),
            residents: vec![Vec::new(); domains.len()],
        };
        for placed in &snapshot.workloads {
            let (node, shape) = (placed.node[1..].parse::<usize>().unwrap(), &placed.workload.shape);
            charge(&mut oracle.free[node], size(&shape.resources), 1);
            oracle.residents[node].extend((shape.recovery == Recovery::Restart).then(|| size(&shape.resources)));
        }
        oracle
    }

    /// The fewest workloads that the loss of these nodes strands.
    fn stranded(&self, is_lost: impl Fn(usize) -> bool, most: usize) -> Option<usize> {
        let nodes = 0..self.free.len();
        let mut items: Vec<_> =
            nodes.clone().filter(|node| is_lost(*node)).flat_map(|node| self.residents[node].clone()).collect();
        items.sort_by_key(|item| -(item[0] + item[1]));
        let mut bins: Vec<_> = nodes.filter(|node| !is_lost(*node)).map(|node| self.free[node]).collect();
        (0..=most).find(|skips| packs(&items, &mut bins, *skips))
    }

    fn is_redundant(&self) -> bool {
        self.domains.iter().all(|domain| self.stranded(|node| self.domains[node] == *domain, 0).is_some())
    }

    fn admits(&self, gang: &[Size]) -> bool {
        let Some((&size, rest)) = gang.split_first() else { return self.is_redundant() };
        (0..self.free.len()).filter(|node| fits(size, self.free[*node])).any(|node| {
            let mut next = self.clone();
            charge(&mut next.free[node], size, 1);
            next.residents[node].push(size);
            next.admits(rest)
        })
    }
}

fn random_size(rng: &mut Rng) -> Size {
    [rng.i64(1..10), rng.i64(1..10)]
}

fn workload([cpu, memory]: Size) -> Value {
    json!({"resources": {"cpu": cpu, "memory": memory}})
}

/// Four to seven nodes, loaded at random until requests start to be refused.
fn tight_cluster(rng: &mut Rng) -> (Fleet, Vec<usize>) {
    let (count, per_domain) = (rng.u32(4..8) as usize, pick(rng, &[1, 1, 1, 2]));
    let domains: Vec<_> = (0..count).map(|node| node / per_domain).collect();
    let nodes = domains.iter().enumerate().map(|(index, domain)| {
        json!({"name": format!("n{index}"), "labels": {"rack": domain.to_string()}, "capacity": {"cpu": rng.u32(20..36), "memory": rng.u32(20..36)}})
    });
    let mut fleet = Fleet::new(json!({"failureDomain": "rack"}), nodes.collect());
    let mut refusals = 0;
    while refusals < 4 {
        let mut request = workload(random_size(rng));
        request["nodes"] = json!([format!("n{}", rng.u32(..count as u32))]);
        refusals += usize::from(fleet.place(&request).is_err());
    }
    (fleet, domains)
}

/// The number of feasible requests, and of those that were refused.
fn compare_with_oracle(clusters: u64, gang_size: usize) -> (usize, usize) {
    let (mut feasible, mut missed, mut infeasible) = (0, 0, 0);
    for seed in 0..clusters {
        let mut rng = Rng::with_seed(seed);
        let (mut fleet, domains) = tight_cluster(&mut rng);
        for _ in 0..12 {
            let gang: Vec<_> = (0..gang_size).map(|_| random_size(&mut rng)).collect();
            let is_feasible = Oracle::of(&fleet, &domains).admits(&gang);
            match fleet.allocate(&json!({"workloads": gang.iter().copied().map(workload).collect::<Vec<_>>()})) {
                Ok(_) => assert!(is_feasible, "seed {seed}: {gang:?} was placed and cannot be"),
                Err(Error::Refused(refusal)) => {
                    assert!(!(is_feasible && refusal.proven), "seed {seed}: a false proof against {gang:?}");
                    assert_eq!(refusal.reasons.values().sum::<usize>(), domains.len());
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
    let (feasible, missed) = compare_with_oracle(600, 1);
    assert!(feasible >= 2000 && missed * 1000 <= feasible, "{missed} of {feasible}");
}

#[test]
fn gangs_are_rearranged_until_they_fit_and_proofs_are_true() {
    let (feasible, missed) = compare_with_oracle(120, 2);
    assert!(feasible >= 150 && missed * 100 <= feasible, "{missed} of {feasible}");
}

#[test]
fn a_what_if_moves_as_many_workloads_as_can_be_moved() {
    let mut short = 0;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (fleet, domains) = tight_cluster(&mut rng);
        let lost = [0, domains.len() - 1];
        let answer = fleet.what_if(lost.iter().map(|node| format!("n{node}").into()).collect());
        let fewest = Oracle::of(&fleet, &domains).stranded(|node| lost.contains(&node), usize::MAX);
        assert_eq!(Some(answer.stranded.len()), fewest, "seed {seed}");
        assert!(answer.proven, "seed {seed}");
        short += usize::from(!answer.stranded.is_empty());
    }
    assert!(short > 30, "only {short} losses were too large");
}
