//! Sorts every node under the first thing that stops a workload there. Nodes are taken out of a set in bulk, because
//! a full cluster answers mostly with refusals.

use std::sync::Arc;

use itertools::Itertools;

use super::{Member, Reason, Refusal, place::Attempts, refusal::Shortage};
use crate::engine::{budget::Stuck, rules, state::*};
use crate::{
    model::{Name, PODS, Rule, WhenDegraded, in_devices},
    quantity::Amount,
};

pub fn explain(state: &mut State, member: &Member, attempts: &Attempts) -> Refusal {
    let bindings = rules::bind(&member.workload.shape);
    let (mut refusal, mut nodes) = sort_out_misfits(state, member, &bindings);
    let on_devices = member.workload.shape.resources.names().find(|name| state.policy().is_device(name));
    let resized_on = nodes.iter().next().filter(|_| attempts.is_bound_to_devices);
    if let Some((name, node)) = on_devices.zip(resized_on) {
        let (needed, column) = (member.workload.shape.resources.amount(name), state.ledger().column(name));
        let most_free = Amount::from_milli(column.map_or(0, |column| state.ledger().vacant_on(node, column)));
        let shortage = Shortage { needed, most_free, node: state.node(node).facts.name.clone(), is_by_device: true };
        refusal.shortages.insert(name.clone(), shortage);
        refusal.count(Reason::Insufficient(name.clone()), nodes.remove([node]));
    }
    if state.policy().when_degraded == WhenDegraded::Refuse {
        for group in state.degraded().keys().cloned().collect::<Vec<_>>() {
            refusal.count(Reason::Degraded, nodes.subtract(&rules::eligible(state, &bindings.primary, Some(group))));
        }
    }
    let tried = attempts.by_node.iter().filter(|it| nodes.contains(*it.0)).sorted_by_key(|it| it.0).collect_vec();
    refusal.victim = tried.iter().find_map(|(_, blocked)| blocked.victim.clone());
    refusal.proven = tried.iter().all(|(_, blocked)| blocked.stuck == Stuck::Proved);
    refusal.count(Reason::Failover, nodes.remove(tried.into_iter().map(|(node, _)| *node)));
    for (domain, group, stuck) in &attempts.full_plans {
        let in_group = rules::eligible(state, &bindings.primary, Some(group.clone()));
        let stopped = nodes.remove(state.domains().nodes(*domain).iter().copied().filter(|it| in_group.contains(*it)));
        refusal.proven &= stopped == 0 || *stuck == Stuck::Proved;
        refusal.count(Reason::Failover, stopped);
    }
    refusal.proven &= nodes.len() == 0;
    refusal.count(Reason::Unexamined, nodes.len());
    refusal
}

/// For a member that needed only to fit. Where it does, it lacked a secondary.
pub fn explain_misfit(state: &mut State, member: &Member, is_first: bool) -> Refusal {
    let (mut refusal, nodes) = sort_out_misfits(state, member, &rules::bind(&member.workload.shape));
    refusal.count(Reason::Failover, nodes.len());
    refusal.proven = is_first;
    refusal
}

/// Counts the nodes on which the member does not fit, and returns those on which it does.
fn sort_out_misfits(state: &mut State, member: &Member, bindings: &Bindings) -> (Refusal, NodeSet) {
    let shape = &member.workload.shape;
    let mut refusal = Refusal::of_all(member.workload.name.clone(), Reason::Unexamined, 0);
    let mut nodes = NodeSet::clone(&rules::passing(state, &bindings.primary, None, Rule::ALL[0]));
    state.watch(bindings);
    let memberships = state.census().memberships_of(&member.workload);
    let question = rules::Question::primary(bindings, &memberships);
    let mut large = nodes.clone();
    for (name, amount) in shape.resources.positive() {
        let (column, sizes) = (state.ledger().column(name), &state.ledger().sizes);
        large.retain_words(|block, _| column.map_or(0, |column| sizes.at_least(column, block, level(amount.milli()))));
    }
    // How many of the nodes that are large enough have been taken out since it was last asked.
    let mut lost_large = |nodes: &NodeSet| large.retain_words(|block, _| nodes.word(block));
    for &rule in Rule::ALL {
        let struck = rules::strike(state, rule, &question, &mut nodes);
        refusal.count_partly(Reason::Rule(rule), struck, if struck > 0 { lost_large(&nodes) } else { 0 });
        if rule == Rule::Selector && member.nodes.is_some() {
            let listed = state.restrict(Arc::new(nodes.clone()), member.nodes.as_ref());
            refusal.count(Reason::Rule(rule), nodes.len() - listed.len());
            nodes = Arc::unwrap_or_clone(listed);
            lost_large(&nodes);
        }
    }

    if let Some(origin) = member.origin.filter(|_| member.nodes.is_none()) {
        refusal.count(Reason::Rule(Rule::Selector), nodes.remove([origin.node]));
        lost_large(&nodes);
    }
    let pod = Name::new_static(PODS);
    let implied =
        (state.nodes_listing_pods() > 0 && !shape.resources.contains(PODS)).then_some((&pod, Amount::ONE, true));
    let asked = shape.resources.positive().map(|(name, amount)| (name, amount, false));
    for (name, needed, is_implied) in asked.chain(implied) {
        let before = nodes.len();
        let shortage = drop_short(state, &mut nodes, name, needed, is_implied);
        refusal.shortages.extend(shortage.map(|shortage| (name.clone(), shortage)));
        refusal.count_partly(Reason::Insufficient(name.clone()), before - nodes.len(), lost_large(&nodes));
    }
    (refusal, nodes)
}

/// Takes out the nodes that lack a resource. An implied pod slot is asked only of nodes that list `pods`.
fn drop_short(
    state: &State,
    nodes: &mut NodeSet,
    resource: &str,
    needed: Amount,
    is_implied: bool,
) -> Option<Shortage> {
    let column = state.ledger().column(resource);
    let vacant = |node| column.map_or(0, |column| state.ledger().vacant_on(node, column).max(0));
    // The index gives nodes that do not list `pods` endless room for them, which holds only for an implied slot.
    let indexed = column.filter(|column| *column != POD_COLUMN || is_implied);
    let (mut most, mut best, needed_level) = (-1, NodeId::default(), level(needed.milli()));
    nodes.retain_words(|block, word| {
        let at_least = |level| indexed.map(|column| state.ledger().vacant().at_least(column, block, level));
        let mut enough = at_least(needed_level + 1).unwrap_or(0);
        // The others are surely short, and have less than one that has been seen.
        let unsettled = word & !enough & at_least(level(most)).unwrap_or(u64::MAX);
        for node in Bits::new(block, unsettled, 0) {
            let free = vacant(node);
            if free >= needed.milli() {
                enough |= bit(node);
            } else if free > most {
                (most, best) = (free, node);
            }
        }
        enough
    });
    if let Some(column) = column.filter(|_| state.policy().is_device(resource)) {
        let part = Part::new(column, in_devices(needed).milli(), true);
        let lacks = |bank: &Bank| !part.fits_on(bank.devices.iter().map(Device::vacant));
        let split = nodes.iter().filter(|node| state.node(*node).bank(column).is_some_and(lacks)).collect_vec();
        (most, best) = split.iter().map(|node| (vacant(*node), *node)).max().unwrap_or((most, best));
        nodes.remove(split);
    }
    let (node, is_by_device) = (|| state.node(best).facts.name.clone(), most >= needed.milli());
    (most >= 0).then(|| Shortage { needed, most_free: Amount::from_milli(most), node: node(), is_by_device })
}
