//! Each `NoSchedule` or `NoExecute` taint of a node needs a toleration.

use super::{About, Assumptions, Check};
use crate::model::{Node, Rules, Taint, TaintEffect, Toleration};

pub struct Tolerated;

impl Check for Tolerated {
    fn about(&self) -> About {
        let nodes_do = ["has a taint that it does not tolerate", "have a taint that it does not tolerate"];
        About { name: "taint", node_is: "tainted against it", nodes_do, assumptions: Assumptions::ALL }
    }

    fn allows_node(&self, rules: &Rules, node: &Node) -> bool {
        let mut binding = node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        binding.all(|taint| rules.tolerations.iter().any(|toleration| tolerates(toleration, taint)))
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.key.is_empty() || toleration.key == taint.key)
        && toleration.effect.is_none_or(|effect| effect == taint.effect)
        && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
}
