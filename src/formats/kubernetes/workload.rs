//! A pod as a workload, given the objects that it refers to.

use std::sync::Arc;

use super::{
    Context, node, objects, peers,
    pod::{Pod, Template},
    storage::Storage,
};
use crate::{
    model::{self, limits},
    wire::{
        self, HostPort, Labels, Lifecycle, Node, OwnDomain, PreemptionPolicy, Recovery, Resources, Scheduling, Text,
        Volume, Workload, non_empty,
    },
};

/// Turns pods into workloads. Replicas that follow each other share the work, and the memory.
pub struct Converter<'a> {
    context: &'a Context,
    storage: Storage<'a>,
    last: Option<(Arc<Template>, model::Labels, Workload)>,
}

impl<'a> Converter<'a> {
    pub fn new(context: &'a Context, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let staying = pods.filter(|pod| pod.template.lifecycle != Some(Lifecycle::Terminating));
        Self { context, storage: Storage::new(context, staying.flat_map(|pod| &pod.claims)), last: None }
    }

    /// With its attach limits, and no workloads yet.
    pub fn node(&self, node: &Node) -> Node {
        let mut node = Node { workloads: Some(Vec::new()), ..node.clone() };
        self.storage.limit_attachments(&mut node);
        node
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

        preemption_policy: never_preempts.then_some(PreemptionPolicy::Never),
    };
    unmodelled.retain(|_| template.is_protected);
    Workload {
        name: name.clone(),
        resources: Some(Resources(template.request.clone())),
        queue: Some(template.queue.clone().unwrap_or_else(|| template.namespace.clone())),
        labels: Some(Labels(labels.clone())),
        recovery: Some(if template.is_protected { Recovery::Restart } else { Recovery::None }),
        priority: template.priority.or(Some(class.value)).filter(|priority| *priority != 0),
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
