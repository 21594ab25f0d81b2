//! Makes room by evicting preemptible workloads. It only names them: what runs holds its room until it has stopped.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use itertools::Itertools;

use super::{
    Member, Refusal,
    explain::explain,
    gang::largest_first,
    place::{Ask, admits, ask, attempt, is_closed, search, spot},
};
use crate::{
    engine::{budget::*, rules, state::*},
    model::{Name, PODS, Placement, Resources, Strategy, Workload},
    quantity::Amount,
};

/// Nodes on which an eviction would work are compared until there are this many.
const MOST_CANDIDATES: usize = 16;

/// Whom a request may evict.
pub trait Rights {
    /// Of the candidates, which come the least important first, those that may all go beside the `evicted`.
    fn permitted(&self, evicted: &[Arc<Workload>], candidates: &[&Arc<Workload>]) -> Vec<bool>;

    /// All that go if this one does, itself too.
    fn gang_of(&self, workload: &Workload) -> Vec<Name>;
}

/// The workloads that have made room so far, as they were.
#[derive(Default)]
struct Evicted {
    entries: Vec<(WorkloadId, WorkloadEntry)>,
    ids: BTreeSet<WorkloadId>,
    /// Without those that were stopping anyway.
    records: Vec<Arc<Workload>>,
}

impl Evicted {
    /// Frees its room, and keeps its place under the rules.
    fn add(&mut self, state: &mut State, id: WorkloadId) {
        let entry = state.workload(id).clone();
        let nothing = entry.need.shape.with_resources(Resources::from_iter([(PODS, Amount::ZERO)]));
        if let Some(need) = state.need(&nothing).filter(|_| entry.need.shape.preemptible && self.ids.insert(id)) {
            state.replace(id, Some(WorkloadEntry::new(entry.record.clone(), need, entry.node)));
            self.records.extend((!entry.record.details().released).then(|| entry.record.clone()));
            self.entries.push((id, entry));
        }
    }
}

/// Places each member without evicting if it can. Also returns those that must go, stopping already or not. A refusal
/// changes nothing.
pub fn place_by_evicting(
    state: &mut State,
    members: &[Member],
    strategy: Strategy,
    rights: &dyn Rights,
) -> Result<(Vec<Placement>, Vec<Name>), Refusal> {
    state.or_undo(|state| {
        let (mut evicted, mut ids) = (Evicted::default(), vec![WorkloadId::default(); members.len()]);
        for index in largest_first(state, members) {
            let member = &members[index];
            let placed = ask(state, member, strategy).ok_or_else(Default::default).and_then(|ask| {
                search(state, &ask).or_else(|attempts| evict_for(state, &ask, rights, &mut evicted).ok_or(attempts))
            });
            ids[index] = placed.map_err(|attempts| explain(state, member, &attempts))?;
        }
        let names = evicted.entries.iter().map(|(_, entry)| entry.record.name.clone()).sorted_unstable();
        evicted.entries.into_iter().for_each(|(id, entry)| state.replace(id, Some(entry)));
        Ok((ids.iter().map(|id| spot(state, *id)).collect(), names.collect()))
    })
}

fn evict_for(state: &mut State, ask: &Ask, rights: &dyn Rights, evicted: &mut Evicted) -> Option<WorkloadId> {
    let roomy = state.ledger().free.scan(&ask.allowed, state.sought(&ask.need.primary), ScanOrder::IN_ORDER);
    let open = roomy.filter(|node| rules::allows(state, &ask.question(), *node) && !is_closed(state, *node));
    let cheapest = |node| {
        let present = state.preemptible_on(node).filter(|id| !evicted.ids.contains(id));
        present.map(|id| (state.workload(id).record.details().released, state.importance(id))).max()
    };
    let nodes = open.filter_map(|node| Some((Reverse(cheapest(node)?), node))).sorted_unstable();
    let nodes = nodes.map(|(_, node)| node).collect_vec();
    let options = nodes.into_iter().filter_map(|node| Some((node, victims_on(state, ask, node, rights, evicted)?)));
    let mut options = options.take(MOST_CANDIDATES).collect_vec();
    options.sort_by_cached_key(|(_, victims)| {
        let new = victims.iter().map(|id| &state.workload(*id).record).filter(|it| !it.details().released);
        (new.clone().map(|it| it.shape.priority).max(), new.count())
    });
    let [.., mut budget] = Budget::for_placement(state.node_count(), state.domains().len(), options.len());
    options.into_iter().find_map(|(node, victims)| {
        let (mark, entries, records) = (state.mark(), evicted.entries.len(), evicted.records.len());
        victims.into_iter().for_each(|id| evicted.add(state, id));
        let placed = admits(state, ask, node).then(|| attempt(state, ask, node, None, &mut budget).ok()).flatten();
        if placed.is_none() {
            state.roll_back(mark);
            evicted.records.truncate(records);
            evicted.entries.drain(entries..).for_each(|(id, _)| _ = evicted.ids.remove(&id));
        }
        placed
    })
}

/// With their gangs.
fn victims_on(
    state: &mut State,
    ask: &Ask,
    node: NodeId,
    rights: &dyn Rights,
    evicted: &Evicted,
) -> Option<Vec<WorkloadId>> {
    let present = state.preemptible_on(node).filter(|id| !evicted.ids.contains(id));
    let (mut candidates, live): (Vec<_>, Vec<_>) =
        present.partition(|id| state.workload(*id).record.details().released);
    let live = live.into_iter().sorted_by_key(|id| Reverse(state.importance(*id))).collect_vec();
    let permitted =
        rights.permitted(&evicted.records, &live.iter().map(|id| &state.workload(*id).record).collect_vec());
    candidates.extend(live.into_iter().zip(permitted).filter(|(_, is_permitted)| *is_permitted).map(|(id, _)| id));
    let victims = state.fewest_victims(candidates, |state| state.has_room(node, &ask.need.primary))?;
    let leaders = victims.iter().map(|id| &state.workload(*id).record).unique_by(|it| it.allocation.as_ref());
    let mates = leaders.flat_map(|it| rights.gang_of(it)).filter_map(|name| state.find_workload(&name));
    Some(victims.iter().copied().chain(mates).unique().collect())
}

/// Those that must go before these workloads, which were put on the node by force, can run there.
pub fn in_the_way_of(state: &mut State, node: &str, arrivals: &[Name]) -> Vec<Name> {
    let Some(node) = state.find_node(node) else { return Vec::new() };
    let arrivals = arrivals.iter().filter_map(|name| state.find_workload(name)).collect_vec();
    // Copies that are leaving go without being evicted, and what is overfull without any of them stays so.
    let passes = |state: &State| {
        arrivals.iter().map(|id| state.workload(*id)).all(|entry| {
            let (other, ledger) = (state.node(node), state.ledger());
            let mut sums = entry.need.sent.on(other.lists_pods).iter().map(|part| ledger.account(node, part.column));
            let mut devices = other.banked(&entry.need.sent).flat_map(|(part, bank)| {
                entry.devices.of(&ledger.columns[part.column].name).filter_map(|number| bank.devices.get(number))
            });
            sums.all(|it| it.yielding - it.leaving <= it.free.max(0))
                && devices.all(|it| it.vacant() + it.leaving() >= it.free().min(0))
        })
    };
    let candidates = state.preemptible_on(node).filter(|id| !arrivals.contains(id)).collect_vec();
    let victims = if candidates.is_empty() || passes(state) { None } else { state.fewest_victims(candidates, passes) };
    victims.into_iter().flatten().map(|id| state.workload(id).record.name.clone()).collect()
}
