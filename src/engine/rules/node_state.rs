//! A cordoned or offline node takes nothing, not even a failover.

use super::{About, Assumptions, Check};
use crate::model::{Node, NodeState, Rules};

pub struct Ready;

impl Check for Ready {
    fn about(&self) -> About {
        About {
            name: "state",
            node_is: "cordoned or offline",
            nodes_do: ["is not ready", "are not ready"],
            remedy: "bring a node back into service, or add one",
            assumptions: Assumptions::ALL,
        }
    }

    fn allows_node(&self, _: &Rules, node: &Node) -> bool {
        node.state == NodeState::Ready
    }
}
