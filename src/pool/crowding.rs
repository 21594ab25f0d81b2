//! Finds another node for a kept workload whose room to start or to grow has gone for good. A report is the truth, so a migration that
//! lands after it was cancelled can take room that has been promised since.

use std::sync::Arc;

use super::{Error, Pool};
use crate::{
    engine::{Care, Effort, Shift},
    model::{Name, Placed, Recovery, Status, Time},
};

/// A cluster that has no room anywhere must not pay for a refusal per workload at every report.
const MOST_REFUSALS: usize = 16;

impl Pool {
    /// Returns a warning for each that it moves. Like a failover, it may use the reserve.
    pub(super) fn rehouse(&mut self, cluster: &Name, nodes: &[Name], now: Time) -> Result<Vec<String>, Error> {
        let (mut warnings, mut refused) = (Vec::new(), Vec::new());
        for node in nodes {
            while refused.len() < MOST_REFUSALS {
                let stuck = self.cluster(cluster)?.crowded_out(node);
                let movable = stuck.filter(|it| can_go(it) && !refused.contains(&it.workload.name));
                let Some(placed) = movable.min_by_key(|it| it.workload.status == Status::Running) else { break };
                let workload = Arc::new(self.departing(cluster, &placed, None, warnings.len()));
                let (name, state) = (workload.name.clone(), self.cluster_mut(cluster)?);
                let (shift, strategy) = (Shift { workload, to: None, secondary: None }, state.engine.policy().strategy);
                if [Care::Checked, Care::Blind].into_iter().all(|it| state.engine.shift(&shift, strategy, it).is_err())
                {
                    refused.push(name);
                    continue;
                }
                let to = state.workload(&name)?.node;
                warnings.push(format!("{node} no longer has room for {name}, which goes to {to}"));
                let stays_charged = placed.workload.status == Status::Running;
                self.leave_behind(cluster, &[placed], stays_charged, now)?;
                self.cluster_mut(cluster)?.engine.settle(Effort::Thorough);
            }
        }
        Ok(warnings)
    }
}

/// Whether it is kept, waits to start or to grow, and has no data that binds it to its node.
fn can_go(placed @ Placed { workload, .. }: &Placed) -> bool {
    let (shape, details) = (&workload.shape, workload.details());
    let is_bound = match shape.recovery {
        Recovery::Restart => false,
        Recovery::Mirrored => true,
        Recovery::None => !shape.preemptible && placed.source().is_none(),
    };
    let is_growing = details.resizing_to.as_ref().is_some_and(|size| shape.resources.less(size).is_zero());
    details.is_kept && !is_bound && (workload.status == Status::Reserved || is_growing)
}
