//! Rounds in which every node is emptied once. Each takes as many nodes as can be away together, and their work goes
//! to nodes that have had their turn, where it can stay.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;

use super::{
    Trail,
    clear::{Clearing, could_do_without},
    consolidate::emptiest_first,
    direct, ends_with_its_node,
};
use crate::{
    engine::{
        failover::{Effort, settle},
        placement::{Care, Secondary, exposed},
        state::*,
    },
    model::{Name, NodeState, Recovery, Transfer},
};

const UNITS: u32 = 40_000_000;
/// A wave is closed once this many in a row have found no room.
const MOST_FAILURES: usize = 16;

pub struct WaveLimits {
    pub most_nodes: usize,
    pub keeps_cover: bool,
    /// For each owner with a budget, how many of its replicas may be on the move at once.
    pub spare: BTreeMap<Name, usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Wave {
    pub nodes: Vec<Name>,
    pub moves: Vec<Transfer>,
}

/// Why a node cannot be emptied, even alone. Each but the first and the last names a workload or an owner.
#[derive(Clone, Debug)]
pub enum Hindrance {
    Offline,
    Pinned(Name),
    NoRoom(Name),
    Uncovered(Name),
    Budget(Name),
    NotReached,
}

#[derive(Default)]
pub struct Waves {
    pub waves: Vec<Wave>,
    pub blocked: BTreeMap<Name, Hindrance>,
}

pub fn waves(state: &mut State, nodes: &BTreeSet<Name>, pinned: &BTreeSet<Name>, limits: &WaveLimits) -> Waves {
    let (exposed, mut trail, mut plan) = (exposed(state), Trail::new(pinned, UNITS), Waves::default());
    let mut left = BTreeSet::from_iter(nodes.iter().filter_map(|name| state.find_node(name)));
    let (mut swapped, mut copies_mirrors) = (Vec::new(), limits.keeps_cover);
    while !left.is_empty() {
        // Without this, a node would gather the mirrors of all its neighbours.
        for Transfer { workload, from, .. } in std::mem::take(&mut swapped) {
            if let Some((id, home)) = state.find_workload(&workload).zip(state.find_node(&from)) {
                trail.make(state, id, (Some(home), Secondary::Kept), Care::Blind);
            }
        }
        let returned = std::mem::take(&mut trail.moves);
        let preferred = state.nodes().map(|(id, _)| id).filter(|id| !left.contains(id)).collect();
        let how = Clearing {
            exposed: limits.keeps_cover.then_some(&exposed),
            preferred: &preferred,
            done: &preferred,
            spare: &limits.spare,
            copies_mirrors,
        };
        let (away, hindrances) = fill_wave(state, &mut trail, &left, &how, limits);
        let moves = direct(std::mem::take(&mut trail.moves));
        if away.is_empty() {
            trail.moves = returned;
            if !std::mem::replace(&mut copies_mirrors, true) {
                continue;
            }
            let hindrance = |node| hindrances.get(node).cloned().unwrap_or(Hindrance::NotReached);
            plan.blocked = left.iter().map(|node| (state.node(*node).facts.name.clone(), hindrance(node))).collect();
            break;
        }
        swapped.extend(moves.iter().filter(|it| it.secondary.as_ref() == Some(&it.from)).cloned());
        let names = away.iter().map(|(_, facts)| facts.name.clone()).sorted_unstable().collect();
        plan.waves.push(Wave { nodes: names, moves: [returned, moves].concat() });
        for (node, facts) in away {
            left.remove(&node);
            state.put_node(facts);
        }
        if limits.keeps_cover {
            settle(state, Effort::Brief);
        }
        state.take_changes();
    }
    plan
}

type NodeAsItWas = (NodeId, std::sync::Arc<crate::model::Node>);

/// Returns the nodes that are away, and what kept the others out.
fn fill_wave(
    state: &mut State,
    trail: &mut Trail,
    left: &BTreeSet<NodeId>,
    how: &Clearing,
    limits: &WaveLimits,
) -> (Vec<NodeAsItWas>, BTreeMap<NodeId, Hindrance>) {
    let (mut away, mut hindrances, mut failures) = (Vec::new(), BTreeMap::new(), 0);
    let (mut moving, mut barred) = (BTreeMap::<Name, BTreeSet<Name>>::new(), BTreeSet::new());
    let mut order = emptiest_first(state, left.iter().copied());
    let partners = BTreeMap::from_iter(left.iter().map(|node| (*node, partners_of(state, *node))));
    if !how.copies_mirrors {
        order = by_colour(&order, &partners);
    }
    // Work that has nowhere finished to go is best sent to the nodes whose turn is furthest off.
    let last_half = NodeSet::from_iter(order.iter().skip(order.len() / 2).copied());
    let how = Clearing { preferred: if how.preferred.len() == 0 { &last_half } else { how.preferred }, ..*how };
    for node in order {
        if away.len() == limits.most_nodes || (failures >= MOST_FAILURES && !away.is_empty()) || trail.is_over(state) {
            break;
        }
        let facts = state.node(node).facts.clone();
        let residents = state.node(node).residents.iter().filter(|id| !ends_with_its_node(state, **id));
        let records = residents.map(|id| &state.workload(*id).record);
        let budgeted = records.filter_map(|it| {
            Some((it.details().owner.clone().filter(|it| limits.spare.contains_key(it))?, it.name.clone()))
        });
        let budgeted = BTreeMap::from_iter(budgeted.into_group_map());
        let exceeds = |(owner, names): &(&Name, &Vec<Name>)| {
            let known = moving.get(*owner);
            names.iter().filter(|name| known.is_none_or(|it| !it.contains(*name))).count()
                + known.map_or(0, BTreeSet::len)
                > limits.spare[*owner]
        };
        trail.budget.spend(state.node_count() / 4);
        let outcome = match budgeted.iter().find(exceeds) {
            _ if facts.state == NodeState::Offline => Err(Hindrance::Offline),
            Some((owner, _)) => Err(Hindrance::Budget(owner.clone())),
            None if !away.is_empty()
                && (barred.contains(&node) || !could_do_without(state, node, limits.keeps_cover)) =>
            {
                continue;
            }
            None => trail.clear(state, node, &how),
        };
        match outcome {
            Ok(()) => {
                // Both copies of a mirror must not be away at once.
                barred.extend(partners_of(state, node).into_iter().filter(|_| !limits.keeps_cover));
                budgeted.into_iter().for_each(|(owner, names)| moving.entry(owner).or_default().extend(names));
                away.push((node, facts));
                failures = 0;
            }
            Err(hindrance) => {
                failures += usize::from(
                    matches!(hindrance, Hindrance::NoRoom(_) | Hindrance::Uncovered(_)) && partners[&node].is_empty(),
                );
                hindrances.insert(node, hindrance);
            }
        }
    }
    (away, hindrances)
}

/// The nodes with which it shares a mirror.
fn partners_of(state: &State, node: NodeId) -> BTreeSet<NodeId> {
    let involved =
        state.node(node).residents.iter().copied().chain(state.relying_on(node)).map(|id| state.workload(id));
    let mirrors = involved.filter(|entry| entry.need.recovery() == Recovery::Mirrored);
    mirrors.flat_map(|entry| entry.failover.into_iter().chain([entry.node])).filter(|other| *other != node).collect()
}

/// Colours the nodes so that partners differ, always going on with the one whose partners have the most colours. Returns
/// them by colour.
fn by_colour(nodes: &[NodeId], partners: &BTreeMap<NodeId, BTreeSet<NodeId>>) -> Vec<NodeId> {
    let (mut colours, mut near) = (BTreeMap::new(), BTreeMap::<NodeId, BTreeSet<usize>>::new());
    let degree = |node: &NodeId| partners[node].iter().filter(|other| partners.contains_key(other)).count();
    let mut open = BTreeSet::from_iter(nodes.iter().map(|node| (0, degree(node), Reverse(*node))));
    while let Some((_, _, Reverse(node))) = open.pop_last() {
        let colour = (0..).find(|colour| near.get(&node).is_none_or(|taken| !taken.contains(colour))).unwrap_or(0);
        colours.insert(node, colour);
        for other in
            partners[&node].iter().filter(|other| partners.contains_key(other) && !colours.contains_key(*other))
        {
            let (taken, degree) = (near.entry(*other).or_default(), degree(other));
            open.remove(&(taken.len(), degree, Reverse(*other)));
            taken.insert(colour);
            open.insert((taken.len(), degree, Reverse(*other)));
        }
    }
    nodes.iter().copied().sorted_by_key(|node| colours[node]).collect()
}
