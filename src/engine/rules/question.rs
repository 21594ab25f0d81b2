//! Who asks whether a node will do, and what the answer may rely on. It is no rule itself.

use crate::{engine::state::*, model::Cover};

/// How much of a loss's plan an answer takes into account.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    /// Only what runs counts.
    Ignored,
    /// The rest of the plan may be anything, so a "no" holds for every plan.
    Yielding,
    /// What is planned stays, and the rest may yet help.
    Partial,
    Standing,
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub bindings: &'a Bindings,
    /// The tallies that pick it.
    pub memberships: &'a [u64],
    /// The workload, if it is on the books. Wherever it is to go now does not count against it.
    pub id: Option<WorkloadId>,
    pub loss: Option<Loss>,
    pub plan: Plan,
    /// A tally that is not asked.
    pub except: Option<u64>,
}

/// What one tally holds after the loss, in one place or in all, without the workload that asks.
pub struct Sight {
    pub present: Counts,
    pub arrived: Counts,
}

impl<'a> Question<'a> {
    /// For a new workload, beside what runs now.
    pub fn primary(bindings: &'a Bindings, memberships: &'a [u64]) -> Self {
        Self { bindings, memberships, id: None, loss: None, plan: Plan::Ignored, except: None }
    }

    /// For a workload's failover.
    pub fn about(state: &'a State, id: WorkloadId, plan: Plan) -> Self {
        let primary = Self::primary(&state.workload(id).need.bindings, state.census().memberships(id));
        Self { id: Some(id), loss: Some(state.loss_of(id)), plan, ..primary }
    }

    /// Whether other workloads have no say.
    pub fn is_unbound(&self) -> bool {
        self.bindings.uncached.is_empty() && self.memberships.is_empty()
    }

    pub fn assumptions(&self, state: &State) -> Assumptions {
        let is_watched = state.census().kin(self.memberships) != 0;
        self.bindings.assumptions.and(if is_watched { Assumptions::COUNTED } else { Assumptions::ALL })
    }

    pub fn watches(&self, tally: &Tally) -> bool {
        self.bindings.watches.iter().any(|watch| watch.digest == tally.watch.digest)
    }

    pub fn is_member(&self, tally: &Tally) -> bool {
        self.memberships.contains(&tally.watch.digest)
    }

    /// Its own, and those of others that keep it away.
    pub fn tallies<'s>(&self, state: &'s State) -> impl Iterator<Item = &'s Tally> {
        let own = self.bindings.watches.iter().map(|watch| state.census().tally(watch.digest));
        let others = self.memberships.iter().map(|key| state.census().tally(*key));
        let repelling = others.filter(|tally| tally.watch.manner == Manner::Apart && !self.watches(tally));
        own.chain(repelling).filter(|tally| Some(tally.watch.digest) != self.except)
    }

    pub fn see(&self, state: &State, tally: &Tally, place: Option<Place>) -> Sight {
        let shift = self.loss.map(|loss| tally.shift_in(loss, place)).unwrap_or_default();
        let mut sight = Sight { present: tally.now(place) - shift.gone, arrived: shift.arrived };
        let sees_arrivals = !matches!(self.plan, Plan::Ignored | Plan::Yielding);
        if let Some((id, failover)) = self.id.and_then(|id| Some((id, state.workload(id).failover?)))
            && (sees_arrivals || state.workload(id).cover == Cover::DISPLACED)
            && tally
                .watch
                .counted_place(&state.node(failover).facts)
                .is_some_and(|own| place.is_none_or(|it| it == own))
        {
            match state.workload(id).cover {
                Cover::Covered => sight.arrived = sight.arrived - state.part_in(tally, id),
                Cover::DISPLACED => sight.present = sight.present - state.part_in(tally, id),
                _ => {}
            }
        }
        if !sees_arrivals {
            sight.arrived = Counts::default();
        }
        sight
    }

    /// The lost workloads that could still go wherever they would help.
    pub fn undecided(&self, tally: &Tally) -> Counts {
        let shift = self.loss.map(|loss| tally.shift_in(loss, None)).unwrap_or_default();
        match self.plan {
            Plan::Ignored | Plan::Standing => Counts::default(),
            Plan::Yielding => shift.returning,
            Plan::Partial => shift.returning - shift.arrived,
        }
    }
}
