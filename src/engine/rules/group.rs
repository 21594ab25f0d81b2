//! Workloads fail over only inside their node's group.

use super::{Assumptions, Check, NodeEntry, Words};

pub struct SameGroup;

impl Check for SameGroup {
    fn words(&self) -> Words {
        Words {
            name: "no_other_domain",
            node_is: "in another group",
            nodes_do: ["is in another group", "are in another group"],
        }
    }

    fn assumptions(&self) -> Assumptions {
        Assumptions::ALL
    }

    fn allows_pair(&self, home: &NodeEntry, failover: &NodeEntry) -> bool {
        home.facts.group == failover.facts.group
    }
}
