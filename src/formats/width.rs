//! Overcommit lets guests share a host's CPUs, but no hypervisor starts one guest with more vCPUs than the host has.
//! A label on each node and an affinity on each workload say so, and stay with them in reports and on a server.

use crate::{
    model::CPUS_LABEL,
    quantity::Amount,
    wire::{Expression, Labels, Node, Operator, Resources, Term, Text, UsageReport},
};

fn whole(cpus: Amount) -> i128 {
    (cpus.milli() + 999) / 1000
}

pub(super) fn set_cpus(labels: &mut Labels, cpus: Amount) {
    labels.0.insert(CPUS_LABEL.into(), whole(cpus).to_string().into());
}

/// Does nothing unless the policy lets a host take more cpu than it has.
pub(super) fn impose(report: &mut UsageReport) {
    let Some(policy) = &report.policy else { return };
    let is_overcommitted = policy.overcommit.iter().any(|ratios| ratios.0.amount("cpu") > Amount::ONE);
    if !is_overcommitted && !policy.soft_on_failover.iter().flatten().any(|name| name.0 == "cpu") {
        return;
    }
    for node in report.nodes.iter_mut().flatten() {
        let labels = node.labels.get_or_insert_default();
        if !labels.0.contains(CPUS_LABEL) {
            set_cpus(labels, node.capacity.as_ref().map_or(Amount::ZERO, |capacity| capacity.0.amount("cpu")));
        }
        for workload in node.workloads.iter_mut().flatten() {
            require(&mut workload.node_affinity, workload.resources.as_ref());
        }
    }
}

/// Whether a cluster with these nodes is under the rule.
pub fn binds(nodes: &[Node]) -> bool {
    !nodes.is_empty() && nodes.iter().all(|node| node.labels.iter().any(|labels| labels.0.contains(CPUS_LABEL)))
}

/// Puts a supposed node under the rule. One that copies another keeps its label, unless its cpu is given anew.
pub fn describe(labels: &mut Labels, capacity: &Resources, is_resized: bool) {
    if is_resized || !labels.0.contains(CPUS_LABEL) {
        set_cpus(labels, capacity.0.amount("cpu"));
    }
}

/// Puts a workload of this size under the rule.
pub fn require(affinity: &mut Option<Vec<Term>>, size: Option<&Resources>) {
    let Some(cpus) = size.and_then(|size| size.0.get("cpu")) else { return };
    let values = Some(vec![Text((whole(*cpus) - 1).to_string().into())]);
    let wide_enough = Expression { key: Text(CPUS_LABEL.into()), operator: Operator::Gt, values };
    let terms = affinity.get_or_insert_default();
    if terms.is_empty() {
        terms.push(Term::default());
    }
    for expressions in terms.iter_mut().map(|term| term.match_expressions.get_or_insert_default()) {
        expressions.retain(|expression| expression.key != wide_enough.key);
        expressions.push(wide_enough.clone());
    }
}
