//! The objects in kubectl's output and in manifests.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Pod,
    anti_affinity::Entries,
    objects::{self, Controller},
    pod::{BROAD_ANTI_AFFINITY, VOLUME_TOPOLOGY},
};
use crate::{
    formats::{Error, document::Document, name_a_few, quoted, request_for},
    wire::{Name, Node, WorkloadRequest},
};

const CONTROLLERS: [&str; 6] = ["Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"];
const MOST_NESTED_LISTS: usize = 8;
const ADVICE: &str = "`kubectl get nodes,pods -A -o json` gives all that is needed";

#[derive(Default)]
pub(in crate::formats) struct Dump {
    nodes: BTreeMap<Name, Node>,
    pods: BTreeMap<Name, Pod>,
    has_pods: bool,
    /// Real kubelets mean a real cluster, which has system pods.
    has_kubelets: bool,
    repeated: Vec<String>,
    other_kinds: BTreeSet<String>,
}

/// An object within a document.
struct Item<'a> {
    kind: String,
    path: String,
    json: &'a str,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    kind: Option<String>,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    metadata: Option<Paging>,
    message: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Paging {
    r#continue: Option<String>,
}

/// The document's objects, with lists opened.
fn items<'a>(document: &'a Document) -> Result<Vec<Item<'a>>, Error> {
    let mut found = Vec::new();
    open(document, Item { kind: String::new(), path: String::new(), json: &document.json }, 0, &mut found)?;
    Ok(found)
}

/// The API server leaves the kind out of a list's items, so `item.kind` is what their list implies.
fn open<'a>(document: &Document, item: Item<'a>, depth: usize, found: &mut Vec<Item<'a>>) -> Result<(), Error> {
    let Item { kind, path, json } = item;
    let (kind, prefix, members) = if json.starts_with('[') {
        (kind, path.clone(), document.parse(&path, json)?)
    } else {
        let envelope: Envelope = document.parse(&path, json)?;
        let kind = envelope.kind.unwrap_or(kind);
        if kind == "Status" {
            let message = envelope.message.unwrap_or_default();
            return Err(document.fault(&path, format!("this is an error from Kubernetes: {message}")));
        }
        if envelope.metadata.and_then(|paging| paging.r#continue).is_some_and(|token| !token.is_empty()) {
            return Err(document.fault(&path, format!("this is only one page of a list; {ADVICE}")));
        }
        match (kind.strip_suffix("List"), envelope.items) {
            (Some(kind), members) => (kind.into(), format!("{path}.items"), members.unwrap_or_default()),
            (None, Some(members)) => (String::new(), format!("{path}.items"), members),
            (None, _) if kind.is_empty() => return Err(document.fault(&path, "this object has no `kind`")),
            (None, _) => {
                found.push(Item { kind, path, json });
                return Ok(());
            }
        }
    };
    if depth > MOST_NESTED_LISTS {
        return Err(document.fault(&path, "lists are nested too deeply"));
    }
    members.into_iter().enumerate().try_for_each(|(index, member): (_, &RawValue)| {
        let path = format!("{}[{index}]", prefix.trim_start_matches('.'));
        open(document, Item { kind: kind.clone(), path, json: member.get() }, depth + 1, found)
    })
}

impl Dump {
    /// Of two objects with one name the later counts, so that dumps may overlap.
    pub fn add(&mut self, document: &Document, warnings: &mut Vec<String>) -> Result<(), Error> {
        for Item { kind, path, json } in items(document)? {
            let fault = |cause| document.fault(&path, cause);
            if kind == "Node" {
                let object: objects::Node = document.parse(&path, json)?;
                self.has_kubelets |= !object.status.node_info.kubelet_version.is_empty();
                let node = super::node_of(object).map_err(fault)?;
                if node.capacity.as_ref().is_none_or(|capacity| capacity.0.is_empty()) {
                    warnings.push(format!("node {} has no status.allocatable, so it has no room", node.name));
                }
                self.repeated.extend(self.nodes.insert(node.name.clone(), node).map(|old| old.name.to_string()));
            } else if kind == "Pod" {
                let object: objects::Pod = document.parse(&path, json)?;
                self.has_pods = true;
                if object.holds_resources() {
                    let pod = Pod::of(object).map_err(fault)?;
                    let old = self.pods.insert(pod.workload.name.clone(), pod);
                    self.repeated.extend(old.map(|old| old.workload.name.to_string()));
                }
            } else {
                self.other_kinds.insert(quoted(&kind));
            }
        }
        Ok(())
    }

    pub fn nodes(&self, has_other_files: bool, warnings: &mut Vec<String>) -> Result<Vec<Node>, String> {
        if self.nodes.is_empty() && self.has_pods {
            return Err(format!("there are pods but no nodes; {ADVICE}"));
        }
        if !self.other_kinds.is_empty() {
            let kinds = name_a_few(&Vec::from_iter(&self.other_kinds));
            if self.nodes.is_empty() && !has_other_files {
                return Err(format!("there is no Node, only objects of kind {kinds}; {ADVICE}"));
            }
            warnings.push(format!("only Nodes and Pods are read, so objects of kind {kinds} are left out"));
        }
        if !self.repeated.is_empty() {
            warnings.push(format!("listed more than once, and the last copy counts: {}", name_a_few(&self.repeated)));
        }
        let namespaces: BTreeSet<_> = self.pods.values().map(|pod| &pod.namespace).collect();
        if let Some(only) = namespaces.first().filter(|_| namespaces.len() == 1 && self.has_kubelets) {
            warnings.push(format!("all pods are in namespace {only}, and any others' room counts as free; {ADVICE}"));
        }
        let mut nodes = super::assemble(self.nodes.values(), self.pods.values(), warnings);
        if !self.has_pods {
            // An empty list would tell the service that the pods it knows have gone.
            nodes.iter_mut().for_each(|node| node.workloads = None);
        }
        Ok(nodes)
    }
}

/// The pods and controllers of a manifest, as workloads to place.
pub(in crate::formats) fn requests(
    document: &Document,
    warnings: &mut Vec<String>,
) -> Result<Vec<WorkloadRequest>, Error> {
    let mut workloads = Vec::new();
    for Item { kind, path, json } in items(document)? {
        let (object, count, has_claims) = match kind.as_str() {
            "Pod" => (document.parse(&path, json)?, 1, false),
            kind if CONTROLLERS.contains(&kind) => template(document.parse(&path, json)?),
            _ => continue,
        };
        if object.is_finished() {
            continue;
        }
        let mut pod = Pod::of(object).map_err(|cause| document.fault(&path, cause))?;
        let (mutual, one_sided): (Vec<_>, Vec<_>) = pod.avoids.iter().partition(|rule| rule.selects(&pod));
        let entries = Entries { entries: mutual.iter().map(|rule| rule.entry(&[])).collect(), is_approximate: false };
        pod.unmodelled.extend((!one_sided.is_empty()).then_some(BROAD_ANTI_AFFINITY));
        pod.unmodelled.extend((has_claims && !pod.unmodelled.contains(&VOLUME_TOPOLOGY)).then_some(VOLUME_TOPOLOGY));
        warnings.append(&mut pod.warnings);
        workloads.push((pod.to_workload(entries), count));
    }
    let labelled = workloads.iter().filter_map(|(workload, _)| Some((&*workload.name, &workload.labels.as_ref()?.0)));
    warnings.extend(super::warn_of_unmodelled(labelled));
    Ok(workloads.into_iter().map(|(workload, count)| request_for(workload, count)).collect())
}

/// A controller's pod under the controller's name, how many it runs, and whether each gets a volume.
fn template(Controller { metadata, spec }: Controller) -> (objects::Pod, u64, bool) {
    let spec = match spec.job_template {
        Some(job) => job.spec,
        None => spec,
    };
    let mut pod = spec.template;
    (pod.metadata.name, pod.metadata.generate_name) = (metadata.name, metadata.generate_name);
    pod.metadata.namespace = metadata.namespace;
    (pod, spec.replicas.or(spec.parallelism).unwrap_or(1), !spec.volume_claim_templates.is_empty())
}
