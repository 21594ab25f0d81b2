use std::sync::Arc;

use super::{AntiAffinity, DEFAULT, Labels, NO_SCHEDULING, Name, Resources, Rules, Scheduling, Time};

/// All that decides where a workload fits. Equal workloads share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// An explicit zero for `pods` waives the slot that the workload would take.
    pub resources: Resources,
    pub recovery: Recovery,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub claim: Option<Claim>,
    pub moving: Option<Move>,
    /// The size that was asked for and that no report has shown yet. Until then the larger is charged.
    pub resizing_to: Option<Resources>,
    /// Its allocation was released while it ran.
    pub released: bool,
}

static NO_DETAILS: Details = Details {
    labels: Labels::new(),
    owner: None,
    resources_used: Resources::new(),
    server: None,
    claim: None,
    moving: None,
    resizing_to: None,
    released: false,
};

impl Workload {
    pub fn new(name: Name, shape: Arc<Shape>, status: Status) -> Self {
        Self { name, queue: DEFAULT, shape, status, allocation: None, expires_at: None, details: None }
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub state: Name,
    pub address: Option<Name>,
    pub ports: Vec<Port>,
    pub deleting: bool,
}

impl Server {
    pub fn is_ready(&self) -> bool {
        self.state.eq_ignore_ascii_case("Ready")
    }

    pub fn is_allocated(&self) -> bool {
        self.state.eq_ignore_ascii_case("Allocated")
    }
}

/// One entry of a server's `ports`, as the JSON text that its executor sent. The service only hands it on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port(pub Name);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub id: Name,
    pub expires_at: Option<Time>,
    /// A report has said Allocated, so the next one that says Ready ends the claim.
    pub confirmed: bool,
}

/// An evacuation's move that no report has confirmed, with what is needed to cancel it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The node that it leaves. `None` if only a mirror's secondary moves.
    pub from: Option<Name>,
    pub former_secondary: Option<Name>,
    pub former_status: Status,
}

/// A workload with its place and its plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub workload: Arc<Workload>,
    pub node: Name,
    pub failover: Option<Name>,
    pub cover: Cover,
}

impl Placed {
    /// Whether the promise holds for it. Room is held for one that is in doubt, but nothing is promised.
    pub fn is_covered(&self) -> bool {
        self.cover == Cover::Covered && !self.workload.shape.is_in_doubt()
    }
    /// A workload whose cover is still to be worked out. For `restart` workloads `failover` is a hint.
    pub fn unplanned(workload: Arc<Workload>, node: Name, failover: Option<Name>) -> Self {
        Self { workload, node, failover, cover: Cover::Uncovered(Gap::Unknown) }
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
