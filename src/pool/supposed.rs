//! What a supposed node gets by joining a cluster: its own hostname label, and a pod of each DaemonSet.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use smol_str::format_smolstr;

use super::{ClusterState, Error, Pool};
use crate::model::NodeRecord;

#[derive(Clone, Debug)]
pub struct AddedNodes {
    pub count: usize,
    /// An empty name asks for one to be made.
    pub node: Node,
}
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

impl ClusterState {
    pub(super) fn check_added(&self, add: &[AddedNodes]) -> Result<(), Error> {
        let count = self.records.len() + add.iter().map(|added| added.count).sum::<usize>();
        let sizes = add.iter().flat_map(|added| [&added.node.capacity, &added.node.baseline]);
        let names = sizes.flat_map(|size| size.positive()).map(|(name, _)| name).collect();
        self.check_breadth(count, names, true).map_err(|error| Error::invalid("add", error.to_string()))
    }
}

impl Pool {
    pub(super) fn add_supposed_nodes(&mut self, cluster: &Name, add: &[AddedNodes]) -> Result<(), Error> {
        let state = self.cluster(cluster)?;
        let count = state.records.len() + add.iter().map(|added| added.count).sum::<usize>();
        if !add.is_empty() {
            state.check_added(add)?;
            self.cluster_mut(cluster)?.engine.prepare_for(count);
        }
        let (mut serial, peers) = (0.., Peers::of(self.cluster(cluster)?, add));
        for (index, AddedNodes { count, node }) in add.iter().enumerate() {
            let node = peers.equip(node);
            for number in 0..*count {
                let records = &self.cluster(cluster)?.records;
                let name = match (node.name.as_str(), count) {
                    ("", _) => {
                        serial.by_ref().map(|n| format_smolstr!("added-{n}")).find(|name| !records.contains_key(name))
                    }
                    (_, 1) => Some(node.name.clone()),
                    (stem, _) => Some(format_smolstr!("{stem}-{number}")),
                };
                let Some(name) = name.filter(|name| !records.contains_key(name)) else {
                    let detail = format!("the name {:?} is taken", node.name);
                    return Err(Error::invalid(format!("add[{index}].name"), detail));
                };
                self.put_node(cluster, Arc::new(NodeRecord::new(Arc::new(peers.named(&node, name)))))?;
            }
        }
        Ok(())
    }
}
