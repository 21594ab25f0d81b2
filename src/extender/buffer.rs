//! The reserve as a CapacityBuffer, which is how autoscalers are told that free room is wanted. Its pods exist only in
//! their simulations, so nothing has to be evicted before a recovery.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kube::{
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::warn;

use super::{Extender, ObjectName, books::size};
use crate::{
    model::{Name, Resources},
    reporter::printable,
    wire::NodeState,
};

const RESOURCES: [&str; 2] = ["cpu", "memory"];

#[derive(Clone)]
pub struct Size {
    millicores: u64,
    bytes: u64,
    chunks: u32,
}

impl Size {
    /// Of `n` equal domains, one's load must fit in the free room of the others, and it has as much free as they do.
    /// Refused pods count as load, and need room themselves. All follows from demand and nothing from capacity, so an
    /// added node cannot make the buffer grow.
    ///
    /// In the resource that takes the most chunks, a chunk is as large as the `largest` pod, so that scraps of room do
    /// not pass for a reserve.
    fn of(loads: &BTreeMap<&Name, Resources>, refused: &Resources, largest: &Resources) -> Self {
        let domains = loads.len().max(2) as f64;
        let wanted = |resource| {
            let heaviest = loads.values().map(|load| load.amount(resource)).max().unwrap_or_default();
            (heaviest + refused.amount(resource)).as_f64() * domains / (domains - 1.0)
        };
        let chunks = RESOURCES.map(|it| wanted(it) / largest.amount(it).as_f64()).into_iter().fold(0.0, f64::max);
        let [cores, bytes] = RESOURCES.map(|resource| wanted(resource) / chunks);
        Self { millicores: (cores * 1000.0).round() as u64, bytes: bytes.round() as u64, chunks: chunks.ceil() as u32 }
    }
}

impl Extender {
    pub(super) fn buffer_size(&self) -> Option<Size> {
        let mirror = &self.view.mirror;
        let ready = || mirror.nodes().filter(|node| node.state == Some(NodeState::Ready));
        let mut loads = BTreeMap::from_iter(ready().map(|node| (self.plan.domain_of(node), Resources::new())));
        let mut largest = Resources::new();
        let mut weigh = |size: &Resources| largest = largest.union_max(size);
        for placed in self.plan.protected() {
            let load = mirror.node(&placed.node).and_then(|node| loads.get_mut(self.plan.domain_of(node)));
            load.into_iter().for_each(|load| load.add(&placed.workload.shape.resources));
            weigh(&placed.workload.shape.resources);
        }
        let (mut refused, mut pinned, mut supposed) = (Resources::new(), HashMap::default(), self.plan.without([]));
        for it in self.books.refused.values().filter(|it| !it.is_over_quota) {
            if !*pinned.entry(it.pod.owner()).or_insert_with(|| supposed.proves_pinned(&it.workload)) {
                refused.add(size(&it.workload));
                weigh(size(&it.workload));
            }
        }
        (!loads.is_empty()).then(|| Size::of(&loads, &refused, &largest))
    }
}

/// The PodTemplate must exist. It owns the buffer, so that whoever removes the one removes both.
pub async fn export(
    kubernetes: kube::Client,
    object: ObjectName,
    version: String,
    mut sizes: watch::Receiver<Option<Size>>,
) {
    let ObjectName { namespace, name } = &object;
    let write = async |Size { millicores, bytes, chunks }| -> Result<Value, kube::Error> {
        let requests = json!({"requests": {"cpu": format!("{millicores}m"), "memory": bytes.to_string()}});
        let change = json!({"template": {"spec": {"containers": [{"name": "chunk", "resources": requests}]}}});
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/podtemplates"));
        let request = request.patch(name, &PatchParams::default(), &Patch::Strategic(change));
        let template: Value = kubernetes.request(request.map_err(kube::Error::BuildRequest)?).await?;
        let owner =
            json!({"apiVersion": "v1", "kind": "PodTemplate", "name": name, "uid": template["metadata"]["uid"]});
        let buffer = json!({
            "apiVersion": format!("autoscaling.x-k8s.io/{version}"),
            "kind": "CapacityBuffer",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"podTemplateRef": {"name": name}, "replicas": chunks},
        });
        let request =
            Request::new(format!("/apis/autoscaling.x-k8s.io/{version}/namespaces/{namespace}/capacitybuffers"));
        let request = request.patch(name, &PatchParams::apply("plimsoll").force(), &Patch::Apply(buffer));
        kubernetes.request(request.map_err(kube::Error::BuildRequest)?).await
    };
    while sizes.changed().await.is_ok() {
        let Some(size) = sizes.borrow_and_update().clone() else { continue };
        if let Err(error) = write(size).await {
            warn!("the capacity buffer {object} cannot be written: {}", printable(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quantity::Amount;

    #[test]
    fn the_buffer_is_what_full_domains_have_free_and_a_refused_pod_asks_for_more() {
        let cores = |count| Resources::from_iter([("cpu", Amount::from_units(count))]);
        // Three zones of 12 cores are full at 8 each, with 12 free in all.
        let zones = ["a", "b", "c"].map(Name::from);
        let loads = BTreeMap::from_iter(zones.iter().map(|zone| (zone, cores(8))));
        assert_eq!(Size::of(&loads, &cores(0), &cores(2)).chunks, 6);
        assert_eq!(Size::of(&loads, &cores(2), &cores(2)).chunks, 8);
        let idle = Size::of(&BTreeMap::new(), &cores(0), &cores(0));
        assert_eq!((idle.chunks, idle.millicores, idle.bytes), (0, 0, 0));
    }
}
