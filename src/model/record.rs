//! What a pool remembers, and the effects that change it. Effects state results and never requests, so that
//! replaying them does not depend on any heuristic.

use std::sync::Arc;

use super::{
    Labels, Name, Node, NodeState, Outlook, PODS, Placed, Policy, Port, ReportTime, ReportedTotals, Resources, Time,
};
use crate::quantity::Amount;

/// Sets one record, or with `None` removes it. `Cluster` creates one that is new, and removes all that it holds with it.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Cluster { cluster: Name, policy: Option<Arc<Policy>> },
    Pulse { cluster: Name, pulse: Pulse },
    Totals { cluster: Name, totals: Option<Arc<ReportedTotals>> },
    Outlook { cluster: Name, outlook: Arc<Outlook> },
    Node { cluster: Name, name: Name, record: Option<Arc<NodeRecord>> },
    Workload { cluster: Name, name: Name, placed: Option<Placed> },
    Withdrawal { cluster: Name, node: Name, workload: Name, withdrawal: Option<Withdrawal> },
    Queue { name: Name, settings: Option<QueueSettings> },
    Receipt { key: ReceiptKey, receipt: Option<Arc<Receipt>> },
}

impl Effect {
    pub fn cluster(&self) -> Option<&Name> {
        match self {
            Self::Cluster { cluster, .. }
            | Self::Pulse { cluster, .. }
            | Self::Totals { cluster, .. }
            | Self::Outlook { cluster, .. }
            | Self::Node { cluster, .. }
            | Self::Workload { cluster, .. }
            | Self::Withdrawal { cluster, .. } => Some(cluster),
            Self::Queue { .. } | Self::Receipt { .. } => None,
        }
    }
}

/// What changes with every report, even one that brings no news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulse {
    pub received_at: Time,
    /// The latest `reportTime` given, and the latest given with the whole list of nodes.
    pub report_time: Option<ReportTime>,
    pub full_report_time: Option<ReportTime>,
    /// Some uncovered workloads have not been tried since room last appeared.
    pub retry_pending: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRecord {
    pub reported: Arc<Node>,
    /// Cordoned through the API, which outlasts reports.
    pub cordoned: bool,
    /// Of the last partial report that listed it.
    pub report_time: Option<ReportTime>,
    pub strays: Vec<Stray>,
}

/// A node was to run a workload and no longer is, but it may have acted already, and its reports may come late.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Withdrawal {
    pub at: Time,
    /// The workload's queue if a copy there is only a leftover, as after a release. `None` if it was sent elsewhere,
    /// and a copy there may be the only one.
    pub released_from: Option<Name>,
}

impl Withdrawal {
    /// Stands for the time where the node was offline. However long it stays so, this one is not forgotten.
    pub const WHILE_OFFLINE: Time = Time::MIN;
}

/// A second copy of a workload, as in a live migration. It counts as baseline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stray {
    pub name: Name,
    pub resources: Resources,
    /// What its line of the report would make of the workload, for when the expected copy goes.
    pub takeover: Option<Placed>,
}

impl NodeRecord {
    pub fn new(reported: Arc<Node>) -> Self {
        Self { reported, cordoned: false, report_time: None, strays: Vec::new() }
    }

    pub fn effective(&self) -> Arc<Node> {
        if !self.cordoned && self.strays.is_empty() {
            return self.reported.clone();
        }
        let mut node = Node::clone(&self.reported);
        if self.cordoned && node.state == NodeState::Ready {
            node.state = NodeState::Cordoned;
        }
        for stray in &self.strays {
            node.baseline.add(&stray.resources);
            if node.capacity.contains(PODS) && !stray.resources.contains(PODS) {
                node.baseline.add_amount(&PODS.into(), Amount::ONE);
            }
        }
        Arc::new(node)
    }
}

#[derive(Clone, Debug, PartialEq, smart_default::SmartDefault)]
pub struct QueueSettings {
    pub parent: Option<Name>,
    #[default(1.0)]
    pub weight: f64,
    /// A resource that is left out is unlimited, and an explicit zero forbids it.
    pub max: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Allocations,
    Claims,
    Evacuations,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReceiptKey {
    pub route: Route,
    /// The name of the token that sent it. Empty where there are no tokens.
    pub caller: Name,
    pub key: Name,
}

/// The first answer to a request with an idempotency key.
#[derive(Clone, Debug, PartialEq)]
pub struct Receipt {
    /// Of the request's body.
    pub digest: Name,
    pub id: Name,
    pub outcome: Outcome,
    pub forget_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Placed {
        cluster: Name,
        placements: Arc<[Placement]>,
    },
    Claimed(Claimed),
    Evacuated(Relocated),
    /// The allocation or claim is over.
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub workload: Name,
    pub node: Name,
    pub failover: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claimed {
    pub cluster: Name,
    pub server: Name,
    pub queue: Name,
    pub node: Name,
    pub address: Option<Name>,
    pub ports: Vec<Port>,
    pub labels: Labels,
}

/// The answer to a what-if question or an evacuation. Lists are in name order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relocated {
    pub proven: bool,
    pub moves: Vec<Transfer>,
    pub new_secondaries: Vec<Transfer>,
    pub stranded: Vec<Name>,
    pub lost: Vec<Name>,
    pub redundant_after: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub workload: Name,
    pub from: Name,
    pub to: Name,
}
