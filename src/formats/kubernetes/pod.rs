//! What a pod's own object says of it.

use std::sync::Arc;

use super::{
    full_name,
    objects::{self, Affinity, LabelSelector, Metadata, PodSpec, Share},
    peers,
    request::effective_request,
    storage,
};
use crate::{
    model,
    wire::{self, Labels, Lifecycle, Name, OwnDomain, Recovery, Text, Toleration},
};

pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// All that can be told from the pod alone.
#[derive(Clone, Default, PartialEq)]
pub struct Pod {
    pub name: Name,
    pub uid: model::Name,
    /// Empty while it is pending.
    pub node: model::Name,
    /// The scheduler has tried it, and found no node.
    pub is_unschedulable: bool,
    /// The scheduler is evicting it for another pod's sake.
    pub is_preempted: bool,
    pub(super) labels: model::Labels,
    pub(super) claims: Vec<String>,
    pub(super) template: Arc<Template>,
    pub(super) warnings: Vec<String>,
}

/// What the replicas of one owner have in common, as a rule.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Template {
    pub namespace: Name,
    pub owner: Option<Name>,
    pub min_available: Option<Share>,
    pub priority: Option<i32>,
    pub priority_class: String,
    pub lifecycle: Option<Lifecycle>,
    pub preemption_policy: String,
    pub queue: Option<Name>,
    pub is_protected: bool,
    pub declines_cover: bool,
    pub failure_domain: Option<OwnDomain>,
    pub request: model::Resources,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub spread: Vec<objects::Spread>,
    pub ports: Vec<(u16, wire::Protocol)>,
    pub unmodelled: Vec<String>,
    pub scheduler: model::Name,
    pub is_gated: bool,
}

impl objects::Pod {
    /// One that is deleted before it has a node will never run.
    pub fn is_over(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
            || (self.spec.node_name.is_empty() && self.metadata.deletion_timestamp.is_some())
    }

    fn lifecycle(&self) -> Lifecycle {
        let is_stopping = self.metadata.deletion_timestamp.is_some();
        let outstays_its_node = self.spec.tolerations.iter().any(|it| {
            ["", "node.kubernetes.io/unreachable"].contains(&&*it.key)
                && ["", "NoExecute"].contains(&it.effect.as_str())
                && it.toleration_seconds.is_none()
        });
        match self.metadata.controller().map(|owner| owner.kind.as_str()) {
            _ if self.metadata.annotations.mirror.is_some() => Lifecycle::Daemon,
            Some("DaemonSet" | "Node") => Lifecycle::Daemon,
            None => Lifecycle::Bare,
            Some("ReplicaSet" | "ReplicationController" | "Job") if is_stopping => Lifecycle::Terminating,
            Some(kind) if kind == "StatefulSet" || outstays_its_node => Lifecycle::Fenced,
            Some(_) => Lifecycle::Replaced,
        }
    }

    fn only_waits_its_turn(&self) -> bool {
        let is_job = self.metadata.controller().is_some_and(|owner| owner.kind == "Job");
        self.spec.node_name.is_empty() && (is_job || !self.spec.scheduling_gates.is_empty())
    }
}

impl Metadata {
    fn controller(&self) -> Option<&objects::Owner> {
        self.owner_references.iter().filter(|it| it.controller != Some(false)).max_by_key(|it| it.controller)
    }

    /// `namespace/Kind/name`. A Deployment's ReplicaSets end in the hash of their template.
    fn owner(&self) -> Result<Option<Name>, String> {
        let Some(owner) = self.controller().filter(|owner| owner.kind != "Node") else { return Ok(None) };
        let hash = self.labels.get(TEMPLATE_HASH).filter(|_| owner.kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        let name = deployment.map_or_else(|| format!("{}/{}", owner.kind, owner.name), |it| format!("Deployment/{it}"));
        full_name(&self.namespace(), &name).map(Some)
    }

    pub(super) fn pod_name(&self) -> Result<Name, String> {
        let own = [&self.name, &self.generate_name].into_iter().find(|name| !name.is_empty());
        full_name(&self.namespace(), own.ok_or("a pod has no name")?)
    }
}

impl Pod {
    /// An annotation that makes no sense is only a warning, so that one pod cannot silence a cluster's reports.
    pub(super) fn of(pod: objects::Pod) -> Result<Self, String> {
        let (name, namespace, notes) = (pod.metadata.pod_name()?, pod.metadata.namespace(), &pod.metadata.annotations);
        let (mut warnings, mut unmodelled) = (Vec::new(), Vec::new());
        let mut ignore = |key: &str, cause: &str| {
            warnings.push(format!("pod {name}: the annotation plimsoll.io/{key} is ignored: {cause}"));
        };
        let lifecycle = pod.lifecycle();
        let returns = matches!(lifecycle, Lifecycle::Replaced | Lifecycle::Fenced) && !pod.only_waits_its_turn();
        let is_protected = match notes.recovery.as_deref().map(|text| text.trim().parse()) {
            Some(Ok(Recovery::Restart)) => lifecycle != Lifecycle::Terminating && !pod.only_waits_its_turn(),
            Some(Ok(Recovery::None)) => false,
            other => {
                other.inspect(|_| ignore("recovery", "it must be restart or none"));
                returns
            }
        };
        let queue =
            notes.queue.as_deref().and_then(|it| it.parse().inspect_err(|it: &String| ignore("queue", it)).ok());
        let failure_domain = notes.failure_domain.as_deref().map(|text| text.trim().parse());
        let failure_domain =
            failure_domain.and_then(|it| it.inspect_err(|it: &String| ignore("failure-domain", it)).ok());
        if notes.min_available.as_ref().is_some_and(|share| share.of(1).is_none()) {
            ignore("min-available", "it must be a whole number or a percentage");
        }
        let tolerations = Vec::from_iter(pod.spec.tolerations.iter().filter_map(toleration));
        if tolerations.len() < pod.spec.tolerations.len() {
            unmodelled.push("tolerations that compare numbers".into());
        }
        if !pod.spec.resource_claims.is_empty() {
            unmodelled.push("dynamic resources (resourceClaims)".into());
        }
        let claims = storage::claims(&pod.spec, &namespace, &mut unmodelled);
        let (request, ports, owner) = (effective_request(&pod), host_ports(&pod.spec), pod.metadata.owner()?);
        let objects::Pod { metadata, mut spec, status } = pod;
        spec.topology_spread_constraints.retain(|spread| spread.when_unsatisfiable != "ScheduleAnyway");
        // This is how a DaemonSet pins its pods, and it is not worth a label on every node.
        if lifecycle == Lifecycle::Daemon && !is_protected && !spec.node_name.is_empty() {
            spec.affinity
                .node_affinity
                .required
                .take_if(|it| it.node_selector_terms.iter().any(|it| !it.match_fields.is_empty()));
        }
        let template = Template {
            namespace,
            owner,
            min_available: metadata.annotations.min_available,
            priority: spec.priority,
            priority_class: spec.priority_class_name,
            lifecycle: Some(lifecycle),
            preemption_policy: spec.preemption_policy,
            queue,
            is_protected,
            declines_cover: metadata
                .annotations
                .recovery
                .is_some_and(|recovery| recovery.trim().parse() == Ok(Recovery::None)),
            failure_domain,
            request,
            node_selector: spec.node_selector,
            affinity: spec.affinity,
            tolerations,
            spread: spec.topology_spread_constraints,
            ports,
            unmodelled,
            scheduler: spec.scheduler_name,
            is_gated: !spec.scheduling_gates.is_empty(),
        };
        let is = |reason: &str| status.conditions.iter().any(|condition| condition.reason == reason);
        Ok(Self {
            name,
            uid: metadata.uid,
            is_unschedulable: spec.node_name.is_empty() && is("Unschedulable"),
            is_preempted: is("PreemptionByScheduler"),
            node: spec.node_name.into(),
            labels: metadata.labels.into_iter().collect(),
            claims,
            template: Arc::new(template),
            warnings,
        })
    }

    /// A pending pod as it will be once it has a node, which is when a Job's pod comes to need cover.
    pub fn as_if_bound(json: &str) -> Result<Self, String> {
        wire::renew_budget();
        let mut pod: objects::Pod = serde_json::from_str(json).map_err(|error| error.to_string())?;
        pod.spec.node_name = "-".into();
        Ok(Self { node: Default::default(), ..Self::of(pod)? })
    }

    /// It asks for nothing, and keeps the verdict from being better than unknown.
    pub(super) fn in_doubt(name: Name, node: model::Name, namespace: Name, doubt: String) -> Self {
        let template = Template { namespace, is_protected: true, unmodelled: vec![doubt], ..Template::default() };
        Self { name, node, template: Arc::new(template), ..Self::default() }
    }

    pub(super) fn unreadable(stub: objects::Stub, cause: &str) -> Result<Self, String> {
        let (doubt, node) = (format!("the pod cannot be read: {cause:.300}"), stub.spec.node_name.into());
        Ok(Self::in_doubt(stub.metadata.pod_name()?, node, stub.metadata.namespace(), doubt))
    }

    pub fn is_protected(&self) -> bool {
        self.template.is_protected
    }

    pub fn namespace(&self) -> &str {
        &self.template.namespace
    }

    pub fn owner(&self) -> &model::Name {
        &self.template.owner.as_ref().unwrap_or(&self.name).0
    }

    /// Which of its Deployment's templates it was made from.
    pub fn revision(&self) -> Option<&model::Name> {
        self.labels.get(TEMPLATE_HASH)
    }

    pub fn scheduler(&self) -> &str {
        &self.template.scheduler
    }

    pub fn priority(&self) -> i32 {
        self.template.priority.unwrap_or(0)
    }

    pub fn lifecycle(&self) -> Option<Lifecycle> {
        self.template.lifecycle
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn has_rules_about_pods(&self) -> bool {
        let Template { affinity, spread, ports, .. } = &*self.template;
        let terms = affinity.pod_affinity.required.len() + affinity.pod_anti_affinity.required.len();
        terms + spread.len() + ports.len() > 0
    }

    /// Whether the node that `other` runs on may decide where this one can run. In doubt, it may.
    pub fn heeds(&self, other: &Self) -> bool {
        let Template { affinity, spread, ports, namespace, .. } = &*self.template;
        let is_neighbour = *namespace == other.template.namespace;
        let picks = |given: &LabelSelector| {
            peers::selector(given).into_model().map_or(true, |selector| selector.matches(&other.labels))
        };
        let terms = affinity.pod_affinity.required.iter().chain(&affinity.pod_anti_affinity.required);
        let terms = terms.filter(|it| is_neighbour || !it.namespaces.is_empty() || it.namespace_selector.is_some());
        let spread = spread.iter().filter(|_| is_neighbour).flat_map(|it| &it.label_selector);
        terms.flat_map(|it| &it.label_selector).chain(spread).any(picks)
            || ports.iter().any(|port| other.template.ports.contains(port))
    }

    /// Unless its annotation declines.
    pub(super) fn protect(&mut self) {
        Arc::make_mut(&mut self.template).is_protected = !self.template.declines_cover;
    }

    pub(super) fn doubt(&mut self, doubt: String) {
        Arc::make_mut(&mut self.template).unmodelled.push(doubt);
    }
}

/// `None` for an operator or effect that is not known, which then tolerates nothing.
fn toleration(given: &objects::Toleration) -> Option<Toleration> {
    let text = |text: &Text| (!text.is_empty()).then(|| text.clone());
    Some(Toleration {
        key: text(&given.key),
        operator: if given.operator.is_empty() { None } else { Some(given.operator.parse().ok()?) },
        value: text(&given.value),
        effect: if given.effect.is_empty() { None } else { Some(given.effect.parse().ok()?) },
        toleration_seconds: given.toleration_seconds,
    })
}

/// On the host's network every port is a host port. An init container that ends does not keep its own.
fn host_ports(spec: &PodSpec) -> Vec<(u16, wire::Protocol)> {
    let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
    let ports = spec.containers.iter().chain(sidecars).flat_map(|container| &container.ports).map(|port| {
        let number = if spec.host_network && port.host_port == 0 { port.container_port } else { port.host_port };
        (number, port.protocol.parse().unwrap_or(wire::Protocol::Tcp))
    });
    ports.filter(|(number, _)| *number != 0).collect()
}
