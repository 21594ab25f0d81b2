//! A cluster's report as it would be after `kubectl apply`. New pods are pending, for the scheduler's model to place.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{
    Context, Manifests,
    budgets::{self, Replica},
    manifest::Maker,
    node,
    pod::{Pod, TEMPLATE_HASH},
    workload::Converter,
};
use crate::{
    formats::{Error, Source, documents},
    model::{self, DEFAULT, limits},
    wire::{Acceptance, Lifecycle, Name, Node, Recovery, Text, UsageReport, Workload},
};

#[derive(Default)]
pub struct Applied {
    /// A sentence for each owner that changes.
    pub changes: Vec<String>,
    /// New pods that need room now and no cover. The report does not have them yet.
    pub unprotected: Vec<Workload>,
    pub warnings: Vec<String>,
}

/// A pod that the cluster has, and the position of its node.
type Existing = (Option<usize>, Workload);

/// `namespace` is for objects that name none.
pub fn apply(
    report: &mut UsageReport,
    sources: &[Source],
    context: &Context,
    namespace: Option<&Name>,
) -> Result<Applied, Error> {
    let documents =
        sources.iter().map(documents).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect::<Vec<_>>();
    let Manifests { makers, context, objects } = Manifests::read(&documents, context, namespace)?;
    let fault = |cause: String| sources[0].fault(None, cause);
    if objects == 0 {
        return Err(fault("it holds no Kubernetes object".into()));
    }
    // Of two objects with one name the later counts, as it would for kubectl.
    let makers = BTreeMap::from_iter(makers.iter().map(|maker| (&maker.owner.0, maker)));
    if makers.values().filter_map(|maker| maker.replicas).fold(0, u64::saturating_add)
        > limits::WORKLOADS_PER_CLUSTER as u64
    {
        return Err(fault(format!("it asks for more than {} pods", limits::WORKLOADS_PER_CLUSTER)));
    }
    let (nodes, pending) = (report.nodes.get_or_insert_default(), report.pending.get_or_insert_default());
    let mut existing = take_out(nodes, pending, |owner| makers.get(owner).is_some_and(|it| it.kind != "CronJob"));
    let (mut applied, mut converter) = (Applied::default(), Converter::new(&context, std::iter::empty()));
    for (owner, maker) in &makers {
        applied.warnings.extend_from_slice(&maker.pod.warnings);
        let old = existing.remove(*owner).unwrap_or_default();
        let (before, kept, new) = match maker.kind.as_str() {
            "CronJob" => {
                applied.warnings.push(format!("{owner} makes its pods later, so they are not counted"));
                continue;
            }
            "DaemonSet" => (old.len(), Vec::new(), on_every_node(maker, nodes, &mut converter).map_err(fault)?),
            _ => replicas(maker, old, &mut converter),
        };
        applied.changes.extend(change(owner, before, kept.len(), &new));
        let is_new = std::iter::repeat_n(false, kept.len()).chain(std::iter::repeat(true));
        for ((node, workload), is_new) in kept.into_iter().chain(new).zip(is_new) {
            match node {
                Some(at) => nodes[at].workloads.get_or_insert_default().push(workload),
                None if is_new && workload.recovery == Some(Recovery::None) => applied.unprotected.push(workload),
                None => pending.push(workload),
            }
        }
    }
    let all = || nodes.iter().flat_map(|node| node.workloads.iter().flatten()).chain(&*pending);
    let annotated =
        makers.iter().filter_map(|(owner, it)| Some(((*owner).clone(), it.pod.template.min_available.as_ref()?)));
    let mut needs = BTreeMap::from_iter(report.owners.iter().flatten().map(|it| (it.name.0.clone(), it.min_available)));
    needs.extend(budgets::min_available(all().filter_map(Replica::of_workload), &annotated.collect(), &context));
    report.owners =
        Some(needs.into_iter().map(|(name, min_available)| Acceptance { name: Text(name), min_available }).collect());
    if all().chain(&applied.unprotected).any(node::names_nodes) {
        node::label_with_names(nodes);
    }
    Ok(applied)
}

/// By owner. Pods that are stopping stay where they are.
fn take_out(
    nodes: &mut [Node],
    pending: &mut Vec<Workload>,
    is_replaced: impl Fn(&model::Name) -> bool,
) -> HashMap<model::Name, Vec<Existing>> {
    let owner =
        |it: &Workload| it.owner.as_ref().map(|it| &it.0).filter(|it| !it.is_empty()).unwrap_or(&it.name.0).clone();
    let is_stopping =
        |it: &Workload| it.scheduling.as_ref().is_some_and(|it| it.lifecycle == Some(Lifecycle::Terminating));
    let lists = nodes.iter_mut().enumerate().filter_map(|(at, node)| Some((Some(at), node.workloads.as_mut()?)));
    let mut taken = HashMap::<_, Vec<_>>::default();
    for (node, list) in lists.chain([(None, pending)]) {
        for workload in list.extract_if(.., |it| is_replaced(&owner(it)) && !is_stopping(it)) {
            taken.entry(owner(&workload)).or_default().push((node, workload));
        }
    }
    taken
}

/// How many there were, those that stay as they are, and the new ones.
fn replicas(maker: &Maker, mut old: Vec<Existing>, converter: &mut Converter) -> (usize, Vec<Existing>, Vec<Existing>) {
    let (before, stem) = (old.len(), &maker.pod.name);
    let count = maker.replicas.map_or(before.max(1), |replicas| replicas as usize);
    let numbered = |suffix: String| Name(format!("{stem:.230}-{suffix}").into());
    let names = Vec::from_iter((0..count).map(|index| match maker.kind.as_str() {
        "Pod" => stem.clone(),
        "StatefulSet" => numbered(index.to_string()),
        _ => numbered(format!("new.{index}")),
    }));
    let mut replica = |name: &Name, labels: model::Labels| {
        let ordinal = name.rsplit('-').next().unwrap_or_default();
        let own = maker.claim_stems.iter().map(|stem| format!("{stem}-{ordinal}"));
        let claims = maker.pod.claims.iter().cloned().chain(own).collect();
        converter.workload(&Pod { name: name.clone(), labels, claims, ..maker.pod.clone() })
    };
    if ["Pod", "StatefulSet"].contains(&maker.kind.as_str()) {
        let wanted = HashSet::from_iter(&names);
        old.retain(|(_, it)| wanted.contains(&it.name));
    }
    let mut kept = Vec::new();
    for (node, workload) in old.into_iter().take(count) {
        // A controller adds labels of its own, which the same template would get again.
        let mut labels = workload.labels.clone().unwrap_or_default().0;
        let given = maker.pod.labels.iter().filter(|(key, _)| *key != TEMPLATE_HASH);
        given.for_each(|(key, value)| labels.insert(key.clone(), value.clone()));
        if is_alike(&workload, replica(&workload.name, labels)) {
            kept.push((node, workload));
        }
    }
    let taken = HashSet::from_iter(kept.iter().map(|(_, it)| &it.name));
    let labels = kept.first().and_then(|(_, it)| it.labels.as_ref()?.0.get(TEMPLATE_HASH)).map(|hash| {
        let mut labels = maker.pod.labels.clone();
        labels.insert(TEMPLATE_HASH.into(), hash.clone());
        labels
    });
    let labels = labels.unwrap_or_else(|| maker.pod.labels.clone());
    let free = names.iter().filter(|name| !taken.contains(name)).take(count - kept.len());
    let new = free.map(|name| (None, replica(name, labels.clone()))).collect();
    (before, kept, new)
}

/// Whether the controller would leave the pod alone, as far as it matters here.
fn is_alike(old: &Workload, new: Workload) -> bool {
    let meaning = |it: Workload| {
        it.into_model().ok().map(|it| it.into_new(&DEFAULT)).map(|it| (it.details().labels.clone(), it.shape))
    };
    meaning(old.clone()) == meaning(new)
}

/// The controller lets its pods tolerate every taint that tells of a node's health.
fn on_every_node(maker: &Maker, nodes: &[Node], converter: &mut Converter) -> Result<Vec<Existing>, String> {
    let workload = converter.workload(&maker.pod);
    let shape = workload.clone().into_model().map_err(|it| it.to_string())?.into_new(&DEFAULT).shape;
    let takes_it = |node: &Node| {
        let taints = node.taints.iter().flatten().filter(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        let facts = model::Node {
            labels: node.labels.clone().unwrap_or_default().0,
            ..model::Node::new(node.name.0.clone(), Default::default())
        };
        shape.rules.selects(&facts) && shape.rules.tolerates(&Vec::from_iter(taints.cloned().map(Into::into)))
    };
    let named =
        |at: usize| Workload { name: Name(format!("{:.230}-new.{at}", workload.name).into()), ..workload.clone() };
    Ok(nodes.iter().enumerate().filter(|(_, node)| takes_it(node)).map(|(at, _)| (Some(at), named(at))).collect())
}

fn change(owner: &str, before: usize, kept: usize, new: &[Existing]) -> Option<String> {
    let (after, size) = (kept + new.len(), new.first().and_then(|(_, it)| it.resources.as_ref()));
    let size = size
        .filter(|size| !size.0.is_zero())
        .map(|size| format!(", each with {}", size.0.in_words()))
        .unwrap_or_default();
    match before {
        _ if before == kept && new.is_empty() => None,
        0 => Some(format!("{owner} is new, with {after} pods{size}.")),
        _ => Some(format!("{owner} goes from {before} pods to {after}, of which {} are new{size}.", new.len())),
    }
}
