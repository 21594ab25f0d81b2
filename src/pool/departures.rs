//! What a workload leaves behind when it is sent to another node, called back, released or evicted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Error, Pool};
use crate::model::{Move, Name, Placed, Recovery, Status, Stray, Time, Unheard, Workload};

impl Pool {
    /// The workload's record once it is on its way to `to`, which `None` leaves open. `index` is the move's place in
    /// its request.
    pub(super) fn departing(&self, cluster: &Name, placed: &Placed, to: Option<&Name>, index: usize) -> Workload {
        let mut workload = Workload::clone(&placed.workload);
        // It was never told to start, and what runs there under its name must not follow it.
        if self.clusters[cluster].awaits_namesake(placed) {
            return workload;
        }
        let secondary = placed.failover.clone().filter(|_| workload.shape.recovery == Recovery::Mirrored);
        let own = Move::new(Some(placed.node.clone()), secondary, workload.status);
        // A workload that moves on before it has arrived still comes from where it last ran.
        let has_run_on = |from: &Name| self.clusters[cluster].runs_stray(from, &workload.name);
        let counts = |first: &Move| first.from.as_ref().is_some_and(|from| !first.is_return || has_run_on(from));
        let mut moving = match workload.details().moving.clone().filter(counts) {
            Some(first) if first.from.as_ref() == to => Move { former_status: first.former_status, ..own },
            first => first.unwrap_or(own),
        };
        (moving.turn, moving.is_return) = ((self.revision + 1, index as u32), false);
        moving.is_cold |= moving.from.as_ref().is_some_and(|from| self.clusters[cluster].is_offline(from));
        workload.edit_details(|details| details.moving = Some(moving));
        workload.status = Status::Reserved;
        workload
    }

    /// Notes the copies that workloads may have left, given as they were before their moves. Room on a node that stays
    /// `in_service` is held for them, but not from plans.
    pub(super) fn leave_behind(
        &mut self,
        cluster: &Name,
        moved: &[Placed],
        in_service: bool,
        now: Time,
    ) -> Result<(), Error> {
        let mut strays = BTreeMap::<&Name, Vec<Stray>>::new();
        for placed @ Placed { workload, node, .. } in moved {
            let state = self.cluster(cluster)?;
            if state.awaits_namesake(placed) {
                continue;
            }
            let (is_running, is_offline) = (workload.status == Status::Running, state.is_offline(node));
            let now_placed = state.workload(&workload.name)?;
            if is_running || (in_service && !is_offline && placed.source().is_none()) {
                let mut resources = workload.shape.resources.clone();
                // A mirror that swaps leaves its replica where it was.
                let stays = |name: &Name| {
                    in_service && now_placed.failover.as_ref() == Some(node) && workload.shape.replicates(name)
                };
                resources.retain(|name, _| !stays(name));
                let (name, devices, is_leaving) =
                    (workload.name.clone(), placed.devices.clone(), in_service && !is_offline);
                strays.entry(node).or_default().push(Stray { name, resources, takeover: None, devices, is_leaving });
            }
            // Its new destination may be waiting for room that waits, in turn, for it to leave.
            let may_deadlock = placed.source().is_some() && state.engine.is_overfull(&now_placed.node);
            // A copy there is the real one only if the workload was being migrated from there.
            let was_sent_from = |node| {
                placed.source() == Some(node) && workload.details().moving.as_ref().is_some_and(|it| !it.is_cold)
            };
            let meets_leftover = workload.details().is_kept
                && !is_running
                && state.stray(&now_placed.node, &workload.name).is_some()
                && !was_sent_from(&now_placed.node)
                && !now_placed.source().is_some_and(|source| state.runs_stray(source, &workload.name));
            if may_deadlock || meets_leftover {
                self.make_cold(cluster, &workload.name)?;
            }
            if !is_running || is_offline {
                self.call_off(cluster, placed, None, false, now)?;
            }
        }
        strays.into_iter().try_for_each(|(node, new)| {
            self.edit_node(cluster, node, |record| {
                let names: BTreeSet<_> = new.iter().map(|stray| stray.name.clone()).collect();
                record.strays.retain(|stray| !names.contains(&stray.name));
                record.strays.extend(new);
            })
        })
    }

    pub(super) fn make_cold(&mut self, cluster: &Name, workload: &Name) -> Result<(), Error> {
        let engine = &mut self.cluster_mut(cluster)?.engine;
        let Some(placed) = engine.workload(workload).filter(|placed| placed.source().is_some()) else { return Ok(()) };
        let workload = placed.workload.with_details(|it| it.moving.iter_mut().for_each(|moving| moving.is_cold = true));
        Ok(engine.put_workload(Placed { workload, ..placed })?)
    }

    /// The workload's node is no longer to run it, and may have started it. Nor is the source of its move to send it
    /// there. A queue says that it was released from there.
    pub(super) fn call_off(
        &mut self,
        cluster: &Name,
        placed: &Placed,
        queue: Option<&Name>,
        is_evicted: bool,
        now: Time,
    ) -> Result<(), Error> {
        let (name, state) = (&placed.workload.name, self.cluster(cluster)?);
        let (resources, is_unstarted) = (placed.workload.shape.resources.clone(), state.awaits_namesake(placed));
        let copy = Unheard { resources, devices: placed.devices.clone(), may_send: false, is_evicted };
        if let Some(source) = placed.source().filter(|source| state.records.contains_key(*source)) {
            let may_send =
                !state.is_offline(source) && placed.workload.details().moving.as_ref().is_some_and(|it| !it.is_cold);
            let known = state.withdrawals.get(source, name).and_then(|it| it.unheard.as_ref()).map(|it| &it.devices);
            let devices = state.stray(source, name).map(|stray| &stray.devices).or(known).cloned().unwrap_or_default();
            let sent = may_send.then(|| Unheard { devices, may_send, ..copy.clone() });
            if may_send || queue.is_some() {
                self.withdraw(cluster, (source, name), queue, sent, now)?;
            }
        }
        if is_unstarted { Ok(()) } else { self.withdraw(cluster, (&placed.node, name), queue, Some(copy), now) }
    }

    /// A moving workload as it is without its move. One that `is_ending` is charged for any copy at its source.
    pub(super) fn move_back(
        &mut self,
        cluster: &Name,
        placed: &Placed,
        is_ending: bool,
        now: Time,
    ) -> Result<Placed, Error> {
        let state = self.cluster(cluster)?;
        let mut workload = Workload::clone(&placed.workload);
        let Some(moving) = workload.details().moving.clone() else { return Ok(placed.clone()) };
        let home = moving.from.clone().unwrap_or_else(|| placed.node.clone());
        let stray = moving.from.as_ref().and_then(|from| state.stray(from, &workload.name));
        // A late report of a released namesake leaves a stray too. Only a kept workload waits for those to be gone.
        let is_own = is_ending || workload.details().is_kept || moving.former_status == Status::Running;
        let runs_at_home = stray.is_some() && is_own;
        workload.status = if runs_at_home { Status::Running } else { moving.former_status };
        if let Some(stray) = stray {
            workload.shape = workload.shape.with_resources(workload.shape.resources.union_max(&stray.resources));
        }
        // One that no report has shown may have been started at its destination, so it moves back from there.
        let way_back = (home != placed.node && !runs_at_home).then(|| Move {
            turn: (self.revision + 1, 0),
            is_return: true,
            ..Move::new(Some(placed.node.clone()), None, Status::Reserved)
        });
        workload.edit_details(|details| details.moving = way_back);
        let candidates = match workload.shape.recovery {
            Recovery::Mirrored => [moving.former_secondary, placed.failover.clone()],
            _ => [Some(placed.node.clone()), None],
        };
        let failover =
            candidates.into_iter().flatten().find(|other| *other != home && state.records.contains_key(other));
        let unheard = state.withdrawals.get(&home, &workload.name).and_then(|it| Some(&it.unheard.as_ref()?.devices));
        let devices = stray.map(|it| &it.devices).or(unheard).or((home == placed.node).then_some(&placed.devices));
        let devices = devices.cloned().unwrap_or_default();
        if home != placed.node {
            self.call_off(cluster, placed, None, false, now)?;
        }
        Ok(Placed { devices, ..Placed::unplanned(Arc::new(workload), home, failover) })
    }

    /// Those of these workloads that have been moved back are no longer strays at their source.
    pub(super) fn drop_returned_strays(&mut self, cluster: &Name, moved: &[Placed]) -> Result<(), Error> {
        for source in moved.iter().filter_map(Placed::source).collect::<BTreeSet<_>>() {
            let state = self.cluster(cluster)?;
            let Ok(record) = state.record(source) else { continue };
            let is_back = |stray: &&Stray| state.engine.workload(&stray.name).is_some_and(|it| it.node == *source);
            let strays = record.strays.iter().filter(|stray| !is_back(stray)).cloned().collect();
            self.edit_node(cluster, source, |record| record.strays = strays)?;
        }
        Ok(())
    }

    /// Frees reserved workloads at once. A running one stays charged until a report drops it, unless its node is offline.
    pub(super) fn let_go(
        &mut self,
        cluster: &Name,
        workloads: &[Placed],
        is_evicted: bool,
        now: Time,
    ) -> Result<(), Error> {
        for placed @ Placed { workload, node, .. } in workloads {
            let state = self.cluster(cluster)?;
            let running = match workload.status {
                Status::Running => Some(placed.clone()).filter(|_| !state.is_offline(node)),
                Status::Reserved if placed.source().is_some_and(|source| state.runs_stray(source, &workload.name)) => {
                    Some(self.move_back(cluster, placed, true, now)?)
                }
                Status::Reserved => None,
            };
            let engine = &mut self.cluster_mut(cluster)?.engine;
            let Some(running) = running else {
                engine.remove_workload(&workload.name);
                self.call_off(cluster, placed, Some(&workload.queue), is_evicted, now)?;
                continue;
            };
            let workload =
                running.workload.with_details(|it| (it.released, it.evicted) = (true, it.evicted || is_evicted));
            engine.put_workload(Placed { workload, ..running })?;
        }
        self.drop_returned_strays(cluster, workloads)?;
        self.withdraw_copies(cluster, workloads, now)
    }
}
