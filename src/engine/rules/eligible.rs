//! The rules' answers for many nodes at once. It is no rule itself.

use std::sync::Arc;

use super::{Plan, Question, allows_node, barring, check, selector};
use crate::{
    engine::state::{NodeSet, Place, RulesKey, State, WorkloadId},
    model::{Name, Rule},
};

/// A label with up to this many values has each of them asked about, once for all of its nodes.
const FEW_PLACES: usize = 64;
/// A place that holds nothing.
const ELSEWHERE: Place = 0;

/// The nodes, of one group or of all, that pass every rule by their description.
pub fn eligible(state: &mut State, key: &RulesKey, group: Option<Name>) -> Arc<NodeSet> {
    passing(state, key, group, Rule::ALL[Rule::ALL.len() - 1])
}

/// Those that pass the rules up to `last`.
pub fn passing(state: &mut State, key: &RulesKey, group: Option<Name>, last: Rule) -> Arc<NodeSet> {
    state.cached_set(key, (group.clone(), last), |state| {
        let listed =
            if last < Rule::Selector { None } else { selector::shortlist(state, key.rules(), last >= Rule::Volume) };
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
pub fn candidates(state: &mut State, id: WorkloadId, plan: Plan) -> Arc<NodeSet> {
    let need = state.workload(id).need.clone();
    let mut nodes = eligible(state, &need.bindings.failover, Some(state.home(id).facts.group.clone()));
    if !need.bindings.seats.is_empty() {
        state.drop_kept_seats(id, Arc::make_mut(&mut nodes));
    }
    if !state.census().is_empty() {
        let memberships = state.census().memberships(id).to_vec();
        let primary = Question::primary(&need.bindings, &memberships);
        drop_barred(state, &Question { id: Some(id), loss: Some(state.loss_of(id)), plan, ..primary }, &mut nodes);
    }
    nodes
}

/// Takes out whole places that a tally bars, where that is cheaper than asking for each node.
pub fn drop_barred(state: &mut State, question: &Question, nodes: &mut Arc<NodeSet>) {
    for watch in Vec::from_iter(question.tallies(state).map(|tally| tally.watch.clone())) {
        let places = state.nodes_by_place(&watch.label);
        let tally = state.census().tally(watch.digest);
        let allows = |place| check(watch.rule).allows_place(state, question, tally, Some(place));
        if places.len() <= FEW_PLACES {
            for (_, barred) in places.iter().filter(|(place, _)| !allows(**place)) {
                Arc::make_mut(nodes).subtract(barred);
            }
        } else if tally.occupied().len() * 8 < places.len() && !allows(ELSEWHERE) {
            let known = tally.occupied().chain(question.loss.into_iter().flat_map(|loss| tally.shifted_places(loss)));
            let open = known.filter_map(|place| places.get(&place)).flat_map(NodeSet::iter);
            *nodes = Arc::new(open.filter(|node| nodes.contains(*node)).collect());
        }
    }
}

/// Takes the nodes that one rule keeps a new workload off out of `nodes`, and counts them.
pub fn strike(state: &mut State, rule: Rule, question: &Question, nodes: &mut NodeSet) -> usize {
    let before = nodes.len();
    *nodes = nodes.intersection(&passing(state, &question.bindings.primary, None, rule));
    for kind in question.bindings.seats_of(rule) {
        nodes.remove(state.nodes_with_seat_taken(kind));
    }
    if question.tallies(state).any(|tally| tally.watch.rule == rule) {
        *nodes = nodes.iter().filter(|node| barring(state, question, *node).all(|other| other != rule)).collect();
    }
    before - nodes.len()
}
