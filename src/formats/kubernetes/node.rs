//! Nodes, and the terms that select them.

use super::objects::{self, NodeAffinity, NodeTerm};
use crate::wire::{Expression, Labels, Name, Node, NodeState, Operator, Term, Workload};

/// Stands for the field that `matchFields` tests. Nodes get it only if a pod needs it.
const NAME_LABEL: &str = "metadata.name";

/// Without its workloads.
pub fn node_of(node: objects::Node) -> Result<Node, String> {
    let objects::Node { metadata, spec, status } = node;
    let name: Name = metadata.name.parse()?;
    let is_down = status.conditions.iter().any(|each| each.r#type == "Ready" && each.status != "True");
    let state = match (is_down, spec.unschedulable) {
        (true, _) => NodeState::Offline,
        (false, true) => NodeState::Cordoned,
        (false, false) => NodeState::Ready,
    };
    Ok(Node {
        name,
        labels: Some(Labels(metadata.labels.into_iter().collect())),
        taints: Some(spec.taints),
        state: Some(state),
        capacity: Some(status.allocatable.or(status.capacity).unwrap_or_default()),
        ..Node::default()
    })
}

pub fn names_nodes(workload: &Workload) -> bool {
    let of_volumes = workload.volumes.iter().flatten().flat_map(|volume| &volume.node_affinity);
    let terms = workload.node_affinity.iter().chain(of_volumes).flatten();
    terms.flat_map(|term| term.match_expressions.iter().flatten()).any(|each| &*each.key == NAME_LABEL)
}

pub fn label_with_names(nodes: &mut [Node]) {
    for node in nodes {
        node.labels.get_or_insert_default().0.insert(NAME_LABEL.into(), node.name.0.clone());
    }
}

/// What a pod that sets its own `nodeName` asks for.
pub fn only_on(node: &str) -> NodeAffinity {
    let match_fields = vec![expression(NAME_LABEL, Operator::In, [node])];
    let node_selector_terms = vec![NodeTerm { match_fields, ..NodeTerm::default() }];
    NodeAffinity { required: Some(objects::NodeSelector { node_selector_terms }) }
}

pub fn expression<'a>(key: &str, operator: Operator, values: impl IntoIterator<Item = &'a str>) -> Expression {
    let text = |text: &str| crate::wire::Text(text.into());
    let values = Vec::from_iter(values.into_iter().map(text));
    Expression { key: text(key), operator, values: (!values.is_empty()).then_some(values) }
}

/// Empty allows every node.
pub fn terms(affinity: &NodeAffinity) -> Vec<Term> {
    match affinity.required.as_ref().map(|required| required.node_selector_terms.as_slice()) {
        None => Vec::new(),
        Some([]) => vec![Term::default()],
        Some(given) => given.iter().map(term).collect(),
    }
}

/// A term that Kubernetes could not evaluate matches nothing, there as here.
fn term(term: &NodeTerm) -> Term {
    let is_sound = |expression: &Expression| match (expression.operator, expression.values.as_deref().unwrap_or(&[])) {
        (Operator::In | Operator::NotIn, values) => !values.is_empty(),
        (Operator::Exists | Operator::DoesNotExist, values) => values.is_empty(),
        (Operator::Gt | Operator::Lt, values) => matches!(values, [bound] if bound.parse::<i64>().is_ok()),
    };
    let expressions: Vec<_> = term.match_expressions.iter().chain(&term.match_fields).cloned().collect();
    Term { match_expressions: Some(if expressions.iter().all(is_sound) { expressions } else { Vec::new() }) }
}
