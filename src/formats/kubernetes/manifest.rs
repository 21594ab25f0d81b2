//! Manifests: the pods that their objects would make.

use super::{
    Context, Kind, Mirror, Object, full_name,
    list::{Item, items},
    mirror::{Content, Json},
    node,
    objects::{self, Controller, Owner},
    pod::{Pod, TEMPLATE_HASH},
    workload::Converter,
};
use crate::{
    formats::{Error, document::Document},
    wire::{Lifecycle, Name, WorkloadRequest},
};

const CONTROLLERS: [&str; 7] =
    ["Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob", "DaemonSet"];
/// Stands for the hash that the controller would work out.
const NEW_HASH: &str = "applied";

/// An object that makes pods, or is one.
pub(super) struct Maker {
    pub kind: String,
    /// As its pods name their owner. A pod stands for itself.
    pub owner: Name,
    /// Under the object's own name.
    pub pod: Pod,
    /// `None` leaves it to whatever has scaled it.
    pub replicas: Option<u64>,
    /// Each replica has a claim with each of these stems.
    pub claim_stems: Vec<String>,
}

pub(in crate::formats) struct Manifests {
    pub(super) makers: Vec<Maker>,
    /// The cluster's, with the manifests' own objects over them.
    pub(super) context: Context,
    pub(super) objects: usize,
}

impl Manifests {
    /// `namespace` is for objects that name none.
    pub fn read(documents: &[Document], context: &Context, namespace: Option<&Name>) -> Result<Self, Error> {
        let items =
            documents.iter().map(items).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect::<Vec<_>>();
        let mut mirror = Mirror { context: context.clone(), ..Mirror::default() };
        for (item, kind) in items.iter().filter_map(|item| Some((item, Kind::named(&item.kind)?))) {
            let mut object = Object::read(kind, item)?;
            let metadata = item.parse::<objects::Named>()?.metadata;
            if let (Some(namespace), None, Some((_, name))) =
                (namespace, &metadata.namespace, object.key.split_once('/'))
            {
                object.key = format!("{namespace}/{name}");
                if let Some(Content::Budget(budget)) = &mut object.content {
                    budget.0 = namespace.clone();
                }
            }
            // Applying a claim again does not unbind it.
            if !(kind == Kind::PersistentVolumeClaim && context.claims.contains_key(&object.key)) {
                mirror.put(object);
            }
        }
        let makers = items.iter().filter_map(|item| Maker::of(item, &mirror.context, namespace).transpose());
        Ok(Self { makers: makers.collect::<Result<_, _>>()?, context: mirror.context, objects: items.len() })
    }
}

impl Maker {
    fn of(item: &Item, context: &Context, namespace: Option<&Name>) -> Result<Option<Self>, Error> {
        let kind = item.kind.clone();
        let (mut pod, replicas, claims) = match kind.as_str() {
            "Pod" => (item.parse()?, Some(1), Vec::new()),
            kind if CONTROLLERS.contains(&kind) => template(kind, item.parse()?),
            _ => return Ok(None),
        };
        if pod.is_over() || pod.metadata.annotations.helm_hook.as_ref().is_some_and(|hook| hook.starts_with("test")) {
            return Ok(None);
        }
        pod.metadata.namespace = pod.metadata.namespace.or(namespace.cloned());
        let missing_runtime = admit(&mut pod.spec, context);
        if kind != "Pod" && !pod.spec.node_name.is_empty() {
            pod.spec.affinity.node_affinity = node::only_on(&std::mem::take(&mut pod.spec.node_name));
        }
        let (namespace, name) = (pod.metadata.namespace(), pod.metadata.name.clone());

        let mut pod = Pod::of(pod).map_err(|cause| item.fault(cause))?;
        // It has not begun to wait its turn, and needs cover once it runs.
        if kind.ends_with("Job") {
            pod.protect();
        }
        missing_runtime
            .into_iter()
            .for_each(|class| pod.doubt(format!("the runtime class {class} is not in the input")));
        let owner = match kind.as_str() {
            "Pod" => pod.name.clone(),
            _ => full_name(&namespace, &format!("{kind}/{name}")).map_err(|cause| item.fault(cause))?,
        };
        let claim_stems = claims.iter().map(|claim| format!("{namespace}/{}-{name}", claim.metadata.name)).collect();
        Ok(Some(Self { kind, owner, pod, replicas, claim_stems }))
    }
}

/// A controller's pod under the controller's name, how many it runs, and the claims that each gets.
fn template(kind: &str, Controller { metadata, spec }: Controller) -> (objects::Pod, Option<u64>, Vec<objects::Named>) {
    let spec = match spec.job_template {
        Some(job) => job.spec,
        None => spec,
    };
    let at_once = spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(u64::MAX)) * u64::from(!spec.suspend);
    let mut pod = spec.template;
    let mut owner = Owner { kind: kind.into(), name: metadata.name.clone(), controller: Some(true) };
    if kind == "Deployment" {
        pod.metadata.labels.insert(TEMPLATE_HASH.into(), NEW_HASH.into());
        (owner.kind, owner.name) = ("ReplicaSet".into(), format!("{}-{NEW_HASH}", metadata.name));
    }
    (pod.metadata.name, pod.metadata.generate_name) = (metadata.name, metadata.generate_name);
    (pod.metadata.namespace, pod.metadata.owner_references) = (metadata.namespace, vec![owner]);
    pod.metadata.annotations.helm_hook = metadata.annotations.helm_hook;
    (pod, if kind.ends_with("Job") { Some(at_once) } else { spec.replicas }, spec.volume_claim_templates)
}

/// Adds what the API server would from the pod's runtime class. Returns the name of a class that is not known.
fn admit(spec: &mut objects::PodSpec, context: &Context) -> Option<String> {
    let name = Some(&spec.runtime_class_name).filter(|name| !name.is_empty() && spec.overhead.0.is_empty())?;
    let Some(class) = context.runtimes.get(name) else { return Some(name.clone()) };
    spec.overhead = class.overhead.pod_fixed.clone();
    class
        .scheduling
        .node_selector
        .iter()
        .for_each(|(key, value)| spec.node_selector.0.insert(key.clone(), value.clone()));
    spec.tolerations.extend(class.scheduling.tolerations.iter().cloned());
    None
}

/// The pods and controllers of manifests, as workloads to place.
pub(in crate::formats) fn requests(manifests: Manifests, warnings: &mut Vec<String>) -> Vec<WorkloadRequest> {
    let (mut converter, mut requests) = (Converter::new(&manifests.context, std::iter::empty()), Vec::new());
    for Maker { kind, owner, mut pod, replicas, claim_stems } in manifests.makers {
        if kind == "DaemonSet" {
            warnings.push(format!("{owner} runs on every node, and is left out here; `check --apply` counts it"));
            continue;
        }
        // The question is how much room it needs, so even a bare pod is given cover, unless it declines.
        if pod.template.lifecycle == Some(Lifecycle::Bare) {
            pod.protect();
        }
        if !claim_stems.is_empty() {
            pod.doubt("where its new volumes will be".into());
        }
        let workload = converter.workload(&pod);
        let doubts = workload.unmodelled.iter().flatten();
        warnings.extend(doubts.map(|doubt| format!("not checked for {}: {doubt}", workload.name)).chain(pod.warnings));
        requests.push(WorkloadRequest::like(workload, replicas.unwrap_or(1)));
    }
    requests
}
