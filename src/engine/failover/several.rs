//! Whether several domains can be lost at once. Scores certify most sets of them, and the rest are tried one by one, in
//! the very way that a what-if question falls back on. It speaks of the workloads that are covered for one loss.

use std::{cmp::Reverse, collections::BTreeSet};

use itertools::Itertools;

use super::{Blocked, loss::cover_in_order, settle::withdraw_cover};
use crate::{
    engine::{budget::*, rules, state::*},
    model::{Cover, Name, NodeState, Recovery, Workload},
};

/// The sets that are tried may hold this many workloads together: for a placement, and for a question.
const TRIED_FOR_PLACEMENT: usize = 16_000;
const TRIED_FOR_QUESTION: usize = 160_000;
/// What trying a set costs beside its workloads, with one for every few nodes.
const SET_COST: usize = 16;
/// Where there are too many sets to try, the likeliest few may still show a failure.
const LIKELIEST_SETS: usize = 3;

/// Why a cluster is not known to survive.
#[derive(Clone, Debug, Default)]
pub struct Shortfall {
    /// Domains whose loss strands something, and the first workload that it strands.
    pub witness: Option<(Vec<Name>, std::sync::Arc<Workload>)>,
}

pub struct Tolerance {
    pub at_least: usize,
    pub at_most: usize,
    /// Empty if no loss strands anything.
    pub witness: Vec<Name>,
}

/// The last step of a placement.
pub fn admit_losses(state: &mut State, id: WorkloadId, budget: &mut Budget) -> Result<(), Blocked> {
    let failures = state.policy().failures as usize;
    if failures < 2 || !state.checks_failover() || state.workload(id).need.shape.preemptible {
        return Ok(());
    }
    let group = state.home(id).facts.group.clone();
    budget.spend(4 * state.node_count());
    check(state, failures, Some(&group), TRIED_FOR_PLACEMENT).map_err(|shortfall| {
        budget.spend(64 * MOVE_COST);
        let stuck = if shortfall.witness.is_some() { Stuck::Proved } else { Stuck::GaveUp };
        Blocked { stuck, victim: Some(smol_str::format_smolstr!("work that is lost with {failures} domains")) }
    })
}

pub fn survives(state: &mut State, failures: u32) -> Result<(), Shortfall> {
    if failures < 2 || !state.checks_failover() {
        Ok(())
    } else {
        check(state, failures as usize, None, TRIED_FOR_QUESTION)
    }
}

/// For a cluster in which every protected workload is covered.
pub fn tolerance(state: &mut State) -> Tolerance {
    let alive = alive_domains(state);
    let holder = state.workloads().find(|it| is_promised(it)).map(|entry| state.node(entry.node).domain);
    let Some(holder) = holder else {
        return Tolerance { at_least: alive.len(), at_most: alive.len(), witness: Vec::new() };
    };
    let names = [holder].into_iter().chain(alive.iter().copied().filter(|it| *it != holder));
    let mut witness = names.map(|it| state.name_of(Loss::Domain(it)).clone()).sorted().collect_vec();
    let (mut at_least, mut unproved) = (1, alive.len());
    let effort = TRIED_FOR_QUESTION / (1 + alive.len().ilog2() as usize);
    while at_least + 1 < unproved {
        let middle = (at_least + unproved) / 2;
        match check(state, middle, None, effort).map_err(|shortfall| shortfall.witness) {
            Ok(()) => at_least = middle,
            Err(None) => unproved = middle,
            Err(Some((found, _))) => (unproved, witness) = (found.len().min(middle), found),
        }
    }
    let mut unrefuted = at_least.max(unproved - 1);
    while unrefuted + 1 < witness.len() && !state.is_interrupted() {
        let middle = (unrefuted + witness.len()) / 2;
        match short_in_sum(state, middle) {
            Some(found) => witness = found,
            None => unrefuted = middle,
        }
    }
    Tolerance { at_least: at_least.min(witness.len() - 1), at_most: witness.len() - 1, witness }
}

fn is_promised(entry: &WorkloadEntry) -> bool {
    entry.cover == Cover::Covered && !entry.need.shape.node_only && !entry.record.details().released
}

fn alive_domains(state: &State) -> Vec<DomainId> {
    let alive = state.nodes().filter(|(_, node)| node.facts.state != NodeState::Offline);
    alive.map(|(_, node)| node.domain).sorted_unstable().dedup().collect()
}

/// That many domains whose work needs more of one resource than all the others have left.
fn short_in_sum(state: &State, failures: usize) -> Option<Vec<Name>> {
    state.ledger().columns.iter().enumerate().skip(POD_COLUMN + 1).find_map(|(index, column)| {
        let (mut scores, mut free) = (vec![0; state.domains().span()], 0);
        for (id, node) in state.nodes() {
            let own = if node.facts.state == NodeState::Ready { column.free[id.index()].max(0) } else { 0 };
            let lost = node.residents.iter().map(|id| state.workload(*id)).filter(|it| is_promised(it));
            scores[node.domain.index()] += own + lost.map(|it| it.need.sent.amount(index, false)).sum::<i128>();
            free += own;
        }
        let worst = alive_domains(state).into_iter().k_largest_by_key(failures, |it| scores[it.index()]).collect_vec();
        (worst.iter().map(|it| scores[it.index()]).sum::<i128>() > free).then(|| names(state, &worst))
    })
}

fn names(state: &State, domains: &[DomainId]) -> Vec<Name> {
    domains.iter().map(|domain| state.name_of(Loss::Domain(*domain)).clone()).sorted().collect()
}

fn check(state: &mut State, failures: usize, group: Option<&Name>, effort: usize) -> Result<(), Shortfall> {
    if let Some(mirror) = state.first_covered_mirror(group) {
        let entry = state.workload(mirror);
        let both = [entry.node, entry.failover.unwrap_or(entry.node)].map(|node| state.node(node).domain);
        return Err(Shortfall { witness: Some((names(state, &both), entry.record.clone())) });
    }
    let eligible = |state: &mut State, need: &Need, group: &Name| {
        rules::eligible(state, &need.bindings.failover, Some(group.clone()))
    };
    state.with_scores(eligible, |state, scores| {
        let span = state.domains().span().max(1);
        let most = effort / (SET_COST + state.node_count() / 4 + failures * state.workload_count() / span) + 1;
        let mut open = Sets { failures, most, alive: Vec::new(), found: Vec::new(), seen: BTreeSet::new(), steps: 0 };
        // Rules that count are beyond the scores.
        let classes = scores.classes(state, group).filter(|_| state.census().is_empty());
        let is_all = match classes {
            Some(classes) => classes.into_iter().all(|class| {
                let mut contests = Vec::new();
                let is_won = scores.contests(state, class).any(|it| {
                    it.margin > worst(&it, failures) || {
                        contests.push(it);
                        false
                    }
                });
                is_won || open.gather(state, &contests)
            }),
            None => {
                let scores = (0..span).map(|it| (state.domains().planned(DomainId::at(it)) as i64, true)).collect();
                open.gather(state, &[Contest { margin: 1, scores }])
            }
        };
        let mut is_sure = is_all;
        for domains in open.found.iter().take(if is_all { most } else { LIKELIEST_SETS }) {
            match try_losing(state, domains, group) {
                Ok(()) => {}
                Err((id, Stuck::Proved)) => {
                    return Err(Shortfall {
                        witness: Some((names(state, domains), state.workload(id).record.clone())),
                    });
                }
                Err((_, Stuck::GaveUp)) if group.is_some() || !is_sure => return Err(Shortfall::default()),
                Err((_, Stuck::GaveUp)) => is_sure = false,
            }
        }
        if is_sure { Ok(()) } else { Err(Shortfall::default()) }
    })
}

/// The highest sum of that many scores, one of them of a domain that holds a member.
fn worst(contest: &Contest, failures: usize) -> i64 {
    let (mut highest, mut holder) = (Vec::<(i64, bool)>::with_capacity(failures + 1), 0);
    if failures > 8 {
        highest.extend(contest.scores.iter().copied().k_largest(failures));
    }
    for &score in &contest.scores {
        holder = holder.max(if score.1 { score.0 } else { 0 });
        if failures <= 8 && highest.get(failures - 1).is_none_or(|last| score > *last) {
            highest.insert(highest.partition_point(|other| *other >= score), score);
            highest.truncate(failures);
        }
    }
    let sum: i64 = highest.iter().map(|(score, _)| score).sum();
    if highest.iter().any(|(_, holds)| *holds) { sum } else { sum - highest.last().map_or(0, |it| it.0) + holder }
}

/// The sets of domains that no contest certifies, the likeliest to fail first.
struct Sets {
    failures: usize,
    most: usize,
    alive: Vec<DomainId>,
    found: Vec<Vec<DomainId>>,
    seen: BTreeSet<Vec<DomainId>>,
    steps: usize,
}

impl Sets {
    /// Returns false if there are too many.
    fn gather(&mut self, state: &State, contests: &[Contest]) -> bool {
        self.alive = alive_domains(state);
        let closeness = |it: &&Contest| (it.margin as f64 / worst(it, self.failures).max(1) as f64 * 1e9) as i64;
        let Some(guide) = contests.iter().max_by_key(closeness) else { return true };
        self.alive.sort_by_cached_key(|it| (Reverse(guide.scores[it.index()]), state.name_of(Loss::Domain(*it))));
        self.steps = 0;
        self.descend(guide, contests, 0, &mut Vec::new())
    }

    fn descend(&mut self, guide: &Contest, contests: &[Contest], from: usize, chosen: &mut Vec<DomainId>) -> bool {
        let sum = |contest: &Contest, domains: &[DomainId]| {
            domains.iter().map(|it| contest.scores[it.index()].0).sum::<i64>()
        };
        let wanted = self.failures.min(self.alive.len()) - chosen.len();
        if wanted == 0 {
            let is_open = chosen.iter().any(|it| guide.scores[it.index()].1)
                && contests.iter().all(|it| sum(it, chosen) >= it.margin);
            if is_open && self.seen.insert(chosen.iter().copied().sorted_unstable().collect()) {
                self.found.push(chosen.clone());
            }
            return self.found.len() <= self.most;
        }
        for next in from..=self.alive.len() - wanted {
            self.steps += self.failures;
            if sum(guide, chosen) + sum(guide, &self.alive[next..next + wanted]) < guide.margin {
                break;
            }
            chosen.push(self.alive[next]);
            let is_within_budget = self.steps < 64 * self.failures * (self.most + self.failures);
            if !is_within_budget || !self.descend(guide, contests, next + 1, chosen) {
                return false;
            }
            chosen.pop();
        }
        true
    }
}

fn try_losing(state: &mut State, domains: &[DomainId], group: Option<&Name>) -> Result<(), (WorkloadId, Stuck)> {
    let nodes = domains.iter().flat_map(|domain| state.domains().nodes(*domain)).copied().collect_vec();
    let all = nodes.iter().flat_map(|node| &state.node(*node).residents).copied();
    let lost = all
        .filter(|id| {
            state.workload(*id).cover == Cover::Covered && state.workload(*id).need.recovery() != Recovery::None
        })
        .collect_vec();
    let is_asked =
        |id: &WorkloadId| is_promised(state.workload(*id)) && group.is_none_or(|it| state.home(*id).facts.group == *it);
    let promised = lost.iter().copied().filter(is_asked).collect_vec();
    state.supposing(|state| {
        lost.iter().for_each(|id| withdraw_cover(state, *id));
        state.suppose_lost(&nodes);
        state.prepare_indexes();
        state.disturb_if_nodes_changed();
        cover_in_order(state, promised)
    })
}
