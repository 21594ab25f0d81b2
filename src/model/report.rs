//! A usage report, once it is read and checked.

use std::sync::Arc;

use super::{
    AntiAffinity, Expression, Labels, Name, Node, Placed, Policy, Port, Recovery, ReportTime, Resources, Rules, Server,
    Shape, SortedMap, Status, Toleration,
};

#[derive(Clone, Debug)]
pub struct Report {
    pub cluster: Name,
    pub pool: Name,
    pub time: Option<ReportTime>,
    /// It touches only the nodes that it lists.
    pub partial: bool,
    /// `None` leaves the nodes as they were.
    pub nodes: Option<Vec<ReportedNode>>,
    pub totals: Option<Arc<ReportedTotals>>,
    /// The policy that the cluster gets if this report creates it.
    pub policy: Policy,
}

#[derive(Clone, Debug)]
pub struct ReportedNode {
    pub node: Arc<Node>,
    /// `None` says that the executor does not track workloads.
    pub workloads: Option<Vec<ReportedWorkload>>,
    /// Set for an entry without a capacity, which amends a known node instead of describing it whole.
    pub left_out: Option<LeftOut>,
}

#[derive(Clone, Copy, Debug)]
pub struct LeftOut {
    pub labels: bool,
    pub taints: bool,
    pub group: bool,
    pub state: bool,
    pub baseline: bool,
}

impl ReportedNode {
    pub fn over(&self, old: Option<&Node>) -> Arc<Node> {
        let Some((left_out, old)) = self.left_out.zip(old) else { return self.node.clone() };
        let from = |is_left_out: bool| if is_left_out { old } else { &*self.node };
        Arc::new(Node {
            name: old.name.clone(),
            labels: from(left_out.labels).labels.clone(),
            taints: from(left_out.taints).taints.clone(),
            group: from(left_out.group).group.clone(),
            state: from(left_out.state).state,
            capacity: old.capacity.clone(),
            baseline: from(left_out.baseline).baseline.clone(),
        })
    }
}

/// A field that is `None` keeps the value that the server had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportedServer {
    pub state: Option<Name>,
    pub address: Option<Name>,
    pub ports: Option<Vec<Port>>,
    pub deleting: Option<bool>,
}

impl ReportedServer {
    pub fn over(&self, old: Option<&Server>) -> Server {
        let blank = Server::default();
        let old = old.unwrap_or(&blank);
        Server {
            state: self.state.as_ref().unwrap_or(&old.state).clone(),
            address: self.address.as_ref().or(old.address.as_ref()).cloned(),
            ports: self.ports.as_ref().unwrap_or(&old.ports).clone(),
            deleting: self.deleting.unwrap_or(old.deleting),
        }
    }
}

/// A field that is `None` keeps the value that the workload had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportedWorkload {
    pub name: Name,
    pub resources: Option<Resources>,
    pub queue: Option<Name>,
    pub labels: Option<Labels>,
    pub resources_used: Option<Resources>,
    pub recovery: Option<Recovery>,
    pub failover: Option<Name>,
    pub status: Option<Status>,
    /// What a snapshot says. It lets a mirror that has lost its secondary be reported without one.
    pub covered: Option<bool>,
    pub released: bool,
    pub replicated: Option<Vec<Name>>,
    pub node_selector: Option<Labels>,
    pub node_affinity: Option<Vec<Vec<Expression>>>,
    pub tolerations: Option<Vec<Toleration>>,
    pub anti_affinity: Option<Vec<AntiAffinity>>,
    pub server: Option<Box<ReportedServer>>,
}

impl ReportedWorkload {
    /// Its shape, with what it leaves out taken from `old`.
    pub fn shape_over(&self, old: &Shape) -> Shape {
        Shape {
            resources: self.resources.as_ref().unwrap_or(&old.resources).clone(),
            recovery: self.recovery.unwrap_or(old.recovery),
            replicated: self.replicated.as_ref().or(old.replicated.as_ref()).cloned(),
            rules: Rules {
                node_selector: self.node_selector.as_ref().unwrap_or(&old.rules.node_selector).clone(),
                node_affinity: self.node_affinity.as_ref().unwrap_or(&old.rules.node_affinity).clone(),
                tolerations: self.tolerations.as_ref().unwrap_or(&old.rules.tolerations).clone(),
            },
            anti_affinity: self.anti_affinity.as_ref().unwrap_or(&old.anti_affinity).clone(),
            restart: None,
        }
    }
}

/// One consistent state of a cluster. The lists are in no order.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub cluster: Name,
    pub pool: Name,
    pub revision: u64,
    pub policy: Policy,
    pub totals: Option<Arc<ReportedTotals>>,
    pub nodes: Vec<Arc<Node>>,
    pub workloads: Vec<Placed>,
}

/// Armada's totals, added up over node types.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportedTotals {
    pub capacity: Resources,
    pub available: Resources,
    pub queues: SortedMap<QueueUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueUsage {
    /// What reports say.
    pub running: Resources,
    /// Placed, and not yet reported.
    pub reserved: Resources,
    /// Measured use.
    pub used: Resources,
    pub pods_by_phase: SortedMap<i64>,
}

impl QueueUsage {
    pub fn allocated(&self) -> Resources {
        let mut allocated = self.running.clone();
        allocated.add(&self.reserved);
        allocated.without_zeros()
    }

    /// Adds `other` that many times; a negative count takes it away.
    pub fn add_times(&mut self, other: &Self, count: i64) {
        self.running.add_times(&other.running, count.into());
        self.reserved.add_times(&other.reserved, count.into());
        self.used.add_times(&other.used, count.into());
        for (phase, pods) in other.pods_by_phase.iter() {
            *self.pods_by_phase.entry(phase) += pods * count;
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.holds_work() && self.used.is_zero() && self.pods_by_phase.iter().all(|(_, pods)| *pods == 0)
    }

    pub fn holds_work(&self) -> bool {
        !self.running.is_zero() || !self.reserved.is_zero()
    }
}
