//! Workloads fail over only inside their node's group.

use super::{About, Assumptions, Check, NodeEntry};

pub struct SameGroup;

impl Check for SameGroup {
    fn about(&self) -> About {
        About {
            name: "no_other_domain",
            node_is: "in another group",
            nodes_do: ["is in another group", "are in another group"],
            assumptions: Assumptions::ALL,
        }
    }

    fn allows_pair(&self, home: &NodeEntry, failover: &NodeEntry) -> bool {
        home.facts.group == failover.facts.group
    }
}
