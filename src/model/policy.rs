use super::{Name, Resources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub failure_domain: FailureDomain,
    pub strategy: Strategy,
    /// Ratios by which capacity is multiplied for fitting.
    pub overcommit: Resources,
    /// Resources that may be oversubscribed during a failover.
    pub soft_on_failover: Vec<Name>,
    pub when_degraded: WhenDegraded,
    /// Zero is never.
    pub stale_after_seconds: u32,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            failure_domain: FailureDomain::Node,
            strategy: Strategy::Balanced,
            overcommit: Resources::new(),
            soft_on_failover: Vec::new(),
            when_degraded: WhenDegraded::NoWorse,
            stale_after_seconds: 600,
        }
    }
}

/// What is lost at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FailureDomain {
    /// Nothing is checked.
    None,
    Node,
    /// All nodes that share this label's value. A node without the label is a domain of its own.
    Label(Name),
}

impl FailureDomain {
    pub fn named(name: &str) -> Self {
        match name {
            _ if name.eq_ignore_ascii_case("none") => Self::None,
            _ if name.eq_ignore_ascii_case("node") => Self::Node,
            label => Self::Label(label.into()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::None => "none",
            Self::Node => "node",
            Self::Label(label) => label,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Balanced,
    Packed,
    Distributed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenDegraded {
    /// Placements go on, as long as they cost no workload its cover.
    NoWorse,
    /// A group with an uncovered workload takes nothing.
    Refuse,
}
