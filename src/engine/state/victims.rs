//! Which workloads give way on a node. A scheduler's preemption, a placement's and a failover's all choose this way.

use std::cmp::Reverse;

use super::{NodeId, State, WorkloadId};
use crate::model::{Name, Time};

/// Those that sort first are the last to give way: the highest priority, and then the oldest.
pub type Importance<'a> = (Reverse<i32>, Time, Option<&'a Name>, &'a Name);

impl State {
    pub fn importance(&self, id: WorkloadId) -> Importance<'_> {
        let record = &self.workload(id).record;
        (Reverse(record.shape.priority), record.details().born, record.allocation.as_ref(), &record.name)
    }

    /// Those on a node that can be evicted, or already have been.
    pub fn preemptible_on(&self, node: NodeId) -> impl Iterator<Item = WorkloadId> {
        self.node(node).residents.iter().copied().filter(|id| self.workload(*id).need.shape.preemptible)
    }

    /// Takes all candidates away, and puts back as many as keep `passes` true, the most important first. Those that are
    /// stopping anyway come last. `None` if it fails even without all of them. Nothing changes.
    pub fn fewest_victims(
        &mut self,
        mut candidates: Vec<WorkloadId>,
        passes: impl Fn(&Self) -> bool,
    ) -> Option<Vec<WorkloadId>> {
        let is_going = |id: &WorkloadId| self.workload(*id).record.details().released;
        candidates.sort_by(|a, b| (is_going(a), self.importance(*a)).cmp(&(is_going(b), self.importance(*b))));
        let start = self.mark();
        let mut entries = Vec::from_iter(candidates.iter().map(|id| (*id, self.workload(*id).clone())));
        candidates.iter().for_each(|id| self.replace(*id, None));
        let victims = passes(self).then(|| {
            entries.retain(|(_, entry)| {
                let mark = self.mark();
                self.create(entry.clone());
                !passes(self) && {
                    self.roll_back(mark);
                    true
                }
            });
            entries.iter().map(|(id, _)| *id).collect()
        });
        self.roll_back(start);
        victims
    }
}
