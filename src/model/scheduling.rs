//! How a workload relates to others, and what a scheduler does with it, in Kubernetes' terms.

use super::{Name, Selector, Workload};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scheduling {
    /// Where selectors look for it, and where its own look. Intake fills in its queue.
    pub namespace: Name,
    pub spread: Vec<Spread>,
    /// It runs only beside a workload that all of these pick.
    pub affinity: Vec<PeerTerm>,
    /// It never runs beside a workload that one of these picks, whichever of the two comes first.
    pub anti_affinity: Vec<PeerTerm>,
    pub host_ports: Vec<HostPort>,
    pub lifecycle: Option<Lifecycle>,

    pub never_preempts: bool,
}

pub(super) static NO_SCHEDULING: Scheduling = Scheduling {
    namespace: Name::new_inline(""),
    spread: Vec::new(),
    affinity: Vec::new(),
    anti_affinity: Vec::new(),
    host_ports: Vec::new(),
    lifecycle: None,

    never_preempts: false,
};

/// Among a term's namespaces, it stands for all of them.
pub const ANY_NAMESPACE: &str = "*";

/// Picks workloads, and says how near counts as "beside".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PeerTerm {
    pub selector: Selector,
    /// Sorted. Empty is the workload's own.
    pub namespaces: Vec<Name>,
    /// Nodes with the same value of this label. `None` is the same node.
    pub topology_key: Option<Name>,
}

/// No value of the label may hold more than `max_skew` picked workloads above the value that holds fewest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub selector: Selector,
    pub topology_key: Option<Name>,
    pub max_skew: u32,
    /// With fewer values than this, the fewest is taken to be zero.
    pub min_domains: u32,
    /// Whether nodes that the workload does not select, or whose taints it does not tolerate, are left out of the count.
    pub honors_affinity: bool,
    pub honors_taints: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

/// What becomes of a workload when its node is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lifecycle {
    /// A successor is made at once, even if the workload has no promise, while the dead one is still on the books.
    Replaced,
    /// Its successor is made only once the dead one is off the books.
    Fenced,
    /// Every node of its kind has one.
    Daemon,
    /// Nothing makes a successor.
    Bare,
    /// It is stopping, and has its successor already.
    Terminating,
}

impl Workload {
    pub fn namespace(&self) -> &Name {
        self.shape.scheduling.as_ref().map_or(&self.queue, |scheduling| &scheduling.namespace)
    }

    /// What it is grouped under, for people.
    pub fn owner_or_name(&self) -> &Name {
        self.details().owner.as_ref().unwrap_or(&self.name)
    }
}
