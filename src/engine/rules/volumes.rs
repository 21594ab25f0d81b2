//! A node must be able to reach each of the workload's volumes.

use super::{About, Assumptions, Check};
use crate::model::{Node, Rules};

pub struct Reachable;

impl Check for Reachable {
    fn about(&self) -> About {
        About {
            name: "volume",
            node_is: "out of reach of its volume",
            nodes_do: ["cannot reach its volumes"; 2],
            remedy: "use storage that other nodes reach, or replicate it and let its owner accept the loss of a replica",
            assumptions: Assumptions::ALL,
        }
    }

    fn allows_node(&self, rules: &Rules, node: &Node) -> bool {
        rules.volumes.iter().all(|terms| node.labels.meet(terms))
    }
}
