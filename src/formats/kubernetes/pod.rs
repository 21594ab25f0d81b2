//! A pod as a workload.

use super::{
    NODE_NAME_LABEL, UNMODELLED_LABEL,
    anti_affinity::{Entries, Rule},
    objects::{self, NodeTerm, PodSpec},
    request::effective_request,
};
use crate::{
    model::{self, DEFAULT, limits},
    wire::{Expression, Labels, Name, Operator, Recovery, Resources, Term, Workload},
};

pub(super) const VOLUME_TOPOLOGY: &str = "volume topology (persistent volumes)";
pub(super) const BROAD_ANTI_AFFINITY: &str = "pod anti-affinity against other pods";

/// Volumes that may be tied to a node or a zone.
const BOUND_VOLUMES: [&str; 7] = [
    "persistentVolumeClaim",
    "ephemeral",
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "vsphereVolume",
];

/// All that can be told from one pod. Its anti-affinity depends on the others.
#[derive(Clone, Debug)]
pub struct Pod {
    pub(super) node: String,
    pub(super) namespace: Name,
    pub(super) labels: model::Labels,
    pub(super) workload: Workload,
    pub(super) avoids: Vec<Rule>,
    pub(super) unmodelled: Vec<&'static str>,
    pub(super) warnings: Vec<String>,
}

impl objects::Pod {
    pub fn is_finished(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    pub fn holds_resources(&self) -> bool {
        !self.spec.node_name.is_empty() && !self.is_finished()
    }

    fn default_recovery(&self) -> Recovery {
        let metadata = &self.metadata;
        let is_owned_by = |kind: &str| metadata.owner_references.iter().any(|owner| owner.kind == kind);
        // A ReplicaSet starts the successor as soon as a pod begins to terminate.
        let is_replaced = metadata.deletion_timestamp.is_some() && is_owned_by("ReplicaSet");
        let is_static = metadata.annotations.mirror.is_some() || is_owned_by("Node");
        if is_owned_by("DaemonSet") || is_static || is_replaced { Recovery::None } else { Recovery::Restart }
    }
}

impl Pod {
    /// An annotation that makes no sense is only a warning, so that one pod cannot silence a cluster's reports.
    pub fn of(pod: objects::Pod) -> Result<Self, String> {
        let (metadata, spec) = (&pod.metadata, &pod.spec);
        let namespace = metadata.namespace.clone().unwrap_or(Name(DEFAULT));
        let own_name = if metadata.name.is_empty() { &metadata.generate_name } else { &metadata.name };
        if own_name.is_empty() {
            return Err("a pod has no name".into());
        }
        let name = super::workload_name(&namespace, own_name)?;
        let mut warnings = Vec::new();
        let mut ignore = |key: &str, cause: &str| {
            warnings.push(format!("pod {name}: the annotation plimsoll.io/{key} is ignored: {cause}"));
        };
        let recovery = match metadata.annotations.recovery.as_deref().map(|text| text.trim().parse()) {
            Some(Ok(Recovery::Mirrored) | Err(_)) => {
                ignore("recovery", "it must be restart or none");
                pod.default_recovery()
            }
            Some(Ok(recovery)) => recovery,
            None => pod.default_recovery(),
        };
        let queue = metadata.annotations.queue.as_deref().map(str::parse::<Name>);
        let queue = queue.and_then(|queue| queue.inspect_err(|cause| ignore("queue", cause)).ok());
        let tolerations = spec.tolerations.iter().filter_map(objects::Toleration::to_wire).take(limits::LIST_ENTRIES);
        // Every field is given, even if empty: a report that left one out would keep that of an earlier pod of
        // the same name.
        let workload = Workload {
            name,
            resources: Some(Resources(effective_request(&pod))),
            queue: Some(queue.unwrap_or_else(|| namespace.clone())),
            recovery: Some(recovery),
            node_selector: Some(spec.node_selector.clone()),
            node_affinity: Some(node_affinity(spec, recovery)),
            tolerations: Some(tolerations.collect()),
            ..Workload::default()
        };
        let terms = &spec.affinity.pod_anti_affinity.required;
        Ok(Self {
            avoids: terms.iter().filter_map(|term| Rule::of(term, &namespace)).collect(),
            unmodelled: unmodelled(spec),
            node: pod.spec.node_name,
            labels: pod.metadata.labels.into_iter().collect(),
            namespace,
            workload,
            warnings,
        })
    }

    pub(super) fn names_nodes(&self) -> bool {
        let terms = self.workload.node_affinity.iter().flatten();
        terms.flat_map(|term| term.match_expressions.iter().flatten()).any(|each| &*each.key == NODE_NAME_LABEL)
    }

    pub(super) fn to_workload(&self, anti_affinity: Entries) -> Workload {
        let labels = self.labels.iter().filter(|(key, _)| *key != UNMODELLED_LABEL).take(limits::LABELS - 1);
        let mut labels: model::Labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        let mut unmodelled = self.unmodelled.clone();
        unmodelled.extend(anti_affinity.is_approximate.then_some(BROAD_ANTI_AFFINITY));
        // Rules about where a pod may go do not matter for one that goes nowhere.
        if !unmodelled.is_empty() && self.workload.recovery != Some(Recovery::None) {
            labels.insert(UNMODELLED_LABEL.into(), unmodelled.join(",").into());
        }
        Workload { labels: Some(Labels(labels)), anti_affinity: Some(anti_affinity.entries), ..self.workload.clone() }
    }
}

fn node_affinity(spec: &PodSpec, recovery: Recovery) -> Vec<Term> {
    let Some(required) = &spec.affinity.node_affinity.required else { return Vec::new() };
    let given = &required.node_selector_terms;
    // This is how a DaemonSet pins its pods, and it is not worth a label on every node.
    if recovery == Recovery::None && given.iter().any(|term| !term.match_fields.is_empty()) {
        return Vec::new();
    }
    let terms: Vec<_> = given.iter().take(limits::LIST_ENTRIES).map(node_term).collect();
    if terms.is_empty() { vec![Term::default()] } else { terms }
}

/// A term that Kubernetes could not evaluate matches nothing, there as here.
fn node_term(term: &NodeTerm) -> Term {
    let is_sound = |expression: &Expression| match (expression.operator, expression.values.as_deref().unwrap_or(&[])) {
        (Operator::In | Operator::NotIn, values) => !values.is_empty(),
        (Operator::Exists | Operator::DoesNotExist, values) => values.is_empty(),
        (Operator::Gt | Operator::Lt, values) => matches!(values, [bound] if bound.parse::<i64>().is_ok()),
    };
    let expressions: Vec<_> = term.match_expressions.iter().chain(&term.match_fields).cloned().collect();
    let is_usable = expressions.len() <= limits::LIST_ENTRIES && expressions.iter().all(is_sound);
    Term { match_expressions: Some(if is_usable { expressions } else { Vec::new() }) }
}

fn unmodelled(spec: &PodSpec) -> Vec<&'static str> {
    let mut ports = spec.containers.iter().chain(&spec.init_containers).flat_map(|container| &container.ports);
    let is_bound = |kind: &&str| spec.volumes.iter().any(|volume| matches!(volume.get(*kind), Some(Some(_))));
    let mut namespace_selectors =
        spec.affinity.pod_anti_affinity.required.iter().filter_map(|term| term.namespace_selector.as_ref());
    let rules = [
        (
            "hard topology spread (topologySpreadConstraints)",
            spec.topology_spread_constraints.iter().any(|spread| spread.when_unsatisfiable != "ScheduleAnyway"),
        ),
        ("required pod affinity (podAffinity)", !spec.affinity.pod_affinity.required.is_empty()),
        ("host ports (hostPort)", ports.any(|port| port.host_port != 0 || spec.host_network)),
        (VOLUME_TOPOLOGY, BOUND_VOLUMES.iter().any(is_bound)),
        ("dynamic resources (resourceClaims)", !spec.resource_claims.is_empty()),
        ("tolerations that compare numbers", spec.tolerations.iter().any(|each| each.to_wire().is_none())),
        (
            "namespace selectors in pod anti-affinity",
            namespace_selectors.any(|each| !each.match_labels.is_empty() || !each.match_expressions.is_empty()),
        ),
    ];
    rules.into_iter().filter(|(_, applies)| *applies).map(|(rule, _)| rule).collect()
}
