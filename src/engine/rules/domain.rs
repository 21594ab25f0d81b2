//! A failover node must outlive the loss of its workload's domain.

use super::{About, Assumptions, Check, NodeId, State, WorkloadId};

pub struct OtherDomain;

impl Check for OtherDomain {
    fn about(&self) -> About {
        About {
            name: "no_other_domain",
            node_is: "in the same failure domain",
            nodes_do: ["shares its domain", "share its domain"],
            remedy: "add a node in another failure domain",
            assumptions: Assumptions::ALL,
        }
    }

    fn allows_pair(&self, state: &State, id: WorkloadId, failover: NodeId) -> bool {
        !state.takes(state.loss_of(id), failover)
    }
}
