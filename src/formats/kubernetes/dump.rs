//! A cluster as kubectl's output shows it.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    ADVICE, Context, Kind, Mirror, Object,
    list::items,
    mirror::Json,
    objects::{self, PriorityClass},
};
use crate::{
    formats::{Error, document::Document, quoted},
    wire::{UsageReport, name_a_few},
};

#[derive(Default)]
pub(in crate::formats) struct Dump {
    mirror: Mirror,
    has_pods: bool,
    /// Real kubelets mean a real cluster, which has system pods.
    has_kubelets: bool,
    repeated: Vec<String>,
    kinds: BTreeSet<String>,
}

impl Dump {
    /// Of two objects with one name the later counts, so that dumps may overlap.
    pub fn add(&mut self, document: &Document) -> Result<(), Error> {
        for item in items(document)? {
            if let Some(kind) = Kind::named(&item.kind) {
                self.has_pods |= kind == Kind::Pod;
                if kind == Kind::Node && !self.has_kubelets {
                    self.has_kubelets = !item.parse::<objects::Node>()?.status.node_info.kubelet_version.is_empty();
                }
                let object = Object::read(kind, &item)?;
                let key = object.key.clone();
                self.repeated.extend(self.mirror.put(object).then_some(key));
            }
            self.kinds.insert(item.kind);
        }
        Ok(())
    }

    /// `None` if there are no nodes.
    pub fn finish(
        self,
        has_other_files: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Option<(UsageReport, Context)>, String> {
        let Mirror { nodes, pods, .. } = &self.mirror;
        if nodes.is_empty() && self.has_pods {
            return Err(format!("there are pods but no nodes; {ADVICE}"));
        }
        let unread = self.kinds.iter().filter(|kind| nodes.is_empty() || Kind::named(kind).is_none());
        let unread = name_a_few(&unread.map(|kind| quoted(kind)).collect_vec());
        if !unread.is_empty() && nodes.is_empty() && !has_other_files {
            return Err(format!("there is no Node, only objects of kind {unread}; {ADVICE}"));
        } else if !unread.is_empty() {
            warnings.push(format!("objects of kind {unread} are left out; `check --apply` judges manifests"));
        }
        if !self.repeated.is_empty() {
            warnings.push(format!("listed more than once, and the last copy counts: {}", name_a_few(&self.repeated)));
        }
        for node in nodes.values().filter(|node| node.capacity.as_ref().is_none_or(|capacity| capacity.0.is_empty())) {
            warnings.push(format!("node {} has no status.allocatable, so it has no room", node.name));
        }
        if let (Ok(only), true) =
            (pods.values().map(|pod| &pod.template.namespace).all_equal_value(), self.has_kubelets)
        {
            warnings.push(format!("all pods are in namespace {only}, and any others' room counts as free; {ADVICE}"));
        }
        if nodes.is_empty() {
            return Ok(None);
        }
        let mut report = self.mirror.report(warnings);
        if !self.has_pods {
            // An empty list would tell the service that the pods it knows have gone.
            report.nodes.iter_mut().flatten().for_each(|node| node.workloads = None);
        }
        // A pod shows the value of its class, for manifests to use.
        let Mirror { pods, mut context, .. } = self.mirror;
        for template in pods.values().map(|pod| &pod.template).filter(|it| !it.priority_class.is_empty()) {
            if let Some(value) =
                template.priority.filter(|_| !context.priorities.contains_key(&template.priority_class))
            {
                context
                    .priorities
                    .insert(template.priority_class.clone(), PriorityClass { value, ..Default::default() });
            }
        }
        Ok(Some((report, context)))
    }
}
