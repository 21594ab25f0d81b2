//! The parts of Kubernetes objects that bear on scheduling. Every field may be absent or null.

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny},
};
use serde_json::value::RawValue;

use crate::{
    model::{self, DEFAULT},
    quantity::{Amount, QuantityError},
    wire::{Expression, Labels as NodeLabels, Name, Quantity, Resources, Taint, Text},
};

pub type Labels = BTreeMap<model::Name, model::Name>;

/// Declares structs whose fields are in camel case and take their defaults when absent or null.
macro_rules! objects {
    ($(pub struct $type:ident { $($(#[$attribute:meta])* $field:ident: $value:ty),* $(,)? })*) => {$(
        #[derive(Clone, Default, PartialEq, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $type {
            $($(#[$attribute])* #[serde(deserialize_with = "or_default")] pub $field: $value),*
        }
    )*};
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

objects! {
    pub struct Named { metadata: Metadata }
    pub struct Metadata {
        name: String,
        generate_name: String,
        uid: model::Name,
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
        #[serde(rename = "plimsoll.io/failure-domain")]
        failure_domain: Option<String>,
        #[serde(rename = "plimsoll.io/min-available")]
        min_available: Option<Share>,
        #[serde(rename = "kubernetes.io/config.mirror")]
        mirror: Option<IgnoredAny>,
        #[serde(rename = "helm.sh/hook")]
        helm_hook: Option<String>,
    }
    pub struct Owner { kind: String, name: String, controller: Option<bool> }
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
        overhead: Amounts,
        host_network: bool,
        node_selector: NodeLabels,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<Spread>,
        volumes: Vec<BTreeMap<model::Name, Source>>,
        resource_claims: Vec<IgnoredAny>,
        scheduling_gates: Vec<IgnoredAny>,
        priority: Option<i32>,
        priority_class_name: String,
        preemption_policy: String,
        runtime_class_name: String,
        scheduler_name: model::Name,
    }
    pub struct Container { name: String, resources: Requirements, restart_policy: String, ports: Vec<Port> }
    pub struct Requirements { requests: Amounts, limits: Amounts }
    pub struct Port { host_port: u16, container_port: u16, protocol: String }
    pub struct Toleration { key: Text, operator: String, value: Text, effect: String, toleration_seconds: Option<i64> }
    pub struct Spread {
        max_skew: u32,
        topology_key: Text,
        when_unsatisfiable: String,
        label_selector: Option<LabelSelector>,
        min_domains: Option<u32>,
        node_affinity_policy: String,
        node_taints_policy: String,
        match_label_keys: Vec<Text>,
    }
    pub struct PodStatus {
        phase: String,
        conditions: Vec<Condition>,
        resize: String,
        container_statuses: Vec<Held>,
        init_container_statuses: Vec<Held>,
        allocated_resources: Option<Amounts>,
        resources: Option<Requirements>,
    }
    pub struct Held { name: String, allocated_resources: Option<Amounts>, resources: Option<Requirements> }
    pub struct Stub { metadata: Metadata, spec: StubSpec }
    pub struct StubSpec { node_name: String }

    pub struct Affinity { node_affinity: NodeAffinity, pod_affinity: PodAffinity, pod_anti_affinity: PodAffinity }
    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", alias = "required")]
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
        match_label_keys: Vec<Text>,
        mismatch_label_keys: Vec<Text>,
    }
    pub struct LabelSelector { match_labels: Labels, match_expressions: Vec<Expression> }

    pub struct Claim { spec: ClaimSpec }
    pub struct ClaimSpec { volume_name: String, access_modes: Vec<String> }
    pub struct Volume { metadata: Metadata, spec: VolumeSpec }
    pub struct VolumeSpec { node_affinity: NodeAffinity, csi: Csi }
    pub struct Csi { driver: String }
    pub struct CsiNode { spec: CsiNodeSpec }
    pub struct CsiNodeSpec { drivers: Vec<Driver> }
    pub struct Driver { name: String, allocatable: Attachable }
    pub struct Attachable { count: Option<u32> }

    pub struct Budget { metadata: Metadata, spec: BudgetSpec }
    pub struct BudgetSpec { selector: Option<LabelSelector>, min_available: Option<Share>, max_unavailable: Option<Share> }
    pub struct PriorityClass { value: i32, global_default: bool, preemption_policy: String }
    pub struct RuntimeClass { overhead: Overhead, scheduling: RuntimeScheduling }
    pub struct Overhead { pod_fixed: Amounts }
    pub struct RuntimeScheduling { node_selector: Labels, tolerations: Vec<Toleration> }

    pub struct Controller { metadata: Metadata, spec: ControllerSpec }
    pub struct ControllerSpec {
        replicas: Option<u64>,
        parallelism: Option<u64>,
        completions: Option<u64>,
        suspend: bool,
        template: Pod,
        job_template: Option<Box<Controller>>,
        volume_claim_templates: Vec<Named>,
    }
}

impl Metadata {
    pub fn namespace(&self) -> Name {
        self.namespace.clone().unwrap_or(Name(DEFAULT))
    }
}

/// A value in a pod's volume: its name, or its source, of which only a claim's name matters.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Source {
    Absent(()),
    Claim {
        #[serde(rename = "claimName")]
        name: String,
    },
    Other(IgnoredAny),
}

/// A number of replicas, or a percentage of them.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Share {
    Count(u32),
    Text(String),
}

impl Share {
    /// Kubernetes rounds percentages up.
    pub fn of(&self, replicas: u32) -> Option<u32> {
        match self {
            Self::Count(count) => Some(*count),
            Self::Text(text) => match text.trim().strip_suffix('%') {
                Some(percent) => Some(replicas.checked_mul(percent.trim().parse().ok()?)?.div_ceil(100)),
                None => text.trim().parse().ok(),
            },
        }
    }
}

/// Kubernetes takes amounts beyond any machine, such as a limit of 1e30. They count as the largest that there is.
#[derive(Clone, Default, PartialEq)]
pub struct Amounts(pub model::Resources);

struct Capped(Amount);

impl<'de> Deserialize<'de> for Capped {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(input)?.get();
        match json.trim_matches('"').parse() {
            Ok(amount) => Ok(Self(amount)),
            Err(QuantityError::TooLarge) => Ok(Self(Amount::MAX)),
            Err(_) => serde_json::from_str(json).map(|Quantity(amount)| Self(amount)).map_err(D::Error::custom),
        }
    }
}

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let given = BTreeMap::<Name, Option<Capped>>::deserialize(input)?;
        Ok(Self(given.into_iter().filter_map(|(name, amount)| Some((name.0, amount?.0))).collect()))
    }
}
