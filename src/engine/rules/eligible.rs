//! The rules' answers for many nodes at once. It is no rule itself.

use std::sync::Arc;

use super::{allows_node, check, selector};
use crate::{
    engine::state::{Bindings, NodeSet, RulesKey, State, WorkloadId},
    model::{Name, Rule},
};

/// The nodes, of one group or of all, that pass every rule by their description.
pub fn eligible(state: &mut State, key: &RulesKey, group: Option<Name>) -> Arc<NodeSet> {
    passing(state, key, group, Rule::ALL[Rule::ALL.len() - 1])
}

/// Those that pass the rules up to `last`.
pub fn passing(state: &mut State, key: &RulesKey, group: Option<Name>, last: Rule) -> Arc<NodeSet> {
    state.cached_set(key, (group.clone(), last), |state| {
        let listed = if last < Rule::Selector { None } else { selector::shortlist(state, key.rules()) };
        let nodes = listed.unwrap_or_else(|| state.nodes().map(|(id, _)| id).collect()).into_iter().filter(|id| {
            let (node, mut asked) = (state.node(*id), Rule::ALL.iter().take_while(|rule| **rule <= last));
            node.is_live
                && group.as_ref().is_none_or(|group| *group == node.facts.group)
                && asked.all(|rule| allows_node(*rule, key.rules(), &node.facts))
        });
        nodes.collect()
    })
}

/// Holds every node that a workload may fail over to, and some that [`super::allows_failover`] bars.
pub fn candidates(state: &mut State, id: WorkloadId) -> Arc<NodeSet> {
    let need = state.workload(id).need.clone();
    let mut nodes = eligible(state, &need.bindings.failover, Some(state.home(id).facts.group.clone()));
    if !need.bindings.seats.is_empty() {
        state.drop_kept_seats(id, Arc::make_mut(&mut nodes));
    }
    nodes
}

/// Takes the nodes that one rule keeps a new workload off out of `nodes`, and counts them.
pub fn strike(state: &mut State, rule: Rule, bindings: &Bindings, nodes: &mut NodeSet) -> usize {
    let before = nodes.len();
    *nodes = nodes.intersection(&passing(state, &bindings.primary, None, rule));
    for kind in bindings.seats_of(rule) {
        nodes.remove(state.nodes_with_seat_taken(kind));
    }
    if bindings.uncached.contains(&rule) && !check(rule).about().assumptions.symmetric {
        *nodes = nodes.iter().filter(|node| check(rule).allows_primary(state, rule, bindings, *node)).collect();
    }
    before - nodes.len()
}
