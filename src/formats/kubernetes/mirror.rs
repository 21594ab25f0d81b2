//! A cluster's objects, whether a dump or a watch has shown them, and the report that they make.

use std::{collections::BTreeMap, ops::Bound};

use serde::Deserialize;

use super::{
    Context,
    budgets::{self, Replica},
    node,
    objects::{self, Named},
    peers,
    pod::Pod,
    workload::Converter,
};
use crate::wire::{self, Acceptance, Node, NodeState, RecoveryBy, Text, UsageReport, Workload, name_a_few};

/// The kinds that bear on where a pod can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Pod,
    PersistentVolumeClaim,
    PersistentVolume,
    PodDisruptionBudget,
    CsiNode,
    Namespace,
    PriorityClass,
    RuntimeClass,
}

impl Kind {
    /// Each with its name in an object, and the path of its list on the API server.
    pub const ALL: [(Self, &str, &str); 9] = [
        (Self::Node, "Node", "/api/v1/nodes"),
        (Self::Pod, "Pod", "/api/v1/pods"),
        (Self::PersistentVolumeClaim, "PersistentVolumeClaim", "/api/v1/persistentvolumeclaims"),
        (Self::PersistentVolume, "PersistentVolume", "/api/v1/persistentvolumes"),
        (Self::PodDisruptionBudget, "PodDisruptionBudget", "/apis/policy/v1/poddisruptionbudgets"),
        (Self::CsiNode, "CSINode", "/apis/storage.k8s.io/v1/csinodes"),
        (Self::Namespace, "Namespace", "/api/v1/namespaces"),
        (Self::PriorityClass, "PriorityClass", "/apis/scheduling.k8s.io/v1/priorityclasses"),
        (Self::RuntimeClass, "RuntimeClass", "/apis/node.k8s.io/v1/runtimeclasses"),
    ];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|(_, own, _)| *own == name).map(|(kind, ..)| kind)
    }
}

pub struct Object {
    pub(super) kind: Kind,
    /// Its name, or `namespace/name`.
    pub key: String,
    /// `None` if it is gone, or no longer matters.
    pub(super) content: Option<Content>,
}

pub(super) enum Content {
    Node(Box<Node>),
    Pod(Pod),
    Claim(objects::ClaimSpec),
    Volume(Box<objects::Volume>),
    Budget(Box<(wire::Name, objects::BudgetSpec)>),
    CsiNode(objects::CsiNodeSpec),
    Namespace(crate::model::Labels),
    Priority(objects::PriorityClass),
    Runtime(objects::RuntimeClass),
}

/// An object's JSON, and how a fault in it is told.
pub(super) trait Json<'a> {
    type Error;

    fn parse<T: Deserialize<'a>>(&self) -> Result<T, Self::Error>;
    fn fault(&self, cause: String) -> Self::Error;
}

impl<'a> Json<'a> for &'a str {
    type Error = String;

    fn parse<T: Deserialize<'a>>(&self) -> Result<T, String> {
        serde_json::from_str(self).map_err(|error| error.to_string())
    }

    fn fault(&self, cause: String) -> String {
        cause
    }
}

fn key(kind: Kind, metadata: &objects::Metadata) -> String {
    let name = if metadata.name.is_empty() { &metadata.generate_name } else { &metadata.name };
    match kind {
        Kind::Pod if let Ok(name) = metadata.pod_name() => name.to_string(),
        Kind::Pod | Kind::PersistentVolumeClaim | Kind::PodDisruptionBudget => {
            format!("{}/{name}", metadata.namespace())
        }
        _ => name.clone(),
    }
}

impl Object {
    pub(super) fn read<'a, J: Json<'a>>(kind: Kind, json: &J) -> Result<Self, J::Error> {
        // The wire types' budget of entries is for one document, and a watch would use it up over the days.
        wire::renew_budget();
        if kind == Kind::Pod {
            let pod: objects::Pod = json.parse()?;
            let key = key(kind, &pod.metadata);
            let pod = (!pod.is_over()).then(|| Pod::of(pod)).transpose().map_err(|cause| json.fault(cause))?;
            return Ok(Self { kind, key, content: pod.map(Content::Pod) });
        }
        let Named { metadata } = json.parse()?;
        let key = key(kind, &metadata);
        let content = match kind {
            Kind::Node | Kind::Pod => {
                Content::Node(Box::new(node::node_of(json.parse()?).map_err(|it| json.fault(it))?))
            }
            Kind::PersistentVolumeClaim => Content::Claim(json.parse::<objects::Claim>()?.spec),
            Kind::PersistentVolume => Content::Volume(json.parse()?),
            Kind::PodDisruptionBudget => {
                Content::Budget(Box::new((metadata.namespace(), json.parse::<objects::Budget>()?.spec)))
            }
            Kind::CsiNode => Content::CsiNode(json.parse::<objects::CsiNode>()?.spec),
            Kind::Namespace => Content::Namespace(peers::namespace_labels(metadata)),
            Kind::PriorityClass => Content::Priority(json.parse()?),
            Kind::RuntimeClass => Content::Runtime(json.parse()?),
        };
        Ok(Self { kind, key, content: Some(content) })
    }

    /// For a watch, which has nobody to ask for a better input. What cannot be read counts against the cluster: a pod
    /// is a doubt, a node has no room, and anything else is missing. The cause comes with it.
    pub fn watched(kind: Kind, json: &str) -> Result<(Self, Option<String>), String> {
        let cause = match Self::read(kind, &json) {
            Ok(object) => return Ok((object, None)),
            Err(cause) => cause,
        };
        let stub: objects::Stub = Json::parse(&json)?;
        let key = key(kind, &stub.metadata);
        let content = match kind {
            Kind::Pod => Some(Content::Pod(Pod::unreadable(stub, &cause)?)),
            Kind::Node => {
                let (name, state, capacity) = (key.parse()?, Some(NodeState::Cordoned), Some(Default::default()));
                Some(Content::Node(Box::new(Node { name, state, capacity, ..Node::default() })))
            }
            _ => None,
        };
        let warning = format!("{kind:?} {key} cannot be read: {cause}");
        Ok((Self { kind, key, content }, Some(warning)))
    }

    pub fn deleted(self) -> Self {
        Self { content: None, ..self }
    }
}

#[derive(Default)]
pub struct Mirror {
    pub(super) nodes: BTreeMap<String, Box<Node>>,
    pub(super) pods: BTreeMap<String, Pod>,
    pub(super) context: Context,
}

impl Mirror {
    /// Returns whether it replaced one.
    pub fn put(&mut self, Object { kind, key, content }: Object) -> bool {
        let Some(content) = content else { return self.remove(kind, Some(&key)) };
        let context = &mut self.context;
        match content {
            Content::Node(node) => self.nodes.insert(key, node).is_some(),
            Content::Pod(mut pod) => {
                let before = self.pods.range::<String, _>((Bound::Unbounded, Bound::Included(&key))).next_back();
                let neighbours = before.into_iter().chain(self.pods.range::<String, _>(&key..).next());
                if let Some((_, alike)) = neighbours.into_iter().find(|(_, other)| other.template == pod.template) {
                    pod.template = alike.template.clone();
                }
                self.pods.insert(key, pod).is_some()
            }
            Content::Claim(claim) => context.claims.insert(key, claim).is_some(),
            Content::Volume(volume) => context.volumes.insert(key, volume).is_some(),
            Content::Budget(budget) => context.budgets.insert(key, *budget).is_some(),
            Content::CsiNode(node) => context.csi_nodes.insert(key, node).is_some(),
            Content::Namespace(labels) => context.namespaces.insert(key, labels).is_some(),
            Content::Priority(class) => context.priorities.insert(key, class).is_some(),
            Content::Runtime(class) => context.runtimes.insert(key, class).is_some(),
        }
    }

    /// One object, or all of the kind.
    pub fn remove(&mut self, kind: Kind, key: Option<&str>) -> bool {
        fn from<T>(map: &mut BTreeMap<String, T>, key: Option<&str>) -> bool {
            match key {
                Some(key) => map.remove(key).is_some(),
                None => !std::mem::take(map).is_empty(),
            }
        }
        match kind {
            Kind::Node => from(&mut self.nodes, key),
            Kind::Pod => from(&mut self.pods, key),
            Kind::PersistentVolumeClaim => from(&mut self.context.claims, key),
            Kind::PersistentVolume => from(&mut self.context.volumes, key),
            Kind::PodDisruptionBudget => from(&mut self.context.budgets, key),
            Kind::CsiNode => from(&mut self.context.csi_nodes, key),
            Kind::Namespace => from(&mut self.context.namespaces, key),
            Kind::PriorityClass => from(&mut self.context.priorities, key),
            Kind::RuntimeClass => from(&mut self.context.runtimes, key),
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(|node| &**node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(|node| &**node)
    }

    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.get(name)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.pods.values()
    }

    /// The pending pods that differ from this one only in name, among the `reach` on each side of it.
    pub fn twins(&self, name: &str, reach: usize) -> impl Iterator<Item = &Pod> {
        let before = self.pods.range::<str, _>((Bound::Unbounded, Bound::Excluded(name))).rev().take(reach);
        let after = self.pods.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).take(reach);
        let own = self.pods.get(name);
        after.chain(before).map(|(_, other)| other).filter(move |other| {
            other.node.is_empty()
                && own.is_some_and(|own| {
                    (&own.template, &own.labels, &own.claims) == (&other.template, &other.labels, &other.claims)
                })
        })
    }

    /// For these pods, which are all that it takes to share a claim.
    pub fn converter<'a>(&'a self, pods: impl IntoIterator<Item = &'a Pod>) -> Converter<'a> {
        Converter::new(&self.context, pods.into_iter())
    }

    pub fn workload(&self, pod: &Pod) -> Workload {
        self.converter([pod]).workload(pod)
    }

    /// The owners that accept a loss, if their replicas are these pods and these workloads.
    pub fn acceptances<'a>(
        &self,
        pods: impl Iterator<Item = &'a Pod> + Clone,
        workloads: impl Iterator<Item = &'a Workload>,
    ) -> Vec<Acceptance> {
        let annotated =
            pods.clone().filter_map(|pod| pod.template.min_available.as_ref().map(|it| (pod.owner().clone(), it)));
        let replicas = pods.filter_map(Replica::of_pod).chain(workloads.filter_map(Replica::of_workload));
        let needs = budgets::min_available(replicas, &annotated.collect(), &self.context);
        needs.into_iter().map(|(name, min_available)| Acceptance { name: Text(name), min_available }).collect()
    }

    /// It names no cluster.
    pub fn report(&self, warnings: &mut Vec<String>) -> UsageReport {
        let mut converter = self.converter(self.pods());
        let mut nodes = Vec::from_iter(self.nodes().map(|node| converter.node(node)));
        let positions: foldhash::HashMap<_, _> = self.nodes.keys().map(String::as_str).zip(0_usize..).collect();
        let (mut pending, mut homeless) = (Vec::new(), Vec::new());
        for pod in self.pods.values() {
            warnings.extend_from_slice(&pod.warnings);
            match positions.get(pod.node.as_str()) {
                Some(at) => nodes[*at].workloads.get_or_insert_default().push(converter.workload(pod)),
                None if pod.node.is_empty() => pending.push(converter.workload(pod)),
                None if pod.is_protected() => {
                    let (doubt, namespace) =
                        (format!("its node {:.300} is not in the input", pod.node), &pod.template.namespace);
                    pending.push(converter.workload(&Pod::in_doubt(
                        pod.name.clone(),
                        Default::default(),
                        namespace.clone(),
                        doubt,
                    )));
                }
                None => homeless.push(format!("{} (on {})", pod.name, pod.node)),
            }
        }
        if !homeless.is_empty() {
            warnings.push(format!("pods on nodes that are not listed are left out: {}", name_a_few(&homeless)));
        }
        if nodes.iter().flat_map(|node| node.workloads.iter().flatten()).chain(&pending).any(node::names_nodes) {
            node::label_with_names(&mut nodes);
        }
        UsageReport {
            nodes: Some(nodes),
            pending: Some(pending),
            owners: Some(self.acceptances(self.pods(), std::iter::empty())),
            recovery_by: Some(RecoveryBy::Scheduler),
            ..UsageReport::default()
        }
    }
}
