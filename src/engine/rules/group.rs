//! Workloads fail over only inside their node's group.

use super::{About, Assumptions, Check, NodeId, State, WorkloadId};

pub struct SameGroup;

impl Check for SameGroup {
    fn about(&self) -> About {
        About {
            name: "no_other_domain",
            node_is: "in another group",
            nodes_do: ["is in another group", "are in another group"],
            remedy: "add a node to its group",
            assumptions: Assumptions::ALL,
        }
    }

    fn allows_pair(&self, state: &State, id: WorkloadId, failover: NodeId) -> bool {
        state.home(id).facts.group == state.node(failover).facts.group
    }
}
