//! Empties a node and takes it out of service, for consolidation and for waves.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use itertools::Itertools;

use super::{ANYWHERE, Hindrance, Trail, ends_with_its_node};
use crate::{
    engine::{
        failover::{Effort, settle, survives},
        placement::{Care, Secondary, newly_exposed},
        rules,
        state::*,
    },
    model::{Name, Node, NodeState, Recovery},
};

/// Of the preferred nodes with room, this many are tried before any other.
const PREFERRED_TRIES: usize = 4;

pub struct Clearing<'a> {
    /// The workloads that lacked cover at the start. `None` if cover need not be kept.
    pub exposed: Option<&'a BTreeSet<Name>>,
    /// Where workloads should go, if they can.
    pub preferred: &'a NodeSet,
    /// For owners with a budget, how many replicas a node outside `done` may hold and still be emptied at once.
    pub spare: &'a std::collections::BTreeMap<Name, usize>,
    pub done: &'a NodeSet,
    /// Whether a mirror may be given another node for its data, and not only swap.
    pub copies_mirrors: bool,
}

impl Trail<'_> {
    /// A failure changes nothing.
    pub(super) fn clear(&mut self, state: &mut State, node: NodeId, how: &Clearing) -> Result<(), Hindrance> {
        let name = |state: &State, id| state.workload(id).record.name.clone();
        let residents = state.node(node).residents.iter().copied().filter(|id| !ends_with_its_node(state, *id));
        let size = |id: &WorkloadId| state.size_of(&state.workload(*id).need.primary).to_bits();
        let residents = residents.sorted_by_cached_key(|id| (Reverse(size(id)), name(state, *id))).collect_vec();
        if let Some(fixed) = residents.iter().find(|id| !self.may_move(state, **id)) {
            return Err(Hindrance::Pinned(name(state, *fixed)));
        }
        self.or_undo(state, |trail, state| {
            let care = if how.exposed.is_some() { Care::Checked } else { Care::Blind };
            let relying = state.relying_on(node);
            trail.budget.spend(state.node_count() + 16 * relying.len());
            state.put_node(Arc::new(Node { state: NodeState::Cordoned, ..Node::clone(&state.node(node).facts) }));
            for id in state.node(node).residents.clone().into_iter().filter(|id| !residents.contains(id)) {
                state.set_failover(id, None, crate::model::Cover::Exempt);
            }
            if let Some(exposed) = how.exposed {
                for id in relying.into_iter().filter(|id| !state.is_movable(*id)).collect_vec() {
                    let (hindrance, target) =
                        (Hindrance::Uncovered(name(state, id)), (Some(state.workload(id).node), Secondary::Chosen));
                    trail
                        .may_move(state, id)
                        .then(|| trail.make(state, id, target, care))
                        .flatten()
                        .ok_or(hindrance)?;
                }
                trail.keep_cover(state, exposed, &residents)?;
            }
            for &id in &residents {
                let hindrance = Hindrance::NoRoom(name(state, id));
                trail.send_away(state, id, care, how).ok_or(hindrance)?;
            }
            let Some(exposed) = how.exposed else { return Ok(()) };
            trail.keep_cover(state, exposed, &[])?;
            let failures = state.policy().failures;
            trail.budget.spend(if failures > 1 { 16 * state.workload_count() } else { 0 });
            survives(state, failures).map_err(|_| Hindrance::Uncovered("work that is lost with several domains".into()))
        })
    }

    /// Those that are about to move may lack it meanwhile.
    fn keep_cover(
        &mut self,
        state: &mut State,
        exposed: &BTreeSet<Name>,
        moving: &[WorkloadId],
    ) -> Result<(), Hindrance> {
        settle(state, Effort::Brief);
        self.budget.spend(8 * state.uncovered().len());
        let mut others =
            state.uncovered().iter().filter(|id| !moving.contains(id)).map(|id| &state.workload(*id).record.name);
        let victim = if moving.is_empty() {
            newly_exposed(state, exposed)
        } else {
            others.find(|it| !exposed.contains(*it)).cloned()
        };
        victim.map_or(Ok(()), |victim| Err(Hindrance::Uncovered(victim)))
    }

    fn send_away(&mut self, state: &mut State, id: WorkloadId, care: Care, how: &Clearing) -> Option<WorkloadId> {
        let entry = state.workload(id).clone();
        if entry.need.recovery() == Recovery::Mirrored {
            let secondary = if care == Care::Checked { Secondary::Chosen } else { Secondary::Kept };
            let swapped = entry.failover.and_then(|to| self.make(state, id, (Some(to), secondary), care));
            return swapped.or_else(|| how.copies_mirrors.then(|| self.make(state, id, ANYWHERE, care))?);
        }
        let eligible = rules::eligible(state, &entry.need.bindings.primary, None);
        let budget = entry.record.details().owner.as_ref().and_then(|owner| how.spare.get_key_value(owner));
        let stays_within_budget = |node: NodeId| {
            let owners =
                state.node(node).residents.iter().map(|id| state.workload(*id).record.details().owner.as_ref());
            how.done.contains(node)
                || budget.is_none_or(|(owner, most)| owners.filter(|it| *it == Some(owner)).count() < *most)
        };
        let index = if care == Care::Checked { &state.ledger().slack } else { state.ledger().vacant() };
        let sets = [Some(eligible.intersection(how.preferred)), budget.map(|_| NodeSet::clone(&eligible))];
        let roomy = sets.iter().flatten().flat_map(|nodes| {
            let roomy = index.scan(nodes, state.sought(&entry.need.primary), ScanOrder::IN_ORDER);
            roomy
                .filter(|node| state.has_room(*node, &entry.need.primary) && stays_within_budget(*node))
                .take(PREFERRED_TRIES)
        });
        let mut targets = roomy.collect_vec().into_iter().map(|node| (Some(node), Secondary::Kept)).chain([ANYWHERE]);
        let moved = targets.find_map(|target| self.make(state, id, target, care));
        // One that had no cover has none to lose.
        moved.or_else(|| {
            how.exposed?.contains(&entry.record.name).then(|| self.make(state, id, ANYWHERE, Care::Blind))?
        })
    }
}

/// Whether, by sums, the other ready nodes could hold what is on this one, with room for the loss of their largest domain.
pub fn could_do_without(state: &State, node: NodeId, keeps_cover: bool) -> bool {
    state.ledger().columns.iter().enumerate().skip(POD_COLUMN + 1).all(|(index, column)| {
        let moving = state.node(node).residents.iter().filter(|id| !ends_with_its_node(state, **id));
        let moving = moving.map(|id| state.workload(*id)).filter(|it| !it.need.shape.preemptible);
        let (all, protected) = moving.fold((0, 0), |(all, protected), entry| {
            let sent =
                if entry.need.recovery() == Recovery::Restart { entry.need.sent.amount(index, false) } else { 0 };
            (all + entry.need.restart.amount(index, false), protected + sent)
        });
        let others =
            || (0..column.free.len()).filter(|other| *other != node.index() && column.share_per_milli[*other] > 0.0);
        let free: i128 = others().map(|other| column.free[other].max(0)).sum();
        let is_checked = keeps_cover && state.checks_failover() && protected > 0;
        all <= free
            && (!is_checked || protected <= free - others().map(|other| column.free[other]).max().unwrap_or(0).max(0))
    })
}
