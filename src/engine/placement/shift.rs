//! Moves workloads that are here to other nodes. The room that one leaves is free at once.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Member, Reason, Refusal,
    explain::{explain, explain_misfit},
    place::{Attempts, Origin, ask, attempt, fits, force, is_closed, search},
};
use crate::{
    engine::{
        budget::*,
        failover::{Effort, settle, survives},
        rules,
        state::*,
    },
    model::{Cover, Devices, Name, NodeState, Placed, Policy, Recovery, Rule, Strategy, Workload},
};

#[derive(Clone)]
pub struct Shift {
    /// As it is to be. One of its name is here.
    pub workload: Arc<Workload>,
    /// `None` is any other node. Its own node changes only a mirror's secondary.
    pub to: Option<Name>,
    /// By default a mirror keeps its secondary, or swaps with it.
    pub secondary: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Care {
    /// As a placement: it is covered, and so is all that was.
    Checked,
    /// It only has to fit. The plans are left to be settled.
    Blind,
}

/// What becomes of a mirror's secondary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secondary {
    /// Or it swaps with it.
    Kept,
    At(NodeId),
    /// Only a checked move chooses one.
    Chosen,
}

/// Makes all of the moves or none, in order. Each fits when it is made, and in the end all that was covered still is.
/// Returns each workload as its move left it.
pub fn shift_all(state: &mut State, shifts: &[Shift]) -> Result<Vec<Placed>, Refusal> {
    let (policy, exposed) = (state.policy().clone(), exposed(state));
    let was_tolerant = policy.failures > 1 && survives(state, policy.failures).is_ok();
    let run = |state: &mut State, care| {
        // A cluster that does not survive several losses must still be able to move towards that.
        if !was_tolerant || care == Care::Blind {
            state.set_policy(Policy { failures: 1, ..policy.clone() });
        }
        let moved =
            shifts.iter().map(|it| shift(state, it, policy.strategy, care).map(|id| state.placed(state.workload(id))));
        let moved = moved.collect::<Result<Vec<_>, _>>()?;
        state.set_policy(policy.clone());
        settle(state, if care == Care::Blind { Effort::Thorough } else { Effort::Brief });
        let mut victim = newly_exposed(state, &exposed);
        if was_tolerant && victim.is_none() && survives(state, policy.failures).is_err() {
            victim = Some(Name::new_static("other workloads"));
        }
        let refusal = Refusal::of_all(shifts[0].workload.name.clone(), Reason::Failover, 1);
        if victim.is_some() { Err(Refusal { victim, proven: false, ..refusal }) } else { Ok(moved) }
    };
    // The first of several moves may need the room that a later one makes for its failover.
    state.or_undo(|state| run(state, Care::Checked)).or_else(|first| {
        let last = state.or_undo(|state| run(state, Care::Blind));
        last.map_err(|last| if shifts.len() == 1 { first } else { Refusal { proven: false, ..last } })
    })
}

/// The names of the workloads without cover.
pub fn exposed(state: &State) -> BTreeSet<Name> {
    state.uncovered().iter().map(|id| state.workload(*id).record.name.clone()).collect()
}

pub fn newly_exposed(state: &State, before: &BTreeSet<Name>) -> Option<Name> {
    state.uncovered().iter().map(|id| &state.workload(*id).record.name).find(|name| !before.contains(*name)).cloned()
}

/// Returns the workload's new id. A refusal changes nothing.
pub fn shift(state: &mut State, shift: &Shift, strategy: Strategy, care: Care) -> Result<WorkloadId, Refusal> {
    let id = state.find_workload(&shift.workload.name).expect("only a workload that is here is moved");
    let find = |name: &Option<Name>| name.as_ref().and_then(|name| state.find_node(name));
    let (to, secondary) = (find(&shift.to), find(&shift.secondary));
    let mut member = lifted(state, id, secondary.map_or(Secondary::Kept, Secondary::At));
    (member.workload, member.nodes) = (shift.workload.clone(), shift.to.clone().map(|to| [to].into()));
    let mark = state.mark();
    put_down(state, id, &member, to, strategy, care).map_err(|attempts| {
        let mut refusal = match care {
            Care::Checked => explain(state, &member, &attempts),
            Care::Blind => explain_misfit(state, &member, true),
        };
        if to.is_some() {
            // Only the one node was asked about. What stops it comes after what stops the others, or with it.
            let last = refusal.reasons.pop_last().map(|(reason, _)| reason);
            let is_ready = to.is_some_and(|node| state.node(node).facts.state == NodeState::Ready);
            refusal.reasons =
                last.filter(|_| is_ready).or(Some(Reason::Rule(Rule::State))).map(|it| (it, 1)).into_iter().collect();
        }
        state.roll_back(mark);
        refusal
    })
}

/// The same without the cost of explaining a refusal.
pub fn try_shift(
    state: &mut State,
    id: WorkloadId,
    (to, secondary): (Option<NodeId>, Secondary),
    strategy: Strategy,
    care: Care,
) -> Option<WorkloadId> {
    let (member, mark) = (lifted(state, id, secondary), state.mark());
    put_down(state, id, &member, to, strategy, care).inspect_err(|_| state.roll_back(mark)).ok()
}

fn lifted(state: &State, id: WorkloadId, secondary: Secondary) -> Member {
    let entry = state.workload(id);
    let secondary = match secondary {
        Secondary::Kept => entry.failover.filter(|_| entry.need.recovery() == Recovery::Mirrored),
        Secondary::At(node) => Some(node),
        Secondary::Chosen => None,
    };
    let origin = Origin { node: entry.node, secondary };
    Member { workload: entry.record.clone(), nodes: None, origin: Some(origin) }
}

/// After a failure the workload is off the books, and the caller must roll back.
fn put_down(
    state: &mut State,
    id: WorkloadId,
    member: &Member,
    to: Option<NodeId>,
    strategy: Strategy,
    care: Care,
) -> Result<WorkloadId, Attempts> {
    let former = state.workload(id).clone();
    state.replace(id, None);
    state.note_room();
    let mut ask = ask(state, member, strategy).ok_or_else(Attempts::default)?;
    let Some(node) = to else {
        Arc::make_mut(&mut ask.allowed).set(former.node, false);
        return match care {
            Care::Checked => search(state, &ask),
            Care::Blind => force(state, &ask).ok_or_else(Attempts::default),
        };
    };
    // One that stays runs on where it is, whatever that node would take now.
    let stays = node == former.node;
    if !stays && (!ask.allowed.contains(node) || !fits(state, &ask, node)) {
        return Err(Attempts::default());
    }
    ask.kept = if stays { former.devices.clone() } else { Devices::NONE };
    if care == Care::Checked && !is_closed(state, node) {
        let [mut budget, ..] = Budget::for_placement(state.node_count(), state.domains().len(), 1);
        let blocked = |blocked| Attempts { by_node: [(node, blocked)].into_iter().collect(), ..Attempts::default() };
        return attempt(state, &ask, node, None, &mut budget).map_err(blocked);
    }
    let id = state.create(ask.entry_on(state, node));
    let secondary = ask.secondary_for(node);
    let is_new = |other: &NodeId| ![Some(former.node), former.failover].contains(&Some(*other));
    let is_barred = |other| !rules::is_eligible(state, id, other) || !state.has_room(other, &ask.need.replica);
    if care == Care::Checked || secondary.filter(is_new).is_some_and(is_barred) {
        return Err(Attempts::default());
    }
    let is_mirror = ask.need.recovery() == Recovery::Mirrored;
    state.set_failover(id, if is_mirror { secondary } else { former.failover.filter(|it| *it != node) }, Cover::Exempt);
    state.enter_name(id);
    state.doubt_workload(id);
    Ok(id)
}
