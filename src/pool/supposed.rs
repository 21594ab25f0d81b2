//! What a supposed node gets by joining a cluster: its own hostname label, and a pod of each DaemonSet.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{AddedNodes, ClusterState};
use crate::{
    model::{Lifecycle, Name, Node, NodeState, Resources, Shape},
    quantity::Amount,
};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The nodes that are there already.
#[derive(Default)]
pub(super) struct Peers {
    have_hostnames: bool,
    daemons: Vec<Daemon>,
}

struct Daemon {
    shape: Arc<Shape>,
    nodes: Vec<Arc<Node>>,
    /// It runs on every ready node that its rules allow. Otherwise it has a rule that its pods do not show.
    is_everywhere: bool,
}

fn allows(shape: &Shape, node: &Node) -> bool {
    shape.rules.selects(node) && shape.rules.tolerates(&node.taints)
}

impl Peers {
    pub fn of(cluster: &ClusterState, add: &[AddedNodes]) -> Self {
        if add.is_empty() {
            return Self::default();
        }
        let (engine, mut daemons) = (cluster.engine(), BTreeMap::new());
        for placed in
            engine.workloads().filter(|it| it.workload.shape.scheduling().lifecycle == Some(Lifecycle::Daemon))
        {
            let (Some(owner), Some(record)) = (&placed.workload.details().owner, cluster.records.get(&placed.node))
            else {
                continue;
            };
            daemons
                .entry(owner.clone())
                .or_insert((placed.workload.shape.clone(), Vec::new()))
                .1
                .push(record.reported.clone());
        }
        let daemons = daemons.into_values().map(|(shape, nodes): (Arc<Shape>, Vec<_>)| {
            let allowed = engine.nodes().filter(|node| node.state == NodeState::Ready && allows(&shape, node)).count();
            Daemon { is_everywhere: nodes.len() >= allowed, shape, nodes }
        });
        Self {
            have_hostnames: engine.nodes().any(|node| node.labels.contains(HOSTNAME_LABEL)),
            daemons: daemons.collect_vec(),
        }
    }

    /// A daemon that is not everywhere is taken to follow the labels of the nodes that have it.
    pub fn equip(&self, node: &Node) -> Node {
        let is_like = |other: &Arc<Node>| node.labels.iter().all(|(key, value)| other.labels.get(key) == Some(value));
        let wanted = |it: &&Daemon| allows(&it.shape, node) && (it.is_everywhere || it.nodes.iter().any(is_like));
        let mut node = node.clone();
        for daemon in self.daemons.iter().filter(wanted) {
            node.baseline.add(&daemon.shape.resources);
            if node.capacity.contains("pods") {
                node.baseline.add(&Resources::from_iter([("pods", Amount::ONE)]));
            }
        }
        node
    }

    pub fn named(&self, node: &Node, name: Name) -> Node {
        let mut node = Node { name, ..node.clone() };
        if self.have_hostnames && !node.labels.contains(HOSTNAME_LABEL) {
            node.labels.insert(HOSTNAME_LABEL.into(), node.name.clone());
        }
        node
    }
}
