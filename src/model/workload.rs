use std::sync::Arc;

use super::{
    AntiAffinity, Claim, DEFAULT, Devices, Labels, NO_SCHEDULING, Name, Resources, Rules, Scheduling, Server, Time,
};

/// All that decides where a workload fits. Equal workloads share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// An explicit zero for `pods` waives the slot that the workload would take.
    pub resources: Resources,
    pub recovery: Recovery,
    /// It gives way, so plans count its room as free. Its recovery is `None`.
    pub preemptible: bool,
    /// Higher ones get cover and room first, and are evicted last.
    pub priority: i32,
    /// What a mirror's secondary holds all the time. `None` means `disk`.
    pub replicated: Option<Vec<Name>>,
    pub rules: Rules,
    /// Sorted, without repeats.
    pub anti_affinity: Vec<AntiAffinity>,
    pub scheduling: Option<Arc<Scheduling>>,
    /// It asks only to survive the loss of its node, whatever the policy's domain.
    pub node_only: bool,
    /// Hard rules that its reader saw and could not express.
    pub unmodelled: Vec<Name>,
    /// For models in which a failover is judged more leniently than a placement. It is never stored.
    pub restart: Option<Box<Restart>>,
}

/// What a workload asks of its failover node, where that differs from what it asks of its primary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Restart {
    pub resources: Resources,
    pub rules: Rules,
}

impl Shape {
    pub fn scheduling(&self) -> &Scheduling {
        self.scheduling.as_deref().unwrap_or(&NO_SCHEDULING)
    }

    /// Whether a rule that could not be checked may keep it from its failover node.
    pub fn is_in_doubt(&self) -> bool {
        !self.unmodelled.is_empty() && self.recovery != Recovery::None
    }
    pub fn replicates(&self, resource: &str) -> bool {
        self.recovery == Recovery::Mirrored
            && self.replicated.as_ref().map_or(resource == "disk", |names| names.iter().any(|name| name == resource))
    }

    pub fn with_resources(&self, resources: Resources) -> Arc<Self> {
        Arc::new(Self { resources, ..self.clone() })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Recovery {
    /// Needs room on some survivor.
    #[default]
    Restart,
    /// Fails over to one fixed secondary.
    Mirrored,
    /// Dies with its node.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    /// Placed, and not yet reported.
    Reserved,
    Running,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub name: Name,
    pub queue: Name,
    pub shape: Arc<Shape>,
    pub status: Status,
    pub allocation: Option<Name>,
    /// A reservation that a report lacks after this moment is dropped.
    pub expires_at: Option<Time>,
    details: Option<Arc<Details>>,
}

/// What most workloads lack, kept apart so that they stay small. The copies that one request makes share it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub labels: Labels,
    pub owner: Option<Name>,
    pub resources_used: Resources,
    pub server: Option<Server>,
    /// Oldest first.
    pub claims: Vec<Claim>,
    pub annotations: Labels,
    /// It goes back to being reserved when reports stop listing it.
    pub is_kept: bool,
    /// When a preemptible one came, since the newest is evicted first.
    pub born: Time,
    pub moving: Option<Move>,
    /// The size that was asked for and that no report has shown yet. Until then the larger is charged.
    pub resizing_to: Option<Resources>,
    /// Its allocation was released while it ran.
    pub released: bool,
    /// It was released to make room.
    pub evicted: bool,
}

static NO_DETAILS: Details = Details {
    labels: Labels::new(),
    owner: None,
    resources_used: Resources::new(),
    server: None,
    claims: Vec::new(),
    annotations: Labels::new(),
    is_kept: false,
    born: 0,
    evicted: false,
    moving: None,
    resizing_to: None,
    released: false,
};

impl Workload {
    pub fn new(name: Name, shape: Arc<Shape>, status: Status) -> Self {
        Self { name, queue: DEFAULT, shape, status, allocation: None, expires_at: None, details: None }
    }

    /// One like it, which shares its shape and details.
    pub fn named(&self, name: Name) -> Self {
        Self { name, ..self.clone() }
    }

    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NO_DETAILS)
    }

    pub fn set_details(&mut self, details: Details) {
        self.details = (details != NO_DETAILS).then(|| Arc::new(details));
    }

    /// The same with other details.
    pub fn with_details(&self, edit: impl FnOnce(&mut Details)) -> Arc<Self> {
        let mut workload = self.clone();
        workload.edit_details(edit);
        Arc::new(workload)
    }

    pub fn edit_details(&mut self, edit: impl FnOnce(&mut Details)) {
        let mut details = self.details.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        edit(&mut details);
        self.set_details(details);
    }
}

/// A move that no report has confirmed, with what is needed to cancel it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The node that it leaves. `None` if only a mirror's secondary moves.
    pub from: Option<Name>,
    pub former_secondary: Option<Name>,
    pub former_status: Status,
    /// Moves into one node get its room in this order: the revision, and the place in the request.
    pub turn: (u64, u32),
    /// It is stopped and then started, and not migrated.
    pub is_cold: bool,
    /// It is all that is left of a move that was cancelled: `from` was its destination, and may have started it.
    pub is_return: bool,
}

impl Move {
    pub fn new(from: Option<Name>, former_secondary: Option<Name>, former_status: Status) -> Self {
        Self { from, former_secondary, former_status, turn: (0, 0), is_cold: false, is_return: false }
    }
}

/// A workload with its place and its plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub workload: Arc<Workload>,
    pub node: Name,
    pub failover: Option<Name>,
    pub cover: Cover,
    /// Where these do not match its resources, the next settling chooses.
    pub devices: Devices,
    pub failover_devices: Devices,
}

impl Placed {
    /// Whether the promise holds for it. Room is held for one that is in doubt, but nothing is promised.
    pub fn is_covered(&self) -> bool {
        self.cover == Cover::Covered && !self.workload.shape.is_in_doubt()
    }
    /// A workload whose cover is still to be worked out. For `restart` workloads `failover` is a hint.
    pub fn unplanned(workload: Arc<Workload>, node: Name, failover: Option<Name>) -> Self {
        let (devices, failover_devices) = Default::default();
        Self { workload, node, failover, cover: Cover::Uncovered(Gap::Unknown), devices, failover_devices }
    }

    /// The node that it is moving off.
    pub fn source(&self) -> Option<&Name> {
        self.workload.details().moving.as_ref()?.from.as_ref()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    /// The promise does not apply: the workload dies with its node, or the policy checks nothing.
    Exempt,
    Covered,
    Uncovered(Gap),
}

/// Why a workload is not covered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// Unlimited room would not help.
    NoEligibleNode,
    /// It is proved that no plan holds it beside the covered workloads of its domain.
    NoRoom,
    /// The search gave up.
    Unknown,
    /// Its node is offline.
    Displaced,
}

impl Cover {
    pub const DISPLACED: Self = Self::Uncovered(Gap::Displaced);

    /// Whether it makes its group degraded.
    pub fn degrades(self) -> bool {
        matches!(self, Self::Uncovered(gap) if gap != Gap::NoEligibleNode)
    }
}
