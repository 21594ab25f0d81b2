//! A node must have the labels of the workload's selector, and meet one alternative of its affinity.

use super::{About, Assumptions, Check, NodeId, State};
use crate::model::{Expression, Node, Operator, Rules};

pub struct Selected;

impl Check for Selected {
    fn about(&self) -> About {
        let nodes_do =
            ["does not match its selector, affinity or node list", "do not match its selector, affinity or node list"];
        About { name: "selector", node_is: "outside its selector or affinity", nodes_do, assumptions: Assumptions::ALL }
    }

    fn allows_node(&self, rules: &Rules, node: &Node) -> bool {
        let holds = |term: &Vec<Expression>| !term.is_empty() && term.iter().all(|each| each.matches(&node.labels));
        node.labels.has_all(&rules.node_selector)
            && (rules.node_affinity.is_empty() || rules.node_affinity.iter().any(holds))
    }
}

/// A short list that holds every node that the rules select, if they name label values. Thousands of workloads that
/// are each pinned to a node would otherwise each cost a pass over the cluster.
pub fn shortlist(state: &mut State, rules: &Rules) -> Option<Vec<NodeId>> {
    let by_selector = rules.node_selector.iter().map(|(key, value)| state.labelled(key, std::slice::from_ref(value)));
    if let Some(shortest) = by_selector.min_by_key(Vec::len) {
        return Some(shortest);
    }
    let mut nodes = Vec::new();
    for term in &rules.node_affinity {
        let listing = term.iter().find(|expression| expression.operator == Operator::In)?;
        nodes.extend(state.labelled(&listing.key, &listing.values));
    }
    (!rules.node_affinity.is_empty()).then_some(nodes)
}
