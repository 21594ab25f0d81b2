//! What the edits since the last settling may have broken or opened up.

use std::cmp::Reverse;

use super::{NodeId, State, WorkloadId, census::Disturbance};
use crate::model::Cover;

#[derive(Clone, Default)]
pub struct Doubts {
    /// Each with whether it had room on a failover node.
    workloads: Vec<(WorkloadId, bool)>,
    pub nodes: Vec<NodeId>,
    pub hints: Vec<(WorkloadId, NodeId)>,
    pub room_appeared: bool,
    pub node_opened: bool,
    pub(super) disturbances: Vec<Disturbance>,
    pub(super) has_new_layouts: bool,
}

/// A round over the uncovered workloads, which later writes carry on if a budget cuts it short.
#[derive(Clone, Copy, Default)]
pub struct Retry {
    pub next: WorkloadId,
    pub left: usize,
}

impl State {
    /// Has the next settling check every workload's cover, for state that cannot be trusted.
    pub fn doubt_all(&mut self) {
        let ids: Vec<_> = self.workload_ids.values().copied().collect();
        ids.into_iter().for_each(|id| self.doubt_workload(id));
        self.note_room();
    }

    pub fn doubt_workload(&mut self, id: WorkloadId) {
        let entry = self.workload(id);
        let (had_room, node, failover) =
            (matches!(entry.cover, Cover::Covered | Cover::DISPLACED), entry.node, entry.failover);
        self.doubts.workloads.push((id, had_room));
        self.doubt_nodes([node].into_iter().chain(failover));
    }

    pub fn doubt_nodes(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        self.doubts.nodes.extend(nodes);
    }

    pub fn note_room(&mut self) {
        self.doubts.room_appeared = true;
    }

    /// Asks that a `restart` workload that already has a record fail over to this node, if that holds.
    pub fn suggest_failover(&mut self, workload: &str, node: &str) {
        self.doubts.hints.extend(self.find_workload(workload).zip(self.find_node(node)));
    }

    /// Each that is still here, once and in order.
    pub fn take_doubted_workloads(&mut self) -> Vec<(WorkloadId, bool)> {
        let mut doubted = std::mem::take(&mut self.doubts.workloads);
        doubted.retain(|(id, _)| self.workloads.get(id.index()).is_some_and(Option::is_some));
        doubted.sort_unstable_by_key(|(id, had_room)| (*id, Reverse(*had_room)));
        doubted.dedup_by_key(|(id, _)| *id);
        doubted
    }

    pub fn take_doubts(&mut self) -> Doubts {
        let mut doubts = std::mem::take(&mut self.doubts);
        // These are taken as they are dealt with.
        self.doubts.disturbances = std::mem::take(&mut doubts.disturbances);
        doubts.hints.retain(|(id, _)| self.workloads[id.index()].is_some());
        doubts
    }

    pub fn retry(&self) -> Retry {
        self.retry
    }

    pub fn set_retry(&mut self, retry: Retry) {
        self.retry = retry;
    }

    /// Says whether some uncovered workloads have not been tried since room last appeared.
    pub fn set_retry_pending(&mut self, pending: bool) {
        self.retry.left = if pending { self.uncovered.len().max(1) } else { 0 };
    }
}
