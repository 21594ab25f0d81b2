//! Each `NoSchedule` or `NoExecute` taint of a node needs a toleration.

use super::{About, Assumptions, Check};
use crate::model::{Node, Rules};

pub struct Tolerated;

impl Check for Tolerated {
    fn about(&self) -> About {
        let nodes_do = ["has a taint that it does not tolerate", "have a taint that it does not tolerate"];
        let remedy = "add a node without the taint in another domain, or tolerate the taint";
        About { name: "taint", node_is: "tainted against it", nodes_do, remedy, assumptions: Assumptions::ALL }
    }

    fn allows_node(&self, rules: &Rules, node: &Node) -> bool {
        rules.tolerates(&node.taints)
    }
}
