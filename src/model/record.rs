//! What a pool remembers, and the effects that change it. Effects state results and never requests, so that
//! replaying them does not depend on any heuristic.

use std::sync::Arc;

use super::{
    Devices, Labels, Meter, Name, Node, NodeState, Outlook, PODS, Placed, Policy, Port, ReportTime, ReportedTotals,
    Resources, Time, Waiter, limits,
};
use crate::quantity::Amount;

/// Sets one record, or with `None` removes it. `Cluster` creates one that is new, and removes all that it holds with it.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Cluster {
        cluster: Name,
        policy: Option<Arc<Policy>>,
    },
    Pulse {
        cluster: Name,
        pulse: Pulse,
    },
    Totals {
        cluster: Name,
        totals: Option<Arc<ReportedTotals>>,
    },
    Outlook {
        cluster: Name,
        outlook: Arc<Outlook>,
    },
    Node {
        cluster: Name,
        name: Name,
        record: Option<Arc<NodeRecord>>,
    },
    Workload {
        cluster: Name,
        name: Name,
        placed: Option<Placed>,
    },
    Withdrawal {
        cluster: Name,
        node: Name,
        workload: Name,
        withdrawal: Option<Withdrawal>,
    },
    Queue {
        name: Name,
        settings: Option<QueueSettings>,
    },
    Receipt {
        key: ReceiptKey,
        receipt: Option<Arc<Receipt>>,
    },
    Waiter {
        id: Name,
        waiter: Option<Arc<Waiter>>,
    },
    /// Only in checkpoints. Between them a meter follows from the other effects and their times.
    Meter {
        queue: Name,
        meter: Box<Meter>,
    },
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
            Self::Queue { .. } | Self::Receipt { .. } | Self::Waiter { .. } | Self::Meter { .. } => None,
        }
    }
}

/// What changes with every report, even one that brings no news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulse {
    pub received_at: Time,
    /// When the last report with the whole list of nodes came.
    pub full_received_at: Time,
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
    /// When the last partial report that listed it came.
    pub received_at: Time,
    pub is_silent: bool,
    /// When the API was told that it is offline. A report that was taken before then does not bring it back.
    pub fenced_at: Option<Time>,
}

/// A node was to run a workload and no longer is, but it may have acted already, and its reports may come late.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Withdrawal {
    pub at: Time,
    /// The workload's queue if a copy there is only a leftover, as after a release. `None` if it was sent elsewhere,
    /// and a copy there may be the only one.
    pub released_from: Option<Name>,
    /// Set until a report that was taken since has said whether the node runs it.
    pub unheard: Option<Arc<Unheard>>,
}

/// A copy that a node may run, and that no report has shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unheard {
    pub resources: Resources,
    pub devices: Devices,
    /// The node was told to migrate it, and may yet send it to a node that has been heard.
    pub may_send: bool,
    pub is_evicted: bool,
}

impl Withdrawal {
    /// Stands for the time where the node was offline. However long it stays so, this one is not forgotten.
    pub const WHILE_OFFLINE: Time = Time::MIN;
}

/// A second copy of a workload, as in a live migration. It counts as baseline, unless it is leaving.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stray {
    pub name: Name,
    pub resources: Resources,
    /// What its line of the report would make of the workload, for when the expected copy goes.
    pub takeover: Option<Placed>,
    pub devices: Devices,
    /// A move left it on a node that stays in service.
    pub is_leaving: bool,
}

impl NodeRecord {
    pub fn new(reported: Arc<Node>) -> Self {
        let (cordoned, report_time, strays, received_at, is_silent, fenced_at) = Default::default();
        Self { reported, cordoned, report_time, strays, received_at, is_silent, fenced_at }
    }

    pub fn state(&self) -> NodeState {
        if self.cordoned && self.reported.state == NodeState::Ready { NodeState::Cordoned } else { self.reported.state }
    }

    /// A silent node is like a cordoned one: it may run on, and takes nothing.
    pub fn effective(&self) -> Arc<Node> {
        if !self.cordoned && !self.is_silent && self.strays.is_empty() {
            return self.reported.clone();
        }
        let mut node = Node { state: self.state(), ..Node::clone(&self.reported) };
        if self.is_silent && node.state == NodeState::Ready {
            node.state = NodeState::Cordoned;
        }
        for stray in &self.strays {
            let (held, devices) = match stray.is_leaving {
                true => (&mut node.leaving, &mut node.leaving_devices),
                false => (&mut node.baseline, &mut node.on_devices),
            };
            held.add(&stray.resources);
            devices.extend(stray.devices.loads(&stray.resources));
            if node.capacity.contains(PODS) && !stray.resources.contains(PODS) {
                held.add_amount(&PODS.into(), Amount::ONE);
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
    /// Its guarantee.
    pub min: Resources,
    #[default(limits::WAITING_PER_QUEUE)]
    pub max_waiting: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Allocations,
    Claims,
    Evacuations,
    Moves,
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
        evicted: Vec<Name>,
    },
    Waiting,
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
    pub devices: Devices,
    pub failover_devices: Devices,
}

impl From<Placed> for Placement {
    fn from(Placed { workload, node, failover, devices, failover_devices, .. }: Placed) -> Self {
        Self { workload: workload.name.clone(), node, failover, devices, failover_devices }
    }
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

/// The answer to a what-if question, an evacuation or a list of moves. Lists of names are in name order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relocated {
    pub proven: bool,
    pub moves: Vec<Transfer>,
    pub new_secondaries: Vec<Transfer>,
    pub stranded: Vec<Name>,
    pub lost: Vec<Name>,
    pub redundant_after: bool,
    pub evicted: Vec<Name>,
    pub uncovered_after: Vec<Name>,
    /// For each of the stranded, a reason for programs and one for people.
    pub reasons: Vec<(Name, Name)>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub workload: Name,
    pub from: Name,
    pub to: Name,
    /// Set where a mirror gets another secondary by it.
    pub secondary: Option<Name>,
}

impl Transfer {
    pub fn new(workload: Name, from: Name, to: Name) -> Self {
        Self { workload, from, to, secondary: None }
    }
}
