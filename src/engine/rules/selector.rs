//! A node must have the labels of the workload's selector, and meet one alternative of its affinity.

use super::{About, Assumptions, Check, NodeId, State};
use crate::model::{Node, NodeTerms, Operator, Rules};

pub struct Selected;

impl Check for Selected {
    fn about(&self) -> About {
        let nodes_do =
            ["does not match its selector, affinity or node list", "do not match its selector, affinity or node list"];
        let remedy = "add a node that it selects in another domain, or widen its selector";
        About {
            name: "selector",
            node_is: "outside its selector or affinity",
            nodes_do,
            remedy,
            assumptions: Assumptions::ALL,
        }
    }

    fn allows_node(&self, rules: &Rules, node: &Node) -> bool {
        rules.selects(node)
    }
}

/// A short list that holds every node that the rules select, if they name label values. Thousands of workloads that
/// are each pinned to a node would otherwise each cost a pass over the cluster.
pub fn shortlist(state: &mut State, rules: &Rules, with_volumes: bool) -> Option<Vec<NodeId>> {
    let by_selector = rules.node_selector.iter().map(|(key, value)| state.labelled(key, std::slice::from_ref(value)));
    let shortest = by_selector.min_by_key(Vec::len);
    let terms = [&rules.node_affinity].into_iter().chain(rules.volumes.iter().filter(|_| with_volumes));
    terms.filter_map(|terms| listed_by(state, terms)).chain(shortest).min_by_key(Vec::len)
}

fn listed_by(state: &mut State, terms: &NodeTerms) -> Option<Vec<NodeId>> {
    let mut nodes = Vec::new();
    for term in terms {
        let listing = term.iter().find(|expression| expression.operator == Operator::In)?;
        nodes.extend(state.labelled(&listing.key, &listing.values));
    }
    (!terms.is_empty()).then_some(nodes)
}
