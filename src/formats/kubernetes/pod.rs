//! A pod as a workload.

use std::sync::Arc;

use super::{
    Context, full_name, node,
    objects::{self, Affinity, Metadata, PodSpec, Share},
    peers,
    request::effective_request,
    storage::{self, Storage},
};
use crate::{
    model::{self, limits},
    wire::{
        self, HostPort, Labels, Lifecycle, Name, OwnDomain, PreemptionPolicy, Recovery, Resources, Scheduling, Text,
        Toleration, Volume, Workload, non_empty,
    },
};

pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// All that can be told from the pod alone.
#[derive(Clone, Default)]
pub struct Pod {
    pub(super) name: Name,
    /// Empty while it is pending.
    pub(super) node: model::Name,
    pub(super) labels: model::Labels,
    pub(super) claims: Vec<String>,
    pub(super) template: Arc<Template>,
    pub(super) warnings: Vec<String>,
}

/// What the replicas of one owner have in common, as a rule.
#[derive(Clone, Default, PartialEq)]
pub struct Template {
    pub namespace: Name,
    pub owner: Option<Name>,
    pub min_available: Option<Share>,
    pub priority: Option<i32>,
    pub priority_class: String,
    pub lifecycle: Option<Lifecycle>,
    preemption_policy: String,
    queue: Option<Name>,
    is_protected: bool,
    declines_cover: bool,
    failure_domain: Option<OwnDomain>,
    request: model::Resources,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    spread: Vec<objects::Spread>,
    ports: Vec<(u16, wire::Protocol)>,
    unmodelled: Vec<String>,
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

    fn pod_name(&self) -> Result<Name, String> {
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
        let objects::Pod { metadata, mut spec, .. } = pod;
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
        };
        let (node, labels) = (spec.node_name.into(), metadata.labels.into_iter().collect());
        Ok(Self { name, node, labels, claims, template: Arc::new(template), warnings })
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

    pub(super) fn is_protected(&self) -> bool {
        self.template.is_protected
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

/// Turns pods into workloads. Replicas that follow each other share the work, and the memory.
pub(super) struct Converter<'a> {
    context: &'a Context,
    pub storage: Storage<'a>,
    last: Option<(Arc<Template>, model::Labels, Workload)>,
}

impl<'a> Converter<'a> {
    pub fn new(context: &'a Context, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let staying = pods.filter(|pod| pod.template.lifecycle != Some(Lifecycle::Terminating));
        Self { context, storage: Storage::new(context, staying.flat_map(|pod| &pod.claims)), last: None }
    }

    pub fn workload(&mut self, pod: &Pod) -> Workload {
        let is_known = |(template, labels, _): &_| Arc::ptr_eq(template, &pod.template) && *labels == pod.labels;
        let (.., shared) = match self.last.take().filter(is_known) {
            Some(last) => self.last.insert(last),
            None => {
                self.last.insert((pod.template.clone(), pod.labels.clone(), within_limits(describe(pod, self.context))))
            }
        };
        let mut workload = Workload { name: pod.name.clone(), ..shared.clone() };
        if pod.claims.is_empty() {
            return workload;
        }
        let mut unmodelled = Vec::new();
        let disks = self.storage.disks(&pod.claims, &mut unmodelled);
        workload.resources.get_or_insert_default().0.add(&disks.attachments);
        if let Some(scheduling) =
            workload.scheduling.as_mut().filter(|it| disks.is_exclusive && it.lifecycle == Some(Lifecycle::Replaced))
        {
            Arc::make_mut(scheduling).lifecycle = Some(Lifecycle::Fenced);
        }
        if pod.is_protected() {
            workload.volumes = Some(disks.volumes);
            workload.unmodelled.get_or_insert_default().extend(unmodelled.into_iter().map(|it| Text(it.into())));
        }
        within_limits(workload)
    }
}

/// Every field is given, even if empty: a report that left one out would keep that of an earlier pod of the same name.
fn describe(Pod { name, labels, template, .. }: &Pod, context: &Context) -> Workload {
    let mut unmodelled = template.unmodelled.clone();
    let mut terms = |given: &objects::PodAffinity| {
        let terms = given.required.iter().filter_map(|term| match peers::term(term, labels, context) {
            Ok(term) => Some(term),
            // A doubt about an unprotected pod counts for nothing, so its term must cover all that it may mean.
            Err(widest) if !template.is_protected => Some(*widest),
            Err(_) => {
                unmodelled.push("which namespaces its affinity selects (kubectl get namespaces)".into());
                None
            }
        });
        non_empty(terms)
    };
    let (pod_affinity, pod_anti_affinity) =
        (terms(&template.affinity.pod_affinity), terms(&template.affinity.pod_anti_affinity));
    let class = context.priority(&template.priority_class);
    if template.priority.is_none() && class.is_none() {
        unmodelled.push(format!("the priority class {} is not in the input", template.priority_class));
    }
    let class = class.unwrap_or_default();
    let never_preempts = template.preemption_policy == "Never" || class.preemption_policy == "Never";
    let scheduling = Scheduling {
        namespace: Some(template.namespace.clone()),
        topology_spread_constraints: non_empty(template.spread.iter().map(|it| peers::spread(it, labels))),
        pod_affinity,
        pod_anti_affinity,
        host_ports: non_empty(
            template.ports.iter().map(|&(port, protocol)| HostPort { port, protocol: Some(protocol) }),
        ),
        lifecycle: template.lifecycle,
        priority: template.priority.or(Some(class.value)).filter(|priority| *priority != 0),
        preemption_policy: never_preempts.then_some(PreemptionPolicy::Never),
    };
    unmodelled.retain(|_| template.is_protected);
    Workload {
        name: name.clone(),
        resources: Some(Resources(template.request.clone())),
        queue: Some(template.queue.clone().unwrap_or_else(|| template.namespace.clone())),
        labels: Some(Labels(labels.clone())),
        recovery: Some(if template.is_protected { Recovery::Restart } else { Recovery::None }),
        node_selector: Some(template.node_selector.clone()),
        node_affinity: Some(node::terms(&template.affinity.node_affinity)),
        tolerations: Some(template.tolerations.iter().filter(|it| it.holds_for_good()).cloned().collect()),
        anti_affinity: Some(Vec::new()),
        volumes: Some(Vec::<Volume>::new()),
        scheduling: Some(Arc::new(scheduling)),
        owner: Some(Text(template.owner.clone().unwrap_or_default().0)),
        failure_domain: Some(template.failure_domain.unwrap_or(OwnDomain::Policy)),
        unmodelled: Some(unmodelled.into_iter().map(|it| Text(it.into())).collect()),
        ..Workload::default()
    }
}

/// Kubernetes allows more than a report does. Such a pod keeps its room and loses its rules, which is a doubt, so that
/// it cannot get the whole report refused.
fn within_limits(workload: Workload) -> Workload {
    let read = wire::read_strict::<Workload>(&serde_json::to_vec(&workload).unwrap_or_default());
    let Err(cause) = read.map_err(|it| it.to_string()).and_then(|it| it.into_model().map_err(|it| it.to_string()))
    else {
        return workload;
    };
    let doubt = format!("its rules are beyond what can be checked: {cause:.300}");
    let blank = describe(
        &Pod::in_doubt(workload.name, Default::default(), workload.queue.unwrap_or_default(), doubt),
        &Context::default(),
    );
    let resources = workload.resources.filter(|resources| resources.0.len() <= limits::RESOURCE_NAMES);
    Workload { resources: resources.or(blank.resources.clone()), owner: workload.owner, ..blank }
}
