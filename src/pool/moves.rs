//! Moves that a caller asks for, checked like placements.

use std::{collections::BTreeMap, sync::Arc};

use super::{Conditions, Context, Error, Pool};
use crate::{
    engine::{Effort, Shift},
    model::{Move, Name, Outcome, Placed, Recovery, Relocated, Resources, Route, Transfer, Workload},
};

#[derive(Clone, Debug, Default)]
pub struct MoveRequest {
    pub moves: Vec<WantedMove>,
    pub dry_run: bool,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default)]
pub struct WantedMove {
    pub workload: Name,
    pub from: Option<Name>,
    pub to: Option<Name>,
    pub secondary: Option<Name>,
    /// Those that are left out keep their values.
    pub resources: Option<Resources>,
}

impl From<&Transfer> for WantedMove {
    fn from(Transfer { workload, from, to, secondary }: &Transfer) -> Self {
        let (from, to) = (Some(from.clone()), Some(to.clone()));
        Self { workload: workload.clone(), from, to, secondary: secondary.clone(), resources: None }
    }
}

impl Pool {
    /// Makes all of the moves, in order, or none.
    pub fn move_workloads(
        &mut self,
        cluster: &Name,
        request: &MoveRequest,
        context: &Context,
    ) -> Result<Relocated, Error> {
        if let Some(answer) = self.recall_relocation(Route::Moves, context)? {
            return Ok(answer);
        }
        self.cluster(cluster)?.require_fresh(context.now)?;
        request.conditions.check_revision(self.revision)?;
        let (mut shifts, mut originals) = self.shifts(cluster, &request.moves, context, false)?;
        let mark = self.cluster_mut(cluster)?.engine.mark();
        let mut outcome = self.cluster_mut(cluster)?.engine.shift_all(&shifts);
        if outcome.is_err() && request.moves.iter().any(|wanted| wanted.resources.is_some()) {
            (shifts, originals) = self.shifts(cluster, &request.moves, context, true)?;
            outcome = self.cluster_mut(cluster)?.engine.shift_all(&shifts);
        }
        let state = self.cluster_mut(cluster)?;
        let arrived = outcome.map_err(|refusal| context.sight.redact(state, refusal.into()))?;
        let verdict = check_round_trips(request, &originals, &arrived)
            .and_then(|()| request.conditions.check_redundancy(|| state.is_redundant_now()));
        if verdict.is_err() || request.dry_run {
            state.engine.roll_back(mark);
        }
        verdict?;

        let mut latest = BTreeMap::from_iter(originals.iter().map(|placed| (&placed.workload.name, placed)));
        let moves = arrived.iter().map(|placed| {
            let former = latest.insert(&placed.workload.name, placed).unwrap_or(placed);
            let is_new = placed.workload.shape.recovery == Recovery::Mirrored && placed.failover != former.failover;
            let secondary = placed.failover.clone().filter(|_| is_new);
            Transfer {
                secondary,
                ..Transfer::new(placed.workload.name.clone(), former.node.clone(), placed.node.clone())
            }
        });
        let mut answer = Relocated { moves: moves.collect(), ..Relocated::default() };
        if request.dry_run {
            return Ok(answer);
        }
        let (moved, returned): (Vec<_>, Vec<_>) =
            originals.iter().cloned().partition(|it| latest[&it.workload.name].node != it.node);
        // One that ends where it began has nothing to do.
        for Placed { workload, .. } in returned.iter().filter(|it| latest[&it.workload.name].source() != it.source()) {
            let placed = self.cluster(cluster)?.workload(&workload.name)?;
            self.cluster_mut(cluster)?.engine.put_workload(Placed { workload: workload.clone(), ..placed })?;
        }
        // One that moves twice goes straight to its last node, where the room may be waiting for it to leave.
        let mut seen = foldhash::HashSet::default();
        let twice = Vec::from_iter(answer.moves.iter().filter(|it| it.from != it.to && !seen.insert(&it.workload)));
        self.leave_behind(cluster, &moved, true, context.now)?;
        for Transfer { workload, .. } in twice {
            if self.cluster(cluster)?.engine.is_overfull(&latest[workload].node) {
                self.make_cold(cluster, workload)?;
            }
        }
        for Placed { workload, node, .. } in &moved {
            let state = self.cluster(cluster)?;
            let is_cold =
                state.workload(&workload.name)?.workload.details().moving.as_ref().is_some_and(|it| it.is_cold);
            let warning = || format!("{} cannot migrate, so it is stopped and then started", workload.name);
            answer.warnings.extend((is_cold && !state.is_offline(node)).then(warning));
        }
        self.remember(Route::Moves, context, || Outcome::Evacuated(answer.clone()));
        self.settle_and_commit(cluster, Effort::Brief, context.now)?;
        Ok(answer)
    }

    /// Also returns each workload as it is now. One that shrinks is charged the larger size until it has, unless it
    /// `restarts` at the smaller.
    fn shifts(
        &self,
        cluster: &Name,
        moves: &[WantedMove],
        context: &Context,
        restarts: bool,
    ) -> Result<(Vec<Shift>, Vec<Placed>), Error> {
        let (state, mut originals, mut shifts) = (self.cluster(cluster)?, Vec::new(), Vec::new());
        let (mut places, mut growth) =
            (BTreeMap::<&Name, (Option<Name>, Arc<Workload>)>::new(), BTreeMap::<Name, Resources>::new());
        for (index, wanted) in moves.iter().enumerate() {
            let invalid = |field: &str, detail: String| Error::invalid(format!("moves[{index}].{field}"), detail);
            let (name, to) = (&wanted.workload, wanted.to.as_ref());
            let placed = context.sight.workload(state, name)?;
            let (here, latest) = places.get(name).cloned().unwrap_or_else(|| {
                originals.push(placed.clone());
                (Some(placed.node.clone()), placed.workload.clone())
            });
            let here =
                here.ok_or_else(|| invalid("workload", format!("{name:?} moves twice, so its first move needs `to`")))?;
            if wanted.from.as_ref().is_some_and(|from| *from != here) {
                return Err(Error::Moved { workload: name.clone(), node: here });
            }
            for (field, node) in [("to", &wanted.to), ("failoverNode", &wanted.secondary)] {
                if let Some(node) = node.as_ref().filter(|node| !state.records.contains_key(*node)) {
                    return Err(invalid(field, format!("cluster {cluster:?} has no node {node:?}")));
                }
            }
            let stays = to == Some(&here);
            match &wanted.secondary {
                _ if latest.details().released => return Err(invalid("workload", format!("{name:?} was released"))),
                Some(_) if latest.shape.recovery != Recovery::Mirrored => {
                    return Err(invalid("failoverNode", "only a mirrored workload has a fixed one".into()));
                }
                Some(secondary) if to == Some(secondary) => {
                    return Err(invalid("failoverNode", "it must differ from `to`".into()));
                }
                None if stays => return Err(invalid("to", format!("{name:?} is on {here:?} already"))),
                _ if stays && wanted.resources.is_some() => {
                    return Err(invalid("resources", "resize it in place instead".into()));
                }
                _ => {}
            }
            let mut workload =
                if stays { Workload::clone(&latest) } else { self.departing(cluster, &placed, to, index) };
            workload.shape = latest.shape.clone();
            workload.edit_details(|details| {
                details.resizing_to = latest.details().resizing_to.clone();
                let restarts =
                    places.contains_key(name) && latest.details().moving.as_ref().is_some_and(|it| it.is_cold);
                details.moving.iter_mut().for_each(|moving| moving.is_cold |= restarts);
                if stays && details.moving.is_none() {
                    details.moving = Some(Move::new(None, placed.failover.clone(), latest.status));
                }
            });
            if let Some(changes) = &wanted.resources {
                let charged = &latest.shape.resources;
                let size = state.resized(&latest, changes).map_err(|detail| invalid("resources", detail))?;
                growth.entry(workload.queue.clone()).or_default().add(&size.less(charged));
                let is_cold = restarts && !charged.less(&size).is_zero();
                workload.shape =
                    workload.shape.with_resources(if is_cold { size.clone() } else { charged.union_max(&size) });
                workload.edit_details(|details| {
                    details.resizing_to = (size != *charged || details.resizing_to.is_some()).then_some(size);
                    details.moving.iter_mut().for_each(|moving| moving.is_cold |= is_cold);
                });
            }

            let workload = Arc::new(workload);
            places.insert(name, (wanted.to.clone(), workload.clone()));
            shifts.push(Shift { workload, to: wanted.to.clone(), secondary: wanted.secondary.clone() });
        }
        self.queues.check_quota(growth.iter()).map_err(|error| context.sight.redact(state, error))?;
        Ok((shifts, originals))
    }
}

/// A workload that ends where it began is not moved, so a new size on the way would be lost.
fn check_round_trips(request: &MoveRequest, originals: &[Placed], arrived: &[Placed]) -> Result<(), Error> {
    fn nodes(all: &[Placed]) -> BTreeMap<&Name, &Name> {
        all.iter().map(|placed| (&placed.workload.name, &placed.node)).collect()
    }
    let (first, last) = (nodes(originals), nodes(arrived));
    let is_lost = |it: &WantedMove| it.resources.is_some() && first.get(&it.workload) == last.get(&it.workload);
    request.moves.iter().position(is_lost).map_or(Ok(()), |index| {
        Err(Error::invalid(
            format!("moves[{index}].resources"),
            "it would end where it began; resize it in place instead",
        ))
    })
}
