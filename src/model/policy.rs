use super::{Name, Resources};

#[derive(Clone, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Policy {
    #[default(FailureDomain::Node)]
    pub failure_domain: FailureDomain,
    #[default(Strategy::Balanced)]
    pub strategy: Strategy,
    /// Ratios by which capacity is multiplied for fitting.
    pub overcommit: Resources,
    /// Resources that may be oversubscribed during a failover.
    pub soft_on_failover: Vec<Name>,
    #[default(WhenDegraded::NoWorse)]
    pub when_degraded: WhenDegraded,
    /// Zero is never.
    #[default(600)]
    pub stale_after_seconds: u32,
    /// `None` is as long as for the cluster.
    pub node_stale_after_seconds: Option<u32>,
    pub auto_failover: bool,
    #[default(1)]
    pub max_auto_failover_domains: u32,
    /// How many domains may be lost together.
    #[default(1)]
    pub failures: u32,
    /// Patterns for the resources that come in whole units.
    #[default(vec!["gpu".into(), "*/gpu".into()])]
    pub devices: Vec<Name>,
}

impl Policy {
    /// How long a node may go unlisted, in milliseconds. `None` is for ever.
    pub fn longest_silence(&self) -> Option<super::Time> {
        super::deadline(0, self.node_stale_after_seconds.unwrap_or(self.stale_after_seconds))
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
