//! A usage report, once it is read and checked.

use std::sync::Arc;

use super::{
    AntiAffinity, Counter, Devices, Labels, Name, Node, NodeTerms, Outlook, Placed, Policy, Port, Recovery, RecoveryBy,
    ReportTime, Resources, Rules, Scheduling, Server, Shape, SortedMap, Status, Toleration, Workload,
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
    pub recovery_by: Option<RecoveryBy>,
    pub pending: Option<Vec<Arc<Workload>>>,
    pub min_available: Option<SortedMap<u32>>,
}

impl Report {
    /// A report of the whole cluster has no pending work or owners but those that it lists. Who recovers stays as it
    /// was until a report says otherwise, because the default is the more hopeful.
    pub fn outlook_over(&self, old: &Outlook) -> Outlook {
        let kept = Some(old).filter(|_| self.partial || self.nodes.is_none());
        Outlook {
            recovery_by: self.recovery_by.unwrap_or(old.recovery_by),
            pending: self.pending.as_ref().or(kept.map(|it| &it.pending)).cloned().unwrap_or_default(),
            min_available: self
                .min_available
                .as_ref()
                .or(kept.map(|it| &it.min_available))
                .cloned()
                .unwrap_or_default(),
        }
    }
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
            labels: from(left_out.labels).labels.clone(),
            taints: from(left_out.taints).taints.clone(),
            group: from(left_out.group).group.clone(),
            state: from(left_out.state).state,
            baseline: from(left_out.baseline).baseline.clone(),
            ..Node::new(old.name.clone(), old.capacity.clone())
        })
    }
}

/// A field that is `None` keeps the value that the server had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReportedServer {
    pub state: Option<Name>,
    pub address: Option<Name>,
    pub ports: Option<Vec<Port>>,
    pub deleting: Option<bool>,
    /// A count and a capacity.
    pub counters: SortedMap<(Option<u32>, Option<u32>)>,
}

impl ReportedServer {
    pub fn over(&self, old: Option<&Server>) -> Server {
        let blank = Server::default();
        let old = old.unwrap_or(&blank);
        let mut counters = old.counters.clone();
        for (name, (count, capacity)) in self.counters.iter() {
            let known = counters.entry(name);
            *known = Counter { count: count.unwrap_or(known.count), capacity: capacity.unwrap_or(known.capacity) };
        }
        // Names that reports have left behind must not pile up.
        if counters.len() > super::limits::COUNTERS {
            counters.retain(|name, _| self.counters.contains(name));
        }
        Server {
            counters,
            state: self.state.as_ref().unwrap_or(&old.state).clone(),
            address: self.address.as_ref().or(old.address.as_ref()).cloned(),
            ports: self.ports.as_ref().unwrap_or(&old.ports).clone(),
            deleting: self.deleting.unwrap_or(old.deleting),
        }
    }
}

#[derive(Clone, Debug, derive_more::Deref)]
pub struct ReportedWorkload {
    pub name: Name,
    pub failover: Option<Name>,
    /// The replicas in a large report share one, so that it is kept and worked out once.
    #[deref(forward)]
    pub description: Arc<Description>,
}

/// A field that is `None` keeps the value that the workload had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Description {
    pub resources: Option<Resources>,
    pub queue: Option<Name>,
    pub labels: Option<Labels>,
    pub resources_used: Option<Resources>,
    pub recovery: Option<Recovery>,
    pub status: Option<Status>,
    /// What a snapshot says. It lets a mirror that has lost its secondary be reported without one.
    pub covered: Option<bool>,
    pub released: bool,
    pub evicted: bool,
    pub is_kept: bool,
    pub server: Option<Box<ReportedServer>>,
    pub rare: Option<Box<RarelyReported>>,
}

/// The fields that most lines lack, kept apart so that a large report stays small.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RarelyReported {
    pub replicated: Option<Vec<Name>>,
    pub node_selector: Option<Labels>,
    pub node_affinity: Option<NodeTerms>,
    pub tolerations: Option<Vec<Toleration>>,
    pub anti_affinity: Option<Vec<AntiAffinity>>,
    /// Empty is none.
    pub owner: Option<Name>,
    pub volumes: Option<Vec<NodeTerms>>,
    /// Its namespace is empty if it gave none.
    pub scheduling: Option<Arc<Scheduling>>,
    pub node_only: Option<bool>,
    pub unmodelled: Option<Vec<Name>>,
    pub preemptible: Option<bool>,
    pub priority: Option<i32>,
    pub annotations: Option<Labels>,
    pub devices: Option<Devices>,
    pub failover_devices: Option<Devices>,
}

impl ReportedWorkload {
    /// The same for all lines that share its description. `None` if no other does.
    pub fn kinship(&self) -> Option<usize> {
        (Arc::strong_count(&self.description) > 1).then(|| Arc::as_ptr(&self.description).addr())
    }

    pub fn into_new(self, queue: &Name) -> Workload {
        Arc::unwrap_or_clone(self.description).into_workload(self.name, queue)
    }
}

impl Description {
    /// Its shape, with what it leaves out taken from `old`.
    pub fn shape_over(&self, old: &Shape, queue: &Name) -> Shape {
        let blank = RarelyReported::default();
        let rare = self.rare.as_deref().unwrap_or(&blank);
        let scheduling =
            rare.scheduling.as_ref().map_or(old.scheduling.clone(), |given| match given.namespace.as_str() {
                "" if **given == Scheduling::default() => None,
                "" => Some(Arc::new(Scheduling { namespace: queue.clone(), ..Scheduling::clone(given) })),
                _ => Some(given.clone()),
            });
        // A line that asks for a recovery is no longer preemptible, unless it says so.
        let is_protected = self.recovery.is_some_and(|recovery| recovery != Recovery::None);
        let preemptible = rare.preemptible.unwrap_or(old.preemptible && !is_protected);
        Shape {
            preemptible,
            priority: rare.priority.unwrap_or(old.priority),
            resources: self.resources.as_ref().unwrap_or(&old.resources).clone(),
            recovery: if preemptible { Recovery::None } else { self.recovery.unwrap_or(old.recovery) },
            replicated: rare.replicated.as_ref().or(old.replicated.as_ref()).cloned(),
            rules: Rules {
                node_selector: rare.node_selector.as_ref().unwrap_or(&old.rules.node_selector).clone(),
                node_affinity: rare.node_affinity.as_ref().unwrap_or(&old.rules.node_affinity).clone(),
                tolerations: rare.tolerations.as_ref().unwrap_or(&old.rules.tolerations).clone(),
                volumes: rare.volumes.as_ref().unwrap_or(&old.rules.volumes).clone(),
            },
            anti_affinity: rare.anti_affinity.as_ref().unwrap_or(&old.anti_affinity).clone(),
            scheduling,
            node_only: rare.node_only.unwrap_or(old.node_only),
            unmodelled: rare.unmodelled.as_ref().unwrap_or(&old.unmodelled).clone(),
            restart: None,
        }
    }

    pub fn owner_over(&self, old: Option<&Name>) -> Option<Name> {
        let given = self.rare.as_ref().and_then(|rare| rare.owner.as_ref());
        given.or(old).filter(|owner| !owner.is_empty()).cloned()
    }

    /// As a workload that nothing is known of yet.
    pub fn into_workload(self, name: Name, queue: &Name) -> Workload {
        let queue = self.queue.as_ref().unwrap_or(queue);
        let shape = Arc::new(self.shape_over(&Shape::default(), queue));
        let mut workload = Workload::new(name, shape, Status::Reserved);
        workload.queue = queue.clone();
        workload.set_details(super::Details {
            owner: self.owner_over(None),
            annotations: self.rare.and_then(|rare| rare.annotations).unwrap_or_default(),
            labels: self.labels.unwrap_or_default(),
            resources_used: self.resources_used.unwrap_or_default(),
            server: self.server.map(|server| server.over(None)),
            ..Default::default()
        });
        workload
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
    pub outlook: Arc<Outlook>,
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
    /// The part of `running` that is only waiting to stop.
    pub released: Resources,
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
        self.released.add_times(&other.released, count.into());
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
