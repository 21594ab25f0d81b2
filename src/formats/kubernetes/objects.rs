//! The parts of Kubernetes objects that bear on scheduling. Every field may be absent or null.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    model,
    wire::{Expression, Name, Resources, Taint, TaintEffect, Text},
};

pub type Labels = BTreeMap<model::Name, model::Name>;

/// Declares structs whose fields are in camel case and take their defaults when absent or null.
macro_rules! objects {
    ($(pub struct $type:ident { $($(#[$attribute:meta])* $field:ident: $value:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $type {
            $($(#[$attribute])* #[serde(deserialize_with = "or_default")] pub $field: $value),*
        }
    )*};
}

fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

objects! {
    pub struct Metadata {
        name: String,
        generate_name: String,
        namespace: Option<Name>,
        labels: Labels,
        annotations: Annotations,
        owner_references: Vec<Owner>,
        deletion_timestamp: Option<IgnoredAny>,
    }
    pub struct Annotations {
        #[serde(rename = "plimsoll.io/recovery")]
        recovery: Option<String>,
        #[serde(rename = "plimsoll.io/queue")]
        queue: Option<String>,
        #[serde(rename = "kubernetes.io/config.mirror")]
        mirror: Option<IgnoredAny>,
    }
    pub struct Owner { kind: String }
    pub struct Condition { r#type: String, status: String, reason: String }

    pub struct Node { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    pub struct NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    pub struct NodeStatus {
        allocatable: Option<Resources>,
        capacity: Option<Resources>,
        conditions: Vec<Condition>,
        node_info: NodeInfo,
    }
    pub struct NodeInfo { kubelet_version: String }

    pub struct Pod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    pub struct PodSpec {
        node_name: String,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: Requirements,
        overhead: Resources,
        host_network: bool,
        node_selector: crate::wire::Labels,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<Spread>,
        volumes: Vec<BTreeMap<String, Option<IgnoredAny>>>,
        resource_claims: Vec<IgnoredAny>,
    }
    pub struct Container { name: String, resources: Requirements, restart_policy: String, ports: Vec<Port> }
    pub struct Requirements { requests: Resources, limits: Resources }
    pub struct Port { host_port: i64 }
    pub struct Toleration { key: Text, operator: String, value: Text, effect: String }
    pub struct Spread { when_unsatisfiable: String }
    pub struct PodStatus {
        phase: String,
        conditions: Vec<Condition>,
        resize: String,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
    }
    pub struct ContainerStatus { name: String, allocated_resources: Option<Resources>, resources: Option<Requirements> }

    pub struct Affinity { node_affinity: NodeAffinity, pod_affinity: PodAffinity, pod_anti_affinity: PodAffinity }
    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
    }
    pub struct NodeSelector { node_selector_terms: Vec<NodeTerm> }
    pub struct NodeTerm { match_expressions: Vec<Expression>, match_fields: Vec<Expression> }
    pub struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<PodTerm>,
    }
    pub struct PodTerm {
        label_selector: Option<LabelSelector>,
        namespaces: Vec<Name>,
        namespace_selector: Option<LabelSelector>,
        topology_key: Text,
    }
    pub struct LabelSelector { match_labels: Labels, match_expressions: Vec<Expression> }

    pub struct Controller { metadata: Metadata, spec: ControllerSpec }
    pub struct ControllerSpec {
        replicas: Option<u64>,
        parallelism: Option<u64>,
        template: Pod,
        job_template: Option<Box<Controller>>,
        volume_claim_templates: Vec<IgnoredAny>,
    }
}

impl Toleration {
    /// `None` for an operator or effect that is not known, which then tolerates nothing.
    pub fn to_wire(&self) -> Option<crate::wire::Toleration> {
        let given = |text: &Text| (!text.is_empty()).then(|| text.clone());
        Some(crate::wire::Toleration {
            key: given(&self.key),
            operator: if self.operator.is_empty() { None } else { Some(self.operator.parse().ok()?) },
            value: given(&self.value),
            effect: if self.effect.is_empty() { None } else { Some(self.effect.parse::<TaintEffect>().ok()?) },
            toleration_seconds: None,
        })
    }
}
