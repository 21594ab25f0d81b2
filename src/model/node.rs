use super::{DEFAULT, DeviceLoad, Labels, Name, Resources};

/// A node as the engine sees it: after cordons, and with stray copies of workloads in its baseline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Workloads fail over only inside their node's group.
    pub group: Name,
    pub state: NodeState,
    /// Listing `pods`, even as zero, makes every workload here take one.
    pub capacity: Resources,
    pub baseline: Resources,
    /// The part of the baseline that second copies of workloads hold on known devices.
    pub on_devices: Vec<DeviceLoad>,
    /// What copies hold that are moving off. It is no part of the baseline: each has room elsewhere, so a failover
    /// can have it stopped.
    pub leaving: Resources,
    pub leaving_devices: Vec<DeviceLoad>,
}

impl Node {
    pub fn new(name: Name, capacity: Resources) -> Self {
        Self {
            name,
            labels: Labels::new(),
            taints: Vec::new(),
            group: DEFAULT,
            state: NodeState::Ready,
            capacity,
            baseline: Resources::new(),
            on_devices: Vec::new(),
            leaving: Resources::new(),
            leaving_devices: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeState {
    #[default]
    Ready,
    /// Keeps running, but takes nothing, not even a failover.
    Cordoned,
    Offline,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: TaintEffect,
}

impl Taint {
    /// What Kubernetes puts on a node that it has lost.
    pub const fn unreachable(effect: TaintEffect) -> Self {
        Self { key: Name::new_static("node.kubernetes.io/unreachable"), value: Name::new_static(""), effect }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
