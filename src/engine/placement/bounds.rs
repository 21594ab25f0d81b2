//! Proofs from sums and counts that a request has no arrangement, for when the search has not settled it.

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    Member,
    gang::is_alike,
    place::{admits, ask},
};
use crate::engine::{budget::FULL_SCAN_NODES, state::*};
use crate::model::{NodeState, Recovery, Strategy};

pub fn is_beyond_bounds(state: &mut State, members: &[Member], is_monotone: bool) -> bool {
    // The sums cost a pass over every plan, which one workload in a large cluster is not worth.
    if members.len() == 1 && state.node_count() > FULL_SCAN_NODES {
        return false;
    }
    let mut protected = vec![0; state.ledger().columns.len()];
    let mut all = protected.clone();
    for alike in members.chunk_by(is_alike) {
        let Some(need) = state.need(&alike[0].workload.shape) else { return true };
        if alike.len() > 1 && is_monotone && has_too_few_places(state, &alike[0], alike.len()) {
            return true;
        }
        for part in need.primary.on(false) {
            let total = part.amount * alike.len() as i128;
            all[part.column] += total;
            if state.checks_failover() && need.recovery() != Recovery::None && !need.shape.node_only {
                let elsewhere = need.sent.amount(part.column, false) + need.replica.amount(part.column, false);
                protected[part.column] += elsewhere.min(part.amount) * alike.len() as i128;
            }
        }
    }
    (0..all.len()).filter(|column| all[*column] > 0).any(|column| {
        let (free, margin) = free_and_margin(state, column);
        all[column] > free || protected[column] > margin
    })
}

/// Whether the nodes have fewer slots, or fewer seats, than `count` equal workloads need.
fn has_too_few_places(state: &mut State, member: &Member, count: usize) -> bool {
    let Some(ask) = ask(state, member, Strategy::Balanced) else { return true };
    let open: Vec<_> = ask.allowed.iter().filter(|node| admits(state, &ask, *node)).collect();
    let slots = open.iter().map(|node| {
        let parts = ask.need.primary.on(state.node(*node).lists_pods).iter();
        parts.map(|part| state.ledger().account(*node, part.column).free / part.amount).fold(count as i128, i128::min)
    });
    let too_few_seats =
        ask.need.bindings.seats.iter().any(|kind| {
            open.iter().map(|node| kind.on(&state.node(*node).facts)).collect::<HashSet<_>>().len() < count
        });
    too_few_seats || slots.sum::<i128>() < count as i128
}

/// What is free on ready nodes, and how much of it protected work can take. Whichever domain is lost, new
/// work in a group ends up on that group's survivors, beside what the domain already sends them.
fn free_and_margin(state: &State, column: usize) -> (i128, i128) {
    let (free, mut lost) = (&state.ledger().columns[column].free, vec![0; state.domains().span()]);
    let ready = state.nodes().filter(|(_, other)| other.facts.state == NodeState::Ready);
    let by_group = ready.sorted_by_key(|(_, other)| &other.facts.group).collect_vec();
    by_group.chunk_by(|a, b| a.1.facts.group == b.1.facts.group).fold((0, 0), |(all, margin), nodes| {
        let own = nodes.iter().map(|(node, other)| (other.domain, free[node.index()].max(0)));
        let sent = nodes.iter().flat_map(|(_, other)| other.inflows.iter()).map(|(from, it)| (*from, it.load(column)));
        let (total, losses) = (own.clone().map(|(_, free)| free).sum::<i128>(), own.chain(sent));
        losses.clone().for_each(|(domain, amount)| lost[domain.index()] += amount);
        let most = losses.map(|(domain, _)| std::mem::take(&mut lost[domain.index()])).max().unwrap_or(0);
        (all + total, margin + (total - most).max(0))
    })
}
