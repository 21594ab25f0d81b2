//! An operator's direct changes: policy, queues, resizing and forgetting.

use std::sync::Arc;

use super::{Error, Pool, Sight, size::Growth};
use crate::{
    engine::Effort,
    model::{Effect, Name, Placed, Policy, QueueSettings, Resources, Status, Time, Weight, Workload, limits},
};

impl super::ClusterState {
    /// The size that a workload is to have, or what is wrong with it.
    pub(super) fn resized(&self, workload: &Workload, changes: &Resources) -> Result<Resources, String> {
        self.check_devices(changes).map_err(|(_, detail)| detail)?;
        let mut size = workload.details().resizing_to.as_ref().unwrap_or(&workload.shape.resources).clone();
        changes.iter().for_each(|(resource, amount)| size.insert(resource.clone(), *amount));
        if size.len() > limits::RESOURCE_NAMES {
            return Err(format!("a workload names at most {} resources", limits::RESOURCE_NAMES));
        }
        Ok(size)
    }
}

impl Pool {
    pub fn set_policy(&mut self, cluster: &Name, policy: &Policy, now: Time) -> Result<u64, Error> {
        self.cluster(cluster)?;
        self.set_cluster(cluster, Arc::new(policy.clone()));
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// Withdraws all cover that does not hold, and covers again what can be covered.
    pub fn review_cover(&mut self, cluster: &Name, now: Time) -> Result<u64, Error> {
        self.cluster_mut(cluster)?.engine.doubt_all();
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    pub fn delete_cluster(&mut self, cluster: &Name, now: Time) -> Result<u64, Error> {
        self.remove_cluster(cluster, Some(now))?;
        self.drop_waiters_of(cluster, now);
        Ok(self.advance(now))
    }

    pub fn forget_workload(&mut self, cluster: &Name, workload: &str, now: Time) -> Result<u64, Error> {
        let state = self.cluster_mut(cluster)?;
        state.workload(workload)?;
        state.engine.remove_workload(workload);
        self.settle_and_commit(cluster, Effort::Brief, now)
    }

    /// Forgets a node's workloads and keeps its baseline.
    pub fn clear_node(&mut self, cluster: &Name, node: &str, now: Time) -> Result<u64, Error> {
        self.edit_node(cluster, node, |record| record.strays.clear())?;
        let engine = &mut self.cluster_mut(cluster)?.engine;
        let residents: Vec<_> = engine.workloads_on(node).collect();
        residents.iter().for_each(|placed| engine.remove_workload(&placed.workload.name));
        self.settle_and_commit(cluster, Effort::Thorough, now)
    }

    /// Resources that `changes` leaves out keep their values.
    pub fn resize(
        &mut self,
        cluster: &Name,
        name: &str,
        changes: &Resources,
        sight: &Sight,
        now: Time,
    ) -> Result<u64, Error> {
        let placed = sight.workload(self.cluster(cluster)?, name)?;
        self.resize_placed(cluster, placed, changes, now).map_err(|error| sight.redact(&self.clusters[cluster], error))
    }

    fn resize_placed(&mut self, cluster: &Name, placed: Placed, changes: &Resources, now: Time) -> Result<u64, Error> {
        let state = self.cluster(cluster)?;
        let charged = &placed.workload.shape.resources;
        let size = state.resized(&placed.workload, changes).map_err(|detail| Error::invalid("resources", detail))?;

        let mut workload = Workload::clone(&placed.workload);
        let is_listed_on = |node: &Name| state.stray(node, &placed.workload.name).is_some();
        let is_moving = workload.details().moving.as_ref().is_some_and(|moving| {
            moving.former_status == Status::Running || moving.from.as_ref().is_some_and(is_listed_on)
        });
        // A reserved one may have been started already, and a report of its former size may be on its way.
        if (workload.status == Status::Running
            || is_moving
            || workload.details().is_kept
            || !size.less(charged).is_zero())
            && (size != *charged || workload.details().resizing_to.is_some())
        {
            workload.shape = workload.shape.with_resources(charged.union_max(&size));
            workload.edit_details(|details| details.resizing_to = Some(size));
        } else {
            workload.shape = workload.shape.with_resources(size);
        }
        let weight = workload.weight() as isize - placed.workload.weight() as isize;
        state.check_growth(Growth { weight, ..Growth::default() })?;
        let growth = workload.shape.resources.less(charged);
        if growth.is_zero() {
            self.cluster_mut(cluster)?.engine.put_workload(Placed { workload: Arc::new(workload), ..placed })?;
        } else {
            state.require_fresh(now)?;
            self.queues.check_quota([(&workload.queue, &growth)].into_iter())?;
            let state = self.cluster_mut(cluster)?;
            let kept = state.gathering.as_ref().map(|gathering| gathering.room.clone()).unwrap_or_default();
            state.engine.keep_room(&kept, 1);
            let outcome = state.engine.resize(Arc::new(workload));
            state.engine.keep_room(&kept, -1);
            outcome.map_err(|refusal| crate::engine::Refusal { is_behind_others: !kept.is_empty(), ..refusal })?;
        }
        self.settle_and_commit(cluster, Effort::Brief, now)
    }

    /// Lowering a limit below what is in use evicts nothing.
    pub fn put_queue(&mut self, name: &Name, settings: &QueueSettings, now: Time) -> Result<u64, Error> {
        if let Some(parent) = &settings.parent {
            self.queues.check_parent(name, parent)?;
        }
        self.queues.check_room(name)?;
        Ok(self.configure_queue(name, Some(settings.clone()), now))
    }

    /// Removes a queue's settings. Its workloads stay, in a queue without limits.
    pub fn delete_queue(&mut self, name: &Name, now: Time) -> Result<u64, Error> {
        let queue = self.queues.get(name).ok_or_else(|| Error::unknown("queue", name))?;
        if let Some(child) = queue.children.first() {
            return Err(Error::HasChildren { queue: name.clone(), child: child.clone() });
        }
        Ok(self.configure_queue(name, None, now))
    }

    fn configure_queue(&mut self, name: &Name, settings: Option<QueueSettings>, now: Time) -> u64 {
        let former = self.queues.get(name).and_then(|queue| queue.settings.clone());
        self.configure(name, settings.clone());
        let effect = |settings| Effect::Queue { name: name.clone(), settings };
        self.record(effect(settings), effect(former));
        self.advance(now)
    }

    pub(super) fn settle_and_commit(&mut self, cluster: &Name, effort: Effort, now: Time) -> Result<u64, Error> {
        self.cluster_mut(cluster)?.engine.settle(effort);
        self.commit(cluster, now)
    }
}
