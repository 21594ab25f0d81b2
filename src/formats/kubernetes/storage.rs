//! Where a pod's volumes let it run, and how many volumes a node can attach.

use foldhash::{HashMap, HashSet};
use smol_str::format_smolstr;

use super::{
    Context,
    node::{expression, terms},
    objects::{self, Labels, PodSpec, Source},
};
use crate::{
    model::{Name, Resources},
    quantity::Amount,
    wire::{Node, Operator, Term, Volume},
};

/// Sources that are tied to a node or a zone in a way that the pod does not show.
const OPAQUE_SOURCES: [&str; 9] = [
    "ephemeral",
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "vsphereVolume",
    "portworxVolume",
    "iscsi",
    "rbd",
];
/// Each with the older label that it replaced.
const TOPOLOGY_LABELS: [[&str; 2]; 2] = [
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
];
/// What a node can attach if it states no limit, while others do.
const UNLIMITED_ATTACHMENTS: i64 = 1024;

/// The claims as `namespace/name`, and what cannot be checked.
pub fn claims(spec: &PodSpec, namespace: &str, unmodelled: &mut Vec<String>) -> Vec<String> {
    let mut claims = Vec::new();
    for (kind, source) in spec.volumes.iter().flatten() {
        match source {
            Source::Absent(()) => {}
            Source::Claim { name } if kind == "persistentVolumeClaim" => claims.push(format!("{namespace}/{name}")),
            _ if OPAQUE_SOURCES.contains(&kind.as_str()) => unmodelled.push(format!("where its {kind} volume can go")),
            _ => {}
        }
    }
    claims.sort_unstable();
    claims.dedup();
    claims
}

pub struct Storage<'a> {
    context: &'a Context,
    /// The CSI drivers that have a limit on some node.
    limited: HashSet<&'a str>,
    /// How many pods use each claim.
    users: HashMap<&'a str, usize>,
}

/// What a pod's claims ask of a node.
#[derive(Default)]
pub struct Disks {
    pub volumes: Vec<Volume>,
    pub attachments: Resources,
    /// One of them serves a single pod, so a successor waits for the dead pod to go.
    pub is_exclusive: bool,
}

/// The name that Kubernetes once gave this resource.
fn attachments(driver: &str) -> Name {
    format_smolstr!("attachable-volumes-csi-{driver}")
}

impl<'a> Storage<'a> {
    /// `used` has a claim once for each pod that uses it.
    pub fn new(context: &'a Context, used: impl Iterator<Item = &'a String>) -> Self {
        let drivers = context.csi_nodes.values().flat_map(|node| &node.drivers);
        let limited = drivers.filter(|it| it.allocatable.count.is_some()).map(|it| it.name.as_str()).collect();
        let mut users = HashMap::default();
        used.for_each(|claim| *users.entry(claim.as_str()).or_default() += 1);
        Self { context, limited, users }
    }

    pub fn limit_attachments(&self, node: &mut Node) {
        let own = self.context.csi_nodes.get(&*node.name).map_or(&[][..], |spec| &spec.drivers);
        for driver in &self.limited {
            let count = own.iter().find(|it| it.name == *driver).and_then(|it| it.allocatable.count);
            let count = Amount::from_units(count.map_or(UNLIMITED_ATTACHMENTS, i64::from));
            node.capacity.get_or_insert_default().0.insert(attachments(driver), count);
        }
    }

    pub fn disks(&self, claims: &[String], unmodelled: &mut Vec<String>) -> Disks {
        let mut disks = Disks::default();
        for name in claims {
            let Some(claim) = self.context.claims.get(name) else {
                unmodelled.push(format!("the volume claim {name} is not in the input (kubectl get pvc,pv)"));
                continue;
            };
            let Some(volume) = self.context.volumes.get(&claim.volume_name) else {
                unmodelled.push(match claim.volume_name.as_str() {
                    "" => format!("the volume claim {name} is not bound yet"),
                    volume => format!("the volume {volume} is not in the input (kubectl get pv)"),
                });
                continue;
            };
            if claim.access_modes == ["ReadWriteOnce"] && self.users.get(name.as_str()) > Some(&1) {
                unmodelled.push(format!("the pods that share the ReadWriteOnce claim {name} need one node"));
            }
            disks.is_exclusive |= claim.access_modes == ["ReadWriteOncePod"];
            let objects::Volume { metadata, spec } = &**volume;
            let reaches = zones(&metadata.labels).chain([terms(&spec.node_affinity)]).filter(|terms| !terms.is_empty());
            disks.volumes.extend(reaches.map(|terms| Volume { node_affinity: Some(terms) }));
            if self.limited.contains(spec.csi.driver.as_str()) {
                disks.attachments.add_amount(&attachments(&spec.csi.driver), Amount::ONE);
            }
        }
        disks
    }
}

/// A volume's zone and region labels bind too, except on a node that has none of them.
fn zones(labels: &Labels) -> impl Iterator<Item = Vec<Term>> {
    let absent = |key: &str| expression(key, Operator::DoesNotExist, []);
    let keys = TOPOLOGY_LABELS.into_iter().flat_map(|[current, older]| [(current, None), (older, Some(current))]);
    keys.filter_map(move |(key, successor)| {
        let values = labels.get(key)?;
        let among = |key| expression(key, Operator::In, values.split("__").map(str::trim));
        let unlabelled = TOPOLOGY_LABELS.as_flattened().iter().map(|key| absent(key)).collect();
        let ways = [vec![among(key)], unlabelled].into_iter().chain(successor.map(|it| vec![absent(key), among(it)]));
        Some(ways.map(|all| Term { match_expressions: Some(all) }).collect())
    })
}
