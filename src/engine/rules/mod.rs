//! Owns "may it run, or fail over, here?": one file for each rule, and the questions that ask them all. It reads the
//! state, changes nothing but its caches, and must not know how plans or placements are searched for. Room is no rule:
//! the ledger answers for it.

mod affinity;
mod anti_affinity;
mod domain;
mod eligible;
mod group;
mod node_state;
mod ports;
mod question;
mod repulsion;
mod selector;
mod spread;
mod taints;
mod volumes;

use std::sync::Arc;

pub use eligible::{candidates, drop_barred, eligible, passing, strike};
use itertools::Itertools;
pub use question::{Plan, Question};
pub use spread::is_always_open_somewhere;

use super::state::*;
use crate::model::{Name, Node, PeerTerm, Rule, Rules, Selector, Shape};

/// How a rule's "no" reads, and what the shortcuts may assume of it.
pub struct About {
    /// For programs.
    pub name: &'static str,
    /// What a node that it bars is: "every other node is ...".
    pub node_is: &'static str,
    /// What one such node does, and several: "3 ...".
    pub nodes_do: [&'static str; 2],
    /// What would help a workload that it leaves without a failover node.
    pub remedy: &'static str,
    assumptions: Assumptions,
}

/// A rule overrides the questions that it has a say in.
trait Check {
    fn about(&self) -> About;

    /// Whether it has a say in where this shape goes.
    fn binds(&self, _: &Shape) -> bool {
        true
    }

    /// For a primary and a failover alike, by the node's description alone.
    fn allows_node(&self, _: &Rules, _: &Node) -> bool {
        true
    }

    /// For a failover, by the two nodes and the loss alone.
    fn allows_pair(&self, _: &State, _: WorkloadId, _failover: NodeId) -> bool {
        true
    }

    /// What the shape takes for itself wherever it runs. The state keeps track of who has each seat, now and after
    /// each loss.
    fn seats(&self, _: &Shape) -> Vec<SeatKind> {
        Vec::new()
    }

    /// The workloads that it wants counted for the shape. The state keeps a tally of them, now and after each loss.
    fn watches(&self, _: &Shape) -> Vec<Watch> {
        Vec::new()
    }

    /// For each of its tallies that the workload has a part in. The place is `None` on a node that lacks the label.
    fn allows_place(&self, _: &State, _: &Question, _: &Tally, _: Option<Place>) -> bool {
        true
    }
}

#[inline]
fn check(rule: Rule) -> &'static dyn Check {
    match rule {
        Rule::Group => &group::SameGroup,
        Rule::Domain => &domain::OtherDomain,
        Rule::State => &node_state::Ready,
        Rule::Selector => &selector::Selected,
        Rule::Taint => &taints::Tolerated,
        Rule::Volume => &volumes::Reachable,
        Rule::Port => &ports::Unbound,
        Rule::AntiAffinity => &anti_affinity::Apart,
        Rule::Repulsion => &repulsion::Repelled,
        Rule::Affinity => &affinity::Beside,
        Rule::Spread => &spread::Even,
    }
}

pub fn about(rule: Rule) -> About {
    check(rule).about()
}

/// What the rules make of a shape. The state keeps it for all workloads that share the shape.
pub fn bind(shape: &Shape) -> Bindings {
    let binding = || Rule::ALL.iter().copied().filter(|rule| check(*rule).binds(shape));
    let primary = RulesKey::new(&shape.rules);
    let assumptions = binding().fold(Assumptions::ALL, |all, rule| all.and(check(rule).about().assumptions));
    Bindings {
        failover: shape.restart.as_ref().map_or_else(|| primary.clone(), |restart| RulesKey::new(&restart.rules)),
        primary,
        seats: binding().flat_map(|rule| check(rule).seats(shape)).collect(),
        watches: binding()
            .flat_map(|rule| check(rule).watches(shape))
            .unique_by(|it| it.digest)
            .map(Arc::new)
            .collect(),
        uncached: binding().filter(|rule| !check(*rule).about().assumptions.cached).collect(),
        // Which nodes survive its loss depends on where in the domain it runs.
        assumptions: Assumptions { symmetric: assumptions.symmetric && !shape.node_only, ..assumptions },
    }
}

/// A term's selector, with the namespaces in which it looks.
fn peers(shape: &Shape, term: &PeerTerm) -> (Selector, Vec<Name>) {
    let own = || vec![shape.scheduling().namespace.clone()];
    (term.selector.clone(), if term.namespaces.is_empty() { own() } else { term.namespaces.clone() })
}

pub fn allows_node(rule: Rule, rules: &Rules, node: &Node) -> bool {
    check(rule).allows_node(rules, node)
}

/// For a node of the workload's [`eligible`] set, beside the other workloads.
pub fn allows(state: &State, question: &Question, node: NodeId) -> bool {
    question.is_unbound() || barring(state, question, node).next().is_none()
}

/// The same, except for the rules that others' arrivals or a wider loss may yet satisfy.
pub fn may_come_to_allow(state: &State, question: &Question, node: NodeId) -> bool {
    question.is_unbound() || barring(state, question, node).all(|rule| matches!(rule, Rule::Spread | Rule::Affinity))
}

/// The rules that keep it off a node because of other workloads, in no order.
fn barring(state: &State, question: &Question, node: NodeId) -> impl Iterator<Item = Rule> {
    let Question { bindings, id, loss, .. } = question;
    let seats = bindings.seats.iter().filter(move |kind| state.is_seat_kept(*id, kind, node, *loss));
    let tallies = question.tallies(state).filter(move |tally| {
        !check(tally.watch.rule).allows_place(state, question, tally, tally.watch.place(&state.node(node).facts))
    });
    seats.map(|kind| kind.rule).chain(tallies.map(|tally| tally.watch.rule))
}

/// For one of the workload's [`candidates`], leaving aside the seats that the rest of its plan takes.
pub fn allows_failover(state: &State, id: WorkloadId, node: NodeId, plan: Plan) -> bool {
    Rule::ALL.iter().all(|rule| check(*rule).allows_pair(state, id, node))
        && allows(state, &Question::about(state, id, plan), node)
}

/// The same as its whole plan stands.
pub fn allows_in_plan(state: &State, id: WorkloadId, node: NodeId) -> bool {
    allows_failover(state, id, node, Plan::Standing) && state.rivals(id, node).next().is_none()
}

/// Whether any node could be the workload's failover node, whatever else runs or is planned.
pub fn is_eligible(state: &State, id: WorkloadId, node: NodeId) -> bool {
    state.node(node).is_live && Rule::ALL.iter().all(|rule| allows_by_description(state, *rule, id, node))
}

/// The first rule that keeps the workload from failing over to a node, as its plan stands.
pub fn bars_failover(state: &State, id: WorkloadId, node: NodeId) -> Option<Rule> {
    let question = Question::about(state, id, Plan::Standing);
    let contested = question.bindings.seats.iter().filter(|kind| state.rivals_for(id, kind, node).next().is_some());
    let by_description = Rule::ALL.iter().copied().find(|rule| !allows_by_description(state, *rule, id, node));
    by_description.or_else(|| barring(state, &question, node).chain(contested.map(|kind| kind.rule)).min())
}

fn allows_by_description(state: &State, rule: Rule, id: WorkloadId, node: NodeId) -> bool {
    let rules = state.workload(id).need.bindings.failover.rules();
    check(rule).allows_pair(state, id, node) && allows_node(rule, rules, &state.node(node).facts)
}
