//! Two workloads on one node never bind the same port and protocol.

use super::{About, Assumptions, Check, SeatKind};
use crate::model::{Rule, Shape};

pub struct Unbound;

impl Check for Unbound {
    fn about(&self) -> About {
        About {
            name: "port",
            node_is: "using its host port",
            nodes_do: ["has its host port in use", "have its host port in use"],
            remedy: "add a node on which the port is free, or run one replica fewer",
            assumptions: Assumptions { cached: false, ..Assumptions::ALL },
        }
    }

    fn binds(&self, shape: &Shape) -> bool {
        !shape.scheduling().host_ports.is_empty()
    }

    fn seats(&self, shape: &Shape) -> Vec<SeatKind> {
        shape.scheduling().host_ports.iter().map(|port| SeatKind::new(Rule::Port, port, None)).collect()
    }
}
