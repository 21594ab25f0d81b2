//! Two workloads with the same entry never share a value of its label, or without one, a node.

use super::{About, Assumptions, Check, SeatKind};
use crate::model::{Rule, Shape};

pub struct Apart;

impl Check for Apart {
    fn about(&self) -> About {
        About {
            name: "anti_affinity",
            node_is: "barred by anti-affinity",
            nodes_do: ["would break its anti-affinity"; 2],
            remedy: "add a node, rack or zone that has none of the workloads that it avoids",
            assumptions: Assumptions { cached: false, ..Assumptions::ALL },
        }
    }

    fn binds(&self, shape: &Shape) -> bool {
        !shape.anti_affinity.is_empty()
    }

    fn seats(&self, shape: &Shape) -> Vec<SeatKind> {
        let entries = shape.anti_affinity.iter();
        entries.map(|it| SeatKind::new(Rule::AntiAffinity, &it.key, it.topology_key.clone())).collect()
    }
}
