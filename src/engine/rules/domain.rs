//! A failover node must outlive the loss of its workload's domain.

use super::{About, Assumptions, Check, NodeEntry};

pub struct OtherDomain;

impl Check for OtherDomain {
    fn about(&self) -> About {
        About {
            name: "no_other_domain",
            node_is: "in the same failure domain",
            nodes_do: ["shares its domain", "share its domain"],
            assumptions: Assumptions::ALL,
        }
    }

    fn allows_pair(&self, home: &NodeEntry, failover: &NodeEntry) -> bool {
        home.domain != failover.domain
    }
}
