//! Why a workload has no failover node, as data.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{
    engine::{
        rules,
        state::{NodeId, Part, State, WorkloadId},
    },
    model::{Cover, Name, Resources, Rule},
    quantity::Amount,
};

/// Each explanation costs a pass over the nodes, and this many are looked at for one answer.
const MOST_VISITS: usize = 2_000_000;

#[derive(Clone, Debug)]
pub enum Obstacle {
    /// With the node that holds room for it.
    Displaced(Option<Name>),
    NoSecondary,
    /// The rules that are the first to bar some node: any other, or the mirror's secondary that is given.
    Barred(BTreeSet<Rule>, Option<Name>),
    /// The closest node, what it lacks beside the rest of the plan, and whether all are too small even when empty. It
    /// may lack nothing, if the search gave up.
    Short(Name, Resources, bool),
}

pub fn obstacles(state: &State, ids: impl Iterator<Item = WorkloadId>) -> Vec<Obstacle> {
    // Equal workloads of one domain and group have one explanation.
    let mut known = HashMap::default();
    let explained = ids.map_while(|id| {
        let (entry, home) = (state.workload(id), state.home(id));
        let failover = entry.failover.map(|node| state.node(node).facts.name.clone());
        match (entry.cover, state.is_movable(id), entry.failover) {
            (Cover::DISPLACED, ..) => Some(Obstacle::Displaced(failover)),
            (_, false, None) => Some(Obstacle::NoSecondary),
            (_, false, Some(secondary)) => Some(closest(state, id, [secondary].into_iter(), failover)),
            (_, true, _) => {
                let key = (state.class_of(id), state.loss_of(id), &home.facts.group);
                let others = state.nodes().map(|(node, _)| node).filter(|node| *node != entry.node);
                let is_affordable = known.contains_key(&key) || known.len() * state.node_count() < MOST_VISITS;
                is_affordable.then(|| known.entry(key).or_insert_with(|| closest(state, id, others, None)).clone())
            }
        }
    });
    explained.collect()
}

fn closest(state: &State, id: WorkloadId, nodes: impl Iterator<Item = NodeId>, secondary: Option<Name>) -> Obstacle {
    let (need, ledger, mut barring) = (&state.workload(id).need, state.ledger(), BTreeSet::new());
    let missing = |node: NodeId| {
        let inflow = state.node(node).inflows.get(&state.home(id).domain);
        let load = move |column| inflow.map_or(0, |inflow| inflow.load_beside(column, state.narrow_home(id)));
        let room = move |part: &Part| ledger.free_on(node, part.column) - load(part.column);
        let parts = need.sent.on(state.node(node).lists_pods).iter();
        parts.map(move |part| (part, part.amount - room(part).max(0))).filter(|(_, missing)| *missing > 0)
    };
    let open = nodes.filter(|node| rules::bars_failover(state, id, *node).map(|rule| barring.insert(rule)).is_none());
    let distance = |node| missing(node).map(|(part, missing)| missing as f64 / part.amount as f64).sum::<f64>();
    // Nothing that is freed on such a node would help.
    let is_too_small = |node| missing(node).any(|(part, _)| ledger.account(node, part.column).limit < part.amount);
    let Some((is_too_small, _, node)) =
        open.map(|node| (is_too_small(node), distance(node).abs().to_bits(), node)).min()
    else {
        return Obstacle::Barred(barring, secondary);
    };
    let amounts = missing(node).map(|(it, milli)| (ledger.columns[it.column].name.clone(), Amount::from_milli(milli)));
    Obstacle::Short(state.node(node).facts.name.clone(), amounts.collect(), is_too_small)
}
