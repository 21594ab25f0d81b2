//! Owns "may it run, or fail over, here?": one file for each rule, and the questions that ask them all. It reads the
//! state, changes nothing but its caches, and must not know how plans or placements are searched for. Room is no rule:
//! the ledger answers for it.

mod anti_affinity;
mod domain;
mod eligible;
mod group;
mod node_state;
mod selector;
mod taints;

pub use eligible::{candidates, eligible, passing, strike};

use super::state::{Assumptions, Bindings, NodeEntry, NodeId, RulesKey, SeatKind, State, WorkloadId};
use crate::model::{Node, Rule, Rules, Shape};

/// How a rule's "no" reads, and what the shortcuts may assume of it.
pub struct About {
    /// For programs.
    pub name: &'static str,
    /// What a node that it bars is: "every other node is ...".
    pub node_is: &'static str,
    /// What one such node does, and several: "3 ...".
    pub nodes_do: [&'static str; 2],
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

    /// For a failover, by the two nodes alone.
    fn allows_pair(&self, _home: &NodeEntry, _failover: &NodeEntry) -> bool {
        true
    }

    /// What the shape takes for itself wherever it runs. The state keeps track of who has each seat, now and after
    /// each loss.
    fn seats(&self, _: &Shape) -> Vec<SeatKind> {
        Vec::new()
    }

    /// For a new workload, beside what runs now.
    fn allows_primary(&self, state: &State, rule: Rule, bindings: &Bindings, node: NodeId) -> bool {
        bindings.seats_of(rule).all(|kind| !state.is_seat_taken(kind, node))
    }

    /// Beside what outlives the workload's domain.
    fn allows_failover(&self, state: &State, rule: Rule, id: WorkloadId, node: NodeId) -> bool {
        state.workload(id).need.bindings.seats_of(rule).all(|kind| !state.is_seat_kept_from(id, kind, node))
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
        Rule::AntiAffinity => &anti_affinity::Apart,
    }
}

pub fn about(rule: Rule) -> About {
    check(rule).about()
}

/// What the rules make of a shape. The state keeps it for all workloads that share the shape.
pub fn bind(shape: &Shape) -> Bindings {
    let binding = || Rule::ALL.iter().copied().filter(|rule| check(*rule).binds(shape));
    let primary = RulesKey::new(&shape.rules);
    Bindings {
        failover: shape.restart.as_ref().map_or_else(|| primary.clone(), |restart| RulesKey::new(&restart.rules)),
        primary,
        seats: binding().flat_map(|rule| check(rule).seats(shape)).collect(),
        uncached: binding().filter(|rule| !check(*rule).about().assumptions.cached).collect(),
        assumptions: binding().fold(Assumptions::ALL, |all, rule| all.and(check(rule).about().assumptions)),
    }
}

pub fn allows_node(rule: Rule, rules: &Rules, node: &Node) -> bool {
    check(rule).allows_node(rules, node)
}

/// For a node of the workload's [`eligible`] set.
pub fn allows_primary(state: &State, bindings: &Bindings, node: NodeId) -> bool {
    bindings.uncached.iter().all(|rule| check(*rule).allows_primary(state, *rule, bindings, node))
}

/// For one of the workload's [`candidates`], if the rest of its plan made way.
pub fn allows_failover(state: &State, id: WorkloadId, node: NodeId) -> bool {
    let (home, other) = (state.home(id), state.node(node));
    let uncached = &state.workload(id).need.bindings.uncached;
    Rule::ALL.iter().all(|rule| check(*rule).allows_pair(home, other))
        && uncached.iter().all(|rule| check(*rule).allows_failover(state, *rule, id, node))
}

/// The same as its plan stands.
pub fn allows_in_plan(state: &State, id: WorkloadId, node: NodeId) -> bool {
    allows_failover(state, id, node) && state.rivals(id, node).next().is_none()
}

/// Whether any node could be the workload's failover node, whatever else runs or is planned.
pub fn is_eligible(state: &State, id: WorkloadId, node: NodeId) -> bool {
    state.node(node).is_live && Rule::ALL.iter().all(|rule| allows_by_description(state, *rule, id, node))
}

/// The first rule that keeps the workload from failing over to a node, as its plan stands.
pub fn bars_failover(state: &State, id: WorkloadId, node: NodeId) -> Option<Rule> {
    let bindings = &state.workload(id).need.bindings;
    Rule::ALL.iter().copied().find(|rule| {
        !allows_by_description(state, *rule, id, node)
            || (bindings.uncached.contains(rule) && !check(*rule).allows_failover(state, *rule, id, node))
            || bindings.seats_of(*rule).any(|kind| state.rivals_for(id, kind, node).next().is_some())
    })
}

fn allows_by_description(state: &State, rule: Rule, id: WorkloadId, node: NodeId) -> bool {
    let (rules, other) = (state.workload(id).need.bindings.failover.rules(), state.node(node));
    check(rule).allows_pair(state.home(id), other) && allows_node(rule, rules, &other.facts)
}
