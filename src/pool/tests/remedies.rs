//! Remedies and several losses on tiny clusters, against a search of everything. Each proposal is carried out, and the
//! verifier checks every state on the way.

use std::collections::BTreeSet;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{CLUSTER, Fleet, read, simulation::seeds};
use crate::{
    model::Name,
    pool::Sight,
    wire::{self, Remedy},
};

type Size = [i32; 2];

/// Nodes of 16 by 16, and each workload with its node.
#[derive(Clone, Debug)]
struct Picture {
    nodes: usize,
    work: Vec<(Size, usize)>,
}

fn packs(sizes: &[Size], holes: &mut [Size]) -> bool {
    let Some((size, rest)) = sizes.split_first() else { return true };
    (0..holes.len()).any(|hole| {
        let before = holes[hole];
        (0..2).all(|it| size[it] <= before[it]) && !holes[..hole].contains(&before) && {
            holes[hole] = [before[0] - size[0], before[1] - size[1]];
            let packs = packs(rest, holes);
            holes[hole] = before;
            packs
        }
    })
}

impl Picture {
    fn random(rng: &mut Rng, nodes: usize, count: usize, largest: i32) -> Self {
        let mut picture = Self { nodes, work: Vec::new() };
        for _ in 0..count {
            let cpu = rng.i32(1..=largest);
            picture.work.push(([cpu, (cpu + rng.i32(-2..=2)).max(1)], rng.usize(..nodes)));
            picture.work.truncate(picture.work.len() - usize::from(!picture.fits()));
        }
        picture
    }

    fn free(&self, node: usize) -> Size {
        [0, 1].map(|it| 16 - self.work.iter().filter(|work| work.1 == node).map(|work| work.0[it]).sum::<i32>())
    }

    fn fits(&self) -> bool {
        (0..self.nodes).all(|node| self.free(node).iter().all(|free| *free >= 0))
    }

    fn survives(&self, lost: &[usize]) -> bool {
        let sizes =
            self.work.iter().filter(|work| lost.contains(&work.1)).map(|work| work.0).sorted().rev().collect_vec();
        packs(
            &sizes,
            &mut (0..self.nodes).filter(|node| !lost.contains(node)).map(|node| self.free(node)).collect_vec(),
        )
    }

    fn tolerates(&self, failures: usize) -> bool {
        (0..self.nodes).combinations(failures).all(|lost| self.survives(&lost))
    }

    fn fewest_moves(&self) -> Option<usize> {
        let mut level = BTreeSet::from([self.work.clone()]);
        (0..=3).find(|depth| {
            let pictures =
                level.iter().map(|work| Self { work: work.clone(), ..*self }).filter(Self::fits).collect_vec();
            let moves = itertools::iproduct!(pictures.iter().filter(|_| *depth < 3), 0..self.work.len(), 0..self.nodes);
            level = moves
                .map(|(it, index, node): (&Self, usize, usize)| (it.work.clone(), index, node))
                .map(|(mut work, index, node)| (work[index].1 = node, work).1)
                .collect();
            pictures.iter().any(|picture| picture.tolerates(1))
        })
    }

    fn nodes(&self) -> Vec<Value> {
        let node = |node: usize| {
            let own = self.work.iter().zip(0..).filter(|(work, _)| work.1 == node);
            let lines = own.map(|((size, _), index)| json!({"name": format!("w{index}"), "resources": {"cpu": size[0], "memory": size[1]}}));
            json!({"name": node.to_string(), "capacity": {"cpu": 16, "memory": 16}, "workloads": lines.collect_vec()})
        };
        (0..self.nodes).map(node).collect()
    }

    fn fleet(&self) -> Fleet {
        Fleet::new(json!({}), self.nodes())
    }

    /// Has the service take the moves, and the hosts report them made.
    fn carry_out(&mut self, fleet: &mut Fleet, moves: &[wire::Move]) {
        for it in moves {
            let work = &mut self.work[it.workload[1..].parse::<usize>().unwrap()];
            assert_eq!(std::mem::replace(&mut work.1, it.to.parse().unwrap()).to_string(), *it.from);
            assert!(self.fits(), "{it:?} does not fit when it is made");
        }
        if !moves.is_empty() {
            let request = read::<wire::MovesRequest>(&json!({"moves": moves})).into_model().unwrap();
            fleet.pool.move_workloads(&CLUSTER, &request, &fleet.context()).unwrap();
            fleet.snapshot();
            fleet.now += 1;
            fleet.report(json!({"nodes": self.nodes()})).unwrap();
        }
    }

    fn without(&self, names: &[wire::Name]) -> Self {
        let kept = (0..self.nodes).filter(|node| !names.iter().any(|name| **name == node.to_string())).collect_vec();
        let place = |node| kept.binary_search(&node).expect("a node that goes is empty");
        Self { nodes: kept.len(), work: self.work.iter().map(|(size, node)| (*size, place(*node))).collect() }
    }
}

fn ask<R: Remedy>(fleet: &Fleet, request: Value) -> R::Reply {
    read::<R>(&request).answer(fleet.pool.fork(None, Sight::ALL).unwrap(), &CLUSTER, fleet.now).unwrap()
}

#[test]
fn a_repair_is_found_whenever_three_moves_make_one_and_is_rarely_longer() {
    let (mut cases, mut shortest, mut proved) = (0, 0, 0);
    for seed in 0..3 * seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut picture = Picture::random(&mut rng, 4 + seed as usize % 2, 8 + seed as usize % 3, 10);
        let Some(fewest @ 1..) = picture.fewest_moves() else { continue };
        let mut fleet = picture.fleet();
        let repair = ask::<wire::RepairRequest>(&fleet, json!({}));
        assert!(
            repair.redundant_after && (repair.moves.len() == fewest || !repair.minimal),
            "seed {seed}: {repair:?}, and {fewest} do"
        );
        picture.carry_out(&mut fleet, &repair.moves);
        assert!(picture.tolerates(1) && fleet.is_redundant(), "seed {seed}");
        (cases, shortest, proved) =
            (cases + 1, shortest + usize::from(repair.moves.len() == fewest), proved + usize::from(repair.minimal));
    }
    println!("{cases} repairs: {shortest} the shortest, {proved} proved so");
    assert!(cases > 15 && 100 * shortest >= 95 * cases && proved > cases / 2);
}

#[test]
fn nodes_are_added_where_they_help_and_no_more_than_do() {
    let node = |name: &str, zone: &str, count: usize| {
        let lines = (0..count).map(|index| json!({"name": format!("{name}{index}"), "resources": {"cpu": 2}}));
        json!({"name": name, "labels": {"zone": zone}, "capacity": {"cpu": 8}, "workloads": lines.collect_vec()})
    };
    let fleet = Fleet::new(
        json!({"failureDomain": "zone"}),
        vec![node("a", "x", 4), node("b", "x", 4), node("c", "x", 4), node("d", "y", 0)],
    );
    let repair = ask::<wire::RepairRequest>(&fleet, json!({"add": [{"capacity": {"cpu": 8}}]}));
    let added = repair.add.iter().map(|it| (it.count, json!(it.labels))).collect_vec();
    assert_eq!((repair.redundant_after, added, repair.moves.len()), (true, vec![(Some(2), json!({"zone": "y"}))], 0));
    assert!(
        !ask::<wire::RepairRequest>(
            &fleet,
            json!({"add": [{"count": 1, "labels": {"zone": "y"}, "capacity": {"cpu": 8}}]})
        )
        .redundant_after
    );
}

#[test]
fn tolerance_is_never_too_high_and_its_witness_is_one() {
    let (mut cases, mut exact) = (0, 0);
    for seed in 0..2 * seeds() {
        let mut rng = Rng::with_seed(seed);
        let picture = Picture::random(&mut rng, 5 + seed as usize % 3, 6 + seed as usize % 9, 7);
        let (fleet, truth) = (picture.fleet(), (1..).take_while(|failures| picture.tolerates(*failures)).count());
        let found = wire::ToleranceQuestion.answer(fleet.pool.fork(None, Sight::ALL).unwrap(), &CLUSTER, 0).unwrap();
        let witness = found.witness.iter().map(|name| name.parse().unwrap()).collect_vec();
        assert!(
            found.at_least <= truth && witness.len() == found.at_most + 1 && !picture.survives(&witness),
            "seed {seed}: {found:?}"
        );
        for lost in (0..picture.nodes).combinations(found.at_least).filter(|lost| !lost.is_empty()).step_by(3) {
            assert_eq!(
                fleet.what_if(lost.iter().map(|node| node.to_string().into()).collect()).stranded,
                [] as [Name; 0],
                "seed {seed}"
            );
        }
        (cases, exact) = (cases + 1, exact + usize::from(found.at_least == truth));
    }
    println!("{cases} clusters: {exact} exact");
    assert!(100 * exact >= 75 * cases);
}

#[test]
fn what_is_admitted_for_two_losses_survives_any_two() {
    for seed in 0..seeds() / 8 {
        // The larger ones have too many pairs to try, so the scores alone admit there.
        let (mut rng, nodes) = (Rng::with_seed(seed), [5, 6, 24][seed as usize % 3]);
        let mut fleet = Fleet::new(json!({"failures": 2}), Picture { nodes, work: Vec::new() }.nodes());
        let mut offer = || {
            let apart = (rng.u32(..8) == 0).then(|| json!([{"key": format!("k{}", rng.u32(..6))}]));
            fleet
                .place(&json!({"resources": {"cpu": rng.u32(1..7), "memory": rng.u32(1..7)}, "antiAffinity": apart}))
                .is_ok()
        };
        let placed = (0..5 * nodes).filter(|_| offer()).count();
        assert!(placed >= 2 * (nodes - 2), "seed {seed} took only {placed}");
        assert_eq!(crate::verify::audit(&fleet.snapshot()).overloads, [] as [String; 0]);
        assert!(fleet.pool.judge(&CLUSTER).is_ok_and(|it| it.at_risk.is_empty() && !it.is_cut_short), "seed {seed}");
        for lost in (0..nodes).combinations(2).step_by(nodes / 5) {
            assert_eq!(
                fleet.what_if(lost.iter().map(|node| node.to_string().into()).collect()).stranded,
                [] as [Name; 0],
                "seed {seed}"
            );
        }
    }
}

#[test]
fn work_that_names_pods_does_not_count_on_nodes_that_list_none_for_a_second_loss() {
    for (listing, is_admitted) in [(2, false), (3, true)] {
        let capacity = |node| if node < listing { json!({"cpu": 16, "pods": 8}) } else { json!({"cpu": 16}) };
        let nodes = (0..6).map(|node| json!({"name": node.to_string(), "capacity": capacity(node)}));
        let mut fleet = Fleet::new(json!({"failures": 2}), nodes.collect());
        fleet.place(&json!({"resources": {"cpu": 1}})).unwrap();
        assert_eq!(fleet.place(&json!({"resources": {"cpu": 1, "pods": 1}})).is_ok(), is_admitted);
    }
}

#[test]
fn rebalancing_consolidation_and_waves_keep_cover_and_leave_nothing_to_do() {
    let mut totals = [0; 3];
    for seed in 0..seeds() {
        let start = Picture::random(&mut Rng::with_seed(seed), 7, 10 + seed as usize % 8, 5);
        if !start.tolerates(1) {
            continue;
        }
        let (mut picture, mut fleet) = (start.clone(), start.fleet());
        let even = ask::<wire::RebalanceRequest>(&fleet, json!({}));
        picture.carry_out(&mut fleet, &even.moves);
        assert!(even.after <= even.before && picture.tolerates(1), "seed {seed}");
        assert_eq!(ask::<wire::RebalanceRequest>(&fleet, json!({})).moves.len(), 0, "seed {seed}");

        let (mut picture, mut fleet) = (start.clone(), start.fleet());
        let fewer = ask::<wire::ConsolidationRequest>(&fleet, json!({}));
        picture.carry_out(&mut fleet, &fewer.moves);
        assert!(picture.without(&fewer.nodes).tolerates(1), "seed {seed}");
        let again = ask::<wire::ConsolidationRequest>(&fleet, json!({}));
        assert_eq!((again.nodes.len(), again.moves.len()), (fewer.nodes.len(), 0), "seed {seed}");

        let (mut picture, mut fleet) = (start.clone(), start.fleet());
        let rounds = ask::<wire::WavesRequest>(&fleet, json!({}));
        for wave in &rounds.waves {
            picture.carry_out(&mut fleet, &wave.moves);
            assert!(picture.without(&wave.nodes).tolerates(1), "seed {seed}");
        }
        let nodes = rounds.waves.iter().flat_map(|wave| &wave.nodes).chain(rounds.blocked.iter().map(|it| &it.node));
        assert_eq!(nodes.map(|name| name.parse::<usize>().unwrap()).sorted().collect_vec(), Vec::from_iter(0..7));
        totals = [totals[0] + even.moves.len(), totals[1] + fewer.nodes.len(), totals[2] + rounds.waves.len()];
    }
    assert!(totals.iter().all(|total| *total > 30), "{totals:?}");
}

#[test]
fn waves_respect_budgets_and_pins() {
    let node = |index: usize| {
        let lines = json!([{"name": format!("web{index}"), "owner": "web", "resources": {"cpu": 1}}]);
        json!({"name": format!("n{index}"), "capacity": {"cpu": 16}, "workloads": lines})
    };
    let mut fleet = Fleet::new(json!({}), Vec::new());
    fleet
        .report(json!({"nodes": (0..6).map(node).collect_vec(), "owners": [{"name": "web", "minAvailable": 4}]}))
        .unwrap();
    let rounds = ask::<wire::WavesRequest>(&fleet, json!({"pinned": ["web0"]}));
    assert!(rounds.waves.iter().all(|wave| wave.moves.len() <= 2), "{rounds:?}");
    assert_eq!(rounds.blocked.iter().map(|it| &*it.node).collect_vec(), ["n0"]);
}
