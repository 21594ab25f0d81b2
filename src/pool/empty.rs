//! Whether a request could ever fit: the same cluster with nothing running, and every node in service.

use std::sync::Arc;

use super::{ClusterState, Context, Pool};
use crate::{
    engine::Cluster,
    model::{AllocationRequest, Node, NodeRecord, NodeState, Policy, Strategy, WhenDegraded},
};

fn in_service(record: &NodeRecord) -> Arc<Node> {
    match record.reported.state {
        NodeState::Ready => record.reported.clone(),
        _ => Arc::new(Node { state: NodeState::Ready, ..Node::clone(&record.reported) }),
    }
}

impl ClusterState {
    /// The empty cluster is made at the first refusal, and from then on follows the nodes.
    pub(super) fn update_empty(&mut self, record: &NodeRecord) {
        if let Some(empty) = &mut self.empty {
            empty.put_node(in_service(record));
            empty.take_changes();
        }
    }

    /// Only where that is proved. What needs other workloads beside it may fit once they run.
    pub(super) fn can_never_hold(&mut self, request: &AllocationRequest, context: &Context) -> bool {
        if request.workloads.iter().any(|it| !it.workload.shape.scheduling().affinity.is_empty()) {
            return false;
        }
        let members = self.members(request, context);
        let empty = self.empty.get_or_insert_with(|| {
            let mut empty =
                Cluster::new(Policy { when_degraded: WhenDegraded::NoWorse, ..self.engine.policy().clone() });
            self.records.values().for_each(|record| empty.put_node(in_service(record)));
            empty.take_changes();
            Box::new(empty)
        });
        empty.heed(if request.dry_run { context.interrupt.clone() } else { Default::default() });
        let mark = empty.mark();
        let refusal = match request.ignore_failover {
            true => empty.place_in_emergency(&members, Strategy::Balanced).err(),
            false => empty.place(&members, Strategy::Balanced).err(),
        };
        empty.roll_back(mark);
        empty.heed(Default::default());
        empty.take_changes();
        refusal.is_some_and(|refusal| refusal.proven)
    }
}

impl Pool {
    pub(super) fn can_never_hold(&mut self, request: &AllocationRequest, context: &Context) -> bool {
        let names = self.candidates(request, &context.sight).unwrap_or_default();
        names.iter().all(|name| self.clusters.get_mut(name).is_none_or(|it| it.can_never_hold(request, context)))
    }
}
