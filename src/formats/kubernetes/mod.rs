//! Kubernetes nodes and pods as a report's nodes. Dumps and the live reporter share this conversion.

mod anti_affinity;
mod dump;
pub mod objects;
mod pod;
mod request;

use std::collections::BTreeMap;

pub(super) use dump::{Dump, requests};
pub use pod::Pod;
use sha2::{Digest, Sha256};

use super::name_a_few;
use crate::{
    model::{self, limits},
    wire::{Labels, Name, Node, NodeState},
};

/// Lists a workload's rules that the model lacks. As a label it stays with the workload in reports and snapshots,
/// so that a later question about them can still warn.
const UNMODELLED_LABEL: &str = "plimsoll.io/unmodelled";
/// Stands for the field that `matchFields` tests. Nodes get it only if a pod needs it.
const NODE_NAME_LABEL: &str = "metadata.name";

/// A node without its workloads.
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

/// `namespace/name`. Together they can be too long for a name; a digest then replaces the end.
fn workload_name(namespace: &str, name: &str) -> Result<Name, String> {
    let full = format!("{namespace}/{name}");
    if full.chars().count() <= limits::NAME_CHARS {
        return full.parse();
    }
    let digest = hex::encode(&Sha256::digest(&full)[..8]);
    format!("{}~{digest}", full.chars().take(limits::NAME_CHARS - digest.len() - 1).collect::<String>()).parse()
}

/// Puts each pod on its node, keeping the order of both.
pub fn assemble<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    pods: impl Iterator<Item = &'a Pod>,
    warnings: &mut Vec<String>,
) -> Vec<Node> {
    let mut nodes: Vec<_> = nodes.map(|node| Node { workloads: Some(Vec::new()), ..node.clone() }).collect();
    let positions: BTreeMap<_, _> = nodes.iter().zip(0_usize..).map(|(node, at)| (node.name.0.clone(), at)).collect();
    let (pods, homeless): (Vec<_>, Vec<_>) = pods.partition(|pod| positions.contains_key(pod.node.as_str()));
    if !homeless.is_empty() {
        let names: Vec<_> = homeless.iter().map(|pod| format!("{} (on {})", pod.workload.name, pod.node)).collect();
        warnings.push(format!("pods on nodes that are not listed are left out: {}", name_a_few(&names)));
    }
    if pods.iter().any(|pod| pod.names_nodes()) {
        for node in &mut nodes {
            node.labels.get_or_insert_default().0.insert(NODE_NAME_LABEL.into(), node.name.0.clone());
        }
    }
    for (pod, entries) in pods.iter().zip(anti_affinity::resolve(&pods)) {
        warnings.extend_from_slice(&pod.warnings);
        nodes[positions[pod.node.as_str()]].workloads.get_or_insert_default().push(pod.to_workload(entries));
    }
    nodes
}

/// One warning for each kind of rule that the model lacks, naming the workloads that have it.
pub fn unmodelled_rules(nodes: &[Node]) -> Vec<String> {
    let workloads = nodes.iter().flat_map(|node| node.workloads.iter().flatten());
    warn_of_unmodelled(workloads.filter_map(|workload| Some((&*workload.name, &workload.labels.as_ref()?.0))))
}

fn warn_of_unmodelled<'a>(workloads: impl Iterator<Item = (&'a str, &'a model::Labels)>) -> Vec<String> {
    let mut by_rule = BTreeMap::<_, Vec<_>>::new();
    for (name, labels) in workloads {
        let rules = labels.get(UNMODELLED_LABEL).into_iter().flat_map(|rules| rules.split(','));
        rules.for_each(|rule| by_rule.entry(rule).or_default().push(name));
    }
    let warn = |(rule, mut names): (&str, Vec<&str>)| {
        names.sort_unstable();
        format!("not modelled: {rule}, which may keep {} from the room counted here", name_a_few(&names))
    };
    by_rule.into_iter().map(warn).collect()
}
