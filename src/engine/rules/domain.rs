//! A failover node must outlive the loss of its workload's domain.

use super::{Assumptions, Check, NodeEntry, Words};

pub struct OtherDomain;

impl Check for OtherDomain {
    fn words(&self) -> Words {
        Words {
            name: "no_other_domain",
            node_is: "in the same failure domain",
            nodes_do: ["shares its domain", "share its domain"],
        }
    }

    fn assumptions(&self) -> Assumptions {
        Assumptions::ALL
    }

    fn allows_pair(&self, home: &NodeEntry, failover: &NodeEntry) -> bool {
        home.domain != failover.domain
    }
}
