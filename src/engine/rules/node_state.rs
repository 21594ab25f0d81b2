//! A cordoned or offline node takes nothing, not even a failover.

use super::{Assumptions, Check, Words};
use crate::model::{Node, NodeState, Rules};

pub struct Ready;

impl Check for Ready {
    fn words(&self) -> Words {
        Words { name: "state", node_is: "cordoned or offline", nodes_do: ["is not ready", "are not ready"] }
    }

    fn assumptions(&self) -> Assumptions {
        Assumptions::ALL
    }

    fn allows_node(&self, _: &Rules, node: &Node) -> bool {
        node.state == NodeState::Ready
    }
}
